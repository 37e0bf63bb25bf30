"""Run many LLM agents in parallel, each in a durable session, and get back just their answers.

for result in batchcode.run(["Name a prime", "Name a planet"], parallel=2):
    print(result.answer)

rows = batchcode.map("tickets.csv", "Classify this ticket: {text}", labels=["bug", "request", "other"])
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from batchcode.api.map import map as map  # not in __all__, or `import *` would hide the built-in
    from batchcode.api.run import Failure, Problem, Result, Usage, run
    from batchcode.scripting.script_api import ScriptApi

__version__ = "0.5.0"
__all__ = ["Failure", "Problem", "Result", "ScriptApi", "Usage", "run"]


def __getattr__(name: str) -> object:
    """Every command imports this module, so the API is loaded only when it is used."""
    if name == "map":
        from batchcode.api.map import map

        return map
    if name not in __all__:
        raise AttributeError(f"module 'batchcode' has no attribute {name!r}")
    if name == "ScriptApi":
        from batchcode.scripting.script_api import ScriptApi

        return ScriptApi
    from batchcode.api import run as public

    return getattr(public, name)
