"""Builds and checks homes through the files that CONTEXT.md documents, never through the package."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

TIME = "2026-01-01T00:00:00Z"


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, separators=(",", ":")) + "\n", encoding="utf-8")


def read_names(home: Path) -> dict[str, str]:
    index = home / "session_index.json"
    return json.loads(index.read_bytes())["names"] if index.exists() else {}


def history(exchanges: int, chars: int) -> dict:
    """A ctx of so many questions and answers, with `chars` of text in each."""
    numbers = range(1, 2 * exchanges + 1)
    text = ("Some words of an earlier turn. " * chars)[:chars]
    kinds = ("assistant_content", "user_content")
    return {
        "schema_version": 1,
        "msgs": [{"msg_id": n, "evt_ids": [n]} for n in numbers],
        "events": [{"evt_id": n, "timestamp": TIME, "kind": kinds[n % 2], "value": text} for n in numbers],
    }


class Stock:
    """Sessions that are written once and lent to one fresh home after another."""

    def __init__(self, folder: Path, histories: Mapping[str, dict]) -> None:
        self.folder = folder / "session"
        self.names = {name: "s_" + os.urandom(16).hex() for name in histories}
        for name, key in self.names.items():
            session, high = self.folder / key, len(histories[name]["msgs"])
            session.mkdir(0o700, parents=True)
            info = {"id": key, "created_at": TIME, "status": "inactive", "evt_high": high, "msg_high": high}
            write_json(session / "info.json", info)
            write_json(session / "config.json", {})
            write_json(session / "ctx.json", histories[name])

    @contextlib.contextmanager
    def lent_to(self, home: Path) -> Iterator[None]:
        """The run may add sessions, which stay behind, but must not change these."""
        self.folder.rename(home / "session")
        write_json(home / "session_index.json", {"schema_version": 1, "names": self.names})
        try:
            yield
        finally:
            (home / "session").rename(self.folder)
            (home / "session").mkdir()
            for key in set(os.listdir(self.folder)) - set(self.names.values()):
                shutil.move(self.folder / key, home / "session" / key)


def count_saved(home: Path, stock: Stock | None, least_msgs: int) -> int:
    """The new sessions that are indexed, completed, audited and hold their whole history."""
    saved = 0
    for name, key in read_names(home).items():
        if stock and name in stock.names:
            continue
        folder = home / "session" / key
        with contextlib.suppress(FileNotFoundError):
            info, ctx = (json.loads((folder / file).read_bytes()) for file in ("info.json", "ctx.json"))
            audited = (folder / "runs" / f"{info.get('last_run')}.json").exists()
            saved += info["status"] == "completed" and audited and len(ctx["msgs"]) >= least_msgs
    return saved
