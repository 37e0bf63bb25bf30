"""Passes a gateway's state to other processes, and judges whether it is healthy."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from batchcode import files
from batchcode.api.delivery import is_gateway_running
from batchcode.channels.config import config_of, configured
from batchcode.channels.outbox import Outbox, counts_of
from batchcode.channels.sender import held_up
from batchcode.failure import Diagnostic, Failure
from batchcode.gateway.cron.jobs import all_jobs
from batchcode.gateway.inbox import Inbox
from batchcode.home import Home
from batchcode.store.value_file import ValueFile

_STALE_SECONDS = 30


class ChannelStatus(NamedTuple):
    """Says until when a connection counts as live without further news, or why it is down."""

    live_until: float = 0
    error: str = ""


class Heartbeat(NamedTuple):
    """Holds what a gateway last said of itself."""

    pid: int
    time: float
    ticked: float = 0  # when its scheduler last finished a tick
    unanswered: int = 0
    channels: Mapping[str, ChannelStatus] = {}
    troubles: tuple[str, ...] = ()


_FILE = ValueFile(Heartbeat, "GATEWAY_CORRUPT", "")


def heartbeat_path(home: Home) -> str:
    return home.path("state", "gateway", "status.json")


def save_heartbeat(home: Home, beat: Heartbeat) -> None:
    """It is not synced, as it means nothing once its gateway has gone."""
    files.replace_unsynced(heartbeat_path(home), _FILE.content(beat))


class Health(NamedTuple):
    """Holds all that `gateway status` shows."""

    beat: Heartbeat | None  # of a gateway that is running
    channels: Mapping[str, bool]  # whether each enabled one is live
    jobs: int
    outbox: Mapping[str, int]
    problems: list[Diagnostic]

    @property
    def is_well(self) -> bool:
        return not any(each.level == "critical" for each in self.problems)


def _enabled(home: Home) -> Iterator[str]:
    """One that is damaged counts, as it is meant to be live, and the gateway says why it is not."""
    for name in configured(home):
        with suppress(Failure, OSError):
            if not config_of(home, name).is_enabled:
                continue
        yield name


def _faults(beat: Heartbeat | None, down: list[str]) -> Iterator[Failure]:
    if not beat:
        yield Failure("GATEWAY_DOWN", "No gateway is running in this home.", "Start `batchcode gateway`.")
    elif (age := time.time() - beat.time) > _STALE_SECONDS:
        yield Failure("GATEWAY_DOWN", f"The gateway has said nothing for {age:.0f} seconds.", "Restart it.")
    else:
        if time.time() - beat.ticked > _STALE_SECONDS:
            yield Failure(
                "SCHEDULER_STALLED", "The scheduler has not ticked of late.", "See the gateway's log."
            )
        yield from (Failure("GATEWAY_STUCK", text) for text in beat.troubles)
        for name in down:
            reason = beat.channels.get(name, ChannelStatus()).error or "It is connecting."
            hint = f"If that lasts, check its secret and its settings with `batchcode channels test {name}`."
            yield Failure("CHANNEL_DOWN", reason, hint, channel=name)


def health_of(home: Home) -> Health:
    beat = _FILE.read(heartbeat_path(home)) if is_gateway_running(home) else None
    known = beat.channels if beat else {}
    live = {name: known.get(name, ChannelStatus()).live_until > time.time() for name in _enabled(home)}
    deliveries, unreadable = Outbox(home).everything()
    faults = (each.diagnostic() for each in _faults(beat, [name for name in live if not live[name]]))
    problems = [*faults, *Inbox(home).read_all()[1], *held_up(deliveries), *unreadable]
    return Health(beat, live, len(all_jobs(home)), counts_of(deliveries), problems)
