"""Notices a run that makes the same calls and gets the same results, singly or in a cycle."""

import json
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import takewhile

from batchcode.context.compile import Call, Message
from batchcode.failure import Failure
from batchcode.tools import submit


class LoopGuard:
    """Counts how often each step has come back since the run last saw something new."""

    def __init__(self, max_repeats: int) -> None:
        self._most = max_repeats
        self._seen: set[int] = set()
        self._repeats = Counter[int]()
        self._last_reply, self._has_told = 0, False

    def is_warning_due(self, messages: Sequence[Message]) -> bool:
        """Looks at the latest step. Raises Failure if the run goes on repeating itself after its warning."""
        results = list(takewhile(lambda message: message.role == "tool", reversed(messages)))
        reply = messages[-1 - len(results)]
        if not self._most or reply.role != "assistant" or reply.msg_id == self._last_reply:
            return False
        self._last_reply, told = reply.msg_id, {message.call_id: _told(message) for message in results}
        step = hash(
            frozenset((call.name, _meaning(call), told.get(call.id)) for call in reply.calls) or reply.text
        )
        if step not in self._seen:
            self._seen.add(step)
            self._repeats, self._has_told = Counter(), False
            return False
        self._repeats[step] += 1
        if self._repeats[step] > self._most:
            names = ", ".join(dict.fromkeys(call.name[:40] for call in reply.calls)) or "a reply"
            cause = (
                f"The model repeated {names} {self._most + 1} times with the same result, though it was told."
            )
            hint = "If it is meant to wait, resume with a higher --max-repeats."
            if names == submit.NAME:
                hint = "Resume with --stop-on-submit, which takes its answer."
            raise Failure("LOOP_DETECTED", cause, hint)
        is_due = self._repeats[step] == self._most and not self._has_told
        self._has_told |= is_due
        return is_due


def _meaning(call: Call) -> Hashable:
    """Returns the same for arguments that differ only in spacing or in the order of their keys."""
    try:
        return json.dumps(json.loads(call.arguments), sort_keys=True)
    except (ValueError, RecursionError):
        return call.arguments


def _told(result: Message) -> object:
    """Includes the media, as two screenshots may differ in no word."""
    return result.text, *((each.name, each.size) for _, each in result.media)
