"""Lets a person choose from a list that may change meanwhile, and narrow it by typing."""

from collections.abc import Sequence

from batchcode.chat.editor import Editor
from batchcode.chat.messages import Item, Key

_MOVES = {"up": -1, "down": 1, "ctrl+p": -1, "ctrl+n": 1}


class Picker:
    """Holds a list of sessions or models. The mark stays with its item when the order changes."""

    def __init__(self, kind: str) -> None:
        self.kind, self.filter = kind, Editor()
        self.shown: Sequence[Item] = ()
        self._items: Sequence[Item] = ()
        self._marked: str | None = None

    def fill(self, items: Sequence[Item]) -> None:
        words, self._items = self.filter.text.casefold().split(), items
        texts = (f"{item.name} {item.status} {item.about}".casefold() for item in items)
        self.shown = [
            item for item, text in zip(items, texts, strict=True) if all(each in text for each in words)
        ]
        self._mark(self.position)

    @property
    def position(self) -> int:
        return next((at for at, item in enumerate(self.shown) if item.key == self._marked), 0)

    @property
    def chosen(self) -> Item | None:
        return self.shown[self.position] if self.shown else None

    def press(self, key: Key, page: int) -> None:
        if move := {**_MOVES, "pageup": -page, "pagedown": page}.get(key.name):
            self._mark(self.position + move)
        else:
            self.filter.press(key)
            self._marked = None
            self.fill(self._items)

    def _mark(self, position: int) -> None:
        self._marked = self.shown[max(0, min(position, len(self.shown) - 1))].key if self.shown else None
