"""Turns a script's requests into tasks: a tab is a session, and its steps are a chain of needs."""

import os
from collections import Counter
from collections.abc import Collection
from functools import cached_property
from typing import Any, NamedTuple

from batchcode.api.attachments import AttachmentReader
from batchcode.failure import Diagnostic, warning
from batchcode.scripting.catalog import Catalog, thinking_change
from batchcode.scripting.request import TabRequest, limit_of, session_name, wrong
from batchcode.settings.merge import Resolver
from batchcode.settings.profiles import Change
from batchcode.store.index import SessionRef
from batchcode.store.sessions import Session, Store
from batchcode.tasks.parse import TaskParser, check_count
from batchcode.tasks.task import Action, Chore, Origin, Task

_DISPLAY_COMMANDS = ("/color", "/theme", "/tree", "/hotkeys")
_CHORES = {"/reset": Chore("clear"), "/clear": Chore("clear"), "/compact": Chore("compact")}


class Snapshot(NamedTuple):
    """Shows the sessions as they were when the batch first began, so that a repeat makes the same plan."""

    store: Store
    made: Collection[str] = ()  # the IDs of sessions that the batch itself has made since
    replaced: Collection[str] = ()  # the names among them that had a session before

    def find(self, name: str) -> SessionRef | None:
        key = self.store.index.names.get(name)
        return SessionRef(name, key) if key and (key not in self.made or name in self.replaced) else None


class _Tab:
    def __init__(self, title: str, conf: dict[str, Any], change: Change, exists: bool) -> None:
        self.title, self.conf, self.exists = title, conf, exists
        self.change = change  # all so far: each step carries it, so that a resume can start at any
        self.thinking: str | None = None
        self.replaces = False
        self.steps = 0  # in this stage
        self.unsaved = not exists


