"""Defines the errors and warnings that users see, and the exit status of each error code."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

_RUN_FAILED = """
    API_HTTP_ERROR API_NETWORK_ERROR API_PROTOCOL_ERROR HTTP_SIZE_LIMIT STREAM_INTERRUPTED MODEL_INCOMPLETE
    ROUND_LIMIT TOOL_LIMIT CONTEXT_LIMIT EMPTY_ANSWER WORKER_FAILED INTERNAL_ERROR SAVE_FAILED
    DEPENDENCY_FAILED BUDGET_EXCEEDED FAIL_FAST ANSWER_INVALID CONTEXT_OVERFLOW SHARD_GAP LOOP_DETECTED
    REFLECTION_FAILED TOO_LATE STDIN_LATE CHECK_FAILED PATCH_LEFT DEFER_UNCERTAIN DEFER_EXPIRED
    DELIVERY_FAILED DOWNLOAD_FAILED JOB_FAILED GATEWAY_DOWN GATEWAY_STUCK SCHEDULER_STALLED CHANNEL_DOWN
"""
_BUSY = "BUSY DEFER_OVERLAP"
_INTERRUPTED = "TASK_TIMEOUT INTERRUPTED WORKER_INTERRUPTED"
_CODES = {1: _RUN_FAILED, 3: _BUSY, 4: _INTERRUPTED}
_EXIT_STATUS = {code: status for status, codes in _CODES.items() for code in codes.split()}
REFUSED = 2  # every other code: bad input, settings, history or storage


def exit_status_of(code: str) -> int:
    return _EXIT_STATUS.get(code, REFUSED)


def overall_status(statuses: set[int]) -> int:
    """Returns the exit status that all have, or 1 if they differ."""
    return 1 if len(statuses) > 1 else max(statuses, default=0)


class Diagnostic(NamedTuple):
    """A diagnostic is a warning or an error as it is printed and stored: a level, a code and a text."""

    level: str  # "critical" or "warning"
    code: str
    text: str
    where: tuple[tuple[str, object], ...] = ()

    def to_json(self) -> dict[str, object]:
        return {"level": self.level, "code": self.code, "text": self.text, **dict(self.where)}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Diagnostic":
        where = tuple(item for item in record.items() if item[0] not in ("level", "code", "text"))
        return cls(record["level"], record["code"], record["text"], where)


def warning(code: str, text: str, **where: object) -> Diagnostic:
    return Diagnostic("warning", code, text, tuple(where.items()))


class Failure(Exception):
    """A Failure is an error to show to the user. Scripts match on `code`, so codes never change."""

    def __init__(self, code: str, cause: str, next_step: str = "", **where: object) -> None:
        super().__init__(code, cause, next_step)
        self.code, self.cause, self.next_step, self.where = code, cause, next_step, where

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"

    @property
    def message(self) -> str:
        return f"{self.cause} {self.next_step}".rstrip()

    @property
    def exit_status(self) -> int:
        return exit_status_of(self.code)

    def diagnostic(self) -> Diagnostic:
        return Diagnostic("critical", self.code, self.message, tuple(self.where.items()))

    def within(self, place: str) -> "Failure":
        """Returns a copy whose message starts with the task, file or line that it is about."""
        return Failure(self.code, f"{place}: {self.cause}", self.next_step, **self.where)


def as_failure(error: BaseException) -> Failure:
    if isinstance(error, Failure):
        return error
    if isinstance(error, OSError):
        place = f": {error.filename}" if error.filename else ""
        cause = f"{error.strerror or type(error).__name__}{place}."
        hint = "Check the path, its permissions and free disk space."
        return Failure("LOCAL_OPERATION_FAILED", cause, hint)
    if isinstance(error, KeyboardInterrupt):
        return interrupted()
    # The exception's own text is left out because it can quote a key.
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    place = f" at {trace.tb_frame.f_globals.get('__name__')}:{trace.tb_lineno}" if trace else ""
    return Failure("INTERNAL_ERROR", f"Unexpected {type(error).__name__}{place}.", "Please report this bug.")


def interrupted() -> Failure:
    return Failure("INTERRUPTED", "The call was interrupted.", "What was recorded so far is kept.")


def cancelled(work: str) -> Failure:
    return Failure("INTERRUPTED", f"The {work} was cancelled.", "What was recorded so far is kept.")


def no_thread() -> Failure:
    return Failure("WORKER_FAILED", "No thread can be started.", "Raise `ulimit -u`, or run less at a time.")


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Returns a sentence naming the closest choice, with a trailing space, or "" if none is close."""
    import difflib

    # The dashes that all flags share would make any two of them look alike.
    by_key = {choice.lstrip("-").casefold(): choice for choice in choices}
    key = word.lstrip("-").casefold()
    # A much shorter choice scores well merely by lying inside the word, as `out` does in `count`.
    likely = [each for each in by_key if len(each) >= len(key) - 1 or each[:1] == key[:1]]
    completions = (each for each in likely if each.startswith(key) and len(each) <= 4 * len(key))
    matches = (
        difflib.get_close_matches(key, likely, 1, 0.73)
        or (len(key) > 2 and sorted(completions, key=len))
        or [each for each in likely if len(key) == 3 and sorted(each) == sorted(key)]  # `gte` scores too low
    )
    return f"Did you mean {by_key[matches[0]]}? " if matches else ""
