"""Which sandboxes could run exec_command here, for the roots that the settings give."""

from __future__ import annotations

from collections.abc import Mapping

from batchcode.home import Home
from batchcode.settings.merge import Resolver
from batchcode.tools.reach import reach_of
from batchcode.tools.sandbox import choice
from batchcode.values import NamedTuple


class Trial(NamedTuple):
    backend: str
    status: str  # "ok" or "unavailable"
    detail: str


def check(home: Home, conf: Mapping[str, object]) -> list[Trial]:
    settings = Resolver(home).merge(conf)
    reach, trials = reach_of(home, settings), []
    for backend in choice.candidates(settings.sandbox):
        obstacle = choice.obstacle(backend, reach, settings.sandbox_network)
        trials.append(Trial(backend, "unavailable" if obstacle else "ok", obstacle))
    return trials
