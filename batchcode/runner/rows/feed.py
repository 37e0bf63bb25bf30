"""Feeds the pool with a map's rows, reading only a little ahead of the workers."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from typing import Protocol

from batchcode import files
from batchcode.agent.run import Agent
from batchcode.failure import Failure
from batchcode.runner.pool.feed import Finished, Job
from batchcode.runner.pool.monitor import Monitor
from batchcode.runner.pool.workers import BACKLOG
from batchcode.runner.rows.index import WAITING
from batchcode.runner.rows.jobs import PackJob, RowJob, RowRuns, Written
from batchcode.runner.rows.row_file import can_be_packed, has_pieces
from batchcode.tasks.rows import Packer

_LINES_AT_ONCE = 200_000  # passed over, before a cancel is heeded


class WritingJob(Job, Protocol):
    """Stands for a job that writes its rows' lines itself."""

    keys: Sequence[int]
    written: Sequence[Written] | None


class RowFeed:
    """Gives out each waiting row once: alone, or with a packer only as part of a pack. It leaves those with pieces."""

    def __init__(self, runs: RowRuns, monitor: Monitor, packer: Packer | None) -> None:
        self._runs, self._index, self._monitor, self._packer = runs, runs.index, monitor, packer
        self._lines, self._is_exhausted = runs.index.due_lines(), False
        self._jobs: dict[int, WritingJob] = {}  # given out, and not yet saved
        self._taken: set[int] = set()  # the keys of those jobs, and of the pack that is being filled
        self._pack: list[tuple[int, bytes]] = []

    @property
    def is_done(self) -> bool:
        return not self._jobs and (self._is_exhausted or self._runs.has_stopped)

    def due(self, width: int) -> Iterator[WritingJob]:
        room = 2 * (width + BACKLOG // (self._packer.size if self._packer else 1))
        locations, passed = self._index.locations, 0
        if self._is_exhausted or self._runs.has_stopped or len(self._jobs) >= room:
            return
        for key, line in islice(self._lines, _LINES_AT_ONCE):
            passed += 1
            if locations[key] == WAITING and key not in self._taken and (job := self._job(key, line)):
                yield self._jobs.setdefault(job.position, job)
                if len(self._jobs) >= room:
                    return
        self._is_exhausted = passed < _LINES_AT_ONCE
        if self._is_exhausted and self._packer and len(self._pack) > 1:
            yield self._jobs.setdefault(self._pack[0][0], PackJob(self._runs, self._packer, self._pack))

    def _job(self, key: int, line: bytes) -> RowJob | PackJob | None:
        if has_pieces(line) or (self._packer and (key in self._index.alone or not can_be_packed(line))):
            return None
        self._taken.add(key)
        if not self._packer:
            return RowJob(self._runs, key, line)
        self._pack.append((key, line))
        if len(self._pack) < self._packer.size:
            return None
        full, self._pack = self._pack, []
        return PackJob(self._runs, self._packer, full)

    def save(self, waiting: Sequence[Finished]) -> Iterator[Finished]:
        written: list[Written] = []
        for finished in waiting:
            if (job := self._jobs.pop(finished.position)).written is None:  # its worker met an error of ours
                job.finish(finished.result)
            written += job.written or ()
            self._taken.difference_update(job.keys)
        try:
            artifacts = filter(os.path.isfile, (path for each in written for path in each.result.artifacts))
            files.sync([self._runs.log.path, *artifacts] if written else ())
        except OSError as error:
            written = [self._runs.unsaved(key, result, error) for key, _, result in written]
        for key, offset, result in written:
            self._index.add(key, offset, result)
            if result.has_ended:
                self._monitor.rows_ended(self._index.count_of(key), result)
        return iter(waiting)

    def waiting_in(self, session_ids: Collection[str]) -> Sequence[Job]:
        return ()  # rows have no sessions

    def unstarted(self, reason: Failure, running: Mapping[int, Agent]) -> Sequence[Finished]:
        return ()  # the line that ends the attempt speaks for them all

    def abandon(self, reason: Failure, running: Mapping[int, Agent]) -> None:
        """Leaves the rows waiting. A run that ends later has its line, which a resume finds."""
