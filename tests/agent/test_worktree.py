"""--worktree: private checkouts and the patches that come of them."""

import os
import shutil
import subprocess
import unittest
import venv
from json import dumps
from pathlib import Path

from support import call, calls, http_error, stall, submit
from support.sandboxes import missing
from support.worktrees import FLAGS, SANDBOXES, WorktreeCase, contents, needs_a_sandbox, read, run, write


class Patches(WorktreeCase):
    def test_the_copy_is_the_working_tree_and_any_change_to_it_comes_back(self):
        for name in (
            "gone",
            "dirty",
            "doomed",
            "to-folder",
            "to-link/a",
            "to-pipe",
            "nested/n.txt",
            "secret/s",
        ):
            self.write(f"repo/{name}", "old\n")
        self.write("repo/crlf.txt", "a\r\nb\r\n")
        self.write("repo/data.bin", bytes(range(256)))
        self.write("repo/run.sh", "old\n").chmod(0o755)
        (self.repo / "link").symlink_to("src/a.txt")
        self.git("init", "-q", "--template=", "nested")
        self.git("add", "gone", "dirty", "to-link")
        (self.repo / "gone").unlink()
        self.write("repo/dirty", "uncommitted\n")
        self.write("repo/.gitignore", "*.log\n")
        self.write("user/.config/git/ignore", "*.tmp\n")
        left_out = [self.write(f"repo/{name}", "old\n").name for name in ("a.log", "a.tmp")]
        before, git_before = contents(self.repo, (".git", "secret", *left_out)), contents(self.repo / ".git")

        def as_a_command_would(_):
            top = self.checkout("a")
            self.assertEqual(contents(top), before)
            (top / "data.bin").write_bytes(b"\0\xff" * 99)
            (top / "run.sh").chmod(0o644)
            for name in ("doomed", "to-folder", "to-pipe", "link"):
                (top / name).unlink()
            shutil.rmtree(top / "to-link")
            for name in ("link", "to-link"):
                (top / name).symlink_to("src")
            os.mkfifo(top / "to-pipe")
            for name in (
                "to-folder/a",
                'made/é "\n.txt',
                "nested/n.txt",
                "built.log",
                "built.tmp",
                "secret/s",
            ):
                self.write(top / name, "")
            self.git("init", "-q", "--template=", "made", folder=top)
            return calls(call("edit_file", path="../crlf.txt", old="b", new="b\nc"), write("wanted.log"))

        self.provider.script(as_a_command_would, submit("done"))
        flags = *FLAGS, f"--workdir={self.repo}/src", f'--deny-read-paths=["{self.repo}/secret"]'
        result = self.batch([{"name": "a", "content": "go"}], *flags)

        self.assert_outcomes(result, {"a": None})
        self.assertEqual(contents(self.repo, (".git", "secret", *left_out)), before)
        self.assertEqual(contents(self.repo / ".git"), git_before)
        self.git("apply", *result.tasks["a"]["artifacts"])
        self.assertEqual(
            contents(self.repo, (".git", "secret", *left_out)),
            contents(self.checkout("a"), (".git", "secret", "built.log", "built.tmp")),
        )
        self.assertEqual((self.repo / "crlf.txt").read_bytes(), b"a\r\nb\r\nc\r\n")
        self.assertEqual(
            ((self.repo / "src/wanted.log").read_text(), (self.repo / "secret/s").read_text()),
            ("new\n", "old\n"),
        )

    def test_no_config_hook_filter_or_attribute_has_a_say(self):
        trap = self.write("trap.sh", f"#!/bin/sh\ntouch {self.root}/sprung\n")
        trap.chmod(0o755)
        self.write("repo/.gitattributes", "* text filter=trap diff=trap ident\n")
        config = f'[core]\nfsmonitor={trap}\n[filter "trap"]\nclean={trap}\n[diff]\nexternal={trap}\nnoprefix=true\n'
        self.write("user/.gitconfig", config)
        self.provider.script(calls(write("src/a.txt", "$Id: 1 $\r\n")), submit("done"))

        result = self.batch([{"name": "a", "content": "go"}], *self.flags, env={"GIT_DIR": str(self.inbox)})

        patch = Path(*result.tasks["a"]["artifacts"]).read_bytes()
        self.assertIn(b"+++ b/src/a.txt\n@@ -1 +1 @@\n-one\n+$Id: 1 $\r\n", patch)
        self.assertFalse((self.root / "sprung").exists())

    def test_each_run_has_its_patch_whether_it_fails_is_resumed_or_follows_a_kill(self):
        self.home.add_session("a")
        failed = self.turn("a", [calls(write("first")), http_error(400)], "--content=1", *self.flags)
        self.assertEqual((failed["status"], self.changed(failed)), ("failed", ["first"]))
        self.provider.script(calls(write("second")), submit("done"))
        resumed = self.batch([{"session": "a", "resume": True}]).tasks["a"]
        self.assertEqual(
            (resumed["artifacts"], self.changed(resumed)), (failed["artifacts"], ["first", "second"])
        )

        self.provider.script(calls(write("killed")), stall())
        asked, running = len(self.provider.requests), self.start("task", "a", "--content=2")
        self.provider.wait_for_requests(asked + 2)
        running.kill()
        self.write(f"home/state/worktrees/{self.home.names['a']}/index.lock", "")
        self.provider.script_for("3", calls(write("first", "changed\n")), submit("done"))
        self.provider.script_for("4", calls(write("killed", "forked\n")), submit("done"))
        tasks = [
            {"session": "a", "content": "3"},
            {"name": "b", "fork_from": "a", "needs": ["a"], "content": "4"},
        ]
        tasks.append({"name": "idle", "fork_from": "b", "needs": ["b"], "content": "5"})
        later = self.batch(tasks).tasks

        self.assertEqual([self.changed(later[name]) for name in "ab"], [["first", "killed"], ["killed"]])
        self.assertEqual(later["idle"]["artifacts"], [])
        for task in (resumed, later["a"], later["b"]):
            self.git("apply", *task["artifacts"])
        self.assertEqual(contents(self.repo), contents(self.checkout("idle")))

        (self.checkout("a") / "src").chmod(0o500)
        self.ok("session", "del", "all", "a")
        for folder in ("worktrees", "state/worktrees"):
            self.assertEqual(set(os.listdir(self.home.path / folder)), set(self.home.names.values()))
        self.assertTrue(os.path.exists(*resumed["artifacts"]))

    def test_a_patch_that_cannot_be_saved_fails_the_run_and_is_not_lost(self):
        workspace = self.home.add_session("a").workspace
        self.write(workspace, "a file in the folder's place")
        failed = self.turn("a", [calls(write("b")), submit("done")], "--content=1", *self.flags)
        workspace.unlink()

        resumed = self.batch([{"session": "a", "resume": True}]).tasks["a"]

        self.assertEqual((failed["error"]["code"], failed["answer"]), ("SAVE_FAILED", "done"))
        self.assertEqual((resumed["status"], self.changed(resumed)), ("completed", ["b"]))

    def test_a_patch_that_cannot_be_saved_does_not_hide_why_the_run_failed(self):
        self.write(self.home.add_session("a").workspace, "a file in the folder's place")
        self.provider.script(calls(write("b")), http_error(400))

        result = self.batchcode("task", "a", "--content=Write", *self.flags)

        self.assertEqual(result.codes("critical"), ["API_HTTP_ERROR"])
        self.assertIn("The changes are kept in", result.diagnostic("SAVE_FAILED"))


