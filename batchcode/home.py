"""Locates the home, the folder that holds batchcode's profiles, sessions and other data."""

import os
from typing import NamedTuple


class Home(NamedTuple):
    """A Home builds the paths inside batchcode's data folder."""

    root: str

    def path(self, *parts: str) -> str:
        return "/".join((self.root, *parts))

    def lock(self, name: str) -> str:
        return f"{self.root}/locks/{name}.lock"

    def has_notes(self) -> bool:
        """Says whether memory was ever used here, so that its code need not be loaded otherwise."""
        return os.path.lexists(self.path("state", "memory"))

    def workspace(self, session_id: str) -> str:
        return f"{self.root}/sub_workspace/{session_id}"

    def resolve(self, path: str) -> str:
        """Returns the real path for a setting. Relative paths start at the home, not the current folder."""
        if path.isidentifier() and not os.path.islink(self.path(path)):
            return self.path(path)  # the root is a real path already
        return os.path.realpath(os.path.join(self.root, os.path.expanduser(path)))


def checkout() -> str | None:
    """Returns the clone or unzipped release that this code runs from, or None after a pip install."""
    folder = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
    marks = ("pyproject.toml", "startup/selection.default.json")
    return folder if all(os.path.exists(f"{folder}/{mark}") for mark in marks) else None


def locate() -> Home:
    data = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    root = os.environ.get("BATCHCODE_HOME") or checkout() or f"{data}/batchcode"
    return Home(os.path.realpath(os.path.expanduser(root)))
