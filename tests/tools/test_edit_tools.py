"""Choosing tools, search_files, edit_file and write_roots."""

import json
import os
import random
import unittest
from types import SimpleNamespace
from unittest import mock

from support import MODEL_KEY, CliTestCase, call, calls, submit

from batchcode.deadline import Deadline
from batchcode.settings.table import Settings
from batchcode.settings.tools import DEFAULT, ToolChoice
from batchcode.tools import search
from batchcode.tools.edit import replaced
from batchcode.tools.path_policy import PathPolicy
from batchcode.tools.refusal import Refusal
from batchcode.tools.search_child import glob_matches

TOOLS = "--tools=+search_files,+edit_file"
RUNAWAY = "(a+)+$"


def find(pattern, **arguments):
    return call("search_files", pattern=pattern, **arguments)


def edit(path, old="old", new="new"):
    return call("edit_file", path=str(path), old=old, new=new)


def write(path, content="new"):
    return call("write_file", path=str(path), content=content)


def places(page):
    return [f"{match['path']}:{match['line']}" for match in page["matches"]]


def errors(feedback):
    return [each.get("error") for each in feedback]


class Choosing(CliTestCase):
    def test_the_model_is_offered_what_was_chosen_and_can_call_nothing_else(self):
        offered = {
            "none": set(),
            ",": set(),
            "-submit_answer": set(DEFAULT),
            "+edit_file, -write_file": {*DEFAULT, "edit_file"} - {"write_file"},
            "search_files,+read_file": {"search_files", "read_file"},
        }
        tasks = [{"name": f"t{tools}", "content": f"t{tools}", "tools": tools} for tools in offered]
        tasks += [{"name": bad, "content": "x", "tools": [bad]} for bad in ("edit_fil", "+-read_file", "+")]
        tasks.append({"name": "web", "content": "x", "tools": "+fetch_url", "websearch": "none"})
        self.provider.script_for("tnone", calls(write("a.txt")), submit("done"))

        result = self.batch(tasks)

        refused = dict.fromkeys(("edit_fil", "+-read_file", "+", "web"), "TOOL_UNAVAILABLE")
        self.assert_outcomes(result, {**{f"t{tools}": None for tools in offered}, **refused})
        self.assertIn("Did you mean edit_file?", result.stderr)
        self.assertEqual(self.provider.requests_for("x"), [])
        for tools, names in offered.items():
            request = self.provider.requests_for(f"t{tools}")[0]
            self.assertEqual(set(request.conversation.tools), {"submit_answer", *names}, tools)
        self.assertEqual(
            self.provider.requests_for("tnone")[1].conversation.results[0]["error"], "INVALID_TOOL"
        )


class PureParts(unittest.TestCase):
    def test_a_server_stands_for_its_tools(self):
        cases = {
            None: (True, True),
            "-db__drop": (True, False),
            "-db,+db__get": (True, False),
            "db": (True, True),
            "read_file": (False, False),
        }
        for value, taken in cases.items():
            choice = ToolChoice.of(value, ["db"])
            self.assertEqual((choice.takes("db", "db__get"), choice.takes("db", "db__drop")), taken, value)
            self.assertEqual(choice.uses("db"), any(taken), value)
        self.assertEqual(ToolChoice.of("other__get,db__get,-read_file", ["db"]).others, ["other__get"])

    def test_globs(self):
        for glob in ("*.c", "a/**", "**/b/*.c", "./a/*/x.?", "{a,z}/**/*.{h,c}", "a/b/**/x.c"):
            self.assertTrue(glob_matches(glob, "a/b/x.c"), glob)
        for glob in ("a/*.c", "b/*.c", "*.C", "a", "a/b/x.c/**", "{"):
            self.assertFalse(glob_matches(glob, "a/b/x.c"), glob)

    def test_an_edit_is_made_only_if_unique_and_means_the_same_with_either_line_end(self):
        def outcome(*texts):
            try:
                return replaced(*texts)[0]
            except Refusal as refusal:
                return refusal.code

        rng = random.Random(11)
        for _ in range(2000):
            text, old, new = (
                "".join(rng.choices("ab\n", k=rng.randint(*k))) for k in ((0, 9), (1, 3), (0, 3))
            )
            text += "\n"
            count = sum(text.startswith(old, at) for at in range(len(text)))
            expected = ("NO_MATCH", text.replace(old, new), "AMBIGUOUS_MATCH")[min(count, 2)]
            self.assertEqual(outcome(text, old, new), expected)
            self.assertEqual(outcome(text.replace("\n", "\r\n"), old, new), expected.replace("\n", "\r\n"))
        self.assertEqual(outcome("a\r\nb\nc\r\n", "a\nb", "x\ny"), "x\r\ny\nc\r\n")