class Fences(WorktreeCase):
    def test_a_home_in_the_repository_the_users_checkout_and_other_checkouts_stay_closed(self):
        self.home.path = self.home.path.rename(self.repo / "home")
        self.env["BATCHCODE_HOME"] = str(self.home.path)
        self.git("add", "home")
        (self.repo / "back").symlink_to(self.repo / "src")
        self.home.add_session("other")
        self.turn("other", [calls(write("theirs")), submit("done")], "--content=1", *self.flags)
        theirs, own = self.checkout("other") / "theirs", self.home.add_session("a")
        made = [
            write(self.repo / "src/a.txt"),
            write("back/a.txt"),
            write("home/model/mock.txt"),
            write(theirs),
        ]
        wide = f'--read-roots=["{self.root}"]'

        feedback = self.feedback(
            [*made, read(theirs), read("src/a.txt")], "a", *self.flags, wide, f'--write-roots=["{self.repo}"]'
        )
        outsider = self.feedback([read(theirs)], wide)

        self.assertEqual(
            [each.get("error") for each in feedback + outsider],
            ["WRITE_DENIED"] * 4 + ["READ_DENIED", None, "READ_DENIED"],
        )
        self.assertEqual(set(contents(self.checkout("a"))), {"src/a.txt", "back"})
        self.assertEqual((own.audits[0]["artifacts"], (self.repo / "src/a.txt").read_text()), ([], "one\n"))

    def test_what_rules_a_worktree_out_fails_the_pre_check(self):
        self.write("repo/.gitignore", "build/\n")
        self.env["GIT_CEILING_DIRECTORIES"] = str(self.root)
        cases = {
            "needs a workdir": {},
            "no usable git repository": {"workdir": str(self.inbox)},
            "ignores": {"workdir": str(self.write("repo/build/a", "").parent)},
            "is private": {"workdir": str(self.repo / ".git")},
            "your own checkout": {"workdir": str(self.repo), "write_roots": [str(self.root)]},
        }

        result = self.batch([{"name": name, "content": "go", **keys} for name, keys in cases.items()], *FLAGS)
        no_git = self.batchcode("task", "--content=go", *self.flags, env={"PATH": str(self.inbox)})

        self.assert_outcomes(result, dict.fromkeys(cases, "WORKTREE_UNAVAILABLE"))
        for name, task in result.tasks.items():
            self.assertIn(name, task["error"]["message"])
        self.assert_failed(no_git, "WORKTREE_UNAVAILABLE", 2)
        self.assertEqual((self.provider.requests, (self.home.path / "worktrees").exists()), ([], False))

    def test_the_copy_stands_in_for_a_match_and_other_paths_of_the_users_are_pointed_to_it(self):
        match = self.repo / "src/a.txt"
        other = self.write("repo/b.txt", "other")
        made = [
            write(match, "two\n"),
            read(match),
            read(other),
            write(other, "two\n"),
            read(self.repo / ".git/config"),
        ]
        self.provider.script(calls(*made))

        result = self.ok("task", f"--each={match}", "--content=Mend {path}", "--json", *self.flags)

        (task,) = result.json["tasks"]
        _, copy, outside, written, private, _ = self.provider.requests[-1].conversation.results
        self.assertEqual((copy["content"], match.read_text()), ("two\n", "one\n"))
        self.assertIn("-one\n+two\n", Path(*task["artifacts"]).read_text())
        self.assertEqual((outside["error"], written["error"]), ("READ_DENIED", "WRITE_DENIED"))
        for refusal in (outside, written):
            self.assertIn(f"use {self.home.path}/worktrees/{task['sessionid']}/b.txt.", refusal["message"])
        self.assertNotIn("a copy", private["message"])


