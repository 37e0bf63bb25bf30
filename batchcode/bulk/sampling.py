"""Chooses rows at random, in a way that a seed repeats and that appended rows hardly change."""

import hashlib
import heapq
from collections.abc import Iterable, Iterator

from batchcode.tasks.rows import MapRow


def lot(seed: int, name: object) -> bytes:
    """Returns what to sort by, for a random order that depends on nothing but the seed and each item's name."""
    return hashlib.blake2b(f"{seed} {name}".encode(), digest_size=8).digest()


def sample_of(rows: Iterable[MapRow], size: int, seed: int) -> tuple[list[MapRow], int]:
    """Returns the sample in input order, and how many distinct requests all the rows are.

    A row is chosen by its position, so another prompt or an edited cell gets the same sample.
    """
    distinct = set[int]()

    def counted() -> Iterator[MapRow]:
        for row in rows:
            distinct.add(hash((*row.fill, *(each.key for each in row.attachments), row.readable)))
            yield row

    chosen = heapq.nsmallest(size, counted(), key=lambda row: lot(seed, row.position))
    return sorted(chosen, key=lambda row: row.position), len(distinct)
