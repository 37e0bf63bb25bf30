"""Commands in a home that they may not write to."""

import ctypes
import os
import shutil

from support import CliTestCase
from support.embeddings import EMBEDDING_KEY, Embeddings
from support.home import write_json

READERS = (
    *("batch list", "batch show job", "batch report job", "batch wait job", "batch watch job"),
    *("session list --long", "session show a", "session export ctx a saved --overwrite"),
    *(f"session get {part} a" for part in ("info", "conf", "ctx", "request")),
    *("gconf list", "gconf get mock", "memory list ops", "memory search ops apple", "doctor --samples=1"),
    *(
        "task a --content=x --dry-run",
        "session prune --older-than=0s --dry-run",
        "completion --names=batches",
    ),
)
WRITERS = (
    *("task --content=x", "session add c", "session del all a", "session del ctx a", "batch del job"),
    *("session prune --older-than=0s", "memory del ops", "gconf set mock --top-p=0.5"),
)
PR_CAPBSET_DROP, CAP_DAC_OVERRIDE = 24, 1
LIBC = ctypes.CDLL(None)


def obey_permissions():
    if os.geteuid() == 0:
        LIBC.prctl(PR_CAPBSET_DROP, CAP_DAC_OVERRIDE, 0, 0, 0)


class ReadOnlyHome(CliTestCase):
    def setUp(self):
        super().setUp()
        self.home.select("mock", None)
        self.ok("task", "--batch=job", "--name=a", "--content=apple", "--memory=ops")

    def start(self, *args, **options):
        return super().start(*args, preexec_fn=obey_permissions, **options)

    def protect(self):
        for path in (self.home.path, *self.home.path.rglob("*")):
            self.addCleanup(path.chmod, path.stat().st_mode)
            path.chmod(path.stat().st_mode & 0o555)

    def assert_only_readable(self):
        self.protect()
        for command in READERS:
            with self.subTest(command):
                self.assertEqual(self.ok(*command.split()).codes("critical"), [])
        self.assertIn("a/answer: echo: apple\n", self.ok("batch", "show", "job").stdout)
        self.assertEqual(self.ok("self-check").codes("warning"), ["HOME_READ_ONLY"])
        for command in WRITERS:
            with self.subTest(command):
                refused = self.assert_refused("LOCAL_OPERATION_FAILED", *command.split())
                self.assertIn("is read-only", refused.stderr)

    def test_readers_read_and_writers_are_told_why_not(self):
        self.assert_only_readable()

    def test_it_needs_no_lock_files_and_no_default_profiles(self):
        for folder in ("locks", "running", "websearch"):
            shutil.rmtree(self.home.path / folder)
        for lock in list(self.home.path.glob("state/**/*lock")):
            lock.unlink()
        self.assert_only_readable()

    def test_a_search_by_meaning_uses_vectors_that_it_cannot_store(self):
        self.add_profile("vectors", url=self.serve(Embeddings()).url, api_key=EMBEDDING_KEY)
        self.ok("task", "--content=See a doctor", "--memory=ops")
        self.protect()
        found = self.ok("memory", "search", "ops", "physician", "--json", "--embedding-modelconf=vectors")
        self.assertEqual(([note["request"] for note in found.json], found.stderr), (["See a doctor"], ""))

    def test_a_pending_transaction_is_read_as_done(self):
        index = {"schema_version": 1, "names": {"b": self.home.names["a"]}}
        write_json(self.home.path / "state/index-transaction.json", {"op": "rename", "index": index})
        self.protect()
        self.assertIn("apple", self.ok("session", "show", "b").stdout)
