"""A writer revises until a critic agrees: batchcode script critique.py --batch=NAME -- BRIEF"""

from batchcode import ScriptApi

ROUNDS = 3
JUDGE = "Brief: {brief}\n\nDraft:\n{draft}\n\nAnswer APPROVED if it meets the brief, or else list its faults."


def ask(batch: ScriptApi, **tab: str) -> str:
    batch.open_tab(tab)
    (result,) = batch.run()
    if result.error:  # the same command goes on from here
        raise RuntimeError(f"{result.name} failed with {result.error.code}.")
    return str(result.answer)


def main(batch: ScriptApi) -> None:
    if not (brief := " ".join(batch.args())):
        raise ValueError("Say what to write after --.")
    draft = ask(batch, name="writer", mode="delete", prompt=brief)
    for number in range(1, ROUNDS + 1):
        question = batch.render(JUDGE, brief=brief, draft=draft)
        verdict = ask(batch, name="critic", mode="clear", prompt=question)
        if verdict.strip().startswith("APPROVED"):
            print(f"Approved in round {number}.")
            return
        draft = ask(batch, name="writer", prompt=f"Revise your draft. A critic says:\n{verdict}")
    print(f"Not approved in {ROUNDS} rounds.")
