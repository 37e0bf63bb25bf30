"""Anthropic Messages on the wire, as strict as the models that bind thinking to its conversation."""

import hashlib
import json
import re

from .chat import halves
from .conversation import Conversation, Turn, read_media, require, require_paired_calls, schema_nodes
from .steps import Call, json_body, typed_sse

PATH = "/messages"
FIELDS = {"model", "max_tokens", "messages", "system", "tools", "stream", "thinking", "output_config"}
FIELDS |= {"cache_control", "metadata", "stop_sequences", "temperature", "top_p"}
BLOCK_FIELDS = {
    "text": {"text", "cache_control"},
    "image": {"source"},
    "document": {"source"},
    "thinking": {"thinking", "signature"},
    "redacted_thinking": {"data"},
    "tool_use": {"id", "name", "input", "caller", "cache_control"},
    "tool_result": {"tool_use_id", "content", "is_error", "cache_control"},
}
MEDIA = {"image": "image/", "document": "application/pdf"}
THINKING_OFF = {"claude-opus-5-5": None, "claude-fable-5-1": None, "claude-sonnet-5-5": "between_tools"}
STOP_REASONS = {"length": "max_tokens", "filtered": "refusal"}
ERROR_TYPES = {
    401: "authentication_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}
REDACTED = "[redacted]"  # as a reply's reasoning, it makes a redacted_thinking block


def credential(request):
    return (
        request.headers.get("x-api-key") or request.headers.get("authorization", "")[len("Bearer ") :] or None
    )


def read(body):
    require(body.keys() <= FIELDS, f"Extra inputs are not permitted: {body.keys() - FIELDS}.")
    require(isinstance(body.get("model"), str) and body["model"], "model is required.")
    require(isinstance(body.get("max_tokens"), int), "max_tokens is required.")
    require(isinstance(body.get("messages"), list) and body["messages"], "messages must not be empty.")
    require(body["messages"][-1].get("role") == "user", "The last message must be the user's.")
    check_sampling_and_thinking(body)
    system = blocks_of(body.get("system", []))
    turns = [turn for position in range(len(body["messages"])) for turn in read_message(body, position)]
    require_paired_calls(turns)
    ids = [call.id for turn in turns for call in turn.calls]
    require(len(set(ids)) == len(ids), "tool_use ids must be unique.")
    lives = [mark.get("ttl", "5m") for mark in cache_marks(body)]
    require(len(lives) <= 4, "At most 4 blocks may have cache_control.")
    require(lives == sorted(lives), "A 1h cache mark must not come after a 5m one.")
    tools = dict(map(read_tool, body.get("tools", ())))
    text = "".join(block["text"] for block in system)
    return Conversation(body["model"], text, tools, turns, bool(body.get("stream")), read_output(body))


def read_output(body):
    if not (form := body.get("output_config", {}).get("format")):
        return None
    require(form.keys() == {"type", "schema"} and form["type"] == "json_schema", "Unknown format.")
    for node in schema_nodes(form["schema"]):
        require(not node.keys() & {"minimum", "maximum", "minLength", "maxLength"}, "Bounds are unsupported.")
        require("properties" not in node or node.get("additionalProperties") is False, "Close each object.")
    return form["schema"]


def check_sampling_and_thinking(body):
    sampling = body.keys() & {"temperature", "top_p"}
    require(len(sampling) < 2, "temperature and top_p cannot both be specified.")
    thinking = body.get("thinking", {"type": "disabled"})
    off = THINKING_OFF.get(body["model"], "disabled") if "thinking" in body else "disabled"
    require(thinking.get("type") in (off, "enabled", "adaptive"), "This model refuses that thinking type.")
    require(thinking["type"] == "disabled" or not sampling, "Sampling cannot be set while thinking.")
    if thinking["type"] == "enabled":
        require(1024 <= thinking.get("budget_tokens", 0) < body["max_tokens"], "Invalid budget_tokens.")
    effort = body.get("output_config", {}).get("effort", "high")
    require(effort in ("low", "medium", "high", "xhigh", "max"), f"Invalid effort {effort}.")


def blocks_of(content):
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    for block in blocks:
        require(block.get("type") in BLOCK_FIELDS, f"Unknown block type {block.get('type')!r}.")
        extra = block.keys() - BLOCK_FIELDS[block["type"]] - {"type"}
        require(not extra, f"Extra inputs are not permitted: {extra}.")
        require(
            block["type"] != "text" or block["text"].strip(), "Text blocks must hold non-whitespace text."
        )
    return blocks


def cache_marks(body):
    contents = [body.get("system", []), *(message["content"] for message in body["messages"])]
    holders = [*body.get("tools", ()), *(block for content in contents for block in blocks_of(content)), body]
    return [holder["cache_control"] for holder in holders if "cache_control" in holder]


def joined(role, blocks):
    sources = [(block["source"], MEDIA[block["type"]]) for block in blocks if block["type"] != "text"]
    require(all(source["type"] == "base64" for source, _ in sources), "A source must be base64.")
    media = tuple(read_media(source["media_type"], source["data"], wanted) for source, wanted in sources)
    return Turn(role, "".join(block.get("text", "") for block in blocks), media=media)


def read_message(body, position):
    message = body["messages"][position]
    blocks = blocks_of(message["content"])
    kinds = [block["type"] for block in blocks]
    require(blocks, "A message must not be empty.")
    if message["role"] == "user":
        require(
            set(kinds) <= {"text", "tool_result", *MEDIA}, "A user message holds text, media and results."
        )
        require(kinds == sorted(kinds, key="tool_result".__ne__), "Results must come ahead of text.")
        follows_calls = position and body["messages"][position - 1]["role"] == "assistant"
        require(follows_calls or "tool_result" not in kinds, "Results must be in the next message.")
        results = [
            joined("tool", blocks_of(block["content"]))._replace(call_id=block["tool_use_id"])
            for block in blocks
            if "tool_use_id" in block
        ]
        if MEDIA.keys() & kinds:
            return [*results, joined("user", blocks[len(results) :])]
        return results + [Turn("user", block["text"]) for block in blocks if "text" in block]
    require(message["role"] == "assistant" and "tool_result" not in kinds, "Invalid role or block.")
    require("thinking" not in kinds[-1], "The final block of an assistant message cannot be thinking.")
    for block in blocks:
        if "thinking" in block["type"]:
            given, right = (
                block.get("signature", block.get("data", "")),
                sign(body, position, block.get("thinking", "")),
            )
            require(given[:16] == right[:16], "Invalid signature in thinking block.")
            require(given == right, "The block is bound to a different conversation.")
    made = tuple(read_call(block) for block in blocks if block["type"] == "tool_use")
    text, reasoning = (
        "".join(block.get(key, "") for block in blocks) or None for key in ("text", "thinking")
    )
    return [Turn("assistant", text, made, reasoning)]


def read_call(block):
    require(re.fullmatch(r"[A-Za-z0-9_-]+", block.get("id", "")), "Invalid tool_use id.")
    require(isinstance(block.get("input"), dict), "A call's input must be an object.")
    return Call(block["name"], json.dumps(block["input"]), block["id"])


def read_tool(tool):
    require(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", tool.get("name", "")), "Invalid tool name.")
    require(tool.get("input_schema", {}).get("type") == "object", "input_schema must be an object.")
    return tool["name"], tool["input_schema"]


def sign(body, position, thinking):
    """One half covers the model and the text, the other all that came before, cache marks apart."""
    earlier = [{"role": "system", "content": body.get("system", [])}, *body["messages"][:position]]
    blocks = [
        {**block, "role": each["role"], "cache_control": None}
        for each in earlier
        for block in blocks_of(each["content"])
    ]
    parts = [body["model"], thinking], [body.get("tools"), blocks]
    return "".join(
        hashlib.sha256(json.dumps(part, sort_keys=True).encode()).hexdigest()[:16] for part in parts
    )


def shape_error(error):
    kind = ERROR_TYPES.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
    body = {"type": "error", "error": {"type": kind, "message": error.message}}
    return json_body(body, status=error.status, headers=error.headers)


def shape_reply(reply, body):
    if body.get("stream"):
        return typed_sse(*stream_events(reply, body))
    blocks = content(reply, body)
    return json_body(
        message(
            reply,
            body,
            [{**each, "input": json.loads(each["input"])} if "input" in each else each for each in blocks],
        )
    )


def content(reply, body):
    """A call's input is still text here."""
    blocks, position = [], len(body["messages"])
    if reply.reasoning == REDACTED:
        blocks.append({"type": "redacted_thinking", "data": sign(body, position, "")})
    elif reply.reasoning is not None:
        blocks.append(
            {
                "type": "thinking",
                "thinking": reply.reasoning,
                "signature": sign(body, position, reply.reasoning),
            }
        )
    if reply.text is not None:
        blocks.append({"type": "text", "text": reply.text})
    return blocks + [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}
        for call in reply.calls
    ]


def message(reply, body, blocks):
    sent, cached, output = reply.usage or (0, 0, 0)
    written = (sent - cached) // 2
    usage = {
        "input_tokens": sent - cached - written,
        "cache_creation_input_tokens": written,
        "cache_read_input_tokens": cached,
        "output_tokens": output,
    }
    reasons = {**STOP_REASONS, "complete": "tool_use" if reply.calls else "end_turn"}
    envelope = {"id": "msg_mock", "type": "message", "role": "assistant", "model": body["model"]}
    return {
        **envelope,
        "content": blocks,
        "stop_reason": reasons.get(reply.finish, reply.finish),
        "usage": usage,
    }


def stream_events(reply, body):
    whole = message(reply, body, [])
    output = whole["usage"]["output_tokens"]
    start = {**whole, "stop_reason": None, "usage": {**whole["usage"], "output_tokens": min(output, 1)}}
    yield {"type": "message_start", "message": start}
    yield {"type": "ping"}
    for index, block in enumerate(content(reply, body)):
        blank = {
            key: {} if key == "input" else ""
            for key in block.keys() & {"text", "thinking", "signature", "input"}
        }
        yield {"type": "content_block_start", "index": index, "content_block": {**block, **blank}}
        for delta in deltas(block):
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": whole["stop_reason"]},
        "usage": {"output_tokens": output},
    }
    yield {"type": "message_stop"}


def deltas(block):
    for key in ("text", "thinking"):
        yield from ({"type": f"{key}_delta", key: piece} for piece in halves(block.get(key)))
    yield from ({"type": "input_json_delta", "partial_json": piece} for piece in halves(block.get("input")))
    if "signature" in block:
        yield {"type": "signature_delta", "signature": block["signature"]}
