"""Reads and writes the files of a batch's record: its plan, its results and its one lock."""

import os
import re
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from batchcode import codec, files
from batchcode.failure import Failure, did_you_mean
from batchcode.home import Home
from batchcode.store.index import check_name

PLAN, RESULTS, STATUS, CANCEL = "plan.jsonl", "results.jsonl", "status.json", "cancel"
SUMMARY, _ROWS, _ANSWERS, _CANCELS = "summary.json", "rows.", "answers.", "cancel."
SUBMISSION = "submission."
Line = dict[str, Any]


def is_batch_id(text: str) -> bool:
    return bool(re.fullmatch(r"b_[0-9a-f]{16}", text))


def is_child_id(text: str) -> bool:
    """Says whether this is the ID of a batch that an agent has delegated."""
    return bool(re.fullmatch(r"c_[0-9a-f]{16}", text))


def batch_id_for(name: str | None) -> str:
    """Returns a batch's ID. A name determines it, so no index of names is needed."""
    return "b_" + (codec.digest(codec.utf8(name))[:16] if name else os.urandom(8).hex())


def scheduled_name(job: str, time: str) -> str:
    """Returns a new name for the batch of a job's run. `time` is such as 20260131-090000."""
    return f"{job}.{time}.{os.urandom(3).hex()}"


def turn_name(key: str) -> str:
    """Returns the name of the batch that answers a chat's message. `key` is 32 hex digits."""
    return f"chat-{key}"


def is_unattended(name: str | None) -> bool:
    """Says whether this is one of the two kinds of name above, which no caller has chosen."""
    return bool(re.fullmatch(r"[\w-]+\.\d{8}-\d{6}\.[0-9a-f]{6}|chat-[0-9a-f]{32}", name or ""))


def rows_name(digest: str) -> str:
    return f"{_ROWS}{digest}.jsonl"


def answers_name(question: str) -> str:
    return f"{_ANSWERS}{question}.jsonl"


def question_in(name: str) -> str:
    """Returns the question of a file of answers. A redo's has more after it."""
    return name.removeprefix(_ANSWERS).partition(".")[0]


def check_batch_name(name: str) -> str:
    try:
        if isinstance(name, str) and name != "last" and len(name) <= 100 and not is_batch_id(name):
            return check_name(name)
    except Failure:
        pass
    hint = "Use 1 to 100 characters with no slash, outer space or leading '-', and neither `last` nor an ID."
    raise Failure("INVALID_NAME", f"{codec.shorten(ascii(name), 120)} cannot name a batch.", hint)


