"""The CLI without the cost of a process, for tests that need hundreds of short commands."""

import os
import sys
import tempfile
from unittest import mock

from .case import CliTestCase
from .process import Finished


class InProcessCase(CliTestCase):
    """Commands run in this process, but for those that read stdin or call a model, or take `options`."""

    def batchcode(self, *args, stdin=None, **options):
        if stdin is not None or options or args[0] == "task" or "--rerun" in args:
            return super().batchcode(*args, stdin=stdin, **options)
        return self.in_process(*args)

    def in_process(self, *args):
        from batchcode.cli.main import main

        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            sys.stdout.flush()
            sys.stderr.flush()
            saved, folder, interval = (os.dup(1), os.dup(2)), os.getcwd(), sys.getswitchinterval()
            try:
                os.dup2(out.fileno(), 1)
                os.dup2(err.fileno(), 2)
                os.chdir(self.cwd)
                # Syncs take most of these commands' time, and only a power cut could tell that they are gone.
                with mock.patch.dict(os.environ, self.env, clear=True), mock.patch("os.fsync"):
                    status = main(list(args))
            finally:
                for descriptor, original in enumerate(saved, 1):
                    os.dup2(original, descriptor)
                    os.close(original)
                os.chdir(folder)
                sys.setswitchinterval(interval)
            out.seek(0)
            err.seek(0)
            finished = Finished(status, out.read().decode(), err.read().decode())
        self.assertNotIn("INTERNAL_ERROR", finished.stderr)
        for secret in self.secrets:
            self.assertNotIn(secret, finished.stdout + finished.stderr)
        return finished

    def session(self, *args, **options):
        """Run a `session` command that must succeed."""
        return self.ok("session", *args, **options)

    def assert_all_refused(self, prefix, cases):
        """`cases` is {code: the rest of each command, split at spaces unless it is a tuple}."""
        for code, commands in cases.items():
            for command in commands:
                with self.subTest(command):
                    rest = command.split() if isinstance(command, str) else command
                    self.assert_refused(code, *prefix.split(), *rest)
