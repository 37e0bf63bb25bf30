"""Reads `task`'s tasks in whichever form they come. The modules behind a form load only when it is used."""

from __future__ import annotations

import io
import os
from argparse import Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from batchcode import codec
from batchcode.cli import terminal
from batchcode.cli.commands.bulk_flags import STDIN, encoding_of, refuse_idle_sheet, shard_of
from batchcode.cli.parser import Parser
from batchcode.documents.text import MAX_INPUT_BYTES, MAX_TASK_BYTES, read_bytes, read_stream
from batchcode.failure import Failure
from batchcode.home import locate
from batchcode.settings.profiles import Change
from batchcode.tasks.attachment import Attachment
from batchcode.tasks.options import Options
from batchcode.tasks.parse import TaskParser, check_count
from batchcode.tasks.stage import Source, Stage
from batchcode.tasks.task import Prompt

if TYPE_CHECKING:
    from batchcode.bulk.reading import InputFile
    from batchcode.bulk.shard import Shard

_EXAMPLES = {
    "--content-stdin": "echo Hello | batchcode task --content-stdin",
    "--tasks-stdin": """echo '[{"content":"Hello"}]' | batchcode task --tasks-stdin""",
}


def add_input_flags(parser: Parser) -> None:
    parser.add_argument("session", nargs="?", metavar="SESSION", help="An existing session to continue.")
    parser.flag("--content", "The task's text.", metavar="TEXT")
    parser.flag("--content-file", "Read the task's text from a file.", metavar="FILE")
    parser.switch("--content-stdin", "Read the task's text from standard input.")
    parser.flag("--name", "Name the new session, or rename SESSION.")
    parser.flag("--task", "One task as a JSON object; repeatable.", action="append", metavar="JSON")
    listed = "Read tasks from a JSON array or JSON Lines."
    parser.flag("--tasks-file", listed, action="append", metavar="FILE")
    parser.switch("--tasks-stdin", "Read them from standard input.")
    rows = (
        "A task for each row of CSV, TSV, .xlsx or JSON (- is stdin); {column} in the content is its value."
    )
    parser.flag("--rows", rows, action="append", metavar="FILE")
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
    if arguments.rows == [STDIN] and (arguments.content_stdin or arguments.content_file == STDIN):
        cause = "The rows and the content cannot both come from standard input."
        raise Failure("INPUT_CONFLICT", cause, "Use --content or --content-file.")


def check_input_flags(arguments: Namespace) -> None:
    """Checks what can be checked with no file read."""
    _refuse_conflicts(arguments)
    encoding_of(arguments)
    if not (_given(arguments, "--content-file", "--tasks-file", "--rows", "--each")):
        parser = TaskParser(Change(), lambda path: Attachment.of(path, ""))
        for record, place in _records(arguments):
            parser.task(record, place)
    elif (arguments.rows or arguments.each) and not (arguments.content or arguments.content_file):
        raise Failure("MISSING_CONTENT", "There is no content.", "Give a template with --content.")


def _file(path: str, flag: str, limit: int = MAX_INPUT_BYTES) -> InputFile:
    from batchcode.bulk.reading import InputFile

    if path != STDIN:
        return InputFile(io.BytesIO(read_bytes(path, limit)), path, os.path.splitext(path)[1].lower())
    stdin = terminal.piped_stdin(flag, _EXAMPLES.get(flag, f"cat FILE | batchcode task {flag}=- …"))
    return InputFile(io.BytesIO(read_stream(stdin, "Standard input", limit)), "Standard input")


def content_of(arguments: Namespace) -> str | None:
    if arguments.content_stdin:
        return _file(STDIN, "--content-stdin", MAX_TASK_BYTES).decoded().text
    if arguments.content_file is not None:
        # An editor that adds a final newline must not make every task of a batch a new one.
        return _file(arguments.content_file, "--content-file", MAX_TASK_BYTES).decoded().text.rstrip()
    content: str | None = arguments.content
    return content


