"""What single providers refuse in Chat Completions. A model's name starts with the provider that it stands for."""

import itertools
import re

from .conversation import require

CALL_FIELDS = {"id", "type", "function"}


def check(body):
    for prefix, rules in RULES.items():
        if body["model"].startswith(prefix):
            rules(body, [message["tool_calls"] for message in body["messages"] if message.get("tool_calls")])


def refuse_fields(body, *names):
    require(
        not any(name in message for message in body["messages"] for name in names), f"{names} is unsupported."
    )


def openai(body, _):
    refuse_fields(body, "reasoning", "reasoning_content")
    require("max_tokens" not in body, "Use max_completion_tokens.")
    require(
        body.get("temperature", 1) == body.get("top_p", 1) == 1, "Only the default sampling is supported."
    )


def gemini(_, steps):
    signed = (
        first.get("extra_content", {}).get("google", {}).get("thought_signature") for first, *_ in steps
    )
    require(all(signed), "A function call is missing a thought_signature.")


def groq(body, steps):
    refuse_fields(body, "reasoning_content")
    require(all(call.keys() == CALL_FIELDS for step in steps for call in step), "A property is unsupported.")


def mistral(body, steps):
    groq(body, steps)
    refuse_fields(body, "reasoning")
    replies = (message for message in body["messages"] if message["role"] == "assistant")
    require(all(each.get("content") or each.get("tool_calls") for each in replies), "A reply is empty.")
    require(
        not body.keys() & {"max_completion_tokens", "store", "stream_options"},
        "Extra inputs are not permitted.",
    )
    ids = (call["id"] for step in steps for call in step)
    require(all(re.fullmatch("[A-Za-z0-9]{9}", each) for each in ids), "A call id must be 9 alphanumerics.")
    parts = (
        part
        for message in body["messages"]
        if isinstance(message.get("content"), list)
        for part in message["content"]
    )
    require(all(part["type"] != "file" for part in parts), "A PDF goes as document_url.")
    roles = itertools.pairwise(message["role"] for message in body["messages"])
    require(("tool", "user") not in roles, "Unexpected role 'user' after role 'tool'.")


RULES = {"azure-": openai, "openai-": openai, "gemini-": gemini, "groq-": groq, "mistral-": mistral}
