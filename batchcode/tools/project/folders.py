"""Finds the folders of a project that may hold instructions and skills, and reads their files."""

import os
from typing import NamedTuple

from batchcode.documents.text import decode, read_stream
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.settings.table import Settings
from batchcode.tools.path_policy import PathPolicy, in_git, open_regular, path_policy_of, within
from batchcode.tools.refusal import Refusal

_LARGEST_FILE = 1 << 20


class Project(NamedTuple):
    """Holds the top of the workdir's repository, or the workdir itself if it is in none."""

    top: str
    paths: PathPolicy

    @classmethod
    def of(cls, home: Home, settings: Settings) -> "Project":
        if not settings.workdir:
            raise Failure(
                "INVALID_CONFIG", "--project reads the workdir, and there is none.", "Add --workdir=."
            )
        top = (paths := path_policy_of(home, settings)).start
        while top != "/" and not os.path.lexists(f"{top}/.git"):
            top = os.path.dirname(top)
        return cls(paths.start if top == "/" else top, paths)

    def folders(self, subject: str | None = None) -> list[str]:
        """Returns those from the top down to the workdir, and then to the subject."""
        ends = (end for end in (self.paths.start, subject) if end and within(end, self.top))
        below = (f"{end}/"[:at] for end in ends for at, char in enumerate(f"{end}/") if char == "/")
        return [each for each in dict.fromkeys(below) if within(each, self.top) and os.path.isdir(each)]

    def holds(self, path: str) -> bool:
        """Says whether a path leads to the project's own files, as a checkout can link to any of the user's."""
        real = os.path.realpath(path)
        return within(real, self.top) and not (in_git(real[len(self.top) :]) or self.paths.denies(real))

    def holds_a_skill(self, path: str) -> bool:
        """Says whether a path leads into a folder of skills. The agent may read all of a skill's, even ignored files."""
        real = os.path.realpath(path)
        is_among_skills = "skills" in real[len(self.top) :].split("/")[:-1]
        return self.holds(path) and (
            os.path.isfile(real) or (is_among_skills and not within(self.paths.start, real))
        )


def text_of(path: str) -> str:
    """Returns a Markdown file's text. A link to any other kind of file, such as a .env, is refused."""
    real = os.path.realpath(path)
    try:
        if not real.lower().endswith(".md"):
            raise Refusal("UNSUPPORTED_FILE", "It is a link to a file that is not Markdown.")
        with open(open_regular(real), "rb") as file:
            return decode(read_stream(file, path, _LARGEST_FILE), path)
    except (OSError, Refusal) as error:
        reason = error.message if isinstance(error, Refusal) else f"{error.strerror}."
        raise Failure("UNSUPPORTED_FILE", f"{path} cannot be read. {reason}", "Mend or remove it.") from None
