"""Defines an attachment: a file's text, or a reference to its stored copy, that goes with a prompt."""

import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from batchcode import codec
from batchcode.context.exchange import SHARED_CHARS
from batchcode.documents.blobs import Blob, Load
from batchcode.failure import Diagnostic, Failure, warning

_END = "\n</file>\n\n"


@functools.lru_cache(maxsize=64)
def fingerprint(text: str) -> str:
    """Returns a hash of the text. It is cached, as thousands of tasks may share one attachment or schema."""
    return codec.digest(codec.utf8(text))[:32]


class Attachment(NamedTuple):
    """Holds one file of a prompt."""

    path: str
    markup: str  # a <file> element as the model sees it; what a blob holds belongs just before its end
    blob: Blob | None = None
    digest: str = ""  # stands for the content, where the markup does not
    problems: tuple[Diagnostic, ...] = ()  # warnings about what was left out, or why it cannot be read
    load: Load | None = None  # gives the blob's bytes, until an admission has saved them

    @classmethod
    def of(cls, path: str, text: str) -> "Attachment":
        return cls(path, codec.well_formed(f"<file path={codec.compact(path)}>\n{text}{_END}"))

    @classmethod
    def of_blob(cls, path: str, blob: Blob, load: Load | None, label: str = "") -> "Attachment":
        own = cls.of(path, label)
        return own._replace(
            blob=blob, digest=fingerprint(f"{own.markup}{blob.sha256} {blob.page}"), load=load
        )

    @classmethod
    def unreadable(cls, path: str, failure: Failure) -> "Attachment":
        own = cls.of(path, "")
        return own._replace(digest=fingerprint(own.markup + failure.code), problems=(failure.diagnostic(),))

    @property
    def key(self) -> str:
        """Returns a hash of the name and the content, which does not depend on where a text is kept."""
        return self.digest or fingerprint(self.markup)

    @property
    def own_text(self) -> str:
        return self.markup[self.markup.index(">\n") + 2 : self.content_end]

    @property
    def content_end(self) -> int:
        return len(self.markup) - len(_END)

    @property
    def text_size(self) -> int:
        """Returns how many bytes of text it has. A picture or a PDF has limits of its own."""
        return codec.utf8_size(self.markup) + (self.blob.size if self.blob and self.blob.is_text else 0)

    def with_text(self, text: str) -> "Attachment":
        """Returns one that has this text in the place of its blob."""
        return self.of(self.path, self.own_text + text)

    @property
    def failure(self) -> Failure | None:
        return next(
            (Failure(each.code, each.text) for each in self.problems if each.level == "critical"), None
        )

    @property
    def is_blank(self) -> bool:
        return not self.digest and bool(re.fullmatch(r"<file .*>\n\s*</file>\n\n", self.markup))

    def warnings(self) -> list[Diagnostic]:
        found = [each for each in self.problems if each.level == "warning"]
        if self.is_blank:
            text = f"The attachment {codec.shorten(self.path, 200)} is empty or blank. Check it, or leave it out."
            found.append(warning("EMPTY_ATTACHMENT", text))
        return found

    def to_json(self) -> dict[str, Any]:
        problems = [each.to_json() for each in self.problems]
        rest = {"blob": self.blob and self.blob.to_json(), "digest": self.digest, "problems": problems}
        return {"text": self.markup, **{key: value for key, value in rest.items() if value}}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Attachment":
        markup = record["text"]
        return cls(
            codec.parse(markup[len("<file path=") : markup.index(">\n")]),
            markup,
            Blob.from_json(record["blob"]) if "blob" in record else None,
            record.get("digest", ""),
            tuple(map(Diagnostic.from_json, record.get("problems", ()))),
        )


def shared_length(attachments: Sequence[Attachment], chars: int) -> int:
    """Returns where these and so much text end in a stored input, or 0 if they are too short to be cached."""
    end = chars + sum(len(each.markup) for each in attachments)
    return end if end + sum(each.blob.size for each in attachments if each.blob) >= SHARED_CHARS else 0


def read_or_report(read: Callable[[str], Attachment], path: str) -> Attachment:
    """If the file cannot be read, returns an attachment that says why, which fails its own task alone."""
    try:
        return read(path)
    except Failure as failure:
        return Attachment.unreadable(path, failure)


def first_failure(attachments: Iterable[Attachment]) -> Failure | None:
    return next(filter(None, (each.failure for each in attachments)), None)


def unsaved_blobs(attachments: Iterable[Attachment]) -> dict[Blob, Load]:
    return {each.blob: each.load for each in attachments if each.blob and each.load}
