"""Appends a run's steps to a journal, which is merged into the session's files once, at the run's end."""

import fcntl
import os
from collections.abc import Mapping, Sequence
from typing import Any

from batchcode import codec, files
from batchcode.context.history import Event, Msg, Turn
from batchcode.failure import Failure
from batchcode.store.audit import APPEND_ONLY, Audit
from batchcode.store.folder import Content, Folder, Stored


class RunRecord:
    """A RunRecord holds the content of a journal: one run's audit, times and new turns."""

    def __init__(self, audit: Audit, started: str, effective: Mapping[str, object]) -> None:
        self.audit, self.started, self.effective = audit, started, effective
        self.turns: list[Turn] = []
        self.finished: str | None = None

    def applied_to(self, base: Stored) -> Stored:
        """Returns the session with this run added. Turns that it already has are not added again."""
        known = {msg.id for msg in base.history.msgs}
        history = base.history.extended([turn for turn in self.turns if turn.msg.id not in known])
        audit = self.audit
        extra = {**base.info.extra, "run_id": audit.run_id, "last_effective": self.effective}
        if audit.status != "running":
            extra["last_run"] = audit.run_id
        last_write = self.finished or (self.turns[-1].events[-1].timestamp if self.turns else self.started)
        info = base.info.covering(history, last_write)._replace(status=audit.status, extra=extra)
        info = info._replace(last_run_started_at=self.started, last_run_finished_at=self.finished)
        return Stored(info, history)

    def folded(self, folder: Folder, base: Stored) -> list[Content]:
        """Returns the files to replace, in order. The audit is last because it is the commit point."""
        audit = folder.audit_path(self.audit.run_id), codec.encode_line(vars(self.audit))
        return [*folder.contents(self.applied_to(base)), audit]


class Journal(RunRecord):
    """A Journal writes a run's steps as they happen. After a failed write it keeps them in memory only."""

    _descriptor: int | None = None
    broken = False

    def open(self, folder: Folder, turns: Sequence[Turn], takes_messages: bool = False) -> None:
        self._written: dict[str, Any] = {key: [] for key in APPEND_ONLY}
        try:
            files.make_folder(folder.path)  # cheaper than finding out that it is missing
            self._descriptor = files.open_private(folder.journal, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
            if takes_messages:  # before the first line, which tells a sender that the run has begun
                self.take_messages(True)
            self.append(turns, started=self.started, effective=self.effective)
        except OSError as error:
            raise save_failed(error) from None
        except Failure:
            files.unlock(self._descriptor)  # or a full disk would leak a descriptor for every queued task
            self._descriptor = None
            raise

    def append(self, turns: Sequence[Turn], **fields: object) -> None:
        self.turns += turns
        if self._descriptor is None or self.broken:
            return
        steps = [{"msg": msg.to_json(), "events": list(map(Event.to_json, events))} for msg, events in turns]
        try:
            line = codec.encode_line({"run": self._changes(), "turns": steps, **fields})
            files.write_all(self._descriptor, line)
        except OSError as error:
            self.broken = True
            raise save_failed(error) from None

    def take_messages(self, is_taking: bool) -> None:
        """Shows senders whether the run will read its inbox again."""
        if self._descriptor is not None:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX if is_taking else fcntl.LOCK_UN)

    def _changes(self) -> dict[str, Any]:
        state, written = vars(self.audit), self._written
        changes = {key: value for key, value in state.items() if key not in written or written[key] != value}
        for key, value in changes.items():
            if key in APPEND_ONLY:
                changes[key] = value[len(written[key]) :]
                written[key] += changes[key]
            else:
                written[key] = value
        return changes

    def close(self) -> None:
        self.finished = codec.timestamp()
        try:
            self.append((), finished=self.finished)
        except Failure:
            pass  # the final merge writes the same from memory, and reports its own failure
        finally:
            files.unlock(self._descriptor)
            self._descriptor = None


def save_failed(error: OSError) -> Failure:
    hint = "Make room or mend the disk, then resume; what was saved is not paid for again."
    return Failure("SAVE_FAILED", f"The run could not be saved: {error.strerror}.", hint)


def read_journal(folder: Folder) -> RunRecord | None:
    """Returns the session's journal, or None if there is none or it has no complete line."""
    record = None
    for number, line in enumerate(files.whole_lines(files.read(folder.journal)), 1):
        try:
            step = codec.parse_stored(line)
            if record is None:
                record = RunRecord(
                    Audit(step["run"]["run_id"], folder.id), step["started"], step["effective"]
                )
            _apply(record, step)
        except (ValueError, LookupError, TypeError, AttributeError, Failure):
            cause = f"{folder.journal} is damaged at line {number}."
            hint = "Delete that line and those after it to keep the steps before them."
            raise Failure("JOURNAL_CORRUPT", cause, hint) from None
    return record


def _apply(record: RunRecord, step: Mapping[str, Any]) -> None:
    state = vars(record.audit)
    for key, value in step["run"].items():
        state[key] = state[key] + value if key in APPEND_ONLY else value
    for turn in step["turns"]:
        msg, events = Msg.from_json(turn["msg"]), tuple(map(Event.from_json, turn["events"]))
        follows = not record.turns or msg.id == record.turns[-1].msg.id + 1
        if not (follows and events and msg.evt_ids == tuple(event.id for event in events)):
            raise ValueError
        record.turns.append(Turn(msg, events))
    record.finished = step.get("finished")
