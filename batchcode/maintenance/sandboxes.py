"""Checks which sandbox backends can run exec_command on this machine with the given settings."""

from collections.abc import Mapping
from typing import NamedTuple

from batchcode.home import Home
from batchcode.settings.merge import Resolver
from batchcode.tools.path_policy import path_policy_of
from batchcode.tools.sandbox import backends


class BackendCheck(NamedTuple):
    """A BackendCheck reports whether one sandbox backend works, and if not, why."""

    backend: str
    status: str  # "ok" or "unavailable"
    detail: str


def check(home: Home, conf: Mapping[str, object]) -> list[BackendCheck]:
    settings = Resolver(home).merge(conf)
    paths, checks = path_policy_of(home, settings), []
    for backend in backends.candidates(settings.sandbox):
        why_unavailable = backends.why_unavailable(backend, paths, settings.sandbox_network)
        checks.append(BackendCheck(backend, "unavailable" if why_unavailable else "ok", why_unavailable))
    return checks
