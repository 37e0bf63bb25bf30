"""Makes one request, without retries, to an OpenAI-style embeddings endpoint."""

from collections.abc import Sequence
from typing import NamedTuple

from batchcode import codec
from batchcode.deadline import Deadline
from batchcode.net.fault import Fault
from batchcode.net.http import Client, Post
from batchcode.providers.assembler import malformed
from batchcode.providers.chat import Chat
from batchcode.providers.error_rules import Sent
from batchcode.providers.errors import http_fault, reported_fault
from batchcode.providers.lenient import as_count, as_list, as_object
from batchcode.providers.model import redacted
from batchcode.settings.merge import Effective


class Embeddings(NamedTuple):
    """Embeddings holds the vectors that one request returned and the tokens that it used."""

    vectors: list[list[float]]  # in the order of the texts, all of one size
    tokens: int


def body_for(effective: Effective, texts: Sequence[str]) -> bytes:
    return codec.encode({**effective.settings.extra_body, "model": effective.settings.model, "input": texts})


def parse(data: bytes, count: int, sent: Sent) -> Embeddings:
    try:
        document = as_object(codec.parse_tolerantly(data))
    except ValueError:
        raise malformed("it is not JSON") from None
    if document.get("error"):
        raise reported_fault(document, sent)
    listed = map(as_object, as_list(document.get("data")))
    items = sorted(listed, key=lambda item: as_count(item.get("index")))
    vectors = [as_list(item.get("embedding")) for item in items]
    are_sound = (
        each and len(each) == len(vectors[0]) and set(map(type, each)) <= {int, float} for each in vectors
    )
    if len(vectors) != count or not all(are_sound):
        raise malformed("it does not hold one vector of numbers for each text")
    usage = as_object(document.get("usage"))
    return Embeddings(vectors, as_count(usage.get("prompt_tokens") or usage.get("total_tokens")))


def fetch(effective: Effective, body: bytes, count: int, client: Client, deadline: Deadline) -> Embeddings:
    settings, sent = effective.settings, Sent(effective, body)
    limits = settings.request_timeout_seconds, settings.max_http_response_bytes
    try:
        with client.open(Post(settings.url, Chat(effective).headers(), body, *limits), deadline) as response:
            data = response.read_all()
            if response.status != 200:
                raise http_fault(response.status, response.headers, data, sent)
        return parse(data, count, sent)
    except Fault as fault:
        raise redacted(fault, effective) from None
