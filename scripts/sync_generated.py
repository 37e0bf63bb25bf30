#!/usr/bin/env python3
"""Rewrites what is generated from the package: the shipped profiles and the tables of settings.

With --check it changes nothing, and exits 1 if a file is out of date.
"""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from batchcode.settings.shipped import shipped_files  # noqa: E402
from batchcode.settings.table import SearchSettings, Settings  # noqa: E402


def config_page() -> bytes:
    page = (ROOT / "CONFIG.md").read_text(encoding="utf-8")
    for mark, table in (("settings", Settings), ("search settings", SearchSettings)):
        start, end = f"<!-- generated: {mark} -->\n", "<!-- end -->"
        old = re.search(f"{re.escape(start)}.*?{end}", page, re.DOTALL)
        if not old:
            sys.exit(f"CONFIG.md lacks the mark {start}")
        page = page.replace(old.group(), f"{start}{table.reference()}\n{end}")
    return page.encode()


def main() -> int:
    wanted = {**shipped_files(), "CONFIG.md": config_page()}
    stale = [
        name
        for name, data in wanted.items()
        if not (ROOT / name).exists() or (ROOT / name).read_bytes() != data
    ]
    if sys.argv[1:] == ["--check"]:
        for name in stale:
            print(f"{name} is out of date; run scripts/sync_generated.py")
        return 1 if stale else 0
    for name in stale:
        (ROOT / name).parent.mkdir(exist_ok=True)
        (ROOT / name).write_bytes(wanted[name])
        print(f"wrote {name}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
