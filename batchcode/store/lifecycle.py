"""Opens the home under the lifecycle lock, which commands share and an install holds exclusively."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from batchcode import files
from batchcode.failure import Failure
from batchcode.home import Home, locate
from batchcode.settings.shipped import create_default_profiles
from batchcode.store.sessions import Store


@contextmanager
def opened_home(*, alone: bool = False) -> Iterator[Home]:
    home = locate()
    lock = files.lock(home.lock("lifecycle"), shared=not alone, wait=False)
    if lock is None:
        other = "A batchcode command" if alone else "An install or uninstall"
        raise Failure("BUSY", f"{other} is running in {home.root}.", "Try again when it has finished.")
    try:
        create_default_profiles(home)
        yield home
    finally:
        os.close(lock)


@contextmanager
def opened_store() -> Iterator[Store]:
    with opened_home() as home, Store.open(home) as store:
        yield store
