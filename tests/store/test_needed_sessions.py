"""Deleting many sessions spares those that an unfinished batch needs."""

from support import CliTestCase, http_error

PRUNE = ("session", "prune", "--older-than=0s")


class NeededSessions(CliTestCase):
    def test_prune_keeps_the_sources_of_failed_and_held_tasks_until_they_have_run(self):
        ids = {
            name: self.home.add_session(name).id for name in ("byname", "byid", "continued", "done", "idle")
        }
        self.provider.script_for("failed", http_error(400))
        tasks = [
            {"name": "first", "content": "first"},
            {"name": "finished", "fork_from": "done", "content": "x"},
            {"name": "failed", "fork_from": "byname", "content": "failed"},
            {"fork_from": ids["byid"], "content": "x"},
            {"session": "continued", "content": "x"},
            {"name": "late", "fork_from": "first", "needs": ["first"], "content": "x"},
        ]
        self.batch(tasks, "--batch=job", "--limit=3")
        self.ok("session", "rename", "first", "moved")

        planned, pruned = self.ok(*PRUNE, "--dry-run"), self.ok(*PRUNE)

        self.assertEqual(set(self.home.names), {"byname", "byid", "continued", "moved"})
        self.assertRegex(pruned.diagnostic("SESSION_KEPT"), "Kept byid, byname, continued, moved, .* job ")
        self.assertEqual((planned.stdout.replace("would be ", ""), planned.stderr), pruned[1:])
        self.assertEqual(self.ok("batch", "resume", "job", "--json").json["state"], "completed")
        self.assertEqual((self.ok(*PRUNE).stderr, self.home.names), ("", {}))

    def test_a_record_that_is_pruned_too_keeps_nothing(self):
        self.home.add_session("source")
        self.provider.script(http_error(400))
        self.batch([{"fork_from": "source", "content": "x"}])
        self.assertEqual((self.ok(*PRUNE, "--dry-run").stderr, self.ok(*PRUNE).stderr), ("", ""))
        self.assertEqual(self.home.names, {})

    def test_a_fork_whose_source_is_gone_keeps_its_own_session(self):
        self.home.add_session("source")
        self.provider.script(http_error(400))
        self.batch([{"name": "fork", "fork_from": "source", "content": "x"}], "--batch=job")
        self.ok("session", "del", "all", "source")
        self.assertIn("Kept fork,", self.ok(*PRUNE).stderr)
        self.ok("batch", "resume", "job")

    def test_an_unfinished_script_keeps_the_sessions_that_its_later_stages_may_use(self):
        self.write("cwd/plan.py", "def main(batch): batch.open_tab(name='t', prompt='a'); batch.run(); 1 / 0")
        self.assert_failed(self.batchcode("script", "plan.py", "--batch=job"), "SCRIPT_ERROR", 1)
        self.assertIn("Kept t,", self.ok(*PRUNE).stderr)

    def test_deleting_a_batch_keeps_the_sessions_that_another_needs(self):
        self.batch([{"name": name, "content": name} for name in ("source", "other")], "--batch=maker")
        self.batch([{"content": "x"}, {"fork_from": "source", "content": "y"}], "--batch=user", "--limit=1")

        deleted = self.ok("batch", "del", "maker", "--sessions")

        self.assertIn("sessions_deleted=1", deleted.stdout)
        self.assertRegex(deleted.diagnostic("SESSION_KEPT"), "Kept source, .* user ")
        self.assertEqual(self.ok("batch", "resume", "user", "--json").json["state"], "completed")
