"""What the tasks of one batch share of the network."""

from __future__ import annotations

from batchcode.net.gate import Gate
from batchcode.net.http import Client


class Network:
    def __init__(self) -> None:
        self.client = Client()
        self._gates: dict[tuple[str, str], Gate] = {}

    def gate(self, url: str, key: str) -> Gate:
        return self._gates.get((url, key)) or self._gates.setdefault((url, key), Gate())
