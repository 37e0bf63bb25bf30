"""Declares and reads what `map` and `evolve` share: a file of rows, and the form of an answer."""

import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from batchcode import codec
from batchcode.bulk.answer_form import AnswerForm, form_of, labels_form
from batchcode.bulk.form import Form
from batchcode.bulk.reading import copied, opened
from batchcode.bulk.rows import InputTable
from batchcode.bulk.sources import table_of
from batchcode.cli import terminal
from batchcode.cli.commands.bulk_flags import STDIN, encoding_of, schema_in
from batchcode.cli.parser import Parser
from batchcode.documents.text import MAX_TASK_BYTES, read_text
from batchcode.failure import Failure
from batchcode.home import Home


def add_answer_flags(parser: Parser) -> None:
    labels = "Answer with one of these, in the column `label`. A file has `name` or `name: meaning` a line."
    parser.flag("--labels", labels, metavar="A,B|FILE")
    extract = "Fill a column for each: NAME, or NAME:number, :integer, :boolean, :date or :list."
    parser.flag("--extract", extract, metavar="FIELDS")


def _is_file(labels: str | None) -> bool:
    return bool(labels and os.path.exists(os.path.expanduser(labels)))


def answer_form(arguments: Namespace) -> AnswerForm:
    labels, schema = arguments.labels, arguments.answer_schema
    is_file = _is_file(labels)
    if is_file and arguments.extract is None and schema is None:
        from batchcode.bulk.label_file import labels_in_file

        text = read_text(labels, MAX_TASK_BYTES, noun="The labels file")
        return labels_form(labels_in_file(text, is_csv=labels.lower().endswith((".csv", ".tsv"))))
    if labels and "," not in labels and not is_file:
        cause = f"There is no file {codec.shorten(labels, 200)}, and one label is too few."
        raise Failure("INVALID_ARGUMENT", cause, "Correct the path, or give labels as in bug,request,other.")
    return form_of(labels, arguments.extract, None if schema is None else schema_in(schema))


@contextmanager
def file_table(home: Home, arguments: Namespace, form: Form) -> Iterator[InputTable]:
    encoding = encoding_of(arguments)
    if arguments.file == STDIN:
        stdin = terminal.piped_stdin("`map -`", "cat FILE | batchcode map - 'Classify: {text}'")
        source = copied(home, stdin, "Standard input")
    else:
        source = opened(home, arguments.file)
    with source as file:
        yield table_of(file._replace(encoding=encoding, sheet=arguments.sheet), form)