class Searching(CliTestCase):
    def test_matches_are_numbered_paged_and_only_from_what_may_be_read(self):
        for name in ("b/c.py", "报告.md", ".env", ".git/a", "a.pem", "denied/a.py"):
            self.write(f"cwd/{name}", "hit\n")
        self.write("cwd/a.py", "miss\x0c\r\nhit\r\nHIT\r\n")
        self.write("cwd/long.txt", "x" * 9000 + "needle" + "x" * 9000)
        self.write("cwd/binary", b"hit\n\0")
        self.write("cwd/latin", b"hit\n\xe9")
        (self.cwd / "link.py").symlink_to(self.write("outside/a.py", "hit\n"))
        (self.cwd / "folder").symlink_to(self.root / "outside")
        os.mkfifo(self.cwd / "pipe")
        made = [
            find("^hit$"),
            find("^hit$", offset=2),
            find("(?i)hit", glob="a.py"),
            find("i", path="b/c.py"),
        ]
        made += [
            find("needle"),
            find("("),
            find("a", path="folder"),
            find("a", path="gone"),
            find("a", offset=-1),
        ]
        denied = f'--deny-read-paths=["{self.cwd}/denied"]'

        first, second, named, single, long, *failed = self.feedback(
            made, TOOLS, "--workdir=.", "--max-directory-entries=2", denied
        )

        self.assertEqual(first["matches"][0], {"path": "a.py", "line": 2, "text": "hit"})
        self.assertEqual(places(first) + places(second), ["a.py:2", "b/c.py:1", "报告.md:1"])
        self.assertEqual((first["next_offset"], first["truncated"], second["truncated"]), (2, True, False))
        self.assertEqual((places(named), places(single)), (["a.py:2", "a.py:3"], ["b/c.py:1"]))
        self.assertRegex(long["matches"][0]["text"], "^…x{100}needlex{194}…$")
        self.assertEqual(second["skipped"], 1)
        self.assertEqual(
            errors(failed), ["INVALID_ARGUMENT", "READ_DENIED", "FILE_NOT_FOUND", "INVALID_ARGUMENT"]
        )

    def test_a_runaway_pattern_ends_with_its_task_and_a_small_page_keeps_its_offset(self):
        self.write("cwd/a.txt", "a" * 60 + "b\n" + "c\n" * 50)
        scripts = {"slow": [calls(find(RUNAWAY))], "paged": [calls(find("c")), submit("done")]}
        settings = {"slow": {"task_timeout_seconds": 1}, "paged": {"max_tool_result_chars": 500}}

        result = self.run_scripts(scripts, TOOLS, "--workdir=.", settings=settings)

        self.assert_outcomes(result, {"slow": "TASK_TIMEOUT", "paged": None})
        page = self.provider.requests_for("paged")[1].conversation.results[0]
        self.assertEqual((page["next_offset"], page["truncated"]), (len(page["matches"]), True))

    def test_a_search_has_its_own_time_limit(self):
        self.write("cwd/a.txt", "a" * 60 + "b\n")
        context = SimpleNamespace(
            effective=SimpleNamespace(settings=Settings({})),
            paths=PathPolicy(str(self.cwd), (str(self.cwd),), ()),
            deadline=Deadline(60),
        )

        with mock.patch.object(search, "SECONDS", 0.1), self.assertRaises(Refusal) as caught:
            search.SEARCH_FILES.run(context, {"pattern": RUNAWAY})

        self.assertEqual(caught.exception.code, "SEARCH_TIMEOUT")


