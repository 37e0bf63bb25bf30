"""A sample of what scripts/checks/check_faults.py tries in full."""

from support.faults import SCENARIOS, Subject, named_batch
from support.injector import KILL, LASTING
from support.map_faults import MapFaultCase
from support.ordeals import OrdealCase


class Faults(OrdealCase):
    def test_a_task_survives_a_fault(self):
        self.assert_sound({"task renamed": 19, "batch redo": 37})

    def test_a_change_to_a_session_or_profile_is_whole_or_absent(self):
        self.assert_sound({"session fork": 11, "evt edit": 5, "gconf set": 4})

    def test_a_repeated_prune_leaves_no_text(self):
        subject = Subject(self, SCENARIOS["session prune"])
        self.restore(subject.saved)
        self.cli_ok(subject.scenario.command)
        last = max(at for at, (_, path, _) in enumerate(self.trace, 1) if path.endswith("results.jsonl"))
        subject.strike(KILL, last)

    def test_a_full_disk_prints_the_answers_and_resumes_without_a_request(self):
        command = named_batch("a")
        self.cli_ok(command)
        at = next(at for at, (_, path, _) in enumerate(self.trace, 1) if path.endswith("ctx.json.draft"))
        self.restore(self.blank)
        full = self.cli(command, LASTING, at)
        self.assert_failed(full, "SAVE_FAILED", 1)
        self.assertIn("No space left on device", full.diagnostic("SAVE_FAILED"))
        self.assertNotIn("/status: completed", full.stdout)
        self.assertIn("t0/answer: echo: a\n", full.stdout)
        self.cli_ok(command)
        self.assertEqual(self.paid(), {("a", 0): 1, ("a", 1): 1})

    def test_a_batch_that_is_killed_again_and_again_ends_whole(self):
        self.storm(count=30, kills=5, parallel=4, seed=1)


class MapFaults(MapFaultCase):
    def test_a_map_survives_a_fault(self):
        self.assert_sound({"map grown": 7, "map packed": 11})

    def test_a_map_that_is_killed_again_and_again_ends_whole(self):
        self.storm(count=60, kills=4, parallel=4, seed=1)
