"""Carries out the server's tools. Each returns a JSON document or raises a Failure."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from batchcode.api.batches import StoredBatch
from batchcode.api.handle import Handle
from batchcode.api.remote import Grant, RemoteAccess
from batchcode.bulk.table import table_of
from batchcode.failure import Diagnostic, Failure
from batchcode.home import Home
from batchcode.schema.schema import Schema
from batchcode.serve.call import PendingCall
from batchcode.serve.catalog import argument_schema
from batchcode.serve.session_tools import SESSION_TOOLS, Document
from batchcode.store.batches import BatchFolder, batch_id_for, check_batch_name
from batchcode.tasks.result import Outcome, public_problem

MAX_BATCHES = 64  # at a time
_POLL_SECONDS = 0.1


def _document(outcome: Outcome) -> Document:
    has_ended = outcome.state != "running"
    if not (outcome.rows and has_ended):
        return outcome.public(with_tasks=has_ended)
    warnings = list(map(public_problem, outcome.warnings))
    return outcome.public(with_tasks=False) | {"rows": list(table_of(outcome).read()), "warnings": warnings}


class Service:
    """Keeps the batches that clients have started, which may outlast their calls."""

    def __init__(self, home: Home, grant: Grant, log: Callable[[Iterable[Diagnostic]], None]) -> None:
        self._home, self._access, self._log = home, RemoteAccess(home, grant), log
        self._handles: list[Handle[Outcome]] = []
        self._closing = False
        self._admitting = threading.Lock()

    def perform(self, tool: str, arguments: Mapping[str, Any], call: PendingCall) -> Document:
        given = {key: value for key, value in arguments.items() if value is not None}
        shallow = {key: [None] * bool(it) if isinstance(it, list) else it for key, it in given.items()}
        if problem := Schema(argument_schema(tool)).problem(shallow, "arguments"):
            raise Failure("INVALID_ARGUMENT", f"{problem.rstrip('.')}.", f"See the input schema of {tool}.")
        if tool == "list_sessions":
            return self._list_sessions(given.get("after", ""), int(given.get("limit", 100)))
        if tool in SESSION_TOOLS:
            return SESSION_TOOLS[tool](self._access, given, call)
        deadline = time.monotonic() + min(given.get("timeout", threading.TIMEOUT_MAX), threading.TIMEOUT_MAX)
        if tool == "wait_batch":
            outcome = self._wait_batch(given["batch"], deadline, call)
        else:
            outcome = self._follow(self._start(tool, given, call), deadline, call)
        return _document(outcome)

    def close(self, deadline: float) -> None:
        """Interrupts every batch, and waits until they are saved."""
        self._closing, handles = True, self._handles[:]
        for handle in handles:
            handle.cancel()
        for handle in handles:
            handle.wait(deadline - time.monotonic())

    def _start(self, tool: str, given: Mapping[str, Any], call: PendingCall) -> Handle[Outcome]:
        name = given.get("batch")
        if tool == "map_rows" and ("prompt" not in given or ("rows" in given) == ("path" in given)):
            cause = "map_rows takes a prompt, and either rows or path."
            raise Failure("INVALID_ARGUMENT", cause, "Give the prompt and one of them.")
        with self._admitting:
            for stopping in (handle for handle in self._handles if handle.cancel_reason):
                stopping.wait()  # or a call that follows a cancellation would find its sessions BUSY
            self._handles = [handle for handle in self._handles if not handle.has_ended]
            if len(self._handles) >= MAX_BATCHES:
                cause = f"{MAX_BATCHES} batches are running, which is the limit."
                raise Failure("BUSY", cause, "Wait for one with wait_batch, or put more tasks in each call.")
            if name is not None and BatchFolder(self._home, batch_id_for(check_batch_name(name))).is_live():
                raise Failure("BUSY", f"The batch {name} is running.", "wait_batch waits for it.")
            access = self._access
            handle = access.admit_map(given) if tool == "map_rows" else access.admit(given["tasks"], name)
            call.stops_with(handle.cancel)
            self._handles.append(handle.start(self._log_end))
            if self._closing:
                handle.cancel()
        return handle

    def _log_end(self, handle: Handle[Outcome]) -> None:
        """Tells the operator what went wrong, as no call may be waiting for the batch."""
        try:
            self._log(handle.outcome().warnings)
        except Failure as failure:
            self._log([failure.diagnostic()])

    def _follow(self, handle: Handle[Outcome], deadline: float, call: PendingCall) -> Outcome:
        call.progress(*handle.counts)
        while not handle.wait(min(_POLL_SECONDS, deadline - time.monotonic())):
            call.progress(*handle.counts)
            if time.monotonic() >= deadline:
                return StoredBatch.find(self._home, handle.batch_id).outcome()
        call.progress(*handle.counts)
        return handle.outcome()

    def _wait_batch(self, ref: str, deadline: float, call: PendingCall) -> Outcome:
        batch = StoredBatch.find(self._home, ref)
        for handle in self._handles:
            if handle.batch_id == batch.folder.id and not handle.has_ended:
                call.stops_with(handle.cancel)
                return self._follow(handle, deadline, call)
        self._access.check(batch)
        for progress in batch.progress(deadline - time.monotonic()):  # another process's, not ours to stop
            if call.cancelled or self._closing:
                break
            if progress:
                call.progress(progress.done, progress.total)
        outcome = batch.outcome()
        self._access.check(batch)  # it may have gained tasks meanwhile
        return outcome

    def _list_sessions(self, after: str, limit: int) -> Document:
        found = self._access.sessions(after, limit + 1)
        sessions = [each._asdict() for each in found[:limit]]
        return {"sessions": sessions, **({"next": found[limit - 1].name} if found[limit:] else {})}
