"""Holds the chat's whole state. Messages update it, and it answers with effects; it does no I/O itself."""

from batchcode.chat import mentions
from batchcode.chat.commands import COMMANDS, is_command, run_command
from batchcode.chat.content import Content, content_of
from batchcode.chat.editor import Editor, EditorView
from batchcode.chat.messages import (
    BatchesCounted,
    Completions,
    Edited,
    Effect,
    ForTab,
    Key,
    Listed,
    Message,
    Notice,
    Resized,
    Shown,
)
from batchcode.chat.picker import Picker
from batchcode.chat.tab import Tab
from batchcode.failure import Failure
from batchcode.tasks.events import ConfirmationWanted, Verdict


class Chat:
    """Has a tab for each session that was opened, of which one is in front."""

    def __init__(self) -> None:
        self.size, self.batches, self.is_unfolded = Resized(80, 24), BatchesCounted(), False
        self._history: list[str] = []
        self.tab = Tab(0, self._history)
        self.tabs = {0: self.tab}
        self.picker: Picker | None = None
        self.hint = ""  # until the next key
        self._last_key = ""

    @property
    def editor(self) -> Editor:
        """Returns the editor that typing goes to."""
        if self.picker:
            return self.picker.filter
        return self.tab.answer if self.tab.is_answering else self.tab.editor

    @property
    def typed(self) -> EditorView:
        return self.editor.view(max(2, self.size.width - 2), max(1, (self.size.height - 2) // 3))

    def room_above(self, typed: EditorView) -> int:
        """Returns the rows that the rule, the editor and the status line leave."""
        return max(1, self.size.height - 2 - len(typed.rows))

    def content(self, room: int) -> Content:
        return content_of(self.tab, self.size.width, room, self.is_unfolded)

    @property
    def watched(self) -> frozenset[int]:
        """Returns the tabs whose sessions it needs news of."""
        return frozenset(key for key, tab in self.tabs.items() if tab is self.tab or tab.follow_ups)

    def update(self, message: Message) -> list[Effect]:
        match message:
            case Key():
                self.hint = ""
                effects, self._last_key = self._press(message), message.name
                return effects
            case ForTab():
                return self._pass_on(message)
            case Resized():
                self.size = message
            case Notice():
                self.tab.transcript.note(message)
            case Listed(kind, items):
                if kind == "model":
                    self.picker = Picker(kind)
                if self.picker and self.picker.kind == kind:
                    self.picker.fill(items)
            case BatchesCounted():
                self.batches = message
            case Completions(paths):
                self._complete_path(list(paths))
            case Edited(text):
                self.editor.set(text)
        return []

    def _pass_on(self, message: ForTab) -> list[Effect]:
        tab = self.tabs.get(message.tab) or self.tabs.setdefault(message.tab, Tab(message.tab, self._history))
        if isinstance(message.news, Shown):
            self.tab, tab.described = tab, message.news.described
        elif isinstance(message.news, ConfirmationWanted) and tab is not self.tab:
            self.tab.note(f"Another session waits for a yes: /sessions {tab.described.name}", "warning")
        return tab.update(message.news)

    def _press(self, key: Key) -> list[Effect]:
        if key.name in ("ctrl+z", "ctrl+l"):
            return [Effect("suspend" if key.name == "ctrl+z" else "redraw")]
        if self.picker:
            return self._press_in_list(self.picker, key)
        match key.name:
            case "enter" | "alt+enter":
                return self._enter(is_follow_up=key.name == "alt+enter")
            case "escape":
                return self.tab.stop() if self.tab.is_busy else []
            case "ctrl+c" | "ctrl+d" if not self.editor.text:
                return self._leave(key.name)
            case "ctrl+c":
                self.editor.take()
            case "tab":
                return self._complete()
            case "ctrl+g":
                return [Effect("edit", text=self.editor.text)]
            case "ctrl+s":
                return self._run("/sessions")
            case "ctrl+o":
                self.is_unfolded, self.tab.top = not self.is_unfolded, None
            case "pageup" | "pagedown":
                self._scroll(-self._page if key.name == "pageup" else self._page)
            case "shift+up" | "shift+down":
                self._scroll(-1 if key.name == "shift+up" else 1)
            case _:
                self.editor.press(key)
        return []

    @property
    def _page(self) -> int:
        return max(1, self.room_above(self.typed) - 1)

    def _press_in_list(self, picker: Picker, key: Key) -> list[Effect]:
        if key.name in ("escape", "ctrl+c", "ctrl+s"):
            self.picker = None
        elif key.name == "enter" and picker.chosen:
            self.picker = None
            return [Effect("model" if picker.kind == "model" else "open", self.tab.number, picker.chosen.key)]
        else:
            picker.press(key, self._page)
        return []

    def _enter(self, is_follow_up: bool) -> list[Effect]:
        editor, tab = self.editor, self.tab
        if editor.text[: editor.cursor].endswith("\\") and not is_follow_up:
            editor.replace(editor.cursor - 1, editor.cursor, "\n")
            return []
        is_an_answer = tab.is_answering
        if not (text := editor.take()).strip():
            return []
        if is_command(text):
            tab.top = None
            return self._run(text)
        return self._answer(text) if is_an_answer else tab.submit(text.strip("\n"), is_follow_up)

    def _run(self, command: str) -> list[Effect]:
        try:
            effects = run_command(self.tab, command)
        except Failure as failure:
            self.tab.note(failure.message, "error")
            return []
        if any(effect.kind == "sessions" for effect in effects):
            self.picker = Picker("sessions")
        return effects

    def _answer(self, text: str) -> list[Effect]:
        if verdict := Verdict.typed(text):
            return self.tab.decide(verdict)
        self.hint = "A yes is just y; a no may say why"
        return []

    def _leave(self, key: str) -> list[Effect]:
        """Quits, but only at a second press if that would stop a run or the key may have been meant to."""
        if key == "ctrl+c" and self.tab.is_own_turn and self.tab.doing != "stopping":
            return self.tab.stop()
        running = sum(tab.is_own_turn for tab in self.tabs.values())
        if self._last_key == key or (key == "ctrl+d" and not running):
            return [Effect("quit")]
        self.hint = (
            f"{key.title()} again to stop the run and quit" if running else f"{key.title()} again to quit"
        )
        return []

    def _scroll(self, rows: int) -> None:
        _, top, below = self.content(self.room_above(self.typed))
        follows_the_end = (rows >= below or not (top or below)) and not self.tab.question
        self.tab.top = None if follows_the_end else max(0, top + min(rows, below))

    def _complete(self) -> list[Effect]:
        editor = self.editor
        before = editor.text[: editor.cursor]
        if mention := mentions.being_typed(before):
            return [Effect("complete", self.tab.number, mention[1])]
        if before and (names := [name for name in COMMANDS if name.startswith(before)]):
            is_whole = len(names) == 1
            editor.replace(0, editor.cursor, f"{names[0]} " if is_whole else mentions.common_start(names))
            self.hint = "" if is_whole else "  ".join(names)
        return []

    def _complete_path(self, paths: list[str]) -> None:
        editor = self.editor
        if paths and (mention := mentions.being_typed(editor.text[: editor.cursor])):
            editor.replace(mention[0], editor.cursor, mentions.completed(paths))
        names = (path[path.rstrip("/").rfind("/") + 1 :] for path in paths[:50])
        if len(paths) != 1:
            self.hint = "  ".join(names) or "No such file"
