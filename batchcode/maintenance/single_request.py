"""Sends one real model request with no session and no retry, and times it."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from batchcode.context.compile import Message
from batchcode.context.exchange import Reply, Request
from batchcode.context.history import CALL
from batchcode.deadline import Deadline
from batchcode.failure import Failure
from batchcode.net.http import Client, Post, Response
from batchcode.providers.model import Attempt, adapter_for
from batchcode.settings.merge import Effective
from batchcode.tools import submit

_SYSTEM = f"Deliver your answer by calling the {submit.NAME} tool."
_PROMPT = "Submit the answer: ready"


class Exchange(NamedTuple):
    """Says how a request went. Times are seconds from its start."""

    reply: Reply  # after a failure, what had come
    failure: Failure | None
    status: int | None  # of the HTTP response
    answered_at: float | None
    first_data_at: float | None  # None unless the reply was streamed
    ended_at: float

    @property
    def calls(self) -> list[tuple[str, str]]:
        """Returns the name and raw arguments of each tool call."""
        functions = (block.value["function"] for block in self.reply.blocks if block.kind == CALL)
        return [(function["name"], function["arguments"]) for function in functions]


class _TimedClient(Client):
    def __init__(self) -> None:
        super().__init__()
        self._start = time.monotonic()
        self.status: int | None = None
        self.answered_at: float | None = None
        self.first_data_at: float | None = None

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    @contextmanager
    def open(self, post: Post, deadline: Deadline) -> Iterator[Response]:
        with super().open(post, deadline) as response:
            self.status, self.answered_at = response.status, self.elapsed
            yield response

    def note_data(self) -> None:
        self.first_data_at = self.first_data_at or self.elapsed


def ask_once(effective: Effective, deadline: Deadline) -> Exchange:
    adapter = adapter_for(effective)
    request = Request(_SYSTEM, (submit.SUBMIT_ANSWER.spec,), [Message("user", _PROMPT)])
    attempt = Attempt(adapter, adapter.body(request))
    with closing(_TimedClient()) as client:
        try:
            reply, failure = attempt.run(client, deadline, client.note_data), None
        except Failure as error:
            reply, failure = attempt.reader.so_far(), error
        times = client.answered_at, client.first_data_at, client.elapsed
        return Exchange(reply, failure, client.status, *times)
