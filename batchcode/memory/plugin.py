"""Keeps a scope's notes in a plugin's memory backend."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from batchcode import codec, files, plugins
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.memory.note import Note
from batchcode.memory.scope import note_in
from batchcode.memory.search import Embedding, Found
from batchcode.plugins.loading import contained, load_backend
from batchcode.settings.table import Settings

_SPARE = 10  # further notes to ask for, as a run does not want those that its history has


def factory_of(home: Home, name: str) -> plugins.MemoryFactory:
    factory: plugins.MemoryFactory = load_backend(home, Settings.memory_backend, name)
    return factory


class PluginNotes:
    """Opens the plugin's backend at its first use, and reports its errors as failures."""

    def __init__(self, name: str, factory: plugins.MemoryFactory, home: Home, scope: str) -> None:
        self._name, self._factory, self._scope = name, factory, scope
        self._folder, self._lock = home.path("state", "plugins", name), threading.Lock()
        self._opened: list[plugins.MemoryBackend] = []

    @contextmanager
    def _backend(self) -> Iterator[plugins.MemoryBackend]:
        try:
            with contained():
                with self._lock:
                    if not self._opened:
                        files.make_folder(self._folder)
                        self._opened.append(self._factory(self._scope, self._folder))
                yield self._opened[0]
        except plugins.PluginError as error:
            raise Failure("PLUGIN_FAILED", f"The memory backend {self._name} failed: {error}") from None

    def add(self, note: Note) -> Sequence[str]:
        with self._backend() as backend:
            backend.add(note)
        return ()

    def search(
        self, text: str, limit: int, wanted: Callable[[Note], bool], embedding: Embedding | None = None
    ) -> list[Found]:
        """The plugin ranks as it likes, so an embedding is not used."""
        with self._backend() as backend:
            notes = [note_in(codec.encode(each._asdict())) for each in backend.search(text, limit + _SPARE)]
        return [Found(note, 1) for note in notes if note and wanted(note)][:limit]
