"""Finds the stored answers that were made with other settings than the call at hand has."""

from collections.abc import Collection, Mapping, Sequence

from batchcode import codec
from batchcode.failure import Diagnostic, Failure, warning
from batchcode.runner.record import Entry, Record
from batchcode.runner.stored_batches import result_of
from batchcode.settings.merge import Resolver
from batchcode.settings.profiles import Change
from batchcode.settings.shape import SHAPING, Shape, differences, shape_of
from batchcode.settings.table import Settings
from batchcode.store.sessions import Session, Store
from batchcode.tasks.task import Chore, Erased, Task


class Staleness:
    """Compares the settings of a batch's recorded answers with those of its tasks."""

    def __init__(self, known: Record, store: Store, resolver: Resolver) -> None:
        self._known, self._store, self._resolver = known._replace(current=frozenset()), store, resolver
        firsts: dict[str | None, Change] = {}
        self._varied: dict[str | None, set[str]] = {}  # the settings in which a session's tasks differ
        for entry in known.entries:
            first, own = firsts.setdefault(entry.sessionid, entry.task.change), entry.task.change
            if own != first:
                differing = (
                    key
                    for key in {*first.values, *own.values}
                    if first.values.get(key) != own.values.get(key)
                )
                self._varied.setdefault(entry.sessionid, set()).update(differing, first.unset, own.unset)
        self._shapes: dict[str, Shape] = {}

    def changed(self, task: Task, entry: Entry) -> list[str]:
        """Returns the settings that would shape the task's answer otherwise now; none if it has no answer."""
        if isinstance(task.action, (Chore, Erased)):
            return []
        try:
            result = result_of(entry, self._known, True, self._store)
            # A run that failed after its submission goes on to complete with it.
            if not (result.submitted or (result.status == "completed" and result.has_answer)):
                return []
            conf, unknown = self._inherited(task, entry)
            now = self._shape(task.change.apply(conf))
            changed = differences(result.shape or self._earlier_shape(entry, conf, now), now)
        except (Failure, OSError):
            return []  # such as a profile that is gone, which no answer needs
        return [name for name in changed if name not in unknown or name in task.change.values]

    def can_go_on(self, entry: Entry) -> bool:
        """Says whether the task's run can be resumed at its end, with no step paid for again."""
        from batchcode.runner.plan.resume import can_go_on

        try:
            return bool((session := self._session(entry)) and can_go_on(session, entry.run_id))
        except (Failure, OSError):
            return False

    def _shape(self, conf: Mapping[str, object]) -> Shape:
        if (memo := codec.compact(conf)) not in self._shapes:
            self._shapes[memo] = shape_of(self._resolver.merge(conf))
        return self._shapes[memo]

    def _session(self, entry: Entry) -> Session | None:
        return (ref := self._store.index.find(entry.sessionid or "")) and Session(self._store, ref)

    def _inherited(self, task: Task, entry: Entry) -> tuple[Mapping[str, object], Collection[str]]:
        """Returns the settings that the task has from its session, and those that others may have changed since."""
        if not (task.session or task.fork_from):
            return {}, ()
        varied = self._varied.get(entry.sessionid, set())
        if "modelconf" in varied or not (session := self._session(entry)):
            return {}, SHAPING
        return (conf := session.conf()), (conf.keys() | varied) - set(task.change.unset)

    def _earlier_shape(self, entry: Entry, conf: Mapping[str, object], now: Shape) -> Shape:
        """Works out the shape of a result that was stored without one."""
        info = session.info().extra if (session := self._session(entry)) else {}
        values = info.get("last_effective", {}).get("values") if info.get("run_id") == entry.run_id else None
        shape = (
            shape_of(Settings(Settings.without_secrets(values)))
            if values
            else self._shape(entry.task.change.apply(conf))
        )
        return {**shape, **{name: now[name] for name in now if Settings.fields[name].secret}}


def _stale(changes: Collection[Sequence[str]]) -> str:
    """`changes` has the names of the changed settings for each answer."""
    names = ", ".join(name for name in SHAPING if any(name in each for each in changes))
    return f"{len(changes)} stored answer(s) were made with another {names}"


def kept_warning(changes: Collection[Sequence[str]], to_pay: int) -> Diagnostic:
    text = f"{_stale(changes)}, and are kept. --redo-changed replaces them, and pays for {to_pay} task(s)."
    return warning("SETTINGS_CHANGED", text, count=len(changes))


def redone_warning(changes: Collection[Sequence[str]], to_pay: int) -> Diagnostic:
    text = f"{_stale(changes)}, and are replaced. That leaves {to_pay} task(s) to pay for."
    return warning("ANSWERS_REDONE", text, count=len(changes))
