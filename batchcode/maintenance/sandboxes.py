"""Which sandboxes could run exec_command here, for the roots that the settings give."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from batchcode.home import Home
from batchcode.settings.merge import Resolver
from batchcode.tools.path_policy import path_policy_of
from batchcode.tools.sandbox import choice


class BackendCheck(NamedTuple):
    backend: str
    status: str  # "ok" or "unavailable"
    detail: str


def check(home: Home, conf: Mapping[str, object]) -> list[BackendCheck]:
    settings = Resolver(home).merge(conf)
    paths, trials = path_policy_of(home, settings), []
    for backend in choice.candidates(settings.sandbox):
        obstacle = choice.obstacle(backend, paths, settings.sandbox_network)
        trials.append(BackendCheck(backend, "unavailable" if obstacle else "ok", obstacle))
    return trials
