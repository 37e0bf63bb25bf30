"""Refuses the pictures and PDFs that a model cannot take, before a request with them is sent."""

from collections.abc import Iterable, Sequence

from batchcode.context.attachments import Media
from batchcode.context.compile import Message
from batchcode.failure import Failure
from batchcode.settings.media import MB
from batchcode.settings.merge import Effective

IN_PIECES = "`batchcode map --chunk=TOKENS` asks for a long document in pieces of that size."
_AS_TEXT = "`batch resume` with --pdf=text sends a PDF's text instead."


def _encoded(media: Iterable[Media]) -> int:
    return sum(each.size for each in media) * 4 // 3


def _over(effective: Effective, what: str, limit: str, next_step: str) -> Failure:
    return Failure("INPUT_TOO_LARGE", f"{what}, and {effective.settings.model} takes {limit}.", next_step)


def with_pieces_advised(overflow: Failure, asked: Message) -> Failure:
    """Names the flag that helps, if the input that does not fit has an attachment."""
    if not asked.has_attachment:
        return overflow
    return Failure(overflow.code, overflow.cause, f"{IN_PIECES} {overflow.next_step}")


def check_bytes(effective: Effective, size: int) -> None:
    if size > (limit := effective.preset.media.request_bytes):
        raise _over(effective, f"The request has {size / MB:.1f} MB", f"{limit / MB:.1f} MB", IN_PIECES)


def check_media(effective: Effective, messages: Sequence[Message]) -> None:
    """Raises Failure unless one request can hold all the media of these messages."""
    if not (media := [each for message in messages for _, each in message.media]):
        return
    limits, pictures = effective.preset.media, [each for each in media if each.is_picture]
    if pictures and not effective.sees:
        cause = f"{pictures[0].name} is a picture, and {effective.settings.model} cannot see."
        raise Failure(
            "UNSUPPORTED_MEDIA", cause, "Use a model that can; or, if this one can, pass --vision=true."
        )
    is_crowded = len(pictures) > limits.crowd[0]
    side = min(limits.side, limits.crowd[1]) if is_crowded else limits.side
    for each in pictures:
        if each.side > side:
            limit = f"{side:,}" + f" in a request with over {limits.crowd[0]} pictures" * is_crowded
            raise _over(effective, f"{each.name} is {each.side:,} pixels long", limit, "Scale it down.")
        if _encoded([each]) > limits.picture_bytes:
            limit = f"{limits.picture_bytes * 3 / 4 / MB:.1f} MB"
            raise _over(effective, f"{each.name} has {each.size / MB:.1f} MB", limit, "Scale it down.")
    pdfs = [each for each in media if not each.is_picture]
    if (size := _encoded(pdfs)) > limits.pdf_bytes:
        what, limit = (
            f"The request's PDFs have {size * 3 / 4 / MB:.1f} MB",
            f"{limits.pdf_bytes * 3 / 4 / MB:.1f} MB",
        )
        raise _over(effective, what, limit, f"{_AS_TEXT} {IN_PIECES}")
    count = len(pictures) + sum(each.pages for each in pdfs) * limits.counts_pages
    if count > limits.pictures:
        hint = f"{_AS_TEXT} {IN_PIECES}" if pdfs else IN_PIECES
        hint = hint if len(messages) == 1 else "Those of the whole session count, so start a new one."
        raise _over(
            effective, f"The request has {count:,} pictures or PDF pages", f"{limits.pictures:,}", hint
        )
    check_bytes(effective, _encoded(media))
