"""The forms in which `task` takes its tasks. The modules behind a form are imported only when it is used."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from batchcode import codec
from batchcode.cli import terminal
from batchcode.cli.parser import Parser
from batchcode.failure import Diagnostic, Failure
from batchcode.home import locate
from batchcode.runner.intake import MAX_INPUT_BYTES, MAX_TASK_BYTES, Intake, check_count, too_large
from batchcode.runner.task import Origin, Task

if TYPE_CHECKING:
    from batchcode.bulk.reading import Document
    from batchcode.bulk.shard import Shard

_STDIN = "-"
_EXAMPLES = {
    "--content-stdin": "echo Hello | batchcode task --content-stdin",
    "--tasks-stdin": """echo '[{"content":"Hello"}]' | batchcode task --tasks-stdin""",
}


class Input(NamedTuple):
    tasks: list[Task]
    columns: tuple[str, ...] = ()  # of the tasks' rows, as the caller wrote them
    delimiter: str = ","
    total: int | None = None  # with --shard: the tasks of all shards together
    paths: tuple[str, ...] = ()  # every file that was read or matched; --out may replace none of them
    warnings: tuple[Diagnostic, ...] = ()


def add_input_flags(parser: Parser) -> None:
    parser.add_argument("session", nargs="?", metavar="SESSION", help="An existing session to continue.")
    parser.flag("--content", "The task's text.", metavar="TEXT")
    parser.flag("--content-file", "Read the task's text from a file.", metavar="FILE")
    parser.switch("--content-stdin", "Read the task's text from standard input.")
    parser.flag("--name", "Name the new session, or rename SESSION.")
    parser.flag("--task", "One task as a JSON object; repeatable.", action="append", metavar="JSON")
    parser.flag(
        "--tasks-file", "Read tasks from a JSON array or JSON Lines.", action="append", metavar="FILE"
    )
    parser.switch("--tasks-stdin", "Read them from standard input.")
    rows = "A task for each row of CSV, TSV or JSON (- is stdin); {column} in the content is its value."
    parser.flag("--rows", rows, action="append", metavar="FILE")
    each = "A task for each matching file or folder, with {path}, {name} and {stem}; repeatable."
    parser.flag("--each", each, action="append", metavar="GLOB")
    parser.flag("--shard", "Run only the Kth of N stable shares of the tasks.", metavar="K/N")
    attach = "Put a file's text ahead of the content; repeatable."
    parser.flag("--attach", attach, action="append", default=[], metavar="FILE")
    parser.switch("--resume", "Go on with SESSION's interrupted or failed run.")


def _given(arguments: Namespace, *flags: str) -> list[str]:
    values = (getattr(arguments, flag.lstrip("-").replace("-", "_").lower()) for flag in flags)
    return [flag for flag, value in zip(flags, values, strict=True) if value not in (None, False)]


def _refuse_conflicts(arguments: Namespace) -> None:
    texts = _given(arguments, "--content", "--content-file", "--content-stdin")
    lists = _given(arguments, "--task", "--tasks-file", "--tasks-stdin")
    tables = _given(arguments, "--rows", "--each")
    single = _given(arguments, "SESSION", "--resume")
    for clash, hint in (
        (texts, "Give the text in one way."),
        (lists + tables, "Take the tasks from one source."),
        (lists and lists + texts + single + _given(arguments, "--name"), "In JSON, each task has its own."),
        (tables and tables + single, "Each row or match gets a new session. Put quotes around a glob."),
        (["--rows"] * len(arguments.rows or ()), "Join the files, or make a call for each."),
        (["--tasks-file"] * len(arguments.tasks_file or ()), "Join the files, or make a call for each."),
    ):
        if len(clash) > 1:
            raise Failure("INPUT_CONFLICT", f"The call mixes {clash[0]} with {clash[1]}.", hint)
    if arguments.rows == [_STDIN] and (arguments.content_stdin or arguments.content_file == _STDIN):
        cause = "The rows and the content cannot both come from standard input."
        raise Failure("INPUT_CONFLICT", cause, "Use --content or --content-file.")


def _decode(data: bytes, origin: str) -> str:
    from batchcode.bulk.decoding import decode

    return decode(data, origin)


def _document(path: str, flag: str, limit: int = MAX_INPUT_BYTES) -> Document:
    from batchcode.bulk.reading import Document, read_file

    if path == _STDIN:
        example = _EXAMPLES.get(flag, f"cat FILE | batchcode task {flag}=- …")
        origin, data = "Standard input", terminal.read_stdin(flag, example, limit)
    else:
        origin, data = path, read_file(path, limit)
    if len(data) > limit:
        raise too_large(origin, "1 GiB" if limit == MAX_INPUT_BYTES else "16 MiB")
    return Document(_decode(data, origin), origin, os.path.splitext(path)[1].lower())


def _content(arguments: Namespace) -> str | None:
    if arguments.content_stdin:
        return _document(_STDIN, "--content-stdin", MAX_TASK_BYTES).text
    if arguments.content_file is not None:
        # An editor that adds a final newline must not make every task of a batch a new one.
        return _document(arguments.content_file, "--content-file", MAX_TASK_BYTES).text.rstrip()
    content: str | None = arguments.content
    return content


def _records(arguments: Namespace) -> Sequence[tuple[Any, str]]:
    """The batch objects that the caller wrote, each with its place for messages."""
    if arguments.task:
        texts = enumerate(arguments.task, 1)
        return [(codec.parse_input(text, f"--task {at}"), f"Task {at}") for at, text in texts]
    if arguments.tasks_file or arguments.tasks_stdin:
        from batchcode.bulk.reading import task_items

        source = (
            (arguments.tasks_file[0], "--tasks-file") if arguments.tasks_file else (_STDIN, "--tasks-stdin")
        )
        if items := task_items(_document(*source)):
            return items
        hint = 'Give a JSON array such as [{"content":"…"}], or one such object a line.'
        raise Failure("INVALID_TASKS", "There is no list of tasks, or it is empty.", hint)
    record = {key: getattr(arguments, key) for key in ("session", "name", "resume")}
    return [({"content": _content(arguments), **record}, "")]


def _share(shard: Shard | None, records: Iterable[Any], total: int) -> Sequence[int]:
    positions = shard.positions(records) if shard else range(total)
    check_count(len(positions))
    return positions


def _listed(arguments: Namespace, intake: Intake, shard: Shard | None) -> Input:
    intake.attach, records, tasks = tuple(arguments.attach), _records(arguments), []
    for position in _share(shard, (record for record, _ in records), len(records)):
        task = intake.task(*records[position])
        tasks.append(task._replace(origin=Origin(position)) if shard else task)
    others = [path for record, _ in records for path in _attached(record)] if shard else []
    return Input(tasks, total=len(records) if shard else None, paths=(*arguments.attach, *others))


def _attached(record: object) -> list[str]:
    paths = record.get("attach") if isinstance(record, dict) else None
    return [path for path in paths if isinstance(path, str)] if isinstance(paths, list) else []


def _own_table(arguments: Namespace) -> str | None:
    """The table that an earlier call wrote for this batch: a repeat must not take it for an input."""
    if not (arguments.batch and arguments.out):
        return None
    from batchcode.runner import record
    from batchcode.store.batches import BatchFolder, batch_id_for

    written = record.load(BatchFolder(locate(), batch_id_for(arguments.batch))).header.notes.get("out")
    target: str = os.path.realpath(os.path.expanduser(arguments.out))
    return target if written == target else None


def _templated(arguments: Namespace, intake: Intake, shard: Shard | None) -> Input:
    from batchcode.bulk.sources import Form, matches_of, table_of
    from batchcode.bulk.templates import Template

    content = _content(arguments)
    if not content or not content.strip():
        example = "Classify: {text}" if arguments.rows else "Summarise {path}"
        raise Failure("MISSING_CONTENT", "There is no content.", f"Give a template: --content='{example}'.")
    form = Form(
        Template(content, arguments.content_file or "--content"),
        None if arguments.name is None else Template(arguments.name, "--name"),
        [Template(path, "--attach") for path in arguments.attach],
    )
    table = (
        table_of(_document(arguments.rows[0], "--rows"), form)
        if arguments.rows
        else matches_of(arguments.each, _own_table(arguments))
    )
    warnings, rows, tasks = (*table.warnings, *form.check(table)), table.rows, []
    for position in _share(shard, map(form.portable_record, rows, range(len(rows))), len(rows)):
        row = rows[position]
        task = intake.task(form.record(row, position), row.place)
        tasks.append(task._replace(origin=Origin(position, row.values, row.readable)))
    paths = [row.values["path"] for row in rows if row.readable]
    if shard and arguments.attach:
        paths += (path for position, row in enumerate(rows) for path in form.record(row, position)["attach"])
    return Input(tasks, table.columns, table.delimiter, len(rows) if shard else None, tuple(paths), warnings)


def read_input(arguments: Namespace, intake: Intake) -> Input:
    _refuse_conflicts(arguments)
    shard = None
    if arguments.shard is not None:
        from batchcode.bulk.shard import Shard

        shard = Shard.parse(arguments.shard)
    intake.decode = _decode
    given = (_templated if arguments.rows or arguments.each else _listed)(arguments, intake, shard)
    sources = (*(arguments.rows or ()), *(arguments.tasks_file or ()), arguments.content_file)
    paths = (*(path for path in sources if path not in (None, _STDIN)), *intake.attached, *given.paths)
    return given._replace(paths=tuple(dict.fromkeys(map(os.path.expanduser, paths))))
