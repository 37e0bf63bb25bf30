"""Declares and reads the flags that say what form an answer has."""

import os
from argparse import Namespace
from typing import TYPE_CHECKING, Any

from batchcode import codec
from batchcode.cli.parser import Parser
from batchcode.documents.text import MAX_TASK_BYTES, read_text
from batchcode.failure import Failure

if TYPE_CHECKING:
    from batchcode.bulk.answer_form import AnswerForm


def add_answer_flags(
    parser: Parser,
    labels: str = "Answer with one of these, in the column `label`",
    extract: str = "Fill a column for each",
) -> None:
    parser.flag("--labels", f"{labels}. A file has `name` or `name: meaning` a line.", metavar="A,B|FILE")
    parser.flag(
        "--extract", f"{extract}: NAME, or NAME:number, :integer, :boolean, :date or :list.", metavar="FIELDS"
    )


def schema_in(given: str) -> Any:
    if given.lstrip().startswith(("{", "[")) or given in ("true", "false"):
        return codec.parse_input(given, "--answer-schema")
    return codec.parse_input(read_text(given, MAX_TASK_BYTES), given)


def _is_file(labels: str | None) -> bool:
    return bool(labels and os.path.exists(os.path.expanduser(labels)))


def answer_form(arguments: Namespace) -> "AnswerForm":
    from batchcode.bulk.answer_form import form_of, labels_form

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
