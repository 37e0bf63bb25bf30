"""Runs a batch script: collects its requests, checks all of them, and hands them to the runner in stages."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import NamedTuple

from batchcode.failure import Diagnostic, Failure, as_failure, warning
from batchcode.runner import record
from batchcode.runner.batch import Batch
from batchcode.runner.result import Outcome
from batchcode.runner.task import Chore, Task
from batchcode.scripting.api import Result, public
from batchcode.scripting.foreign_host import run_foreign
from batchcode.scripting.python_host import Prints, run_python
from batchcode.scripting.request import TabRequest, wrong
from batchcode.scripting.script_api import NODE_ENDINGS, Script, ScriptApi
from batchcode.scripting.tabs import Snapshot, Tabs
from batchcode.settings.profiles import Change
from batchcode.settings.table import Settings
from batchcode.store.sessions import Rehearsal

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
        raise Failure(
            "INVALID_ARGUMENT", f"{path} is in no known language.", f"End it in {', '.join(_ENDINGS)}."
        )
    if not os.path.isfile(script.path):
        raise Failure(
            "NOT_FOUND", f"There is no script {script.path}.", "A relative path starts at --workdir."
        )
    return script


def _tabs_for(batch: Batch, script: Script, change: Change) -> Tabs:
    known = record.load(batch.folder)
    made = {entry.sessionid for entry in known.entries if entry.created and entry.sessionid}
    snapshot = Snapshot(Rehearsal(batch.home), made, known.header.notes.get("replaced", ()))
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


def _refusals(batch: Batch, tasks: list[Task]) -> list[Failure]:
    """Each cause once, with the first tab that has it."""
    found: dict[str, Failure] = {}
    for job in batch.rehearse(tasks):
        if job.failure:
            found.setdefault(job.failure.cause, job.failure.within(f"Tab {job.task.label}"))
    return list(found.values())


class DryRun(NamedTuple):
    requests: list[TabRequest]
    stopped: bool  # at the script's first run()
    warnings: list[Diagnostic]


def dry_run(batch: Batch, script: Script, change: Change) -> DryRun:
    def stop() -> list[Result]:
        raise _Stop

    tabs, stopped = _tabs_for(batch, script, change), False
    try:
        _evaluate(script, tabs, stop)
    except _Stop:
        stopped = True
    requests = tabs.requests
    # Keys, folders and locks can be put right before the real run; the plan itself is sound.
    notes = [warning(failure.code, failure.message) for failure in _refusals(batch, tabs.take_stage())]
    return DryRun(requests, stopped, [*dict.fromkeys(tabs.warnings), *notes])


class ScriptRun:
    def __init__(self, batch: Batch, script: Script, change: Change, admitted: Callable[[], None]) -> None:
        self._batch, self._script, self._change, self._admitted = batch, script, change, admitted
        self._tabs = _tabs_for(batch, script, change)
        self._began = False
        self._pasts: dict[str | None, str] = {}  # how each tab's last stage ended

    def outcome(self) -> Outcome:
        batch = self._batch
        try:
            _evaluate(self._script, self._tabs, self._run_for_script)
            if (tasks := self._tabs.take_stage()) or not self._began:
                self._run(tasks)
        except (_Stop, Failure, OSError, KeyboardInterrupt) as error:
            failure = error.failure if isinstance(error, _Stop) else as_failure(error)
            if failure and not self._began:
                raise failure from None
            if failure:  # what has run is still the caller's
                batch.abandon(failure)
        outcome = batch.conclude()
        return outcome._replace(warnings=(*dict.fromkeys(self._tabs.warnings), *outcome.warnings))

    def _run_for_script(self) -> list[Result]:
        # Only the script knows what comes after this stage, so `batch resume` has to run it again.
        self._note(script=[*self._script, Settings.without_secrets(self._change.values), self._change.unset])
        try:
            results = self._run(self._tabs.take_stage())
        except (Failure, OSError) as error:
            raise _Stop(as_failure(error)) from None
        if self._batch.is_interrupted:
            raise _Stop
        if halt := self._batch.halt:
            is_told = any(result.error and result.error.code == halt.code for result in results)
            raise _Stop(None if is_told else halt)
        return results

    def _note(self, **notes: object) -> None:
        options = self._batch.options
        self._batch.options = options._replace(notes={**options.notes, **notes})

    def _run(self, tasks: list[Task]) -> list[Result]:
        batch = self._batch
        tasks = [task._replace(follows=self._pasts.get(task.label, "")) for task in tasks]
        if refused := _refusals(batch, tasks):
            raise refused[0]
        self._note(replaced=sorted(self._tabs.replaced))
        jobs = batch.admit(tasks)
        if not self._began:
            self._began = True
            self._admitted()
        if any(job.result is None and job.adopted is None for job in jobs):
            # New answers may rightly lead to other prompts than those on record.
            batch.options = batch.options._replace(redo_changed=True)
        batch.run()
        for job in jobs:
            if job.result:
                self._pasts[job.task.label] = f"{job.key} {job.result.sessionid} {job.result.status}"
        return [public(job.result) for job in jobs if job.result and not isinstance(job.task.action, Chore)]
