"""Runs the turns of a messaging chat under the operator's policy, apart from every other chat.

Each turn is a named batch, so that a turn that was killed goes on where it was.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from batchcode.agent.prompt import IN_A_MESSENGER
from batchcode.api import steering
from batchcode.api.batches import StoredBatch
from batchcode.api.handle import Handle
from batchcode.api.policy import OperatorPolicy
from batchcode.api.remote import RemoteAccess
from batchcode.api.resuming import resumption
from batchcode.api.sessions import drop_record
from batchcode.context.compile import SENT
from batchcode.context.history import Turn
from batchcode.context.steps import steps_of
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.settings.profiles import Change
from batchcode.settings.table import Settings
from batchcode.store.batches import BatchFolder, batch_id_for
from batchcode.store.sessions import Session, Store
from batchcode.tasks.attachment import Attachment
from batchcode.tasks.options import Options
from batchcode.tasks.parse import TaskParser
from batchcode.tasks.result import Outcome
from batchcode.tasks.stage import Stage
from batchcode.tasks.task import Task

_OPTIONS = Options(parallel=1, stream_text=True, can_confirm=True)


class Exchanges(NamedTuple):
    """Holds what has happened in a session's last run beside its input and its answer."""

    read_ids: frozenset[str] = frozenset()  # of the messages that steered it
    replies: Sequence[tuple[int, str]] = ()  # by msg ID: those that were whole when such a message came


class _Guard(NamedTuple):
    """Checks a turn as the policy does, but for its record, which only this module writes."""

    policy: OperatorPolicy

    def check_stored(self, store: Store, folder: BatchFolder, tasks: Sequence[Task]) -> None:
        for ref in filter(None, (store.index.find(task.label or "") for task in tasks)):
            self.policy.check_session(store, ref)

    def check_resolved(self, names: Mapping[Settings, str]) -> None:
        self.policy.check_resolved(names)


def record_of(home: Home, batch_name: str) -> BatchFolder:
    return BatchFolder(home, batch_id_for(batch_name))


def forget_turn(home: Home, batch_name: str) -> None:
    """Removes an ended turn's record, as its session has all of it."""
    if (folder := record_of(home, batch_name)).exists():
        drop_record(folder)


class RemoteChat:
    """Holds one chat's policy as the profiles now stand. A message gives a text and files, and never a setting."""

    def __init__(self, access: RemoteAccess, chat_key: str) -> None:
        self._access, granted = access, access.policy().settings
        own: dict[str, object] = {"deny_read_paths": [*granted.deny_read_paths, "./sub_workspace"]}
        if granted.memory:
            own["memory"] = f"{granted.memory[:80]}.{chat_key}"
        if granted.system_prompt is None:
            own["system_prompt"] = IN_A_MESSENGER
        self._policy = access.policy(Change(own))
        self.model = granted.model

    def may_continue(self, session: str) -> bool:
        """Says no for a session that has had more than the operator now grants, as its history may show that."""
        with Store.open(self._access.home) as store:
            try:
                if ref := store.index.find(session):
                    self._policy.check_session(store, ref)
            except Failure as failure:
                if failure.code != "POLICY_DENIED":
                    raise
                return False
        return True

    def admit(self, batch_name: str, session: str, text: str, files: Sequence[Attachment]) -> Handle[Outcome]:
        """Admits a new turn, in a session that is made if need be."""
        with Store.open(self._access.home) as store:
            ref = store.index.find(session)
            stored = tuple(Session(store, ref).conf()) if ref else ()
        by_place = {str(place): each for place, each in enumerate(files)}
        parser = TaskParser(Change({}, stored).then(self._policy.change), by_place.__getitem__)
        task = parser.task({"content": text, "attach": list(by_place), "session" if ref else "name": session})
        return self._access.admit_stage(
            Stage([task], guard=_Guard(self._policy)), _OPTIONS.replace(name=batch_name)
        )

    def resume(self, batch_name: str) -> Handle[Outcome]:
        batch = StoredBatch(record_of(self._access.home, batch_name))
        (stage,), options, _ = resumption(batch, _OPTIONS, self._policy.change)
        return self._access.admit_stage(stage._replace(guard=_Guard(self._policy)), options)


def steer(home: Home, session: str, message_id: str, text: str) -> bool:
    """Offers the session's run a message, and returns False if that is too late. It may be offered again."""
    try:
        steering.send(home, session, text, message_id=message_id)
    except Failure:
        return False
    return True


def take_back(home: Home, session: str, message_ids: Collection[str]) -> None:
    """Withdraws those of these messages that no run has read."""
    if ref := Store(home).index.find(session):
        steering.withdraw(home, ref.id, message_ids)


def exchanges_in(home: Home, session: str) -> Exchanges:
    store = Store(home)
    if not (ref := store.index.find(session)):
        return Exchanges()
    turns = list(Session(store, ref).stored().history.turns())
    inputs = (at for at in reversed(range(len(turns))) if _kinds(turns[at]) == {"input"})
    own = turns[next(inputs, 0) :]
    read = (turn.msg.extra.get("native", {}).get(SENT) for turn in own)
    return Exchanges(frozenset(filter(None, read)), list(_overtaken_replies(own)))


def _kinds(turn: Turn) -> set[str]:
    return {step.kind for step in steps_of(turn)} - {"reasoning"}


def _overtaken_replies(turns: Sequence[Turn]) -> Iterator[tuple[int, str]]:
    for turn, following in pairwise(turns):
        if turn.msg.complete and (_kinds(turn), _kinds(following)) == ({"text"}, {"message"}):
            yield turn.msg.id, "".join(step.text for step in steps_of(turn) if step.kind == "text")
