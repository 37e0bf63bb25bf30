"""A task is what a caller asks of one agent. Every way in builds these."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from batchcode import codec
from batchcode.context.attachments import ATTACHMENTS
from batchcode.context.edits import Target
from batchcode.context.history import EMPTY, USER, Block
from batchcode.failure import Diagnostic, Failure
from batchcode.settings.profiles import Change
from batchcode.tasks.attachment import Attachment, fingerprint, first_failure


class Prompt(NamedTuple):
    """Gives the agent a new input."""

    content: str
    attachments: tuple[Attachment, ...] = ()
    ahead: int | None = None  # how many of the attachments go ahead of the content, if not all

    @property
    def text(self) -> str:
        """Returns the input as a history keeps it, without what its blobs hold."""
        return str(self.block().value)

    def block(self, opening: str = "") -> Block:
        if not self.attachments:
            return Block(USER, opening + self.content)
        text, references, ahead = opening, [], len(self.attachments) if self.ahead is None else self.ahead
        for position, each in enumerate(self.attachments):
            text += f"{self.content}\n\n" * (position == ahead)
            references += [each.blob.reference(each.path, len(text) + each.content_end)] if each.blob else []
            text += each.markup
        text = text + self.content if ahead == len(self.attachments) else text.rstrip()
        return Block(USER, text, {ATTACHMENTS: references} if references else EMPTY)

    @property
    def failure(self) -> Failure | None:
        """Returns why one of its files could not be read, if one could not."""
        return first_failure(self.attachments)

    def warnings(self) -> list[Diagnostic]:
        return [note for each in self.attachments for note in each.warnings()]


class Rerun(NamedTuple):
    """Discards all that follows an earlier input, and runs that input again."""

    evt_id: int | None = None
    msg_id: int | None = None
    content: str | None = None  # new text for the evt

    @property
    def target(self) -> Target:
        return Target(self.evt_id, self.msg_id)


class Resume(NamedTuple):
    """Goes on with the session's last run."""


class Chore(NamedTuple):
    """Acts on a session without asking its agent anything."""

    job: str  # setup (only saves its settings), clear or compact


class Erased(NamedTuple):
    """Stands in a batch's record for a task whose text is not kept there."""

    key: str


Action = Prompt | Rerun | Resume | Chore | Erased
_ACTIONS: dict[str, Any] = {kind.__name__: kind for kind in (Prompt, Rerun, Resume, Chore, Erased)}


class Origin(NamedTuple):
    """Says where in the caller's input a task came from. It is no part of what the task asks."""

    position: int  # in the whole input, also when this call has only a shard of it
    row: Mapping[str, Any] | None = None
    readable: str | None = None  # the file or folder that it was made for


PARTIAL, REDUCE = "partial", "reduce"  # the roles of tasks that a reduce derives from others' answers


class Task(NamedTuple):
    """Holds an action, the session that it acts on, and the settings that it runs with."""

    action: Action
    session: str | None = None  # an existing session, or one that an earlier task of the batch names
    name: str | None = None  # for a new session, or to rename `session`
    fork_from: str | None = None
    change: Change = Change()
    needs: tuple[str, ...] = ()  # the labels of tasks that must complete first
    answer_schema: str | None = None  # as JSON text
    origin: Origin | None = None
    role: str = ""
    replaces: bool = False  # a session that has its `name` already is deleted
    follows: str = ""  # stands for what earlier stages did to its session; if that changes, it is asked anew
    alias: str | None = None  # what the caller calls it, if `name` is one that we made up

    @property
    def label(self) -> str | None:
        return self.name or self.session

    @property
    def is_listed(self) -> bool:
        """Says whether `session list` shows the session that it makes."""
        is_of_a_row = self.origin and self.origin.row is not None
        return bool(self.name and not self.alias) or not (self.role or is_of_a_row)

    def shows(self, status: str) -> bool:
        """Says whether the caller gets its result: a chore matters only if it went wrong."""
        matters = not isinstance(self.action, Chore) or status in ("failed", "interrupted")
        return matters and self.role != PARTIAL

    @property
    def attachments(self) -> tuple[Attachment, ...]:
        return self.action.attachments if isinstance(self.action, Prompt) else ()

    @property
    def unreadable(self) -> Failure | None:
        return self.action.failure if isinstance(self.action, Prompt) else None

    def asked(self) -> dict[str, Any]:
        """Returns what the task asks, as JSON. A hash stands for each attachment, and for the schema."""
        action = {"kind": type(self.action).__name__, **self.action._asdict()}
        if isinstance(self.action, Prompt):
            del action["ahead"]  # only a map's rows have it, and they are not stored as tasks
            action["attachments"] = [each.key for each in self.attachments]
        fields = {key: getattr(self, key) for key in ("session", "name", "fork_from", "needs", "follows")}
        fields["answer_schema"] = self.answer_schema and fingerprint(self.answer_schema)
        return {"action": action, **{key: value for key, value in fields.items() if value}}

    def shared(self) -> dict[str, Any]:
        """Returns what the hashes in `asked` stand for, as JSON."""
        schema = {fingerprint(self.answer_schema): {"text": self.answer_schema}} if self.answer_schema else {}
        return {**{each.key: each.to_json() for each in self.attachments}, **schema}

    def key(self, model: str, needed_keys: list[str]) -> str:
        """Returns a hash that is the same for the same question to the same model, wherever it stands."""
        subject = self.origin and self.origin.readable and self.origin.row
        return codec.digest(codec.encode([self.asked(), model, needed_keys, subject or None]))[:24]

    def erased(self, key: str) -> "Task":
        origin = self.origin and Origin(self.origin.position, None if self.origin.row is None else {})
        return self._replace(action=Erased(key), change=Change(), origin=origin)

    def to_json(self) -> dict[str, Any]:
        """Returns the stored form, which holds no secret."""
        change = self.change.to_json()
        rest = {"change": change if any(change) else None}
        rest |= {key: getattr(self, key) for key in ("origin", "role", "alias", "replaces")}
        return self.asked() | {key: value for key, value in rest.items() if value}

    @classmethod
    def from_json(cls, record: Mapping[str, Any], shared: Mapping[str, Any]) -> "Task":
        action = dict(record["action"])
        if "attachments" in action:
            stored = (shared[key] for key in action["attachments"])
            action["attachments"] = tuple(map(Attachment.from_json, stored))
        typed = {
            "action": _ACTIONS[action.pop("kind")](**action),
            "change": Change.from_json(record.get("change", ({}, ()))),
            "needs": tuple(record.get("needs", ())),
            "answer_schema": shared[record["answer_schema"]]["text"] if "answer_schema" in record else None,
            "origin": Origin(*record["origin"]) if "origin" in record else None,
        }
        return cls(**{**record, **typed})
