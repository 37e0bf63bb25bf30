"""Checks an eval's output files before anything is paid for, and writes them. None replaces an input."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from batchcode import codec, files
from batchcode.evals.junit import junit_of
from batchcode.evals.scores import Scorecard
from batchcode.evals.suite import Suite
from batchcode.failure import Diagnostic, Failure, as_failure


class Targets(NamedTuple):
    """Names the files that an eval writes."""

    save: str | None
    junit: str | None

    def write(self, card: Scorecard) -> list[Diagnostic]:
        """Returns what went wrong, as the scores are still to be shown."""
        contents, problems = [], []
        if self.save and not card.is_interrupted:
            contents.append((self.save, codec.utf8(codec.indented(card.public()) + "\n")))
        if self.junit:
            contents.append((self.junit, junit_of(card)))
        for path, data in contents:
            try:
                files.publish(path, data)
            except OSError as error:
                problems.append(as_failure(error).diagnostic())
        return problems


def _real(path: str) -> str:
    return os.path.realpath(os.path.expanduser(path))


def _is_same(target: str, other: str) -> bool:
    try:
        return target == _real(other) or os.path.samefile(target, _real(other))
    except OSError:
        return False


def _checked(flag: str, path: str | None, taken: Iterable[str | None]) -> str | None:
    if path is None:
        return None
    target = _real(path)
    folder = os.path.dirname(target)
    if any(other and _is_same(target, other) for other in taken):
        cause = f"{flag}={path} would replace another file of this eval."
        raise Failure("INPUT_CONFLICT", cause, "Choose another file.")
    if os.path.exists(target) and not os.path.isfile(target):
        raise Failure("LOCAL_OPERATION_FAILED", f"{target} is not a regular file.", f"Correct {flag}.")
    if not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
        cause = f"There is no writable folder {folder}."
        raise Failure("LOCAL_OPERATION_FAILED", cause, f"Make it, or correct {flag}.")
    return target


def checked_targets(given: Targets, suite: Suite, baseline: str | None) -> Targets:
    """Returns the real paths. --save may name the baseline, which is how that is renewed."""
    save = _checked("--save", given.save, suite.inputs)
    return Targets(save, _checked("--junit", given.junit, (*suite.inputs, given.save, baseline)))
