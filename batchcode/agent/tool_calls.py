"""Answers the model's tool calls, within the run's quota, and notes its submissions."""

from contextlib import suppress

from batchcode.agent.confirmation import NOT_CONFIRMED
from batchcode.agent.run_log import RunLog
from batchcode.context.attachments import ATTACHMENTS
from batchcode.context.compile import Call, result_block
from batchcode.context.history import EMPTY
from batchcode.documents.blobs import Blobs
from batchcode.failure import Failure, warning
from batchcode.tools import submit
from batchcode.tools.toolbox import Toolbox


class ToolCalls:
    """Runs one run's tool calls and logs their feedback."""

    def __init__(self, log: RunLog, toolbox: Toolbox, blobs: Blobs) -> None:
        self._blobs = blobs
        self._log, self._toolbox, effective = log, toolbox, toolbox.context.effective
        self.settings, self.shape, self.deadline = (
            effective.settings,
            effective.shape,
            toolbox.context.deadline,
        )
        self._count = 0
        self.rejections: list[str] = []  # why each wrong submission was refused

    @property
    def names(self) -> list[str]:
        return [spec.name for spec in self._toolbox.specs]

    def _unanswered(self) -> list[Call]:
        return list(self._log.transcript.unanswered.values())

    def run_unanswered(self) -> None:
        for call in self._unanswered():
            self._run(call)

    def give_up_unrepeatable(self) -> None:
        """Tells the model that a call's outcome is unknown, if it may have had its effect before a kill."""
        for call in self._unanswered():
            if not self._toolbox.is_repeatable(call):
                self._log.add_unknown_outcome(call)

    def take_submissions(self) -> None:
        """Takes an answer that had come before the run failed. A submission has no side effect."""
        for call in self._unanswered():
            if call.name == submit.NAME:
                with suppress(Failure):  # the first failure is the one to report
                    self._run(call)

    def _run(self, call: Call) -> None:
        log, audit, start = self._log, self._log.audit, self._log.elapsed
        if call.name != submit.NAME or self.settings.answer_via == "text":
            self.deadline.check()
            if self._count >= self.settings.max_tool_calls > 0:
                cause = f"The run made its {self._count} tool calls."
                raise Failure("TOOL_LIMIT", cause, "Raise --max-tool-calls.")
            self._count += 1
            audit.tool_calls += 1
        log.doing = f"running {call.name[:40]}"
        feedback = self._toolbox.run(call)
        if feedback.media:
            from batchcode.agent.tool_media import with_media_checked

            feedback = with_media_checked(feedback, log, self._toolbox, self._blobs.home)
        if refusal := feedback.refusal:
            text = f"{call.name[:80]}: {refusal.code}: {refusal.message[:300]} {refusal.advice}".rstrip()
            code = NOT_CONFIRMED if refusal.code == NOT_CONFIRMED else "TOOL_FAILED"
            audit.note(warning(code, text, evt_id=call.event.id))
            if call.name == submit.NAME:
                self.rejections.append(refusal.message[:300].removesuffix(" Submit it again, corrected."))
        elif call.name == submit.NAME:
            audit.submitted, audit.answer_evt, audit.submits = True, call.event.id, audit.submits + 1
            audit.shape = self.shape
        log.mark("tool", start, call.name[:80])
        end, loads = len(feedback.content), {each.blob: each.load for each in feedback.media}
        references = [each.blob.reference(each.name, end) for each in feedback.media]
        with self._blobs.saving(loads):
            log.add(
                [result_block(call.id, feedback.content, {ATTACHMENTS: references} if references else EMPTY)]
            )
