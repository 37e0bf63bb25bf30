"""Keeps notes in SQLite, and finds them with its full-text search."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from batchcode.plugins import Note

_TABLE = """CREATE VIRTUAL TABLE IF NOT EXISTS notes USING fts5(
    id UNINDEXED, sessionid UNINDEXED, run_id UNINDEXED, msg_id UNINDEXED, time UNINDEXED, request, answer
)"""


class SqliteNotes:
    """Holds one scope's notes. Each call has its own connection, so threads can share it."""

    def __init__(self, scope: str, folder: str) -> None:
        self._path = f"{folder}/{scope}.sqlite"

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self._path, timeout=30)) as database, database:
            database.execute(_TABLE)
            yield database

    def add(self, note: Note) -> None:
        with self._database() as database:
            database.execute("DELETE FROM notes WHERE id = ?", (note.id,))
            database.execute("INSERT INTO notes VALUES (?, ?, ?, ?, ?, ?, ?)", note)

    def search(self, text: str, limit: int) -> list[Note]:
        any_word = " OR ".join(f'"{word}"' for word in re.findall(r"\w{4,}", text)[:50]) or '""'
        with self._database() as database:
            found = database.execute("SELECT * FROM notes(?) ORDER BY rank LIMIT ?", (any_word, limit))
            return list(map(Note._make, found))
