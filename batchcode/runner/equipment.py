"""A run's tools and what they may reach. Whatever is unavailable fails the task before its history changes."""

from __future__ import annotations

import os

from batchcode.deadline import Deadline
from batchcode.failure import Failure, as_failure, warning
from batchcode.home import Home
from batchcode.runner.job import Job
from batchcode.runner.log import RunLog
from batchcode.runner.services import Services
from batchcode.runner.task import Chore
from batchcode.settings.merge import Effective
from batchcode.tools.path_policy import path_policy_of, within
from batchcode.tools.tool import ToolContext
from batchcode.tools.toolbox import Toolbox, chosen_tools


def pre_check(home: Home, effective: Effective) -> None:
    """What can be known at admission."""
    paths = None
    if effective.settings.worktree:
        from batchcode.runner.worktree import checked_paths

        paths = checked_paths(home, effective.settings)
    for tool in chosen_tools(effective):
        if tool.pre_check:
            tool.pre_check(effective.settings, paths or path_policy_of(home, effective.settings))


def _is_plain_file(path: str) -> bool:
    return os.path.isfile(path) and os.path.realpath(path) == path


class Equipment:
    def __init__(self, job: Job, services: Services, deadline: Deadline) -> None:
        assert job.session and job.effective, "only a job that passed its pre-check is run"
        home, effective = services.home, job.effective
        self._effective, self._network, self._deadline = effective, services.network, deadline
        given = tuple(path for needed in job.needs if needed.result for path in needed.result.artifacts)
        if job.task.origin and job.task.origin.readable:
            given += (job.task.origin.readable,)
        self._paths = path_policy_of(home, effective.settings).for_session(
            home.workspace(job.session.id), given
        )
        self._tools = chosen_tools(
            effective, job.task.answer_schema or (job.pickup.audit.answer_schema if job.pickup else None)
        )
        if effective.settings.mcp_servers:
            self._tools += services.mcp_servers().tools(effective, deadline)
        self._checkout = None
        if effective.settings.worktree and not isinstance(job.task.action, Chore):
            from batchcode.runner.worktree import Checkout

            self._checkout = Checkout(home, job, self._paths, deadline)
            self._paths = self._checkout.paths
            if job.task.origin and job.task.origin.readable:
                self._paths = self._paths.about(job.task.origin.readable)

    def toolbox(self, log: RunLog) -> Toolbox:
        def on_artifact(path: str) -> None:
            if self._checkout and within(path, self._paths.checkout):
                self._checkout.note_written(path)
            elif path not in log.audit.artifacts:
                log.audit.artifacts.append(path)

        return Toolbox(
            self._tools, ToolContext(self._effective, self._paths, self._network, self._deadline, on_artifact)
        )

    def put_away(self, log: RunLog, earlier: Failure | None) -> None:
        """After the run, however it ended. If its patch is not saved, one that had not failed fails here."""
        # A command may have removed an artifact, or put a link in its place that would lead the caller astray.
        if "exec_command" in self._effective.tools.wanted:
            log.audit.artifacts = [path for path in log.audit.artifacts if _is_plain_file(path)]
        if self._checkout is None:
            return
        try:
            self._checkout.save_patch(log)
        except Exception as error:
            cause = f"The patch could not be saved. {as_failure(error).cause}"
            hint = f"The changes are kept in {self._paths.checkout}. Mend the cause, then resume the session."
            failure = Failure("SAVE_FAILED", cause, hint)
            if earlier:  # it stays the run's error, which a resume goes by
                log.note(warning(failure.code, failure.message))
                return
            log.audit.conclude(failure)
            log.journal.close()
            raise failure from None
