"""A map at its limits of size, which are lowered so that a few rows reach them."""

import signal
import sys

from support import stall
from support.mapping import MapCase, rows_in

LOWERED = """from batchcode.tasks import rows
rows.MAX_ROWS, rows.MAX_ROWS_IN_MEMORY = 6, 3
from batchcode.bulk import merge
from batchcode.runner.rows import feed
merge._MOST_ROWS, feed._LINES_AT_ONCE = 6, 2
from batchcode.cli.main import run
run()"""
SMALL = {"command": (sys.executable, "-S", "-c", LOWERED)}


class Limits(MapCase):
    def test_too_many_rows_are_refused_whole_and_their_shards_run(self):
        self.assert_refused("INPUT_TOO_LARGE", *self.words(range(7)), **SMALL)
        self.assertEqual(self.asked(), [])

        for share in (1, 2):
            self.ok(*self.words(range(7), f"--shard={share}/2", f"--out={share}.jsonl"), **SMALL)

        self.assertEqual(self.asked(), list(range(7)))
        self.assert_refused("INPUT_TOO_LARGE", "batch", "merge", "--out=a.csv", "1.jsonl", "2.jsonl", **SMALL)

    def test_the_feed_reads_on_past_a_stretch_of_rows_that_have_answers(self):
        self.label(range(3))

        for size in (4, 6):
            self.assert_labelled(rows_in(self.ok(*self.words(range(size)), **SMALL).stdout), range(size))

        self.assertEqual(self.asked(), list(range(6)))

    def test_what_holds_all_rows_in_memory_names_its_limit(self):
        self.label(range(4), "--batch=b")

        for words in (
            self.words(range(4), "--out=a.csv", "--reduce=Count them"),
            ("batch", "report", "b", "--out=a.html"),
            ("batch", "show", "b", "--json"),
        ):
            with self.subTest(words):
                refused = self.batchcode(*words, **SMALL)
                self.assertEqual(refused.returncode, 2)
                self.assertIn("at most 3 rows", refused.stdout + refused.stderr)

    def test_an_interrupted_large_map_leaves_its_table_to_batch_show(self):
        gate = self.provider.gate(opens_at=1)
        self.provider.script_for("Ticket 1", gate.hold(stall()))
        running = self.start(*self.words(range(4), "--batch=b", "--out=a.csv", "--parallel=1"), **SMALL)
        gate.wait_for()

        stopped = running.signal(signal.SIGINT)

        self.assertEqual((stopped.returncode, (self.cwd / "a.csv").exists()), (4, False))
        self.batchcode("batch", "show", "b", "--out=a.csv", **SMALL)
        self.assertEqual([row["label"] for row in self.table("a.csv")], ["bug", "", "", ""])
