"""Turns stored attachments into the parts that one model is sent, converting a PDF that it does not take."""

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from batchcode.context.attachments import Media, Part, ReadAttachment, Reference
from batchcode.context.history import damaged
from batchcode.deadline import Deadline
from batchcode.documents.blobs import Blob, Blobs, bytes_in
from batchcode.documents.kinds import JPEG, PDF, PICTURES
from batchcode.documents.pdf import PAGE_PIXELS, Pdf
from batchcode.failure import Diagnostic
from batchcode.settings.media import PDF_PAGE_TOKENS
from batchcode.settings.merge import Effective

_KEPT = 16  # PDFs and texts, as many runs may share one


class Conversions:
    """Remembers the last few PDFs that a group of runs has converted, and the texts that it has read."""

    def __init__(self, blobs: Blobs) -> None:
        self.blobs, self._lock = blobs, threading.Lock()
        self.text = functools.lru_cache(maxsize=_KEPT)(lambda blob, name: blobs.read(blob, name).decode())
        self._pdf = functools.lru_cache(maxsize=_KEPT)(
            lambda blob, name: Pdf(functools.partial(blobs.read, blob, name), name)
        )

    def pdf(self, blob: Blob, name: str) -> Pdf:
        with self._lock:  # or each of the runs that start together would convert it
            return self._pdf(blob._replace(page=0), name)

    def reader(
        self, effective: Effective, deadline: Deadline, note: Callable[[Diagnostic], object]
    ) -> ReadAttachment:
        """`note` is told of pages that the model does not get."""
        return _Reader(self, effective, deadline, note).parts


class _Reader:
    def __init__(
        self,
        shared: Conversions,
        effective: Effective,
        deadline: Deadline,
        note: Callable[[Diagnostic], object],
    ) -> None:
        self._shared, self._effective, self._deadline, self._note = shared, effective, deadline, note
        self._limits = effective.preset.media

    def parts(self, reference: Reference) -> Sequence[Part]:
        blob, name = _blob_in(reference), str(reference.get("path", "an attachment"))
        if (data := bytes_in(reference)) is not None:
            self._shared.blobs.lend({blob: lambda: data})
        if blob.is_text:
            return [self._shared.text(blob, name)]
        load = functools.partial(self._shared.blobs.read, blob, name)
        if blob.type in PICTURES:
            tokens = self._limits.tokens(blob.width, blob.height)
            return [Media(name, blob.type, tokens, load, blob.size, max(blob.width, blob.height))]
        pdf = self._shared.pdf(blob, name)
        if blob.page:
            return self._pictures(pdf, range(blob.page, blob.page + 1))
        facts = pdf.facts(self._deadline)
        if not self._effective.takes_pdf or facts.is_encrypted:  # providers refuse even one with no password
            return list(self._converted(pdf))
        return [Media(name, PDF, facts.pages * PDF_PAGE_TOKENS, load, blob.size, pages=facts.pages)]

    def _converted(self, pdf: Pdf) -> Iterator[Part]:
        pages = pdf.pages_for(self._effective, self._deadline, self._note)
        for is_picture, group in groupby(pages, lambda page: page.is_picture):
            run = list(group)
            pictures = self._pictures(pdf, range(run[0].number, run[-1].number + 1)) if is_picture else []
            for at, page in enumerate(run):
                yield "\n\n" * (page.number > 1) + page.labelled
                yield from pictures[at : at + 1]

    def _pictures(self, pdf: Pdf, numbers: range) -> list[Media]:
        drawn = functools.cache(functools.partial(pdf.pictures, numbers, self._deadline))
        tokens, side = self._limits.tokens(*PAGE_PIXELS), max(PAGE_PIXELS)

        def picture(at: int) -> Media:
            return Media(f"{pdf.origin}, page {numbers[at]}", JPEG, tokens, lambda: drawn()[at], side=side)

        return list(map(picture, range(len(numbers))))


def _blob_in(reference: Reference) -> Blob:
    try:
        if (blob := Blob.from_json(reference)).is_text or blob.type in (PDF, *PICTURES):
            return blob
    except TypeError:
        pass
    raise damaged("EVT_SCHEMA", "An attachment lacks a valid sha256, type or size.")
