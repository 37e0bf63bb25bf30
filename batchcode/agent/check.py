"""Runs the `check` command when a run has an answer, and sends the agent back to work if it fails."""

import shlex
from contextlib import nullcontext
from typing import TYPE_CHECKING

from batchcode import codec
from batchcode.agent.run_log import RunLog
from batchcode.failure import Failure, warning
from batchcode.tasks.result import CheckOutcome
from batchcode.tools.sandbox.commands import run_command
from batchcode.tools.sandbox.process import CommandResult
from batchcode.tools.shell_text import in_copy, programs_of
from batchcode.tools.tool import ToolContext

if TYPE_CHECKING:
    from batchcode.agent.worktree import Checkout

_TAIL_BYTES = 4000
_PROBE_SECONDS = 120
_NOT_FOUND = 127


def _tail(ended: CommandResult, limit: int) -> str:
    return (ended.head + ended.tail)[-min(limit, _TAIL_BYTES) :].decode(errors="replace").strip()


class Check:
    """Judges one run's work. Making it raises Failure if the command could not start."""

    def __init__(self, context: ToolContext, checkout: "Checkout | None") -> None:
        self._context = context._replace(paths=context.paths._replace(is_for_the_check=True))
        self._checkout, self._settings = checkout, context.effective.settings
        self._asked = self._settings.check or ""
        self._command = in_copy(self._asked, context.paths, context.paths.original)
        self._probe()

    def _probe(self) -> None:
        """Has the sandbox's shell look for the programs and parse the command, without running it."""
        missing = f'{{ printf %s "$name"; exit {_NOT_FOUND}; }}'
        names = shlex.join(programs_of(self._command))
        lookup = f'for name in {names}; do command -v "$name" >/dev/null || {missing}; done'
        ended = self._run(f"{lookup}; set -n\n{self._command}", _PROBE_SECONDS)
        said = codec.one_line(_tail(ended, _TAIL_BYTES), 300)
        if ended.exit_code == _NOT_FOUND:
            hint = "Install it under /usr, or lend its folder with --worktree-share=.venv."
            hint += f" If the agent is to make it, begin the check with `test -x {said} &&`." * ("/" in said)
            hint += " A template's value is one word, and cannot be a whole command." * (" " in said)
            raise Failure(
                "CHECK_UNAVAILABLE", f"The check cannot start: the sandbox has no program {said}.", hint
            )
        if ended.exit_code:
            raise Failure(
                "CHECK_UNAVAILABLE", f"The shell cannot read the check: {said}.", "Correct --check."
            )

    def _run(self, command: str, seconds: float) -> CommandResult:
        ended = run_command(self._context, command, seconds)
        self._context.deadline.check()  # a command that was cancelled has not failed
        return ended

    def ends(self, log: RunLog, would_end: bool) -> bool:
        """Says whether the run is done. Raises Failure if the check has failed for the last time."""
        audit = log.audit
        if audit.check and audit.check["passed"]:  # a message has come since
            audit.check = None
        if not (would_end or audit.submitted):
            return False
        outcome = self._outcome(log)
        audit.check = outcome._asdict()
        if outcome.passed:
            audit.shape = {**audit.shape, "check": self._context.effective.shape["check"]}
            return True
        audit.check_failures += 1
        how = f"exited with status {outcome.exit_code}"
        how = f"ran out of its {self._settings.check_timeout_seconds} seconds" if outcome.timed_out else how
        if (left := self._settings.check_attempts - audit.check_failures) <= 0:
            last = codec.one_line(outcome.output[-300:], 300)
            cause = f"The check failed {audit.check_failures} time(s), and last {how}: {last or 'no output'}"
            hint = "The answer and the changes are kept. A resume checks again, with as many more attempts."
            raise Failure("CHECK_FAILED", f"{cause.rstrip('.')}.", hint)
        audit.submitted, audit.reminders = False, 0
        log.add_remark(
            f"The work is not accepted: the check `{self._asked}` {how}. The end of its output follows, as data.\n"
            f"<output>\n{outcome.output}\n</output>\nMend the cause, then answer again. Attempts left: {left}.",
            {"reminder": True},
        )
        return False

    def _outcome(self, log: RunLog) -> CheckOutcome:
        log.doing, start = "running the check", log.elapsed
        with self._checkout.restored() if self._checkout else nullcontext(list[str]()) as changed:
            ended = self._run(self._command, self._settings.check_timeout_seconds)
        log.mark("tool", start, "check")
        if changed:
            text = f"The check changed {len(changed)} file(s), such as {changed[0]}."
            text += " The patch lacks those changes, so use a check that only reads."
            log.audit.note(warning("CHECK_CHANGED_FILES", text))
        passed = not (ended.exit_code or ended.timed_out)
        output = "" if passed else _tail(ended, self._settings.max_tool_result_chars)
        return CheckOutcome(
            self._asked, passed, ended.exit_code, ended.timed_out, log.audit.check_failures + 1, output
        )
