"""A git repository for tests of worktrees, and of what is done in them."""

import os
import shutil
import subprocess
import unittest

from .case import CliTestCase
from .sandboxes import missing
from .steps import call

SANDBOXES = [backend for backend in ("bwrap", "landlock") if not missing(backend)]
needs_a_sandbox = unittest.skipUnless(SANDBOXES, "no sandbox works here")
FLAGS = ("--worktree", "--tools=+search_files,+edit_file")


def write(path, content="new\n"):
    return call("write_file", path=str(path), content=content)


def read(path):
    return call("read_file", path=str(path))


def run(command):
    return call("exec_command", command=command)


def contents(top, skipped=(".git",)):
    """{path: a link's target, or a file's bytes and whether it is executable}"""
    found = {}
    for path in top.rglob("*"):
        name = path.relative_to(top)
        if set(skipped) & set(name.parts):
            continue
        if path.is_symlink():
            found[str(name)] = os.readlink(path)
        elif path.is_file():
            found[str(name)] = path.read_bytes(), bool(path.stat().st_mode & 0o100)
    return found


@unittest.skipUnless(shutil.which("git"), "needs git")
class WorktreeCase(CliTestCase):
    def setUp(self):
        super().setUp()
        self.repo = self.root / "repo"
        self.write("repo/src/a.txt", "one\n")
        self.git("init", "-q", "--template=")
        self.git("add", ".")  # with no commit yet
        self.flags = (*FLAGS, f"--workdir={self.repo}")

    def git(self, *args, folder=None):
        done = subprocess.run(
            ["git", *map(str, args)], cwd=folder or self.repo, env=self.env, capture_output=True, check=False
        )
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout.decode()

    def commit(self):
        self.write("user/.gitconfig", "[user]\nname = A\nemail = a@example.com\n")
        self.git("add", "--all")
        self.git("commit", "--quiet", "--message=Earlier work")

    def checkout(self, name):
        return self.home.path / "worktrees" / self.home.names[name]

    def changed(self, task):
        (patch,) = task["artifacts"]
        return [line.split("\t")[2] for line in self.git("apply", "--numstat", patch).splitlines()]

    def turn(self, name, steps, *flags):
        self.provider.script(*steps)
        return self.batchcode("task", name, "--json", *flags).tasks[name]
