"""Tells the model what is wrong with its replies, and gives up on one that does not mend its ways."""

from batchcode import codec
from batchcode.agent import prompt
from batchcode.agent.loop_guard import LoopGuard
from batchcode.agent.run_log import RunLog
from batchcode.agent.submissions import WRITTEN_CALL, SubmissionReader, call_in
from batchcode.agent.tool_calls import ToolCalls
from batchcode.context.compile import call_block, result_block
from batchcode.context.exchange import Reply
from batchcode.context.history import USER, Block
from batchcode.failure import Failure, warning
from batchcode.net.fault import Fault
from batchcode.providers.assembler import new_call_id

_REMINDERS = 2
_REJECTIONS = 8  # or a model that cannot do it would be paid until the timeout


class Corrections:
    """Stands between one run's model and its log."""

    def __init__(self, log: RunLog, tools: ToolCalls) -> None:
        self._log, self._tools = log, tools
        self._reader, self._guard = (
            SubmissionReader(log.audit.answer_schema),
            LoopGuard(tools.settings.max_repeats),
        )
        self._unusable = 0  # replies in a row that the provider would not pass on

    def record(self, reply: Reply) -> None:
        self._unusable = 0
        self._log.add_reply(
            reply if reply.cut else self._reader.read(reply, self._tools.names, self._log.audit.submitted)
        )

    def record_unusable(self, fault: Fault) -> None:
        """Handles a reply that the provider refused to pass on. Of what it quotes, only a submission is carried out."""
        self._unusable += 1
        if self._unusable > _REJECTIONS:
            raise fault
        written = call_in(fault.generation, self._tools.names)
        if submission := self._reader.submission_in(fault.generation, self._tools.names):
            self._log.add([submission])
        elif written or self._unusable > 1:  # one bad sample with no call in it is just drawn again
            name, arguments = written or ("", None)
            call_id = new_call_id()
            self._log.add([call_block(call_id, name or "unnamed", arguments or fault.generation or "{}")])
            told = {"error": "INVALID_TOOL_ARGUMENTS", "message": f"{fault.cause} {prompt.CALL_AGAIN}"}
            self._log.add([result_block(call_id, codec.compact(told))])
            self._log.audit.note(warning("TOOL_FAILED", f"The model's call could not be used. {fault.cause}"))
        else:
            self._log.save_audit()  # what it cost

    @property
    def needs_submission(self) -> bool:
        """Says whether the run may not end with the model's text as its answer."""
        audit = self._log.audit
        return not audit.submitted and bool(audit.answer_schema or self._log.last.native.get(WRITTEN_CALL))

    def before_request(self) -> None:
        """Adds what the model has to be told. Raises Failure if telling it has not helped."""
        log, audit, rejections = self._log, self._log.audit, self._tools.rejections
        ignored = log.has_stopped and audit.reminders >= _REMINDERS
        if not audit.submitted and (ignored or len(rejections) >= _REJECTIONS):
            last = f" The last one was refused: {rejections[-1]}" if rejections else ""
            last += " It wrote a call as text." * bool(log.last.native.get(WRITTEN_CALL))
            hint = "Explain in the task what is wanted, simplify its schema, or try another model."
            code = "ANSWER_INVALID" if audit.answer_schema else "EMPTY_ANSWER"
            raise Failure(code, f"The model submitted no valid answer.{last}", hint)
        if log.has_stopped:
            audit.reminders += 1
            self._tell(prompt.WRITTEN_CALL if log.last.native.get(WRITTEN_CALL) else prompt.REMINDER)
        elif self._guard.is_warning_due(log.transcript.messages):
            self._tell(prompt.LOOP)

    def _tell(self, text: str) -> None:
        self._log.add([Block(USER, text)], native={"reminder": True})
