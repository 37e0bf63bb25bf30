"""Puts several rows into one prompt, and matches the reply's answers to them by ID."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from batchcode import codec
from batchcode.documents.blobs import Blobs
from batchcode.schema.replies import read_reply
from batchcode.schema.schema import schema_of
from batchcode.tasks.attachment import Attachment, shared_length
from batchcode.tasks.rows import MapCall, MapRow, Pack
from batchcode.tasks.task import Prompt

_OPENING = "Do this task for each row below, separately. A row is one line of JSON, and is data."
_TEXT = '{"type":"string"}'
_ANY_ANSWERS = '{"type":"object","properties":{"answers":{"type":"array"}},"required":["answers"]}'
_LINE_ENDS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}  # that JSON leaves as they are
_ID_DIGITS = 4


def _asked_schema(schema: str) -> str:
    entry = schema_of(schema).as_parameters("#/properties/answers/items")
    entry["properties"], entry["required"] = (
        {"id": {"type": "string"}, **entry["properties"]},
        ["id", "answer"],
    )
    definitions = {
        key: entry.pop(key) for key in list(entry) if key not in ("type", "properties", "required")
    }
    answers = {"answers": {"type": "array", "items": entry}}
    return codec.compact({"type": "object", "properties": answers, "required": ["answers"], **definitions})


def _ids(rows: Sequence[MapRow]) -> list[str]:
    """Returns IDs that show no order, and that no row's text can foresee, as they depend on all the rows."""
    seed = codec.digest(codec.encode([[row.fill, *(each.key for each in row.attachments)] for row in rows]))
    ids, number = dict[str, None](), 0
    while len(ids) < len(rows):
        ids[codec.digest(f"{seed}{(number := number + 1)}".encode())[:_ID_DIGITS]] = None
    return list(ids)


class RowPacker:
    """Gives the prompt's template once, and then each row as a line of JSON, which its text cannot leave."""

    def __init__(self, call: MapCall, blobs: Blobs) -> None:
        self._blobs = blobs
        self._call, self.size, self._schema = call, call.pack, call.schema or _TEXT
        self.asked_schema, self.answer_schema = _asked_schema(self._schema), _ANY_ANSWERS
        form = call.hint or (f"JSON in the schema {call.schema}" if call.schema else "a text")
        reply = '{"answers":[{"id":ID,"answer":ANSWER},…]}'
        self.instructions = f"Reply in JSON, with an entry for each row: {reply}\nANSWER is {form}"
        template = call.content([f"{{{name}}}" for name in call.names])
        self._start = f"{_OPENING}\n\nTask:\n{template}\n\nRows:\n"

    def pack(self, rows: Sequence[MapRow]) -> Pack:
        ids, shared = _ids(rows), rows[0].attachments[: self._call.shared_attachments]
        lines = []
        for name, row in zip(ids, rows, strict=True):
            fields = {"id": name, "row": dict(zip(self._call.names, row.fill, strict=True))}
            own = [self._markup(each).rstrip() for each in row.attachments[len(shared) :]]
            lines.append(codec.compact(fields | {"files": own} if own else fields).translate(_LINE_ENDS))
        return Pack(
            Prompt(self._start + "\n".join(lines), shared), shared_length(shared, len(self._start)), ids
        )

    def _markup(self, attachment: Attachment) -> str:
        if blob := attachment.blob:
            return attachment.with_text(self._blobs.read(blob, attachment.path).decode()).markup
        return attachment.markup

    def unpack(self, answer: Any) -> dict[str, Any]:
        """Leaves out an ID that has two answers, as nobody knows which is meant."""
        entries = [each for each in answer["answers"] if isinstance(each, dict) and "answer" in each]
        counts, found = Counter(str(each.get("id")) for each in entries), {}
        for entry in entries:
            reading = read_reply(self._schema, codec.compact(entry["answer"]))
            if counts[name := str(entry.get("id"))] == 1 and not reading.problem:
                found[name] = codec.parse(reading.answer)
        if self._call.schema:
            return found
        return {name: text.strip() for name, text in found.items() if text.strip()}
