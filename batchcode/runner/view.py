"""What the model is shown at each step, and what happens when that is too much for it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from batchcode.context.compile import Message
from batchcode.context.exchange import Reply, Request
from batchcode.context.history import USER, Event
from batchcode.failure import Failure, warning
from batchcode.net.fault import Fault, Remedy
from batchcode.runner.caller import Caller
from batchcode.runner.log import RunLog
from batchcode.runner.prompt import SUMMARISER, system_prompt
from batchcode.runner.services import Services
from batchcode.settings.table import Settings
from batchcode.store.folder import Folder, Info
from batchcode.store.index import is_id
from batchcode.tools.toolbox import Toolbox

if TYPE_CHECKING:
    from batchcode.home import Home
    from batchcode.runner.window import Window

_OVERFLOWS = 8  # in a row; each makes the request smaller


def saved_view(home: Home, info: Info) -> Folder | None:
    """A fork starts from its parent's, as far as their histories agree."""
    folders = (Folder(home, key) for key in (info.id, info.parent_id) if key and is_id(key))
    return next((folder for folder in folders if os.path.lexists(folder.compaction)), None)


def window_for(
    settings: Settings, source: Folder | None, messages: Sequence[Message], known: int = 0
) -> Window:
    from batchcode.runner.window import Window
    from batchcode.store.compaction import Saved, load

    inputs = (at for at in range(len(messages) - 1, -1, -1) if messages[at].is_request)
    request = next(inputs, -1)
    return Window(settings, load(source, messages, request) if source else Saved(), request, known)


def _overflow(cause: str, refusal: Fault) -> Failure:
    lower = ", lower --max-output-tokens" if "reply" in refusal.where else ""
    hint = f"Shorten the request{lower}, or use a model with a larger context."
    return Failure("CONTEXT_OVERFLOW", f"{cause} {refusal.cause}", hint)


class View:
    """Until there is a budget, a saved view or an overflow, it is the whole history and costs nothing."""

    def __init__(self, log: RunLog, caller: Caller, toolbox: Toolbox, services: Services) -> None:
        self._log, self._caller, self._toolbox, self._services = log, caller, toolbox, services
        self._effective = toolbox.context.effective
        self._whole = Request(system_prompt(self._effective), toolbox.specs, log.transcript.messages)
        self._window: Window | None = None
        self._source = saved_view(services.home, log.base.info) if log.base.history.msgs else None
        if (
            self._source
            or self._effective.settings.context_budget
            or self._effective.endpoint in services.windows
        ):
            self._open().follow(self._whole)
            self._offer_recall()

    def _open(self) -> Window:
        if self._window is None:
            known = self._services.windows.get(self._effective.endpoint, 0)
            self._window = window_for(self._effective.settings, self._source, self._whole.messages, known)
        return self._window

    def ask(self) -> Reply:
        self._caller.remains = Reply()
        refusal = None
        for _ in range(_OVERFLOWS):
            try:
                reply = self._caller.ask(self._request())
            except Fault as fault:
                if fault.remedy is not Remedy.SHORTEN:
                    raise
                refusal = fault
                self._learn(fault)
            except Failure as failure:
                if refusal and failure.code == "CONTEXT_OVERFLOW":
                    raise _overflow(failure.cause, refusal) from None
                raise
            else:
                if self._window:
                    self._window.correct(reply.usage.input_tokens)
                return reply
        assert refusal
        raise _overflow("Compacting did not help.", refusal)

    def _learn(self, fault: Fault) -> None:
        sizes = (fault.where.get(key) for key in ("window", "counted", "reply"))
        window = self._open()
        if window.overflowed(self._whole, *(size if isinstance(size, int) else 0 for size in sizes)):
            self._services.windows[self._effective.endpoint] = window.learnt

    def _request(self) -> Request:
        if (window := self._window) is None:
            return self._whole
        before = window.marks
        request = window.fit(self._whole, self._summarise)
        if window.marks is not before:
            self._keep(window)
            text = (
                "Older history is shortened in requests. ctx.json keeps it all, and the model can recall it."
            )
            self._log.note(warning("CONTEXT_COMPACTED", text))
        return request

    def compact(self) -> str:
        """Summarises all but the last request and reply, now. Returns what that gained."""
        window = self._open()
        window.follow(self._whole)
        before, marks = window.tokens, window.marks
        if not self._log.transcript.unanswered:
            window.summarise_all(self._whole, self._summarise)
        if window.marks is marks:
            return "nothing to compact"
        self._keep(window)
        return f"compacted, tokens_before={before}, tokens_after={window.tokens}"

    def _keep(self, window: Window) -> None:
        from batchcode.store.compaction import save

        self._offer_recall()
        with suppress(OSError):  # the run's own save reports a full disk
            save(Folder(self._services.home, self._log.base.info.id), window.saved(), self._whole.messages)

    def _offer_recall(self) -> None:
        from batchcode.tools.recall import recall_tool

        if (window := self._window) and window.hides:
            self._toolbox.add(recall_tool(window.texts, lambda: max(50, (window.budget or 40_000) // 6)))

    def _summarise(self, material: str, tokens: int) -> str:
        text = f"{material}\n\nWrite the summary now, in at most {tokens // 2} words."
        try:
            reply = self._caller.ask(
                Request(SUMMARISER, (), [Message("user", text, events=(Event(0, "", USER, text),))])
            )
        except Failure as failure:
            self._caller.remains = Reply()  # no part of it belongs in the history
            if not isinstance(failure, Fault) and failure.code != "CONTEXT_LIMIT":
                raise
            reply = Reply()
        self._log.journal.append(())  # what it cost
        if not reply.text.strip():
            self._log.note(
                warning("SUMMARY_FAILED", "The model gave no summary, so a plain extract stands in.")
            )
        return reply.text
