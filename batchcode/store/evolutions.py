"""Reads and writes the folder of one prompt's evolution, under its lock."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from batchcode import codec, files
from batchcode.failure import Failure, did_you_mean
from batchcode.home import Home

STATE, ROWS, PREVIOUS = "state.json", "rows.json", "previous"
_LONGEST_NAME = 60


class EvolutionFolder(NamedTuple):
    """Gives access to the files and the lock of one evolution."""

    home: Home
    name: str

    @classmethod
    def named(cls, home: Home, name: str) -> "EvolutionFolder":
        is_plain = (
            isinstance(name, str) and name[:1].isalnum() and all(it.isalnum() or it in "._-" for it in name)
        )
        if not is_plain or len(name) > _LONGEST_NAME:
            hint = f"Give --name with up to {_LONGEST_NAME} letters, digits, '.', '_' and '-'."
            raise Failure(
                "INVALID_NAME", f"{codec.shorten(ascii(name), 120)} cannot name an evolution.", hint
            )
        return cls(home, name)

    @classmethod
    def find(cls, home: Home, name: str | None) -> "EvolutionFolder":
        """Without a name, it finds the one that has changed last."""
        listed = (cls(home, each) for each in files.list_folder(home.path("state", "evolutions")))
        known = sorted(filter(cls.exists, listed), key=lambda each: files.modified(each.path(STATE)))
        if found := [each for each in known if name in (None, each.name)]:
            return found[-1]
        names = [each.name for each in known]
        hint = f"{did_you_mean(str(name), names)}There are: {', '.join(names[-20:])}."
        cause = f"There is no evolution{'' if name is None else ' ' + codec.shorten(str(name), 120)}."
        raise Failure("NOT_FOUND", cause, hint if names else "`batchcode evolve run` starts one.")

    def path(self, name: str = "") -> str:
        return self.home.path("state", "evolutions", self.name, name)

    def exists(self) -> bool:
        return os.path.lexists(self.path(STATE))

    def is_live(self) -> bool:
        return files.is_locked(self.path("lock"))

    @contextmanager
    def locked(self) -> Iterator[None]:
        if (lock := files.lock(self.path("lock"), wait=False)) is None:
            hint = f"`batchcode evolve status {self.name}` shows how far it is."
            raise Failure("BUSY", f"The evolution {self.name} is running.", hint)
        try:
            yield
        finally:
            files.unlock(lock)

    def read(self, name: str) -> bytes:
        return files.read(self.path(name)) or b""

    def write(self, name: str, data: bytes) -> None:
        parents = [self.home.path("state"), self.home.path("state", "evolutions")]
        files.replace_all([(self.path(name), data)], parents)

    def damaged(self, name: str) -> Failure:
        hint = "Restore it, or start again under another --name, which reuses the answers that rows have had."
        return Failure("EVOLUTION_CORRUPT", f"{self.path(name)} is damaged or from a later version.", hint)
