"""Install and uninstall, each with the home to itself."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from batchcode import files
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.maintenance.installation import Installation
from batchcode.maintenance.tidy import Tidied, tidy
from batchcode.store.lifecycle import opened_home


class Installed(NamedTuple):
    command: str
    home: Home
    tidied: Tidied


@contextmanager
def _alone(installation: Installation) -> Iterator[Home]:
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
    with _alone(installation) as home:
        installation.build()
        tidied = tidy(home)
        if link:
            installation.register(link)
    return Installed(link or installation.launcher, home, tidied)


def uninstall(installation: Installation) -> list[str]:
    """Returns what it removed."""
    with _alone(installation):
        return installation.remove()
