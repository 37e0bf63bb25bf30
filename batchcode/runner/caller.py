"""Every model call goes through here: quotas, rate control, retries and the count of what it used."""

from __future__ import annotations

from batchcode import codec
from batchcode.context.exchange import Reply, Request, Usage
from batchcode.deadline import Deadline, Latch
from batchcode.failure import Failure, warning
from batchcode.net.fault import Fault, Remedy
from batchcode.net.retry import RetryPolicy, with_retries
from batchcode.providers.model import Attempt, adapter_for
from batchcode.runner.log import RunLog
from batchcode.runner.progress import RATE_LIMITED
from batchcode.runner.services import Services
from batchcode.settings.merge import Effective

_WARMING_SECONDS = 30


class Caller:
    def __init__(self, effective: Effective, services: Services, deadline: Deadline, log: RunLog) -> None:
        self._effective, self._services, self._deadline, self._log = effective, services, deadline, log
        self._adapter = adapter_for(effective)
        self._limiter = services.network.limiter(effective.settings.url, effective.key)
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
        policy = RetryPolicy(
            self._effective.settings.http_retries,
            self._effective.share_of_minute(len(body) // 4),
            self._note_wait,
        )
        self._log.doing = "waiting for its turn"
        warmed = self._await_cache(request) if self._calls == 1 else Latch()
        try:
            return with_retries(lambda: self._attempt(body, warmed), self._limiter, self._deadline, policy)
        except Fault as fault:
            if fault.remedy is Remedy.STOP_ENDPOINT:
                self._services.stop_endpoint(self._effective, fault)
            self._calls -= fault.remedy is Remedy.SHORTEN  # it is made again, smaller
            raise
        finally:
            warmed.open()

    def _await_cache(self, request: Request) -> Latch:
        """Of tasks that share a long prefix, one goes first. Returns the latch to open at the first data."""
        start = request.cacheable_start()
        latch, goes_first = self._services.claim_prefix(self._effective, start) if start else (Latch(), True)
        if not goes_first:
            latch.wait(
                self._deadline, min(_WARMING_SECONDS, self._effective.settings.request_timeout_seconds)
            )
        return latch

    def _note_wait(self, fault: Fault) -> None:
        limited = fault.remedy is Remedy.SLOW_DOWN
        self._services.rate_waits += limited
        self._log.doing = RATE_LIMITED if limited else f"waiting to retry after {fault.code}"

    def _attempt(self, body: bytes, warmed: Latch) -> Reply:
        budget, log = self._services.budget, self._log
        log.doing = "waiting for budget"
        reservation = budget.reserve(self._effective, len(body), self._deadline) if budget.is_set else None
        log.doing = "asking the model"

        def on_data() -> None:
            if not (warmed.is_open and self._limiter.has_answered):
                self._limiter.has_answered = True
                warmed.open()

        attempt, start = Attempt(self._adapter, body), log.elapsed
        try:
            reply = attempt.run(self._services.network.client, self._deadline, on_data)
            self.remains = Reply()
            self._account(reply, len(body))
            log.mark("model", start)
            return reply
        except Failure as failure:
            self.remains = attempt.so_far()._replace(cut=failure.code)
            if attempt.began:
                self._account(self.remains, len(body))
            log.mark("retry", start, str(failure.where.get("http_status", failure.code)))
            raise
        finally:
            self._limiter.has_answered |= attempt.answered
            if reservation:
                budget.release(reservation)

    def _account(self, reply: Reply, size: int) -> None:
        effective, budget, usage = self._effective, self._services.budget, reply.usage
        if budget.is_set and not usage.total:  # or a server that reports nothing would be free
            output = len(codec.encode([block.value for block in reply.blocks])) // 4
            usage = Usage(budget.estimate(effective, size).least.input_tokens, 0, output)
            self._log.note(
                warning("USAGE_ESTIMATED", "A reply came without usage, so the budget counts an estimate.")
            )
        if budget.is_set and not reply.cut:
            budget.learn(effective, size, usage)
        if effective.settings.tokens_per_minute:
            self._limiter.charge(
                self._effective.share_of_minute(usage.total) - self._effective.share_of_minute(size // 4)
            )
        usage = usage.priced(effective.prices)
        self._log.audit.spend(usage)
        budget.add(usage)

    def _check_quotas(self, request: Request) -> None:
        settings = self._effective.settings
        if self._calls >= settings.max_model_calls > 0:
            raise Failure(
                "ROUND_LIMIT", f"The run made its {self._calls} model calls.", "Raise --max-model-calls."
            )
        if settings.max_context_chars and (chars := request.chars) > settings.max_context_chars:
            cause = f"The request has {chars} characters, over the quota of {settings.max_context_chars}."
            raise Failure("CONTEXT_LIMIT", cause, "Raise --max-context-chars, or start a new session.")
