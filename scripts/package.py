#!/usr/bin/env python3
"""Builds the release ZIP from a whitelist, so that no key and no session can get into it."""

from __future__ import annotations

import argparse
import io
import json
import os
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from batchcode import __version__, files  # noqa: E402
from batchcode.failure import Failure, as_failure  # noqa: E402
from batchcode.settings.shipped import shipped_files  # noqa: E402

TOP_FILES = [
    ".gitignore",
    "CONFIG.md",
    "CONTEXT.md",
    "LICENSE",
    "README.md",
    "install.sh",
    "pyproject.toml",
    "uninstall.sh",
]
CODE = [".py", ".typed", ".md", ".html", ".css", ".lua", ".js", ".mjs", ".ts", ".sh", ".jinja"]
DATA = [".txt", ".json", ".jsonl", ".csv", ".tsv", ".sse", ".toml", ".svg"]
SUFFIXES = {"batchcode": CODE, "scripts": CODE + DATA, "tests": CODE + DATA}
SHORTEST_KEY = 12  # local servers take placeholders such as "none", which any text may hold


def whitelisted() -> Iterator[Path]:
    yield from (ROOT / name for name in (*TOP_FILES, *shipped_files()))
    for folder, suffixes in SUFFIXES.items():
        for path in sorted((ROOT / folder).rglob("*")):
            relative = path.relative_to(ROOT)
            if path.is_dir() or any(part.startswith((".", "__pycache__")) for part in relative.parts):
                continue
            if path.suffix in suffixes:
                yield path
            else:
                print(f"left out {relative}: its suffix is not on the whitelist", file=sys.stderr)


def local_keys() -> set[bytes]:
    """The keys that this folder's profiles and sessions use, in their files or through the environment."""
    keys = set()
    for pattern in ("model/*.txt", "websearch/*.txt", "session/*/config.json"):
        for path in ROOT.glob(pattern):
            try:
                conf = json.loads(path.read_bytes())
                keys |= {
                    conf.get("api_key", "").strip(),
                    os.environ.get(conf.get("api_key_env", ""), "").strip(),
                }
            except (ValueError, AttributeError, TypeError):
                continue
    return {os.fsencode(key) for key in keys if len(key) >= SHORTEST_KEY}


def checked_contents() -> dict[Path, bytes]:
    shipped, keys, contents = shipped_files(), local_keys(), {}
    for path in whitelisted():
        name = path.relative_to(ROOT).as_posix()
        if path.resolve() != path:
            raise files.unsafe_path(name)
        data = contents[path] = path.read_bytes()
        # Any difference counts, as a key can also sit in a url or in extra_body.
        if data != shipped.get(name, data):
            cause = f"{name} has a key filled in, or another change."
            raise Failure("KEY_IN_RELEASE", cause, "Build the release from a fresh clone.")
        if any(key in data for key in keys):
            raise Failure("KEY_IN_RELEASE", f"{name} holds one of your keys.", "Take it out.")
    return contents


def archive(contents: dict[Path, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as release:
        for path, data in contents.items():
            entry = zipfile.ZipInfo.from_file(
                path, "batchcode" / path.relative_to(ROOT), strict_timestamps=False
            )
            entry.external_attr = (0o100755 if data.startswith(b"#!") else 0o100644) << 16
            release.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    default = ROOT / "dist" / f"batchcode-v{__version__}.zip"
    parser.add_argument("--output", type=Path, default=default, help=f"default: dist/{default.name}")
    output = parser.parse_args().output
    try:
        data = archive(checked_contents())
        output.parent.mkdir(parents=True, exist_ok=True)
        files.publish(str(output), data)
    except (Failure, OSError) as error:
        print(f"critical/{as_failure(error)}", file=sys.stderr)
        return 2
    print(output)
    return 0


if __name__ == "__main__":
    sys.exit(main())
