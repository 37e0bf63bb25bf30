"""A run's tools and what they may reach. Whatever is unavailable fails the task before its history changes."""

from __future__ import annotations

from batchcode.home import Home
from batchcode.net.leash import Leash
from batchcode.runner.job import Job
from batchcode.runner.log import RunLog
from batchcode.runner.services import Services
from batchcode.settings.merge import Effective
from batchcode.tools.reach import reach_of
from batchcode.tools.tool import Bench
from batchcode.tools.toolbox import Toolbox, chosen_tools


def pre_check(home: Home, effective: Effective) -> None:
    """What can be known at admission."""
    if "exec_command" in effective.tools.wanted:
        from batchcode.tools.exec import require_sandbox

        require_sandbox(effective.settings, reach_of(home, effective.settings))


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
            self._tools += services.mcp_servers().tools(effective, leash)

    def toolbox(self, log: RunLog) -> Toolbox:
        def on_artifact(path: str) -> None:
            if path not in log.audit.artifacts:
                log.audit.artifacts.append(path)

        return Toolbox(
            self._tools, Bench(self._effective, self._reach, self._network, self._leash, on_artifact)
        )

    def put_away(self, log: RunLog) -> None:
        """After the run, however it ended."""
