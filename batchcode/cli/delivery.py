"""Carries out `--deliver`. The code for channels is loaded only if the flag is given."""

from argparse import Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING

from batchcode.failure import Diagnostic
from batchcode.home import locate

if TYPE_CHECKING:
    from batchcode.channels.target import Target
    from batchcode.tasks.result import Outcome


def targets_of(arguments: Namespace) -> "list[Target]":
    """Raises Failure for one that is malformed, or whose channel is not enabled."""
    if not (given := getattr(arguments, "deliver", None)):
        return []
    from batchcode.channels.target import Target

    return list(dict.fromkeys(Target.parse(locate(), each) for each in given))


class Recipients:
    """Holds where a command's result is to go. Make it before the work, as that raises Failure for a bad target."""

    def __init__(self, arguments: Namespace) -> None:
        self._targets = [each.resolved(locate()) for each in targets_of(arguments)]

    def tell(self, outcome: "Outcome", text: str = "", status: int | None = None) -> Sequence[Diagnostic]:
        """Sends the text, or else the outcome's own report, and returns what went wrong."""
        if not self._targets:
            return ()
        from batchcode.api.delivery import deliver
        from batchcode.api.delivery_text import draft_for

        draft = draft_for(outcome, text, outcome.exit_status if status is None else status)
        return deliver(locate(), self._targets, draft, may_wait=outcome.state != "interrupted")

    def told(self, outcome: "Outcome") -> "Outcome":
        """Sends the outcome's report, and returns the outcome with what went wrong."""
        return outcome._replace(warnings=(*outcome.warnings, *self.tell(outcome)))


def status_after(status: int, problems: Sequence[Diagnostic]) -> int:
    """Returns the exit status of a command whose result could perhaps not be delivered."""
    return status or int(any(each.level == "critical" for each in problems))