class Tabs:
    """Collects a script's requests as the tasks of its next stage."""

    def __init__(self, snapshot: Snapshot, resolver: Resolver, change: Change, workdir: str) -> None:
        self.snapshot, self.workdir, self._resolver, self._change = snapshot, workdir, resolver, change
        self.requests: list[TabRequest] = []  # of this stage
        self.warnings: list[Diagnostic] = []
        self.replaced = set(snapshot.replaced)
        self._parser = TaskParser(Change(), AttachmentReader().read)
        self._tabs: dict[str, _Tab] = {}
        self._in_stage: set[str] = set()
        self._ran: set[str] = set()
        self._tasks: list[Task] = []
        self._prompts = 0

    @cached_property
    def catalog(self) -> Catalog:
        default = self._change.values.get("modelconf")
        return Catalog(self._resolver.home, default if isinstance(default, str) else None)

    @property
    def has_work(self) -> bool:
        return bool(self._tasks) or any(tab.unsaved for tab in self._tabs.values())

    def counted_warnings(self) -> list[Diagnostic]:
        return [each._replace(where=(("count", count),)) for each, count in Counter(self.warnings).items()]

    def exists(self, title: str) -> bool:
        name = title.replace("/", "-")
        return name in self._ran or self.snapshot.find(name) is not None

    def listed(self) -> list[dict[str, object]]:
        index = self.snapshot.store.index
        rows: list[dict[str, object]] = []
        for ref in filter(None, map(self.snapshot.find, sorted(index.names.keys() - index.unlisted))):
            settings = self._resolver.merge(Session(self.snapshot.store, ref).conf())
            model = self.catalog.id_of(settings)
            rows.append({"name": ref.name, "session_id": ref.id, "workdir": settings.workdir, "model": model})
        return rows

    def add(self, request: TabRequest) -> None:
        """Adds a request. It checks all before it keeps anything, as a script may catch the error and go on."""
        name = session_name(request.name)
        first, fresh = name not in self._in_stage, request.mode == "delete" or not self.exists(name)
        if name in self._tabs and self._tabs[name].title != request.name:
            cause = f"It and the tab {self._tabs[name].title} would both be the session {name}."
            raise wrong(cause, "Rename one.")
        if request.system_prompt is not None and not (first and fresh):
            raise wrong("A system prompt needs a new tab.", 'Use mode "delete" in the tab\'s first request.')
        own = self._model(request.model) if request.model is not None else Change()
        if request.context_limit is not None:
            own = own.then(_limit(request.context_limit))
        steps = [own, *filter(lambda step: step is not None, map(self._step, request.inputs))]
        check_count(len(self._tasks) + len(steps))
        if first and fresh:
            self._tabs[name] = self._new_tab(request, name)
        elif name not in self._tabs:
            ref = self.snapshot.find(name)
            assert ref
            conf = Session(self.snapshot.store, ref).conf()
            self._tabs[name] = _Tab(request.name, conf, self._change, exists=True)
        tab = self._tabs[name]
        tab.thinking, tab.unsaved = request.thinking or tab.thinking, tab.unsaved or bool(request.thinking)
        if first and not fresh and request.mode == "clear":
            steps.insert(1, Chore("clear"))
        self._in_stage.add(name)
        self.requests.append(request)
        for step in steps:
            if isinstance(step, Change):
                tab.change, tab.unsaved = tab.change.then(step), tab.unsaved or any(step)
            elif step is not None:
                self._append(name, step)

    def _new_tab(self, request: TabRequest, name: str) -> _Tab:
        workdir = os.path.join(self.workdir, os.path.expanduser(request.workdir or ""))
        values = {"workdir": os.path.abspath(workdir)}
        if request.system_prompt is not None:
            values["system_prompt"] = request.system_prompt
        tab = _Tab(request.name, {}, self._change.then(Change(values)), exists=False)
        # On a repeat, the name may have passed to a session that a later stage made.
        is_ours = self.snapshot.store.index.names.get(name) in self.snapshot.made
        tab.replaces = request.mode == "delete" or is_ours
        if self.snapshot.find(name):
            self.replaced.add(name)
        return tab

    def _model(self, query: str) -> Change:
        return Change({"modelconf": self.catalog.select(query).profile}, ("model", "context_limit"))

    def _step(self, text: str) -> Action | Change | None:
        command, _, argument = " ".join(text[:1000].split(None, 1)).partition(" ")
        if command in _CHORES:
            if argument:
                self.warnings.append(warning("ARGUMENT_IGNORED", f"The text after {command} is not used."))
            return _CHORES[command]
        if command == "/model":
            if not argument:
                raise wrong("/model names no model.", "Write a profile or provider/modelId after it.")
            return self._model(argument)
        if command == "/context-limit":
            return _limit(limit_of(argument))
        if command == "/batch":
            raise wrong(
                "/batch cannot start a script from a script.", "Import its code, or run it afterwards."
            )
        if command == "/follow-up":
            if queued := text.removeprefix(command).lstrip():
                return self._step(queued)
            why = "/follow-up with no text resumes a paused queue, and there is none."
            self.warnings.append(warning("COMMAND_SKIPPED", why))
            return None
        if command in _DISPLAY_COMMANDS:
            why = f"{command} only changes a display, and there is none."
            self.warnings.append(warning("COMMAND_SKIPPED", why))
            return None
        return self._parser.task({"content": text}).action

    def _append(self, name: str, action: Action) -> None:
        tab = self._tabs[name]
        change = tab.change
        if tab.thinking:
            change = change.then(thinking_change(tab.thinking, self._resolver.merge(change.apply(tab.conf))))
        task = Task(action, change=change, needs=(name,) if tab.steps else (), origin=Origin(self._prompts))
        task = task._replace(session=name) if tab.exists else task._replace(name=name, replaces=tab.replaces)
        self._tasks.append(task)
        self._prompts += not isinstance(action, Chore)
        tab.exists, tab.unsaved, tab.steps = True, False, tab.steps + 1

    def take_stage(self) -> list[Task]:
        """Returns the tasks collected since the last call."""
        for name, tab in self._tabs.items():
            if tab.unsaved:
                self._append(name, Chore("setup"))
            tab.steps = 0
        tasks, self._ran = self._tasks, self._ran | self._in_stage
        self._tasks, self.requests, self._in_stage = [], [], set()
        return tasks


def _limit(limit: int | str) -> Change:
    return Change({}, ("context_limit",)) if limit == "reset" else Change({"context_limit": limit})