class BatchFolder(NamedTuple):
    """Gives access to the files and the lock of one batch's record."""

    home: Home
    id: str

    def path(self, name: str = "") -> str:
        return f"{self.home.root}/state/batches/{self.id}/{name}"

    def exists(self) -> bool:
        return os.path.lexists(self.path(PLAN))

    def is_live(self) -> bool:
        return files.is_locked(self.path("lock"))

    def acquire(self) -> int | None:
        """Takes the batch's lock. Call it under the index lock, once is_live() has said no."""
        cancels = (name for name in files.list_folder(self.path()) if name.startswith(CANCEL))
        for stale in (*cancels, STATUS, *(() if self.exists() else self._answer_files())):
            files.remove(self.path(stale))
        descriptor = files.lock(self.path("lock"))
        os.utime(self.path("lock"))
        return descriptor

    def cancel_path(self, session_id: str) -> str:
        """Returns the path of the file that asks the runner to stop one session's tasks."""
        return self.path(_CANCELS + session_id)

    def sessions_to_cancel(self) -> list[str]:
        names = files.list_folder(self.path())
        return [name.removeprefix(_CANCELS) for name in names if name.startswith(_CANCELS)]

    def _answer_files(self) -> list[str]:
        return [RESULTS, *(name for name in files.list_folder(self.path()) if name.startswith(_ANSWERS))]

    def answers_to(self, question: str) -> list[str]:
        names = (name for name in self._answer_files()[1:] if name.endswith(".jsonl"))
        return [self.path(name) for name in names if question_in(name) == question]

    def submission_names(self) -> list[str]:
        """Returns the files that stand for jobs at a provider's batch API."""
        names = files.list_folder(self.path())
        return [name for name in names if name.startswith(SUBMISSION) and name.endswith(".json")]

    def remove_rows(self, but: Collection[str]) -> None:
        for name in files.list_folder(self.path()):
            if name.startswith(_ROWS) and name not in but:
                files.remove(self.path(name))

    def last_start(self) -> float:
        return files.modified(self.path("lock")) or files.modified(self.path(PLAN))

    def read_results(self) -> list[Line]:
        """Gives an empty line for each damaged one, as the sessions hold the same."""
        return list(map(_parsed, files.whole_lines(files.read(self.path(RESULTS)))))

    def read_plan(self) -> list[Line]:
        lines = list(map(_parsed, files.whole_lines(files.read(self.path(PLAN)))))
        if not all(lines):
            raise self.damaged(f"line {lines.index({}) + 1} of {PLAN}")
        return lines

    def first_line(self) -> Line:
        """Returns the plan's header, which is empty if it is damaged."""
        with open(self.path(PLAN), "rb") as plan:
            return _parsed(plan.readline())

    def name(self) -> str | None:
        return str(self.first_line().get("name") or "") or None

    def damaged(self, part: str) -> Failure:
        if self._answer_files() != [RESULTS]:
            hint = "Repeat the map command with another --batch, which takes its answers from this one."
            return Failure("BATCH_CORRUPT", f"The batch record {self.path()} is damaged at {part}.", hint)
        answers = len({line.get("key") for line in self.read_results() if "answer" in line})
        removal = f"After `batchcode batch del {self.id}`, a repeat pays again for its {answers} answers."
        hint = f"Mend or restore it; its sessions and {RESULTS} hold the answers. {removal}"
        return Failure("BATCH_CORRUPT", f"The batch record {self.path()} is damaged at {part}.", hint)

    def busy(self, label: str) -> Failure:
        hint = f"`batchcode batch wait {label}` waits for it; `batch cancel` stops it."
        return Failure("BUSY", f"The batch {label} is running.", hint)

    def content(self, name: str, lines: Iterable[Line]) -> tuple[str, bytes]:
        return self.path(name), b"".join(map(codec.encode_line, lines))

    def append_results(self, results: Iterable[Line]) -> str:
        """Returns the file's path, for the caller to sync with the rest of its group."""
        path, data = self.content(RESULTS, results)
        with files.locked(self.home.lock("batches")):
            files.append_lines(path, data)
        return path

    def remove(self) -> None:
        """Removes the record. Call it under the index lock."""
        for name in self._answer_files():  # first, while a repeat can still find the record
            files.remove(self.path(name))
        files.remove(self.path(PLAN))  # from here on it does not exist, whatever is left
        files.remove_tree(self.path().rstrip("/"))


def _parsed(line: bytes) -> Line:
    try:
        return {**codec.parse_tolerantly(line)}
    except (ValueError, TypeError):
        return {}


def all_batches(home: Home) -> list[BatchFolder]:
    """Returns the home's batches, oldest first."""
    names = files.list_folder(home.path("state", "batches"))
    folders = (BatchFolder(home, name) for name in names if is_batch_id(name) or is_child_id(name))
    return sorted(filter(BatchFolder.exists, folders), key=BatchFolder.last_start)


def callers_batches(home: Home) -> list[BatchFolder]:
    """Returns those that no agent has delegated."""
    return [folder for folder in all_batches(home) if is_batch_id(folder.id)]


def find_batch(home: Home, ref: str) -> BatchFolder:
    """Finds a batch by its name, its ID or `last`."""
    folder = BatchFolder(home, ref if is_batch_id(ref) else batch_id_for(ref))
    if folder.exists() or (is_child_id(ref) and (folder := BatchFolder(home, ref)).exists()):
        return folder
    batches = callers_batches(home)
    if ref == "last" and batches:
        return next((each for each in reversed(batches) if not is_unattended(each.name())), batches[-1])
    near = did_you_mean(ref, filter(None, map(BatchFolder.name, batches[-2000:])))
    hint = f"{near}`batchcode batch list` shows them." if batches else f"The home {home.root} has no batches."
    raise Failure("NOT_FOUND", f"There is no batch {codec.shorten(ref, 128)}.", hint)


def idle_before(home: Home, cutoff: float) -> list[BatchFolder]:
    old = (each for each in all_batches(home) if each.last_start() <= cutoff)
    quiet = (each for each in old if files.modified(each.path(RESULTS)) <= cutoff)
    return [each for each in quiet if not (each.is_live() or each.submission_names())]
