"""Says which question a map puts, and finds the answers that other batches have for it."""

from collections.abc import Iterator, Mapping
from urllib.parse import urlsplit

from batchcode import codec, files
from batchcode.context.exchange import Usage
from batchcode.failure import Failure
from batchcode.runner.record import MISSHAPEN
from batchcode.runner.rows.answer_lines import Exchange, heads, line_at, result_in
from batchcode.settings.merge import Effective
from batchcode.store.batches import BatchFolder, all_batches, answers_name
from batchcode.store.line_file import LineFile
from batchcode.tasks.result import Result
from batchcode.tasks.rows import MapCall

_OF_PATHS = ("workdir", "read_roots", "deny_read_paths", "write_roots")
_OF_TOOLS = ("tools", "websearch", "mcp_servers", "sandbox_network", *_OF_PATHS)  # which only a tool heeds


def question_of(call: MapCall, effective: Effective) -> str:
    """Returns a hash of all that shapes an answer, apart from what a row brings."""
    unused = () if effective.tools.offers_any else _OF_TOOLS
    shape = sorted(pair for pair in effective.shape.items() if pair[0] not in unused)
    port = urlsplit(effective.settings.url).port  # two local servers often give their models one name
    order = call.shared_attachments if call.has_long_start else 0
    return codec.digest(codec.encode([call.literals, call.schema, call.hint, order, shape, port]))[:24]


def answers_elsewhere(
    folder: BatchFolder, question: str, locations: Mapping[int, int]
) -> Iterator[tuple[int, Result, Exchange]]:
    """Yields an answer, with no usage, for keys that have no location. The caller gives each one as it comes."""
    paths = (each.path(answers_name(question)) for each in all_batches(folder.home) if each != folder)
    lacking = sum(location < 0 for location in locations.values())
    for _, path in sorted(((files.modified(path), path) for path in paths), reverse=True):
        try:
            if not (file := lacking and LineFile.open(path)):
                continue
            completed = ((head.key, offset) for offset, head in heads(file) if head and head.is_completed)
            offsets = {key: offset for key, offset in completed if locations.get(key, 0) < 0}
        except (OSError, Failure):
            continue  # that batch's own commands report it
        for key, offset in offsets.items():
            try:
                result, exchange = result_in(line_at(file, offset), ""), Exchange.ending_at(file, offset)
            except MISSHAPEN:
                continue
            lacking -= 1
            yield key, result._replace(usage=Usage(), started=0, elapsed=0, warnings=(), spans=()), exchange
