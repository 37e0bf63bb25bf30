"""Declares and runs `batchcode eval`."""

from argparse import Namespace

from batchcode import codec
from batchcode.api.start import StagedBatch
from batchcode.cli import terminal
from batchcode.cli.delivery import Recipients, status_after
from batchcode.cli.launch import Console
from batchcode.cli.parser import Command, Parser
from batchcode.cli.render.scores import score_lines
from batchcode.cli.run_flags import (
    OutputFormat,
    add_attach_encoding,
    add_budget_flags,
    add_deliver,
    attach_encoding_of,
    options_of,
    session_change,
)
from batchcode.cli.setting_flags import add_settings
from batchcode.evals.baseline import read_baseline
from batchcode.evals.output_files import Targets, checked_targets
from batchcode.evals.run import evaluate, profiles_of
from batchcode.evals.suite import read_suite
from batchcode.evals.verdict import conclude
from batchcode.store.lifecycle import opened_home

_SUMMARY = """Run a suite of cases with expectations, and score each profile.
The exit status is 1 if a case failed; with --baseline, only if one got worse. See `batchcode help evals`."""
_EXAMPLE = """batchcode eval suite.jsonl --modelconf=small --modelconf=large --repeat=3
batchcode eval suite.jsonl --save=baseline.json
batchcode eval suite.jsonl --baseline=baseline.json --junit=eval.xml"""


def _declare(parser: Parser) -> None:
    parser.add_argument("suite", metavar="SUITE", help="JSON Lines: on each line a task with an expect key.")
    parser.flag("--repeat", "Run each case N times on each profile.", type=int, default=1, metavar="N")
    parser.flag("--save", "Keep the outcome as JSON.", metavar="FILE")
    parser.flag("--baseline", "Compare with a saved outcome, and name what got worse.", metavar="FILE")
    parser.flag("--junit", "Write JUnit XML for CI.", metavar="FILE")
    parser.switch("--json", "Print one JSON document.")
    parser.flag("--batch", "Name the batch. Repeating the command then resumes it.", metavar="NAME")
    parser.switch("--redo-changed", "Accept that a named batch's cases have changed, and run the new ones.")
    add_budget_flags(parser, "the eval may use")
    add_deliver(parser)
    add_attach_encoding(parser)
    parser.flag("--modelconf", "A profile to score; repeatable.", action="append", default=[], metavar="NAME")
    add_settings(parser, ("parallel", "workdir"))


def _eval(arguments: Namespace) -> int:
    suite = read_suite(arguments.suite, session_change(arguments), attach_encoding_of(arguments))
    options, recipients = options_of(arguments), Recipients(arguments)
    targets = checked_targets(Targets(arguments.save, arguments.junit), suite, arguments.baseline)
    with opened_home() as home, StagedBatch(home, options) as batch:
        profiles = profiles_of(batch, arguments.modelconf)
        baseline = None if arguments.baseline is None else read_baseline(arguments.baseline, suite, profiles)
        card = evaluate(batch, suite, profiles, arguments.repeat, Console(OutputFormat()).follow)
    status, comparison, problems = conclude(card, baseline, targets)
    lines = score_lines(card, comparison)
    status = status_after(status, undelivered := recipients.tell(card.outcome, "\n".join(lines), status))
    if arguments.json:
        verdict = {"baseline": comparison and comparison.public(), "exit": status}
        terminal.out(codec.compact(card.public() | verdict))
    else:
        terminal.out(*lines)
    terminal.report([*problems, *undelivered])
    return status


COMMANDS = {"eval": Command(_SUMMARY, _EXAMPLE, _declare, _eval, options_of)}
