"""The table of model protocols."""

from typing import NamedTuple


class ProtocolEntry(NamedTuple):
    """One row of the table. Its adapter is imported only by a run that speaks the protocol."""

    path: str  # how its URLs end
    code: str  # MODULE:NAME of its Adapter


PROTOCOLS = {
    "chat": ProtocolEntry("/chat/completions", "batchcode.providers.chat:Chat"),
    "anthropic": ProtocolEntry("/messages", "batchcode.providers.anthropic:Anthropic"),
    "responses": ProtocolEntry("/responses", "batchcode.providers.responses:Responses"),
}


def protocol_at(url: str) -> str | None:
    path = url.partition("?")[0].rstrip("/")
    return next((name for name, entry in PROTOCOLS.items() if path.endswith(entry.path)), None)
