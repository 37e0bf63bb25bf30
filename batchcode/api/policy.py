"""Says what the operator has fixed, and the little that a remote client may change.

It is an allowlist: a setting that is named nowhere here is the operator's alone.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from batchcode.api.defaults import DEFAULTS
from batchcode.api.mapping import WITHOUT_A_SESSION
from batchcode.failure import Failure
from batchcode.runner import record
from batchcode.settings.mcp_servers import servers_in
from batchcode.settings.merge import Resolver
from batchcode.settings.profiles import Change, without_retired
from batchcode.settings.table import Settings
from batchcode.settings.tools import ALWAYS, ToolChoice, entries_of, is_relative
from batchcode.store.batches import BatchFolder
from batchcode.store.index import SessionRef
from batchcode.store.sessions import Session, Store
from batchcode.tasks.task import Task
from batchcode.tools.path_policy import path_policy_of

_SAMPLING = ("temperature", "top_p", "presence_penalty", "frequency_penalty", "thinking", "reasoning_effort")
FREE = ("system_prompt", *_SAMPLING, "answer", "granularity", "stop_on_submit", "pdf")
_MODEL_QUOTAS = ("max_model_calls", "max_output_tokens", "max_context_chars", "context_limit")
_TOOL_QUOTAS = (
    "max_tool_calls",
    "max_tool_result_chars",
    "max_directory_entries",
    "max_children",
    "max_child_depth",
)
_BYTE_QUOTAS = ("max_read_bytes", "max_write_bytes", "max_http_response_bytes")
QUOTAS = (*_MODEL_QUOTAS, *_TOOL_QUOTAS, *_BYTE_QUOTAS, "task_timeout_seconds")  # 0 and null mean no limit
# A client may not set these, but a session that was made with less than the operator grants is no threat.
_NARROWER: dict[str, Callable[[Any, Any], bool]] = {
    "read_roots": lambda own, granted: set(own) <= set(granted),
    "write_roots": lambda own, granted: set(own) <= set(granted),
    "deny_read_paths": lambda own, denied: set(own) >= set(denied),
    "confirm": lambda own, asked: set(entries_of(own)) >= set(entries_of(asked)),
    "websearch": lambda own, _: own in (None, "none"),
    "memory": lambda own, _: own is None,
    "sandbox_network": lambda own, _: not own,
    "project": lambda own, _: not own,
}
_OF_A_MAP = DEFAULTS.then(WITHOUT_A_SESSION).values.items()
_OWN_SESSION = "Start a new session instead."
_OWN_BATCH = "Use another batch name, under which every one of your tasks is paid for anew."


def denied(key: str, cause: str, next_step: str) -> Failure:
    return Failure("POLICY_DENIED", cause, next_step, key=key)


class OperatorPolicy:
    """Applies the operator's settings to one call, as the profiles stand. It guards that call's admission."""

    def __init__(self, resolver: Resolver, change: Change, needs_prices: bool) -> None:
        self.change, self._resolver = change, resolver
        granted = resolver.check(change.apply({}))
        self.settings, self._tools = granted.settings, granted.tools
        self._servers = servers_in(self.settings.mcp_servers)
        self.paths = path_policy_of(resolver.home, self.settings)
        if needs_prices:
            granted.require_prices()

    def confined(self, asked: Mapping[str, Any]) -> dict[str, Any]:
        """Returns a client's task, with `+a` and `-a` in its tools made relative to the operator's."""
        unset = asked.get("unset")
        for name in unset if isinstance(unset, list) else ():
            if (key := str(name).replace("-", "_")) in Settings.fields and key not in FREE:
                raise denied(key, f"{key} cannot be unset here.", "Leave it out of unset.")
        task = dict(asked)
        for key, value in asked.items():
            if key not in Settings.fields or key in FREE:
                continue
            if key not in (*QUOTAS, "tools"):  # whatever its value, so that a key cannot be guessed at
                raise denied(key, f"{key} is fixed by the server's operator.", "Leave it out.")
            value = Settings.from_caller({key: value})[key]
            if key == "tools":
                value = task[key] = self._narrowed(value)
            if self._widens(key, value):
                raise denied(key, f"{key} can only be narrowed here.", self._bound_of(key))
        return task

    def _narrowed(self, value: Any) -> Any:
        entries = entries_of(value)
        if is_relative(entries):
            added = [entry[1:] for entry in entries if entry[0] == "+"]
            if not all(map(self._grants, added)):
                return added
            return [*entries_of(self.settings.tools), *entries]
        # Naming a server asks for those of its tools that the operator has left.
        withheld = (name for name in sorted(self._tools.removed) if self._servers_of(name) & set(entries))
        return [*entries, *(f"-{name}" for name in withheld if name not in entries)] or None

    def _bound_of(self, key: str) -> str:
        if key == "tools":
            return f"Choose from: {', '.join(sorted(self._tools.wanted | {'none'}))}."
        return f"Use 1 to {self._quota(key, getattr(self.settings, key))}."

    @staticmethod
    def _quota(key: str, value: Any) -> float:
        limit = Settings({key: value}).limit_tokens if key == "context_limit" else value
        return limit or float("inf")

    def _servers_of(self, tool: str) -> set[str]:
        return {server for server in self._servers if tool.startswith(f"{server}__")}

    def _grants(self, tool: str) -> bool:
        by_server = any(self._tools.takes(server, tool) for server in self._servers_of(tool))
        return by_server or tool in self._tools.wanted or tool in ALWAYS

    def _adds_tools(self, value: Any) -> bool:
        choice = ToolChoice.of(value, self._servers)
        restored = self._tools.removed - choice.removed
        restores_any = any(self._servers_of(name) & choice.wanted for name in restored)
        return restores_any or not all(map(self._grants, choice.wanted))

    def _widens(self, key: str, value: Any) -> bool:
        granted = getattr(self.settings, key)
        if key in FREE or value == granted:
            return False
        if key in QUOTAS:
            return self._quota(key, value) > self._quota(key, granted)
        if key == "tools":
            return self._adds_tools(value)
        return not (key in _NARROWER and _NARROWER[key](value, granted))

    def _widening(self, stored: Mapping[str, object]) -> str | None:
        """Returns a stored setting beyond the grant. A flag cannot mend it: what it read is in the history."""
        overrides, _ = without_retired(stored, "the session")
        Settings.validate(overrides)
        kept = (key for key in overrides if not (key in QUOTAS and key in self.change.values))
        return next((key for key in kept if self._widens(key, overrides[key])), None)

    def check_session(self, store: Store, ref: SessionRef) -> None:
        if key := self._widening(Session(store, ref).conf()):
            cause = f"The session {ref.name} has its own {key}, beyond what this server allows."
            raise denied(key, cause, _OWN_SESSION)

    def check_batch(self, store: Store, folder: BatchFolder) -> None:
        """Refuses a recorded batch that a client of this server could not have asked for."""
        known = record.load(folder)
        if known.header.source.script:
            raise denied("script", "That batch is a script's, which this server does not run.", _OWN_BATCH)
        if call := known.header.source.map:
            own = {key: value for key, value in call.change.values.items() if (key, value) not in _OF_A_MAP}
            is_allowed = call.remote == "" or (call.remote and self.paths.allows(call.remote))
            if key := self._widening(own) if is_allowed else "rows":
                raise denied(key, f"That batch used {key} beyond what this server allows.", _OWN_BATCH)
        for entry in known.all_entries:
            if key := self._forbidden_input(entry.task) or self._widening(entry.task.change.values):
                raise denied(key, f"That batch used {key} beyond what this server allows.", _OWN_BATCH)
        for session_id in {entry.sessionid for entry in known.all_entries}:
            if ref := store.index.find(session_id or ""):
                self.check_session(store, ref)

    def check_running(self, store: Store, ref: SessionRef, folder: BatchFolder) -> None:
        """Refuses another caller's agent that has more than the grant, as the operator's flags do not bind it."""
        self.check_batch(store, folder)
        if sum(entry.sessionid == ref.id for entry in record.load(folder).entries) > 1:
            cause = f"Another caller has queued several tasks in {ref.name}, whose settings may change."
            raise denied("session", cause, _OWN_SESSION)
        self.check_resolved({self._resolver.merge(Session(store, ref).conf()): ref.name})

    def _forbidden_input(self, task: Task) -> str | None:
        if task.origin and (task.origin.row is not None or task.origin.readable):
            return "each" if task.origin.readable else "rows"
        for path, *_ in task.attachments:
            if not (os.path.isabs(path) and self.paths.allows(os.path.realpath(path))):
                return "attach"  # nobody knows where a relative path started
        return None

    def check_stored(self, store: Store, folder: BatchFolder, tasks: Sequence[Task]) -> None:
        self.check_batch(store, folder)
        for name in dict.fromkeys(task.session or task.fork_from for task in tasks):
            if name and (ref := store.index.find(name)):
                self.check_session(store, ref)

    def check_resolved(self, names: Mapping[Settings, str]) -> None:
        for settings, name in names.items():
            for key in Settings.fields:
                if self._widens(key, getattr(settings, key)):
                    cause = f"{name} would run with {key} beyond what this server allows."
                    raise denied(key, cause, _OWN_SESSION)
