"""Says which question a map puts, and finds the answers that other batches have for it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from batchcode import codec, files
from batchcode.context.exchange import Usage
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.runner.record import MISSHAPEN
from batchcode.runner.rows.answer_lines import Exchange, heads, line_at, result_in
from batchcode.runner.rows.index import HELD, WAITING
from batchcode.settings.merge import Effective
from batchcode.settings.secrets import non_secret_parameters
from batchcode.store.batches import all_batches, question_in
from batchcode.store.line_file import LineFile
from batchcode.tasks.result import Result
from batchcode.tasks.rows import MapCall

_LACKING = (WAITING, HELD)
_OF_PATHS = ("workdir", "read_roots", "deny_read_paths", "write_roots")
_OF_TOOLS = ("tools", "websearch", "mcp_servers", "sandbox_network", *_OF_PATHS)  # which only a tool heeds


def question_of(call: MapCall, effective: Effective) -> str:
    """Returns a hash of all that shapes an answer, apart from what a row brings."""
    unused = () if effective.tools.offers_any else (*_OF_TOOLS, "pdf")  # a row with a PDF has that in its key
    shape = sorted(pair for pair in effective.shape.items() if pair[0] not in unused)
    url, headers = effective.settings.url, effective.settings.headers
    port = urlsplit(url).port  # two local servers often give their models one name
    order = call.shared_attachments if call.has_long_start else 0
    routing = non_secret_parameters(url, headers)  # by which a gateway may choose the model
    parts = [call.literals, call.schema, call.hint, order, shape, port, *routing]
    return codec.digest(codec.encode(parts))[:24]


def answers_elsewhere(
    home: Home, own: str, locations: Mapping[int, int]
) -> Iterator[tuple[int, Result, Exchange]]:
    """Yields the newest answer to the question of the file `own`, for each key that lacks one, with no usage.

    The caller gives that key a location at once.
    """
    if not any(location in _LACKING for location in locations.values()):
        return
    question = question_in(os.path.basename(own))
    paths = (path for each in all_batches(home) for path in each.answers_to(question) if path != own)
    ordered = sorted(paths, key=files.modified, reverse=True)
    newest: dict[int, str] = {}
    for path in ordered[1:]:  # the first is only compared with these, so a single file is read once
        for key, _, exchange in _answers_in(path, locations):
            newest[key] = max(newest.get(key, ""), exchange.time)
    for path in ordered if newest else ordered[:1]:
        for key, result, exchange in _answers_in(path, locations):
            if exchange.time >= newest.get(key, ""):
                free = result._replace(
                    usage=Usage(), started=0, elapsed=0, warnings=result.omissions, spans=()
                )
                is_paid_elsewhere = result.price.total and os.path.dirname(path) != os.path.dirname(own)
                yield key, free._replace(borrowed=result.price if is_paid_elsewhere else None), exchange


def _answers_in(path: str, locations: Mapping[int, int]) -> Iterator[tuple[int, Result, Exchange]]:
    try:
        if not (file := LineFile.open(path)):
            return
        completed = ((head.key, offset) for offset, head in heads(file) if head and head.is_completed)
        offsets = {key: offset for key, offset in completed if locations.get(key) in _LACKING}
    except (OSError, Failure):
        return  # that batch's own commands report it
    for key, offset in offsets.items():
        with suppress(*MISSHAPEN):
            yield key, result_in(line_at(file, offset), ""), Exchange.ending_at(file, offset)
