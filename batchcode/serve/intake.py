"""A client's tasks, taken in under the operator's policy."""

from __future__ import annotations

from collections.abc import Sequence

from batchcode import codec
from batchcode.bulk.decoding import decode
from batchcode.failure import Failure
from batchcode.runner.intake import MAX_TASK_BYTES, Intake, check_count, too_large
from batchcode.runner.task import Task
from batchcode.serve.policy import Policy, denied
from batchcode.tools.path_policy import open_regular
from batchcode.tools.refusal import Refusal


class ClientIntake(Intake):
    def __init__(self, policy: Policy) -> None:
        super().__init__(policy.change)
        self._policy = policy

    def tasks(self, records: Sequence[object]) -> list[Task]:
        check_count(len(records))
        return [self.task(record, f"Task {number}") for number, record in enumerate(records, 1)]

    def _task(self, record: object) -> Task:
        return super()._task(self._policy.confined(record) if isinstance(record, dict) else record)

    def _attachment(self, path: str) -> str:
        """Read as the agent's own read_file would, and labelled with the real path."""
        if path not in self._attachments:
            about = f"The attachment {codec.shorten(path, 500)}"
            try:
                real = self._policy.paths.readable(path)
                with open(open_regular(real), "rb") as file:
                    data = file.read(MAX_TASK_BYTES + 1)
            except Refusal as refusal:
                cause = f"attach is refused: {codec.shorten(refusal.message, 2000)}"
                raise denied("attach", cause, "Put the text in content instead.") from None
            except OSError as error:
                cause = f"{about} cannot be read: {error.strerror}."
                raise Failure("LOCAL_OPERATION_FAILED", cause, "Check its path.") from None
            if len(data) > MAX_TASK_BYTES:
                raise too_large(about, "16 MiB")
            text = f"<file path={codec.compact(real)}>\n{decode(data, about)}\n</file>\n\n"
            self._attachments[path] = codec.well_formed(text)
        return self._attachments[path]
