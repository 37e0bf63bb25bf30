"""Learns a project step by step, in one session: batchcode script sequence.py [-- FOLDER]"""

from batchcode import ScriptApi


def main(batch: ScriptApi) -> None:
    batch.open_tab(
        name="tour",
        mode="delete",
        workdir=batch.args()[0] if batch.args() else None,
        system_prompt="You explain code to a colleague on their first day.",
        context_limit="64k",
        prompts=[
            "Look through this folder. What does the project do, and where does it start?",
            "Follow one typical request through the code.",
            "/compact",
            "Write a one-page tour from what you have learned.",
        ],
    )
