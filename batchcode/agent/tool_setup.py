"""Sets up a run's tools, its check and the paths that they may use, before the run changes any history."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from batchcode.agent.confirmation import confirm
from batchcode.agent.pre_check import path_checks
from batchcode.agent.run_log import RunLog
from batchcode.agent.runtime import Runtime
from batchcode.agent.spec import RunSpec
from batchcode.deadline import Deadline
from batchcode.failure import Failure, as_failure, warning
from batchcode.tasks.task import Chore
from batchcode.tools.guidance import guidance_for
from batchcode.tools.path_policy import PathPolicy, path_policy_of, within
from batchcode.tools.tool import Child, ToolContext
from batchcode.tools.toolbox import Toolbox, chosen_tools

if TYPE_CHECKING:
    from batchcode.agent.check import Check
    from batchcode.agent.worktree import Checkout


def _is_plain_file(path: str) -> bool:
    return os.path.isfile(path) and os.path.realpath(path) == path


def _ignore(_: object) -> None:
    """Stands for the log's methods until there is a log."""


class ToolSetup:
    """Holds one run's tools, path policy, checkout and check. Making it raises Failure if one is unavailable."""

    def __init__(self, spec: RunSpec, runtime: Runtime, deadline: Deadline, parent_id: str | None) -> None:
        self._spec, effective, is_chore = spec, spec.effective, isinstance(spec.action, Chore)
        settings, self._guidance = effective.settings, guidance_for(effective, spec.readable)
        schema = spec.answer_schema or (spec.checkpoint.audit.answer_schema if spec.checkpoint else None)
        self._tools = chosen_tools(effective, schema)
        if settings.mcp_servers:
            self._tools += runtime.process.mcp_servers().tools(effective, deadline)
        self._checkout: Checkout | None = None
        paths = path_policy_of(runtime.home, settings)
        if self._tools or settings.worktree or settings.check:
            artifacts = (path for each in spec.inputs for path in each.artifacts)
            given = (*artifacts, *filter(None, [spec.readable]))
            paths = paths.for_session(runtime.home.workspace(spec.session_id), given)
        if settings.worktree and not is_chore:
            paths = self._in_checkout(paths, parent_id, deadline)
        if skills := self._guidance.skills:
            paths = paths._replace(skills=tuple(skill.folder for skill in skills))
        # Again, as the checkout is now made and the roots may have changed.
        for check in () if is_chore else path_checks(self._tools, settings):
            check(runtime.home, settings, paths, ())
        self._context = ToolContext(effective, paths, runtime.network, deadline, _ignore, _ignore, skills)
        self.check: Check | None = None
        if settings.check and not is_chore:
            from batchcode.agent.check import Check

            if not self._checkout and spec.checkpoint and len(spec.checkpoint.audit.trees) > 1:
                cause = "The check would not see the changes that the run has made in its worktree."
                raise Failure("CHECK_UNAVAILABLE", cause, "Pass --worktree, or --unset=check.")
            self.check = Check(self._context, self._checkout)

    def _in_checkout(self, paths: PathPolicy, parent_id: str | None, deadline: Deadline) -> PathPolicy:
        from batchcode.agent.worktree import Checkout

        spec = self._spec
        self._checkout = Checkout(
            spec.effective.home, spec.checkout_of or spec.session_id, spec.effective.settings, paths
        )
        if spec.checkout_of:
            self._checkout.join()
        else:
            if spec.checkpoint:
                self._checkout.resume(spec.checkpoint.audit)
            self._checkout.open(parent_id, deadline)
        return self._checkout.paths.about(spec.readable) if spec.readable else self._checkout.paths

    def toolbox(self, log: RunLog) -> Toolbox:
        def on_artifact(path: str) -> None:
            if self._checkout and within(path, self._context.paths.checkout):
                self._checkout.note_written(path)
            elif path not in log.audit.artifacts:
                log.audit.artifacts.append(path)

        def run_children(children: Sequence[Child]) -> list[dict[str, object]]:
            from batchcode.agent.delegation import delegate

            return delegate(log, self._spec, self._context, children)

        for note in self._guidance.warnings:
            log.audit.note(note)
        context = self._context._replace(
            on_artifact=on_artifact, on_warning=log.audit.note, run_children=run_children
        )
        return Toolbox(self._tools, context, partial(confirm, log, context.deadline))

    def finish(self, log: RunLog, failure: Failure | None) -> Failure | None:
        """Saves the checkout's patch, however the run ended. Returns the run's failure, which may be this."""
        # A command may have removed an artifact, or put a link in its place that would lead the caller astray.
        if self.check or "exec_command" in self._spec.effective.tools.wanted:
            log.audit.artifacts = [path for path in log.audit.artifacts if _is_plain_file(path)]
        try:
            if self._checkout and not self._spec.checkout_of:
                self._checkout.save_patch(log)
        except Exception as error:
            cause = f"The patch could not be saved. {as_failure(error).cause}"
            hint = f"The changes are kept in {self._context.paths.checkout}. Mend the cause, then resume the session."
            if failure is None:
                return Failure("SAVE_FAILED", cause, hint)
            log.audit.note(warning("SAVE_FAILED", f"{cause} {hint}"))  # a resume goes by the first failure
        return failure
