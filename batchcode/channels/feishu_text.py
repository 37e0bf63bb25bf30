"""Reads the messages in Feishu's events, and keeps Feishu from taking our text for markup."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from batchcode import codec
from batchcode.plugins import Incoming, IncomingFile

_MENTION = r"@_user_\d+"
_DISARMED = (
    (r"(?i)<(?=\s*/?\s*(at|a|b|i|u|s)\b)", "\uff1c"),  # a full-width <
    (r"\]\(", "] ("),
    (r"@(?=_all|_user_)", "\uff20"),  # a full-width @
    (r"\*(?=\*.+\*\*)", "*\u200b"),
)


def inert(text: str) -> str:
    """Changes only what Feishu would show as a mention, a link or a style."""
    for pattern, replacement in _DISARMED:
        text = re.sub(pattern, replacement, text)
    return text


def _file(message_id: str, kind: str, key: str, name: str) -> IncomingFile:
    return IncomingFile(name, f"{quote(message_id, '')}/resources/{quote(key, '')}?type={kind}")


def _elements(kind: str, content: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """Yields the parts of any message as those of rich text."""
    if kind in ("text", "image", "file"):
        yield content
    elif kind == "post":
        yield {"text": f"{content.get('title') or ''}\n"}
        for row in content["content"]:
            yield from (*row, {"text": "\n"})


def _text_of(element: Mapping[str, Any]) -> str:
    text = str((element.get("user_id") if element.get("tag") == "at" else element.get("text")) or "")
    return f"{text} ({element['href']})" if element.get("href") not in (None, text) else text


def message_in(payload: bytes, bot: str) -> Incoming | None:
    """Returns the event's message if a person has addressed it to the bot. Raises ValueError if it is malformed."""
    try:
        document = codec.parse_tolerantly(payload)
        if document.get("header", {}).get("event_type") != "im.message.receive_v1":
            return None
        return _addressed(document["event"]["sender"], document["event"]["message"], bot)
    except (LookupError, TypeError, AttributeError):
        raise ValueError("an event lacks its fields") from None


def _addressed(sender: Mapping[str, Any], message: Mapping[str, Any], bot: str) -> Incoming | None:
    mentions, is_group = message.get("mentions") or (), message["chat_type"] != "p2p"
    own = {each["key"] for each in mentions if (each.get("id") or {}).get("open_id") == bot}
    if sender.get("sender_type") != "user" or (is_group and not own):
        return None
    names = {each["key"]: "" if each["key"] in own else f"@{each.get('name')}" for each in mentions}
    message_id, elements = str(message["message_id"]), []
    with suppress(ValueError, LookupError, TypeError):  # then its sender is told that it cannot be read
        content = codec.parse_tolerantly(codec.utf8(message["content"]))
        elements = [{**each} for each in _elements(message["message_type"], content)]
    if any(each.get("tag") == "media" for each in elements):  # the words alone would get a blind answer
        elements = []
    text = re.sub(_MENTION, lambda found: names.get(found[0], found[0]), "".join(map(_text_of, elements)))
    attached = [
        _file(message_id, "file", each["file_key"], str(each.get("file_name") or "file"))
        if "file_key" in each
        else _file(message_id, "image", each["image_key"], "picture")
        for each in elements
        if each.keys() & {"file_key", "image_key"}
    ]
    chat, person = str(message["chat_id"]), str(sender["sender_id"]["open_id"])
    written = (int(message["create_time"]) + 1) / 1000 if message.get("create_time") else None
    return Incoming(message_id, chat, person, text.strip(), tuple(attached), is_group, written)
