"""Checks which sandbox backends can run exec_command on this machine with the given settings."""

from collections.abc import Mapping
from typing import NamedTuple

from batchcode.home import Home
from batchcode.settings.merge import Resolver
from batchcode.tools.sandbox import backends, trial


class BackendCheck(NamedTuple):
    """A BackendCheck reports whether one sandbox backend works, and if not, why."""

    backend: str
    status: str  # "ok" or "unavailable"
    detail: str


def check(home: Home, conf: Mapping[str, object]) -> list[BackendCheck]:
    settings, checks = Resolver(home).merge(conf), []
    for backend in backends.candidates(settings.sandbox):
        why_unavailable = trial.why_unavailable(backend, home, settings)
        checks.append(BackendCheck(backend, "unavailable" if why_unavailable else "ok", why_unavailable))
    return checks
