"""Tells a chat or a webhook how a batch has ended, through the outbox."""

import time
from collections.abc import Sequence
from contextlib import suppress

from batchcode import files
from batchcode.channels.catalog import Channels
from batchcode.channels.outbox import DELIVERED, FAILED, PENDING, Delivery, Draft, Outbox, target_key_in
from batchcode.channels.sender import OF_A_COMMAND, Sender, problem_with
from batchcode.channels.target import Target
from batchcode.failure import Diagnostic, Failure, as_failure, warning
from batchcode.home import Home

_GATEWAY_SECONDS, _POLL_SECONDS = 15, 0.05


def is_gateway_running(home: Home) -> bool:
    return files.is_locked(home.lock("gateway"))


def flush(home: Home, target_keys: Sequence[str] | None = None) -> list[Diagnostic]:
    """Sends what is pending for these targets, or for all, unless the gateway does. Returns what went wrong."""
    problems: list[Diagnostic] = []
    sender = Sender(Channels(home), OF_A_COMMAND, problems.append)
    for key in () if is_gateway_running(home) else sender.targets() if target_keys is None else target_keys:
        try:
            sender.drain(key)
        except (Failure, OSError) as error:
            problems.append(as_failure(error).diagnostic())
    return problems


def await_delivery(home: Home, added: Sequence[Delivery]) -> list[Diagnostic]:
    """Sends these messages, or gives the gateway a moment to. Returns a problem for each that is not delivered."""
    outbox, ids, due = Outbox(home), [each.id for each in added], time.monotonic() + _GATEWAY_SECONDS
    with suppress(KeyboardInterrupt):  # they are on disk, and the caller has yet to print its answers
        flush(home, list(map(target_key_in, ids)))
        while is_gateway_running(home) and time.monotonic() < due:
            if not any(each.state == PENDING and not each.error for each in outbox.read(ids)[0]):
                break
            time.sleep(_POLL_SECONDS)
    found, problems = outbox.read(ids)
    return [*problems, *(problem_with(each) for each in found if each.state != DELIVERED)]


def deliver(home: Home, targets: Sequence[Target], draft: Draft, may_wait: bool = True) -> list[Diagnostic]:
    """Adds the message for each target and sends it. It raises nothing, as the work itself is done."""
    outbox, problems, added = Outbox(home), list[Diagnostic](), list[Delivery]()
    for target in targets:
        try:
            if (delivery := outbox.add(target, draft)).state == DELIVERED:
                text = f"{delivery.to} has had this same result, so it is not sent again."
                problems.append(warning("ALREADY_DELIVERED", text))
            else:
                added.append(outbox.retry(delivery.id) if delivery.state == FAILED else delivery)
        except (Failure, OSError) as error:
            cause = f"Nothing goes to {target.label}. {as_failure(error).cause}"
            hint = "Mend that, and run `batchcode batch show` with --deliver."
            problems.append(Failure("DELIVERY_FAILED", cause, hint).diagnostic())
    return [*problems, *(await_delivery(home, added) if may_wait else map(problem_with, added))]
