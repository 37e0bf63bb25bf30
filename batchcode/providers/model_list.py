"""Asks an endpoint which models it has."""

from batchcode import codec
from batchcode.deadline import Deadline
from batchcode.net.fault import Fault
from batchcode.net.http import Client, Post
from batchcode.providers.assembler import malformed
from batchcode.providers.lenient import as_list, as_object, as_text
from batchcode.providers.model import adapter_for, redacted, refusal_in
from batchcode.settings.merge import Effective
from batchcode.settings.protocols import PROTOCOLS

_SECONDS = 20


def _url_of(effective: Effective) -> str:
    start, _, query = effective.settings.url.partition("?")
    paging = "limit=1000" * (effective.protocol == "anthropic")  # its pages have 20 otherwise
    base = start.rstrip("/").removesuffix(PROTOCOLS[effective.protocol].path)
    query = "&".join(filter(None, (query, paging)))
    return f"{base}/models?{query}".removesuffix("?")


def _ids_in(body: bytes) -> list[str]:
    try:
        document = codec.parse_tolerantly(body)
    except ValueError:
        raise malformed("the list of models is not JSON") from None
    models = as_list(document if isinstance(document, list) else as_object(document).get("data"))
    ids = (as_text(as_object(model).get("id")).removeprefix("models/") for model in models)  # Gemini's prefix
    return sorted({each for each in ids if each.strip() and each.isprintable()})


def list_models(effective: Effective, client: Client) -> list[str]:
    """Returns the models' IDs in order. Raises Fault if the endpoint does not list them."""
    limit = effective.settings.max_http_response_bytes
    request = Post(_url_of(effective), adapter_for(effective).headers(), b"", _SECONDS, limit, "GET")
    try:
        with client.open(request, Deadline(float("inf"))) as response:
            if response.status != 200:
                raise refusal_in(response, effective, b"")
            return _ids_in(effective.secrets.hidden_in(response.read_all().decode(errors="replace")).encode())
    except Fault as fault:
        raise redacted(fault, effective) from None
