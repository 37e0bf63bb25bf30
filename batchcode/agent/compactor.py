"""Decides what the model is shown at each step, and shortens the history when that is too much for it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from batchcode.agent.media_limits import with_pieces_advised
from batchcode.agent.model_client import ModelClient
from batchcode.agent.prompt import SUMMARISER, system_prompt
from batchcode.agent.run_log import RunLog
from batchcode.agent.runtime import Runtime
from batchcode.agent.spec import RunSpec
from batchcode.context.exchange import Reply, Request, plain_request
from batchcode.failure import Failure, warning
from batchcode.net.fault import Fault
from batchcode.tools.toolbox import Toolbox

if TYPE_CHECKING:
    from batchcode.agent.token_window import TokenWindow

_OVERFLOWS = 8  # in a row; each makes the request smaller
_COMPACTED = "Older history is shortened in requests. ctx.json keeps it all, and the model can recall it."


def _overflow(cause: str, refusal: Failure) -> Failure:
    lower = ", lower --max-output-tokens" if "reply" in refusal.where else ""
    hint = f"Shorten the request{lower}, or use a model with a larger context."
    return Failure("CONTEXT_OVERFLOW", f"{cause} {refusal.cause}", hint)


class Compactor:
    """Builds a run's requests. Until a limit, an earlier compaction or an overflow, each is the whole history."""

    def __init__(
        self, log: RunLog, client: ModelClient, toolbox: Toolbox, runtime: Runtime, spec: RunSpec
    ) -> None:
        self._log, self._client, self._toolbox, self._windows = log, client, toolbox, runtime.windows
        effective = self._effective = toolbox.context.effective
        system = system_prompt(effective, spec.instructions, spec.readable)
        self._whole = Request(system, toolbox.specs, log.transcript.messages)
        self._window: TokenWindow | None = None
        self._refusals: list[Failure] = []  # of the request at hand, as too long
        self._saved = log.recorder.load_compaction(self._whole.messages)
        if self._saved or effective.settings.context_budget or effective.endpoint in self._windows:
            self._opened_window().follow(self._whole)
            self._offer_recall()

    def _opened_window(self) -> TokenWindow:
        from batchcode.agent.token_window import TokenWindow

        if self._window is None:
            known = self._windows.get(self._effective.endpoint, 0)
            self._window = TokenWindow(self._effective.settings, self._saved, self._whole.messages, known)
        return self._window

    def request(self) -> Request:
        """Returns the next request, which may first take a model call for a summary."""
        if (window := self._window) is None:
            return self._whole
        before = window.marks
        try:
            request = window.fit(self._whole, self._summarise)
        except Failure as failure:
            if failure.code != "CONTEXT_OVERFLOW":
                raise
            raise self._with_advice(
                _overflow(failure.cause, self._refusals[-1]) if self._refusals else failure
            ) from None
        if window.marks is not before:
            self._keep(window)
            self._log.audit.note(warning("CONTEXT_COMPACTED", _COMPACTED))
        return request

    def learn_from_reply(self, reply: Reply) -> None:
        self._refusals.clear()
        self._log.audit.context_tokens = reply.usage.input_tokens and reply.usage.total
        if self._window:
            self._window.correct(reply.usage.input_tokens)

    def learn_from_overflow(self, refusal: Failure) -> None:
        """Makes the next request smaller. Raises Failure if that has been tried too often."""
        sizes = (refusal.where.get(key) for key in ("window", "counted", "reply"))
        window = self._opened_window()
        if window.overflowed(self._whole, *(size if isinstance(size, int) else 0 for size in sizes)):
            self._windows[self._effective.endpoint] = window.learnt
        self._refusals.append(refusal)
        if len(self._refusals) == _OVERFLOWS:
            raise self._with_advice(_overflow("Compacting did not help.", refusal))

    def _with_advice(self, overflow: Failure) -> Failure:
        asked = next((each for each in reversed(self._whole.messages) if each.is_request), None)
        return with_pieces_advised(overflow, asked) if asked else overflow

    def compact(self) -> str:
        """Summarises all but the last request and reply, now. Returns what that gained."""
        window = self._opened_window()
        window.follow(self._whole)
        before, marks = window.tokens, window.marks
        if not self._log.transcript.unanswered:
            window.summarise_all(self._whole, self._summarise)
        if window.marks is marks:
            return "nothing to compact"
        self._keep(window)
        self._log.audit.context_tokens = window.tokens
        return f"compacted, tokens_before={before}, tokens_after={window.tokens}"

    def _keep(self, window: TokenWindow) -> None:
        self._offer_recall()
        self._log.recorder.save_compaction(window.saved(), self._whole.messages)

    def _offer_recall(self) -> None:
        from batchcode.tools.recall import recall_tool

        if (window := self._window) and window.hides:
            self._toolbox.add(recall_tool(window.texts, lambda: max(50, (window.budget or 40_000) // 6)))

    def _summarise(self, material: str, tokens: int) -> str:
        text = f"{material}\n\nWrite the summary now, in at most {tokens // 2} words."
        reply, failure = self._client.ask(plain_request(SUMMARISER, text))
        if failure and not isinstance(failure, Fault) and failure.code != "CONTEXT_LIMIT":
            raise failure
        self._log.save_audit()  # what it cost
        summary = "" if failure else reply.text
        if not summary.strip():
            text = "The model gave no summary, so a plain extract stands in."
            self._log.audit.note(warning("SUMMARY_FAILED", text))
        return summary
