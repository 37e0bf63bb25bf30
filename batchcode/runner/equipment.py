"""A run's tools and what they may reach. Whatever is unavailable fails the task before its history changes."""

from __future__ import annotations

import os

from batchcode.failure import Failure, as_failure, warning
from batchcode.home import Home
from batchcode.net.leash import Leash
from batchcode.runner.job import Job
from batchcode.runner.log import RunLog
from batchcode.runner.services import Services
from batchcode.runner.task import Chore
from batchcode.settings.merge import Effective
from batchcode.tools.reach import reach_of, within
from batchcode.tools.tool import Bench
from batchcode.tools.toolbox import Toolbox, chosen_tools


def pre_check(home: Home, effective: Effective) -> None:
    """What can be known at admission."""
    reach = None
    if effective.settings.worktree:
        from batchcode.runner.worktree import checked_reach

        reach = checked_reach(home, effective.settings)
    if "exec_command" in effective.tools.wanted:
        from batchcode.tools.exec import require_sandbox

        require_sandbox(effective.settings, reach or reach_of(home, effective.settings))


def _is_plain_file(path: str) -> bool:
    return os.path.isfile(path) and os.path.realpath(path) == path


class Equipment:
    def __init__(self, job: Job, services: Services, leash: Leash) -> None:
        assert job.session and job.effective, "only a job that passed its pre-check is run"
        home, effective = services.home, job.effective
        self._effective, self._network, self._leash = effective, services.network, leash
        given = tuple(path for needed in job.needs if needed.result for path in needed.result.artifacts)
        if job.task.origin and job.task.origin.readable:
            given += (job.task.origin.readable,)
        self._reach = reach_of(home, effective.settings).for_session(home.workspace(job.session.id), given)
        self._tools = chosen_tools(
            effective, job.task.answer_schema or (job.pickup.audit.answer_schema if job.pickup else None)
        )
        if effective.settings.mcp_servers:
            leash.end_turn()
            self._tools += services.mcp_servers().tools(effective, leash)
        self._checkout = None
        if effective.settings.worktree and not isinstance(job.task.action, Chore):
            from batchcode.runner.worktree import Checkout

            leash.end_turn()
            self._checkout = Checkout(home, job, self._reach, leash)
            self._reach = self._checkout.reach
            if job.task.origin and job.task.origin.readable:
                self._reach = self._reach.about(job.task.origin.readable)

    def toolbox(self, log: RunLog) -> Toolbox:
        def on_artifact(path: str) -> None:
            if self._checkout and within(path, self._reach.checkout):
                self._checkout.note_written(path)
            elif path not in log.audit.artifacts:
                log.audit.artifacts.append(path)

        return Toolbox(
            self._tools, Bench(self._effective, self._reach, self._network, self._leash, on_artifact)
        )

    def put_away(self, log: RunLog, earlier: Failure | None) -> None:
        """After the run, however it ended. If its patch is not saved, one that had not failed fails here."""
        # A command may have removed an artifact, or put a link in its place that would lead the caller astray.
        if "exec_command" in self._effective.tools.wanted:
            log.audit.artifacts = [path for path in log.audit.artifacts if _is_plain_file(path)]
        if self._checkout is None:
            return
        self._leash.end_turn()
        try:
            self._checkout.save_patch(log)
        except Exception as error:
            cause = f"The patch could not be saved. {as_failure(error).cause}"
            hint = f"The changes are kept in {self._reach.checkout}. Mend the cause, then resume the session."
            failure = Failure("SAVE_FAILED", cause, hint)
            if earlier:  # it stays the run's error, which a resume goes by
                log.note(warning(failure.code, failure.message))
                return
            log.audit.conclude(failure)
            log.journal.close()
            raise failure from None
