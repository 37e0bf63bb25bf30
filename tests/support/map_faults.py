"""What must hold for a map after a fault at any of its calls, after kills, and on a full disk."""

import shlex
import shutil
import signal
from collections import Counter
from typing import NamedTuple

from .faults import PARALLEL, sweep_of
from .injector import KILL, LASTING
from .mapping import PROMPT, WITH_LABELS, MapCase, label_of, labeller, numbers_in, rows_in, tickets
from .ordeals import OrdealCase

FEW, MANY = range(4), range(9)


def labelling(path, *flags):
    return shlex.join(("map", path, PROMPT, WITH_LABELS, f"--parallel={PARALLEL}", *flags))


class MapScenario(NamedTuple):
    """The command labels MANY, to stdout or to out.csv."""

    command: str
    before: tuple = ()
    in_flight: int = PARALLEL  # rows


MAP_SCENARIOS = {
    "map first": MapScenario(labelling("many.csv")),
    "map grown": MapScenario(
        labelling("many.csv", "--batch=job", "--out=out.csv"),
        (labelling("few.csv", "--batch=job", "--out=out.csv"),),
    ),
    "map reusing": MapScenario(labelling("many.csv"), (labelling("few.csv"),)),
    "map packed": MapScenario(labelling("many.csv", "--pack=2"), in_flight=2 * PARALLEL),
    "map fresh": MapScenario(labelling("many.csv", "--fresh"), (labelling("many.csv"),)),
    "map resume": MapScenario(
        "batch resume job --budget-tokens=999999",
        (labelling("many.csv", "--batch=job", "--out=out.csv", "--budget-tokens=1"),),
    ),
}


def completed(rows):
    return {int(row["id"]) for row in rows if row["status"] == "completed"}


class MapFaultCase(OrdealCase, MapCase):
    requests_each = 1
    model = staticmethod(labeller)

    def paid(self):
        return Counter(number for request in self.provider.requests for number in numbers_in(request))

    def sweep(self, name, modes, stride=1):
        return sweep_of(MapSubject(self, MAP_SCENARIOS[name]), name, modes, stride)

    def start_batch(self, count, parallel, **options):
        return self.start(*self.words(range(count), f"--parallel={parallel}"), **options)

    def assert_whole(self, finished, count):
        self.assertEqual((finished.returncode, finished.stderr), (0, ""))
        self.assert_labelled(rows_in(finished.stdout), range(count))
        self.assertEqual(self.cli_ok("self-check").stderr, "")

    def assert_survives_full_disk(self, full, make_room, count, parallel):
        """`full` is the map's run on the full disk. Returns how many requests its repeat makes again."""
        self.assertNotEqual(full.returncode, 0, full)
        self.assertRegex(full.stderr, r"critical/\w+: .*No space left on device")
        shown = {int(row["id"]): row["label"] for row in rows_in(full.stdout) if row["label"]}
        self.assertEqual(shown, {number: label_of(number) for number in self.paid()})
        make_room()
        self.assert_whole(self.start_batch(count, parallel).finish(), count)
        twice = {number for number, times in self.paid().items() if times > 1}
        self.assertEqual(twice & completed(rows_in(full.stdout)), set())
        self.assertLessEqual(len(twice), parallel)
        return len(twice)


class MapSubject:
    """One scenario: the home and the table before it, and what it costs when nothing fails."""

    def __init__(self, case, scenario):
        self.case, self.scenario, self.saved, self.struck = case, scenario, case.root / "saved", []
        self.out = case.cwd / "out.csv"
        case.write("cwd/few.csv", tickets(FEW))
        case.write("cwd/many.csv", tickets(MANY))
        case.restore(case.blank)
        self.out.write_text("")
        for command in ("session list", *scenario.before):
            case.assertIn(case.cli(command).returncode, (0, 1))
        shutil.rmtree(self.saved, ignore_errors=True)
        shutil.copytree(case.home.path, self.saved)
        self.old_table = self.out.read_bytes()
        self.restore()
        case.assert_labelled(self.table(case.cli_ok(scenario.command)), MANY)
        self.calls, self.price, self.batches = len(case.trace), case.paid(), case.batches()
        case.assertTrue(self.calls and self.price, "the scenario stores nothing")

    def restore(self):
        self.case.restore(self.saved)
        self.out.write_bytes(self.old_table)

    def table(self, finished):
        """The rows that this call wrote, if it wrote any."""
        written = self.out.read_bytes()
        if written != self.old_table:
            return rows_in(written.decode())
        return rows_in(finished.stdout) if finished.stdout.startswith("id,") else []

    def strike(self, mode, at):
        case = self.case
        self.restore()
        finished = case.cli(self.scenario.command, mode, at)
        self.struck = [(name, path[-40:]) for name, path, struck in case.trace if struck]
        rows, first = self.table(finished), case.paid()
        self.check_report(finished, rows, mode)
        case.assertEqual(case.cli_ok("self-check").stderr, "")
        if finished.returncode:
            self.out.write_bytes(self.old_table)
            case.assert_labelled(self.table(case.cli_ok(self.scenario.command)), MANY)
        twice = case.paid() - self.price
        case.assertLessEqual(twice.total(), self.scenario.in_flight, f"paid twice: {twice}")
        case.assertEqual(completed(rows) & set(case.paid() - first), set(), "it was shown as completed")
        case.assertEqual(case.batches(), self.batches, "batch records after a repeat")
        case.assertEqual(case.home.leaks(case.secrets), [])

    def check_report(self, finished, rows, mode):
        case = self.case
        if mode == KILL and self.struck:
            case.assertEqual(finished.returncode, -signal.SIGKILL, finished)
        elif finished.returncode:
            case.assertRegex(finished.stderr, r"critical/\w+: .*(No space left|Input/output error)", finished)
            for number in case.paid():
                case.assertRegex(
                    finished.stdout + self.out.read_text(),
                    rf"(?m)^{number},.*{label_of(number)}",
                    "a paid answer is not shown",
                )
        else:
            case.assert_labelled(rows, MANY)
            if mode == LASTING:
                case.assertNotIn("fsync", dict(self.struck), "success was reported without a sync")
        case.assertIn(len(rows), (0, len(MANY)), "the table is cut short")
