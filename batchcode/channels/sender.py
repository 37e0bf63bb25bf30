"""Sends what the outbox holds: each target's messages in order, within the service's limits, and none twice unmarked."""

import os
import threading
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from batchcode import files
from batchcode.channels.catalog import Channels, OpenChannel
from batchcode.channels.outbox import DELIVERED, FAILED, PENDING, Delivery, Outbox, target_key_in
from batchcode.channels.splitting import first_part
from batchcode.channels.target import Target
from batchcode.failure import Diagnostic, Failure, warning
from batchcode.plugins import ChannelError, Outgoing

REPEAT_MARK = "(Sent again, as the last try may not have arrived.)\n"
_MOST_REPEATS = 2
_FIRST_PAUSE, _LONGEST_PAUSE, _POLL_SECONDS = 0.25, 60, 0.05


class Patience(NamedTuple):
    """Says when a sender leaves a target's messages to a later one."""

    failures: float  # in a row
    seconds: float  # of one wait


OF_A_COMMAND, ENDLESS = Patience(3, 30), Patience(float("inf"), float("inf"))


def problem_with(delivery: Delivery) -> Diagnostic:
    """Says why a message is not delivered, and what happens to it."""
    what = f"The {delivery.about} for {delivery.to}"
    if delivery.state == FAILED:
        hint = f"`batchcode channels outbox --retry={delivery.id}` tries again, at no cost."
        return Failure("DELIVERY_FAILED", f"{what} has failed. {delivery.error}", hint).diagnostic()
    fate = "The gateway, or the next `batchcode cron tick`, tries again."
    return warning(
        "DELIVERY_PENDING", " ".join(filter(None, (f"{what} is in the outbox.", delivery.error, fate)))
    )


def held_up(deliveries: Iterable[Delivery]) -> list[Diagnostic]:
    """Returns a warning for the first few that are pending after an error."""
    return [problem_with(each) for each in deliveries if each.state == PENDING and each.error][:3]


class Sender:
    """Drains the outbox. Any number of threads and processes may, as each target has a lock."""

    def __init__(self, channels: Channels, patience: Patience, report: Callable[[Diagnostic], None]) -> None:
        self.outbox, self._channels = Outbox(channels.home), channels
        self._patience, self._report = patience, report
        self._stopped, self._lock = threading.Event(), threading.Lock()
        self._free_at: dict[str, float] = {}  # by channel

    def stop(self) -> None:
        """Lets the sends in flight end, and no other begin."""
        self._stopped.set()

    def targets(self) -> set[str]:
        """Returns the keys of those that have pending messages."""
        return set(map(target_key_in, self.outbox.pending_ids()))

    def drain(self, target_key: str) -> None:
        """Sends a target's messages, after any other sender that is at it."""
        if (lock := self._take_lock(target_key)) is None:
            return
        try:
            own = [each for each in self.outbox.pending_ids() if target_key_in(each) == target_key]
            deliveries, problems = self.outbox.read(own)
            for problem in problems:
                self._report(problem)
            for delivery in deliveries:
                if not self._finish(delivery, lock):
                    return
        finally:
            files.unlock(lock)

    def _take_lock(self, target_key: str) -> int | None:
        path = self.outbox.home.path("state", "outbox", "locks", target_key)
        due = time.monotonic() + self._patience.seconds
        while (lock := files.lock(path, wait=False)) is None and time.monotonic() < due:
            if self._stopped.wait(_POLL_SECONDS):
                break
        return lock

    def _finish(self, delivery: Delivery, lock: int) -> bool:
        """Returns whether the message has ended, so that the next may go."""
        failures = 0
        if delivery.state != PENDING:  # its last sender was killed as it ended it
            self.outbox.save(delivery)
            return True
        while delivery.state == PENDING:
            pause = failures and min(_LONGEST_PAUSE, _FIRST_PAUSE * 2 ** min(failures, 10))
            wait = min(max(pause, delivery.not_before - time.time()), delivery.expires - time.time())
            if (
                failures >= self._patience.failures
                or wait > self._patience.seconds
                or self._stopped.wait(wait)
            ):
                return False
            before, delivery = delivery, self._next_state(delivery, lock)
            self.outbox.save(delivery)
            failures = (failures + 1) * bool(delivery.error)
            if delivery.state == FAILED or delivery.error not in ("", before.error):
                self._report(problem_with(delivery))
        return True

    def _next_state(self, delivery: Delivery, lock: int) -> Delivery:
        if time.time() >= delivery.expires or not delivery.target:
            return delivery._replace(
                state=FAILED, error=f"It grew too old to send. {delivery.error}".rstrip()
            )
        try:
            channel = delivery.target.opened(self._channels)
        except Failure as failure:
            return delivery._replace(error=failure.message)
        self._pace(channel, delivery.target, lock)
        if self._stopped.is_set():
            return delivery
        try:
            return self._send_part(channel, delivery.target, delivery)
        finally:
            os.pwrite(lock, b"\n", 0)  # the file's time tells the next sender, in any process, of this send

    def _pace(self, channel: OpenChannel, target: Target, lock: int) -> None:
        limits, last = channel.limits, os.fstat(lock)
        gap = limits.group_seconds if limits.is_group(target.chat) else limits.chat_seconds
        self._stopped.wait(min(gap, last.st_mtime + 1.05 * gap - time.time()) * last.st_size)
        with self._lock:
            turn = max(time.monotonic(), self._free_at.get(target.channel, 0))
            self._free_at[target.channel] = turn + limits.any_seconds
        self._stopped.wait(turn - time.monotonic())

    def _send_part(self, channel: OpenChannel, target: Target, delivery: Delivery) -> Delivery:
        now, doubt = time.time(), delivery.in_doubt_since
        is_repeat = doubt is not None and now - doubt >= channel.limits.dedupe_seconds
        if is_repeat and delivery.repeats >= _MOST_REPEATS:
            cause = (
                f"It was sent {_MOST_REPEATS + 1} times with no answer, so it may or may not have arrived."
            )
            return delivery._replace(state=FAILED, error=cause)
        delivery = delivery._replace(attempts=delivery.attempts + 1)
        part = first_part(delivery.text[delivery.offset :], channel.limits.max_length - len(REPEAT_MARK))
        # On disk first, so that a kill during the send leaves the doubt on record.
        doubtful = delivery._replace(in_doubt_since=doubt or now, repeats=delivery.repeats + is_repeat)
        self.outbox.save(doubtful)
        text, part_id = REPEAT_MARK * is_repeat + part, f"{delivery.id}-{delivery.offset}"
        try:
            if part.strip():  # no service takes a blank message
                channel.send(Outgoing(part_id, target.chat, text, delivery.reply_to, delivery.details))
        except ChannelError as error:
            return (doubtful if error.may_have_arrived else delivery)._replace(
                state=FAILED if error.is_final else PENDING,
                error=str(error),
                not_before=time.time() + error.wait,
            )
        offset, may_be_doubled = delivery.offset + len(part), delivery.may_be_doubled or is_repeat
        delivery = delivery._replace(
            offset=offset, in_doubt_since=None, repeats=0, may_be_doubled=may_be_doubled
        )
        return delivery._replace(state=PENDING if offset < len(delivery.text) else DELIVERED, error="")
