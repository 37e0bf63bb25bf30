"""Reviews each folder in a session of its own: batchcode script review.py -- FOLDER..."""

from batchcode import ScriptApi

FIND = "Read the code of {folder} and list its likely bugs, each with its file and line."
RANK = "Check each against the code again. Keep the three worst that hold up."


def main(batch: ScriptApi) -> None:
    if not batch.args():
        raise ValueError("Name the folders after --.")
    for folder in batch.args():
        batch.open_tab(
            name=f"review-{folder}",
            mode="clear",
            workdir=folder,
            prompts=[batch.render(FIND, folder=folder), RANK],
        )
