"""Implements the Telegram channel, by long polling. Every URL holds the token, so no error names one."""

import re
import time
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

from batchcode.channels.transport import Answer, Transport, origin_in
from batchcode.plugins import ChannelError, ChannelLimits, Incoming, IncomingFile, Listener, Outgoing

_POLL_SECONDS, _SPARE_SECONDS = 25, 15
_UNREADABLE = {"audio", "voice", "video", "video_note", "sticker", "animation", "contact", "location", "poll"}
_ABOUT_THE_TOKEN = (401, 404)
_CONFLICT = 409


def _parameter(answer: Answer, name: str) -> Any:
    return (answer.document.get("parameters") or {}).get(name)


def _result(answer: Answer) -> Any:
    document = answer.document
    if answer.status == 200 and document.get("ok") is True and "result" in document:
        return document["result"]
    text = f"Telegram answered {answer.status}: {str(document.get('description') or 'no confirmation').rstrip('.')}."
    if answer.status == _CONFLICT:
        text += " Another program polls with this token, or the bot has a webhook."
    is_temporary = answer.status in (*_ABOUT_THE_TOKEN, _CONFLICT)  # the operator can mend those
    raise answer.error(text, is_temporary=is_temporary, wait=_parameter(answer, "retry_after") or 0)


def _own_mentions(
    message: Mapping[str, Any], units: bytes, bot: Mapping[str, Any]
) -> Iterator[tuple[int, int]]:
    """Yields where the text, in UTF-16, names the bot."""
    name = f"@{bot['username']}".lower()
    for entity in message.get("entities") or message.get("caption_entities") or ():
        start, end = 2 * entity["offset"], 2 * (entity["offset"] + entity["length"])
        words = units[start:end].decode("utf-16-le", "replace").lower()
        if entity["type"] in ("mention", "bot_command") and words.endswith(name):
            yield end - 2 * len(name), end
        elif entity["type"] == "text_mention" and entity["user"]["id"] == bot["id"]:
            yield start, end


def _files(message: Mapping[str, Any]) -> Iterator[IncomingFile]:
    if sizes := message.get("photo"):
        yield IncomingFile("picture", max(sizes, key=lambda size: size["width"] * size["height"])["file_id"])
    if (document := message.get("document")) and "animation" not in message:
        yield IncomingFile(document.get("file_name") or "file", document["file_id"])


def message_in(message: Mapping[str, Any], bot: Mapping[str, Any]) -> Incoming | None:
    """Returns the message if a person has addressed it to the bot."""
    units = bytearray(
        (message.get("text") or message.get("caption") or "").encode("utf-16-le", "surrogatepass")
    )
    own, attached = sorted(_own_mentions(message, bytes(units), bot), reverse=True), tuple(_files(message))
    is_group, sender = message["chat"]["type"] != "private", message.get("from")
    is_a_notice = not (units or attached or _UNREADABLE & message.keys())  # such as that something was pinned
    if not sender or sender.get("is_bot") or is_a_notice or (is_group and not own):
        return None
    for start, end in own:
        del units[start:end]
    chat, text = str(message["chat"]["id"]), units.decode("utf-16-le", "replace").strip()
    if _UNREADABLE & message.keys():  # its caption alone would get a blind answer
        text = ""
    own_id = f"{bot['id']}:{chat}:{message['message_id']}"  # each bot numbers each chat's messages from 1
    written = message["date"] + 1 if "date" in message else None
    return Incoming(own_id, chat, str(sender["id"]), text, attached, is_group, written)


def _pass_on(message: Mapping[str, Any], bot: Mapping[str, Any], listener: Listener) -> None:
    try:
        incoming = message_in(message, bot)
    except (LookupError, TypeError, AttributeError):  # or one odd update would hold up all that follow
        return listener.unreadable()
    if incoming:
        listener.received(incoming)


class Telegram:
    """Talks to Telegram as one bot."""

    limits = ChannelLimits(4096, 1, 3, 1 / 30, is_group=lambda chat: not chat.isdecimal())

    def __init__(self, options: Mapping[str, str], secret: str) -> None:
        self._origin = origin_in(options, "https://api.telegram.org")
        self._token, self._http = secret, Transport()
        if not re.fullmatch(r"\d+:[\w-]+", secret):
            raise ChannelError("It needs a bot's token, which has the form 123456:ABC.")

    def _call(self, method: str, body: Mapping[str, object]) -> Answer:
        url = f"{self._origin}/bot{self._token}/{method}"
        return self._http.request(url, body, seconds=_POLL_SECONDS + _SPARE_SECONDS)

    def listen(self, listener: Listener) -> None:
        # The first poll returns at once, and so shows that polling works.
        bot, poll = _result(self._call("getMe", {})), {"timeout": 0, "allowed_updates": ["message"]}
        while listener.is_wanted:
            soonest = time.monotonic() + bool(poll["timeout"])  # in case a proxy answers every poll at once
            updates, poll["timeout"] = _result(self._call("getUpdates", poll)), _POLL_SECONDS
            listener.alive(_POLL_SECONDS + _SPARE_SECONDS + 1)
            for update in updates:
                if "message" in update:
                    _pass_on(update["message"], bot, listener)
                poll["offset"] = update["update_id"] + 1  # the next poll acknowledges it
            if not updates:
                poll.pop("offset", None)  # after a quiet week, Telegram numbers updates anew
                time.sleep(max(0, soonest - time.monotonic()))

    def send(self, message: Outgoing) -> None:
        # No parse_mode, so no markup. And no preview, for which Telegram would fetch a URL that the model chose.
        body = {"chat_id": message.chat, "text": message.text, "link_preview_options": {"is_disabled": True}}
        replies = {
            "message_id": int(message.reply_to.rpartition(":")[2] or 0),
            "allow_sending_without_reply": True,
        }
        answer = self._call("sendMessage", body | ({"reply_parameters": replies} if message.reply_to else {}))
        if moved := _parameter(answer, "migrate_to_chat_id"):
            answer = self._call("sendMessage", body | {"chat_id": moved})
        if "message_id" not in _result(answer):
            raise answer.error("Telegram did not confirm the message.")

    def download(self, file: IncomingFile) -> bytes:
        path = _result(self._call("getFile", {"file_id": file.reference}))["file_path"]
        answer = self._http.request(f"{self._origin}/file/bot{self._token}/{quote(path)}")
        if answer.status != 200:
            raise answer.error(f"Telegram answered {answer.status}.")
        return answer.body
