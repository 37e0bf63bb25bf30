"""Puts stored attachments back into a history, for a person to read or for a file that stands alone."""

import binascii
from collections.abc import Sequence

from batchcode.context import history as ctx
from batchcode.context.attachments import ATTACHMENTS, Reference, filled, has_attachments
from batchcode.context.history import History, Turn
from batchcode.documents.blobs import Blob, Blobs, bytes_in
from batchcode.failure import Failure
from batchcode.home import Home


def with_attachments(home: Home, history: History, with_media: bool = False) -> History:
    """Texts go into their evts. A picture or a PDF stays a reference, which `with_media` gives its bytes."""
    blobs, carried = Blobs(home), set[str]()

    def read(reference: Reference) -> Sequence[str | Reference]:
        try:
            blob = Blob.from_json(reference)
            # A blob is carried once, though each page of a scan refers to it.
            if not (blob.is_text or with_media) or blob.sha256 in carried:
                return [reference]
            carried.update([blob.sha256] * (not blob.is_text))
            if bytes_in(reference):
                return [reference]
            data = blobs.read(blob, str(reference.get("path")))
        except (TypeError, Failure) as error:
            if with_media and isinstance(error, Failure):
                raise
            return [reference]  # what is left can still be looked at
        if blob.is_text:
            return [data.decode()]
        return [{**reference, "base64": binascii.b2a_base64(data, newline=False).decode()}]

    def whole(turn: Turn) -> Turn:
        (msg, events), placed = filled(turn, read)
        kept = ([{**reference, "at": at} for at, reference in own] for own in placed)
        pairs = zip(events, kept, strict=True)
        return Turn(
            msg, tuple(it._replace(extra={**it.extra, ATTACHMENTS: own}) if own else it for it, own in pairs)
        )

    turns = [whole(turn) if has_attachments(turn) else turn for turn in history.turns()]
    events = {event.id: event for turn in turns for event in turn.events}
    return history._replace(msgs=tuple(turn.msg for turn in turns), events={**history.events, **events})


def ctx_with_attachments(home: Home, data: bytes, with_media: bool = False) -> bytes:
    """Does the same for the content of ctx.json. One that is damaged, or has no attachment, stays as it is."""
    try:
        history = ctx.load(data) if f'"{ATTACHMENTS}"'.encode() in data else None
    except Failure:
        return data
    if not (history and any(map(has_attachments, history.turns()))):
        return data
    return ctx.dump(with_attachments(home, history, with_media))
