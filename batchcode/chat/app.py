"""Runs the chat: passes keys and news to the model, has its effects carried out, and draws it."""

import os
import select
import signal
import time
from contextlib import suppress

from batchcode.chat.backend import Backend
from batchcode.chat.keys import KeyDecoder
from batchcode.chat.messages import Key, Message
from batchcode.chat.model import Chat
from batchcode.chat.outside_editor import edit_outside
from batchcode.chat.screen import Screen
from batchcode.chat.view import frame_of

_IDLE_SECONDS = 0.05  # between looks at the terminal's size
_NEWS_SECONDS = 0.02  # between frames for a stream; a key is drawn at once


class App:
    """Owns the one thread that touches the model and the screen."""

    def __init__(self, backend: Backend) -> None:
        self.chat, self.screen, self._backend = Chat(), Screen(), backend
        self._keys, self._last_read, self._has_quit = KeyDecoder(), 0.0, False
        self._is_changed = True  # since the last frame
        self._keyboard, self._keyboard_or_news = select.poll(), select.poll()
        self._keyboard.register(0, select.POLLIN)
        for descriptor in (0, backend.worker.doorbell):
            self._keyboard_or_news.register(descriptor, select.POLLIN)

    def run(self) -> None:
        try:
            with self.screen:
                while not self._has_quit:
                    self._take_news()
                    if (size := self.screen.size()) != self.chat.size:
                        self._update(size)
                    if self._is_changed:
                        self._is_changed = False
                        self.screen.draw(frame_of(self.chat))
                    for key in self._await_keys():
                        self._update(key)
                        self._take_news()
        finally:
            self._has_quit = True
            self._backend.close()
            self._take_news()  # which gives back the messages that were not read

    def _await_keys(self) -> list[Key]:
        ready = dict(
            self._keyboard.poll(_NEWS_SECONDS * 1000) or self._keyboard_or_news.poll(_IDLE_SECONDS * 1000)
        )
        if (doorbell := self._backend.worker.doorbell) in ready:
            os.read(doorbell, 1 << 16)
        if 0 not in ready:
            return self._keys.flush() if time.monotonic() - self._last_read >= self._keys.patience else []
        data, self._last_read = b"", time.monotonic()
        with suppress(OSError):
            data = os.read(0, 1 << 16)
        self._has_quit = not data  # the terminal is gone
        return self._keys.feed(data)

    def _take_news(self) -> None:
        for message in self._backend.worker.take_messages():
            self._update(message)

    def _update(self, message: Message) -> None:
        effects, picker, self._is_changed = self.chat.update(message), self.chat.picker, True
        self._backend.watched = self.chat.watched
        self._backend.is_listing = picker is not None and picker.kind == "sessions"
        for effect in () if self._has_quit else effects:
            if effect.kind == "quit":
                self._has_quit = True
            elif effect.kind == "redraw":
                self.screen.redraw()
            elif effect.kind == "suspend":
                with self.screen.suspended():
                    os.kill(0, signal.SIGTSTP)
            elif effect.kind == "edit":
                with self.screen.suspended():
                    self._update(edit_outside(effect.text))
            else:
                self._backend.perform(effect)