class WithCommands(WorktreeCase):
    def test_eight_sessions_change_one_file_test_it_and_return_patches_that_apply(self):
        lines = [f"value{number}=0\n" + "#\n" * 7 for number in range(8)]
        values = self.write("repo/values.sh", "".join(lines))
        total = "+".join(f"value{number}" for number in range(8))
        self.write(
            "repo/test.sh", f". ./values.sh; echo $(({total})) | tee test.log; [ $(({total})) != 0 ]\n"
        )
        self.write("repo/.gitignore", "*.log\n")
        gate = self.provider.gate(opens_at=8)
        scripts = {
            f"s{number}": [
                calls(call("edit_file", path="values.sh", old=f"{number}=0", new=f"{number}={number + 1}")),
                gate.hold(calls(call("exec_command", command=f"sh test.sh && ! ls {self.repo} 2>/dev/null"))),
                submit("done"),
            ]
            for number in range(8)
        }

        result = self.run_scripts(
            scripts, "--worktree", f"--workdir={self.repo}", "--tools=edit_file,exec_command"
        )

        if "SANDBOX_UNAVAILABLE" in result.codes("critical"):
            self.skipTest("no sandbox works here")
        self.assert_outcomes(result, dict.fromkeys(scripts))
        self.assertEqual(values.read_text(), "".join(lines))
        for number, name in enumerate(scripts):
            tested = self.provider.requests_for(name)[2].conversation.results[1]
            self.assertEqual((tested["exit_code"], tested["output"]), (0, f"{number + 1}\n"), tested)
            self.assertEqual(self.changed(result.tasks[name]), ["values.sh"])
            self.git("apply", *result.tasks[name]["artifacts"])
        self.assertEqual(subprocess.check_output(["sh", "test.sh"], cwd=self.repo), b"36\n")


