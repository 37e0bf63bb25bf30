"""The agent loop: run the tools that the model called, ask the model again, and stop when it is done."""

from batchcode.agent.compactor import Compactor
from batchcode.agent.model_client import ModelClient, is_overflow
from batchcode.agent.prompt import REMINDER
from batchcode.agent.run_log import RunLog
from batchcode.agent.tool_calls import ToolCalls
from batchcode.context.exchange import Reply, Request
from batchcode.context.history import USER, Block
from batchcode.failure import Failure
from batchcode.tasks.events import Emit

_REMINDERS = 2
_REJECTIONS = 8  # wrong submissions, or a model that cannot do it would be paid until the timeout


class Loop:
    """Takes a run from wherever its log stands to its end. Each method raises Failure if the run fails."""

    def __init__(self, log: RunLog, client: ModelClient, compactor: Compactor, tools: ToolCalls) -> None:
        self.log, self.client, self.compactor, self._tools = log, client, compactor, tools

    def run(self, emit: Emit | None = None) -> None:
        while request := self.next_request():
            reply, failure = self.client.ask(request, emit)
            if failure is None:
                self.accept(reply)
            elif is_overflow(failure):
                self.compactor.learn_from_overflow(failure)
            else:
                if reply.cut:
                    self.log.add_reply(reply)  # what came is paid for
                raise failure

    def next_request(self) -> Request | None:
        """Runs the tool calls that are due. Returns what to ask the model next, or None at the end."""
        self._tools.run_unanswered()
        if self._is_done():
            return None
        if not self.log.audit.submitted:
            self._insist_on_valid_answer()
        return self.compactor.request()

    def accept(self, reply: Reply) -> None:
        """Records the model's reply to the last request."""
        self.compactor.learn_from_reply(reply)
        self.log.add_reply(reply)
        if cut := reply.cut:
            hint = "Raise --max-output-tokens." if cut == "length" else "Reword the task, or run it again."
            raise Failure("MODEL_INCOMPLETE", f"The model stopped before the end: {cut[:80]}.", hint)

    def _is_done(self) -> bool:
        audit, stop = self.log.audit, self._tools.settings.stop_on_submit
        if audit.submitted and (bool(audit.answer_schema) if stop is None else stop):
            return True
        return self._has_stopped() and (audit.submitted or not audit.answer_schema)

    def _has_stopped(self) -> bool:
        return self.log.last.role == "assistant" and not self.log.last.native.get("paused")

    def _insist_on_valid_answer(self) -> None:
        audit, rejections = self.log.audit, self._tools.rejections
        ignored = audit.answer_schema and self._has_stopped() and audit.reminders >= _REMINDERS
        if ignored or len(rejections) >= _REJECTIONS:
            last = f" The last one was refused: {rejections[-1]}" if rejections else ""
            hint = "Explain in the task what is wanted, simplify its schema, or try another model."
            code = "ANSWER_INVALID" if audit.answer_schema else "EMPTY_ANSWER"
            raise Failure(code, f"The model submitted no valid answer.{last}", hint)
        if self._has_stopped():
            audit.reminders += 1
            self.log.add([Block(USER, REMINDER)], native={"reminder": True})
