"""The agent loop."""

from __future__ import annotations

from contextlib import suppress

from batchcode.context.compile import Call
from batchcode.context.history import USER, Block
from batchcode.failure import Failure, warning
from batchcode.runner.caller import Caller
from batchcode.runner.log import RunLog
from batchcode.runner.prompt import REMINDER
from batchcode.runner.view import View
from batchcode.tools import submit
from batchcode.tools.toolbox import Toolbox

_REMINDERS = 2
_REJECTIONS = 8  # wrong submissions, or a model that cannot do it would be paid until the timeout


class Agent:
    def __init__(self, log: RunLog, caller: Caller, toolbox: Toolbox, view: View) -> None:
        self._log, self._caller, self._toolbox, self._view = log, caller, toolbox, view
        self._effective, self._deadline = toolbox.context.effective, toolbox.context.deadline
        self._tool_calls = 0
        self._rejections: list[str] = []

    def run(self) -> None:
        """Goes on from wherever the log stands, until the model is done or a Failure is raised."""
        while True:
            for call in list(self._log.transcript.unanswered.values()):
                self._use_tool(call)
            if self._is_done():
                return
            self._insist_on_valid_answer()
            self._ask_model()

    def give_up_unknown_calls(self) -> None:
        """After a kill, a call that may have had its effect is not made again."""
        for call in list(self._log.transcript.unanswered.values()):
            if not self._toolbox.is_repeatable(call):
                self._log.add([self._log.note_unknown(call)])

    def _is_done(self) -> bool:
        audit, stop = self._log.audit, self._effective.settings.stop_on_submit
        if audit.submitted and (bool(audit.answer_schema) if stop is None else stop):
            return True
        return self._has_stopped() and (audit.submitted or not audit.answer_schema)

    def _has_stopped(self) -> bool:
        return self._log.last.role == "assistant" and not self._log.last.native.get("paused")

    def _insist_on_valid_answer(self) -> None:
        audit = self._log.audit
        if audit.submitted:
            return
        ignored = audit.answer_schema and self._has_stopped() and audit.reminders >= _REMINDERS
        if ignored or len(self._rejections) >= _REJECTIONS:
            last = f" The last one was refused: {self._rejections[-1]}" if self._rejections else ""
            hint = "Explain in the task what is wanted, simplify its schema, or try another model."
            code = "ANSWER_INVALID" if audit.answer_schema else "EMPTY_ANSWER"
            raise Failure(code, f"The model submitted no valid answer.{last}", hint)
        if self._has_stopped():
            audit.reminders += 1
            self._log.add([Block(USER, REMINDER)], native={"reminder": True})

    def _ask_model(self) -> None:
        try:
            reply = self._view.ask()
        except Failure:
            if self._caller.remains.cut:
                self._log.add_reply(self._caller.remains)
            raise
        self._log.add_reply(reply)
        if reply.cut:
            hint = (
                "Raise --max-output-tokens." if reply.cut == "length" else "Reword the task, or run it again."
            )
            raise Failure("MODEL_INCOMPLETE", f"The model stopped before the end: {reply.cut[:80]}.", hint)

    def _use_tool(self, call: Call) -> None:
        log, start = self._log, self._log.elapsed
        if call.name != submit.NAME:
            self._deadline.check()
            if self._tool_calls >= self._effective.settings.max_tool_calls > 0:
                cause = f"The run made its {self._tool_calls} tool calls."
                raise Failure("TOOL_LIMIT", cause, "Raise --max-tool-calls.")
            self._tool_calls += 1
            log.audit.tool_calls += 1
        log.doing = f"running {call.name[:40]}"
        content, refusal = self._toolbox.run(call)
        if refusal:
            text = f"{call.name[:80]}: {refusal.code}: {refusal.message[:300]} {refusal.advice}".rstrip()
            log.note(warning("TOOL_FAILED", text, evt_id=call.event.id))
            if call.name == submit.NAME:
                self._rejections.append(refusal.message[:300].removesuffix(" Submit it again, corrected."))
        elif call.name == submit.NAME:
            log.audit.submitted, log.audit.answer_evt = True, call.event.id
            log.audit.submits += 1
        log.mark("tool", start, call.name[:80])
        log.add_feedback(call, content)

    def salvage(self) -> None:
        """After a failure, takes an answer that has come already. A submission has no side effect."""
        for call in list(self._log.transcript.unanswered.values()):
            if call.name == submit.NAME:
                with suppress(Failure):  # the first failure is the one to report
                    self._use_tool(call)
