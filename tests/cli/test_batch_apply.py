"""`batch diff` and `batch apply`."""

import json
import shutil

from support import call, calls, http_error, submit
from support.worktrees import WorktreeCase, contents, write

LINES = "".join(f"line {number}\n" for number in range(20))


def edit(number, new, path="list.txt"):
    return call("edit_file", path=path, old=f"line {number}\n", new=f"{new}\n")


def edited(**lines):
    return "".join(f"{lines.get(f'n{number}', f'line {number}')}\n" for number in range(20))


class Applying(WorktreeCase):
    def setUp(self):
        super().setUp()
        self.list = self.write("repo/list.txt", LINES)
        self.commit()

    def work(self, made, *flags, settings=None):
        scripts = {
            name: each if isinstance(each, list) else [calls(*each), submit(name)]
            for name, each in made.items()
        }
        return self.run_scripts(scripts, *self.flags, *flags, settings=settings)

    def apply(self, *flags):
        self.result = self.batchcode("batch", "apply", "last", "--json", *flags)
        self.reasons = {name: task["reason"] for name, task in self.result.tasks.items()}
        return [task["state"] for task in self.result.tasks.values()]

    def test_completed_work_is_merged_whole_or_left_and_a_repeat_changes_nothing(self):
        made = {
            "first": (edit(1, "first"), write("new/file")),
            "second": (edit(10, "second"),),
            "clash": (write("also"), edit(1, "clash")),
            "failed": [calls(write("failed")), http_error(400)],
            "idle": [],
        }
        self.work(made)
        self.list.write_text(edited(n18="mine"))
        before, states = contents(self.repo), ["applied", "applied", "left", "left", "unchanged"]
        self.assertEqual((self.apply("--dry-run"), contents(self.repo)), (states, before))
        self.assertEqual(self.apply("--where=name=idle"), ["unchanged"])

        self.assertEqual((self.apply(), self.result.returncode), (states, 1))

        self.assertEqual(self.list.read_text(), edited(n1="first", n10="second", n18="mine"))
        self.assertEqual(self.git("status", "--short"), " M list.txt\n?? new/\n")
        self.assertRegex(
            self.reasons["clash"] + self.reasons["failed"],
            "list.txt conflicts .* first, second.*API_HTTP",
        )
        after = contents(self.repo)
        self.assertEqual((self.apply()[:3], contents(self.repo)), (["already_applied"] * 2 + ["left"], after))
        stat = self.ok("batch", "diff", "last", "--stat").stdout
        self.assertIn("first/diff: completed, files=2\n  list.txt  +1 -1\n  new/file  +1 -0\n", stat)
        self.assertIn("[collision list.txt: changed by first, second, clash; clash would conflict]", stat)
        patch = self.write("a.patch", self.ok("batch", "diff", "last", "--where=name=second").stdout)
        self.git("apply", "--reverse", patch)
        self.assertEqual(self.list.read_text(), edited(n1="first", n18="mine"))

    def test_uncommitted_lines_that_the_agent_saw_are_not_overwritten_until_git_has_them(self):
        self.list.write_text(edited(n5="line 5\nmine"))
        self.write("repo/draft", "mine\n")
        self.git("update-index", "--skip-worktree", "list.txt")
        rewrite = call("edit_file", path="list.txt", old="mine", new="theirs")
        self.work({"beside": (edit(15, "beside"),), "over": (rewrite,), "draft": (write("draft"),)})

        self.assertEqual(self.apply(), ["applied", "left", "left"])

        self.assertIn("uncommitted lines of draft", self.reasons["draft"])
        self.git("update-index", "--no-skip-worktree", "list.txt")
        self.git("add", "--all")
        self.assertEqual(
            (self.apply(), self.result.returncode), (["already_applied", "applied", "applied"], 0)
        )

    def test_each_task_gets_a_commit_without_the_users_work_and_no_hook_runs(self):
        self.write("repo/.gitattributes", "*.bat eol=crlf\n")
        self.write("repo/run.bat", LINES.replace("\n", "\r\n"))
        self.commit()
        self.work(
            {
                "a": (edit(1, "a"), edit(1, "a", "run.bat")),
                "b": (edit(10, "b"),),
                "c": (write("src/a.txt", "one\nc\n"),),
            }
        )
        self.list.write_text(edited(n18="mine"))
        self.write("repo/src/a.txt", "staged\n")
        self.git("add", "src")
        self.write("repo/src/a.txt", "one\n")
        for hook in ("pre-commit", "reference-transaction", "post-index-change"):
            self.write(f"repo/.git/hooks/{hook}", f"#!/bin/sh\ntouch {self.root}/sprung\n").chmod(0o755)
        self.apply("--where=name=b")

        self.assertEqual(self.apply("--commit"), ["applied", "applied", "left"])

        self.assertFalse((self.root / "sprung").exists())
        self.assertEqual(self.git("log", "--format=%s", "-3"), "b\na\nEarlier work\n")
        self.assertEqual(
            self.git("show", "HEAD:list.txt", "HEAD:run.bat"), edited(n1="a", n10="b") + edited(n1="a")
        )
        self.assertEqual(self.git("status", "--short"), " M list.txt\nMM src/a.txt\n")
        self.assertEqual(self.list.read_text(), edited(n1="a", n10="b", n18="mine"))
        self.assertEqual(self.apply("--commit")[:2], ["already_applied"] * 2)

    def test_a_later_run_brings_the_earlier_ones_that_it_builds_on(self):
        self.work({"a": [calls(edit(1, "one"), write("first")), http_error(400)]})
        again = call("edit_file", path="list.txt", old="one", new="two")
        self.provider.script_for("2", calls(edit(9, "nine")), submit("done"))
        self.provider.script_for("3", calls(again), submit("done"))
        self.batch(
            [
                {"session": "a", "content": "2"},
                {"name": "b", "fork_from": "a", "needs": ["a"], "content": "3"},
            ]
        )
        self.list.write_text(edited(n18="mine"))

        self.assertEqual(self.apply(), ["applied", "applied"])

        self.assertEqual(self.list.read_text(), edited(n1="two", n9="nine", n18="mine"))
        self.assertTrue((self.repo / "first").exists())
        self.assertIn("-one\n+two\n", self.ok("batch", "diff", "last", "--where=name=b").stdout)
        self.assertEqual(self.apply(), ["already_applied"] * 2)
        self.ok("session", "del", "ctx", "a")
        shutil.rmtree(self.checkout("a"))
        self.assertEqual(self.apply(), ["left", "already_applied"])
        self.assertIn("git apply", self.reasons["a"])

    def test_every_kind_of_change_arrives_and_none_goes_through_a_link(self):
        for name in ("to-folder", "to-link", "doomed/a", "to-file/a", "run.sh"):
            self.write(f"repo/{name}", "old\n")
        self.commit()

        def as_a_command_would(_):
            top = self.checkout("a")
            for name in ("doomed", "to-file"):
                shutil.rmtree(top / name)
            for name in ("to-folder", "to-link"):
                (top / name).unlink()
            (top / "to-link").symlink_to(self.inbox)
            (top / "run.sh").chmod(0o755)
            for name in ("to-folder/a", "to-file", 'é "\n'):
                self.write(top / name, b"\0\xff")
            return submit("done")

        self.work({"a": [as_a_command_would], "b": (write("out/a"), write("kept"))})
        (self.repo / "out").symlink_to(self.inbox)

        self.assertEqual(self.apply("--commit"), ["applied", "left"])

        self.assertEqual((self.git("status", "--short"), contents(self.inbox)), ("?? out\n", {}))
        self.assertEqual(contents(self.repo, (".git", "out")), contents(self.checkout("a")))
        self.assertFalse((self.repo / "doomed").exists())

    def test_a_commit_that_fails_takes_its_files_back_and_a_batch_without_worktrees_is_refused(self):
        self.work({"a": (edit(1, "a"), write("new/file"))})
        before = contents(self.repo)
        for name in ("index.lock", "HEAD.lock"):
            lock = self.write(f"repo/.git/{name}", "")
            self.assertEqual((self.apply("--commit"), contents(self.repo)), (["left"], before))
            lock.unlink()
            self.assertEqual(self.git("status", "--short"), "")

        self.ok("task", "--content=Hello")
        self.assert_refused("NOT_FOUND", "batch", "apply", "last")

    def test_a_repeat_goes_by_its_log_and_applies_again_only_what_was_undone(self):
        short = self.write("repo/short", "z\nx\nz\n}\n}\n")
        self.commit()
        self.work(
            {
                "a": (write("short", "x\nz\n}\n}\n"), edit(3, "line 3\nnew")),
                "b": (write("short", "z\nx\n\nx\nz\n}\n}\n"),),
            }
        )
        self.apply()
        merged, already = short.read_text(), ["already_applied"] * 2
        self.assertEqual((self.apply(), short.read_text()), (already, merged))
        for by_hand, states in {
            LINES + "new\n": already,
            edited(n3="line 3\nnew, and mine"): ["left", "already_applied"],
        }.items():
            self.list.write_text(by_hand)
            self.assertEqual((self.apply(), self.list.read_text()), (states, by_hand))
        self.git("checkout", ".")
        self.list.write_text(edited(n18="mine"))

        self.assertEqual((self.apply(), short.read_text()), (["applied"] * 2, merged))

        self.assertEqual(self.list.read_text(), edited(n3="line 3\nnew", n18="mine"))
        (log,) = self.home.path.glob("state/applied/*")
        steps = [["6e9eee4c4d25b65c565ea378", "1c95697c242a538088efe4ef"]]
        record = json.loads(log.read_text().splitlines()[1])
        self.assertEqual(
            (record["format"], record["change"].split()[0], record["steps"]), (1, self.home.names["b"], steps)
        )

    def test_a_change_that_was_applied_and_discarded_is_not_applied_in_part_over_a_conflict(self):
        def deleting(_):
            (self.checkout("deletes") / "src/a.txt").unlink()
            return calls(write("c"), *submit("done").calls)

        self.work({"edits": (edit(1, "new"), write("b")), "deletes": [deleting]})
        self.apply("--commit")
        self.git("reset", "--hard", "HEAD~2")
        self.list.write_text(edited(n1="line 1\nnew", n2="upstream"))
        self.write("repo/src/a.txt", "upstream\n")
        self.commit()
        before = contents(self.repo)

        for flags in ((), ("--commit",)):
            self.assertEqual((self.apply(*flags), contents(self.repo)), (["left", "left"], before))
            self.assertIn("applied once", self.reasons["edits"])

    def test_a_repeat_does_not_double_lines_that_were_moved_and_partly_rewritten(self):
        self.work({"a": (edit(1, "line 1\ndef helper():\n    pass"),)})
        self.apply()
        self.list.write_text(moved := LINES + "def helper():\n    return 1\n")

        self.assertEqual((self.apply(), self.list.read_text()), (["left"], moved))

    def test_what_a_later_run_takes_back_stays_if_another_task_has_added_it(self):
        self.work({name: (edit(1, "line 1\nneeded"),) for name in "ab"})
        self.ok("batch", "apply", "last", "--where=name=a")
        undo = call("edit_file", path="list.txt", old="needed\n", new="")
        self.turn("b", [calls(undo, edit(10, "b")), submit("done")], "--content=2")

        self.assertEqual(self.apply(), ["applied"])
        self.assertEqual(self.list.read_text(), edited(n1="line 1\nneeded", n10="b"))

    def test_a_change_that_two_tasks_made_is_not_doubled_by_a_repeat(self):
        short = self.write("repo/short", "}\n}\nx\ny\n")
        self.commit()
        same = (write("short", "}\n}\nx\n}\nx\ny\n"),)
        self.work({"a": same, "b": same, "c": (write("short", "}\nx\ny\n"),)})

        self.assertEqual(self.apply(), ["applied", "already_applied", "applied"])
        self.assertEqual((self.apply(), short.read_text()), (["already_applied"] * 3, "}\nx\n}\nx\ny\n"))
