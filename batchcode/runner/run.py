"""One job from its session's locks to its finished journal."""

from __future__ import annotations

from contextlib import ExitStack
from typing import TYPE_CHECKING

from batchcode import codec, files
from batchcode.context.history import TEXT
from batchcode.deadline import Deadline
from batchcode.failure import Failure, as_failure, warning
from batchcode.runner.agent import Agent
from batchcode.runner.caller import Caller
from batchcode.runner.equipment import Equipment
from batchcode.runner.job import Job
from batchcode.runner.log import RunLog
from batchcode.runner.opening import briefing, opening_of
from batchcode.runner.result import Result
from batchcode.runner.services import Services
from batchcode.runner.summary import summarise
from batchcode.runner.task import Chore, Prompt
from batchcode.runner.view import View
from batchcode.store.audit import Audit
from batchcode.store.claims import first_conf
from batchcode.store.folder import Content, Folder, Stored
from batchcode.store.journal import Journal
from batchcode.tools.toolbox import Toolbox

if TYPE_CHECKING:
    from batchcode.runner.memory import Memory

_REPORTS = {"setup": "ready", "clear": "cleared"}


class Run:
    def __init__(self, job: Job, services: Services) -> None:
        assert job.session and job.effective, "only a job that passed its pre-check is run"
        self.job, self._services, self._effective = job, services, job.effective
        self.folder = Folder(services.home, job.session.id)
        self._deadline = Deadline(job.effective.settings.task_timeout_seconds, services.cancellation)
        self.log: RunLog | None = None
        self.note_paths: tuple[str, ...] = ()  # to sync with the session's files

    def execute(self) -> Result:
        """Never raises: whatever goes wrong is this task's result."""
        deadline = self._deadline
        try:
            with ExitStack() as held:
                for path in (self.folder.write_lock, self.folder.run_lock):
                    held.callback(files.unlock, files.lock(path))
                equipment = Equipment(self.job, self._services, deadline)
                log = self.log = self._begin()
                failure = self._converse(log, deadline, equipment.toolbox(log))
                equipment.put_away(log, failure)
                self._conclude(log, failure)
        except Exception as error:
            return self.result_so_far().failed(as_failure(error))
        return self.result_so_far()

    def result_so_far(self) -> Result:
        result, log = self.job.blank_result(), self.log
        if log is None:
            return result
        result = summarise(result, log.audit, log.base.history.extended(log.journal.turns[:]))
        return result._replace(started=round(log.started, 3), spans=tuple(log.spans))

    def contents(self) -> list[Content]:
        """The session's files with this run folded in."""
        assert self.log
        files.make_folder(f"{self.folder.path}/runs")
        return [*first_conf(self.folder, self.job.seed), *self.log.journal.folded(self.folder, self.log.base)]

    def _begin(self) -> RunLog:
        job, settings = self.job, self._effective.settings
        stored = (
            self._services.snapshots.stored(self.folder.id, job.seed) if job.seed else self.folder.stored()
        )
        start = stored
        if job.source_id:
            start = stored._replace(history=Folder(self.folder.home, job.source_id).stored().history)
        history, transcript = opening_of(job, start)
        if job.conf is not None:
            files.replace_all([self.folder.conf_content(job.conf)])
        if history is not stored.history:
            if stored.history.msgs and not isinstance(job.task.action, Chore):
                from batchcode.store.manage import forget_notes

                forget_notes(self.folder, (stored.history, history))
            stored = self._save(Stored(stored.info, history))
        audit = job.pickup.next_audit() if job.pickup else Audit(job.run_id, self.folder.id)
        audit.usage = {}
        audit.spend(job.spent)
        audit.answer, audit.granularity = settings.answer, settings.granularity
        if job.task.answer_schema:
            audit.answer_schema = job.task.answer_schema
        log = RunLog(stored, transcript, Journal(audit, codec.timestamp(), self._effective.record))
        for diagnostic in (*self._effective.warnings, *transcript.warnings):
            log.note(diagnostic)
        if isinstance(job.task.action, Prompt) and not job.pickup:
            now = log.journal.started if job.needs else self._services.now
            notes = memory.background(log, job.task.action.content) if (memory := self._memory(log)) else {}
            log.put_input(briefing(job) + job.task.action.text, now, **notes)
        if not isinstance(job.task.action, Chore) and (not job.pickup or job.pickup.restart):
            log.take_last_as_input()
        log.open(self.folder)
        return log

    def _memory(self, log: RunLog) -> Memory | None:
        if not self._effective.settings.memory:
            return None
        from batchcode.runner.memory import Memory

        return Memory(self._services, self._effective.settings, log.note, log.audit.spend)

    def _save(self, stored: Stored) -> Stored:
        """A journal only appends, so any other change to the history is written before the run begins."""
        if self.job.seed is None:
            return self.folder.save_history(*stored)
        stored = stored._replace(info=stored.info.covering(stored.history, codec.timestamp()))
        files.replace_all([*first_conf(self.folder, self.job.seed), *self.folder.contents(stored)])
        return stored

    def _converse(self, log: RunLog, deadline: Deadline, toolbox: Toolbox) -> Failure | None:
        agent = None
        try:
            caller = Caller(self._effective, self._services, deadline, log)
            view = View(log, caller, toolbox, self._services)
            if isinstance(chore := self.job.task.action, Chore):
                log.audit.report = view.compact() if chore.job == "compact" else _REPORTS[chore.job]
                return None
            agent = Agent(log, caller, toolbox, view)
            if self.job.pickup and self.job.pickup.audit.error != "TOOL_LIMIT":  # then its calls never began
                agent.give_up_unknown_calls()
            agent.run()
        except Exception as error:
            if agent:
                agent.salvage()
            return as_failure(error)
        return None

    def _conclude(self, log: RunLog, failure: Failure | None) -> None:
        audit = log.audit
        if not (audit.submitted or audit.answer_schema) and audit.input_msg_id:
            said = (
                event.id
                for message in reversed(log.transcript.messages)
                for event in reversed(message.events)
                if event.kind == TEXT and event.id >= audit.new_evt_start and (event.value or "").strip()
            )
            audit.fallback_evt = next(said, None)
        if audit.fallback_evt:
            span = f"evt_start={audit.evt_start}, evt_end={audit.evt_end}"
            log.note(warning("NO_SUBMISSION", f"Returned last complete content; {span}"))
        elif not (audit.submitted or audit.report or failure):
            refusal = log.last.native.get("refusal")
            cause = (
                f"The model refused: {refusal}"
                if refusal
                else "The model neither submitted nor said anything."
            )
            failure = Failure("EMPTY_ANSWER", cause, "Reword the task, or try another model.")
        if not (failure or audit.report) and (memory := self._memory(log)):
            # Before the journal says completed, or a kill between the two would lose the note for good.
            self.note_paths = memory.leave_note(log, self.result_so_far().answer_text)
        audit.elapsed = log.elapsed
        audit.conclude(failure)
        log.journal.close()
