"""Makes a channel's HTTP requests, and says of a failed one whether the service may have got it."""

import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from batchcode import codec
from batchcode.deadline import Deadline
from batchcode.net.fault import Fault, retry_after
from batchcode.net.http import Client, Post
from batchcode.plugins import ChannelError
from batchcode.settings.merge import endpoint_host

SECONDS = 30
_MOST_BYTES = 100 << 20  # the largest file that Feishu hands out
_MOST_IDLE = 2  # or each burst of replies would leave its connections open for good
_GATEWAY_TIMEOUT = 504


class Answer(NamedTuple):
    """Holds a service's response."""

    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def document(self) -> dict[str, Any]:
        """Returns the body's JSON object, or an empty one."""
        with suppress(ValueError, TypeError):
            return {**codec.parse_tolerantly(self.body)}
        return {}

    def error(self, text: str, *, is_temporary: bool = False, wait: float = 0) -> ChannelError:
        """Judges a response that is no confirmation by its status, unless the caller knows that it is temporary."""
        is_final = not is_temporary and 300 <= self.status < 500 and self.status not in (408, 429)
        is_unclear = self.status == _GATEWAY_TIMEOUT or (self.status < 300 and not is_temporary)
        wait = wait or retry_after(self.headers) or 0
        return ChannelError(text, is_final=is_final, may_have_arrived=is_unclear, wait=wait)


def origin_in(options: Mapping[str, str], usual: str, known: tuple[str, ...] = ()) -> str:
    """Returns the service's address without its last slash. It refuses an option that is neither `url` nor known."""
    for name in options.keys() - {"url", *known}:
        raise ChannelError(f"It takes no {name[:60]}.")
    endpoint_host(origin := options.get("url", usual).rstrip("/"), allow_http=False)
    return origin


@contextmanager
def before_sending() -> Iterator[None]:
    """Marks a request that only prepares a send, whose failure is neither the message's end nor a doubt about it."""
    try:
        yield
    except ChannelError as error:
        raise ChannelError(str(error), wait=error.wait) from None


class Transport:
    """Keeps connections alive until it is dropped."""

    def __init__(self) -> None:
        self._client = Client(_MOST_IDLE)
        weakref.finalize(self, self._client.close)

    def request(
        self, url: str, body: object = None, headers: Mapping[str, str] = {}, seconds: float = SECONDS
    ) -> Answer:
        """Posts the body as JSON, or without one makes a GET."""
        sent: list[bool] = []
        method, data = ("GET", b"") if body is None else ("POST", codec.encode(body))
        post = Post(url, headers, data, seconds, _MOST_BYTES, method, lambda: sent.append(True))
        try:
            with self._client.open(post, Deadline(float("inf"))) as response:
                blocks = []
                while block := response.read_some():
                    blocks.append(block)
                    response.progress()
                return Answer(response.status, response.headers, b"".join(blocks))
        except Fault as fault:
            raise ChannelError(fault.cause, may_have_arrived=bool(sent)) from None
