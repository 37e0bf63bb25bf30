"""Emits a reply's text as it arrives."""

from batchcode import codec
from batchcode.tasks.events import Emit, TextArrived


class TextFeed:
    """Emits what is new in the text of one model call."""

    def __init__(self, emit: Emit, session_id: str, call: int) -> None:
        self._emit, self._session_id, self._call, self.sent = emit, session_id, call, ""

    def update(self, text: str) -> None:
        if "\ud800" <= text[-1:] <= "\udbff":  # the rest of this character is in the next chunk
            text = text[:-1]
        if (text := codec.well_formed(text)) and text != self.sent:
            offset = len(self.sent) if text.startswith(self.sent) else 0
            self.sent = text
            self._emit(TextArrived(self._session_id, self._call, offset, text[offset:]))
