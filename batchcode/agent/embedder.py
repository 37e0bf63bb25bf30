"""Makes embedding calls, under the runtime's rate control, retries and budget."""

from collections.abc import Callable, Sequence

from batchcode.agent.reservation import Demand
from batchcode.agent.runtime import Runtime
from batchcode.context.exchange import Usage
from batchcode.context.tokens import estimate
from batchcode.deadline import Deadline
from batchcode.memory.vectors import Vector
from batchcode.net.fault import Fault, Remedy
from batchcode.net.retry import RetryPolicy, with_retries
from batchcode.providers import embeddings


class Embedder:
    """Turns texts into vectors with the model of one profile."""

    def __init__(self, runtime: Runtime, profile: str) -> None:
        conf = {"modelconf": profile, "websearch": "none", "price_output": 0}
        self._effective = runtime.resolver.check(conf)
        settings, self._runtime = self._effective.settings, runtime
        self.model = f"{settings.url} {settings.model} {settings.extra_body}"
        # Its own endpoint even if the profile is a chat model's by mistake, as a fatal error stops it.
        self._endpoint = runtime.network.endpoint(self.model, self._effective.key)

    def embed(self, texts: Sequence[str], deadline: Deadline, spend: Callable[[Usage], None]) -> list[Vector]:
        effective, budget = self._effective, self._runtime.budget
        body, guess = embeddings.body_for(effective, texts), sum(map(estimate, texts))

        def attempt() -> embeddings.Embeddings:
            with budget.reserved(Demand(effective, len(body), 0), deadline):
                found = embeddings.fetch(effective, body, len(texts), self._runtime.network.client, deadline)
                self._endpoint.has_answered = True
                prices = effective.prices(found.tokens)
                usage = Usage(found.tokens or (guess if budget.is_set or prices else 0)).priced(prices)
                budget.learn(effective, len(body), usage)
                budget.add(usage)
                spend(usage)
                return found

        policy = RetryPolicy(effective.settings.http_retries, effective.share_of_minute(guess))
        try:
            found = with_retries(attempt, self._endpoint, deadline, policy)
        except Fault as fault:
            if fault.remedy is Remedy.STOP_ENDPOINT:
                self._endpoint.stop(fault)  # later tasks fall back at once
            raise
        return list(map(Vector.of, found.vectors))
