"""What a caller asks for. Every way in builds these."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from batchcode import codec
from batchcode.context.edits import Target
from batchcode.settings.profiles import Change
from batchcode.settings.table import Settings


class Prompt(NamedTuple):
    content: str
    attachments: tuple[str, ...] = ()  # each a file's text in its wrapper

    @property
    def text(self) -> str:
        return "".join((*self.attachments, self.content))


class Rerun(NamedTuple):
    evt_id: int | None = None
    msg_id: int | None = None
    content: str | None = None  # new text for the evt

    @property
    def target(self) -> Target:
        return Target(self.evt_id, self.msg_id)


class Resume(NamedTuple):
    """Go on with the session's last run."""


Action = Prompt | Rerun | Resume
_ACTIONS: dict[str, Any] = {"Prompt": Prompt, "Rerun": Rerun, "Resume": Resume}


class Task(NamedTuple):
    action: Action
    session: str | None = None  # an existing session, or one that an earlier task of the batch names
    name: str | None = None  # for a new session, or to rename `session`
    fork_from: str | None = None
    change: Change = Change()
    needs: tuple[str, ...] = ()  # the labels of tasks that must complete first

    @property
    def label(self) -> str | None:
        return self.name or self.session

    def asked(self) -> dict[str, Any]:
        """What the task asks, settings apart, as JSON."""
        fields = {key: value for key, value in self._asdict().items() if value and key != "change"}
        return {**fields, "action": {"kind": type(self.action).__name__, **self.action._asdict()}}

    def key(self, model: str, needed_keys: list[str]) -> str:
        """The same for the same question to the same model, wherever it stands in a batch."""
        return codec.digest(codec.encode([self.asked(), model, needed_keys]))[:24]

    def to_json(self) -> dict[str, Any]:
        """Without secrets."""
        return {**self.asked(), "change": [Settings.without_secrets(self.change.values), self.change.unset]}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Task:
        action, (values, unset) = _with_tuples(record["action"]), record["change"]
        typed = {"action": _ACTIONS[action.pop("kind")](**action), "change": Change(values, tuple(unset))}
        return cls(**_with_tuples(record) | typed)


def _with_tuples(record: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in record.items()}
