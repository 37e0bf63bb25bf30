"""Puts relevant notes before a run's input, and leaves its own note at its end. Neither can fail the run."""

from collections.abc import Callable, Sequence

from batchcode.agent.run_log import RunLog
from batchcode.agent.runtime import Runtime
from batchcode.deadline import Cancellation, Deadline
from batchcode.failure import Failure, as_failure, warning
from batchcode.memory.note import Note, new_to
from batchcode.memory.search import Embedding, Found
from batchcode.settings.table import Settings
from batchcode.store.audit import Audit

_NOTES = 3
_EMBEDDING_SECONDS, _EMBEDDING_SHARE = 120, 0.25  # of the task's time: a silent endpoint must leave it most


class Memory:
    """Finds and leaves notes for one run. Its warnings and the cost of embeddings go into the audit."""

    def __init__(
        self, runtime: Runtime, settings: Settings, cancellation: Cancellation, audit: Audit
    ) -> None:
        self._runtime, self._settings = runtime, settings
        self._cancellation, self._audit = cancellation, audit
        self._notes = runtime.memory_backend(settings.memory_backend, settings.memory or "")

    def search(self, text: str, limit: int, wanted: Callable[[Note], bool]) -> list[Found]:
        if profile := self._settings.embedding_modelconf:
            try:
                return self._notes.search(text, limit, wanted, self._embedding(profile))
            except (Failure, OSError) as error:
                failure = as_failure(error)
                cause = "It took too long." if failure.code == "TASK_TIMEOUT" else failure.message
                said = f"Notes are ranked by their words alone, as the profile {profile} failed: {cause}"
                self._audit.note(warning("EMBEDDING_FAILED", said))
        return self._notes.search(text, limit, wanted)

    def _embedding(self, profile: str) -> Embedding:
        from batchcode.agent.embedder import Embedder

        embedder = Embedder(self._runtime, profile)
        seconds = min(_EMBEDDING_SECONDS, self._settings.task_timeout_seconds * _EMBEDDING_SHARE)
        deadline = Deadline(seconds, self._cancellation)
        return Embedding(embedder.model, lambda texts: embedder.embed(texts, deadline, self._audit.spend))

    def background(self, log: RunLog, request: str) -> dict[str, object]:
        """Returns the notes for this request, as keys to store on the input's msg."""
        try:
            found = self.search(request, _NOTES, new_to(log.transcript.messages))
        except (Failure, OSError) as error:
            self._audit.note(warning("MEMORY_FAILED", f"No notes could be read: {as_failure(error).message}"))
            return {}
        return {"memory": [note.as_background() for note, _ in found]} if found else {}

    def leave_note(self, log: RunLog, answer: str) -> Sequence[str]:
        """Adds the run's note, and returns the paths to sync."""
        audit = log.audit
        inputs = (each for each in reversed(log.transcript.messages) if each.msg_id == audit.input_msg_id)
        if (asked := next(inputs, None)) is None:
            return ()  # a resumed run whose input was cleared
        try:
            return self._notes.add(Note.of(audit.sessionid, audit.run_id, asked, answer))
        except (Failure, OSError) as error:
            self._audit.note(warning("MEMORY_FAILED", f"The run left no note: {as_failure(error).message}"))
            return ()
