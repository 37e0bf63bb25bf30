"""Batch objects to tasks. Whatever is refused here is refused before anything is written."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

from batchcode import codec
from batchcode.failure import Failure, did_you_mean
from batchcode.runner.task import Action, Prompt, Rerun, Resume, Task
from batchcode.settings.profiles import Change, checked_change, refuse_batch_only
from batchcode.settings.rules import is_text
from batchcode.settings.table import Settings
from batchcode.store.index import check_name, check_ref

MAX_TASKS = 100_000
MAX_TASK_BYTES = 16 << 20
MAX_INPUT_BYTES = 1 << 30
TASK_KEYS = (
    "content",
    "name",
    "session",
    "fork_from",
    "rerun",
    "attach",
    "needs",
    "unset",
    "resume",
    "answer_schema",
)


def too_large(what: str, limit: str) -> Failure:
    return Failure("INPUT_TOO_LARGE", f"{what} is over the limit of {limit}.", "Split it up.")


def check_count(count: int) -> None:
    if count > MAX_TASKS:
        cause = f"A call with {count} tasks is over the limit of {MAX_TASKS:,} tasks."
        raise Failure("INPUT_TOO_LARGE", cause, "Split it up with --shard=K/N.")


def text_of(data: bytes, origin: str) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise Failure("UNSUPPORTED_FILE", f"{origin} is not UTF-8 text.", "Convert it to text first.")
    return text


def _size(text: str) -> int:
    return len(text) if text.isascii() else len(codec.utf8(text))


def _texts(record: Mapping[str, Any], key: str) -> list[str]:
    texts = [] if record.get(key) is None else record[key]
    if not isinstance(texts, list) or not all(map(is_text, texts)):
        raise Failure("INVALID_TASK", f"{key} is not a list of texts.", f'Write it as "{key}":["…"].')
    return texts


def rerun_of(selector: object) -> Rerun:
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


class Intake:
    """Holds what the tasks of one call share, and keeps the call within the limits."""

    def __init__(self, change: Change) -> None:
        refuse_batch_only(change.values)
        self.change = change
        self.attach: tuple[str, ...] = ()  # for every task
        self.answer_schema: str | None = None  # for every task that has none of its own
        self.decode: Callable[[bytes, str], str] = text_of  # for attachments
        self._attachments: dict[str, str] = {}
        self._bytes = 0

    @property
    def attached(self) -> list[str]:
        """The paths of the attachments that were read."""
        return list(self._attachments)

    def task(self, record: object, place: str = "") -> Task:
        """`place` says in an error which task, line or row it is about."""
        try:
            return self._task(record)
        except Failure as failure:
            raise (failure.within(place) if place else failure) from None

    def _task(self, record: object) -> Task:
        if not isinstance(record, dict):
            raise Failure("INVALID_TASK", "It is not a JSON object.", 'Write it as {"content":"…"}.')
        values = {key: value for key, value in record.items() if key not in TASK_KEYS}
        for key in values:
            if key not in Settings.fields:
                hint = did_you_mean(str(key), (*TASK_KEYS, *Settings.fields))
                keys = f"A task takes {', '.join(TASK_KEYS)} and any session setting."
                raise Failure(
                    "INVALID_TASK", f"The key {codec.shorten(str(key), 80)} is unknown.", hint + keys
                )
        refuse_batch_only(values)
        own = checked_change(Settings, values, _texts(record, "unset"))
        session, name, source = (record.get(key) for key in ("session", "name", "fork_from"))
        if session is not None and source is not None:
            raise Failure("INPUT_CONFLICT", "It has both session and fork_from.", "A fork is named by name.")
        return Task(
            self._action(record),
            None if session is None else check_ref(session),
            None if name is None else check_name(name),
            None if source is None else check_ref(source),
            self.change.then(own) if own.values or own.unset else self.change,
            tuple(dict.fromkeys(_texts(record, "needs"))),
            self.answer_schema
            if record.get("answer_schema") is None
            else checked_schema(record["answer_schema"]),
        )

    def _action(self, record: Mapping[str, Any]) -> Action:
        content, paths = record.get("content"), (*self.attach, *_texts(record, "attach"))
        if record.get("rerun") is not None:
            if content is not None or paths or record.get("session") is None:
                hint = "Give it a session, and no content or attachment."
                raise Failure("RERUN_SELECTOR", "A rerun repeats an input that a session has.", hint)
            return rerun_of(record["rerun"])
        if record.get("resume"):
            if content is not None or paths or record.get("session") is None:
                raise Failure(
                    "INPUT_CONFLICT",
                    "A resume goes on with a session's last run.",
                    "Give it a session and no content.",
                )
            return Resume()
        if not isinstance(content, str) or not content.strip():
            raise Failure("MISSING_CONTENT", "There is no content.", "Give the task's text: --content='…'.")
        prompt = Prompt(codec.well_formed(content), tuple(map(self._attachment, paths)))
        size = sum(map(_size, (prompt.content, *prompt.attachments)))
        self._bytes += size
        if size > MAX_TASK_BYTES:
            raise too_large("The task's text", "16 MiB")
        if self._bytes > MAX_INPUT_BYTES:
            raise too_large("The text of all tasks", "1 GiB")
        return prompt

    def _attachment(self, path: str) -> str:
        if path not in self._attachments:
            try:
                with open(os.path.expanduser(path), "rb") as file:
                    data = file.read(MAX_TASK_BYTES + 1)
            except OSError as error:
                cause = f"The attachment {codec.shorten(path, 500)} cannot be read: {error.strerror}."
                raise Failure("LOCAL_OPERATION_FAILED", cause, "Check its path.") from None
            if len(data) > MAX_TASK_BYTES:
                raise too_large(f"The attachment {path}", "16 MiB")
            text = self.decode(data, f"The attachment {path}")
            self._attachments[path] = codec.well_formed(
                f"<file path={codec.compact(path)}>\n{text}\n</file>\n\n"
            )
        return self._attachments[path]
