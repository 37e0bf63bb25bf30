"""Collects what a report opens with. A bar or a cell of a matrix has a tag, by which it filters the table."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import Any

from batchcode import codec
from batchcode.context.exchange import Usage
from batchcode.tasks.score import Accuracy

NO_ANSWER = "(no answer)"
_MOST_VALUES = 120  # in a distribution, and along a side of a matrix
_LABEL_CHARS = 80


def shown(value: object) -> str:
    return codec.one_line(codec.cell_text(value), _LABEL_CHARS) or "(empty)"


class Findings:
    """Holds blocks in the order of the page, and the tags of each line of its table by the line's place."""

    def __init__(self) -> None:
        self.blocks: list[dict[str, Any]] = []
        self.tags: defaultdict[int, list[int]] = defaultdict(list)
        self._numbers = count(1)

    def move_tags(self, places: Iterable[int]) -> None:
        """Takes the new place of each line, once others have been put between them."""
        moved = {new: self.tags[old] for old, new in enumerate(places) if old in self.tags}
        self.tags = defaultdict(list, moved)

    def _tag(self, places: Iterable[int]) -> int:
        tag = next(self._numbers)
        for place in places:
            self.tags[place].append(tag)
        return tag

    def say(self, text: str, is_warning: bool = False) -> None:
        self.blocks.append({"kind": "warning" if is_warning else "sentence", "text": text})

    def tile(self, title: str, value: str, *notes: str) -> None:
        self.blocks.append({"kind": "tile", "title": title, "value": value, "notes": notes})

    def accuracy(self, title: str, found: Accuracy, *notes: str) -> None:
        if found.share is not None:
            interval = f"95% interval {found.low:.1%} to {found.high:.1%}"
            self.tile(
                title, f"{found.share:.1%}", f"{found.right:,} of {found.scored:,} right", interval, *notes
            )

    def cost(self, title: str, usage: Usage) -> None:
        if usage.cost is None:
            self.tile(title, f"{usage.total:,} tokens", "a profile has no prices")
        else:
            self.tile(title, money(usage.cost), f"{usage.total:,} tokens")

    def text(self, title: str, text: str) -> None:
        self.blocks.append({"kind": "text", "title": title, "text": text})

    def table(self, title: str, head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        cells = [["–" if cell is None else str(cell) for cell in row] for row in rows]
        self.blocks.append({"kind": "table", "title": title, "head": head, "rows": cells})

    def distribution(self, title: str, values: Mapping[int, Sequence[str]]) -> None:
        """`values` are by place, and a line may have several. Nothing is drawn of values that seldom repeat."""
        places = defaultdict[str, list[int]](list)
        for place, own in values.items():
            for value in dict.fromkeys(own):
                places[value].append(place)
        ordered = sorted(places.items(), key=lambda item: -len(item[1]))
        bars = [(value, len(own), self._tag(own)) for value, own in ordered[:_MOST_VALUES]]
        block = {"kind": "bars", "title": title, "bars": bars, "total": len(values)}
        self.blocks.append(block | {"others": len(ordered) - len(bars)})

    def matrix(self, title: str, axes: tuple[str, str], pairs: Mapping[int, tuple[str, str]]) -> None:
        """`pairs` are by place. Both sides have the same values in the same order, so agreement is a diagonal."""
        uses = Counter(value for pair in pairs.values() for value in pair)
        kept = sorted(dict(uses.most_common(_MOST_VALUES)), key=lambda value: (value == NO_ANSWER, value))
        number, places = (
            {value: at for at, value in enumerate(kept)},
            defaultdict[tuple[int, int], list[int]](list),
        )
        for place, (down, across) in pairs.items():
            if down in number and across in number:
                places[number[down], number[across]].append(place)
        cells = [(*at, len(own), self._tag(own)) for at, own in places.items()]
        block = {"kind": "matrix", "title": title, "axes": axes, "values": kept, "cells": cells}
        self.blocks.append(block | {"others": len(uses) - len(kept)})


def money(amount: float) -> str:
    return f"{amount:,.2f}" if abs(amount) >= 1 else f"{float(f'{amount:.3g}'):.10f}".rstrip("0").rstrip(".")


def is_categorical(values: Iterable[str]) -> bool:
    """Says whether values repeat enough to be worth counting."""
    counts = Counter(values)
    return bool(counts) and 2 * len(counts) <= counts.total()
