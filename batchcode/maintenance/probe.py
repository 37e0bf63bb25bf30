"""Walks the way to a model stage by stage, and says where it breaks and what would help."""

import http.client
import re
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

from batchcode import codec
from batchcode.context.exchange import Usage
from batchcode.deadline import Deadline, Wait
from batchcode.failure import Diagnostic, Failure
from batchcode.maintenance.single_request import Exchange, ask_once
from batchcode.net import connect
from batchcode.settings.merge import Effective
from batchcode.settings.table import Settings
from batchcode.tools import submit

STAGES = ("dns", "connect", "proxy", "tls", "auth", "model", "streaming", "tools")
_PROXY_FIX = "Check HTTPS_PROXY or HTTP_PROXY and the login in it, or add the host to NO_PROXY."
_TOOLS_FIX = "Use a model that can call tools, and turn tool calls on in its server (llama.cpp: --jinja)."
_STREAM_FIX = "Pass --stream=false, or stop any gateway on the way from buffering or cutting streams."
_DIAL_FIXES = {
    "dns": "Check the url and the nameservers in /etc/resolv.conf.",
    "connect": "Check the url's port, that the server is running, and any firewall.",
    "proxy": _PROXY_FIX,
    "tls": "Check that this port speaks TLS; a local server usually wants http://.",
}
_OWN_FIXES = {"proxy": _PROXY_FIX, "streaming": _STREAM_FIX, "tools": _TOOLS_FIX}


class ProbeStage(NamedTuple):
    """Reports how one stage of the probe went."""

    stage: str
    status: str  # ok, warning, failed, skipped (it does not apply) or untested
    elapsed: float | None = None
    detail: str = ""
    fix: str = ""

    def diagnostic(self) -> Diagnostic:
        level = "critical" if self.status == "failed" else "warning"
        return Diagnostic(level, "PROBE", f"{self.detail} {self.fix}", (("stage", self.stage),))

    def to_json(self) -> dict[str, object]:
        elapsed = None if self.elapsed is None else round(self.elapsed, 3)
        return {**self._asdict(), "elapsed": elapsed, "fix": self.fix or None}


class Report(NamedTuple):
    """Holds the stages of a probe, and what its request used."""

    stages: list[ProbeStage]
    usage: Usage

    @property
    def problems(self) -> list[ProbeStage]:
        return [stage for stage in self.stages if stage.status in ("warning", "failed")]

    @property
    def status(self) -> str:
        found = {stage.status for stage in self.problems}
        return "failed" if "failed" in found else "warning" if found else "ok"


class _TestConnection:
    """Connects one step at a time, and sends no request."""

    route: connect.Route
    sock: socket.socket

    def __init__(self, url: str, deadline: Deadline, timeout: float) -> None:
        self._url, self._deadline, self._timeout = url, deadline, timeout
        self._sockets = ExitStack()

    def stages(self) -> Iterator[ProbeStage]:
        try:
            self.route = connect.route_to(self._url)
        except Failure as failure:
            yield ProbeStage("proxy", "failed", 0, failure.cause, failure.next_step)
            return
        with self._sockets:
            for name in _DIAL_FIXES:
                yield (stage := self._try(name))
                if stage.status == "failed":
                    return

    def _try(self, name: str) -> ProbeStage:
        if name == "proxy" and not self.route.proxy:
            return ProbeStage(name, "skipped", detail="No proxy is used for this host.")
        if name == "tls" and not self.route.secure:
            return ProbeStage(name, "skipped", detail="The url is plain http.")
        step = {"dns": self._look_up, "connect": self._connect, "proxy": self._tunnel, "tls": self._secure}
        start, hop = time.monotonic(), self.route.proxy or self.route
        with Wait(self._deadline, self._timeout) as wait:
            try:
                detail = step[name](wait)
                return ProbeStage(name, "ok", time.monotonic() - start, detail)
            except Failure as failure:
                cause, fix = failure.cause, failure.next_step
            except (OSError, http.client.HTTPException, ValueError) as error:
                late = wait.expired or isinstance(error, TimeoutError)
                said = getattr(error, "strerror", None) or "no usable answer"
                place = self.route if name == "tls" else hop
                cause = f"{place.host}:{place.port}: {f'no answer in {self._timeout:g} seconds' if late else said}."
                fix = _PROXY_FIX if self.route.proxy and name != "tls" else _DIAL_FIXES[name]
        return ProbeStage(name, "failed", time.monotonic() - start, cause, fix)

    def _look_up(self, wait: Wait) -> str:
        hop = self.route.proxy or self.route
        first = connect.addresses_of(hop.host, hop.port, wait)[0][4][0]
        return f"{'The proxy ' if self.route.proxy else ''}{hop.host} is at {first}."

    def _connect(self, wait: Wait) -> str:
        hop = self.route.proxy or self.route
        self.sock = self._sockets.enter_context(connect.connect(hop.host, hop.port, wait))
        return f"Port {hop.port} is open."

    def _tunnel(self, wait: Wait) -> str:
        assert self.route.proxy
        if not self.route.secure:
            return f"The request goes through {self.route.proxy.host}."
        connect.guard(self.sock, wait)
        connect.tunnel(self.sock, self.route, self.route.proxy)
        return f"{self.route.proxy.host} opened a tunnel to {self.route.host}."

    def _secure(self, wait: Wait) -> str:
        self._sockets.enter_context(connect.secure(self.sock, self.route.host, wait))
        return f"The certificate of {self.route.host} is trusted."


