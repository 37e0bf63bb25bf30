"""What the mocks of messaging services share: the messages that arrived, and scripted faults."""

import time
from collections import deque
from typing import NamedTuple

from support.server import LoopbackServer
from support.steps import json_body


class Sent(NamedTuple):
    """A message that people can see in a chat."""

    chat: str
    text: str
    reply_to: object
    time: float


def after_arrival(step):
    """A fault that strikes once the service has taken the message."""
    return "arrived", step


class Service(LoopbackServer):
    """`faults` has a step for each of the next sends, or None to let one through."""

    def __init__(self):
        super().__init__()
        self.sent, self.faults, self.files = [], deque(), {}
        self.sends = self.throttled = 0

    def texts(self, chat=None):
        return [each.text for each in self.sent if chat in (None, each.chat)]

    def wait_for(self, count, chat=None):
        """Returns the texts, once there are so many."""
        self.wait_until(
            lambda: len(self.texts(chat)) >= count, f"{count} messages, beyond {self.texts(chat)[-5:]}"
        )
        return self.texts(chat)

    def with_faults(self, send):
        self.sends += 1
        fault = self.faults.popleft() if self.faults else None
        if fault is None:
            return send()
        if type(fault) is tuple:
            send()
            return fault[1]
        return fault

    def is_too_fast(self, chat, most, seconds):
        recent = [
            each for each in self.sent[-500:] if each.chat == chat and time.monotonic() - each.time < seconds
        ]
        self.throttled += len(recent) >= most
        return len(recent) >= most

    def show(self, chat, text, reply_to=None):
        self.sent.append(Sent(chat, text, reply_to, time.monotonic()))
        self.changed.notify_all()


class Webhook(Service):
    """Takes JSON at a path that is its password."""

    SECRET = "T0-webhook-4f9a1c77"

    def __init__(self):
        super().__init__()
        self.url = f"{self.origin}/hooks/{self.SECRET}"

    def choose(self, request):
        assert (request.method, request.path) == ("POST", f"/hooks/{self.SECRET}")
        assert request.headers["idempotency-key"] == request.json["id"]
        return self.with_faults(lambda: self.show("", request.json["text"]) or json_body({}))
