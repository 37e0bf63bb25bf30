"""Gives read_file's model a picture, a PDF or the text of an Office file."""

import io
from collections.abc import Callable
from itertools import accumulate
from typing import Any, BinaryIO

from batchcode import codec
from batchcode.deadline import Deadline
from batchcode.documents.kinds import PDF
from batchcode.documents.pdf import Pdf
from batchcode.documents.reading import MAX_FILE_BYTES, Content, read_content
from batchcode.documents.text import read_stream
from batchcode.failure import Failure
from batchcode.tools.refusal import Refusal
from batchcode.tools.tool import Shown, ToolContext, WithMedia

_WHOLE_PAGES = 20  # a longer PDF is read page by page, as all of it at once may not fit
_PICTURES_A_CALL = 4
_TEXTS_KEPT = 8
# The texts of Office files by hash and name, as a model reads them page by page.
_texts: dict[tuple[str, str], Content] = {}
_FOLLOWS = "[Its picture follows this result.]"
Pager = Callable[[bytes], dict[str, Any]]  # gives the result for the wanted stretch of a UTF-8 text


def _content_of(file: BinaryIO, name: str, deadline: Deadline) -> Content:
    data = read_stream(file, name, MAX_FILE_BYTES)
    if not (content := _texts.get(key := (codec.digest(data), name))):
        content = read_content(io.BytesIO(data), name, deadline=deadline)
        if len(_texts) >= _TEXTS_KEPT:
            _texts.clear()
        if not content.blob:
            _texts[key] = content
    return content


def read_document(context: ToolContext, file: BinaryIO, name: str, offset: int, page_of: Pager) -> WithMedia:
    try:
        content = _content_of(file, name, context.deadline)
        for each in content.warnings:
            context.on_warning(each)
        if not (blob := content.blob):
            return WithMedia(page_of(codec.utf8(content.text)), ())
        shown = Shown(name, blob, lambda: content.data)
        if blob.type != PDF:
            return WithMedia({"type": blob.type, "width": blob.width, "height": blob.height}, [shown], True)
        facts = (pdf := Pdf(shown.load, name)).facts(context.deadline)
        if context.effective.takes_pdf and facts.pages <= _WHOLE_PAGES and not facts.is_encrypted:
            return WithMedia({"type": PDF}, [shown], True)
        return _pdf_pages(context, pdf, shown, offset, page_of)
    except Failure as failure:
        context.deadline.check()
        raise Refusal(failure.code, failure.cause, failure.next_step) from None


def _pdf_pages(context: ToolContext, pdf: Pdf, whole: Shown, offset: int, page_of: Pager) -> WithMedia:
    """Pages through the PDF's text like any other, with the pictures of the pages that start in that stretch."""
    pages = pdf.pages_for(context.effective, context.deadline, context.on_warning)
    texts = [codec.utf8(f"{page.labelled}{_FOLLOWS * page.is_picture}\n\n") for page in pages]
    starts = zip(pages, accumulate(map(len, texts), initial=0), strict=False)
    due = [(page.number, start) for page, start in starts if page.is_picture and start >= offset]
    end = due[_PICTURES_A_CALL][1] if len(due) > _PICTURES_A_CALL else None
    result = page_of(b"".join(texts)[:end])
    result["truncated"] |= end is not None
    numbers = (number for number, start in due if start < result["next_offset"])
    return WithMedia(result, [whole._replace(blob=whole.blob._replace(page=number)) for number in numbers])
