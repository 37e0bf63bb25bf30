"""Keeps each message to send on disk, from when it is added until a week after it was delivered or failed."""

import os
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from batchcode import codec, files
from batchcode.channels.target import Target
from batchcode.failure import Diagnostic, Failure, as_failure, warning
from batchcode.home import Home
from batchcode.store.value_file import ValueFile, stems_in

PENDING, DELIVERED, FAILED = "pending", "delivered", "failed"
FRESH_SECONDS, _KEPT_SECONDS = 6 * 3600, 7 * 86400


class Draft(NamedTuple):
    """Holds a message to add to the outbox."""

    key: str  # a message with the same key and target is added only once
    about: str  # what it is, for the operator
    text: str
    reply_to: str = ""
    details: Mapping[str, object] = {}
    seconds: float = FRESH_SECONDS  # after which it is too stale to send


class Delivery(NamedTuple):
    """Holds a message in the outbox, and how far it has come."""

    id: str
    target: Target | None  # which, like the text, is dropped once it is delivered
    to: str
    about: str
    text: str
    reply_to: str
    details: Mapping[str, object]
    added: float
    expires: float
    state: str = PENDING
    offset: int = 0  # in the text, of the part that is next
    attempts: int = 0
    not_before: float = 0  # as the service has asked
    in_doubt_since: float | None = None  # that part may have arrived, by a send that began then
    repeats: int = 0  # further sends of it that may have arrived, and that the service would not have dropped
    may_be_doubled: bool = False
    error: str = ""

    @property
    def is_in_doubt(self) -> bool:
        return self.in_doubt_since is not None

    def public(self) -> dict[str, object]:
        shown = {
            key: getattr(self, key) for key in ("id", "state", "to", "about", "attempts", "may_be_doubled")
        }
        doubt = {"in_doubt": self.is_in_doubt, "error": self.error or None}
        return {**shown, "added": codec.timestamp(self.added), **doubt}


_FILE = ValueFile(Delivery, "OUTBOX_CORRUPT", "It is not sent. Mend it, or delete it.")


def counts_of(deliveries: Sequence[Delivery]) -> dict[str, int]:
    return {state: sum(each.state == state for each in deliveries) for state in (PENDING, DELIVERED, FAILED)}


def id_for(target: Target, key: str) -> str:
    """Returns a message's ID, which begins with its target's key."""
    return target.key + codec.digest(codec.utf8(key))[:16]


def target_key_in(message_id: str) -> str:
    return message_id[:16]


class Outbox:
    """Reads and writes a home's outbox. Only whoever holds a target's lock changes its pending messages."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self._pending = home.path("state", "outbox", PENDING)
        self._ended = home.path("state", "outbox", "ended")

    def add(self, target: Target, draft: Draft) -> Delivery:
        """Returns once it is on disk, or returns the earlier one that has its key."""
        if known := self.find(message_id := id_for(target, draft.key)):
            return known
        now, text = time.time(), codec.well_formed(draft.text)
        content = draft.about, text, draft.reply_to, draft.details
        self.save(delivery := Delivery(message_id, target, target.label, *content, now, now + draft.seconds))
        return delivery

    def find(self, message_id: str) -> Delivery | None:
        # In this order, as a message that ends is written there before it goes from here.
        pending = _FILE.read(f"{self._pending}/{message_id}.json")
        return _FILE.read(f"{self._ended}/{message_id}.json") or pending

    def save(self, delivery: Delivery) -> None:
        pending = f"{self._pending}/{delivery.id}.json"
        if delivery.state == PENDING:
            return _FILE.write(pending, delivery)
        if delivery.state == DELIVERED:
            delivery = delivery._replace(target=None, text="", details={})
        _FILE.write(f"{self._ended}/{delivery.id}.json", delivery)
        return files.remove(pending)

    def retry(self, message_id: str) -> Delivery:
        """Makes a failed message pending again, from the part at which it failed."""
        ended = f"{self._ended}/{message_id}.json"
        with files.locked(self.home.lock("outbox")):
            failed = _FILE.read(ended) if message_id.isalnum() else None
            if not failed or failed.state == DELIVERED:
                cause = f"The outbox has no failed message {codec.shorten(message_id, 60)}."
                raise Failure("NOT_FOUND", cause, "`batchcode channels outbox` lists them.")
            fresh = failed._replace(
                state=PENDING, expires=time.time() + FRESH_SECONDS, repeats=0, not_before=0
            )
            _FILE.write(ended, fresh)
            files.make_folder(self._pending)
            os.replace(ended, f"{self._pending}/{message_id}.json")
            files.sync([self._pending, self._ended])
        return fresh

    def pending_ids(self) -> list[str]:
        return stems_in(self._pending)

    def read(self, ids: list[str]) -> tuple[list[Delivery], list[Diagnostic]]:
        """Returns these messages, oldest first, and a warning for each that cannot be read."""
        found, problems = list[Delivery](), list[Diagnostic]()
        for message_id in dict.fromkeys(ids):
            try:
                found += filter(None, [self.find(message_id)])
            except (Failure, OSError) as error:
                failure = as_failure(error)
                problems.append(warning(failure.code, failure.message))
        return sorted(found, key=lambda each: each.added), problems

    def everything(self) -> tuple[list[Delivery], list[Diagnostic]]:
        return self.read([*self.pending_ids(), *stems_in(self._ended)])

    def prune(self) -> None:
        files.remove_older(self._ended, time.time() - _KEPT_SECONDS)
