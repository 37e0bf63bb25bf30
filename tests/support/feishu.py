"""A strict mock of Feishu: tokens, the long connection, messages and their files."""

import itertools
import json
import re
import time
from urllib.parse import parse_qs, urlsplit

from support.messaging import Service
from support.steps import Response, json_body
from support.websocket import BINARY, WebSocketServer, frame

APP_ID, APP_SECRET, BOT, ALICE, BOB = "cli_mock", "fs-secret-5d21b7c9e0a4", "ou_bot", "ou_alice", "ou_bob"
TOKEN_STEM, SERVICE = "t-mock-8e41c2", 7


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def fields(data):
    stream, found = iter(data), []

    def number(first):
        return first if first < 128 else first & 127 | number(next(stream)) << 7

    for first in stream:
        tag, value = number(first), number(next(stream))
        found.append((tag >> 3, bytes(itertools.islice(stream, value)) if tag & 7 == 2 else value))
    return found


def record(method, headers, payload, sequence=0):
    pairs = (
        field(5, field(1, name.encode()) + field(2, str(value).encode())) for name, value in headers.items()
    )
    return b"".join(
        (
            field(1, sequence),
            field(2, 1 << 62),
            field(3, SERVICE),
            field(4, method),
            *pairs,
            field(8, payload),
        )
    )


def refusal(code, status=400, headers=None):
    return json_body({"code": code, "msg": f"refused with {code}"}, status=status, headers=headers)


def mention(key, open_id, name="Bot"):
    return {"key": key, "id": {"open_id": open_id, "union_id": "on_1"}, "name": name, "tenant_key": "t"}


def event_for(message_id, chat, content, kind="text", sender=ALICE, mentions=None):
    """A chat whose ID has `group` in it is one."""
    message = {"message_id": message_id, "chat_id": chat, "chat_type": "group" if "group" in chat else "p2p"}
    message |= {
        "message_type": kind,
        "content": json.dumps(content),
        "create_time": f"{time.time() * 1000:.0f}",
    }
    return {
        "schema": "2.0",
        "header": {
            "event_id": f"ev_{time.time_ns()}",
            "event_type": "im.message.receive_v1",
            "app_id": APP_ID,
        },
        "event": {
            "sender": {"sender_type": "user", "sender_id": {"open_id": sender}},
            "message": message | ({"mentions": mentions} if mentions else {}),
        },
    }


