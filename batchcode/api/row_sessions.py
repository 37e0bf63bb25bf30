"""Reads a map's row by the reference BATCH/N, and makes it a real session for a task that continues it."""

import re

from batchcode.failure import Failure, warning
from batchcode.home import Home
from batchcode.runner import record
from batchcode.runner.record import Record
from batchcode.runner.rows.answers import Answers
from batchcode.runner.rows.stored import StoredRow, answers_of, stored_row
from batchcode.settings.merge import Resolver
from batchcode.store.batches import BatchFolder, find_batch
from batchcode.store.index import SessionRef
from batchcode.store.sessions import Store
from batchcode.tasks.stage import Stage
from batchcode.tasks.task import Task

_EARLIER = "Later replies are free text. Your first had to have this form: "


class RowFinder:
    """Finds rows, and reads the record of each batch once."""

    def __init__(self, home: Home) -> None:
        self._home, self._read = home, dict[str, tuple[BatchFolder, Record, Answers]]()

    def find(self, ref: str) -> StoredRow:
        name, _, number = ref.rpartition("/")
        if not re.fullmatch("[0-9]{1,12}", number):
            hint = "A session's name has no slash; a row of a map is BATCH/N, with N from 0."
            raise Failure("NOT_FOUND", f"There is no session {ref[:128]}.", hint)
        if name not in self._read:
            if not (known := record.load(folder := find_batch(self._home, name))).header.rows:
                hint = f"Each of its tasks has a session, which `batchcode batch show {name}` names."
                raise Failure("NOT_FOUND", f"The batch {name} was not made by `map`.", hint)
            self._read[name] = folder, known, answers_of(folder, known)
        return stored_row(*self._read[name], int(number))


def _conf_for(home: Home, row: StoredRow) -> dict[str, object]:
    """Returns the row's settings, with its labels or fields in the system prompt so that they can be talked of."""
    conf, resolver = row.change.apply({}), Resolver(home)
    if not row.hint:
        return conf
    own = resolver.describe(resolver.merge(conf)).settings.system_prompt
    return conf | {"system_prompt": "\n\n".join(filter(None, (own, _EARLIER + row.hint)))}


def _session_for(store: Store, row: StoredRow) -> SessionRef:
    if found := store.index.find(row.session_id):
        return found
    name = row.result.name.replace("/", "-")
    name = store.index.free_name() if name in store.index.names else name
    return store.add(SessionRef(name, row.session_id), _conf_for(store.home, row), row.history)


def with_sessions_for_rows(home: Home, stage: Stage, is_dry_run: bool) -> Stage:
    """Puts a session in place of each row that the tasks name. A dry run makes none, and starts the task anew."""
    refs = {ref for task in stage.tasks for ref in (task.session, task.fork_from) if ref and "/" in ref}
    finder, rows, warnings = RowFinder(home), dict[str, StoredRow](), list(stage.warnings)
    for ref in sorted(refs):
        try:
            rows[ref] = finder.find(ref)
        except Failure as failure:  # its task alone is refused, as for any session that is not there
            warnings.append(warning(failure.code, f"{failure.cause} {failure.next_step}"))
    if is_dry_run:
        index = Store(home).index
        ids = {ref: (found := index.find(row.session_id)) and found.id for ref, row in rows.items()}
    else:
        with Store.open(home) as store:
            ids = {ref: _session_for(store, row).id for ref, row in rows.items()}

    def resolved(task: Task) -> Task:
        if (ref := task.session or task.fork_from or "") not in rows:
            return task
        change = task.change if ids[ref] else rows[ref].change.then(task.change)
        return task._replace(
            session=task.session and ids[ref], fork_from=task.fork_from and ids[ref], change=change
        )

    return stage._replace(tasks=list(map(resolved, stage.tasks)), warnings=warnings)
