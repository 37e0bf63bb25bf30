"""Makes a run's model calls, under its quotas and the runtime's rate control, retries and budget."""

from collections.abc import Callable

from batchcode import codec
from batchcode.agent.run_log import RunLog
from batchcode.agent.runtime import Runtime
from batchcode.context.exchange import Reply, Request, Usage
from batchcode.deadline import Deadline, Latch
from batchcode.failure import Failure, warning
from batchcode.net.fault import Fault, Remedy
from batchcode.net.retry import RetryPolicy, with_retries
from batchcode.providers.model import Attempt, ReplyReader, adapter_for
from batchcode.settings.merge import Effective
from batchcode.tasks.events import RATE_LIMITED, Emit, TextArrived

_WARMING_SECONDS = 30


def is_overflow(failure: Failure) -> bool:
    """Says whether the provider refused a request as too long."""
    return isinstance(failure, Fault) and failure.remedy is Remedy.SHORTEN


class _TextFeed:
    """Emits what is new in the text of one model call."""

    def __init__(self, emit: Emit, session_id: str, call: int) -> None:
        self._emit, self._session_id, self._call, self._sent = emit, session_id, call, ""

    def update(self, text: str) -> None:
        if "\ud800" <= text[-1:] <= "\udbff":  # the rest of this character is in the next chunk
            text = text[:-1]
        if (text := codec.well_formed(text)) and text != self._sent:
            offset = len(self._sent) if text.startswith(self._sent) else 0
            self._sent = text
            self._emit(TextArrived(self._session_id, self._call, offset, text[offset:]))


class ModelClient:
    """Sends one run's requests and counts what they use. `encode` and `decode` serve other transports."""

    def __init__(self, effective: Effective, runtime: Runtime, deadline: Deadline, log: RunLog) -> None:
        self._effective, self._runtime, self._deadline, self._log = effective, runtime, deadline, log
        self._adapter = adapter_for(effective)
        self._endpoint = runtime.network.endpoint(effective.settings.url, effective.key)
        self._calls = 0

    def encode(self, request: Request) -> bytes:
        """Returns the request's body, and counts it as a call. Raises Failure if a quota forbids it."""
        self._check_quotas(request)
        body = self._adapter.body(request)
        if self._adapter.omitted:
            self._log.audit.note(self._adapter.omitted)
        self._calls += 1
        self._log.audit.model_calls += 1
        return body

    def decode(self, body: bytes, response: bytes) -> Reply:
        """Returns the reply in the provider's response to `body`, and counts what it used."""
        reader = ReplyReader(self._adapter.assembler())
        reader.feed(response)
        self._account(reply := reader.finish(), len(body))
        return reply

    def ask(self, request: Request, emit: Emit | None = None) -> tuple[Reply, Failure | None]:
        """Returns the reply; or the failure, with the finished blocks of the last attempt."""
        cut_replies, warmed = [Reply()], Latch()
        try:
            body = self.encode(request)
            feed = emit and _TextFeed(emit, self._log.audit.sessionid, self._log.audit.model_calls)
            share = self._effective.share_of_minute(len(body) // 4)
            policy = RetryPolicy(self._effective.settings.http_retries, share, self._note_wait)
            self._log.doing = "waiting for its turn"
            warmed = self._await_cache(request) if self._calls == 1 else warmed

            def attempt() -> Reply:
                self._log.doing = "waiting for budget"
                with self._runtime.budget.reserved(self._effective, len(body), self._deadline):
                    return self._attempt(body, warmed, feed, cut_replies.append)

            return with_retries(attempt, self._endpoint, self._deadline, policy), None
        except Failure as failure:
            if isinstance(failure, Fault) and failure.remedy is Remedy.STOP_ENDPOINT:
                self._runtime.stop_endpoint(self._effective, failure)
            self._calls -= is_overflow(failure)  # it is made again, smaller
            return cut_replies[-1], failure
        finally:
            warmed.open()

    def _await_cache(self, request: Request) -> Latch:
        """Lets one of the runs that share a long prefix go first. Returns the latch to open at the first data."""
        start = request.cacheable_start()
        latch, goes_first = self._runtime.claim_prefix(self._effective, start) if start else (Latch(), True)
        if not goes_first:
            seconds = min(_WARMING_SECONDS, self._effective.settings.request_timeout_seconds)
            latch.wait(self._deadline, seconds)
        return latch

    def _note_wait(self, fault: Fault) -> None:
        limited = fault.remedy is Remedy.SLOW_DOWN
        self._runtime.rate_waits += limited
        self._log.doing = RATE_LIMITED if limited else f"waiting to retry after {fault.code}"

    def _attempt(
        self, body: bytes, warmed: Latch, feed: _TextFeed | None, keep_cut: Callable[[Reply], None]
    ) -> Reply:
        log, attempt, start = self._log, Attempt(self._adapter, body), self._log.elapsed
        log.doing = "asking the model"

        def on_data() -> None:
            if not (warmed.is_open and self._endpoint.has_answered):
                self._endpoint.has_answered = True
                warmed.open()
            if feed:
                feed.update(attempt.text_so_far())

        try:
            reply = attempt.run(self._runtime.network.client, self._deadline, on_data)
        except Failure as failure:
            keep_cut(cut := attempt.so_far()._replace(cut=failure.code))
            if attempt.began:
                self._account(cut, len(body))
            log.mark("retry", start, str(failure.where.get("http_status", failure.code)))
            raise
        finally:
            self._endpoint.has_answered |= attempt.answered
        self._account(reply, len(body))
        log.mark("model", start)
        if feed:  # a reply that was not streamed has all its text now
            feed.update(attempt.text_so_far())
        return reply

    def _account(self, reply: Reply, size: int) -> None:
        effective, budget, usage = self._effective, self._runtime.budget, reply.usage
        if budget.is_set and not usage.total:  # or a server that reports nothing would be free
            output = len(codec.encode([block.value for block in reply.blocks])) // 4
            usage = Usage(budget.estimate(effective, size).least.input_tokens, 0, output)
            text = "A reply came without usage, so the budget counts an estimate."
            self._log.audit.note(warning("USAGE_ESTIMATED", text))
        if budget.is_set and not reply.cut:
            budget.learn(effective, size, usage)
        if effective.settings.tokens_per_minute:
            paced = effective.share_of_minute(size // 4)
            self._endpoint.limiter.charge(effective.share_of_minute(usage.total) - paced)
        usage = usage.priced(effective.prices)
        self._log.audit.spend(usage)
        budget.add(usage)

    def _check_quotas(self, request: Request) -> None:
        settings = self._effective.settings
        if self._calls >= settings.max_model_calls > 0:
            cause = f"The run made its {self._calls} model calls."
            raise Failure("ROUND_LIMIT", cause, "Raise --max-model-calls.")
        if settings.max_context_chars and (chars := request.chars) > settings.max_context_chars:
            cause = f"The request has {chars} characters, over the quota of {settings.max_context_chars}."
            raise Failure("CONTEXT_LIMIT", cause, "Raise --max-context-chars, or start a new session.")
