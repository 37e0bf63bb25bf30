"""Features that meet: pruning and records, reduces and deletions, globs and tables."""

import json

from support import CliTestCase, call, calls, http_error


class Together(CliTestCase):
    def test_prune_keeps_answers_and_costs_that_a_kill_kept_out_of_the_record(self):
        self.provider.script_for("b", calls(call("list_directory", path=".")), http_error(400))
        tasks = [{"name": name, "content": name} for name in "ab"]
        self.batch(tasks, "--batch=B")
        (results,) = self.home.path.glob("state/batches/*/results.jsonl")
        results.write_bytes(b"")  # as after a kill just before the first group's commit
        self.ok("session", "prune", "--older-than=0s")
        self.assertEqual(self.home.names, {})
        resumed = self.ok("batch", "resume", "B", "--json")
        self.assertEqual(resumed.tasks["a"]["answer"], "echo: a")
        self.assertEqual(len(self.provider.requests_for("a")), 2)
        self.assertEqual(resumed.json["usage"]["input_tokens"], 50)  # five replies, one of them pruned

    def test_a_reduce_counts_an_erased_answer_as_missing(self):
        self.batch([{"name": name, "content": name} for name in "ab"], "--batch=B", "--reduce=Sum")
        self.ok("session", "del", "all", "a")
        self.ok("batch", "resume", "B")
        prompt = self.provider.requests[-1].conversation.prompt
        self.assertIn("answers missing: 1.", prompt)
        self.assertNotIn('task="a"', prompt)

    def test_an_empty_shard_has_nothing_to_reduce(self):
        result = self.batch([{"content": "a"}], "--shard=1/1000", "--reduce=Sum")
        self.assertEqual((result.returncode, result.json["tasks"]), (0, []), result)

    def test_a_blank_reduce_is_named(self):
        result = self.assert_refused("MISSING_CONTENT", "task", "--content=a", "--reduce= ")
        self.assertIn("--reduce", result.stderr)

    def test_a_repeat_does_not_take_its_own_table_for_a_match(self):
        self.write("cwd/a.txt", "a")
        command = ("task", "--each=*", "--content={name}", "--out=all.json", "--batch=B")
        self.ok(*command)
        self.ok(*command)
        self.assertEqual([row["name"] for row in json.loads((self.cwd / "all.json").read_text())], ["a.txt"])
        self.assertEqual(len(self.provider.requests), 2)

    def test_the_last_batch_outlives_a_compaction_and_a_change_of_model(self):
        self.add_profile("mock", price_input=1, price_cached=1, price_output=2)
        self.ok("task", "--name=a", "--content=a")
        self.ok("session", "compact", "a")
        self.assertEqual(self.ok("batch", "list").stdout.split()[-1], "0.000032")
        self.home.update_profile("mock", model="newer")
        self.assertIn("--model", self.batchcode("batch", "resume", "last").diagnostic("BATCH_MISMATCH"))
        self.assertIn("a/answer: echo: a\n", self.ok("batch", "resume", "last", "--model=mock-model").stdout)

    def test_wait_never_names_a_table_that_is_not_there(self):
        table = self.write("cwd/out/all.csv", "")
        self.ok("task", "--name=a", "--content=a", "--out=out/all.csv")
        table.unlink()  # as if a detached runner had failed to write it
        self.ok("batch", "wait", "last")
        self.assertIn("echo: a", table.read_text(encoding="utf-8"))
        table.unlink()
        table.parent.rmdir()
        result = self.batchcode("batch", "wait", "last")
        self.assertIn("a/answer: echo: a\n", result.stdout)
        self.assertEqual(result.codes("critical"), ["SAVE_FAILED"])
