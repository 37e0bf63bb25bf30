"""Run many LLM agents in parallel, each in a durable session, and get back just their answers.

for result in batchcode.run(["Name a prime", "Name a planet"], parallel=2):
    print(result.answer)

rows = batchcode.map("tickets.csv", "Classify this ticket: {text}", labels=["bug", "request", "other"])
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    # Those for tables are not in __all__, or `import *` would hide the built-in `map` and a caller's own names.
    from batchcode.api.map import map as map
    from batchcode.api.review import compare as compare
    from batchcode.api.review import redo as redo
    from batchcode.api.review import report as report
    from batchcode.api.review import show as show
    from batchcode.api.run import Failure, Problem, Result, Usage, run
    from batchcode.evals.evolution import public as evolve  # noqa: F401
    from batchcode.scripting.script_api import ScriptApi

__version__ = "0.5.0"
__all__ = ["Failure", "Problem", "Result", "ScriptApi", "Usage", "run"]


def __getattr__(name: str) -> object:
    """Every command imports this module, so the API is loaded only when it is used."""
    if name == "map":
        from batchcode.api.map import map

        return map
    if name == "ScriptApi":
        from batchcode.scripting.script_api import ScriptApi

        return ScriptApi
    if name == "evolve":
        from batchcode.evals.evolution import public as evolve

        return evolve
    if name in ("compare", "redo", "report", "show"):
        from batchcode.api import review

        return getattr(review, name)
    if name not in __all__:
        raise AttributeError(f"module 'batchcode' has no attribute {name!r}")
    from batchcode.api import run as public

    return getattr(public, name)
