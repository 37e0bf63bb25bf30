"""A batch's record on disk: its plan, its results and its one lock."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from batchcode import codec, files
from batchcode.failure import Failure
from batchcode.home import Home

FORMAT = 1
Line = dict[str, Any]


def batch_id_for(name: str | None) -> str:
    """A name determines its ID, so no index of names is needed."""
    return "b_" + (codec.digest(codec.utf8(name))[:16] if name else os.urandom(8).hex())


class BatchFolder(NamedTuple):
    home: Home
    id: str

    def path(self, name: str = "") -> str:
        return f"{self.home.root}/state/batches/{self.id}/{name}"

    def is_live(self) -> bool:
        return files.is_locked(self.path("lock"))

    def acquire(self) -> int | None:
        """Call under the index lock, once is_live() has said no: then only a passing probe can be in the way."""
        return files.lock(self.path("lock"))

    def read(self, name: str) -> list[Line]:
        lines = []
        for number, line in enumerate(files.whole_lines(files.read(self.path(name))), 1):
            try:
                lines.append({**codec.parse_tolerantly(line)})
            except (ValueError, TypeError):
                raise self.damaged(f"line {number} of {name}") from None
        return lines

    def damaged(self, part: str) -> Failure:
        hint = f"Its sessions are unharmed. `batchcode batch del {self.id}` removes the record."
        return Failure("BATCH_CORRUPT", f"The batch record {self.path()} is damaged at {part}.", hint)

    def plan_content(self, header: Mapping[str, object], entries: Iterable[Line]) -> tuple[str, bytes]:
        lines = (codec.encode_line({"format": FORMAT, **header}), *map(codec.encode_line, entries))
        return self.path("plan.jsonl"), b"".join(lines)

    def append_results(self, results: Iterable[Line]) -> str:
        """Returns the file's path, for the caller to sync with the rest of its group."""
        path = self.path("results.jsonl")
        with files.locked(self.home.lock("batches")):
            files.append_lines(path, b"".join(map(codec.encode_line, results)))
        return path
