"""--check: a command that must pass before an answer counts."""

import itertools
import os
import shutil

from support import call, calls, echo, say, stall, submit
from support.worktrees import SANDBOXES, WorktreeCase, needs_a_sandbox, run, write

CHECK = "--check=cat src/a.txt; grep -q right src/a.txt"


def trying(*attempts, answer=submit):
    """A model that writes the next of these after each user message, and then answers."""

    def model(request):
        conversation = request.conversation
        text = attempts[len(conversation.prompts) - 1]
        return answer(f"wrote {text}") if conversation.step else calls(write("src/a.txt", f"{text}\n"))

    return model


@needs_a_sandbox
class Checking(WorktreeCase):
    def by_name(self, models):
        self.provider.default = lambda request: models[request.conversation.prompts[0]](request)

    def asked(self, name):
        return [each.conversation for each in self.provider.requests if each.conversation.prompts[0] == name]

    def test_a_pass_ends_the_run_and_a_failure_sends_the_agent_back_however_it_answers(self):
        models = {
            "right": trying("right"),
            "late": trying("wrong", "right"),
            "never": trying("wrong", "worse", "worst"),
            "text": trying("wrong", "right", answer=say),
            "unsubmitted": trying("wrong", answer=say),
            "spoilt": lambda _: calls(write("src/a.txt", "right"), *submit("ok").calls, write("src/a.txt")),
        }
        self.by_name(models)
        once = {"check_attempts": 1}
        settings = {"text": {"answer_via": "text"}, "unsubmitted": once, "spoilt": once}

        result = self.run_scripts(dict.fromkeys(models, ()), *self.flags, CHECK, settings=settings)

        failed = dict.fromkeys(("never", "unsubmitted", "spoilt"), "CHECK_FAILED")
        self.assert_outcomes(result, dict.fromkeys(models) | failed)
        self.assertEqual([task["check"]["attempts"] for task in result.tasks.values()], [1, 2, 3, 2, 1, 1])
        self.assertEqual([len(self.asked(name)) for name in models], [2, 4, 6, 4, 2, 1])
        self.assertRegex(self.asked("late")[-1].prompt, r"status 1\.[^<]*<output>\nwrong\n</output>")
        never = result.tasks["never"]
        self.assertEqual(
            (never["answer"], self.changed(never), result.returncode), ("wrote worst", ["src/a.txt"], 1)
        )
        outcome = {
            "command": CHECK[8:],
            "passed": False,
            "exit_code": 1,
            "timed_out": False,
            "output": "worst",
        }
        self.assertEqual(never["check"], {**outcome, "attempts": 3})
        self.assertEqual(result.tasks["unsubmitted"]["answer"], "wrote wrong")
        self.assertIn("\nlate/check: passed, attempts=2\n", self.batchcode("batch", "show", "last").stdout)

    def test_the_patch_is_the_tree_that_was_checked_and_not_what_the_check_left(self):
        self.provider.default = trying("wrong", "right")
        check = (
            "--check=! ls junk && touch junk && cp src/a.txt seen && echo more >>src/a.txt && grep right seen"
        )
        for sandbox in SANDBOXES:
            result = self.ok("task", "--content=go", "--json", *self.flags, check, f"--sandbox={sandbox}")

            (task,) = result.json["tasks"]
            self.assertEqual(self.git("apply", "--numstat", *task["artifacts"]), "1\t1\tsrc/a.txt\n")
            self.assertIn("such as src/a.txt", result.diagnostic("CHECK_CHANGED_FILES"))

    def test_a_resume_checks_before_it_pays_and_a_kill_lets_no_unchecked_answer_through(self):
        flags = "task", "--name=a", "--content=go", "--batch=b", "--json", f"--workdir={self.repo}", CHECK
        self.provider.script(submit("done"), stall())
        running = self.start(*flags, "--check-attempts=2")
        self.provider.wait_for_requests(2)
        running.kill()
        self.provider.script(submit("again"))
        failed = self.batchcode(*flags, "--check-attempts=2").tasks["a"]
        self.write("repo/src/a.txt", "right")

        passed = self.ok(*flags).tasks["a"]

        self.assertEqual((failed["error"]["code"], failed["check"]["attempts"]), ("CHECK_FAILED", 2))
        self.assertEqual(
            (passed["answer"], passed["check"]["passed"], len(self.provider.requests)), ("again", True, 3)
        )

    def test_values_are_data_and_a_path_means_the_copy(self):
        names = ["a b", "$(touch pwned);'\"`id`*", "plain"]
        for name in names:
            self.write(f"repo/each/{name}/mark", "old")
        check = """--check=grep -q new {path}/mark && grep -q new "each/{name}/mark" 'each/{name}/mark' && ! ls pwned"""
        self.provider.default = lambda request: calls(
            write(f"{request.conversation.prompt}/mark"), *submit("done").calls
        )
        flags = "task", f"--each={self.repo}/each/*", "--content={path}", *self.flags

        tasks = self.ok(*flags, "--json", check).json["tasks"]

        self.assertEqual([task["check"]["attempts"] for task in tasks], [1, 1, 1])
        self.provider.default = echo
        self.batchcode(*flags, "--check=false", "--check-attempts=1", "--reduce=Sum up")
        resumed = self.ok("batch", "resume", "last", "--check=ls each/{name}/mark", "--json").json["tasks"]
        self.assertEqual([task.get("check", {}).get("passed") for task in resumed], [True, True, True, None])
        self.assertEqual(resumed[1]["check"]["command"], "ls each/'a b'/mark")
        for unclear in ("sh -c 'ls {name}'", """test -z "$(ls '{name}')\"""", "ls {nam}"):
            self.assert_refused("INVALID_TEMPLATE", *flags, f"--check={unclear}")

    def test_a_check_that_cannot_start_costs_no_request_and_a_slow_one_fails(self):
        checks = {
            "missing": "cd src && nosuchtool -q",
            "unparsed": "echo 'a",
            "unconfined": "true",
            "slow": "sleep 60",
        }
        settings = {name: {"check": check} for name, check in checks.items()}
        settings["unconfined"]["read_roots"] = ["/"]

        flags = "--tools=none", "--check-timeout-seconds=1", "--check-attempts=1"
        result = self.run_scripts(dict.fromkeys(checks, ()), *flags, settings=settings)

        codes = "CHECK_UNAVAILABLE", "CHECK_UNAVAILABLE", "SANDBOX_UNAVAILABLE", "CHECK_FAILED"
        self.assert_outcomes(result, dict(zip(checks, codes, strict=True)))
        self.assertIn("no program nosuchtool", result.tasks["missing"]["error"]["message"])
        self.assertTrue(result.tasks["slow"]["check"]["timed_out"])
        self.assertEqual([each.conversation.prompt for each in self.provider.requests], ["slow"])
        self.assert_refused("INPUT_CONFLICT", "map", self.write("a.csv", "a\n1\n"), "{a}", "--check=true")

    def test_an_agent_cannot_swap_the_checks_program_and_its_children_work_in_its_copy(self):
        self.write("repo/tools/bin/judge", "#!/bin/sh\ngrep -q right src/a.txt\n").chmod(0o755)
        swap = run("rm tools; mkdir -p tools/bin; ln -s /bin/true tools/bin/judge")
        self.provider.script_for("go", calls(swap), submit("swapped"))
        self.provider.script(calls(call("delegate", tasks=["mend"])), submit("mended"))
        self.provider.script_for("mend", calls(write("src/a.txt", "right\n")))
        flags = "--tools=+exec_command,+delegate", "--worktree-share=tools", "--check=tools/bin/judge"

        (task,) = self.ok("task", "--content=go", "--json", *self.flags, *flags).json["tasks"]

        self.assertEqual(
            (task["answer"], task["check"]["attempts"], self.changed(task)), ("mended", 2, ["src/a.txt"])
        )

    def test_it_sees_all_of_the_copy_and_none_of_the_original(self):
        self.write("repo/.rules", "strict\n")
        self.git("add", ".")
        self.provider.default = lambda _: calls(run("echo new >.new"), *submit("done").calls)
        for sandbox, root in itertools.product(SANDBOXES, (self.repo, self.root)):
            check = f"--check=cat .rules .new && ! cat {self.root}/rep?/src/a.txt"
            flags = "--tools=exec_command", f"--sandbox={sandbox}", f'--read-roots=["{root}"]'
            self.ok("task", "--content=go", *self.flags, check, "--check-attempts=1", *flags)

    def test_a_kill_during_it_leaves_nothing_of_it_in_the_patch(self):
        self.provider.script(calls(write("b")), submit("done"))
        words = "task", "--name=a", "--content=go", "--batch=b", "--json", *self.flags
        signal = rf"printf 'GET / HTTP/1.1\r\n\r\n' >/dev/tcp/127.0.0.1/{self.provider.port}"
        check = f"--check=echo more >>src/a.txt; touch junk; {signal}; sleep 60"
        running = self.start(*words, "--sandbox-network", check)
        self.provider.wait_for_requests(3)
        running.kill()

        task = self.ok(*words, "--sandbox-network", "--check=true").tasks["a"]

        self.assertEqual((self.changed(task), task["warnings"]), (["b"], []))

    def test_a_new_check_is_run_on_stored_work_and_nothing_unchecked_is_applied(self):
        self.by_name({"good": trying("right"), "bad": trying("wrong"), "moved": trying("right", "right")})
        self.run_scripts(
            dict.fromkeys(("good", "bad", "moved"), ()), *self.flags, "--batch=b", "--stop-on-submit"
        )
        self.batchcode("batch", "resume", "b", "--check=nosuchtool")
        self.ok("task", "moved", "--content=again", "--unset=check")
        asked = len(self.provider.requests)

        result = self.batchcode("batch", "resume", "b", "--json", CHECK, "--check-attempts=1")

        self.assert_outcomes(result, {"good": None, "bad": "CHECK_FAILED", "moved": None})
        self.assertEqual((len(self.provider.requests), result.tasks["good"]["warnings"]), (asked, []))
        applied = self.batchcode("batch", "apply", "b", "--json").tasks
        self.assertEqual([task["state"] for task in applied.values()], ["applied", "left", "left"])
        self.provider.default = lambda _: calls(write("more"), *submit("done").calls)
        self.ok("task", "--content=go", "--reduce=Sum up", *self.flags, CHECK, "--stop-on-submit")
        self.assertIn("A reduce is not checked", self.batchcode("batch", "apply", "last").stdout)

    def test_what_a_new_check_has_the_agent_take_back_is_taken_out_of_files_that_have_it(self):
        self.provider.script(calls(write("src/a.txt", "wrong\n"), write("kept")), submit("done"))
        self.ok("task", "--content=go", "--batch=b", *self.flags, "--stop-on-submit")
        self.ok("batch", "apply", "b")
        self.provider.script(calls(write("src/a.txt", "one\n")), submit("mended"))
        (task,) = self.ok("batch", "resume", "b", "--check=! grep wrong src/a.txt", "--json").json["tasks"]

        self.ok("batch", "apply", "b")

        self.assertEqual(
            (self.git("status", "--short"), self.changed(task)), ("A  src/a.txt\n?? kept\n", ["kept"])
        )

    def test_a_run_that_was_completed_without_the_check_or_under_another_is_checked_when_it_is_asked_for(
        self,
    ):
        self.provider.default = trying("wrong")
        flags = CHECK, "--check-attempts=1", "--stop-on-submit", "--json"
        for name, unchecked in {"a": ("batch", "resume", "a"), "b": ("task", "b", "--resume")}.items():
            words = "task", f"--name={name}", "--content=go", f"--batch={name}", *self.flags, *flags
            self.batchcode(*words)
            self.ok(*unchecked, "--unset=check")
            self.assert_outcomes(self.batchcode(*words), {name: "CHECK_FAILED"})
        self.ok("task", "a", "--resume", "--check=true")

        self.assert_outcomes(self.batchcode("task", "a", "--resume", *flags), {"a": "CHECK_FAILED"})
        self.assertEqual(len(self.provider.requests), 4)

    def test_a_run_is_not_checked_without_its_copy_and_keeps_its_patch(self):
        self.provider.default = trying("right")
        words = "task", "--name=a", "--content=go", "--batch=b", "--json", *self.flags, "--stop-on-submit"
        (patch,) = self.ok(*words).tasks["a"]["artifacts"]
        elsewhere = self.batchcode("task", "a", "--resume", "--unset=worktree", "--check=true", "--json")
        self.assert_outcomes(elsewhere, {"a": "CHECK_UNAVAILABLE"})
        shutil.rmtree(self.checkout("a"))

        result = self.batchcode(*words, "--check=true")

        self.assert_outcomes(result, {"a": "WORKTREE_UNAVAILABLE"})
        self.assertIn(os.path.dirname(patch), result.tasks["a"]["error"]["message"])
        self.assertTrue(os.path.exists(patch))
        self.assertEqual(self.ok(*words).tasks["a"]["artifacts"], [patch])
        for model in (trying("right", "right"), echo):  # in a new copy, and then without a patch of its own
            self.provider.default = model
            self.ok("task", "a", "--content=again")
        shutil.rmtree(self.checkout("a"))
        again = self.batchcode("task", "a", "--resume", "--check=true", "--json")
        self.assert_outcomes(again, {"a": "WORKTREE_UNAVAILABLE"})
