"""Runs git: read-only on the user's repository, and on a session's checkout through a private repository."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress

from batchcode import files
from batchcode.deadline import Deadline
from batchcode.failure import Failure
from batchcode.tools.child import run_child
from batchcode.tools.path_policy import in_git

_INHERITED = "PATH LD_LIBRARY_PATH"  # no key, and no GIT_DIR of a hook that called us
_FINDS_USER_CONFIG = (
    "HOME XDG_CONFIG_HOME GIT_CONFIG_GLOBAL GIT_CONFIG_SYSTEM GIT_CEILING_DIRECTORIES SUDO_UID"
)
# It outranks every .gitattributes in the checkout, so bytes go into the patch as they are.
_NO_ATTRIBUTES = b"* -text -crlf -ident !eol !filter !diff !working-tree-encoding\n"


def _environment(names: str) -> dict[str, str]:
    return {name: os.environ[name] for name in names.split() if name in os.environ}


def _paths(output: bytes) -> list[str]:
    return list(dict.fromkeys(map(os.fsdecode, output.split(b"\0")[:-1])))


class Git:
    """Git runs git commands in one folder, with a minimal environment and within a deadline."""

    def __init__(self, folder: str, deadline: Deadline, environment: Mapping[str, str]) -> None:
        self.folder, self._deadline = folder, deadline
        self._environment = {**_environment(_INHERITED), "LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0"}
        self._environment.update(environment)

    def run(self, *arguments: str, paths: Iterable[str] = (), may_say_no: bool = False) -> bytes:
        program = shutil.which("git")
        if program is None:
            raise Failure("WORKTREE_UNAVAILABLE", "A worktree needs git.", "Install git, or put it on PATH.")
        command = (os.path.abspath(program), "-C", self.folder, "-c", "core.fsmonitor=", *arguments)
        given = b"".join(os.fsencode(path) + b"\0" for path in paths)
        ended = run_child(command, self._environment, given, self._deadline, float("inf"))
        if ended.status and not (may_say_no and ended.status == 1):
            detail = " ".join(ended.errors.decode(errors="replace").split())[:400] or f"status {ended.status}"
            cause = f"git {arguments[0]} failed in {self.folder}: {detail.rstrip('.')}."
            raise Failure("WORKTREE_FAILED", cause)
        return ended.output

    def text(self, *arguments: str, may_say_no: bool = False) -> str:
        return os.fsdecode(self.run(*arguments, may_say_no=may_say_no)).removesuffix("\n")

    def listed(self, *options: str) -> list[str]:
        """Returns the tracked files and the untracked ones not ignored. A nested repository is one entry."""
        return _paths(self.run("ls-files", "-z", "--cached", "--others", "--exclude-standard", *options))


class UserRepository(Git):
    """A UserRepository reads the user's own repository, with their git configuration."""

    def __init__(self, folder: str, deadline: Deadline) -> None:
        super().__init__(folder, deadline, _environment(_FINDS_USER_CONFIG))

    def files(self, wanted: Callable[[str, bool], bool]) -> Iterator[str]:
        """Yields the files that pass `wanted(path, is_tracked)`, also in submodules and nested repositories."""
        for entry in self.listed("-t"):  # each name follows a tag and a space
            path = os.path.join(self.folder, name := entry[2:].rstrip("/"))
            if not wanted(path, entry[0] != "?"):
                continue
            if os.path.exists(f"{path}/.git") and os.path.realpath(path) == path:
                yield from (f"{name}/{inner}" for inner in UserRepository(path, self._deadline).files(wanted))
            else:
                yield name

    def ignore_rules(self) -> bytes:
        """Returns the ignore rules from outside .gitignore: the user's global file and info/exclude."""
        usual = f"{os.environ.get('XDG_CONFIG_HOME') or os.path.expanduser('~/.config')}/git/ignore"
        personal = self.text("config", "--path", "core.excludesFile", may_say_no=True) or usual
        rules = b""
        for path in (personal, self.text("rev-parse", "--git-path", "info/exclude")):
            with suppress(OSError), open(os.path.join(self.folder, path), "rb") as file:
                rules += file.read() + b"\n"
        return rules


class PrivateRepository(Git):
    """A PrivateRepository tracks a checkout from outside, as a .git within could hold a planted hook."""

    def __init__(self, checkout: str, metadata: str, deadline: Deadline) -> None:
        self._metadata = metadata
        # With no HOME, git finds no config, attributes or ignore file of the user's.
        isolated = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}
        super().__init__(checkout, deadline, {**isolated, "GIT_DIR": metadata, "GIT_WORK_TREE": checkout})

    def create(self, like: UserRepository) -> None:
        files.write(f"{self._metadata}/info/attributes", _NO_ATTRIBUTES)
        files.write(f"{self._metadata}/info/exclude", like.ignore_rules())
        # A binary patch names its files by their hashes, which must be of the user's kind.
        is_sha256 = like.text("rev-parse", "--show-object-format") == "sha256"
        self.run("init", "--quiet", "--template=", *["--object-format=sha256"] * is_sha256)

    def files(self) -> Iterator[str]:
        for name in self.listed():
            if not name.endswith("/"):
                yield name
                continue
            for folder, folders, names in os.walk(f"{self.folder}/{name}"):  # a command ran `git init` there
                folders[:] = (each for each in folders if not in_git(each))
                yield from (os.path.relpath(f"{folder}/{each}", self.folder) for each in (*folders, *names))

    def snapshot(self, names: Iterable[str]) -> str:
        """Returns the ID of a tree of the named files that exist. `names` must cover the previous tree."""
        present, gone = [], []
        for name in (name for name in names if not in_git(name)):
            path = f"{self.folder}/{name}"
            folder = os.path.dirname(path)
            if (os.path.islink(path) or os.path.isfile(path)) and os.path.realpath(folder) == folder:
                present.append(name)
            else:
                gone.append(name)
        files.remove(f"{self._metadata}/index.lock")  # a killed run may have left it
        if gone:
            self.run("update-index", "--force-remove", "-z", "--stdin", paths=gone)
        self.run("update-index", "--add", "--replace", "-z", "--stdin", paths=present)
        return self.text("write-tree")

    def patch(self, before: str, after: str) -> bytes:
        options = ("-r", "--patch", "--binary", "--full-index", "--no-renames")
        return self.run("diff-tree", *options, before, after)
