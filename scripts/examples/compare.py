"""Puts one question to several models: batchcode script compare.py --usage -- QUESTION PROFILE..."""

from batchcode import ScriptApi


def main(batch: ScriptApi) -> None:
    if len(batch.args()) < 2:
        known = ", ".join(model["display_name"] for model in batch.list_models())
        raise ValueError(f"After --, give a question and some of these profiles: {known}.")
    question, *models = batch.args()
    for model in models:
        batch.open_tab(name=f"compare-{model}", mode="delete", model=model, prompt=question)
