"""Parses a caller's JSON objects into tasks, and refuses bad ones before anything is written."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from batchcode import codec
from batchcode.documents.text import MAX_INPUT_BYTES, MAX_TASK_BYTES, too_large
from batchcode.failure import Failure, did_you_mean
from batchcode.settings.profiles import Change, checked_change, refuse_batch_only
from batchcode.settings.rules import is_text
from batchcode.settings.table import Settings
from batchcode.store.index import check_name, check_ref
from batchcode.tasks.attachment import Attachment
from batchcode.tasks.task import Action, Prompt, Rerun, Resume, Task

MAX_TASKS = 100_000
_SESSION_KEYS = ("name", "session", "fork_from", "rerun")
TASK_KEYS = ("content", *_SESSION_KEYS, "attach", "needs", "unset", "resume", "answer_schema")


def check_count(count: int) -> None:
    if count > MAX_TASKS:
        cause = f"A call with {count} tasks is over the limit of {MAX_TASKS:,} tasks."
        raise Failure("INPUT_TOO_LARGE", cause, "Split it up with --shard=K/N.")


def _texts(record: Mapping[str, Any], key: str) -> list[str]:
    texts = [] if record.get(key) is None else record[key]
    if not isinstance(texts, list) or not all(map(is_text, texts)):
        raise Failure("INVALID_TASK", f"{key} is not a list of texts.", f'Write it as "{key}":["…"].')
    return texts


def _rerun_of(selector: object) -> Rerun:
    if not (
        isinstance(selector, dict)
        and list(selector) in (["evt_id"], ["msg_id"])
        and all(codec.is_integer(number) and number > 0 for number in selector.values())
    ):
        raise Failure("RERUN_SELECTOR", "A rerun needs exactly one ID.", "Give either evt_id or msg_id.")
    return Rerun(**selector)


def checked_schema(document: object) -> str:
    from batchcode.schema.schema import schema_of

    text = sys.intern(codec.well_formed(codec.compact(document)))  # tasks mostly share one
    schema_of(text)
    return text


class TaskParser:
    """Parses the tasks of one call, which share settings and attachments, and keeps them within the limits."""

    def __init__(self, change: Change, read: Callable[[str], Attachment], answer_schema: str | None = None):
        """`read` reads the file at a path. `answer_schema` is for each task that has none of its own."""
        refuse_batch_only(change.values)
        self.change, self._read, self._answer_schema = change, read, answer_schema
        self.attachments: dict[str, Attachment] = {}  # those that were read, by the path as it was given
        self._bytes = 0

    def tasks(self, records: Sequence[object]) -> list[Task]:
        check_count(len(records))
        return [self.task(record, f"Task {number}") for number, record in enumerate(records, 1)]

    def task(self, record: object, place: str = "", attach: Sequence[str] = ()) -> Task:
        """`place` says in an error which task, line or row it is. `attach` goes ahead of its own files."""
        try:
            return self._task(record, attach)
        except Failure as failure:
            raise (failure.within(place) if place else failure) from None

    def _task(self, record: object, attach: Sequence[str]) -> Task:
        if not isinstance(record, dict):
            raise Failure("INVALID_TASK", "It is not a JSON object.", 'Write it as {"content":"…"}.')
        values = {key: value for key, value in record.items() if key not in TASK_KEYS}
        for key in values:
            if key not in Settings.fields:
                hint = did_you_mean(str(key), (*TASK_KEYS, *Settings.fields))
                keys = f"A task takes {', '.join(TASK_KEYS)} and any session setting."
                cause = f"The key {codec.shorten(str(key), 80)} is unknown."
                raise Failure("INVALID_TASK", cause, hint + keys)
        refuse_batch_only(values)
        own = checked_change(Settings, values, _texts(record, "unset"))
        session, name, source, schema = map(record.get, ("session", "name", "fork_from", "answer_schema"))
        if session is not None and source is not None:
            raise Failure("INPUT_CONFLICT", "It has both session and fork_from.", "A fork is named by name.")
        return Task(
            self._action(record, (*attach, *_texts(record, "attach"))),
            None if session is None else check_ref(session),
            None if name is None else check_name(name),
            None if source is None else check_ref(source),
            self.change.then(own) if own.values or own.unset else self.change,
            tuple(dict.fromkeys(_texts(record, "needs"))),
            self._answer_schema if schema is None else checked_schema(schema),
        )

    def _action(self, record: Mapping[str, Any], paths: Sequence[str]) -> Action:
        content = record.get("content")
        if record.get("rerun") is not None:
            if content is not None or paths or record.get("session") is None:
                hint = "Give it a session, and no content or attachment."
                raise Failure("RERUN_SELECTOR", "A rerun repeats an input that a session has.", hint)
            return _rerun_of(record["rerun"])
        if record.get("resume"):
            if content is not None or paths or record.get("session") is None:
                hint = "Give it a session and no content."
                raise Failure("INPUT_CONFLICT", "A resume goes on with a session's last run.", hint)
            return Resume()
        if not isinstance(content, str) or not content.strip():
            raise Failure("MISSING_CONTENT", "There is no content.", "Give the task's text: --content='…'.")
        prompt = Prompt(codec.well_formed(content), tuple(map(self._attachment, paths)))
        size = codec.utf8_size(prompt.content) + sum(each.text_size for each in prompt.attachments)
        self._bytes += size
        if size > MAX_TASK_BYTES:
            raise too_large("The task's text", MAX_TASK_BYTES)
        if self._bytes > MAX_INPUT_BYTES:
            raise too_large("The text of all tasks", MAX_INPUT_BYTES)
        return prompt

    def _attachment(self, path: str) -> Attachment:
        if path not in self.attachments:
            self.attachments[path] = self._read(path)
        return self.attachments[path]
