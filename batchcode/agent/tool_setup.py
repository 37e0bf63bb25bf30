"""Sets up a run's tools and the paths that they may use, before the run changes any history."""

import os
from functools import partial

from batchcode.agent.confirmation import confirm
from batchcode.agent.run_log import RunLog
from batchcode.agent.runtime import Runtime
from batchcode.agent.spec import RunSpec
from batchcode.deadline import Deadline
from batchcode.failure import Failure, as_failure, warning
from batchcode.home import Home
from batchcode.settings.merge import Effective
from batchcode.tasks.task import Chore
from batchcode.tools.path_policy import path_policy_of, within
from batchcode.tools.tool import ToolContext
from batchcode.tools.toolbox import Toolbox, chosen_tools


def pre_check(home: Home, effective: Effective, session_id: str = "new", readable: str | None = None) -> None:
    """Raises what would stop the tools from working, as far as that is known before the run."""
    settings, repository = effective.settings, ""
    if settings.worktree:
        from batchcode.tools.repository import checked_repository

        repository = checked_repository(home, settings)
    for check in filter(None, (tool.pre_check for tool in chosen_tools(effective))):
        shared = path_policy_of(home, settings)
        paths = shared.for_session(home.workspace(session_id), (readable,) if readable else ())
        if repository:
            from batchcode.store.worktree import Worktree

            paths = paths.in_checkout(repository, Worktree(home, session_id).checkout)
        check(home, settings, paths, shared.roots)  # which are searched once for all tasks


def _is_plain_file(path: str) -> bool:
    return os.path.isfile(path) and os.path.realpath(path) == path


class ToolSetup:
    """Holds one run's tools, path policy and checkout. Making it raises Failure if one is unavailable."""

    def __init__(self, spec: RunSpec, runtime: Runtime, deadline: Deadline, parent_id: str | None) -> None:
        home, effective = runtime.home, spec.effective
        self._effective, self._network, self._deadline = effective, runtime.network, deadline
        schema = spec.answer_schema or (spec.checkpoint.audit.answer_schema if spec.checkpoint else None)
        self._tools = chosen_tools(effective, schema)
        if effective.settings.mcp_servers:
            self._tools += runtime.process.mcp_servers().tools(effective, deadline)
        self._checkout, paths = None, path_policy_of(home, effective.settings)
        if self._tools or effective.settings.worktree:
            artifacts = (path for each in spec.inputs for path in each.artifacts)
            given = (*artifacts, *filter(None, [spec.readable]))
            paths = paths.for_session(home.workspace(spec.session_id), given)
        if effective.settings.worktree and not isinstance(spec.action, Chore):
            from batchcode.agent.worktree import Checkout

            self._checkout = Checkout(home, spec, paths)
            self._checkout.open(parent_id, deadline)
            paths = self._checkout.paths.about(spec.readable) if spec.readable else self._checkout.paths
        self._paths = paths
        for tool in self._tools:  # again, as the checkout is now made and the roots may have changed
            if tool.pre_check and not isinstance(spec.action, Chore):
                tool.pre_check(home, effective.settings, paths, ())

    def toolbox(self, log: RunLog) -> Toolbox:
        def on_artifact(path: str) -> None:
            if self._checkout and within(path, self._paths.checkout):
                self._checkout.note_written(path)
            elif path not in log.audit.artifacts:
                log.audit.artifacts.append(path)

        context = ToolContext(
            self._effective, self._paths, self._network, self._deadline, on_artifact, log.audit.note
        )
        return Toolbox(self._tools, context, partial(confirm, log, self._deadline))

    def finish(self, log: RunLog, failure: Failure | None) -> Failure | None:
        """Saves the checkout's patch, however the run ended. Returns the run's failure, which may be this."""
        # A command may have removed an artifact, or put a link in its place that would lead the caller astray.
        if "exec_command" in self._effective.tools.wanted:
            log.audit.artifacts = [path for path in log.audit.artifacts if _is_plain_file(path)]
        try:
            if self._checkout:
                self._checkout.save_patch(log)
        except Exception as error:
            cause = f"The patch could not be saved. {as_failure(error).cause}"
            hint = f"The changes are kept in {self._paths.checkout}. Mend the cause, then resume the session."
            if failure is None:
                return Failure("SAVE_FAILED", cause, hint)
            log.audit.note(warning("SAVE_FAILED", f"{cause} {hint}"))  # a resume goes by the first failure
        return failure
