"""The manual through `help`, and completion in real shells."""

import os
import pty
import re
import select
import shlex
import shutil
import sys
import unittest

from support import PATIENCE, REPO, CliTestCase

MANUAL = REPO / "batchcode" / "manual"


class Help(CliTestCase):
    def test_the_list_has_every_page_with_its_heading(self):
        listing = self.ok("help").stdout
        for page in MANUAL.glob("*.md"):
            heading = re.search("# (.*)", page.read_text(encoding="utf-8"))[1]
            self.assertRegex(listing, rf"(?m)^  {page.stem} +{re.escape(heading)}$")

    def test_the_agents_page_is_short_and_is_also_a_skill(self):
        page = self.ok("help", "agents").stdout
        self.assertEqual(page, (MANUAL / "agents.md").read_text(encoding="utf-8"))
        self.assertLessEqual(len(page), 4000)
        skill = self.ok("help", "agents", "--skill").stdout
        self.assertRegex(skill, rf"\A---\nname: batchcode\ndescription: [^\n:]+\n---\n\n{re.escape(page)}\Z")

    def test_settings_need_no_checkout_and_no_home(self):
        shutil.copytree(REPO / "batchcode", self.root / "site" / "batchcode")
        env = {"PYTHONPATH": str(self.root / "site"), "BATCHCODE_HOME": str(self.root / "none")}
        text = self.ok("help", "settings", env=env).stdout
        self.assertIn("| `http_retries` | `4` |", text)
        self.assertIn("| `extract_url` |", text)
        self.assertEqual(self.ok("completion", "--names=sessions", env=env).stdout, "")
        self.assertFalse((self.root / "none").exists())

    def test_other_topics_are_refused_with_a_suggestion(self):
        self.assertIn("mean agents?", self.assert_refused("INVALID_ARGUMENT", "help", "agent").stderr)
        self.assert_refused("INVALID_ARGUMENT", "help", "../../README")
        self.assert_refused("INVALID_ARGUMENT", "help", "tasks", "--skill")
        self.assertIn("Usage: batchcode help", self.ok("help", "help").stdout)


# What is typed before Tab, and the last word that the command then gets.
COMPLETIONS = {
    "ses": "session",
    "session evt ed": "edit",
    "task rer": "rerun",
    "task --tasks-s": "--tasks-stdin",
    "task --granul\tf": "--granularity=fine",
    "task --granularity co": "coarse",
    "task --name x --json pil": "pilot",
    "task --content=pil": "--content=pil",
    "task --modelconf=deep": "--modelconf=deepseek-flash",
    "task --attach=not": "--attach=notes.txt",
    "session fork al\ttw": "two words $(touch ran)",
    "session show run:": "run:1",
    "gconf get --search ta": "tavily",
    "help trou": "troubleshooting",
}


class Completion(CliTestCase):
    def setUp(self):
        super().setUp()
        for name in ("pilot", "two words $(touch ran)", "run:1"):
            self.home.add_session(name)
        self.write("cwd/notes.txt", "")
        real = f'[ "$1" = completion ] && exec {shlex.quote(sys.executable)} -S -m batchcode "$@"'
        shim = f'#!/bin/sh\n{real}\nfor last; do :; done\necho "GOT<$last>"\n'
        self.write("bin/batchcode", shim).chmod(0o755)
        self.env.update(PATH=f"{self.root}/bin:{self.env['PATH']}", TERM="dumb")

    def type_into(self, shell, setup):
        ours, theirs = pty.openpty()
        self.addCleanup(os.close, ours)
        self.start(command=shell, stdin=theirs, stdout=theirs, stderr=theirs)
        os.close(theirs)

        def enter(line):
            os.write(ours, f"{line}\n".encode())
            screen = b""
            while not (got := re.search(rb"GOT<(.*)>.*READY", screen, re.DOTALL)):
                self.assertTrue(select.select([ours], [], [], PATIENCE / 2)[0], screen)
                screen += os.read(ours, 65536)
            return got[1].decode()

        enter(f"{setup}; PS1=REA''DY; batchcode ready")
        self.assertEqual({typed: enter(f"batchcode {typed}\t") for typed in COMPLETIONS}, COMPLETIONS)
        self.assertFalse((self.cwd / "ran").exists())

    def test_bash(self):
        self.type_into(("bash", "--norc", "-i"), 'eval "$(batchcode completion bash)"')

    @unittest.skipUnless(shutil.which("zsh"), "needs zsh")
    def test_zsh(self):
        setup = 'autoload compinit; compinit -uD; eval "$(batchcode completion zsh)"'
        self.type_into(("zsh", "-f", "-i"), setup)

    @unittest.skipUnless(shutil.which("fish"), "needs fish")
    def test_fish(self):
        lines = [typed.replace("l\tf", "larity=f").replace("\t", "l ") for typed in COMPLETIONS]
        script = "batchcode completion fish | source; for line in $argv; echo (complete -C $line); end"
        result = self.ok(*(f"batchcode {line}" for line in lines), command=("fish", "-N", "-c", script))
        expected = ["" if word == "--content=pil" else word for word in COMPLETIONS.values()]
        self.assertEqual([line.partition("\t")[0] for line in result.stdout.splitlines()], expected, result)
