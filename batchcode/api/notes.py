"""Searches memory notes as a run would."""

from contextlib import closing

from batchcode.failure import Diagnostic
from batchcode.home import Home
from batchcode.memory.scope import Scope
from batchcode.memory.search import Found, NoteSearch
from batchcode.settings.table import Settings
from batchcode.store.audit import Audit


def search_notes(
    home: Home, settings: Settings, text: str, limit: int
) -> tuple[list[Found], list[Diagnostic]]:
    """Returns the notes of the scope `settings.memory` that are relevant to the text, and any warnings."""
    if not settings.embedding_modelconf:
        return NoteSearch(Scope(home, settings.memory or "")).search(text, limit), []
    from batchcode.agent.memory import Memory
    from batchcode.agent.runtime import Runtime

    audit = Audit("", "")
    with closing(Runtime(home)) as runtime:
        found = Memory(runtime, settings, runtime.cancellation, audit).search(text, limit, lambda _: True)
    return found, list(map(Diagnostic.from_json, audit.diagnostics))
