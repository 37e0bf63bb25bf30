"""Opens the file of rows that `map` or `evolve` is given."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from batchcode.bulk.form import Form
from batchcode.bulk.reading import copied, opened
from batchcode.bulk.rows import InputTable
from batchcode.bulk.sources import table_of
from batchcode.cli import terminal
from batchcode.cli.commands.bulk_flags import STDIN, encoding_of
from batchcode.home import Home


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
