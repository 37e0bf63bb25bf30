"""Runs the turns of a messaging chat under the operator's policy, apart from every other chat.

Each turn is a named batch, so that a turn that was killed goes on where it was.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple
from urllib.parse import urlsplit

from batchcode import codec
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
from batchcode.runner import record
from batchcode.runner.plan.resume import is_last
from batchcode.settings.mcp_servers import servers_in
from batchcode.settings.merge import Resolver
from batchcode.settings.profiles import Change
from batchcode.settings.table import Settings
from batchcode.store.audit import Audit
from batchcode.store.batches import BatchFolder, turn_name
from batchcode.store.sessions import Session, Store
from batchcode.tasks.attachment import Attachment
from batchcode.tasks.options import Options
from batchcode.tasks.parse import TaskParser
from batchcode.tasks.result import Outcome, Result
from batchcode.tasks.stage import Stage
from batchcode.tasks.task import Erased, Task

_OPTIONS = Options(parallel=1, stream_text=True, can_confirm=True)
# With the model's host and the MCP servers, these decide what can get into a history, and who is sent it.
_REACH = ("model", "workdir", "read_roots", "write_roots", "deny_read_paths", "tools", "memory")


class Exchanges(NamedTuple):
    """Holds what has happened in a turn's run beside its input and its answer."""

    read_ids: frozenset[str] = frozenset()  # of the messages that steered it
    replies: Sequence[tuple[int, str]] = ()  # by msg ID: those that were whole when such a message came


class _Run(NamedTuple):
    """Holds what a turn's record says of its one run."""

    session: Session | None  # unless that was deleted
    id: str
    is_erased: bool

    def audit(self) -> Audit | None:
        return self.session.audit(self.id) if self.session else None


class TurnRecord(NamedTuple):
    """Gives access to the batch of the turn that has this key, whether or not it has begun."""

    home: Home
    key: str

    @property
    def batch(self) -> StoredBatch:
        return StoredBatch.named(self.home, turn_name(self.key))

    @property
    def has_begun(self) -> bool:
        return self.batch.folder.exists()

    def result(self) -> Result | None:
        """Returns that of a turn which has come to its own end. A resume would pay again for one that failed."""
        results = self.batch.unscored().results if self.has_begun else ()
        result = next((it for it in results if it.has_had_its_turn or not self.batch.was_cut_short), None)
        if result and result.sessionid:
            with Store.open(self.home) as store:
                if ref := store.index.find(result.sessionid):
                    store.look(ref)  # which folds the journal that a kill may have left
        return result

    def forget(self) -> None:
        """Removes the record, as the session has all of it."""
        if self.has_begun:
            drop_record(self.batch.folder)

    def _run(self) -> _Run | None:
        if not (entries := record.load(self.batch.folder).entries):
            return None
        store, entry = Store(self.home), entries[0]
        session = Session(store, ref) if (ref := store.index.find(entry.sessionid or "")) else None
        return _Run(session, entry.run_id, isinstance(entry.task.action, Erased))

    def has_run(self) -> bool:
        """Says whether its agent has begun, so that starting anew might do something twice."""
        return bool((run := self._run()) and (run.audit() or run.is_erased))

    def is_intact(self) -> bool:
        """Says whether its session is as its run has left it, and not deleted, edited or compacted."""
        run = self._run()
        return bool(run and run.session and (audit := run.audit()) and is_last(audit, *run.session.stored()))

    def take_back(self, message_ids: Collection[str]) -> None:
        """Withdraws those of these steering messages that it has not read."""
        if (run := self._run()) and run.session:
            steering.withdraw(self.home, run.session.ref.id, message_ids)

    def exchanges(self) -> Exchanges:
        run = self._run()
        if not (run and run.session and (audit := run.audit()) and (first := audit.input_msg_id)):
            return Exchanges()
        history = run.session.stored().history
        turns = [history.turn(msg) for msg in history.msgs if msg.id > first]
        read = (turn.msg.extra.get("native", {}).get(SENT) for turn in turns)
        return Exchanges(frozenset(filter(None, read)), list(_overtaken_replies(turns)))


def _kinds(turn: Turn) -> set[str]:
    return {step.kind for step in steps_of(turn)} - {"reasoning"}


def _overtaken_replies(turns: Sequence[Turn]) -> Iterator[tuple[int, str]]:
    for turn, following in pairwise(turns):
        if turn.msg.complete and (_kinds(turn), _kinds(following)) == ({"text"}, {"message"}):
            yield turn.msg.id, "".join(step.text for step in steps_of(turn) if step.kind == "text")


def steer(home: Home, session: str, message_id: str, text: str) -> bool:
    """Offers the session's run a message, and returns False if that is too late. It may be offered again."""
    try:
        steering.send(home, session, text, message_id=message_id)
    except Failure:
        return False
    return True


class _Guard(NamedTuple):
    """Checks the settings that a turn would run with. Its session is checked by `may_continue`."""

    policy: OperatorPolicy

    def check_stored(self, store: Store, folder: BatchFolder, tasks: Sequence[Task]) -> None:
        """Passes, as only this module writes a turn's record."""

    def check_resolved(self, names: Mapping[Settings, str]) -> None:
        self.policy.check_resolved(names)


def _reach_of(settings: Settings) -> str:
    values = [urlsplit(settings.url).hostname, *(getattr(settings, name) for name in _REACH)]
    return codec.digest(codec.encode([*values, sorted(servers_in(settings.mcp_servers))]))[:16]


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
        self.reach = _reach_of(self._policy.settings)  # a hash of the model, the folders and the tools

    def _conf(self, session: str) -> Mapping[str, object] | None:
        with Store.open(self._access.home) as store:
            return Session(store, ref).conf() if (ref := store.index.find(session)) else None

    def may_continue(self, session: str, reach: str) -> bool:
        """Says no if the session began with another `reach`, or was given one since, as its history may show that."""
        if reach != self.reach:
            return False
        conf = self._conf(session)
        return conf is None or _reach_of(Resolver(self._access.home).merge(conf)) == reach

    def admit(
        self, turn: TurnRecord, session: str, text: str, files: Sequence[Attachment]
    ) -> Handle[Outcome]:
        """Admits a new turn, in a session that is made if need be."""
        by_place, conf = {str(place): each for place, each in enumerate(files)}, self._conf(session)
        asked = {"content": text, "attach": list(by_place), "name" if conf is None else "session": session}
        task = TaskParser(Change(), by_place.__getitem__).task(asked)
        return self._admit(task, conf, _OPTIONS.replace(name=turn_name(turn.key)))

    def resume(self, turn: TurnRecord, session: str) -> Handle[Outcome]:
        (stage,), options, _ = resumption(turn.batch, _OPTIONS, Change())
        return self._admit(stage.tasks[0], self._conf(session), options)

    def _admit(self, task: Task, conf: Mapping[str, object] | None, options: Options) -> Handle[Outcome]:
        """Leaves the session just the operator's present settings."""
        task = task._replace(change=Change({}, tuple(conf or ())).then(self._policy.change))
        return self._access.admit_stage(Stage([task], guard=_Guard(self._policy)), options)
