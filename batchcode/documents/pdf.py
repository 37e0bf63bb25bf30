"""Gives a PDF's pages as text or as pictures, through poppler."""

import os
import re
import shutil
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import IO, NamedTuple

from batchcode import codec, files
from batchcode.deadline import Deadline
from batchcode.documents import poppler
from batchcode.documents.text import MAX_TASK_BYTES, too_large
from batchcode.failure import Diagnostic, Failure, warning
from batchcode.home import locate
from batchcode.settings.merge import Effective

MAX_PAGES = 5000
PAGE_PIXELS = (1109, 1568)  # of an A4 page as a picture; any page gets the same longer side
# Beside a large picture, text shorter than the first may be only a footer or a caption, and the page is drawn too.
# For a model that cannot see, such a page still counts as read unless its text is as short as a scanner's stamp.
_SPARSE_LETTERS, _STAMP_LETTERS = 600, 200
_SCAN_PIXELS = 300_000  # a smaller picture is a logo
_LOST = "[This page has no text, and its picture is not shown.]"


class Facts(NamedTuple):
    """Holds what is known of a PDF before it is converted."""

    pages: int
    is_encrypted: bool = False  # and yet opens with no password


class Page(NamedTuple):
    """Holds one page's text, and says whether its picture has to go with it."""

    number: int  # from 1
    text: str
    is_picture: bool

    @property
    def labelled(self) -> str:
        return f"[page {self.number}]\n{self.text}"


class Pdf:
    """Converts one PDF, each part of it once. Threads may share it."""

    def __init__(self, load: Callable[[], bytes], origin: str) -> None:
        self._load, self.origin, self._lock = load, origin, threading.Lock()
        self._outputs: dict[Sequence[str], bytes] = {}
        self._file: IO[bytes] | None = None

    def _copy(self) -> IO[bytes]:
        """Returns it as a file, so that it is loaded and checked once however many pages are drawn."""
        if self._file is None:
            file = files.nameless(locate().root)
            weakref.finalize(self, file.close)
            file.write(self._load())
            file.flush()
            self._file = file
        os.lseek(self._file.fileno(), 0, os.SEEK_SET)
        return self._file

    def _run(self, command: tuple[str, ...], deadline: Deadline, pages: int = 0) -> bytes:
        with deadline.holding(self._lock):
            if command not in self._outputs:
                if pages:  # only the last pictures are kept, as a long scan is asked for piece by piece
                    self._outputs = {key: kept for key, kept in self._outputs.items() if key[0] != command[0]}
                self._outputs[command] = poppler.run(command, self._copy(), self.origin, deadline, pages)
            return self._outputs[command]

    def facts(self, deadline: Deadline) -> Facts:
        """Raises Failure if the file is broken, needs a password or has too many pages."""
        if not shutil.which("pdfinfo"):
            return self._guessed_facts()
        info = self._run(("pdfinfo", "-"), deadline)
        # The last of each, as the title and the author come first, and can hold any text.
        if not (pages := int([0, *re.findall(rb"(?m)^Pages: +([0-9]+)$", info)][-1])):
            raise poppler.damaged(self.origin, "it has no pages")
        if pages > MAX_PAGES:
            cause = f"{self.origin} has {pages:,} pages, over the limit of {MAX_PAGES:,}."
            raise Failure("INPUT_TOO_LARGE", cause, "Split it up, as with pdfseparate or qpdf.")
        return Facts(pages, re.findall(rb"(?m)^Encrypted: +(\w+)", info)[-1:] == [b"yes"])

    def _guessed_facts(self) -> Facts:
        if b"%%EOF" not in (data := self._load()):
            raise poppler.damaged(self.origin, "it is cut short")
        if re.search(rb"/Encrypt\s*(<<|[0-9]+ [0-9]+ R)", data):
            raise poppler.encrypted(
                self.origin, f"If it opens with none, poppler reads it. {poppler.INSTALL}"
            )
        return Facts(len(re.findall(rb"/Type\s*/Page\b", data)) or 1)  # it misses compressed ones

    def pages_for(
        self, effective: Effective, deadline: Deadline, note: Callable[[Diagnostic], object]
    ) -> list[Page]:
        """Returns the pages as these settings have them sent. `note` is told of those that the model misses."""
        if effective.settings.pdf == "images":
            return [Page(at + 1, "", True) for at in range(self.facts(deadline).pages)]
        texts, pictured = self._texts(deadline), self._with_pictures(deadline)
        # A font that does not say which letters it draws gives signs that are no text.
        letters = {at: len(re.sub(r"\W+", "", text)) for at, text in enumerate(texts, 1)}
        sparse = _SPARSE_LETTERS if effective.sees else _STAMP_LETTERS
        scans = {at for at, count in letters.items() if not count or (count < sparse and at in pictured)}
        if unseen := pictured - scans:
            text = f"{self._place(unseen)}: the model gets the text, and not the pictures."
            note(
                warning(
                    "PICTURES_NOT_SENT",
                    f"{text} If they matter, a model that can see gets them by --pdf=images.",
                )
            )
        if effective.sees or not scans:
            return [Page(at, text, at in scans) for at, text in enumerate(texts, 1)]
        blind = f"{effective.settings.model} cannot see"
        hint = "Use a model that can, or add text to the PDF with OCR."
        if len(scans) == len(texts):
            raise Failure("UNSUPPORTED_MEDIA", f"{self.origin} has pictures for pages, and {blind}.", hint)
        note(warning("PAGES_NOT_SENT", f"{self._place(scans)}: there is no text, and {blind}. {hint}"))
        return [
            Page(at, f"{text}\n{_LOST}".lstrip() if at in scans else text, False)
            for at, text in enumerate(texts, 1)
        ]

    def _place(self, pages: Iterable[int]) -> str:
        return f"{self.origin}, page {codec.shorten(', '.join(map(str, sorted(pages))), 60)}"

    def _texts(self, deadline: Deadline) -> list[str]:
        count = self.facts(deadline).pages
        output = self._run(("pdftotext", "-layout", "-enc", "UTF-8", "-eol", "unix", "-", "-"), deadline)
        if len(output) > MAX_TASK_BYTES:
            raise too_large(f"{self.origin}, as text,", MAX_TASK_BYTES)
        texts = [*output.decode(errors="replace").replace("\0", "").split("\f"), *[""] * count][:count]
        return [re.sub(r"\n{3,}", "\n\n", text).rstrip().lstrip("\n") for text in texts]

    def _with_pictures(self, deadline: Deadline) -> set[int]:
        listing = self._run(("pdfimages", "-list", "-"), deadline)
        found = re.findall(rb"(?m)^ *([0-9]+) +[0-9]+ +\w+ +([0-9]+) +([0-9]+)", listing)
        return {int(page) for page, width, height in found if int(width) * int(height) >= _SCAN_PIXELS}

    def pictures(self, numbers: range, deadline: Deadline) -> list[bytes]:
        """Returns a JPEG of each of these pages."""
        form = ("-jpeg", "-jpegopt", "quality=85", "-cropbox", "-scale-to", str(max(PAGE_PIXELS)))
        command = ("pdftoppm", *form, "-f", str(numbers[0]), "-l", str(numbers[-1]), "-")
        # It writes one after the other, and the marks of an end and a start occur nowhere inside.
        pictures = re.split(rb"(?<=\xff\xd9)(?=\xff\xd8)", self._run(command, deadline, len(numbers)))
        if len(pictures) != len(numbers) or not pictures[0]:
            raise poppler.damaged(self.origin, "not all of its pages can be drawn")
        return pictures
