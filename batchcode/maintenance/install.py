"""Installs and uninstalls batchcode while holding a lock that keeps other commands out."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from batchcode import files
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.maintenance.cleanup import CleanupResult, clean_home
from batchcode.maintenance.installation import Installation
from batchcode.store.lifecycle import opened_home


class Installed(NamedTuple):
    """Installed reports the path of the new command, its home and what was cleaned up there."""

    command: str
    home: Home
    cleanup: CleanupResult


@contextmanager
def _exclusive_home(installation: Installation) -> Iterator[Home]:
    with opened_home(alone=True) as home, ExitStack() as held:
        # BATCHCODE_HOME may be set in this shell only, while another runs commands in the checkout's own home.
        own = Home(installation.root).lock("lifecycle")
        if home.root != installation.root and os.path.exists(own):
            lock = files.lock(own, wait=False)
            if lock is None:
                cause = f"A batchcode command is running in {installation.root}."
                raise Failure("BUSY", cause, "Try again when it has finished.")
            held.callback(files.unlock, lock)
        yield home


def install(installation: Installation, *, local: bool) -> Installed:
    installation.require_venv_free()
    link = None if local else installation.choose_link()
    with _exclusive_home(installation) as home:
        installation.build()
        cleanup = clean_home(home)
        if link:
            installation.register(link)
    return Installed(link or installation.launcher, home, cleanup)


def uninstall(installation: Installation) -> list[str]:
    """Removes the installation and returns the paths that it removed."""
    with _exclusive_home(installation):
        return installation.remove()