@needs_a_sandbox
class RealWork(WorktreeCase):
    def test_git_works_over_one_commit_and_shows_nothing_of_the_real_history(self):
        self.write("repo/gone.txt", "SECRET\n")
        self.write("repo/.npmrc", "SECRET\n")
        self.commit()
        self.git("rm", "--quiet", "gone.txt")
        self.git("config", "remote.origin.url", "SECRET")
        self.write("repo/it's here/b.txt", "b\n")
        real, match = contents(self.repo / ".git"), self.repo / "it's here"
        commands = [
            f"""echo two >src/a.txt; echo c >>"{match}/b.txt"; git status --short; git diff src | tail -1""",
            "git log --all --format=%s; git cat-file --batch-all-objects --batch | cat - .git/config | grep -ac SECRET",
            "git commit -qam Mine && git status --short; git config core.fsmonitor 'touch sprung'",
            "chmod -R u+w $(cd .git/objects; realpath $(cat info/alternates)) 2>&- || echo closed",
        ]
        for sandbox in SANDBOXES:
            self.provider.script(calls(*map(run, commands)), submit("done"))
            flags = *self.flags, "--tools=+exec_command", f"--sandbox={sandbox}", f"--each={match}"

            (task,) = self.ok("task", "--content=Mend {path}", "--json", *flags).json["tasks"]

            outputs = [each["output"] for each in self.provider.requests[-1].conversation.results[:-1]]
            status = """ M "it's here/b.txt"\n M src/a.txt\n+two\n"""
            self.assertEqual(outputs, [status, "The files as they were copied\n0\n", "", "closed\n"], sandbox)
            self.assertEqual(self.changed(task), ["it's here/b.txt", "src/a.txt"])
        self.assertEqual(contents(self.repo / ".git"), real)

    def test_sessions_share_a_pack_only_while_the_files_are_the_same(self):
        def after_an_edit(_):
            self.write("repo/src/a.txt", "two\n")
            return submit("done")

        scripts = {"a": [], "b": [after_an_edit], "c": []}
        self.assert_outcomes(self.run_scripts(scripts, *self.flags, "--parallel=1"), dict.fromkeys(scripts))

        packs = [
            next(self.home.path.glob(f"state/worktrees/{self.home.names[it]}/copied/*/*.pack"))
            for it in "abc"
        ]
        self.assertEqual([each.stat().st_nlink for each in packs], [2, 2, 1])
        self.assertEqual(
            [(self.checkout(it) / "src/a.txt").read_text() for it in "abc"], ["one\n", "one\n", "two\n"]
        )

    def add_packages(self):
        venv.create(folder := self.repo / ".venv", symlinks=True)
        site = next(folder.glob("lib/*/site-packages"))
        self.write(site / "lib.pth", f"{self.repo}/src\n")
        self.write(site / "finder.py", f"PLACE = {str(self.repo / 'src')!r}\n")
        script = "import finder, lib\nprint(lib.WHOSE, open(finder.PLACE + '/lib.py').read().split()[-1])\n"
        self.write(folder / "bin/tool", f"#!{folder}/bin/python\n{script}").chmod(0o755)
        self.write("repo/src/lib.py", "WHOSE = 'users'\n")
        self.write("repo/node_modules/other/cli", "#!/bin/sh\necho other\n").chmod(0o755)
        for link, target in {"@our/lib": "../../src", ".bin/cli": "../other/cli"}.items():
            (self.repo / "node_modules" / link).parent.mkdir()
            (self.repo / "node_modules" / link).symlink_to(target)
        self.write("repo/.gitignore", "node_modules/\n__pycache__/\n")
        return site

    def test_shared_folders_lead_to_the_copys_code_and_cannot_be_changed(self):
        self.add_packages()
        before = contents(self.repo)
        made = [
            write("src/lib.py", "WHOSE = 'agents'\n"),
            run("tool; .venv/bin/tool; cli; cat node_modules/@our/lib/lib.py; git status --short"),
            run("exec 2>&-; echo >.venv/bin/tool || echo >node_modules/other/cli || echo closed"),
            write(".venv/bin/tool"),
            read("node_modules/other/cli"),
        ]
        for sandbox in SANDBOXES:
            flags = "--tools=+exec_command", f"--sandbox={sandbox}", "--worktree-share=.venv,node_*"
            self.provider.script(calls(*made), submit("done"))

            (task,) = self.ok("task", "--content=Go", "--json", *self.flags, *flags).json["tasks"]

            _, ran, blocked, written, seen, _ = self.provider.requests[-1].conversation.results
            self.assertEqual(
                ran["output"], "agents 'agents'\n" * 2 + "other\nWHOSE = 'agents'\n M src/lib.py\n"
            )
            self.assertEqual((blocked["output"], written["error"]), ("closed\n", "WRITE_DENIED"))
            self.assertIn("echo other", seen["content"])
            self.assertEqual(self.changed(task), ["src/lib.py"])
        self.assertEqual(contents(self.repo), before)
        outside = f"--worktree-share={(self.repo / '.venv').rename(self.root / 'outside')}"
        _, ran = self.feedback([made[0], run("tool")], *self.flags, "--tools=+exec_command", outside)
        self.assertEqual(ran["output"], "agents 'agents'\n")

    def test_the_scripts_of_each_shared_environment_run_under_its_own_python(self):
        names = "a", "b", "with space", "long" * 30
        script = "'Prints.'\nfrom __future__ import annotations\nimport sys\n"
        script += "print(sys.prefix.rpartition('/')[2], *sys.argv[1:])\n"
        for name in names:
            venv.create(folder := self.repo / "envs" / name, symlinks=True)
            self.write(folder / "bin/tool", f"#!{folder}/bin/python\n{script}").chmod(0o755)
        self.write("repo/.gitignore", "envs/\n")
        made = [run(f"'envs/{name}/bin/tool' 'x  y'") for name in names]

        ran = self.feedback(made, *self.flags, "--tools=+exec_command", "--worktree-share=envs/*")

        self.assertEqual([each["output"] for each in ran], [f"{name} x  y\n" for name in names])

    def test_a_folder_that_cannot_be_shared_fails_the_pre_check(self):
        origin = {"url": (self.repo / "src").as_uri(), "dir_info": {}}
        self.write(self.add_packages() / "lib-1.dist-info/direct_url.json", dumps(origin))
        self.write("repo/a/pyproject.toml", '[project]\nversion = "1"\nname = "Our.Lib"\n')
        self.write("outside/lib/python3/site-packages/our_lib-1.dist-info/direct_url.json", "null")
        (self.repo / "out").symlink_to(self.inbox)
        self.git("add", "out", "a")
        cases = {
            "no folder": "gone",
            "tracks": "out",
            "holds the repository": "..",
            "private": ".git",
            "-e": ".venv",
            "a copy of": "../outside",
        }
        tasks = [{"name": f"x {name}", "content": "go", "worktree_share": it} for name, it in cases.items()]
        tasks.append({"name": "x --worktree", "content": "go", "worktree_share": ".venv", "worktree": False})

        result = self.batch(tasks, *self.flags)

        self.assert_outcomes(result, dict.fromkeys((task["name"] for task in tasks), "WORKTREE_UNAVAILABLE"))
        for name, task in result.tasks.items():
            self.assertIn(name[1:], task["error"]["message"])
        self.assertEqual(self.provider.requests, [])
        self.write("repo/copied/a", "")
        self.ok("task", "--name=s", "--content=go", *self.flags)
        late = self.batchcode("task", "s", "--content=go", "--worktree-share=copied")
        self.assertIn("has its own copied", late.diagnostic("WORKTREE_UNAVAILABLE"))


