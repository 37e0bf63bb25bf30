"""Converts an MCP server's tools and results into the forms that models accept."""

import binascii
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from batchcode import codec
from batchcode.context.exchange import ToolSpec
from batchcode.documents.kinds import PICTURES, kind_of
from batchcode.documents.reading import media_in
from batchcode.failure import Failure
from batchcode.tools.mcp.masking import Mask
from batchcode.tools.mcp.param_headers import HeaderPaths, header_paths_in
from batchcode.tools.mcp.protocol import Message, list_in, object_in
from batchcode.tools.tool import Shown

_MAX_NAME = 64
_STRUCTURE = ("type", "required", "format", "$ref")
_COMBINATORS = ("allOf", "anyOf", "oneOf")
_REFUSED_AT_THE_TOP = (*_COMBINATORS, "not", "enum", "const", "$schema")


class RemoteTool(NamedTuple):
    """A RemoteTool is one tool of an MCP server, with the spec under which the model sees it."""

    name: str  # as the server knows it
    spec: ToolSpec
    read_only: bool
    header_paths: HeaderPaths


def offered_name(server: str, tool: str) -> str:
    """Returns a tool name that every provider accepts and that does not depend on the other tools."""
    name = f"{server}__{tool}"
    safe = re.sub(r"^(?=[0-9-])|[^A-Za-z0-9_-]", "_", name)
    if safe == name and len(name) <= _MAX_NAME and name.index("__") == len(server):
        return name
    return f"{safe[: _MAX_NAME - 9]}_{codec.digest(codec.encode([server, tool]))[:8]}"


def remote_tools_of(server: str, listing: list[Any], mask: Mask, over_http: bool) -> list[RemoteTool]:
    """Returns a server's usable tools, sorted so that a change in its order cannot spoil the prompt cache."""
    remotes = {}
    for tool in map(object_in, listing):
        name, schema = tool.get("name"), object_in(tool.get("inputSchema"))
        header_paths = header_paths_in(schema) if over_http else {}
        needs_tasks = object_in(tool.get("execution")).get("taskSupport") == "required"
        if isinstance(name, str) and name and header_paths is not None and not needs_tasks:
            description = mask.text(str(tool.get("description") or tool.get("title") or name))
            spec = ToolSpec(offered_name(server, name), description, _parameters(_masked(schema, mask)))
            read_only = object_in(tool.get("annotations")).get("readOnlyHint") is True
            remotes[spec.name] = RemoteTool(name, spec, read_only, header_paths)
    return [remotes[name] for name in sorted(remotes)]


def _masked(schema: Any, mask: Mask) -> Any:
    """Hides secrets in a schema but not in its keys or structure, where a chance match would break it."""
    if isinstance(schema, dict):
        return {
            key: part if key in _STRUCTURE and not isinstance(part, dict) else _masked(part, mask)
            for key, part in schema.items()
        }
    return [_masked(part, mask) for part in schema] if isinstance(schema, list) else mask.json_value(schema)


def _parameters(schema: Message) -> Message:
    """Flattens a schema into the plain object that providers require. The server still checks the rest."""
    properties = dict(object_in(schema.get("properties")))
    for branch in (branch for key in _COMBINATORS for branch in list_in(schema.get(key))):
        for name, field in object_in(object_in(branch).get("properties")).items():
            known = properties.setdefault(name, field)
            if known != field:
                properties[name] = {"anyOf": [known, field]}
    kept = {key: part for key, part in schema.items() if key not in _REFUSED_AT_THE_TOP and part is not None}
    return {**kept, "type": "object", "properties": properties}


def media_of(result: Message, tool: str) -> dict[int, Shown]:
    """Returns the result's sound pictures, by their positions in its content."""
    found: dict[int, Shown] = {}
    for at, block in enumerate(map(object_in, list_in(result.get("content")))):
        with suppress(ValueError, Failure):  # the text then says that it is not shown
            data = binascii.a2b_base64(str(block.get("data")) if block.get("type") == "image" else "")
            if (kind := kind_of(data)) in PICTURES and (blob := media_in(data, kind, tool).blob):
                found[at] = Shown(f"picture {len(found) + 1} of {tool}", blob, partial(bytes, data))
    return found


def feedback_of(result: Message, media: Mapping[int, Shown]) -> Message:
    blocks = list_in(result.get("content"))
    texts = [
        f"[{media[at].name}]" if at in media else _text_of(object_in(each)) for at, each in enumerate(blocks)
    ]
    text, structured = "\n".join(texts), result.get("structuredContent")
    if structured is None:
        return {"content": text}
    values = [_parsed(each) for each in texts]
    if not texts or values == [structured]:
        return {"structured": structured}
    wrapped = list(object_in(structured).values())
    if wrapped in ([text], [texts], [blocks], [values], values):  # the same again, under one key
        return {"content": text}
    return {"content": text, "structured": structured}


def _parsed(text: str) -> object:
    with suppress(ValueError):
        return codec.parse(text)
    return text


def _text_of(block: Message) -> str:
    kind, body = block.get("type"), object_in(block.get("resource")) or block
    if isinstance(text := body.get("text"), str):
        return f"[resource {body.get('uri')}]\n{text}" if kind == "resource" else text
    facts = [str(body[key]) for key in ("uri", "name", "mimeType", "description") if body.get(key)]
    if isinstance(data := body.get("data", body.get("blob")), str):
        facts.append(f"{len(data.rstrip('=')) * 3 // 4} bytes, not shown")
    return f"[{kind}: {', '.join(facts)}]"
