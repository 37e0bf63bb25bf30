"""Lists what can keep a scope's notes: the built-in files, and plugins."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

from batchcode.home import Home
from batchcode.memory.note import Note
from batchcode.memory.scope import Scope
from batchcode.memory.search import Embedding, Found, NoteSearch


class Backend(Protocol):
    """Finds and adds the notes of one scope. Its methods may raise Failure or OSError."""

    def add(self, note: Note) -> Sequence[str]:
        """Returns the paths that the caller is to sync."""

    def search(
        self, text: str, limit: int, wanted: Callable[[Note], bool], embedding: Embedding | None = None
    ) -> list[Found]:
        """Returns the relevant notes, best first."""


Opener = Callable[[Home, str], Backend]  # takes the scope's name
BACKENDS: dict[str, Opener] = {"notes": lambda home, scope: NoteSearch(Scope(home, scope))}


def backend_named(home: Home, name: str) -> Opener:
    """Returns a built-in backend, or else a plugin's. Raises Failure if there is none, or if it is broken."""
    if name in BACKENDS:
        return BACKENDS[name]
    from batchcode.memory.plugin import PluginNotes, factory_of

    return partial(PluginNotes, name, factory_of(home, name))
