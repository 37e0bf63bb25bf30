"""Opens the home under the lifecycle lock, which commands share and an install holds exclusively."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from batchcode import files
from batchcode.failure import Failure, as_failure
from batchcode.home import Home, locate
from batchcode.settings.shipped import create_default_profiles
from batchcode.store.sessions import Store


@contextmanager
def opened_home(*, alone: bool = False) -> Iterator[Home]:
    home = locate()
    lenient = not alone and os.path.isdir(home.root)
    lock = files.lock(home.lock("lifecycle"), shared=not alone, wait=False, lenient=lenient)
    if lock is None:
        other = "A batchcode command" if alone else "An install or uninstall"
        raise Failure("BUSY", f"{other} is running in {home.root}.", "Try again when it has finished.")
    try:
        files.attempt(lambda: create_default_profiles(home), files.UNWRITABLE if lenient else ())
        yield home
    except OSError as error:
        if error.errno not in files.READ_ONLY or os.access(home.root, os.W_OK):
            raise
        cause = f"{as_failure(error).cause} The home {home.root} is read-only."
        hint = "Make it writable, or set BATCHCODE_HOME to a writable copy."
        raise Failure("LOCAL_OPERATION_FAILED", cause, hint) from None
    finally:
        files.unlock(lock)


@contextmanager
def opened_store(*, lenient: bool = False) -> Iterator[Store]:
    with opened_home() as home, Store.open(home, lenient=lenient) as store:
        yield store
