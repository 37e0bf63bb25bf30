#!/usr/bin/env python3
"""Draws terminal screens as one SVG picture, side by side. The README's picture of the chat is made so:

tmux capture-pane -p -e > one.txt    # likewise for each further screen
python3 scripts/screenshot.py one.txt two.txt > scripts/chat.svg
"""

import re
import sys
from collections.abc import Iterator
from html import escape
from pathlib import Path

CELL_WIDTH, CELL_HEIGHT, MARGIN = 8.4, 18, 12
COLOURS = {31: "#f47067", 32: "#57ab5a", 33: "#daaa3f", 34: "#6cb6ff", 35: "#dcbdfb", 36: "#56d4dd"}
LOOKS = {
    1: 'font-weight="bold"',
    2: 'opacity=".6"',
    4: 'text-decoration="underline"',
    7: 'font-weight="bold"',
}
SGR = r"\x1b\[([0-9;]*)m"


def runs(screen: str) -> Iterator[tuple[int, int, str, set[int]]]:
    """Yields each stretch of text with its row, its column and the codes that are in force."""
    codes: set[int] = set()
    for row, line in enumerate(screen.splitlines()):
        column = 0
        for at, part in enumerate(re.split(SGR, line)):
            if at % 2 == 0:
                yield row, column, part, codes
                column += len(part)
            for code in map(int, (part or "0").split(";")) if at % 2 else ():
                kept = codes - COLOURS.keys() if 30 <= code <= 39 else codes
                codes = kept | {code} if code else set()


def panel(screen: str, left: float, width: float, height: float) -> Iterator[str]:
    yield f'<rect x="{left:.0f}" width="{width:.0f}" height="{height}" rx="6" fill="#1c2128"/>'
    for row, column, text, codes in runs(screen):
        if words := text.strip():
            x, y = left + MARGIN + CELL_WIDTH * (column + text.index(words)), MARGIN + CELL_HEIGHT * row + 14
            colour = next((COLOURS[code] for code in codes if code in COLOURS), "#cdd9e5")
            looks = " ".join(sorted({LOOKS[code] for code in codes if code in LOOKS}))
            place = f'x="{x:.1f}" y="{y}" textLength="{CELL_WIDTH * len(words):.1f}"'
            yield f'<text {place} fill="{colour}" {looks}>{escape(words).replace(" ", chr(160))}</text>'


def main(paths: list[str]) -> None:
    screens = [Path(path).read_text(encoding="utf-8") for path in paths]
    height = 2 * MARGIN + CELL_HEIGHT * max(len(screen.splitlines()) for screen in screens)
    left, parts = 0.0, []
    for screen in screens:
        width = 2 * MARGIN + CELL_WIDTH * max(map(len, re.sub(SGR, "", screen).splitlines()))
        parts += panel(screen, left, width, height)
        left += width + MARGIN
    font = 'font-family="ui-monospace, Menlo, DejaVu Sans Mono, monospace" font-size="14"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {left - MARGIN:.0f} {height}" {font}>')
    print(*parts, "</svg>", sep="\n")


if __name__ == "__main__":
    main(sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
