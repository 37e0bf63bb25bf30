"""A model request as scripts and tests see it, whichever protocol carried it."""

import base64
import json
import re
from typing import NamedTuple

TIME_PREFIX = re.compile(r"\A\[UTC [^\]\n]+\]\n")
JSON_MODE = "json"
SIGNATURES = {
    "image/png": b"\x89PNG",
    "image/jpeg": b"\xff\xd8",
    "image/gif": b"GIF8",
    "image/webp": b"WEBP",
    "application/pdf": b"%PDF-",
}


class Refusal(Exception):
    """The request is one that a real provider answers with 400."""


class Turn(NamedTuple):
    role: str  # "user", "assistant" or "tool"
    text: str | None
    calls: tuple = ()
    reasoning: str | None = None
    call_id: str | None = None  # of a tool turn
    media: tuple = ()  # of (media type, bytes)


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
    def media(self):
        return [each for turn in self.turns for each in turn.media]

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


def read_media(kind, encoded, wanted):
    """A picture or a PDF, whose type must start as `wanted` and agree with its bytes."""
    require(kind.startswith(wanted) and re.fullmatch(r"[A-Za-z0-9+/]+=*", encoded), f"Invalid {wanted} data.")
    data = base64.b64decode(encoded)
    require(kind in SIGNATURES and SIGNATURES[kind] in data[:1024], f"The data is not {kind}.")
    return kind, data


def read_data_url(url, wanted):
    require(url.startswith("data:"), "Only data URLs are taken.")
    return read_media(*url.removeprefix("data:").partition(";base64,")[::2], wanted)


def read_file_part(fields):
    require(fields.get("filename", "").endswith(".pdf"), "A file needs a name that ends in .pdf.")
    return read_data_url(fields.get("file_data", ""), "application/pdf")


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
