"""Defines how a run has child tasks carried out, without knowing what runs them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from batchcode.context.exchange import Usage
from batchcode.deadline import Cancellation
from batchcode.tasks.result import Result
from batchcode.tasks.task import Task


class Delegation(NamedTuple):
    """Holds the tasks of one call of `delegate`."""

    id: str  # the same whenever that call is made again, so that its tasks go on and are not begun anew
    tasks: Sequence[Task]
    checkout_of: str  # the session whose worktree they work in, if they have one
    cancellation: Cancellation  # the parent's
    charged: Usage  # what the parent's own usage has of theirs already
    on_spent: Callable[[Usage], None]  # takes what they have spent in all, on the parent's thread


# Returns a result for each task. It raises Failure if they were stopped, and can go on later.
Delegate = Callable[[Delegation], Sequence[Result]]
