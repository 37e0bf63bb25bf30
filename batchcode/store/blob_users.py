"""Frees the stored attachments that no session or batch refers to any longer.

The references are looked for in the files themselves, so there is no count that a kill could leave wrong.
"""

import re
from collections.abc import Iterator
from contextlib import suppress

from batchcode import files
from batchcode.documents.blobs import Blobs
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.store.index import is_id
from batchcode.store.line_file import LineFile

_REFERENCE = re.compile(rb'sha256\\?"\s{0,9}:\s{0,9}\\?"([0-9a-f]{64})')  # a transaction has it inside a text
_OVERLAP = 128


def free_unused_blobs(home: Home) -> None:
    """Call it under the index lock. If any file cannot be read, nothing is freed."""
    with suppress(OSError, Failure):
        Blobs(home).free_all_but(lambda: (name for path in _holders(home) for name in _hashes_in(path)))


def _holders(home: Home) -> Iterator[str]:
    """Yields each file before those to which a running batch may move its references."""
    for batch in files.list_folder(folder := home.path("state", "batches")):
        names = files.list_folder(f"{folder}/{batch}") if batch.startswith("b_") else ()
        yield from (f"{folder}/{batch}/{name}" for name in names if name.endswith(".jsonl"))
    yield home.path("state", "index-transaction.json")
    yield from (
        home.path("state", "claims", name) for name in files.list_folder(home.path("state", "claims"))
    )
    for session in filter(is_id, files.list_folder(home.path("session"))):
        yield from (home.path("session", session, name) for name in ("journal.jsonl", "ctx.json"))


def _hashes_in(path: str) -> Iterator[str]:
    tail = b""
    for block in file.blocks() if (file := LineFile.open(path)) else ():
        yield from map(bytes.decode, _REFERENCE.findall(tail + block))
        tail = block[-_OVERLAP:]
