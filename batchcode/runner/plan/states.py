"""Defines a plan's values: each task is done, held, refused or runnable, and nothing changes that later."""

from typing import TYPE_CHECKING, NamedTuple

from batchcode.agent.session_recorder import SessionStart
from batchcode.agent.spec import Checkpoint, RunSpec
from batchcode.failure import Failure
from batchcode.runner.record import Entry
from batchcode.tasks.result import Result
from batchcode.tasks.task import Task

if TYPE_CHECKING:
    from batchcode.tasks.preview import TaskPreview


class Done(NamedTuple):
    """An earlier attempt completed the task."""

    result: Result
    is_recorded: bool = True  # after a kill, only its session may know


class Held(NamedTuple):
    """The task is left for a later call, by --limit."""


class Refused(NamedTuple):
    """The task cannot start."""

    failure: Failure
    status: str = ""  # if not the one that goes with the failure


class Runnable(NamedTuple):
    """An agent is to run the task, once the tasks that it needs have completed."""

    spec: RunSpec
    session: SessionStart


State = Done | Held | Refused | Runnable


class PastRun(NamedTuple):
    """Says what earlier attempts made of a task."""

    run_id: str  # for this attempt
    result: Result | None = None
    checkpoint: Checkpoint | None = None
    is_complete: bool = False

    def blank(self, identity: Result) -> Result:
        """Returns the result before this attempt: what was spent or submitted earlier is not lost."""
        if (past := self.result) is None:
            return identity
        if not past.submitted:
            return identity._replace(usage=past.usage)
        answer, artifacts = past.answer, past.artifacts
        return identity._replace(usage=past.usage, submitted=True, answer=answer, artifacts=artifacts)


class PlannedTask(NamedTuple):
    """Pairs a task with what the batch is to do about it."""

    key: str  # what the record knows it by
    task: Task
    needs: tuple[int, ...]  # positions in its stage
    run_id: str
    blank: Result  # its name and session, and what earlier attempts got
    state: State
    claimed: SessionStart | None = None  # the session that the batch holds for it, even if it is refused

    @property
    def settled(self) -> Result | None:
        """Returns the result if there is nothing to run or save."""
        if isinstance(self.state, Held):
            return self.blank._replace(status="pending")
        return self.state.result if isinstance(self.state, Done) and self.state.is_recorded else None

    def entry(self, attempt: int, stage: int) -> Entry:
        task = self.task.erased(self.key) if self.task.role else self.task  # it would repeat others' answers
        blank, held = self.blank, isinstance(self.state, Held)
        session = blank.name, blank.sessionid
        return Entry(self.key, task, *session, self.run_id, attempt, stage, blank.created, held)

    def preview(self) -> "TaskPreview":
        from batchcode.tasks.preview import TaskPreview

        state, failure = type(self.state).__name__.lower(), getattr(self.state, "failure", None)
        return TaskPreview(
            self.blank.position, self.blank.name, self.task, state, failure, self.blank.sessionid
        )
