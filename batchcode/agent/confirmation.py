"""Asks whoever is watching a run whether a tool under `confirm` may be used."""

import threading
from collections.abc import Callable
from contextlib import suppress

from batchcode.agent.run_log import RunLog
from batchcode.deadline import Deadline
from batchcode.failure import Failure
from batchcode.tasks.events import CONFIRMING, ConfirmationWanted, Verdict
from batchcode.tools.refusal import Refusal

NOT_CONFIRMED = "NOT_CONFIRMED"
_ADVICE = "`confirm` lists this tool, and only `chat`, or `ask` on a terminal, can ask."


def confirm(log: RunLog, deadline: Deadline, tool: str, preview: Callable[[], str]) -> None:
    """Returns after a yes, and otherwise raises Refusal. The task's clock stops meanwhile."""
    if not (log.frontend.can_confirm and (emit := log.frontend.emit)):
        raise Refusal(NOT_CONFIRMED, "It was not run: it needs a yes, and there is no one to ask.", _ADVICE)
    verdicts, answered = list[Verdict](), threading.Event()

    def answer(verdict: Verdict) -> None:
        verdicts.append(verdict)
        answered.set()

    emit(ConfirmationWanted(log.audit.sessionid, tool, preview(), answer))
    log.doing = CONFIRMING
    # After a cancel the call gets its result all the same, so that its outcome is not left unknown.
    with deadline.paused() as unhurried, suppress(Failure):
        unhurried.wait(answered)
    if deadline.cancellation.reason:
        raise Refusal(NOT_CONFIRMED, "It was not run: the run was stopped before the user answered.")
    if not verdicts[0].is_yes:
        reason = f" The reason: {verdicts[0].reason}" * bool(verdicts[0].reason)
        raise Refusal(NOT_CONFIRMED, f"It was not run: the user said no.{reason}")
    log.doing = f"running {tool[:40]}"