class UnderLandlock(WorktreeCase):
    def setUp(self):
        if reason := missing("landlock"):
            self.skipTest(reason)
        super().setUp()
        for name in (".claude/settings.json", "src/test.pem", "denied/a"):
            self.write(f"repo/{name}", "tracked\n")
        self.git("add", ".")
        self.place = "--worktree", f"--workdir={self.repo}"
        self.flags = *self.place, "--tools=+exec_command", "--sandbox=landlock"
        self.denial = f"--deny-read-paths={dumps([str(self.repo / 'denied')])}"

    def test_commands_run_among_tracked_dot_files_and_reach_no_secret(self):
        for name in (".env", ".claude/local.json", "src/id.key", ".aws/credentials", "denied/b"):
            self.write(f"repo/{name}", "SECRET\n")
        self.write("repo/.editorconfig", "untracked\n")
        commands = [
            "cat .claude/settings.json src/test.pem .editorconfig; echo two >src/a.txt; >.git/a; >.new",
            f"exec 2>&-; grep -rh SECRET . {self.repo}; cat denied/a ../../state/worktrees/*/HEAD; echo ran",
            "mkdir denied; echo new >denied/a",
        ]

        result = self.run_scripts(
            {"a": [calls(*map(run, commands)), submit("done")]}, *self.flags, self.denial
        )

        outputs = [each["output"] for each in self.provider.requests[-1].conversation.results[:-1]]
        self.assertEqual(outputs, ["tracked\ntracked\nuntracked\n", "ran\n", ""])
        self.assert_outcomes(result, {"a": None})
        self.assertEqual(self.changed(result.tasks["a"]), [".new", "src/a.txt"])

    def test_a_path_denied_after_it_was_copied_fails_the_task_and_its_dry_run(self):
        self.ok("task", "--name=a", "--content=Go", *self.flags)
        requests = len(self.provider.requests)

        for flags in (["--dry-run"], []):
            result = self.batchcode("task", "a", "--content=Go", self.denial, *flags)
            self.assert_failed(result, "SANDBOX_UNAVAILABLE", 2)
            self.assertRegex(result.stderr, r"cannot protect \S+/worktrees/\S+/denied")
        self.assertEqual(len(self.provider.requests), requests)

    @unittest.skipIf(missing("bwrap"), "needs bwrap")
    def test_a_workdir_in_a_dot_folder_is_copied_and_writable_under_either_backend(self):
        workdir = self.write("repo/.config/app/a.txt", "untracked\n").parent
        flags = "--worktree", f"--workdir={workdir}", "--tools=+exec_command"

        for backend in ("landlock", "bwrap"):
            (told,) = self.feedback([run("cp a.txt b.txt; cat b.txt")], *flags, f"--sandbox={backend}")
            self.assertEqual(told["output"], "untracked\n", backend)

    @unittest.skipIf(missing("bwrap"), "needs bwrap")
    def test_bwrap_still_hides_them_and_every_check_knows_when_they_are_too_many_for_it(self):
        bwrap = *self.flags[:-1], "--sandbox=bwrap"
        (hidden,) = self.feedback([run("cat .claude/settings.json src/test.pem 2>&-; echo ran")], *bwrap)
        for number in range(1001):
            self.write(f"repo/keys/{number}.pem", "")
        untracked = self.ok("doctor", "--sandbox=bwrap", *self.place)
        self.git("add", ".")

        report = self.ok("doctor", "--sandbox", "--json", *self.place).json
        (shown,) = self.feedback([run("ls keys | wc -l")], *self.flags[:-1])

        self.assertEqual((hidden["output"], shown["output"]), ("ran\n", "1001\n"))
        self.assertEqual((untracked.stderr, report["chosen"]), ("", "landlock"))
        for flags in (["--dry-run"], []):
            self.assert_failed(
                self.batchcode("task", "--content=Go", *bwrap, *flags), "SANDBOX_UNAVAILABLE", 2
            )
