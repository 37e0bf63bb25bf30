"""Implements a webhook as a channel that only sends. Its URL is its secret."""

import re
from collections.abc import Mapping

from batchcode.channels.transport import Transport
from batchcode.plugins import ChannelError, ChannelLimits, IncomingFile, Listener, Outgoing


def inert(text: str) -> str:
    """Disarms the mentions and links of Slack and its like, which show a webhook's `text` in a chat."""
    text = re.sub(r"(?i)@(?=(channel|here|everyone|all)\b)", "\uff20", text)  # a full-width @
    return re.sub(r"(?i)<(?=[!@#]|[a-z]+:)", "\uff1c", text).replace("](", "] (")


class Webhook:
    """Posts each message to one URL."""

    limits = ChannelLimits(16 << 20, chat_seconds=1)

    def __init__(self, _options: Mapping[str, str], url: str) -> None:
        self._url, self._http = url, Transport()

    def send(self, message: Outgoing) -> None:
        body = {"id": message.id, "text": inert(message.text), "raw": message.text, **message.details}
        answer = self._http.request(self._url, body, {"Idempotency-Key": message.id})
        if not 200 <= answer.status < 300:
            raise answer.error(f"The webhook answered {answer.status}.")  # its body may quote the URL

    def listen(self, listener: Listener) -> None:
        raise ChannelError("A webhook receives nothing.", is_final=True)

    def download(self, file: IncomingFile) -> bytes:
        raise ChannelError("A webhook has no files.", is_final=True)
