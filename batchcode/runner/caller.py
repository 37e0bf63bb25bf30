"""Every model call goes through here: quotas, rate control, retries and the count of what it used."""

from __future__ import annotations

from batchcode.context.exchange import Reply, Request
from batchcode.failure import Failure
from batchcode.net.fault import Fault, Remedy
from batchcode.net.leash import Latch, Leash
from batchcode.net.retry import Policy, persist
from batchcode.providers.model import Attempt, adapter_for
from batchcode.runner.log import RunLog
from batchcode.runner.services import Services
from batchcode.settings.merge import Effective

_WARMING_SECONDS = 30


class Caller:
    def __init__(self, effective: Effective, services: Services, leash: Leash, log: RunLog) -> None:
        self._effective, self._services, self._leash, self._log = effective, services, leash, log
        self._adapter = adapter_for(effective)
        self._gate = services.network.gate(effective.settings.url, effective.key)
        self._calls = 0
        self.remains = Reply()  # the finished blocks of the last attempt, if it failed

    def ask(self, request: Request) -> Reply:
        self.remains = Reply()
        self._check_quotas(request)
        body = self._adapter.body(request)
        if self._adapter.omitted:
            self._log.note(self._adapter.omitted)
        self._calls += 1
        self._log.audit.model_calls += 1
        policy = Policy(self._effective.settings.http_retries, self._share_of_minute(len(body) // 4))
        warmed = self._await_cache(request) if self._calls == 1 else Latch()
        try:
            return persist(lambda: self._attempt(body, warmed), self._gate, self._leash, policy)
        except Fault as fault:
            if fault.remedy is Remedy.STOP_ENDPOINT:
                self._services.stop_endpoint(self._effective, fault)
            raise
        finally:
            warmed.open()

    def _await_cache(self, request: Request) -> Latch:
        """Of tasks that share a long prefix, one goes first. Returns the latch to open at the first data."""
        start = request.cacheable_start()
        latch, goes_first = self._services.claim_prefix(self._effective, start) if start else (Latch(), True)
        if not goes_first:
            latch.wait(self._leash, min(_WARMING_SECONDS, self._effective.settings.request_timeout_seconds))
        return latch

    def _share_of_minute(self, tokens: int) -> float:
        requests, allowed = (
            self._effective.settings.requests_per_minute,
            self._effective.settings.tokens_per_minute,
        )
        return 60 * max(requests and 1 / requests, allowed and tokens / allowed)

    def _attempt(self, body: bytes, warmed: Latch) -> Reply:
        attempt, start = Attempt(self._adapter, body), self._log.elapsed
        try:
            reply = attempt.run(self._services.network.client, self._leash, warmed.open)
        except Failure as failure:
            self.remains = attempt.so_far()._replace(cut=failure.code)
            self._log.audit.spend(self.remains.usage)
            self._log.mark("retry", start, str(failure.where.get("http_status", failure.code)))
            raise
        finally:
            self._gate.has_answered |= attempt.answered
        self.remains = Reply()
        self._log.audit.spend(reply.usage)
        self._log.mark("model", start)
        if self._effective.settings.tokens_per_minute:
            self._gate.charge(
                self._share_of_minute(reply.usage.total) - self._share_of_minute(len(body) // 4)
            )
        return reply

    def _check_quotas(self, request: Request) -> None:
        settings = self._effective.settings
        if self._calls >= settings.max_model_calls > 0:
            raise Failure(
                "ROUND_LIMIT", f"The run made its {self._calls} model calls.", "Raise --max-model-calls."
            )
        if settings.max_context_chars and (chars := request.chars) > settings.max_context_chars:
            cause = f"The request has {chars} characters, over the quota of {settings.max_context_chars}."
            raise Failure("CONTEXT_LIMIT", cause, "Raise --max-context-chars, or start a new session.")
