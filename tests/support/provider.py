"""A scripted model provider, as strict as the real ones."""

import itertools
from collections import deque

from . import anthropic, chat, dialects, responses
from .conversation import Refusal, require, require_valid_unicode
from .server import LoopbackServer
from .steps import HttpError, Reply, http_error, json_body, say, submit

MODEL_KEY = "sk-mock-7c1f0e5d9b2a4c68"
WIRES = (chat, anthropic, responses)


def echo(request):
    """A well-behaved agent: it submits "echo: " and its prompt, then signs off."""
    conversation = request.conversation
    return say("Done.") if conversation.submitted else submit(f"echo: {conversation.prompt}")


class Provider(LoopbackServer):
    """A request gets the next step scripted for its prompt, else the next one of `script`, else `default`.

    `default` is `echo` until a test replaces it, so a script may end at its submission.
    A request that a real provider would refuse gets a 400, takes no step, and fails the test.
    """

    def __init__(self):
        super().__init__()
        self.url = self.url_for(chat)
        self.keys = {MODEL_KEY}  # add None to admit requests without a key
        self.default = echo
        self.models = None  # or the names that it lists
        self._queue = deque()
        self._queues_by_prompt = {}
        self._call_numbers = itertools.count(1)

    def url_for(self, wire):
        return f"{self.origin}/v1{wire.PATH}"

    def script(self, *steps):
        self._queue.extend(steps)

    def script_for(self, prompt, *steps):
        """Steps for the task whose user text ends with `prompt`, whenever its requests arrive."""
        self._queues_by_prompt.setdefault(prompt, deque()).extend(steps)

    def requests_for(self, prompt):
        """The requests whose last user text is exactly `prompt`."""
        return [each for each in self.requests if each.conversation and each.conversation.prompt == prompt]

    def choose(self, request):
        wire = wire_of(request)
        if request.method == "GET" and request.path == "/v1/models" and self.models is not None:
            return self._listing(request)
        if wire is None or request.method != "POST":
            return http_error(404, f"No route for {request.method} {request.path}.")
        key = request.headers.get("api-key") or wire.credential(request)  # the first is Azure's
        if key not in self.keys:
            # Real providers quote the key, which the client must not pass on.
            return http_error(401, f"Incorrect API key provided: {key}.", code="invalid_api_key")
        try:
            require(request.headers.get("content-type", "").startswith("application/json"), "Send JSON.")
            require(isinstance(request.json, dict), "The body is not a JSON object in UTF-8.")
            require_valid_unicode(request.json)
            request.conversation = wire.read(request.json)
            require(wire is not anthropic or "anthropic-version" in request.headers, "Name a version.")
            if wire is chat:
                dialects.check(request.json)
        except Refusal as refusal:
            self.problems.append(f"400 {refusal} {request}")
            return http_error(400, str(refusal))
        return self._next_step(request.conversation.prompt)

    def _listing(self, request):
        if (key := request.headers.get("x-api-key") or chat.credential(request)) not in self.keys:
            return http_error(401, f"Incorrect API key provided: {key}.", code="invalid_api_key")
        return json_body(
            {"object": "list", "data": [{"id": name, "object": "model"} for name in self.models]}
        )

    def shape(self, step, request):
        wire = wire_of(request) or chat
        if isinstance(step, HttpError):
            return wire.shape_error(step)
        if isinstance(step, Reply):
            named = [call._replace(id=call.id or f"call_{next(self._call_numbers)}") for call in step.calls]
            return wire.shape_reply(step._replace(calls=tuple(named)), request.json)
        return super().shape(step, request)

    def _next_step(self, prompt):
        endings = [ending for ending in self._queues_by_prompt if prompt.endswith(ending)]
        queue = self._queues_by_prompt[max(endings, key=len)] if endings else self._queue
        return queue.popleft() if queue else self.default


def wire_of(request):
    return next((wire for wire in WIRES if request.path.endswith(wire.PATH)), None)
