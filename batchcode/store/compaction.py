"""Saves and loads compaction.json, which caches how far a session's history has been compacted."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from batchcode import codec, files
from batchcode.context.compaction import Marks
from batchcode.context.compile import Message
from batchcode.context.skills import holds_a_skill
from batchcode.failure import Failure
from batchcode.store.folder import Folder


class Saved(NamedTuple):
    """Saved holds a session's compaction marks and what was learnt about the model's token limit."""

    marks: Marks = Marks()
    budget: int = 0  # the token budget that the marks were made for; 0 if the user asked to compact
    model: str = ""
    learnt: int = 0  # the model's input limit in tokens, learnt from its overflow errors
    ratio: float = 1.0  # the provider's token count divided by our estimate


def _ends(marks: Marks) -> dict[str, int]:
    capped = max(marks.caps, default=-1) + 1
    return {name: getattr(marks, name) for name in ("stubbed", "trimmed", "summarised")} | {"caps": capped}


def _hashes(marks: Marks, messages: Sequence[Message]) -> dict[str, str]:
    """Returns, for each mark, a hash of the messages before it."""
    state, done, hashes = hashlib.sha256(), 0, {}
    for name, end in sorted(_ends(marks).items(), key=lambda item: item[1]):
        for message in messages[done:end]:
            state.update(codec.encode([message.msg_id, message.text, [call[:3] for call in message.calls]]))
        done, hashes[name] = end, state.hexdigest()[:32] if end <= len(messages) else ""
    return hashes


def save(folder: Folder, saved: Saved, messages: Sequence[Message]) -> None:
    record = {**saved._asdict(), "marks": saved.marks._asdict(), "hashes": _hashes(saved.marks, messages)}
    files.replace(folder.compaction, codec.encode_line(record))


def load(folder: Folder, messages: Sequence[Message], request: int) -> Saved:
    """Loads the saved state, resetting marks whose messages have changed or that would hide the request."""
    try:
        record = codec.parse_stored(files.read(folder.compaction) or b"")
        hashes, fields = record.pop("hashes"), record.pop("marks")
        marks = Marks(**fields)._replace(caps={int(key): int(cap) for key, cap in fields["caps"].items()})
        kept = (at for at in marks.skills if at < len(messages) and holds_a_skill(messages[at]))
        saved = Saved(marks := marks._replace(skills=tuple(kept)), **record)
        stale = {name for name, found in _hashes(marks, messages).items() if found != hashes[name]}
        has_types = all(type(mark) is int for mark in marks[:5]) and isinstance(marks.summary, str)
        if not (has_types and saved.ratio > 0 and saved.learnt >= 0 and saved.budget >= 0):
            return Saved()
    except (ValueError, TypeError, LookupError, AttributeError, Failure):
        return Saved()
    blank: dict[str, Any] = {}
    if "summarised" in stale or marks.pinned != request < marks.summarised:
        blank |= {"summarised": 0, "pinned": -1, "summary": ""}
    if "trimmed" in stale or (marks.spared != request < marks.trimmed and request != marks.pinned):
        blank |= {"trimmed": 0, "spared": -1}
    if "stubbed" in stale:
        blank["stubbed"] = 0
    if "caps" in stale or request in marks.caps:
        blank["caps"] = {}
    return saved._replace(marks=marks._replace(**blank))
