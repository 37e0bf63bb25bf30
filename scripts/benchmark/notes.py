"""The row for a search of many notes."""

import contextlib
import itertools
import json
import random
from collections.abc import Iterator
from pathlib import Path

from benchmark.homes import TIME, Stock
from benchmark.rig import Rig, Trial
from benchmark.rows import Row, Target, row


class NoteStock(Stock):
    """A scope of notes with 15 words asked and 60 answered, drawn by Zipf's law from 30,000 made-up ones."""

    def __init__(self, folder: Path, count: int) -> None:
        self.folder, self.names = folder / "memory", {}
        chance = random.Random(1)
        letters, shares = "etaoinshrdlcumwfgypbvk", range(24, 2, -1)
        words = ["".join(chance.choices(letters, shares, k=chance.randint(3, 9))) for _ in range(30_000)]
        weights = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
        (self.folder / "bench").mkdir(parents=True)
        with (self.folder / "bench/notes.jsonl").open("w") as file:
            for number in range(count):
                request, answer = (
                    " ".join(chance.choices(words, cum_weights=weights, k=k)) for k in (15, 60)
                )
                source = {
                    "sessionid": f"s_{number:032x}",
                    "run_id": f"{number:032x}",
                    "msg_id": 1,
                    "time": TIME,
                }
                print(
                    json.dumps({"id": f"n_{number:012x}", **source, "request": request, "answer": answer}),
                    file=file,
                )
                if number == count // 2:
                    self.query = request

    @contextlib.contextmanager
    def lent_to(self, home: Path) -> Iterator[None]:
        """The index that the warm-up run builds stays with the stock."""
        (home / "state").mkdir(exist_ok=True)
        self.folder.rename(home / "state/memory")
        try:
            yield
        finally:
            (home / "state/memory").rename(self.folder)


@row
def notes(rig: Rig) -> Row:
    count = rig.size(10_000)
    stock = NoteStock(rig.folder(), count)
    search = Trial(0, words=("memory", "search", "bench", stock.query))
    full, _, cold = figures = rig.measure(
        search._replace(stock=stock, lines=2, label="`memory search`"),  # a second line is a note
        search._replace(label="`memory search`, no notes"),
        Trial(label="one task, cold"),
        brief=True,
    )
    target = Target("the whole command, against one cold task", full.wall / cold.wall, 1, "×")
    return Row(f"A search of {count:,} notes", figures, [target])
