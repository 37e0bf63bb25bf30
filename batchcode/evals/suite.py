"""Reads a suite's file into its cases. Whatever is wrong with one is refused here, with its line."""

import graphlib
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from batchcode import codec
from batchcode.api.attachments import AttachmentReader
from batchcode.bulk.reading import Document, Item, task_items
from batchcode.documents.text import MAX_INPUT_BYTES, UNICODE, Encoding, read_text
from batchcode.evals.expectations import Expectation, expectations_of
from batchcode.failure import Failure, did_you_mean
from batchcode.settings.profiles import Change
from batchcode.settings.rules import is_text
from batchcode.settings.table import Settings
from batchcode.tasks.attachment import fingerprint
from batchcode.tasks.parse import TaskParser, check_count
from batchcode.tasks.task import Task

_REPEATABLE = "Each run gets a new session; fork_from starts it from another's history."
_REFUSED_KEYS = {
    **dict.fromkeys(("session", "rerun", "resume"), _REPEATABLE),
    "modelconf": "Every case runs on every profile; choose them with --modelconf.",
}


class Case(NamedTuple):
    """Holds a task and what is expected of its result."""

    label: str  # what a baseline knows it by
    place: str
    task: Task  # its needs, and perhaps its fork_from, are the labels of cases
    expectations: tuple[Expectation, ...]


class Suite(NamedTuple):
    """Holds the cases of one file."""

    path: str
    cases: Sequence[Case]
    inputs: Sequence[str]  # every file that was read


def read_suite(path: str, change: Change, attach_encoding: Encoding = UNICODE) -> Suite:
    """Reads a suite. `change` holds the settings for every case."""
    text, real = read_text(path, MAX_INPUT_BYTES), os.path.abspath(os.path.expanduser(path))
    items = task_items(Document(text, path)) if text.strip() else []
    if not items:
        hint = 'Write one a line, such as {"content":"Add 2 and 2","expect":{"contains":"4"}}.'
        raise Failure("INVALID_SUITE", f"{path} has no cases.", hint)
    check_count(len(items))
    folder, cases = os.path.dirname(real), []
    # The model sees each path as it is written, so that the prompt is the same in every checkout.
    parser = TaskParser(change, AttachmentReader(attach_encoding, folder).read)
    for item in items:
        try:
            cases.append(_case(item, parser, folder))
        except Failure as failure:
            raise failure.within(item.place) from None
    attached = (_anchored(folder, written) for written in parser.attachments)
    return Suite(path, _linked(_told_apart(cases, items)), (real, *attached))


def _anchored(folder: str, path: str) -> str:
    return os.path.join(folder, os.path.expanduser(path))


def _case(item: Item, parser: TaskParser, folder: str) -> Case:
    if not isinstance(item.value, dict):
        raise Failure("INVALID_SUITE", "It is not a JSON object.", "A case is a task with an expect key.")
    record = dict(item.value)
    name, expectations = record.pop("name", None), expectations_of(record.pop("expect", None))
    if name is not None and not (isinstance(name, str) and name.strip() and name.isprintable()):
        raise Failure("INVALID_SUITE", "Its name is not a line of text.", "Correct it, or leave it out.")
    for key, hint in _REFUSED_KEYS.items():
        if record.get(key) is not None:
            raise Failure("INVALID_SUITE", f"A case cannot have {key}.", hint)
    workdir = {"workdir": _anchored(folder, record["workdir"])} if is_text(record.get("workdir")) else {}
    task = parser.task(record | workdir)
    label = name or _label(record, [record["content"], record.get("attach") or []])
    return Case(label, item.place, task, expectations)


def _label(record: Mapping[str, Any], identity: object) -> str:
    start = codec.well_formed(codec.one_line(record["content"], 40))
    return f"{start} #{fingerprint(codec.compact(identity))[:8]}"


def _told_apart(cases: Sequence[Case], items: Sequence[Item]) -> dict[str, Case]:
    """Labels unnamed cases that have one content by their settings and expectations too."""
    counts, by_label = Counter(case.label for case in cases), dict[str, Case]()
    for case, (record, *_) in zip(cases, items, strict=True):
        label = case.label
        if counts[label] > 1 and record.get("name") is None:
            rest = [record.get(key) for key in ("expect", "needs", "fork_from", "answer_schema")]
            label = _label(record, [label, rest, sorted(Settings.without_secrets(record).items())])
        if label in by_label:
            cause = f"{case.place}: the case {label} is at {by_label[label].place} too."
            raise Failure("INVALID_SUITE", cause, "Give each its own name; --repeat runs a case again.")
        by_label[label] = case._replace(label=label)
    return by_label


def _linked(by_label: Mapping[str, Case]) -> list[Case]:
    """Checks the needs between cases, and makes a fork of another case wait for it."""
    cases = []
    for case in by_label.values():
        needs, source = case.task.needs, case.task.fork_from
        for label in needs:
            if label not in by_label:
                hint = did_you_mean(label, list(by_label)[:2000]) + "needs takes the names of cases."
                raise Failure("INVALID_SUITE", f"{case.place}: no case has the name {label}.", hint)
        if source and source in by_label and source not in needs:
            needs += (source,)
        cases.append(case._replace(task=case.task._replace(needs=needs)))
    try:
        graphlib.TopologicalSorter({case.label: case.task.needs for case in cases}).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        cause = f"{by_label[cycle[0]].place}: the cases form a cycle: {' needs '.join(cycle[:8])}."
        raise Failure("INVALID_SUITE", cause, "Remove one of the needs.") from None
    return cases
