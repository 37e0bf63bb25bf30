"""Lends a checkout the user's installed packages, so that whatever led to their code leads to the copy's.

A shared folder gets a mirror outside the checkout, where the agent cannot change it. The mirror is made of
links to the original's entries, but for the few that name the repository: editable installs, scripts and the
links of a Node workspace.
"""

import glob
import os
import re
import shlex
from collections.abc import Iterator, Sequence

from batchcode import codec, files
from batchcode.tools.path_policy import PathPolicy, open_folder, within

_PROGRAMS = ("bin", ".bin")
_IS_OPENED = re.compile(r"\.?bin|@[^/]+|lib(/(python|pypy)[^/]*(/site-packages)?)?").fullmatch
_MAY_NAME_CODE = re.compile(r"\.?bin/[^/]+|lib/[^/]+/site-packages/[^/]+\.(pth|py|egg-link)").fullmatch
_LARGEST_SCRIPT = 1 << 20
_CONFIG = "pyvenv.cfg"


class Mirrors:
    """Makes the mirrors of one checkout's shared folders, in `folder`."""

    def __init__(self, paths: PathPolicy, names: Sequence[str], folder: str) -> None:
        self._paths, self._folder = paths, folder
        self.names = [name for name in names if not os.path.isabs(name)]  # those that are in the repository
        originals = (os.path.realpath(os.path.join(paths.original, name)) for name in names)
        mirrors = (
            f"{folder}/.outside{name}" if os.path.isabs(name) else f"{folder}/{name}" for name in names
        )
        self._mirror_of = dict(zip(originals, mirrors, strict=True))
        self._moved = {**self._mirror_of, paths.original: paths.checkout}  # the deepest first
        either = b"|".join(re.escape(os.fsencode(path)) for path in self._moved)
        self._named = re.compile(rb"(?<![\w./-])(%b)(?![\w.-])" % either)

    def opened(self, paths: PathPolicy) -> PathPolicy:
        """Returns the policy with all that a command needs to use the folders."""
        interpreters = (path for original in self._mirror_of for path in _installation_of(original))
        programs = (
            f"{mirror}/{name}"
            for original, mirror in self._mirror_of.items()
            for name in _PROGRAMS
            if os.path.isdir(f"{original}/{name}")
        )
        readable = (*self._mirror_of, *self._mirror_of.values(), *interpreters)
        return paths._replace(shared=(*paths.shared, *readable), programs=tuple(programs))

    def make(self) -> None:
        files.remove_tree(self._folder)
        for original, mirror in self._mirror_of.items():
            self._fill(original, mirror, "")
            if (launcher := _launcher_of(original)) and not os.path.islink(f"{mirror}/bin"):
                script = f'#!/bin/sh\nexec {shlex.quote(mirror)}/bin/python "$@"\n'
                files.write(f"{mirror}/bin/{launcher}", os.fsencode(script))
                os.chmod(f"{mirror}/bin/{launcher}", 0o755)
        self.link()

    def link(self) -> None:
        """Puts a link to each mirror in the checkout, in place of whatever a command has put there."""
        for name in self.names:
            path, mirror = f"{self._paths.checkout}/{name}", f"{self._folder}/{name}"
            os.close(open_folder(os.path.dirname(path), create=True, private=False))
            (files.remove_tree if os.path.isdir(path) else files.remove)(path)
            os.symlink(mirror, path)

    def _fill(self, original: str, mirror: str, inner: str) -> None:
        files.make_folder(f"{mirror}/{inner}".rstrip("/"))
        for entry in list(os.scandir(f"{original}/{inner}")):
            name = inner + entry.name
            if self._paths.denies(entry.path):
                continue
            if entry.is_symlink():
                os.symlink(self._counterpart(os.path.realpath(entry.path)), f"{mirror}/{name}")
            elif entry.is_dir() and _IS_OPENED(name):
                self._fill(original, mirror, f"{name}/")
            elif entry.is_file() and (text := self._rewritten(original, name)):
                files.write(f"{mirror}/{name}", text)
                os.chmod(f"{mirror}/{name}", entry.stat().st_mode & 0o755)
            else:
                os.symlink(entry.path, f"{mirror}/{name}")

    def _counterpart(self, real: str) -> str:
        old = next((each for each in self._moved if within(real, each)), None)
        return self._moved[old] + real[len(old) :] if old else real

    def _rewritten(self, original: str, name: str) -> bytes | None:
        """Returns the mirror's version of a text file, if it differs."""
        path = f"{original}/{name}"
        if name == _CONFIG:  # a sandbox has the interpreter's real path, and not the links to it
            return os.fsencode(f"home = {_home_of(original)}\n") + re.sub(
                rb"(?m)^home *=.*\n", b"", _read(path)
            )
        if (
            not _MAY_NAME_CODE(name)
            or os.path.getsize(path) > _LARGEST_SCRIPT
            or b"\0" in (text := _read(path))
        ):
            return None
        moved = self._named.sub(lambda found: os.fsencode(self._moved[os.fsdecode(found[0])]), text)
        # By the PATH, as a first line must be short and cannot have a space in its path.
        python = _launcher_of(original).encode() or rb"\1"
        moved = re.sub(
            rb"\A#!/.*/bin/(python[0-9.]*)$", b"#!/usr/bin/env " + python, moved, flags=re.MULTILINE
        )
        return moved if moved != text else None


def _launcher_of(folder: str) -> str:
    """Returns the name by which scripts find their own environment's Python among several, or "" if it has none."""
    return f"python-{codec.digest(os.fsencode(folder))[:8]}" if os.path.exists(f"{folder}/bin/python") else ""


def _read(path: str) -> bytes:
    return files.read(path) or b""


def _home_of(venv: str) -> str:
    """Returns the real folder of the interpreter that a virtual environment was made from."""
    interpreter = os.path.realpath(f"{venv}/bin/python")
    if within(interpreter, venv) and (home := re.search(rb"(?m)^home *= *(.+)", _read(f"{venv}/{_CONFIG}"))):
        return os.path.realpath(os.fsdecode(home[1]))  # it has a copy of that
    return os.path.dirname(interpreter)


def _installation_of(venv: str) -> Iterator[str]:
    """Yields the folders of a virtual environment's Python, which pyenv, uv and conda keep outside /usr."""
    if os.path.isfile(f"{venv}/{_CONFIG}"):
        home = _home_of(venv)
        for landmark in glob.glob(f"{glob.escape(os.path.dirname(home))}/lib*/*/os.py"):
            yield from (home, os.path.realpath(f"{landmark}/../.."))
