"""Runs one session a turn at a time for a person, as `ask` and the chat do."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, closing
from functools import partial

from batchcode.agent.pre_check import pre_check
from batchcode.agent.prompt import IN_A_CHAT
from batchcode.agent.runtime import Runtime
from batchcode.api.defaults import for_a_conversation
from batchcode.api.handle import Handle
from batchcode.api.sessions import drop_record
from batchcode.api.start import StagedBatch
from batchcode.failure import Diagnostic, Failure, cancelled, did_you_mean
from batchcode.home import Home
from batchcode.settings.merge import Effective, Resolver
from batchcode.settings.profiles import Change, refuse_batch_only
from batchcode.settings.table import Settings
from batchcode.store import manage
from batchcode.store.batches import BatchFolder
from batchcode.store.conversations import (
    approve_tool,
    approved_tools,
    last_conversation,
    remember_conversation,
    remember_trust,
    trusted_folders,
)
from batchcode.store.folder import Folder
from batchcode.store.index import SessionRef, check_name
from batchcode.store.sessions import Session, Store
from batchcode.tasks.events import ConfirmationWanted, Event, StepRecorded, Verdict
from batchcode.tasks.options import Options
from batchcode.tasks.result import Ended, Outcome, Result
from batchcode.tasks.stage import Stage
from batchcode.tasks.task import Task

# These say what the person has just seen happen, or would repeat on every turn.
_NO_NEWS = ("SEARCH_UNAVAILABLE", "INCOMPLETE_MSG", "HISTORY_TRUNCATED", "GLOBAL_KEY_EMPTY", "NOT_CONFIRMED")


def last_session(home: Home) -> str:
    """Returns the ID of the session that `ask` or the chat has used last."""
    session_id = last_conversation(home)
    if not (session_id and Store(home).index.find(session_id)):
        cause = "The last conversation was deleted." if session_id else "There is no earlier ask or chat."
        raise Failure("NOT_FOUND", cause, "Leave out -c, or name a session.")
    return session_id


def warnings_of(result: Result) -> list[Diagnostic]:
    """Returns those that are news to a person who has watched the run."""
    known = (*_NO_NEWS, "USAGE_ESTIMATED") if result.status == "interrupted" else _NO_NEWS
    return list(dict.fromkeys(each._replace(where=()) for each in result.warnings if each.code not in known))


def kept_open(home: Home) -> AbstractContextManager[object]:
    """Keeps connections and MCP servers open from one turn to the next."""
    return closing(Runtime(home))


class Conversation:
    """Holds a session, or until the first turn the settings of a new one. One turn runs at a time."""

    _handle: Handle[list[Ended]] | None = None
    _has_begun = False  # the last turn has recorded a step

    outcome: Outcome | None = None  # of the last turn

    def __init__(self, home: Home, session: str | None, change: Change, name: str | None = None) -> None:
        """`change` is saved in the session with the next turn, and `name` names a new one."""
        refuse_batch_only(change.values)
        self.home, self.change, self._name = home, change, None if name is None else check_name(name)
        self.ref: SessionRef | None = None
        if session is not None:
            with Store.open(home) as store:
                self.ref = store.index.require(session)
        elif self._name and Store(home).index.find(self._name):
            hint = "Choose another, or continue that session with `ask --session=NAME` or `chat NAME`."
            raise Failure("TARGET_EXISTS", f"The name {self._name} is taken.", hint)

    def _conf(self) -> tuple[Change, Mapping[str, object]]:
        """Returns the change that the next turn makes, and the session's settings after it."""
        stored = Session(Store(self.home), self.ref).conf() if self.ref else None
        change = for_a_conversation(self.change, stored)
        return change, change.apply(stored or {})

    def settings(self) -> Settings:
        return Resolver(self.home).merge(self._conf()[1])

    def checked(self) -> Effective:
        """Returns the next turn's settings. Raises Failure, before any session is made, if it could not start."""
        effective = Resolver(self.home).check(self._conf()[1])
        pre_check(effective, self.ref.id if self.ref else "new")
        return effective

    def skill_file(self, name: str) -> str:
        """Returns the path of a skill's SKILL.md, to attach to a message."""
        from batchcode.tools.project.skills import SKILL_FILE, skills_of

        folders = {
            each.name: each.folder for each in skills_of(self.home, self.settings()) if each.description
        }
        if name not in folders:
            cause = f"There is no skill {name[:80]}." if name else "No skill is named."
            known = f"There are: {', '.join(folders)}." if folders else "Add --project for the workdir's."
            raise Failure("NOT_FOUND", cause, did_you_mean(name[:80], folders) + known)
        return f"{folders[name]}/{SKILL_FILE}"

    def settle_trust(self, ask: Callable[[str], bool]) -> None:
        """Turns `project` on for a workdir that the person trusts. They are asked once, if it has anything to give."""
        settings, conf = self.settings(), self._conf()[1]
        if not settings.workdir or settings.project or "project" in conf:
            return
        from batchcode.tools.project.folders import Project
        from batchcode.tools.project.instructions import files_in
        from batchcode.tools.project.skills import skills_of_project

        project = Project.of(self.home, settings)
        if not (any(any(files_in(each)) for each in project.folders()) or any(skills_of_project(project))):
            return
        if (is_trusted := trusted_folders(self.home).get(project.top)) is None:
            remember_trust(self.home, project.top, is_trusted := ask(project.top))
        if is_trusted:
            self.change = self.change.then(Change({"project": True}))

    def address_a_person(self) -> None:
        """Keeps a new session's agent from being told that its caller cannot reply. Raises as `checked` does."""
        effective = self.checked()
        if effective.tools.offers_any and effective.settings.system_prompt is None:
            self.change = self.change.then(Change({"system_prompt": IN_A_CHAT}))

    def start(self, task: Task, options: Options) -> None:
        """Admits the task as the session's next turn. `follow` then runs it."""
        session = self.ref.id if self.ref else None
        task = task._replace(session=session, name=None if session else self._name, change=self._conf()[0])
        with ExitStack() as on_refusal:
            batch = on_refusal.enter_context(StagedBatch(self.home, options.replace(stream_text=True)))
            self._handle, self._has_begun = batch.admit(Stage([task])), False
            self._batch = batch
            on_refusal.pop_all()
        (planned,) = self._handle.planned
        if planned.sessionid:
            self.ref = SessionRef(planned.name, planned.sessionid)

    def follow(self, on_event: Callable[[Event], None]) -> Result:
        """Passes on the turn's events, and returns its result once that is saved. Ctrl-C interrupts it."""
        assert self._handle
        with self._batch:
            ((_, _, result),) = self._handle.follow(partial(self._relay, on_event))
            self.outcome = self._batch.conclude()
        if self._has_begun:
            self.change = Change()
        if not (self._handle.batch_name or result.is_unsaved):
            drop_record(BatchFolder(self.home, self._handle.batch_id))
        return result

    @property
    def is_running(self) -> bool:
        return self._handle is not None and not self._handle.has_ended

    @property
    def batch_id(self) -> str | None:
        return self._handle.batch_id if self._handle else None

    def stop(self, reason: Failure | None = None) -> None:
        if self._handle:
            self._handle.cancel(reason or cancelled("run"))

    def _relay(self, on_event: Callable[[Event], None], event: Event) -> None:
        if isinstance(event, StepRecorded) and not self._has_begun:
            self._has_begun = True
            if not self._batch.options.name:  # which a program has run, such as a schedule
                remember_conversation(self.home, event.sessionid)
        if not isinstance(event, ConfirmationWanted):
            return on_event(event)
        folder = Folder(self.home, event.sessionid)
        if event.tool in approved_tools(folder):
            return event.answer(Verdict(True))

        def answer(verdict: Verdict) -> None:
            if verdict.is_lasting:
                approve_tool(folder, event.tool)
            event.answer(verdict)

        return on_event(event._replace(answer=answer))

    def switch_profile(self, profile: str) -> None:
        """Uses another profile from the next turn on, without the settings that were meant for the old model."""
        _, conf = self._conf()
        switch = Change({"modelconf": profile}, (*Change(conf).of_one_model, "context_limit"))
        Resolver(self.home).check(switch.apply(conf))
        self.change = self.change.then(switch)
        if self.ref:
            change = self._conf()[0]
            with Store.open(self.home) as store:
                manage.configure(store, self.ref, change)
            self.change = Change()

    def fork(self, name: str | None) -> "Conversation":
        """Returns a conversation in a copy of this one's session."""
        if not self.ref:
            raise Failure("NOT_FOUND", "There is nothing to fork yet.", "Send a message first.")
        with Store.open(self.home) as store:
            ref = manage.fork(store, self.ref, check_name(name or store.index.free_name()), "all")
        return Conversation(self.home, ref.id, self.change)
