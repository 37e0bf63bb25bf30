"""Keeps an inverted index of a scope's notes. It holds no text, and any part of it can be made again.

A segment covers a fixed range of lines and never changes. Its file is a CRC of the rest, four numbers (a
CRC of its lines' lengths and IDs, then its notes, words and features), the features' sorted hashes, the
offset of each one's postings, and the postings: line numbers from the start of the range.
"""

from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, chain
from typing import NamedTuple
from zlib import crc32

from batchcode import codec, files
from batchcode.memory.ranking import Corpus, Features, features_of
from batchcode.memory.scope import Scope, note_in

_SIZES = (1024, 128, 16, 1)  # the lines of the short tail are scanned, and have no files
_FORMAT = 1  # raise it when features or the layout change
_HEAD = 5
_ID_BYTES = 24
_POSTINGS = 12_000  # read for one query, rarest features first


def _hash(feature: str) -> int:
    return crc32(codec.utf8(feature))


def _fingerprint(lines: Sequence[bytes]) -> int:
    return crc32(b"".join([line[:_ID_BYTES] for line in lines]), crc32(array("I", map(len, lines)), _FORMAT))


def _built(lines: Sequence[bytes]) -> bytes:
    holders: defaultdict[str, list[int]] = defaultdict(list)
    notes = words = 0
    for number, note in enumerate(map(note_in, lines)):
        if note:
            features = features_of(note.text)
            notes, words = notes + 1, words + features.length
            for feature in chain(*features):
                holders[feature].append(number)
    postings: defaultdict[int, list[int]] = defaultdict(list)
    for feature, numbers in holders.items():
        postings[_hash(feature)] += numbers
    hashes = sorted(postings)
    offsets = accumulate((len(postings[key]) for key in hashes), initial=0)
    body = array("I", [_fingerprint(lines), notes, words, len(hashes), *hashes, *offsets]).tobytes()
    body += array("H", chain.from_iterable(map(postings.__getitem__, hashes))).tobytes()
    return array("I", [crc32(body)]).tobytes() + body


def _is_sound(data: bytes, lines: Sequence[bytes]) -> bool:
    return len(data) > 4 * _HEAD and data[:8] == bytes(
        array("I", [crc32(memoryview(data)[4:]), _fingerprint(lines)])
    )


class _Segment:
    def __init__(self, start: int, data: bytes) -> None:
        view, self.start = memoryview(data), start
        self.notes, self.words, count = view[: 4 * _HEAD].cast("I")[2:]
        end = 4 * (_HEAD + 2 * count + 1)
        table = view[4 * _HEAD : end].cast("I")
        self._hashes, self._offsets, self._postings = table[:count], table[count:], view[end:].cast("H")

    def holders(self, key: int) -> Sequence[int]:
        at = bisect_left(self._hashes, key)
        if at == len(self._hashes) or self._hashes[at] != key:
            return ()
        return self._postings[self._offsets[at] : self._offsets[at + 1]]


def _ranges(count: int) -> Iterator[tuple[int, int]]:
    start = 0
    for size in _SIZES:
        while start + size <= count:
            yield start, start + size
            start += size


class Lookup(NamedTuple):
    """Holds the notes that share words with a query, and the figures to rank them by."""

    corpus: Corpus
    lines: list[bytes]  # that share a rare feature with the query, the most promising first


class NoteIndex:
    """Finds a scope's notes by their words, and indexes new ones as it goes."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._lines: list[bytes] = []
        self._segments: dict[tuple[int, int], _Segment] = {}

    def look_up(self, query: Features) -> Lookup:
        segments = self._current()
        found: dict[str, list[tuple[int, Sequence[int]]]] = {}
        for feature in chain(*query):
            key = _hash(feature)
            found[feature] = [(each.start, numbers) for each in segments if (numbers := each.holders(key))]
        holding = {feature: sum(len(numbers) for _, numbers in parts) for feature, parts in found.items()}
        corpus = Corpus(sum(each.notes for each in segments), sum(each.words for each in segments), holding)
        promise: defaultdict[int, float] = defaultdict(float)
        room = _POSTINGS
        # Whole words go first, and count for more than the several n-grams that each has.
        for feature in sorted(found, key=lambda feature: (feature in query.grams, holding[feature])):
            weight = corpus.weight(feature) * (0.2 if feature in query.grams else 1)
            for start, numbers in reversed(found[feature]):
                if room > 0:
                    room -= len(numbers)
                    for number in numbers:
                        promise[start + number] += weight
        newest_first = sorted(promise, reverse=True)
        best = sorted(newest_first, key=promise.__getitem__, reverse=True)
        return Lookup(corpus, [self._lines[number] for number in best])

    def _current(self) -> list[_Segment]:
        lines = self._scope.log.lines()
        known = self._segments if lines is self._lines else {}
        self._lines = lines
        self._segments = {span: known.get(span) or self._segment(*span) for span in _ranges(len(lines))}
        return list(self._segments.values())

    def _segment(self, start: int, end: int) -> _Segment:
        lines, folder = self._lines[start:end], self._scope.index_folder
        if len(lines) == 1:
            return _Segment(start, _built(lines))
        data = files.read(f"{folder}/{start}-{end}") or b""
        if not _is_sound(data, lines):
            data = _built(lines)
            with suppress(OSError):  # it serves this search all the same
                files.write(f"{folder}/{start}-{end}", data)  # a torn one fails its CRC
                for size in _SIZES[1:-1]:
                    for at in range(start, end, size) if size < len(lines) else ():
                        files.remove(f"{folder}/{at}-{at + size}")
        return _Segment(start, data)
