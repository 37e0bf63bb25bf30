"""Embedding calls, under the batch's rate control, retries and budget."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from batchcode.context.exchange import Usage
from batchcode.context.tokens import estimate
from batchcode.deadline import Deadline
from batchcode.net.fault import Fault, Remedy
from batchcode.net.retry import RetryPolicy, with_retries
from batchcode.providers import embeddings
from batchcode.runner.services import Services
from batchcode.settings.merge import Resolver
from batchcode.store.memory_vectors import Vector


class Embedder:
    def __init__(self, resolver: Resolver, profile: str, services: Services) -> None:
        self._effective = resolver.check({"modelconf": profile, "websearch": "none", "price_output": 0})
        settings, self._services = self._effective.settings, services
        self.model = f"{settings.url} {settings.model} {settings.extra_body}"
        # Its own gate even if the profile is a chat model's by mistake, as a fatal error stops it.
        self._limiter = services.network.limiter(self.model, self._effective.key)

    def embed(self, texts: Sequence[str], deadline: Deadline, spend: Callable[[Usage], None]) -> list[Vector]:
        effective, budget = self._effective, self._services.budget
        body, guess = embeddings.body_for(effective, texts), sum(map(estimate, texts))

        def attempt() -> embeddings.Embeddings:
            reservation = budget.reserve(effective, len(body), deadline) if budget.is_set else None
            try:
                found = embeddings.fetch(effective, body, len(texts), self._services.network.client, deadline)
                self._limiter.has_answered = True
                usage = Usage(found.tokens or (guess if budget.is_set else 0)).priced(effective.prices)
                budget.learn(effective, len(body), usage)
                budget.add(usage)
                spend(usage)
                return found
            finally:
                if reservation:
                    budget.release(reservation)

        share = effective.share_of_minute(guess)
        try:
            found = with_retries(
                attempt, self._limiter, deadline, RetryPolicy(effective.settings.http_retries, share)
            )
        except Fault as fault:
            if fault.remedy is Remedy.STOP_ENDPOINT:
                self._limiter.stop(fault)  # later tasks fall back at once
            raise
        return list(map(Vector.of, found.vectors))
