"""Launches batch scripts for the chat, and keeps it told of the batches that run in the home."""

import os
import re
import shlex
import subprocess
import time
from collections.abc import Collection, Sequence
from functools import partial
from itertools import takewhile

from batchcode import codec
from batchcode.api.batches import StoredBatch
from batchcode.api.watching import batch_members, live_batches, recent_sessions
from batchcode.chat.messages import BatchesCounted, Item, Listed, Notice
from batchcode.chat.worker import Worker
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.settings.table import Settings
from batchcode.settings.tools import entries_of
from batchcode.store.batches import BatchFolder, is_batch_id
from batchcode.tasks.steering import Member

_RECENT, _POLL_SECONDS = 100, 0.4
_ORDER = {"running": 0, "failed": 1, "interrupted": 2, "queued": 3}


def script_words(typed: str, defaults: Sequence[str]) -> list[str]:
    """Returns the arguments of `batchcode script` for `FILE [--flag=…] [--] ARGS`."""
    try:
        path, *rest = shlex.split(typed)
    except ValueError as error:
        raise Failure(
            "INVALID_ARGUMENT", f"The words of /batch cannot be read: {error}.", "Correct them."
        ) from None
    flags = list(takewhile(lambda word: word.startswith("--") and word != "--", rest))
    named, args = {flag.partition("=")[0] for flag in flags}, rest[len(flags) :]
    flags += (flag for flag in defaults if flag.partition("=")[0] not in named)
    return ["script", path.removeprefix("@"), *flags, *(args if args[:1] == ["--"] else ["--", *args])]


class Batches:
    """Runs each script in a process of its own, as it may print or block, and its batch is to outlast the chat."""

    def __init__(self, home: Home, worker: Worker, program: Sequence[str]) -> None:
        """`program` is the command line that starts batchcode."""
        self._home, self._worker, self._program = home, worker, program
        self._launched: list[str] = []  # that have not been reported as ended
        self._members: dict[str, list[Member] | None] = {}  # by each batch seen; a list once it has ended
        self._recent: list[Member] = []
        self._counted, self._due = BatchesCounted(), 0.0

    def launch(self, typed: str, workdir: str, settings: Settings) -> None:
        """Passes on the session's profile, and those of its settings that keep an agent from things."""
        flags = ["--detach", f"--workdir={workdir}", f"--modelconf={settings.modelconf}"]
        flags.append(f"--websearch={settings.websearch or 'none'}")
        if settings.confirm:
            flags.append(f"--confirm={','.join(entries_of(settings.confirm))}")
        if settings.deny_read_paths:
            flags.append(f"--deny-read-paths={codec.compact(settings.deny_read_paths)}")
        self._worker.spawn(partial(self._run, script_words(typed, flags)))

    def _run(self, words: Sequence[str]) -> None:
        done = subprocess.run(
            [*self._program, *words],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env={**os.environ, "BATCHCODE_HOME": self._home.root},
            start_new_session=True,
            check=False,
        )
        printed, errors = (data.decode(errors="replace").strip() for data in (done.stdout, done.stderr))
        batch_id = printed if not done.returncode and is_batch_id(printed) else None
        if batch_id:
            label = BatchFolder(self._home, batch_id).name() or batch_id
            printed = f"The batch {label} is running. Ctrl+S lists its agents."
        errors = re.sub(r"(?m)^\[critical \d+, warning \d+\]\n?", "", errors)
        self._worker.post(Notice(f"{errors}\n{printed}".strip(), "error" if done.returncode else "notice"))
        if batch_id:
            self._worker.submit(partial(self._launched.append, batch_id))

    def open_list(self) -> None:
        self._recent, self._due = recent_sessions(self._home, _RECENT), 0
        self._members = dict.fromkeys(self._members)

    def poll(self, own_turns: Collection[str | None], is_listing: bool) -> None:
        if time.monotonic() < self._due:
            return
        self._due, live = time.monotonic() + _POLL_SECONDS, live_batches(self._home)
        self._members |= dict.fromkeys((*live, *self._launched))
        others = (StoredBatch(BatchFolder(self._home, each)) for each in live if each not in own_turns)
        figures = [progress for batch in others if (progress := next(batch.progress(), None))]
        counted = BatchesCounted(
            *(sum(getattr(each, key) for each in figures) for key in BatchesCounted._fields)
        )
        if counted != self._counted:
            self._worker.post(counted)
            self._counted = counted
        for batch_id in [each for each in self._launched if not BatchFolder(self._home, each).is_live()]:
            self._launched.remove(batch_id)
            self._report(batch_id)
        if is_listing:
            self._worker.post(Listed("sessions", list(map(Item._make, self._listed(live, own_turns)))))

    def _report(self, batch_id: str) -> None:
        outcome = StoredBatch(BatchFolder(self._home, batch_id)).recorded()
        counts = (
            ", ".join(f"{count} {status}" for status, count in sorted(outcome.counts.items())) or "no tasks"
        )
        command = f"batchcode batch show {shlex.quote(outcome.label)}"
        text = f"The batch {outcome.label} has ended: {counts}. `{command}` prints it."
        self._worker.post(Notice(text, "notice" if outcome.state == "completed" else "warning"))
        for problem in outcome.warnings:
            self._worker.post(Notice.of(problem))

    def _listed(self, live: Collection[str], own_turns: Collection[str | None]) -> list[Member]:
        """Returns the batches' sessions, those that need a look first, and then the recent ones."""
        members: dict[str, Member] = {}
        for batch_id in sorted(self._members, key=live.__contains__):  # a running batch has the last word
            own = self._members[batch_id]
            own = batch_members(self._home, batch_id) if own is None else own
            self._members[batch_id] = None if batch_id in live else own
            members.update((each.sessionid, each) for each in own)
        for each in self._recent:  # for the chat's own turn, the prompt says more than the ID of its batch
            if (member := members.get(each.sessionid)) and member.about in own_turns:
                members[each.sessionid] = member._replace(about=each.about)
        ordered = sorted(members.values(), key=lambda each: _ORDER.get(each.status, len(_ORDER)))
        return ordered + [each for each in self._recent if each.sessionid not in members]
