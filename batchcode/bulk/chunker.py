"""Splits the attachments of a map's row into pieces that each fit one request."""

import functools
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from batchcode.bulk.splitting import grouped, split_text
from batchcode.context.tokens import estimate
from batchcode.deadline import Deadline
from batchcode.documents.kinds import PDF
from batchcode.documents.pdf import PAGE_PIXELS, Page, Pdf
from batchcode.failure import Diagnostic, Failure
from batchcode.settings.media import PDF_PAGE_TOKENS
from batchcode.settings.merge import Effective
from batchcode.tasks.attachment import Attachment
from batchcode.tasks.rows import MapCall, MapRow

Attachments = tuple[Attachment, ...]
_LABEL_TOKENS = 8  # of a page's number


class _Unit(NamedTuple):
    """Holds what is never split further: some text, a picture, or a page that goes as a picture."""

    path: str
    content: str | Attachment
    tokens: int


class Chunker:
    """Gives a row its pieces if its own attachments are over the size."""

    def __init__(
        self, call: MapCall, effective: Effective, of_text: Callable[[str, str], Attachment]
    ) -> None:
        """`of_text` makes an attachment of a path and a text."""
        self._call, self._effective, self._of_text = call, effective, of_text
        self._limits = effective.preset.media
        self._split = functools.lru_cache(maxsize=4)(self._pieces_of)  # all rows may have the same file

    def with_pieces(self, row: MapRow) -> MapRow:
        shared = self._call.shared_attachments
        if any(each.failure for each in row.attachments):
            return row
        own, pieces = self._split(row.attachments[shared:])
        return row._replace(attachments=(*row.attachments[:shared], *own), pieces=pieces)

    def _pieces_of(self, attachments: Attachments) -> tuple[Attachments, tuple[Attachments, ...]]:
        """Also returns the attachments, each with any problem that converting it has shown."""
        checked, units, whole = list(attachments), list[_Unit](), 0
        for at, attachment in enumerate(attachments):
            notes: list[Diagnostic] = []
            try:
                own, tokens = self._units(attachment, notes)
            except Failure as failure:
                # Its key stays, so that an answer which the row has still stands.
                checked[at] = attachment._replace(problems=(failure.diagnostic(),))
                return tuple(checked), ()
            checked[at] = attachment._replace(problems=(*attachment.problems, *notes))
            units, whole = units + own, whole + tokens
        pictures = sum(not isinstance(each.content, str) for each in units)
        if whole <= self._call.chunk and pictures <= self._limits.pictures:
            return attachments, ()
        # A picture counts for no less than its share of a request that is full of them.
        least = -(-self._call.chunk // self._limits.pictures)
        groups = grouped(
            units,
            lambda unit: unit.tokens if isinstance(unit.content, str) else max(unit.tokens, least),
            self._call.chunk,
        )
        return tuple(checked), tuple(tuple(self._attachments_of(group)) for group in groups)

    def _units(self, attachment: Attachment, notes: list[Diagnostic]) -> tuple[list[_Unit], int]:
        """Also returns the tokens that it has if it is sent whole."""
        path, blob, load = attachment.path, attachment.blob, attachment.load
        if not (blob and load) or blob.is_text:
            text = load().decode() if load else attachment.own_text
            units = [_Unit(path, part, estimate(part)) for part in split_text(text, self._call.chunk)]
        elif blob.type != PDF:
            units = [_Unit(path, attachment, self._limits.tokens(blob.width, blob.height))]
        else:
            pdf, deadline = Pdf(load, path), Deadline(float("inf"))
            whole = pdf.facts(deadline).pages * PDF_PAGE_TOKENS if self._effective.takes_pdf else 0
            if 0 < whole <= self._call.chunk:
                return [_Unit(path, attachment, whole)], whole
            units = list(self._pages(attachment, pdf.pages_for(self._effective, deadline, notes.append)))
            return units, whole or sum(unit.tokens for unit in units)
        return units, sum(unit.tokens for unit in units)

    def _pages(self, pdf: Attachment, pages: Sequence[Page]) -> Iterator[_Unit]:
        assert pdf.blob
        for page in pages:
            if page.is_picture:
                picture = Attachment.of_blob(
                    pdf.path, pdf.blob._replace(page=page.number), pdf.load, page.labelled
                )
                yield _Unit(pdf.path, picture, estimate(page.labelled) + self._limits.tokens(*PAGE_PIXELS))
                continue
            for part in split_text(page.text, self._call.chunk - _LABEL_TOKENS):
                text = page._replace(text=part).labelled + "\n\n"
                yield _Unit(pdf.path, text, estimate(text))

    def _attachments_of(self, units: Sequence[_Unit]) -> Iterator[Attachment]:
        for (path, is_text), run in groupby(units, lambda unit: (unit.path, isinstance(unit.content, str))):
            contents = [unit.content for unit in run]
            if is_text:
                yield self._of_text(path, "".join(map(str, contents)).strip("\n"))
            else:
                yield from (each for each in contents if isinstance(each, Attachment))