class Changing(CliTestCase):
    def roots(self, *paths):
        return f"--write-roots={json.dumps(list(map(str, paths)))}"

    def test_without_write_roots_only_the_workspace_changes_and_it_is_read_back_by_name(self):
        workspace, theirs = self.home.add_session("a").workspace, self.write("cwd/theirs.txt", "old")
        made = [write("o.txt", "old"), edit("o.txt"), edit(workspace / "o.txt", "new", "newer")]
        made += [call("read_file", path="o.txt"), edit("theirs.txt"), edit(theirs), write(workspace / "b")]

        with_workdir = self.feedback(made, "a", TOOLS, "--workdir=.")
        back, dot = self.feedback([call("read_file", path="./o.txt"), find("a")], "a", "--unset=workdir")[-2:]

        self.assertEqual(errors(with_workdir), [None] * 4 + ["WRITE_DENIED"] * 3)
        self.assertEqual((with_workdir[3]["content"], back["content"]), ("newer", "newer"))
        self.assertEqual((dot["error"], theirs.read_text()), ("READ_DENIED", "old"))

    def test_files_in_a_write_root_change_in_place_and_keep_their_mode_and_line_ends(self):
        workspace, source = self.home.add_session("a").workspace, self.cwd / "src"
        script = self.write("cwd/src/run.sh", "\ufeffone\r\ntwo\r\ntwo\r\n")
        script.chmod(0o751)
        self.write("cwd/src/latin", b"old\xe9")
        self.write("cwd/src/big", "old" + "x" * 100)
        (source / "link").symlink_to("run.sh")
        cases = [
            (None, edit("src/link", "one\ntwo", "1\n2")),
            (None, write("./src/deep/a.txt")),
            (None, write("notes.md")),
            ("AMBIGUOUS_MATCH", edit(script, "\n", "")),
            ("NO_MATCH", edit(script)),
            ("INVALID_ARGUMENT", edit(script, "")),
            ("WRITE_TOO_LARGE", edit(script, "1", "x" * 100)),
            ("WRITE_TOO_LARGE", edit("src/big")),
            ("UNSUPPORTED_FILE", edit("src/latin")),
            ("FILE_NOT_FOUND", edit("src/gone/a")),
            ("IS_A_DIRECTORY", edit("src/deep")),
        ]
        flags = "a", TOOLS, "--workdir=.", self.roots(source), "--max-write-bytes=100"

        feedback = self.feedback([made for _, made in cases], *flags, umask=0o022)

        self.assertEqual(errors(feedback), [code for code, _ in cases])
        self.assertEqual(script.read_bytes(), "\ufeff1\r\n2\r\ntwo\r\n".encode())
        written = [script, source / "deep/a.txt", workspace / "notes.md"]
        self.assertEqual([path.stat().st_mode & 0o777 for path in written], [0o751, 0o644, 0o600])
        self.assertEqual(self.home.session("a").audits[0]["artifacts"], list(map(str, written)))

    def test_keys_state_git_and_what_is_unreadable_never_open(self):
        names = (".git/config", "a/.GIT/hook", ".env", "a.pem", "denied/a", "../outside/a")
        kept = [self.write(f"cwd/{name}", "old") for name in names]
        profile = self.home.path / "model/mock.txt"
        links = {"to-git": ".git", "to-key": profile, "out": "../outside", "dangling": "../outside/new"}
        for name, target in links.items():
            (self.cwd / name).symlink_to(target)
        (self.cwd / "hard").hardlink_to(kept[0])
        paths = [*names, "to-git/config", "to-key", "out/a", "dangling", "new/.git/x", "folder/", profile]
        paths += [
            self.home.path / name for name in ("config.json", "state/a", "worktrees/a", "Model/mock.txt")
        ]
        made = [tool(path) for path in paths for tool in (write, edit)]
        roots = self.roots(self.cwd, self.cwd / ".git", self.home.path, "model")

        *refused, hard = self.feedback(
            [*made, edit("hard")], TOOLS, "--workdir=.", roots, f'--deny-read-paths=["{self.cwd}/denied"]'
        )

        self.assertEqual(errors(refused), ["WRITE_DENIED"] * len(made))
        self.assertEqual((hard["bytes"], {path.read_text() for path in kept}), (3, {"old"}))
        self.assertEqual(self.home.profile("mock")["api_key"], MODEL_KEY)

    def test_parallel_sessions_lose_no_edit_of_one_file(self):
        words = [[f"<{session}.{step}>" for step in range(12)] for session in range(8)]
        shared = self.write("cwd/shared.txt", "\n".join(map("".join, words)))
        expected, gate = shared.read_text().replace("<", "(done "), self.provider.gate(opens_at=8)
        scripts = {
            f"s{number}": [
                gate.hold(calls(*(edit(shared, word, word.replace("<", "(done ")) for word in own))),
                submit("done"),
            ]
            for number, own in enumerate(words)
        }

        self.assert_outcomes(self.run_scripts(scripts, TOOLS, self.roots(self.cwd)), dict.fromkeys(scripts))

        self.assertEqual(shared.read_text(), expected)
