"""A strict mock of Telegram's Bot API."""

import itertools
import json
import re
import time
from urllib.parse import parse_qsl, unquote

from support.messaging import Service
from support.steps import Response, json_body

TOKEN, ALICE = "4242:AAF-mock_9c3e71d05b", 1001
BOT = {"id": 4242, "is_bot": True, "first_name": "Bot", "username": "Mock_bot"}


def refusal(status, description, **parameters):
    body = {"ok": False, "error_code": status, "description": description}
    return json_body(body | ({"parameters": parameters} if parameters else {}), status=status)


def _ok(result):
    return json_body({"ok": True, "result": result})


def _units(text):
    return len(text.encode("utf-16-le")) // 2


def _chat(number):
    return {"id": number, "type": "private" if number > 0 else "supergroup"}


def message_for(number, text, chat=ALICE, sender=ALICE, **more):
    """The message as Telegram sends it, with an entity for each command and mention."""
    entities = [
        {
            "type": "bot_command" if found[0][0] == "/" else "mention",
            "offset": _units(text[: found.start()]),
            "length": len(found[0]),
        }
        for found in re.finditer(r"^/\w+(@\w+)?|@\w+", text)
    ]
    words = {"caption": text, "caption_entities": entities} if more else {"text": text, "entities": entities}
    person = {"id": sender, "is_bot": False, "first_name": "A"}
    about = {"message_id": number, "date": int(time.time()), "chat": _chat(chat), "from": person}
    return {**about, **{key: value for key, value in words.items() if value}, **more}


class Telegram(Service):
    """An update comes with every poll until an offset has passed it."""

    def __init__(self):
        super().__init__()
        self.updates, self.poll_faults, self._numbers, self._poll = [], [], itertools.count(1), None

    def say(self, text, chat=ALICE, **about):
        with self.changed:
            message = message_for(next(self._numbers), text, chat, **about)
            self.push(message)
        return message

    def push(self, message):
        with self.changed:
            self.updates.append({"update_id": next(self._numbers), "message": message})
            self.changed.notify_all()

    def wait_for_acks(self):
        self.wait_until(lambda: not self.updates, "every acknowledgement")

    def choose(self, request):
        path = unquote(request.path)
        if path.startswith(f"/file/bot{TOKEN}/files/"):
            return Response(200, {}, (self.files[path.rpartition("/")[2]],))
        token, _, method = path.removeprefix("/bot").partition("/")
        if token != TOKEN:
            return refusal(401, f"Unauthorized: {request.path}")
        body = request.json or dict(parse_qsl(request.body.decode()))
        if method == "getUpdates":
            return self.poll_faults.pop(0) if self.poll_faults else self._updates(request, body)
        if method == "getFile":
            file = {
                "file_id": body["file_id"],
                "file_unique_id": "u",
                "file_path": f"files/{body['file_id']}",
            }
            return (
                _ok(file) if body["file_id"] in self.files else refusal(400, "Bad Request: file is too big")
            )
        if method == "sendMessage":
            return self.with_faults(lambda: self._send(body))
        return _ok({"getMe": BOT, "deleteWebhook": True}[method])

    def _updates(self, request, body):
        self._poll, self.updates = (
            request,
            [each for each in self.updates if each["update_id"] >= int(body.get("offset", 0))],
        )
        self.changed.notify_all()
        self.changed.wait_for(
            lambda: self.updates or self._poll is not request, float(body.get("timeout", 0))
        )
        if self._poll is not request:
            return refusal(409, "Conflict: terminated by other getUpdates request")
        return _ok(self.updates[:100])

    def _send(self, body):
        chat, text, reply = int(body["chat_id"]), body["text"], body.get("reply_parameters") or {}
        assert "parse_mode" not in body and "entities" not in body, body
        if not text.strip() or _units(text) > 4096:
            return refusal(400, "Bad Request: message is empty or too long")
        if self.is_too_fast(str(chat), *((1, 1) if chat > 0 else (20, 60))):
            return refusal(429, "Too Many Requests: retry after 1", retry_after=1)
        self.show(str(chat), text, (json.loads(reply) if isinstance(reply, str) else reply).get("message_id"))
        return _ok(
            {"message_id": next(self._numbers), "date": int(time.time()), "chat": _chat(chat), "text": text}
        )