class Feishu(Service):
    """An event that is not acknowledged with 200 comes again on the next connection."""

    def __init__(self):
        super().__init__()
        self.ping_seconds, self.answers_pings, self.handshake_refusal = 120, True, None
        self.peer, self.upgrades, self.acks, self.unacked = None, 0, [], {}
        self.tokens, self.events, self._uuids, self._numbers = set(), {}, {}, itertools.count(1)
        self._websockets = WebSocketServer(self._connected, self.problems)

    def stop(self):
        self._websockets.stop()
        if self.peer:
            self.peer.cut()
        super().stop()

    def say(self, text, chat="oc_alice", kind="text", parts=1, **about):
        """A person writes. `text` is the content itself for another kind. Returns the message's ID."""
        with self.changed:
            message_id = f"om_in{next(self._numbers)}"
            self.events[message_id] = event_for(
                message_id, chat, {"text": text} if kind == "text" else text, kind, **about
            )
            self.push(message_id, parts)
        return message_id

    def push(self, message_id, parts=1):
        """Delivers an event, again if need be. Its parts go last first."""
        with self.changed:
            self.unacked[message_id] = True
            payload, number = (
                json.dumps(self.events[message_id], ensure_ascii=False).encode(),
                next(self._numbers),
            )
            size = -(-len(payload) // parts)
            for seq in reversed(range(parts)) if self.peer else ():
                headers = {
                    "type": "event",
                    "message_id": f"{message_id}/{number}",
                    "trace_id": "tr",
                    "sum": parts,
                    "seq": seq,
                }
                self.peer.write(
                    frame(BINARY, record(1, headers, payload[seq * size : (seq + 1) * size], number))
                )

    def wait_for_acks(self):
        self.wait_until(lambda: not self.unacked, "every acknowledgement")

    def _connected(self, peer):
        assert "authorization" not in peer.request.headers and f"service_id={SERVICE}" in peer.request.target
        if self.handshake_refusal:
            return peer.respond("400 Bad Request", {**self.handshake_refusal, "Content-Length": 0})
        peer.accept()
        with self.changed:
            self.peer, self.upgrades = peer, self.upgrades + 1
            for message_id in list(self.unacked):
                self.push(message_id)
            self.changed.notify_all()
        for data in peer.messages():
            self._take(peer, fields(data))

    def _take(self, peer, found):
        last = dict(found)
        assert {1, 2, 3, 4} <= last.keys() and last[3] == SERVICE, found
        headers = {
            pair[1].decode(): pair[2].decode() for pair in (dict(fields(it)) for n, it in found if n == 5)
        }
        if last[4] == 0:
            assert headers == {"type": "ping"}, headers
            config = json.dumps(self._client_config()).encode()
            return self.answers_pings and peer.write(frame(BINARY, record(0, {"type": "pong"}, config)))
        message_id, _, number = headers["message_id"].partition("/")
        assert headers["biz_rt"].isdecimal() and (last[1], last[2]) == (int(number), 1 << 62), found
        with self.changed:
            self.acks.append((message_id, code := json.loads(last[8])["code"]))
            if code == 200:
                self.unacked.pop(message_id, None)
            self.changed.notify_all()

    def _client_config(self):
        return {
            "ReconnectCount": -1,
            "ReconnectInterval": 1,
            "ReconnectNonce": 1,
            "PingInterval": self.ping_seconds,
        }

    def choose(self, request):
        if request.path == "/callback/ws/endpoint":
            if (request.json["AppID"], request.json["AppSecret"]) != (APP_ID, APP_SECRET):
                return refusal(1000040345, 200)
            url = f"{self._websockets.origin}/ws/v2?device_id=1&service_id={SERVICE}&ticket={TOKEN_STEM}"
            return json_body(
                {"code": 0, "msg": "", "data": {"URL": url, "ClientConfig": self._client_config()}}
            )
        if request.path == "/open-apis/auth/v3/tenant_access_token/internal":
            if request.json != {"app_id": APP_ID, "app_secret": APP_SECRET}:
                return json_body({"code": 10014, "msg": f"app secret invalid: {request.json['app_secret']}"})
            self.tokens.add(token := f"{TOKEN_STEM}{next(self._numbers)}")
            return json_body({"code": 0, "msg": "ok", "tenant_access_token": token, "expire": 7200})
        if request.headers.get("authorization", "").removeprefix("Bearer ") not in self.tokens:
            return refusal(99991663)
        return self._api(request, parse_qs(urlsplit(request.target).query))

    def _api(self, request, query):
        route = f"{request.method} {request.path.removeprefix('/open-apis')}"
        if route == "GET /bot/v3/info":
            return json_body({"code": 0, "msg": "ok", "bot": {"open_id": BOT, "app_name": "Bot"}})
        if found := re.fullmatch(r"GET /im/v1/messages/(\w+)/resources/([\w-]+)", route):
            assert query["type"] == ["image" if found[2].startswith("img") else "file"], request
            if found[1] not in self.events or found[2] not in self.files:
                return refusal(234003)
            headers = {
                "Content-Type": "application/octet-stream",
                "Content-Disposition": 'attachment; filename="f"',
            }
            return Response(200, headers, (self.files[found[2]],))
        if found := re.fullmatch(r"POST /im/v1/messages/(\w+)/reply", route):
            chat = self.events[found[1]]["event"]["message"]["chat_id"]
            return self.with_faults(lambda: self._send(request, chat, found[1]))
        assert route == "POST /im/v1/messages", route
        chat = request.json["receive_id"]
        if chat[:3] != {"chat_id": "oc_", "open_id": "ou_"}[query["receive_id_type"][0]]:
            return refusal(230001)
        return self.with_faults(lambda: self._send(request, chat, None))

    def _send(self, request, chat, reply_to):
        text, uuid = (
            json.loads(request.json["content"])["text"],
            request.json.get("uuid") or next(self._numbers),
        )
        assert request.json["msg_type"] == "text" and text.strip() and len(str(uuid)) <= 50, request
        if len(request.body) > 150_000:
            return refusal(230025)
        if uuid not in self._uuids:
            if self.is_too_fast(chat, 5, 1):
                return refusal(230020)
            self._uuids[uuid] = f"om_out{next(self._numbers)}"
            self.show(chat, text, reply_to)
        return json_body(
            {"code": 0, "msg": "success", "data": {"message_id": self._uuids[uuid], "chat_id": chat}}
        )
