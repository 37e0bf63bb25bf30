"""Declares and runs `batchcode batch redo`."""

from argparse import Namespace

from batchcode.api.batches import StoredBatch
from batchcode.api.resuming import redoing
from batchcode.cli.parser import Command, Parser
from batchcode.cli.run_flags import (
    add_batch_flags,
    add_gold,
    add_output_flags,
    add_where,
    options_of,
    session_change,
)
from batchcode.cli.setting_flags import add_settings
from batchcode.store.lifecycle import opened_home


def _declare(parser: Parser) -> None:
    parser.batch()
    add_where(parser)
    parser.switch("--dry-run", "Say how many rows would be asked, with an estimate; write nothing.")
    parser.switch("--fresh", "Ask even where these settings have already given a new answer.")
    add_gold(parser)
    add_output_flags(parser)
    add_batch_flags(parser)
    add_settings(parser, ("parallel", "modelconf"))


def _redo(arguments: Namespace) -> int:
    from batchcode.cli.commands.bulk_flags import run_or_rehearse

    with opened_home() as home:
        batch = StoredBatch.find(home, arguments.ref)
        stage, options = redoing(batch, arguments.where, options_of(arguments), session_change(arguments))
    return run_or_rehearse(stage, options, arguments)


_SUMMARY = """Ask again for some rows of a map, perhaps of another model. It says how many first.
The new answers replace the old in every table, and the old ones stay in the record."""
REDO = Command(_SUMMARY, "batchcode batch redo last --where='label=other' --modelconf=big", _declare, _redo)
