"""Declares and runs `batchcode map`."""

import os
from argparse import SUPPRESS, Namespace
from contextlib import AbstractContextManager, nullcontext

from batchcode.api.attachments import AttachmentReader
from batchcode.api.defaults import for_a_map
from batchcode.api.mapping import MapRequest, stage_of_map
from batchcode.bulk.form import Form
from batchcode.bulk.map_input import MapInput, map_form
from batchcode.bulk.rows import InputTable
from batchcode.bulk.sources import matches_of
from batchcode.cli import terminal
from batchcode.cli.commands.answer_flags import add_answer_flags, answer_form
from batchcode.cli.commands.bulk_flags import (
    STDIN,
    add_bulk_flags,
    change_with_shard,
    encoding_of,
    options_with_reduce,
    refuse_idle_sheet,
    run_or_rehearse,
    shard_of,
)
from batchcode.cli.commands.method_flags import add_method_flags, method_of
from batchcode.cli.commands.row_input import file_table
from batchcode.cli.commands.task_input import content_of
from batchcode.cli.parser import Command, Parser
from batchcode.cli.run_flags import (
    add_batch_flags,
    add_gold,
    add_table_flags,
    attach_encoding_of,
    format_of,
)
from batchcode.cli.setting_flags import add_settings
from batchcode.failure import Failure
from batchcode.home import Home, locate
from batchcode.tasks.options import Deferral, Options

_EXAMPLE = """batchcode map tickets.csv 'Classify this ticket: {text}' --labels=bug,request,other --out=labelled.csv
batchcode map --each='invoices/*' --attach='{path}' 'Read this invoice' --extract='total:number,due:date' --out=all.xlsx
cat reviews.jsonl | batchcode map - 'Translate into French: {text}'"""
_SUMMARY = """Put one prompt to each row of a table, and add the answers as columns.
An answer that this home already has is never paid for again, so repeat the command to resume it."""
_USAGE = "It takes FILE (- for stdin) and PROMPT, or --each=GLOB and PROMPT. Put quotes around a prompt and a glob."


def _declare(parser: Parser) -> None:
    parser.add_argument(
        "file", nargs="?", metavar="FILE", help="CSV, TSV, .xlsx, JSON or JSON Lines; - is stdin."
    )
    parser.add_argument("prompt", nargs="?", metavar="PROMPT", help="{column} in it is the row's value.")
    parser.flag("--content", SUPPRESS)
    parser.flag("--content-file", "Read the prompt from a file.", metavar="FILE")
    parser.flag("--content-stdin", SUPPRESS, action="store_true")
    add_answer_flags(parser)
    parser.flag(
        "--out", "Write the table here (.csv, .tsv, .xlsx, .jsonl, .json), not to stdout.", metavar="FILE"
    )
    add_table_flags(parser)
    add_gold(parser)
    add_method_flags(parser)
    chunk = "Ask for a longer attachment in pieces of this size, and merge their answers."
    parser.flag("--chunk", chunk, type=int, metavar="TOKENS")
    parser.flag("--pack", "Ask for N rows in each request.", type=int, default=1, metavar="N")
    parser.switch("--fresh", "Ask again, even where there is an answer.")
    parser.switch("--defer", "Use the provider's batch API: half the price, and up to a day.")
    parser.switch("--no-wait", "With --defer: return once all rows are submitted.")
    add_bulk_flags(parser, "row")
    parser.flag("--batch", "Name the batch; otherwise a name is derived.", metavar="NAME")
    parser.switch("--json", "With --out: print the summary as one JSON document.")
    parser.flag("--skip-unreadable", SUPPRESS, action="store_true")  # a map always does
    parser.flag("--jsonl", SUPPRESS, action="store_true")
    parser.flag("--usage", SUPPRESS, action="store_true")  # the summary always has it
    add_batch_flags(parser)
    add_settings(parser, ("parallel", "modelconf", "tools", "pdf"))


def _sort_words(arguments: Namespace) -> None:
    """Tells the file from the prompt, and refuses flags that cannot go together."""
    words = [word for word in (arguments.file, arguments.prompt) if word is not None]
    may_be_prompt = len(words) == 1 and ("{" in words[0] or (bool(arguments.attach) and words != [STDIN]))
    is_prompt_alone = may_be_prompt and not os.path.exists(words[0])
    if not arguments.each and (is_prompt_alone or not words):
        raise Failure("INVALID_ARGUMENT", "`batchcode map` needs rows.", _USAGE)
    arguments.file, prompts = (None, words) if arguments.each else (words[0], words[1:])
    flags = (arguments.content, arguments.content_file, arguments.content_stdin or None)
    if len(prompts) + sum(each is not None for each in flags) > 1:
        raise Failure("INPUT_CONFLICT", "The call has more than one prompt, or a file beside --each.", _USAGE)
    arguments.content = prompts[0] if prompts else arguments.content
    if arguments.file == STDIN and (arguments.content_stdin or arguments.content_file == STDIN):
        cause = "The rows and the prompt cannot both come from standard input."
        raise Failure("INPUT_CONFLICT", cause, "Give the prompt in the command.")
    is_json = format_of(arguments).is_json and not arguments.dry_run
    if not arguments.out and (arguments.reduce is not None or is_json):
        flag = "--reduce" if arguments.reduce is not None else "--jsonl" if arguments.jsonl else "--json"
        raise Failure(
            "INVALID_ARGUMENT", f"{flag} needs --out, as the table takes stdout.", "Add --out=FILE."
        )


def _table(
    home: Home, arguments: Namespace, form: Form, options: Options
) -> AbstractContextManager[InputTable]:
    encoding_of(arguments)
    refuse_idle_sheet(arguments, arguments.file)
    if not arguments.each:
        return file_table(home, arguments, form)
    from batchcode.api.batches import own_table

    return nullcontext(matches_of(arguments.each, own_table(home, options, of_any_batch=True)))


def _check(arguments: Namespace) -> None:
    _sort_words(arguments)
    encoding_of(arguments)
    method_of(arguments).checked()
    options_with_reduce(arguments, change_with_shard(arguments))
    if arguments.content_file is None:
        map_form(arguments.content, "The prompt", arguments.attach)
    if "," in (arguments.labels or ",") and arguments.answer_schema is None:  # otherwise they are in a file
        answer_form(arguments)


def _map(arguments: Namespace) -> int:
    _sort_words(arguments)
    home, change = locate(), change_with_shard(arguments)
    deferral = Deferral.of(arguments.defer, not arguments.no_wait)
    options = options_with_reduce(arguments, for_a_map(change)).replace(deferral=deferral)
    read = AttachmentReader(attach_encoding_of(arguments)).read
    form = map_form(content_of(arguments), arguments.content_file or "The prompt", arguments.attach)
    path = "" if arguments.file in (None, STDIN) else os.path.expanduser(arguments.file)
    inputs = list(filter(None, (arguments.content_file, arguments.answer_schema, arguments.labels)))
    request = MapRequest(answer_form(arguments), change, arguments.pack, path, arguments.each or (), inputs)
    request = request._replace(chunk=arguments.chunk, sheet=arguments.sheet, method=method_of(arguments))
    with _table(home, arguments, form, options) as table:
        terminal.hold(form.doubled_braces(table))  # held, so that it also explains a refusal
        stage, options = stage_of_map(
            home, MapInput(table, form, read, shard_of(arguments)), request, options
        )
    if arguments.detach:
        terminal.hold(stage.warnings)
        stage = stage._replace(warnings=())
    return run_or_rehearse(stage, options, arguments)


COMMANDS = {"map": Command(_SUMMARY, _EXAMPLE, _declare, _map, _check)}