def _blamed(exchange: Exchange, failure: Failure) -> str:
    if exchange.status == 407:
        return "proxy"
    # The provider's errors are sorted once, for tasks; the advice that they got names the culprit.
    if exchange.status in (401, 403) or re.search(r"api_key|credit", failure.next_step):
        return "auth"
    if exchange.status in (400, 422, 500, 501) and "--model" not in failure.next_step:
        for stage, words in (("tools", r"\btool|\bfunction.call"), ("streaming", r"\bstream")):
            if re.search(words, failure.cause.lower()):
                return stage
    return "streaming" if failure.code == "STREAM_INTERRUPTED" and exchange.first_data_at else "model"


def _streaming(exchange: Exchange, settings: Settings) -> ProbeStage:
    if not settings.stream:
        return ProbeStage("streaming", "skipped", detail="stream is false.")
    if exchange.first_data_at is None:
        fix = "Pass --stream=false, and raise --request-timeout-seconds: it must cover a whole reply."
        return ProbeStage("streaming", "warning", exchange.ended_at, "The reply came in one piece.", fix)
    return ProbeStage("streaming", "ok", exchange.ended_at, "The reply was streamed to its end.")


def _is_submission(name: str, arguments: str) -> bool:
    try:
        parsed = codec.parse(arguments)
    except ValueError:
        return False
    return name == submit.NAME and isinstance(parsed, dict) and isinstance(parsed.get("answer"), str)


def _tools(exchange: Exchange) -> ProbeStage:
    if any(_is_submission(*call) for call in exchange.calls):
        return ProbeStage("tools", "ok", exchange.ended_at, f"The model called {submit.NAME}.")
    if exchange.reply.cut == "length":
        detail, fix = "The reply hit its token limit before any call.", "Raise --max-output-tokens."
    elif exchange.calls:
        detail, fix = "The model's call had a wrong name or wrong arguments.", "Use a more capable model."
    else:
        detail, fix = "The model was asked to call a tool and did not.", _TOOLS_FIX
    return ProbeStage("tools", "failed", exchange.ended_at, detail, fix)


def _request_stages(exchange: Exchange, effective: Effective) -> Iterator[ProbeStage]:
    """Yields the stages of one real request. A later stage replaces an earlier one of its name."""
    settings, failure = effective.settings, exchange.failure
    if exchange.status == 200:  # an error of any other kind may have come before the key was looked at
        detail = "The key was accepted." if effective.key else "No key is needed."
        yield ProbeStage("auth", "ok", exchange.answered_at, detail)
    if exchange.first_data_at or not failure:
        elapsed = exchange.first_data_at or exchange.ended_at
        yield ProbeStage("model", "ok", elapsed, f"{settings.model} answered.")
    if failure:
        stage = _blamed(exchange, failure)
        yield ProbeStage(stage, "failed", exchange.ended_at, failure.cause, _fix(stage, exchange, failure))
    else:
        yield from (_streaming(exchange, settings), _tools(exchange))


def _fix(stage: str, exchange: Exchange, failure: Failure) -> str:
    if stage == "auth" and exchange.status == 403:
        return "Check the key, and that its account may use this model from this region."
    return _OWN_FIXES.get(stage, failure.next_step)


def probe(effective: Effective, timeout: float) -> Report:
    """Tries an endpoint. `timeout` bounds each stage of connecting; the request has a task's timeouts."""
    usage = Usage()
    deadline = Deadline(effective.settings.task_timeout_seconds)
    stages = list(_TestConnection(effective.settings.url, deadline, timeout).stages())
    if stages[-1].status != "failed":
        exchange = ask_once(effective, deadline)
        stages += _request_stages(exchange, effective)
        usage = exchange.reply.usage
    by_name = {stage.stage: stage for stage in stages}
    return Report([by_name.get(name) or ProbeStage(name, "untested") for name in STAGES], usage)
