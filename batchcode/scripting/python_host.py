"""Runs a Python script in this process."""

import os
import sys
import traceback
import types
from collections.abc import Iterator
from contextlib import contextmanager

from batchcode.failure import Failure
from batchcode.scripting.script_api import Script, ScriptApi


class Prints:
    """Sends standard output to stderr while a script has control, also for the programs that it starts."""

    _saved: int | None = None

    def divert(self) -> None:
        self._saved = os.dup(1)
        os.dup2(2, 1)
        self._stream, sys.stdout = sys.stdout, sys.stderr  # which is not held back until a buffer fills

    def restore(self) -> None:
        if self._saved is not None:
            sys.stdout = self._stream
            sys.stdout.flush()
            os.dup2(self._saved, 1)
            os.close(self._saved)
            self._saved = None

    @contextmanager
    def restored(self) -> Iterator[None]:
        self.restore()
        try:
            yield
        finally:
            self.divert()


def _place(error: BaseException, script: Script) -> str:
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}:{error.lineno}"
    folder = os.path.dirname(script.path) + "/"
    frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename.startswith(folder)]
    ours = os.path.dirname(os.path.dirname(__file__)) + "/"
    frames = [
        each for each in frames if not (each.filename.startswith(ours) or "site-packages" in each.filename)
    ]
    return f"{frames[-1].filename}:{frames[-1].lineno}" if frames else ""


def _make_importable(folder: str) -> None:
    """Adds the folder after the standard library, so that its email.py cannot shadow a module of ours."""
    library = os.path.dirname(os.__file__)
    standard = [at for at, entry in enumerate(sys.path) if entry == library or entry.endswith("lib-dynload")]
    sys.path.insert(max(standard, default=len(sys.path)) + 1, folder)


def run_python(script: Script, api: ScriptApi, prints: Prints) -> None:
    with open(script.path, "rb") as file:
        source = file.read()
    module = sys.modules["batch_script"] = types.ModuleType("batch_script")
    module.__file__ = script.path
    _make_importable(os.path.dirname(script.path))
    sys.argv = [script.path, *script.args]
    caching, sys.dont_write_bytecode = sys.dont_write_bytecode, True  # nothing is left beside the script
    prints.divert()
    try:
        exec(compile(source, script.path, "exec", dont_inherit=True), vars(module))
        if not callable(main := getattr(module, "main", None)):
            raise Failure("SCRIPT_ERROR", "It defines no main(batch).")
        if isinstance(pending := main(api), types.CoroutineType):
            import asyncio

            asyncio.run(pending)
    except Failure as failure:
        raise script.failure(f"Error: {failure.cause}", _place(failure, script), failure.next_step) from None
    except SystemExit as stop:
        if stop.code not in (None, 0):
            raise script.failure(f"It exited with {stop.code}.", _place(stop, script)) from None
    except Exception as error:
        said = error.msg if isinstance(error, SyntaxError) else error
        raise script.failure(f"{type(error).__name__}: {said}", _place(error, script)) from None
    finally:
        prints.restore()
        sys.dont_write_bytecode = caching