def _records(arguments: Namespace) -> Sequence[tuple[Any, str]]:
    """Returns the batch objects that the caller wrote, each with its place for messages."""
    if arguments.task:
        texts = enumerate(arguments.task, 1)
        return [(codec.parse_input(text, f"--task {at}"), f"Task {at}") for at, text in texts]
    if arguments.tasks_file or arguments.tasks_stdin:
        from batchcode.bulk.reading import task_items

        paths = arguments.tasks_file
        source = (paths[0], "--tasks-file") if paths else (STDIN, "--tasks-stdin")
        if items := task_items(_file(*source).decoded()):
            return [(item.value, item.place) for item in items]
        hint = 'Give a JSON array such as [{"content":"…"}], or one such object a line.'
        raise Failure("INVALID_TASKS", "There is no list of tasks, or it is empty.", hint)
    record = {key: getattr(arguments, key) for key in ("session", "name", "resume")}
    return [({"content": content_of(arguments), **record}, "")]


def _listed(arguments: Namespace, parser: TaskParser, shard: Shard | None) -> Stage:
    records = _records(arguments)
    if shard:
        from batchcode.bulk.tasks import shard_of_records

        return shard_of_records(records, parser, arguments.attach, shard)
    check_count(len(records))
    return Stage([parser.task(record, place, arguments.attach) for record, place in records])


def _templated(arguments: Namespace, parser: TaskParser, shard: Shard | None, options: Options) -> Stage:
    from batchcode.api.batches import own_table
    from batchcode.bulk.form import Form
    from batchcode.bulk.sources import matches_of, table_of
    from batchcode.bulk.tasks import stage_of_rows
    from batchcode.bulk.templates import Template

    content = content_of(arguments)
    if not content or not content.strip():
        example = "Classify: {text}" if arguments.rows else "Summarise {path}"
        raise Failure("MISSING_CONTENT", "There is no content.", f"Give a template: --content='{example}'.")
    form = Form(
        Template(content, arguments.content_file or "--content"),
        None if arguments.name is None else Template(arguments.name, "--name"),
        [Template(path, "--attach") for path in arguments.attach],
        Template(command, "--check")
        if isinstance(command := parser.change.values.get("check"), str)
        else None,
    )
    if arguments.each:
        table = matches_of(arguments.each, own_table(locate(), options))
    else:
        file = _file(arguments.rows[0], "--rows")
        table = table_of(file._replace(encoding=encoding_of(arguments), sheet=arguments.sheet), form)
    rows = list(table.rows)
    # Held, so that it also explains a refusal: with --attach='{{path}}', no file is found.
    terminal.hold(form.doubled_braces(table, count=len(rows)))
    return stage_of_rows(table._replace(rows=rows), form, parser, shard)


def read_stage(arguments: Namespace, parser: TaskParser, options: Options) -> Stage:
    """Returns the call's tasks, with a layout that names every file that they came from."""
    _refuse_conflicts(arguments)
    encoding_of(arguments)
    refuse_idle_sheet(arguments, arguments.rows)
    shard, is_templated = shard_of(arguments), arguments.rows or arguments.each
    stage = (
        _templated(arguments, parser, shard, options) if is_templated else _listed(arguments, parser, shard)
    )
    if arguments.dry_run or arguments.detach:  # otherwise the results have them
        found = [
            note for task in stage.tasks if isinstance(task.action, Prompt) for note in task.action.warnings()
        ]
        terminal.hold(note._replace(where=(("count", len(found)),)) for note in found[:1])
    named = (*(arguments.rows or arguments.tasks_file or ()), arguments.content_file, arguments.answer_schema)
    if paths := [path for path in (*named, *parser.attachments) if path not in (None, STDIN)]:
        from batchcode.bulk.target import could_be_replaced

        layout = stage.source.layout
        inputs = could_be_replaced((*paths, *layout.inputs))
        return stage._replace(source=Source(layout._replace(inputs=inputs)))
    return stage
