"""Sums up the settings that shape an answer, so that a stored answer can be compared with a new call."""

import re
from collections.abc import Mapping

from batchcode import codec
from batchcode.settings.mcp_servers import servers_in
from batchcode.settings.protocols import PROTOCOLS, protocol_at
from batchcode.settings.table import Settings
from batchcode.settings.tools import entries_of

Shape = Mapping[str, str]  # the model, and a digest of each other such setting that is not at its default
SHAPING = tuple(name for name, field in Settings.fields.items() if field.shapes)


def _meaning(name: str, value: object) -> object:
    """Returns one value for all the spellings that have the same effect."""
    if name == "url" and isinstance(value, str):  # its host or a deployment may choose the model
        host, _, path = value.partition("?")[0].partition("//")[2].rstrip("/").partition("/")
        ending = PROTOCOLS[protocol].path if (protocol := protocol_at(value)) else ""
        return re.sub(":[0-9]+$", "", host.lower()), f"/{path}".removesuffix(ending)
    if name == "mcp_servers" and isinstance(value, dict):
        return sorted(servers_in(value))  # a new token for a server changes no answer
    if name in ("tools", "confirm") and isinstance(value, (str, list)):
        return sorted(entries_of(value))
    if isinstance(value, dict):
        return sorted((key, _meaning("", part)) for key, part in value.items())
    if (name, value) in (("websearch", "none"), ("reasoning_effort", "auto")):
        return None
    return int(value) if isinstance(value, float) and value.is_integer() else value


def shape_of(settings: Settings) -> Shape:
    meanings = ((name, _meaning(name, getattr(settings, name))) for name in SHAPING)
    chosen = (pair for pair in meanings if pair[1] != _meaning(pair[0], Settings.fields[pair[0]].default))
    return {name: codec.digest(codec.encode(value))[:8] for name, value in chosen} | {"model": settings.model}


def differences(one: Shape, other: Shape) -> list[str]:
    return [name for name in SHAPING if one.get(name) != other.get(name)]
