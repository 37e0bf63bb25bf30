"""Times DNS lookups of the hosts that tasks would use, without connecting to them."""

import queue
import socket
import statistics
import threading
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from batchcode.failure import Diagnostic, warning
from batchcode.home import Home
from batchcode.settings.merge import Resolver, endpoint_host
from batchcode.settings.profiles import SEARCH, Profiles
from batchcode.settings.table import SearchSettings

_SLOW_SECONDS = 1


class Sample(NamedTuple):
    """A Sample records the outcome and duration of one DNS lookup."""

    status: str  # ok, timeout or failed
    elapsed: float


class HostReport(NamedTuple):
    """A HostReport summarises the DNS lookups of one host."""

    host: str
    samples: tuple[Sample, ...]

    @property
    def successes(self) -> list[float]:
        return [sample.elapsed for sample in self.samples if sample.status == "ok"]

    @property
    def median(self) -> float | None:
        return round(statistics.median(self.successes), 3) if self.successes else None

    @property
    def status(self) -> str:
        if self.median is None:
            return "failed"
        return "warning" if len(self.successes) < len(self.samples) or self.median >= _SLOW_SECONDS else "ok"

    def diagnostic(self) -> Diagnostic:
        lost = len(self.samples) - len(self.successes)
        cause = f"{lost} of {len(self.samples)} lookups got no address." if lost else "Lookups are slow."
        hint = "Check the url and the nameservers in /etc/resolv.conf; behind a proxy, use --probe instead."
        return warning("DNS", f"{cause} {hint}", host=self.host)

    def to_json(self) -> dict[str, object]:
        return {
            "host": self.host,
            "samples": [sample._asdict() for sample in self.samples],
            "successes": len(self.successes),
            "median_seconds": self.median,
            "status": self.status,
        }


def hosts_in_use(home: Home, conf: Mapping[str, object]) -> list[str]:
    """Returns the hosts of the model and the search service, without requiring their keys."""
    settings = Resolver(home).merge(conf)
    urls = [settings.url]
    if settings.websearch and settings.websearch != "none":
        search = SearchSettings(Profiles(home, SEARCH).load(settings.websearch).values)
        urls += (search.url, search.extract_url)
    return list(dict.fromkeys(endpoint_host(url, allow_http=True) for url in urls))


def _sample(host: str, timeout: float) -> Sample:
    outcome: queue.Queue[str] = queue.Queue()

    def look_up() -> None:
        try:
            socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
            outcome.put("ok")
        except (OSError, UnicodeError):
            outcome.put("failed")

    start = time.monotonic()
    threading.Thread(target=look_up, daemon=True).start()  # a lookup can be abandoned but not interrupted
    try:
        status = outcome.get(timeout=timeout)
    except queue.Empty:
        status = "timeout"
    return Sample(status, round(time.monotonic() - start, 3))


def check(hosts: Sequence[str], samples: int, timeout: float) -> list[HostReport]:
    return [HostReport(host, tuple(_sample(host, timeout) for _ in range(samples))) for host in hosts]
