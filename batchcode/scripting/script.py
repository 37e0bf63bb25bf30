"""Runs a batch script: collects its requests, checks all of them, and admits them in stages."""

import os
from collections.abc import Callable
from typing import NamedTuple

from batchcode.api.batches import StoredBatch
from batchcode.api.handle import Handle
from batchcode.api.run import Result, public
from batchcode.api.start import StagedBatch
from batchcode.failure import Diagnostic, Failure, as_failure, warning
from batchcode.scripting.foreign_host import run_foreign
from batchcode.scripting.python_host import Prints, run_python
from batchcode.scripting.request import TabRequest, wrong
from batchcode.scripting.script_api import NODE_ENDINGS, Script, ScriptApi
from batchcode.scripting.tabs import Snapshot, Tabs
from batchcode.settings.profiles import Change
from batchcode.store.sessions import Rehearsal
from batchcode.tasks.result import Ended, Outcome
from batchcode.tasks.stage import ScriptCall, Source, Stage
from batchcode.tasks.task import Chore

Follow = Callable[[Handle[list[Ended]]], list[Ended]]  # waits for a stage, and may show its events
_ENDINGS = (".py", ".lua", *NODE_ENDINGS)
STUBS = tuple(f"{os.path.dirname(__file__)}/stubs/batchcode.d.{ending}" for ending in ("ts", "lua"))


class _Stop(BaseException):
    """Ends a script from inside its call of run(), past any `except Exception` of its own."""

    def __init__(self, failure: Failure | None = None) -> None:
        self.failure = failure


def script_at(path: str, args: list[str], workdir: str) -> Script:
    script = Script(os.path.abspath(os.path.join(workdir, os.path.expanduser(path))), args, workdir)
    if not os.path.isdir(workdir):
        raise Failure("INVALID_CONFIG", f"The workdir {workdir} is no folder.", "Correct --workdir.")
    if not script.path.lower().endswith(_ENDINGS):
        hint = f"End it in {', '.join(_ENDINGS)}."
        raise Failure("INVALID_ARGUMENT", f"{path} is in no known language.", hint)
    if not os.path.isfile(script.path):
        hint = "A relative path starts at --workdir."
        raise Failure("NOT_FOUND", f"There is no script {script.path}.", hint)
    return script


def _tabs_for(batch: StagedBatch, script: Script, change: Change) -> Tabs:
    stored = StoredBatch(batch.folder)
    snapshot = Snapshot(Rehearsal(batch.home), stored.created_sessions(), stored.source().replaced)
    return Tabs(snapshot, batch.resolver, change, script.workdir)


def _evaluate(script: Script, tabs: Tabs, run: Callable[[], list[Result]]) -> None:
    prints = Prints()

    def run_stage() -> list[Result]:
        with prints.restored():
            return run()

    def refuse() -> list[Result]:
        raise wrong("Only a Python script can call run().", "This plan runs when the script ends.")

    if script.path.lower().endswith(".py"):
        run_python(script, ScriptApi(script, tabs, run_stage), prints)
    else:
        run_foreign(script, ScriptApi(script, tabs, refuse))


def _refusals(batch: StagedBatch, stage: Stage) -> list[Failure]:
    """Returns each cause once, with the first tab that has it."""
    found: dict[str, Failure] = {}
    for each in batch.preview(stage):
        if each.failure:
            found.setdefault(each.failure.cause, each.failure.within(f"Tab {each.task.label}"))
    return list(found.values())


class DryRun(NamedTuple):
    """Holds the requests that a script made, with none of them run."""

    requests: list[TabRequest]
    stopped: bool  # at the script's first run()
    warnings: list[Diagnostic]


def dry_run(batch: StagedBatch, script: Script, change: Change) -> DryRun:
    def stop() -> list[Result]:
        raise _Stop

    tabs, stopped = _tabs_for(batch, script, change), False
    try:
        _evaluate(script, tabs, stop)
    except _Stop:
        stopped = True
    requests, stage = tabs.requests, Stage(tabs.take_stage())
    # Keys, folders and locks can be put right before the real run; the plan itself is sound.
    notes = [warning(each.code, each.message) for each in _refusals(batch, stage)]
    return DryRun(requests, stopped, [*tabs.counted_warnings(), *notes, *batch.forecast(stage).warnings])


class ScriptRun:
    """Runs a script in a batch, with a stage for each of its calls of run() and one for what is left."""

    def __init__(self, batch: StagedBatch, script: Script, change: Change, follow: Follow) -> None:
        self._batch, self._script, self._change, self._follow = batch, script, change, follow
        self._tabs = _tabs_for(batch, script, change)
        self._began = self._calls_run = self._has_new_answers = False
        self._pasts: dict[str | None, str] = {}  # how each tab's last stage ended

    def outcome(self) -> Outcome:
        try:
            _evaluate(self._script, self._tabs, self._run_for_script)
            if self._tabs.has_work or not self._began:
                self._run_stage()
        except (_Stop, Failure, OSError, KeyboardInterrupt) as error:
            failure = error.failure if isinstance(error, _Stop) else as_failure(error)
            if failure and not self._began:
                raise failure from None
            if failure:  # what has run is still the caller's
                self._batch.abandon(failure)
        outcome = self._batch.conclude()
        return outcome._replace(warnings=(*self._tabs.counted_warnings(), *outcome.warnings))

    def _run_for_script(self) -> list[Result]:
        self._calls_run = True
        try:
            results = self._run_stage()
        except (Failure, OSError) as error:
            raise _Stop(as_failure(error)) from None
        if self._batch.is_cancelled:
            raise _Stop
        if halt := self._batch.halt:
            is_told = any(result.error and result.error.code == halt.code for result in results)
            raise _Stop(None if is_told else halt)
        return results

    def _run_stage(self) -> list[Result]:
        tasks = [task._replace(follows=self._pasts.get(task.label, "")) for task in self._tabs.take_stage()]
        # Only the script knows what comes after a run(), so `batch resume` has to run it again.
        call = ScriptCall(*self._script, self._change) if self._calls_run else None
        source = Source(script=call, replaced=sorted(self._tabs.replaced))
        # New answers may rightly lead to other prompts than those on record.
        stage = Stage(tasks, source, redo_changed=self._has_new_answers)
        if refused := _refusals(self._batch, stage):
            raise refused[0]
        with self._batch.admit(stage) as handle:
            self._began = True
            self._has_new_answers |= any(each.state != "done" for each in handle.planned)
            ended = self._follow(handle)
        for key, task, result in ended:
            self._pasts[task.label] = f"{key} {result.sessionid} {result.status}"
        return [public(result) for _, task, result in ended if not isinstance(task.action, Chore)]
