"""Deletions on a disk where no file can be made or grow."""

import shutil
import signal

from support.faults import FaultCase, named_batch
from support.home import read_json, write_json
from support.injector import FULL, LASTING, OVER_QUOTA

PRUNE = "session prune --older-than=0s"


class FullDisk(FaultCase):
    def setUp(self):
        super().setUp()
        self.cli_ok("task --name=old --content=zebra --memory=ops")
        self.cli_ok(f"{named_batch('apple', 'pear')} --memory=ops")

    def full(self, command, mode=FULL):
        finished = self.cli(command, mode)
        self.assertEqual(finished.returncode, 0, finished)
        return finished

    def listed(self):
        return {row["name"] for row in self.full("session list --json").json}

    def notes(self):
        return {note["request"]: note["id"] for note in self.full("memory list ops --json").json}

    def assert_tidy_once_there_is_room(self):
        self.assertEqual(self.cli_ok("self-check").stderr, "")
        self.assertEqual(
            {path.name for path in self.home.path.glob("session/*")}, {*self.home.names.values()}
        )
        self.assertEqual(list(self.home.path.glob("s_*")), [])

    def test_prune_frees_space_and_a_named_batch_keeps_its_answers(self):
        shutil.rmtree(self.home.path / "locks")
        (self.home.path / "state/memory/ops/notes.lock").unlink()

        self.assertIn("3 sessions and 1 unnamed", self.full(PRUNE, OVER_QUOTA).stdout)

        self.assertEqual((self.listed(), list(self.home.path.glob("session/*"))), (set(), []))
        self.assertEqual(self.home.leaks(["zebra"]), [])
        self.assertIn("echo: pear", self.full("batch show job").stdout)
        self.assert_tidy_once_there_is_room()

    def test_a_deletion_that_is_killed_at_any_call_is_finished_by_a_repeat(self):
        shutil.copytree(self.home.path, saved := self.root / "saved")
        for command, text, left, notes in (
            ("batch del job --sessions", "pear", {"old"}, {"zebra"}),
            ("session del ctx old", "", {"old", "t0", "t1"}, {"apple", "pear"}),
            (f"memory del ops {self.notes()['pear']}", "", {"old", "t0", "t1"}, {"zebra", "apple"}),
        ):
            self.restore(saved)
            self.full(command)
            calls, after = len(self.trace), self.home.files()
            self.assertEqual((self.listed(), set(self.notes())), (left, notes))
            self.assertEqual(self.home.leaks([text] if text else []), [])
            for at in range(1, calls + 1):
                with self.subTest(command, at=at):
                    self.restore(saved)
                    self.assertEqual(self.cli(command, FULL, at).returncode, -signal.SIGKILL)
                    self.assertEqual(self.full("session list --long").stderr, "")
                    self.cli(command, FULL)  # it may find that nothing is left to do
                    self.assertEqual(self.home.files(), after)

    def test_a_cleared_session_goes_on_without_its_history_or_its_ids(self):
        high = self.home.session("old").info["evt_high"]
        self.full("session del ctx old")
        self.assertEqual(self.full("session get ctx old").json["events"], [])
        self.assertEqual([path for path in self.home.leaks(["zebra"]) if "batches" not in path], [])

        self.cli_ok("task old --content=again")

        first = self.home.session("old").ctx["events"][0]
        self.assertEqual((first["value"], first["evt_id"]), ("again", high + 1))

    def test_text_that_cannot_leave_a_record_yet_is_reported_until_it_has(self):
        for _ in range(2):
            self.assertEqual(self.full("session del all t1").codes("warning"), ["ERASE_PENDING"])
        self.assertEqual(self.listed(), {"old", "t0"})

        self.assertEqual(self.cli_ok("session del all t1").stderr, "")

        self.assertEqual(self.home.leaks(["pear"]), [])
        self.assert_tidy_once_there_is_room()

    def test_an_answer_that_the_record_lacks_keeps_its_session(self):
        (results,) = (
            path
            for path in self.home.path.glob("state/batches/*/results.jsonl")
            if b"pear" in path.read_bytes()
        )
        results.write_text("".join(line for line in results.read_text().splitlines(True) if "apple" in line))

        self.assertIn("Kept t1,", self.full(PRUNE).diagnostic("SESSION_KEPT"))
        self.assert_failed(self.cli("session del ctx t1", FULL), "LOCAL_OPERATION_FAILED", 2)

        self.assertEqual(self.listed(), {"t1"})
        self.cli_ok(PRUNE)
        self.provider.requests.clear()
        self.assertIn("echo: pear", self.cli_ok("batch resume job").stdout)
        self.assertEqual((self.provider.requests, self.home.names), ([], {}))

    def test_a_batch_that_filled_the_disk_gives_up_its_claim_but_not_its_answer(self):
        command = "task --batch=big --name=new --content=plum"
        self.restore(self.blank)
        self.cli_ok(command)
        at = next(at for at, (_, path, _) in enumerate(self.trace, 1) if path.endswith("/runs"))
        self.restore(self.blank)
        self.assert_failed(self.cli(command, LASTING, at), "SAVE_FAILED", 1)

        self.assertIn("Kept new,", self.full(PRUNE).diagnostic("SESSION_KEPT"))

        self.assertEqual(list(self.home.path.glob("state/claims/*")), [])
        self.provider.requests.clear()
        self.assertIn("echo: plum", self.cli_ok("batch resume big").stdout)
        self.assertEqual(self.provider.requests, [])
        self.assert_tidy_once_there_is_room()

    def test_a_pending_transaction_neither_stops_a_deletion_nor_undoes_it(self):
        old, new = self.home.session("old"), "s_" + "c" * 32
        index = read_json(self.home.path / "session_index.json")
        index["names"]["new"] = new
        entry = {"id": new, "info": {**old.info, "id": new}, "conf": {}, "ctx": old.ctx}
        change = {"op": "create", "index": index, "entries": [entry]}
        write_json(self.home.path / "state/index-transaction.json", change)

        self.full("batch del job --sessions")

        self.assertEqual(self.listed(), {"old"})
        self.assert_failed(self.cli("session rename old other", FULL), "LOCAL_OPERATION_FAILED", 2)
        self.assert_tidy_once_there_is_room()
        self.assertEqual(set(self.home.names), {"old", "new"})
