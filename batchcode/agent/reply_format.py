"""Learns, once for all the runs that share it, how a server can be brought to reply in a schema."""

import threading
import time
from collections.abc import Sequence

from batchcode.agent import prompt
from batchcode.context.exchange import JSON_MODE, JsonOutput, Request
from batchcode.deadline import Deadline, Latch
from batchcode.providers.model import adapter_for
from batchcode.schema.replies import reply_schema
from batchcode.settings.merge import Effective

_TRIAL_SECONDS = 3  # a refusal comes at once; a slow model is not worth a longer wait


def _kinds(effective: Effective) -> Sequence[str]:
    """Returns the kinds of structured output to try, best first."""
    chosen, preset = effective.settings.structured_output, effective.preset
    spoken = adapter_for(effective).output_formats
    if chosen != "auto":
        return spoken[spoken.index(chosen) :] if chosen in spoken else ()
    if effective.tools.offers_any and not preset.formats_with_tools:
        return ()  # a grammar that a server enforces may leave no way to call a tool
    return [kind for kind in spoken if kind in preset.output_formats]


class ReplyFormat:
    """Asks for structured output, and falls back to JSON mode and then to instructions alone."""

    def __init__(self, effective: Effective, schema: str, is_described: bool) -> None:
        """If `is_described`, the system prompt already says in words what JSON is wanted."""
        schema = reply_schema(schema)
        self._formats = [JsonOutput(schema) if kind == "schema" else JSON_MODE for kind in _kinds(effective)]
        self._instructions = "" if is_described else prompt.json_instructions(schema)
        self._has_obeyed = self._has_strayed = False
        self._lock, self._tried, self._trial_end = threading.Lock(), Latch(), 0.0

    def await_trial(self, deadline: Deadline) -> bool:
        """Lets the first run try the format while the others wait a moment. Returns whether this is the first."""
        if self._tried.is_open or not self._formats:
            return False
        with self._lock:
            is_first, self._trial_end = (
                not self._trial_end,
                self._trial_end or time.monotonic() + _TRIAL_SECONDS,
            )
        if not is_first:
            self._tried.wait(deadline, self._trial_end - time.monotonic())
        return is_first

    def end_trial(self) -> None:
        self._tried.open()

    def applied(self, request: Request) -> Request:
        output = next(iter(self._formats), None)
        if output and output.schema and not self._has_strayed:
            return request._replace(output=output)
        system = "\n\n".join(filter(None, (request.system, self._instructions)))
        return request._replace(system=system, output=output)

    def note_refused(self, output: JsonOutput) -> None:
        with self._lock:
            self._formats = [each for each in self._formats if each != output]

    def note_valid(self) -> None:
        self._has_obeyed = True

    def note_invalid(self, output: JsonOutput | None, is_json: bool) -> None:
        """Shows the schema from now on. Prose from the start means that the server ignores it altogether."""
        self._has_strayed = True
        if output and output.schema and not (is_json or self._has_obeyed):
            self.note_refused(output)
