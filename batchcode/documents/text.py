"""Reads a user's file as text. Every way in decodes files here, and nothing is guessed."""

import codecs
import io
import json
import os
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import BinaryIO, NamedTuple

from batchcode import codec
from batchcode.documents.kinds import PDF, binary_hint, kind_of
from batchcode.failure import Failure

MAX_TASK_BYTES = 16 << 20
MAX_INPUT_BYTES = 1 << 30
# What a byte-order mark shows. It outranks a named encoding, which may cover many files.
_MARKED = ("utf-8-sig", "utf-16", "utf-32")


class Encoding(NamedTuple):
    """Holds the encoding that a user has named for some files. With no name, they are UTF-8, -16 or -32."""

    name: str | None = None
    example: str = ""  # of the flag or keyword that names one, for messages

    def checked(self) -> "Encoding":
        try:
            b"\xff".decode("utf-8" if self.name is None else self.name, "replace")  # as `decode` may ask
        except (LookupError, TypeError, ValueError):
            cause = f"{codec.shorten(ascii(self.name), 60)} is not a known text encoding."
            raise Failure("INVALID_ARGUMENT", cause, f"Name one, as in {self.example}.") from None
        return self


UNICODE = Encoding()


def too_large(what: str, limit: int) -> Failure:
    size = f"{limit >> 30} GiB" if limit >> 30 else f"{limit >> 20} MiB"
    return Failure("INPUT_TOO_LARGE", f"{what} is over the limit of {size}.", "Split it up.")


def unreadable(what: str, error: OSError) -> Failure:
    return Failure("LOCAL_OPERATION_FAILED", f"{what} cannot be read: {error.strerror}.", "Check its path.")


def read_bytes(path: str, limit: int, noun: str = "") -> bytes:
    """Returns a file's content. `noun` goes before its path in an error."""
    try:
        with open(os.path.expanduser(path), "rb") as file:
            return read_stream(file, _named(path, noun), limit)
    except OSError as error:
        raise unreadable(_named(path, noun or "The file"), error) from None


def read_stream(stream: BinaryIO, origin: str, limit: int, start: bytes = b"") -> bytes:
    """`start` is what has been read of the stream already."""
    blocks, size = [start], len(start)
    while block := stream.read(1 << 20):
        blocks.append(block)
        if (size := size + len(block)) > limit:
            raise too_large(origin, limit)
    return b"".join(blocks)


def read_text(path: str, limit: int, encoding: Encoding = UNICODE, noun: str = "") -> str:
    return decode(read_bytes(path, limit, noun), _named(path, noun), encoding)


def _named(path: str, noun: str) -> str:
    return f"{noun} {codec.shorten(path, 500)}".lstrip()


def decode(data: bytes, origin: str, encoding: Encoding = UNICODE) -> str:
    return "".join(decode_blocks([data], origin, encoding))


def decode_blocks(blocks: Iterable[bytes], origin: str, encoding: Encoding = UNICODE) -> Iterator[str]:
    """Yields the text without a byte-order mark, and with \\n for every line end."""
    start = next(blocks := iter(blocks), b"")
    if kind_of(start, origin) == PDF:  # its source may be all ASCII
        raise Failure("UNSUPPORTED_FILE", f"{origin} is not text.", binary_hint(start, origin))
    found = json.detect_encoding(start)
    name = found if found in _MARKED else encoding.name or found
    exact = exact_encoding(start) if found in _MARKED else codecs.lookup(name).name
    exact += "-le" * (exact in _MARKED[1:])  # with no mark to give the byte order
    decoder, line = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(exact)(), translate=True), 1
    for block in chain([start], blocks, [b""]):
        try:
            text = decoder.decode(block, final=not block)
        except UnicodeDecodeError as error:
            # The file is refused below, where the bad byte stands or at a NUL that shows it to be binary.
            if "\0" not in (text := with_plain_line_ends(error.object.decode(exact, "replace"))):
                if hint := binary_hint(start, origin):
                    raise Failure("UNSUPPORTED_FILE", f"{origin} is not text.", hint) from None
                line += with_plain_line_ends(error.object[: error.start].decode(exact, "replace")).count("\n")
                raise _misencoded(error, name, f"{origin}, line {line}", encoding) from None
        if "\0" in text:
            line += text.count("\n", 0, text.index("\0"))
            cause = f"{origin} is not text: line {line} has a NUL byte."
            if hint := binary_hint(start, origin):
                cause = f"{origin} is not text."
            raise Failure("UNSUPPORTED_FILE", cause, hint or "Convert it to text first.")
        line += text.count("\n")
        yield text.lstrip("\ufeff") if block is start else text


def with_plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _misencoded(error: UnicodeDecodeError, name: str, place: str, encoding: Encoding) -> Failure:
    wrong = f"the byte 0x{error.object[error.start]:02X} is not {name.removesuffix('-sig').upper()}"
    other = f", or name its encoding, as in {encoding.example}" if encoding.example else ""
    other = ", or name another encoding" if encoding.name else other
    return Failure("UNSUPPORTED_FILE", f"{place}: {wrong}.", f"Save it as UTF-8{other}.")


def exact_encoding(data: bytes) -> str:
    """Returns the codec for any part of a file that starts so, in which a byte-order mark is a character."""
    found = json.detect_encoding(data)
    if found in ("utf-16", "utf-32"):
        return f"{found}-le" if data[0] == 0xFF else f"{found}-be"
    return found.removesuffix("-sig")
