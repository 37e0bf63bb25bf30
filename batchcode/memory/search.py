"""Searches one scope's notes, by their words and optionally by their embeddings."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from batchcode.failure import Failure
from batchcode.memory.note import Note, gist
from batchcode.memory.ranking import closeness, cosine, features_of, rank
from batchcode.memory.scope import Scope, note_in
from batchcode.memory.vectors import Vector, Vectors
from batchcode.memory.word_index import NoteIndex

_QUERY_CHARS = 1000
_CANDIDATES, _NEAR = 24, 128  # scored exactly: by their words, and by their vectors
_TEXTS_A_CALL, _TEXTS_A_SEARCH = 32, 1024
# How near a query is to these shows what the model's cosine is between unrelated texts.
_UNRELATED = {
    "bystander-1": "How deep do tulip bulbs go?\nAbout three times their own height.",
    "bystander-2": "Who won the village chess evening?\nNobody; the last game was drawn.",
    "bystander-3": "Rename this variable.\nIt is now called total.",
}


class Found(NamedTuple):
    """Pairs a note that a search found with its relevance."""

    note: Note
    score: float


class Embedding(NamedTuple):
    """Pairs a model's name with the function that has it turn texts into vectors."""

    model: str
    embed: Callable[[Sequence[str]], list[Vector]]


def _any_note(_: Note) -> bool:
    return True


class NoteSearch:
    """Finds and adds the notes of one scope. Threads may share it, and so what it has read."""

    def __init__(self, scope: Scope) -> None:
        self.scope, self._index = scope, NoteIndex(scope)
        self._lock, self._filling = threading.Lock(), threading.Lock()  # the second is held across requests
        self._vectors: dict[tuple[str, int], Vectors] = {}
        self._parsed: dict[bytes, Note | None] = {}

    def add(self, note: Note) -> Sequence[str]:
        with self._lock:
            self.scope.add(note)
        return self.scope.path, self.scope.folder

    def search(
        self,
        text: str,
        limit: int,
        wanted: Callable[[Note], bool] = _any_note,
        embedding: Embedding | None = None,
    ) -> list[Found]:
        """Returns the relevant notes, best first. Raises Failure if the embedding does."""
        text = gist(text, _QUERY_CHARS)
        query = features_of(text)
        with self._lock:
            corpus, lines = self._index.look_up(query)
        notes = list(islice(filter(wanted, filter(None, map(note_in, lines))), max(_CANDIDATES, limit)))
        meanings = None
        if embedding and text:
            near = self._by_meaning(text, notes, wanted, embedding)
            notes = list(dict.fromkeys([*notes, *sorted(near, key=lambda note: -near[note])[:limit]]))
            meanings = [near.get(note, 0) for note in notes]
        ranked = rank(query, [features_of(note.text) for note in notes], corpus, meanings)
        return [Found(notes[at], score) for at, score in ranked[:limit]]

    def _all(self) -> dict[str, Note]:
        """Returns every note by its ID, newest first."""
        with self._lock:
            known = self._parsed
            self._parsed = {line: known.get(line) or note_in(line) for line in self.scope.log.lines() if line}
            return {note.id: note for note in reversed(self._parsed.values()) if note}

    def _by_meaning(
        self, text: str, candidates: Iterable[Note], wanted: Callable[[Note], bool], embedding: Embedding
    ) -> dict[Note, float]:
        """Returns the closeness of the candidates, and of the notes nearest to the text."""
        notes = {key: note for key, note in self._all().items() if wanted(note)}
        if not notes:
            return {}
        (query,) = embedding.embed([text])
        size, asked = len(query.packed), query.numbers
        with self._filling:
            fresh = Vectors(self.scope, embedding.model, size)
            vectors = self._vectors.setdefault((embedding.model, size), fresh)
            self._fill(vectors, notes, embedding, size)
            keys = [*vectors.nearest(query, notes, _NEAR), *(note.id for note in candidates)]
            known = vectors.known()
        baseline = sum(cosine(asked, known[key].numbers) for key in _UNRELATED) / len(_UNRELATED)
        usable = (key for key in keys if key in known and key in notes)
        return {notes[key]: closeness(cosine(asked, known[key].numbers), baseline) for key in usable}

    @staticmethod
    def _fill(vectors: Vectors, notes: Mapping[str, Note], embedding: Embedding, size: int) -> None:
        known = vectors.known()
        missing = [item for item in _UNRELATED.items() if item[0] not in known]
        unknown = ((key, note.text) for key, note in notes.items() if key not in known)
        missing += islice(unknown, _TEXTS_A_SEARCH)
        for start in range(0, len(missing), _TEXTS_A_CALL):
            keys, texts = zip(*missing[start : start + _TEXTS_A_CALL], strict=True)
            made = embedding.embed(texts)
            if len(made[0].packed) != size:
                raise Failure("API_PROTOCOL_ERROR", "The vectors differ in size from one reply to the next.")
            vectors.add(dict(zip(keys, made, strict=True)))
