"""The base class of tests that call the package's rooms directly, against the same loopback provider."""

import os
from unittest import mock

from batchcode.api.attachments import AttachmentReader
from batchcode.api.start import start
from batchcode.home import Home
from batchcode.settings.profiles import Change
from batchcode.tasks.options import Options
from batchcode.tasks.parse import TaskParser
from batchcode.tasks.stage import Stage

from .case import CliTestCase
from .server import PATIENCE


def stage_of(*records, **fields):
    """A stage of these batch objects. A text is a task with that name and content, which ends at its answer."""
    parser = TaskParser(Change({"stop_on_submit": True}), AttachmentReader().read)
    objects = [{"name": each, "content": each} if isinstance(each, str) else each for each in records]
    return Stage(parser.tasks(objects), **fields)


class EngineCase(CliTestCase):
    """`data` is the test's home as the package knows it."""

    def setUp(self):
        super().setUp()
        self.data = Home(str(self.home.path))
        self.patch(mock.patch.dict(os.environ, self.env, clear=True))

    def patch(self, patcher):
        self.addCleanup(patcher.stop)
        return patcher.start()

    def begin(self, *records, **options):
        """Start a batch, which is cancelled after the test if it still runs."""
        handle = start(self.data, [stage_of(*records)], Options(**options))
        self.addCleanup(handle.wait, PATIENCE)
        self.addCleanup(handle.cancel)
        return handle

    def outcome(self, handle):
        self.assertTrue(handle.wait(PATIENCE), "the batch hangs")
        return handle.outcome()

    def fates(self, handle):
        """Each result's error code by its name, or its status if it has none."""
        return {
            each.name: each.error.code if each.error else each.status for each in self.outcome(handle).results
        }
