"""Reads a compressed response body as it arrives."""

import zlib
from collections.abc import Callable

from batchcode.net.fault import Fault, Remedy

_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


class Decompressor:
    """Gives the body in blocks of a bounded size, so that the limit on a response holds for what it expands to."""

    def __init__(self, read: Callable[[int], bytes], coding: str) -> None:
        self._read, self._coding, self._stream = read, coding, zlib.decompressobj(_GZIP_OR_ZLIB)
        self._pending, self._is_within_stream = b"", False

    def read(self, size: int) -> bytes:
        while not (block := self._expand(size)):
            self._pending = self._pending or self._read(size)
            if not self._pending:
                if self._is_within_stream:
                    raise ConnectionResetError
                break
        return block

    def _expand(self, size: int) -> bytes:
        self._is_within_stream |= bool(self._pending)
        try:
            block = self._stream.decompress(self._pending, size)
        except zlib.error:
            cause = f"The response is compressed as {self._coding}, and cannot be read."
            hint = "Have the gateway send it plain, or as gzip."
            raise Fault("API_PROTOCOL_ERROR", cause, hint, Remedy.FAIL_TASK) from None
        self._pending = self._stream.unconsumed_tail
        if self._stream.eof:  # a gateway may compress each event by itself
            self._pending, self._is_within_stream = self._stream.unused_data, False
            self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
        return block
