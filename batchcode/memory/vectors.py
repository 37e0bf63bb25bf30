"""Stores one model's embeddings of a scope's notes. Each line has an ID, signs in hex and bytes in base64."""

from __future__ import annotations

import binascii
import heapq
from array import array
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from batchcode import codec, files
from batchcode.memory.scope import GrowingFile, Scope


class Vector(NamedTuple):
    """Holds an embedding in its compact, stored form."""

    signs: int  # a bit a dimension, to compare thousands of vectors quickly
    packed: bytes  # a signed byte a dimension; a cosine needs no scale

    @classmethod
    def of(cls, numbers: Sequence[float]) -> Vector:
        largest = max(map(abs, numbers)) or 1
        signs = int("".join("01"[number > 0] for number in numbers), 2)
        return cls(signs, array("b", [round(number / largest * 127) for number in numbers]).tobytes())

    @property
    def numbers(self) -> Sequence[int]:
        return array("b", self.packed)


class Vectors:
    """Reads and extends the file of one model's embeddings."""

    def __init__(self, scope: Scope, model: str, size: int) -> None:
        """The size is part of the name, as a server may put another model behind the same one."""
        self._scope = scope
        self._path = f"{scope.vector_folder}/{codec.digest(codec.utf8(model))[:16]}-{size}"
        self._file, self._size = GrowingFile(self._path), size
        self._lines: list[bytes] = []
        self._seen = 0
        self._known: dict[str, Vector] = {}

    def known(self) -> Mapping[str, Vector]:
        """Returns the stored vectors by ID. A damaged line counts as missing."""
        if (lines := self._file.lines()) is not self._lines:
            self._lines, self._seen, self._known = lines, 0, {}
        for line in lines[self._seen :]:
            try:
                key, signs, packed = line.decode().split(" ")
                vector = Vector(int(signs, 16), binascii.a2b_base64(packed))
            except ValueError:
                continue
            if len(vector.packed) == self._size:
                self._known[key] = vector
        self._seen = len(lines)
        return self._known

    def add(self, vectors: Mapping[str, Vector]) -> None:
        if not files.attempt(lambda: self._append(vectors), files.UNWRITABLE):
            self._known.update(vectors)  # they serve this process all the same

    def _append(self, vectors: Mapping[str, Vector]) -> None:
        lines = (
            codec.utf8(f"{key} {vector.signs:x} ") + binascii.b2a_base64(vector.packed)
            for key, vector in vectors.items()
        )
        with files.locked(self._scope.lock):
            files.append_lines(self._path, b"".join(lines))

    def nearest(self, query: Vector, keys: Iterable[str], count: int) -> list[str]:
        """Returns the IDs of the nearest notes, judged roughly by their signs alone."""
        known = self.known()
        held = (key for key in keys if key in known)
        return heapq.nsmallest(count, held, key=lambda key: (known[key].signs ^ query.signs).bit_count())
