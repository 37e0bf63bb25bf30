"""Manages what install.sh creates: a private .venv, a launcher in it, and a link to that on PATH."""

import compileall
import glob
import os
import shlex
import sys
import tempfile
import venv
from typing import NamedTuple

from batchcode import files
from batchcode.failure import Failure

_LAUNCHER = "/.venv/bin/batchcode"
_MARKER = "batchcode-links"  # says that the .venv is ours, and lists the links made to it
_STOCK_PACKAGES = ("pip", "setuptools", "pkg_resources", "_distutils_hack", "distutils", "__pycache__")
# -I keeps the current folder and PYTHONPATH off sys.path, -S skips importing site, and the checkout comes
# last, so that nothing in it can shadow the standard library.
_SCRIPT = """\
#!/bin/sh
# Written by install.sh. Run that again after moving this folder or replacing Python.
exec {python} -ISc 'import sys; sys.path.append(sys.argv.pop(1)); from batchcode.cli.main import run; run()' \\
    {root} "$@"
"""


def link_folders() -> tuple[str, str]:
    return "/usr/local/bin", os.path.expanduser("~/.local/bin")


def _is_writable(folder: str) -> bool:
    """Tries a write in the folder, or its nearest existing parent, as access() can be wrong under proot."""
    while not os.path.lexists(folder):
        folder = os.path.dirname(folder)
    try:
        os.rmdir(tempfile.mkdtemp(prefix=".batchcode-", dir=folder))
    except OSError:
        return False
    return True


def _target(link: str) -> str:
    return os.readlink(link) if os.path.islink(link) else ""


def _is_dangling_launcher_link(link: str) -> bool:
    return _target(link).endswith(_LAUNCHER) and not os.path.exists(link)


class Installation(NamedTuple):
    """An Installation builds and removes the .venv, launcher and PATH link of one checkout."""

    root: str

    @property
    def venv(self) -> str:
        return f"{self.root}/.venv"

    @property
    def launcher(self) -> str:
        return self.root + _LAUNCHER

    @property
    def _marker(self) -> str:
        return f"{self.venv}/{_MARKER}"

    def owns_venv(self) -> bool:
        return not os.path.islink(self.venv) and os.path.isfile(self._marker)

    def require_venv_free(self) -> None:
        """Raises if .venv is the user's own. One with no packages in it, as v0.3 made, may be replaced."""
        if ":" in self.root:
            raise Failure("INSTALL_FAILED", f"{self.root} cannot hold a venv.", "Use a path with no colon.")
        if self.owns_venv() or not os.path.lexists(self.venv):
            return
        packages = map(os.path.basename, glob.glob(f"{glob.escape(self.venv)}/lib/*/site-packages/*"))
        is_stock = all(name.partition("-")[0] in _STOCK_PACKAGES for name in packages)
        is_venv = os.path.isdir(self.venv) and (
            os.path.isfile(f"{self.venv}/pyvenv.cfg") or not os.listdir(self.venv)
        )
        if os.path.islink(self.venv) or not (is_venv and is_stock):
            cause = f"{self.venv} was not made by install.sh."
            raise Failure("TARGET_EXISTS", cause, "Move it away, or run `pip install .` in it instead.")

    def choose_link(self) -> str:
        """Returns where on PATH the link should go, without creating it."""
        on_path = {os.path.realpath(folder) for folder in os.get_exec_path() if os.path.isabs(folder)}
        links = [f"{folder}/batchcode" for folder in link_folders() if os.path.realpath(folder) in on_path]
        if ours := next((link for link in links if _target(link) == self.launcher), None):
            return ours
        link = next((link for link in links if _is_writable(os.path.dirname(link))), None)
        if link is None:
            hint = (
                'Run `export PATH="$HOME/.local/bin:$PATH"` and try again, or use `bash install.sh --local`.'
            )
            cause = "Neither /usr/local/bin nor ~/.local/bin is both on PATH and writable."
            raise Failure("INSTALL_FAILED", cause, hint)
        if os.path.lexists(link) and not _is_dangling_launcher_link(link):
            hint = "Run that one's uninstall.sh or remove the file, or use `bash install.sh --local`."
            raise Failure("TARGET_EXISTS", f"{link} belongs to another installation.", hint)
        return link

    def build(self) -> None:
        """Builds the .venv from scratch, which also repairs one whose folder or Python has moved."""
        os.makedirs(self.venv, exist_ok=True)
        files.append_lines(self._marker, b"")
        self._empty_venv()
        venv.create(self.venv, symlinks=True)  # without pip: Debian packages ensurepip separately
        site_packages = f"{self.venv}/lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages"
        if os.path.isdir(site_packages):  # for Python programs that import batchcode
            files.publish(f"{site_packages}/batchcode.pth", os.fsencode(self.root) + b"\n")
        compileall.compile_dir(f"{self.root}/batchcode", quiet=2)
        script = _SCRIPT.format(python=shlex.quote(f"{self.venv}/bin/python"), root=shlex.quote(self.root))
        files.publish(self.launcher, os.fsencode(script))
        os.chmod(self.launcher, 0o755)

    def register(self, link: str) -> None:
        if link not in self._recorded_links():
            files.append_lines(self._marker, os.fsencode(link) + b"\n")
        if _target(link) != self.launcher:
            os.makedirs(os.path.dirname(link), exist_ok=True)
            files.remove(link)
            os.symlink(self.launcher, link)

    def remove(self) -> list[str]:
        """Removes the links and the .venv, and returns the paths that it removed."""
        recorded, removed = self._recorded_links(), []
        for link in sorted({*recorded, *(f"{folder}/batchcode" for folder in link_folders())}):
            if _target(link) == self.launcher or (link in recorded and _is_dangling_launcher_link(link)):
                os.unlink(link)
                removed.append(link)
        if self.owns_venv():
            self._empty_venv()
            os.unlink(self._marker)
            os.rmdir(self.venv)
            removed.append(self.venv)
        return removed

    def _recorded_links(self) -> list[str]:
        return list(map(os.fsdecode, files.whole_lines(files.read(self._marker)))) if self.owns_venv() else []

    def _empty_venv(self) -> None:
        """Removes all but the marker, so that a half-built .venv is still recognised as ours."""
        for path in (f"{self.venv}/{name}" for name in os.listdir(self.venv) if name != _MARKER):
            (files.remove_tree if os.path.isdir(path) else files.remove)(path)
