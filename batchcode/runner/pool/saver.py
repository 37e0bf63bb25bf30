"""Makes finished tasks durable, many at a time: a sync for each would cost more than the rest of the task."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from batchcode import files
from batchcode.deadline import Cancellation
from batchcode.failure import Failure, as_failure
from batchcode.runner.plan.planner import Plan
from batchcode.runner.plan.states import PlannedTask
from batchcode.runner.pool.feed import Finished
from batchcode.runner.record import result_line
from batchcode.store.batches import BatchFolder
from batchcode.store.claims import Claim, Snapshots, first_conf
from batchcode.store.folder import Content
from batchcode.store.journal import save_failed

_GROUP_BYTES = 16 << 20
_UNSTARTED_FOLDERS = 256  # further sessions that never ran stay seeds until something writes to them
_FOLDS_AFTER_CANCEL = 128  # further journals are synced as they are, to end within a second


class _Pending(NamedTuple):
    finished: Finished
    contents: list[Content]  # its session's files, unless those are left as they are


def _unsaved(finished: Finished, error: Exception) -> Finished:
    """Marks a result as failed. Its answer is still printed, but not as completed."""
    failure = save_failed(error) if isinstance(error, OSError) else as_failure(error)
    return finished if finished.result.error else finished._replace(result=finished.result.failed(failure))


def _sessions_of(task: PlannedTask) -> list[str]:
    return [key for key in (task.claimed.folder.id, task.claimed.source_id) if key] if task.claimed else []


class Saver:
    """Writes one stage's sessions and results, and frees each session once the stage is done with it."""

    def __init__(self, plan: Plan, claim: Claim, snapshots: Snapshots, cancellation: Cancellation) -> None:
        self._plan, self._claim, self._snapshots, self._cancellation = plan, claim, snapshots, cancellation
        self._record = BatchFolder(claim.home, claim.batch_id)
        self._users = Counter(key for task in plan.tasks for key in _sessions_of(task))
        self._seeds = {task.claimed.folder.id for task in plan.tasks if task.claimed and task.claimed.seed}
        self._unstarted, self._late_folds = _UNSTARTED_FOLDERS, _FOLDS_AFTER_CANCEL

    def save(self, waiting: Sequence[Finished]) -> Iterator[Finished]:
        """Yields each once it is durable. One that could not be saved comes back failed, with its answer."""
        group, size = list[_Pending](), 0
        for finished in waiting:
            try:
                group.append(_Pending(finished, self._contents(finished)))
            except Exception as error:
                group.append(_Pending(_unsaved(finished, error), []))
            size += sum(len(data) for _, data in group[-1].contents)
            if size > _GROUP_BYTES or finished is waiting[-1]:
                written = self._write_sessions(group)
                recorded = self._record_results([each.finished for each in written])
                self._release(written)
                yield from recorded
                group, size = [], 0

    def _contents(self, finished: Finished) -> list[Content]:
        self._late_folds -= self._cancellation.reason is not None
        if recorder := finished.recorder:
            return recorder.folded() if self._late_folds >= 0 or not recorder.has_whole_journal else []
        self._unstarted -= 1
        session = self._plan.tasks[finished.position].claimed
        if session and session.seed and min(self._unstarted, self._late_folds) >= 0:
            folder, seed = session.folder, session.seed
            if not folder.is_written():
                return [*first_conf(folder, seed), *folder.contents(self._snapshots.stored(folder.id, seed))]
        return []

    def _write_sessions(self, group: list[_Pending]) -> list[_Pending]:
        contents = [content for each in group for content in each.contents]
        others, folded = list[str](), list[str]()
        try:
            for (_, result, recorder, note_paths), own in group:
                if recorder:
                    others += (*filter(os.path.isfile, result.artifacts), *note_paths)
                    others += () if own else (recorder.folder.journal, recorder.folder.path)
                    folded += [recorder.folder.journal] if own else ()
            parent = [self._record.home.path("session")] if contents or others else []
            files.replace_all(contents, also_sync=[*parent, *others])
            for journal in folded:
                files.remove(journal)
        except Exception as error:
            if len(group) == 1:
                return [_Pending(_unsaved(group[0].finished, error), [])]
            return [each for one in group for each in self._write_sessions([one])]
        return group

    def _record_results(self, group: list[Finished]) -> list[Finished]:
        tasks, attempt = self._plan.tasks, self._plan.header.attempt
        try:
            lines = (result_line(tasks[each.position].key, attempt, each.result) for each in group)
            files.sync([self._record.append_results(lines), self._record.path()])
        except Exception as error:
            return [_unsaved(each, error) for each in group]
        return group

    def _release(self, group: list[_Pending]) -> None:
        done_with: list[str] = []
        for finished, contents in group:
            sessions = _sessions_of(self._plan.tasks[finished.position])
            self._seeds.difference_update(sessions[:1] if contents else ())
            self._users.subtract(sessions)
            done_with += (key for key in sessions if not self._users[key] and key not in self._seeds)
        with suppress(OSError, Failure):  # then they stay BUSY until the batch ends
            self._claim.release(done_with)
