"""Carries out the effects that the chat's model asks for."""

from collections.abc import Callable, Sequence
from functools import partial

from batchcode.api.conversation import Conversation
from batchcode.chat.batches import Batches
from batchcode.chat.mentions import paths_like
from batchcode.chat.messages import Completions, Effect, Listed, Notice, Shown
from batchcode.chat.open_session import OpenSession
from batchcode.chat.worker import Worker
from batchcode.documents.text import Encoding
from batchcode.failure import Failure
from batchcode.scripting.catalog import Catalog
from batchcode.settings.profiles import Change
from batchcode.tasks.steering import Member

_WAIT_SECONDS = 5
_AWAITED = ("new", "open", "fork", "model", "complete")  # what the next key means depends on their outcome


class Backend:
    """Keeps an open session for each of the model's tabs."""

    def __init__(self, first: Conversation, encoding: Encoding, program: Sequence[str]) -> None:
        self.worker, self._home, self._encoding = Worker(), first.home, encoding
        self._change = first.change  # for each new session
        self._batches = Batches(first.home, self.worker, program)
        self.sessions: list[OpenSession] = []
        self.watched, self.is_listing = frozenset([0]), False  # the thread that draws replaces these
        self._show(first)
        self.worker.start(self._poll)

    def perform(self, effect: Effect) -> None:
        actions: dict[str, Callable[[OpenSession, str], object]] = {
            "start": OpenSession.start,
            "rerun": OpenSession.rerun,
            "compact": OpenSession.compact,
            "send": OpenSession.send,
            "stop": OpenSession.stop,
            "answer": OpenSession.answer,
            "new": lambda *_: self._show(Conversation(self._home, None, self._change)),
            "open": lambda _, name: self._show(Conversation(self._home, name, Change())),
            "fork": lambda session, name: self._show(session.conversation.fork(name)),
            "model": self._choose_model,
            "sessions": lambda *_: self._batches.open_list(),
            "batch": self._launch,
            "complete": lambda session, start: self.worker.post(
                Completions(paths_like(start, session.folder))
            ),
        }
        self.worker.submit(partial(actions[effect.kind], self.sessions[effect.tab], effect.text))
        if effect.kind in _AWAITED:
            self.worker.wait(_WAIT_SECONDS)

    def close(self) -> None:
        """Stops this chat's own turns, and waits until they are saved. Batches go on."""
        self.worker.wait(_WAIT_SECONDS)
        for session in self.sessions:
            session.conversation.stop()
        for session in self.sessions:
            session.conversation.wait(_WAIT_SECONDS)

    def _show(self, conversation: Conversation) -> None:
        ref = conversation.ref
        known = (
            each for each in self.sessions if ref and (own := each.conversation.ref) and own.id == ref.id
        )
        session = next(known, None) or OpenSession(
            len(self.sessions), conversation, self.worker, self._encoding
        )
        described = session.described()  # first, as it may fail
        self.sessions += [session] * (session not in self.sessions)
        session.post(Shown(described))
        session.poll()

    def _choose_model(self, session: OpenSession, name: str) -> None:
        current = session.conversation.settings().modelconf
        catalog = Catalog(self._home, current)
        if not name:
            usable = (each for each in catalog.models if not each.settings.disabled)
            items = [
                Member(it.profile, it.profile, "current" * (it.profile == current), it.id) for it in usable
            ]
            return self.worker.post(Listed("model", items))
        try:
            profile = catalog.select(name).profile
        except Failure as failure:
            raise Failure("NOT_FOUND", failure.cause, failure.next_step) from None
        session.conversation.switch_profile(profile)
        self._change = self._change.switched(Change({"modelconf": profile}))
        session.post(described := session.described())
        return session.post(Notice(f"The model is now {described.model}."))

    def _launch(self, session: OpenSession, typed: str) -> None:
        self._batches.launch(typed, session.folder, session.conversation.settings().modelconf)

    def _poll(self) -> None:
        for number in self.watched:
            self.sessions[number].poll()
        self._batches.poll([each.conversation.batch_id for each in self.sessions], self.is_listing)
