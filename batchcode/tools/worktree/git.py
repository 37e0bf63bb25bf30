"""Runs git with a minimal environment, and reads the user's own repository with it."""

import os
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress

from batchcode.deadline import Deadline
from batchcode.failure import Failure
from batchcode.tools.child import ChildExit, Input, run_child

_INHERITED = "PATH LD_LIBRARY_PATH"  # no key, and no GIT_DIR of a hook that called us
_USER_CONFIG = """HOME XDG_CONFIG_HOME GIT_CONFIG_GLOBAL GIT_CONFIG_SYSTEM GIT_CEILING_DIRECTORIES SUDO_UID TZ
    GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL GIT_COMMITTER_NAME GIT_COMMITTER_EMAIL EMAIL"""
_RUN_NOTHING = ("-c", "core.fsmonitor=", "-c", "core.hooksPath=/dev/null")


def _environment(names: str) -> dict[str, str]:
    return {name: os.environ[name] for name in names.split() if name in os.environ}


def joined(paths: Iterable[str]) -> bytes:
    """Returns the paths as git's -z options take them."""
    return os.fsencode("".join(f"{path}\0" for path in paths))


class Git:
    """Git runs git commands in one folder, with a minimal environment and within a deadline."""

    def __init__(self, folder: str, deadline: Deadline, environment: Mapping[str, str]) -> None:
        self.folder, self.deadline = folder, deadline
        self._environment = {**_environment(_INHERITED), "LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0"}
        self._environment.update(environment)

    def with_variables(self, **variables: str) -> "Git":
        return Git(self.folder, self.deadline, {**self._environment, **variables})

    def attempt(self, *arguments: str, given: Input = b"") -> ChildExit:
        program = shutil.which("git")
        if program is None:
            raise Failure("WORKTREE_UNAVAILABLE", "A worktree needs git.", "Install git, or put it on PATH.")
        command = (os.path.abspath(program), "-C", self.folder, *_RUN_NOTHING, *arguments)
        return run_child(command, self._environment, given, self.deadline, float("inf"))

    def run(self, *arguments: str, given: Input = b"", may_say_no: bool = False) -> bytes:
        ended = self.attempt(*arguments, given=given)
        if ended.status and not (may_say_no and ended.status == 1):
            detail = " ".join(ended.errors.decode(errors="replace").split())[:400] or f"status {ended.status}"
            cause = f"git {arguments[0]} failed in {self.folder}: {detail.rstrip('.')}."
            raise Failure("WORKTREE_FAILED", cause)
        return ended.output

    def text(self, *arguments: str, given: Input = b"", may_say_no: bool = False) -> str:
        return os.fsdecode(self.run(*arguments, given=given, may_say_no=may_say_no)).removesuffix("\n")

    def entries(self, command: str, *options: str) -> list[str]:
        """Returns the entries that a command lists."""
        return os.fsdecode(self.run(command, "-z", *options)).split("\0")[:-1]


class UserRepository(Git):
    """A UserRepository runs git in the user's own repository, with their git configuration."""

    def __init__(self, folder: str, deadline: Deadline) -> None:
        super().__init__(folder, deadline, _environment(_USER_CONFIG))

    def files(self) -> dict[str, bool]:
        """Returns whether each file that is not ignored is tracked. A nested repository is one entry."""
        listed = self.entries("ls-files", "-t", "--cached", "--others", "--exclude-standard")
        return {entry[2:].rstrip("/"): entry[0] != "?" for entry in listed}  # after a tag and a space

    def ignore_rules(self) -> bytes:
        """Returns the ignore rules from outside .gitignore: the user's global file and info/exclude."""
        usual = f"{os.environ.get('XDG_CONFIG_HOME') or os.path.expanduser('~/.config')}/git/ignore"
        personal = self.text("config", "--path", "core.excludesFile", may_say_no=True) or usual
        rules = b""
        for path in (personal, self.text("rev-parse", "--git-path", "info/exclude")):
            with suppress(OSError), open(os.path.join(self.folder, path), "rb") as file:
                rules += file.read() + b"\n"
        return rules

    def object_format(self) -> str:
        return "sha256" if self.text("rev-parse", "--show-object-format") == "sha256" else "sha1"
