"""Carries out the effects that the chat's model asks for."""

from collections.abc import Sequence

from batchcode.api.conversation import Conversation
from batchcode.chat.batches import Batches
from batchcode.chat.mentions import paths_like
from batchcode.chat.messages import Completions, Effect, Item, Listed, Notice, Shown
from batchcode.chat.open_session import OpenSession
from batchcode.chat.worker import Work, Worker
from batchcode.documents.text import Encoding
from batchcode.failure import Failure
from batchcode.scripting.catalog import Catalog
from batchcode.settings.profiles import Change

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
        session, text = self.sessions[effect.tab], effect.text
        actions: dict[str, Work] = {
            "start": lambda: session.start(text),
            "rerun": lambda: session.rerun(effect.msg_id),
            "compact": session.compact,
            "send": lambda: session.send(text),
            "stop": session.stop,
            "answer": lambda: session.answer(effect.verdict),
            "new": lambda: self._show(Conversation(self._home, None, self._change)),
            "open": lambda: self._show(Conversation(self._home, text, Change())),
            "fork": lambda: self._show(session.conversation.fork(text)),
            "model": lambda: self._choose_model(session, text),
            "sessions": self._batches.open_list,
            "batch": lambda: self._batches.launch(text, session.folder, session.conversation.settings()),
            "complete": lambda: self.worker.post(Completions(paths_like(text, session.folder))),
        }
        self.worker.submit(actions[effect.kind])
        if effect.kind in _AWAITED:
            self.worker.wait(_WAIT_SECONDS)

    def close(self) -> None:
        """Stops this chat's own turns, and waits until they are saved and reported. Batches go on."""
        self.worker.wait(_WAIT_SECONDS)
        for session in self.sessions:
            session.conversation.stop()
        for turn in filter(None, (session.turn for session in self.sessions)):
            turn.join(_WAIT_SECONDS)
        self.worker.wait(_WAIT_SECONDS)

    def _show(self, conversation: Conversation) -> None:
        ref = conversation.ref
        known = (
            each for each in self.sessions if ref and (own := each.conversation.ref) and own.id == ref.id
        )
        session = next(known, None) or OpenSession(
            len(self.sessions), conversation, self.worker, self._encoding
        )
        described = session.described()  # first, as it may fail
        if session not in self.sessions:
            self.sessions.append(session)
        session.post(Shown(described))
        session.poll()

    def _choose_model(self, session: OpenSession, name: str) -> None:
        current = session.conversation.settings().modelconf
        catalog = Catalog(self._home, current)
        if not name:
            usable = (each for each in catalog.models if not each.settings.disabled)
            items = [
                Item(it.profile, it.profile, "current" if it.profile == current else "", it.settings.model)
                for it in usable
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

    def _poll(self) -> None:
        for number in self.watched:
            self.sessions[number].poll()
        self._batches.poll([each.conversation.batch_id for each in self.sessions], self.is_listing)
