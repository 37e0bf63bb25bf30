"""Searching one scope's notes. The tasks of a batch share a library, and so what it has read."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from batchcode.context.notes import Note, gist
from batchcode.context.ranking import closeness, cosine, features_of, rank
from batchcode.failure import Failure
from batchcode.store.memory import Scope, note_in
from batchcode.store.memory_index import NoteIndex
from batchcode.store.memory_vectors import Vector, Vectors

_QUERY_CHARS = 1000
_CANDIDATES, _NEAR = 24, 128  # scored exactly: by their words, and by their vectors
_TEXTS_A_CALL, _TEXTS_A_SEARCH = 32, 1024
# How near a query is to these shows what the model's cosine is between unrelated texts.
_BYSTANDERS = {
    "bystander-1": "How deep do tulip bulbs go?\nAbout three times their own height.",
    "bystander-2": "Who won the village chess evening?\nNobody; the last game was drawn.",
    "bystander-3": "Rename this variable.\nIt is now called total.",
}


class Found(NamedTuple):
    note: Note
    score: float


class Meaning(NamedTuple):
    model: str
    embed: Callable[[Sequence[str]], list[Vector]]


def _any_note(_: Note) -> bool:
    return True


class Library:
    def __init__(self, scope: Scope) -> None:
        self.scope, self._index = scope, NoteIndex(scope)
        self._lock, self._filling = threading.Lock(), threading.Lock()  # the second is held across requests
        self._vectors: dict[tuple[str, int], Vectors] = {}
        self._parsed: dict[bytes, Note | None] = {}

    def add(self, note: Note) -> None:
        with self._lock:
            self.scope.add(note)

    def search(
        self,
        text: str,
        limit: int,
        wanted: Callable[[Note], bool] = _any_note,
        meaning: Meaning | None = None,
    ) -> list[Found]:
        """The relevant notes, best first. Raises a Failure if `meaning` does."""
        text = gist(text, _QUERY_CHARS)
        query = features_of(text)
        with self._lock:
            corpus, lines = self._index.look_up(query)
        notes = list(islice(filter(wanted, filter(None, map(note_in, lines))), max(_CANDIDATES, limit)))
        meanings = None
        if meaning and text:
            near = self._by_meaning(text, notes, wanted, meaning)
            notes = list(dict.fromkeys([*notes, *sorted(near, key=lambda note: -near[note])[:limit]]))
            meanings = [near.get(note, 0) for note in notes]
        ranked = rank(query, [features_of(note.text) for note in notes], corpus, meanings)
        return [Found(notes[at], score) for at, score in ranked[:limit]]

    def _all(self) -> dict[str, Note]:
        """Newest first."""
        with self._lock:
            known = self._parsed
            self._parsed = {line: known.get(line) or note_in(line) for line in self.scope.log.lines() if line}
            return {note.id: note for note in reversed(self._parsed.values()) if note}

    def _by_meaning(
        self, text: str, candidates: Iterable[Note], wanted: Callable[[Note], bool], meaning: Meaning
    ) -> dict[Note, float]:
        """The closeness of the candidates, and of the notes nearest to the text."""
        notes = {key: note for key, note in self._all().items() if wanted(note)}
        if not notes:
            return {}
        (query,) = meaning.embed([text])
        size, asked = len(query.packed), query.numbers
        with self._filling:
            vectors = self._vectors.setdefault(
                (meaning.model, size), Vectors(self.scope, meaning.model, size)
            )
            self._fill(vectors, notes, meaning, size)
            keys = [*vectors.nearest(query, notes, _NEAR), *(note.id for note in candidates)]
            known = vectors.known()
        baseline = sum(cosine(asked, known[key].numbers) for key in _BYSTANDERS) / len(_BYSTANDERS)
        return {
            notes[key]: closeness(cosine(asked, known[key].numbers), baseline)
            for key in keys
            if key in known and key in notes
        }

    @staticmethod
    def _fill(vectors: Vectors, notes: Mapping[str, Note], meaning: Meaning, size: int) -> None:
        known = vectors.known()
        missing = [item for item in _BYSTANDERS.items() if item[0] not in known]
        missing += islice(
            ((key, note.text) for key, note in notes.items() if key not in known), _TEXTS_A_SEARCH
        )
        for start in range(0, len(missing), _TEXTS_A_CALL):
            keys, texts = zip(*missing[start : start + _TEXTS_A_CALL], strict=True)
            made = meaning.embed(texts)
            if len(made[0].packed) != size:
                raise Failure("API_PROTOCOL_ERROR", "The vectors differ in size from one reply to the next.")
            vectors.add(dict(zip(keys, made, strict=True)))
