"""Reads what a case expects of its result, and checks each run against that."""

import os
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from batchcode import codec
from batchcode.failure import Failure, did_you_mean
from batchcode.schema.schema import schema_of
from batchcode.tasks.parse import checked_schema
from batchcode.tasks.result import Result

_SHORT_KEYS = {"tool": "tool_called", "artifact": "artifact_exists"}
_EXAMPLE = 'Write it as "expect":{"contains":"…"}.'


class Evidence(NamedTuple):
    """Holds what a run left for expectations to check."""

    result: Result
    is_typed: bool = False  # the answer was submitted under an answer_schema
    workspace: str = ""  # where the session's artifacts are

    @property
    def readings(self) -> list[Any]:
        """Returns the answer, and for a plain one also the JSON value that its text may spell."""
        answer = self.result.answer
        if self.is_typed or not isinstance(answer, str):
            return [answer]
        try:
            return [answer, codec.parse(answer)]
        except ValueError:
            return [answer]

    @property
    def shown(self) -> str:
        return _shown(self.result.answer)


class Expectation(NamedTuple):
    """Holds one thing that a case expects of each run."""

    kind: str
    wanted: Any

    def problem(self, evidence: Evidence) -> str | None:
        found = _KINDS[self.kind].judge(self.wanted, evidence)
        return found and f"{self.kind}: {found}"


def _shown(value: object) -> str:
    return codec.shorten(codec.compact(value), 200)


def _same(one: Any, other: Any) -> bool:
    """Compares two JSON values: 1 is 1.0, but it is not true."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    return isinstance(one, bool) == isinstance(other, bool) and bool(one == other)


def _equals(wanted: Any, evidence: Evidence) -> str | None:
    answer = evidence.result.answer
    if isinstance(wanted, str):
        holds = isinstance(answer, str) and answer.strip() == wanted.strip()
    else:
        holds = any(_same(wanted, reading) for reading in evidence.readings)
    return None if holds else f"wanted {_shown(wanted)}, got {evidence.shown}"


def _contains(wanted: str, evidence: Evidence) -> str | None:
    return None if wanted in evidence.result.answer_text else f"no {_shown(wanted)} in {evidence.shown}"


def _matches(wanted: re.Pattern[str], evidence: Evidence) -> str | None:
    if wanted.search(evidence.result.answer_text):
        return None
    return f"no match for /{codec.shorten(wanted.pattern, 200)}/ in {evidence.shown}"


def _fits(wanted: str, evidence: Evidence) -> str | None:
    problems = [schema_of(wanted).problem(reading) for reading in evidence.readings]
    return f"{codec.one_line(str(problems[-1]), 400)}; got {evidence.shown}" if all(problems) else None


def _called(wanted: str, evidence: Evidence) -> str | None:
    called = list(dict.fromkeys(trace.tool for trace in evidence.result.traces))
    return None if wanted in called else f"{wanted} was not called; the calls were {_shown(called)}"


def _written(wanted: str, evidence: Evidence) -> str | None:
    paths = filter(os.path.isfile, evidence.result.artifacts)
    present = [os.path.relpath(path, evidence.workspace) for path in paths]
    return None if wanted in present else f"there is no {wanted}; the artifacts are {_shown(present)}"


def _texts(given: Any) -> list[str]:
    texts = given if isinstance(given, list) else [given]
    if not texts or not all(isinstance(text, str) and text and "\0" not in text for text in texts):
        raise Failure("INVALID_SUITE", "It takes a text or a list of texts.", "None may be empty.")
    return texts


def _paths(given: object) -> list[str]:
    paths = list(map(os.path.normpath, _texts(given)))
    if any(path.split("/")[0] in ("", ".", "..") for path in paths):
        hint = "Give a file's path within its workspace."
        raise Failure("INVALID_SUITE", "No agent can write there.", hint)
    return paths


def _patterns(given: object) -> list[re.Pattern[str]]:
    try:
        return list(map(re.compile, _texts(given)))
    except (re.error, OverflowError, RecursionError) as error:
        raise Failure("INVALID_SUITE", f"It does not compile: {error}.", "Use Python's syntax.") from None


class _Kind(NamedTuple):
    read: Callable[[Any], Sequence[Any]]  # each value that it gives must hold
    judge: Callable[[Any, Evidence], str | None]


_KINDS = {
    "equals": _Kind(lambda given: [given], _equals),
    "contains": _Kind(_texts, _contains),
    "regex": _Kind(_patterns, _matches),
    "schema": _Kind(lambda given: [checked_schema(given)], _fits),
    "tool_called": _Kind(_texts, _called),
    "artifact_exists": _Kind(_paths, _written),
}


def _read(key: str, given: object) -> list[Expectation]:
    kind = _SHORT_KEYS.get(key, key)
    if kind not in _KINDS:
        hint = f"{did_you_mean(key, _KINDS)}Choose from: {', '.join(_KINDS)}."
        raise Failure("INVALID_SUITE", f"expect has the unknown key {codec.shorten(key, 80)}.", hint)
    try:
        return [Expectation(kind, wanted) for wanted in _KINDS[kind].read(given)]
    except Failure as failure:
        raise failure.within(f"expect.{key}") from None


def expectations_of(expect: Any) -> tuple[Expectation, ...]:
    groups = expect if isinstance(expect, list) else [expect]
    if not groups or not all(isinstance(group, dict) and group for group in groups):
        raise Failure("INVALID_SUITE", "expect is missing, empty or not an object.", _EXAMPLE)
    return tuple(each for group in groups for key, given in group.items() for each in _read(key, given))
