"""Creates a command's temporary folder on the host, and prepares the reaper that supervises the command."""

import marshal
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from batchcode.tools.sandbox.process import Launch
from batchcode.tools.sandbox.reaper import ReaperConfig

_START = "import sys; sys.path.append(sys.argv[1]); import batchcode.tools.sandbox.reaper as w; w.main(sys.argv[2])"


class Scratch:
    """A Scratch is the temporary folder that holds one command's HOME and TMPDIR."""

    def __init__(self, folder: str) -> None:
        self.folder, self.home, self.temporary = folder, f"{folder}/home", f"{folder}/tmp"
        os.mkdir(self.home)
        os.mkdir(self.temporary)

    def launch(self, config: ReaperConfig, environment: Mapping[str, str]) -> Launch:
        with open(f"{self.folder}/orders", "wb") as file:
            marshal.dump(tuple(config), file)
        library = os.path.abspath(__file__).rsplit("/", __name__.count(".") + 1)[0]
        argv = [sys.executable, "-I", "-S", "-c", _START, library, self.folder]
        return Launch(argv, environment, supervised=True)


@contextmanager
def new_scratch() -> Iterator[Scratch]:
    folder = os.path.realpath(tempfile.mkdtemp(prefix=".batchcode-"))  # the dot hides it from other agents
    try:
        yield Scratch(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)  # in case the reaper never started
