"""Picks records out of ctx.json as they are written there, whether or not the file compiles."""

from typing import Any, NamedTuple

from batchcode import codec
from batchcode.context.history import document_of
from batchcode.failure import Failure


class Query(NamedTuple):
    """A Query selects a range of event IDs or msg IDs."""

    unit: str  # evt or msg
    first: int
    last: float  # inclusive

    def matches(self, record: dict[str, Any]) -> bool:
        number = record.get(f"{self.unit}_id")
        return type(number) is int and self.first <= number <= self.last


def _records(data: bytes) -> list[tuple[dict[str, Any], str]]:
    lines = []
    for line in data.decode(errors="replace").split("\n"):
        text = line.strip().removesuffix(",")
        try:
            record = codec.parse(text)
        except ValueError:
            continue
        if isinstance(record, dict) and ("evt_id" in record or "msg_id" in record):
            lines.append((record, text))
    try:
        document = document_of(data)
    except Failure:
        if lines:
            return lines  # what is left of a damaged file
        raise
    records = [record for record in (*document["msgs"], *document["events"]) if isinstance(record, dict)]
    # A file that another program wrote may not have one record on each line.
    return lines if len(lines) == len(records) else [(record, codec.compact(record)) for record in records]


def select(data: bytes, query: Query) -> list[str]:
    """Returns the JSON of the matching events, or of the matching msgs and then their events."""
    records = _records(data)
    found = [(record, text) for record, text in records if query.matches(record)]
    if not found:
        hint = "`batchcode session show` prints the IDs."
        raise Failure("NOT_FOUND", f"The session has no {query.unit} with such an ID.", hint)
    if query.unit == "msg":
        lists = (record.get("evt_ids") for record, _ in found)
        listed = {repr(number) for ids in lists if isinstance(ids, list) for number in ids}
        found += (entry for entry in records if "evt_id" in entry[0] and repr(entry[0]["evt_id"]) in listed)
    return [text for _, text in found]
