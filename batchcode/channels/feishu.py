"""Implements the Feishu and Lark channel, for a self-built bot with a long connection."""

import threading
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from batchcode import codec
from batchcode.channels.feishu_connection import Connection
from batchcode.channels.feishu_text import inert
from batchcode.channels.transport import Answer, Transport, before_sending, origin_in
from batchcode.plugins import ChannelError, ChannelLimits, IncomingFile, Listener, Outgoing

_MESSAGES = "/open-apis/im/v1/messages"
_RENEW_SECONDS = 600  # before a token expires
_BAD_TOKEN = (99991663, 99991664, 99991665, 99991666, 99991668)
_THROTTLED = (11232, 230020, 99991400)
_BUSY = (1, 1000040343)
_CANNOT_REPLY = (230011, 231003)  # the message was recalled or deleted


def _error(answer: Answer) -> ChannelError:
    code, reason = answer.document.get("code"), answer.document.get("msg") or "no confirmation"
    text = (
        f"Feishu answered {f'code {code}' if code else f'HTTP {answer.status}'}: {str(reason).rstrip('.')}."
    )
    if code in _THROTTLED or answer.status == 429:
        reset = answer.headers.get("x-ogw-ratelimit-reset", "")
        return answer.error(text, is_temporary=True, wait=int(reset) if reset.isdecimal() else 1)
    if code and answer.status < 300 and code not in (*_BAD_TOKEN, *_BUSY):
        return ChannelError(text, is_final=True)
    return answer.error(text, is_temporary=code in (*_BAD_TOKEN, *_BUSY))


def _field(answer: Answer, *path: str) -> Any:
    """Returns what a successful call has at this path, or raises ChannelError."""
    value: Any = answer.document if answer.status == 200 and answer.document.get("code") == 0 else None
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    if not value:
        raise _error(answer)
    return value


class Feishu:
    """Talks to Feishu as one app."""

    # 10,000 characters fit a request's 150 KB however they are escaped. A uuid holds for an hour.
    limits = ChannelLimits(10_000, chat_seconds=0.2, any_seconds=0.06, dedupe_seconds=3300)

    def __init__(self, options: Mapping[str, str], secret: str) -> None:
        self._origin = origin_in(options, "https://open.feishu.cn", ("app_id",))
        if not (options.get("app_id") and secret):
            raise ChannelError("It needs an app's ID and its secret.")
        self._app_id, self._secret, self._http = options["app_id"], secret, Transport()
        self._lock, self._token, self._renew_at, self._bot = threading.Lock(), "", 0.0, ""

    def _bearer(self, refused: str = "") -> str:
        with self._lock, before_sending():
            if self._token == refused or time.time() >= self._renew_at:
                url = f"{self._origin}/open-apis/auth/v3/tenant_access_token/internal"
                answer = self._http.request(url, {"app_id": self._app_id, "app_secret": self._secret})
                self._token = _field(answer, "tenant_access_token")
                self._renew_at = time.time() + _field(answer, "expire") - _RENEW_SECONDS
            return self._token

    def _call(self, path: str, body: object = None) -> Answer:
        token = ""
        for _ in range(2):
            token = self._bearer(refused=token)
            answer = self._http.request(self._origin + path, body, {"Authorization": f"Bearer {token}"})
            if (answer.status == 200 and body is None) or answer.document.get("code") not in _BAD_TOKEN:
                break
        if answer.status != 200:
            return answer._replace(body=answer.body.replace(token.encode(), b"[key]"))
        return answer

    def listen(self, listener: Listener) -> None:
        self._bot = self._bot or _field(self._call("/open-apis/bot/v3/info"), "bot", "open_id")
        login = {"AppID": self._app_id, "AppSecret": self._secret}
        answer = self._http.request(f"{self._origin}/callback/ws/endpoint", login)
        _field(answer, "data", "URL")
        Connection(_field(answer, "data"), self._bot, listener).hold()

    def send(self, message: Outgoing) -> None:
        body = {
            "msg_type": "text",
            "content": codec.compact({"text": inert(message.text)}),
            "uuid": message.id,
        }
        answer = (
            self._call(f"{_MESSAGES}/{quote(message.reply_to, '')}/reply", body) if message.reply_to else None
        )
        if answer is None or answer.document.get("code") in _CANNOT_REPLY:
            kind = "open_id" if message.chat.startswith("ou_") else "chat_id"
            answer = self._call(f"{_MESSAGES}?receive_id_type={kind}", {"receive_id": message.chat, **body})
        _field(answer, "data", "message_id")

    def download(self, file: IncomingFile) -> bytes:
        if (answer := self._call(f"{_MESSAGES}/{file.reference}")).status != 200:
            raise _error(answer)
        return answer.body
