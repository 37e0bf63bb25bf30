"""A run's use of its scope: notes before its input, and its own note at its end. Neither can fail the run."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import NamedTuple
from weakref import WeakKeyDictionary

from batchcode.context.exchange import Usage
from batchcode.context.notes import Note, new_to
from batchcode.deadline import Deadline
from batchcode.failure import Diagnostic, Failure, as_failure, warning
from batchcode.runner.library import Found, Library, Meaning
from batchcode.runner.log import RunLog
from batchcode.runner.services import Services
from batchcode.settings.merge import Resolver
from batchcode.settings.table import Settings
from batchcode.store.memory import Scope

_NOTES = 3
_EMBEDDING_SECONDS, _EMBEDDING_SHARE = 120, 0.25  # of the task's time: a silent endpoint must leave it most


class _Shared(NamedTuple):
    resolver: Resolver
    libraries: dict[str, Library]


_shared: WeakKeyDictionary[Services, _Shared] = WeakKeyDictionary()
_sharing = threading.Lock()


class Memory:
    def __init__(
        self,
        services: Services,
        settings: Settings,
        note: Callable[[Diagnostic], None],
        spend: Callable[[Usage], None],
    ) -> None:
        assert settings.memory
        self._services, self._settings, self._note, self._spend = services, settings, note, spend
        with _sharing:
            self._resolver, libraries = _shared.setdefault(services, _Shared(Resolver(services.home), {}))
            if settings.memory not in libraries:
                libraries[settings.memory] = Library(Scope(services.home, settings.memory))
            self._library = libraries[settings.memory]

    def search(self, text: str, limit: int, wanted: Callable[[Note], bool]) -> list[Found]:
        if profile := self._settings.embedding_modelconf:
            try:
                return self._library.search(text, limit, wanted, self._meaning(profile))
            except (Failure, OSError) as error:
                failure = as_failure(error)
                cause = "It took too long." if failure.code == "TASK_TIMEOUT" else failure.message
                said = f"Notes are ranked by their words alone, as the profile {profile} failed: {cause}"
                self._note(warning("EMBEDDING_FAILED", said))
        return self._library.search(text, limit, wanted)

    def _meaning(self, profile: str) -> Meaning:
        from batchcode.runner.embedder import Embedder

        embedder = Embedder(self._resolver, profile, self._services)
        seconds = min(_EMBEDDING_SECONDS, self._settings.task_timeout_seconds * _EMBEDDING_SHARE)
        deadline = Deadline(seconds, self._services.cancellation)
        return Meaning(embedder.model, lambda texts: embedder.embed(texts, deadline, self._spend))

    def background(self, log: RunLog, request: str) -> dict[str, object]:
        """The keys to store on the input's msg."""
        try:
            found = self.search(request, _NOTES, new_to(log.transcript.messages))
        except (Failure, OSError) as error:
            self._note(warning("MEMORY_FAILED", f"No notes could be read: {as_failure(error).message}"))
            return {}
        return {"memory": [note.as_background() for note, _ in found]} if found else {}

    def leave_note(self, log: RunLog, answer: str) -> tuple[str, ...]:
        """Returns the paths to sync with the run's own."""
        audit, scope = log.audit, self._library.scope
        inputs = (each for each in reversed(log.transcript.messages) if each.msg_id == audit.input_msg_id)
        if (asked := next(inputs, None)) is None:
            return ()  # a resumed run whose input was cleared
        try:
            self._library.add(Note.of(audit.sessionid, audit.run_id, asked, answer))
        except (Failure, OSError) as error:
            self._note(warning("MEMORY_FAILED", f"The run left no note: {as_failure(error).message}"))
            return ()
        return scope.path, scope.folder
