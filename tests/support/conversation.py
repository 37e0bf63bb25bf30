"""A model request as scripts and tests see it, whichever protocol carried it."""

import json
import re
from typing import NamedTuple

TIME_PREFIX = re.compile(r"\A\[UTC [^\]\n]+\]\n")
JSON_MODE = "json"


class Refusal(Exception):
    """The request is one that a real provider answers with 400."""


class Turn(NamedTuple):
    role: str  # "user", "assistant" or "tool"
    text: str | None
    calls: tuple = ()
    reasoning: str | None = None
    call_id: str | None = None  # of a tool turn


class Conversation(NamedTuple):
    model: str
    system: str
    tools: dict  # name -> JSON Schema of the arguments
    turns: list
    stream: bool
    output: dict | str | None = None  # the reply's JSON Schema, or JSON_MODE

    @property
    def prompts(self):
        """Every user text, without its time prefix."""
        return [TIME_PREFIX.sub("", turn.text) for turn in self.turns if turn.role == "user"]

    @property
    def prompt(self):
        return self.prompts[-1]

    @property
    def current(self):
        """The turns since the last user text."""
        start = max(index for index, turn in enumerate(self.turns) if turn.role == "user")
        return self.turns[start + 1 :]

    @property
    def step(self):
        """How many replies the last user text has had."""
        return sum(turn.role == "assistant" for turn in self.current)

    @property
    def results(self):
        """The parsed tool feedback since the last user text."""
        return [json.loads(turn.text) for turn in self.current if turn.role == "tool"]

    @property
    def submitted(self):
        return any(call.name == "submit_answer" for turn in self.current for call in turn.calls)


def require(condition, message):
    if not condition:
        raise Refusal(message)


def require_valid_unicode(value):
    try:
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode("utf-8")
    except ValueError as error:
        raise Refusal(f"The body has a lone surrogate or a number that JSON lacks: {error}") from None


def schema_nodes(schema):
    yield schema
    named = (part for key in ("properties", "$defs") for part in schema.get(key, {}).values())
    for part in (*named, *schema.get("anyOf", ()), schema.get("items")):
        yield from schema_nodes(part) if isinstance(part, dict) else ()


def read_named_schema(form):
    """The schema of a reply, as both of OpenAI's protocols take it."""
    require(re.fullmatch(r"[\w-]{1,64}", form.get("name", "")), "The format needs a name.")
    require(form.get("schema", {}).get("type") == "object", "The root of the schema must be an object.")
    for node in schema_nodes(form["schema"]) if form.get("strict") else ():
        require(node.keys() & {"type", "anyOf", "$ref"}, "A schema must have a type.")
        require(not node.keys() & {"oneOf", "allOf", "not", "default"}, "A keyword is not permitted.")
        if "object" in node.get("type", ()):
            require(node.get("additionalProperties") is False, "additionalProperties must be false.")
            require(set(node.get("required", ())) == set(node.get("properties", ())), "Require every key.")
    return form["schema"]


def require_paired_calls(turns):
    pending = set()
    for turn in turns:
        if turn.role == "tool":
            require(turn.call_id in pending, f"The result for {turn.call_id!r} follows no such call.")
            pending.remove(turn.call_id)
        else:
            require(not pending, f"These calls have no result: {sorted(pending)}.")
            pending = {call.id for call in turn.calls}
            require(len(pending) == len(turn.calls), "Two calls of one message share an id.")
    require(not pending, f"These calls have no result: {sorted(pending)}.")
