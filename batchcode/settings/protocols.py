"""Lists the supported model protocols, and recognises each by its URL."""

import functools
from typing import NamedTuple


class ProtocolEntry(NamedTuple):
    """A ProtocolEntry names a protocol's URL path and its adapter, which is imported only when used."""

    path: str  # how its URLs end
    code: str  # MODULE:NAME of its Adapter


PROTOCOLS = {
    "chat": ProtocolEntry("/chat/completions", "batchcode.providers.chat:Chat"),
    "anthropic": ProtocolEntry("/messages", "batchcode.providers.anthropic:Anthropic"),
    "responses": ProtocolEntry("/responses", "batchcode.providers.responses:Responses"),
}


@functools.lru_cache(maxsize=64)  # each run asks
def protocol_at(url: str) -> str | None:
    path = url.partition("?")[0].rstrip("/")
    return next((name for name, entry in PROTOCOLS.items() if path.endswith(entry.path)), None)
