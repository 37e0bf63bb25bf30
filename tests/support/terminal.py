"""A pseudo-terminal with a screen that understands what curses writes for TERM=screen."""

import codecs
import fcntl
import os
import pty
import re
import select
import struct
import termios
import time
import unicodedata

from .server import PATIENCE

TOKEN = re.compile(r"(?s)\x1b\[(\??)([0-9;]*)([@-~])|\x1b[()].|\x1b[^\[()]|[^\x1b]")


class Screen:
    def __init__(self, columns, lines):
        self.modes = set()  # the private ones that are on
        self.resize(columns, lines)

    def resize(self, columns, lines):
        self.columns, self.lines, self.x, self.y, self.top, self.bottom = columns, lines, 0, 0, 0, lines - 1
        self.cells = [self.blank() for _ in range(lines)]

    def blank(self):
        return [" "] * self.columns

    @property
    def rows(self):
        return ["".join(row).rstrip() for row in self.cells]

    def feed(self, text):
        """Returns the start of a sequence that is not whole yet."""
        at = 0
        while found := TOKEN.match(text, at):
            at = found.end()
            if found[1]:
                self.modes = self.modes | {found[2]} if found[3] == "h" else self.modes - {found[2]}
            elif found[3]:
                self.control(found[3], [int(each or 0) for each in found[2].split(";")])
            else:
                self.character(found[0])
        return text[at:]

    def scroll(self, top, count):
        """Moves the rows from `top` to the region's end up, or down for a negative count."""
        for _ in range(abs(count)):
            del self.cells[top if count > 0 else self.bottom]
            self.cells.insert(self.bottom if count > 0 else top, self.blank())

    def character(self, char):
        if char == "\n":
            self.scroll(self.top, self.y == self.bottom)
            self.y += self.y != self.bottom
        elif char == "\x1bM":
            self.scroll(self.top, -(self.y == self.top))
            self.y -= self.y != self.top
        elif char in "\r\b\t":
            self.x = {"\r": 0, "\b": max(0, min(self.x, self.columns - 1) - 1), "\t": self.x // 8 * 8 + 8}[
                char
            ]
        elif len(char) == 1 and unicodedata.combining(char):
            self.cells[self.y][self.x - 1] += char
        elif len(char) == 1 and char >= " ":
            cells = [char, ""] if unicodedata.east_asian_width(char) in "WF" else [char]
            if self.x + len(cells) > self.columns:
                self.feed("\r\n")
            self.cells[self.y][self.x : self.x + len(cells)] = cells
            self.x += len(cells)

    def control(self, final, numbers):
        count, row, x = numbers[0] or 1, self.cells[self.y], self.x
        moves = {"A": (0, -count), "B": (0, count), "C": (count, 0), "D": (-count, 0)}
        moves |= {"G": (count - 1 - x, 0), "d": (0, count - 1 - self.y)}
        moves["H"] = ((numbers[1] if numbers[1:] else 1) - 1 - x, count - 1 - self.y)
        if final in moves:
            self.x = max(0, min(x + moves[final][0], self.columns - 1))
            self.y = max(0, min(self.y + moves[final][1], self.lines - 1))
        elif final == "K" and numbers[0]:
            row[: x + 1] = self.blank()[: x + 1]
        elif final in "KJ":
            row[x:] = self.blank()[x:]
            self.cells[self.y + 1 :] = [
                self.blank() if final == "J" else it for it in self.cells[self.y + 1 :]
            ]
        elif final in "P@":
            row[x:] = (row[x + count :] + self.blank() if final == "P" else [" "] * count + row[x:])[
                : len(row) - x
            ]
        elif final in "LMST":
            self.scroll(self.y if final in "LM" else self.top, count if final in "MS" else -count)
        elif final == "r":
            self.top, self.bottom = count - 1, min(numbers[-1] or self.lines, self.lines) - 1


class Terminal:
    """`attached` has the arguments of `start` that put a process's three streams on it."""

    def __init__(self, columns=80, lines=24):
        self.ours, self.theirs = pty.openpty()
        self.screen, self.output, self._pending = Screen(columns, lines), "", ""
        self._decode = codecs.getincrementaldecoder("utf-8")().decode
        self.resize(columns, lines)
        self.first_settings = self.settings
        self.attached = dict.fromkeys(("stdin", "stdout", "stderr"), self.theirs)

    def close(self):
        for descriptor in filter(None, (self.ours, self.theirs)):
            os.close(descriptor)

    def hang_up(self):
        os.close(self.ours)
        self.ours = None

    def resize(self, columns, lines):
        self.read(0)
        self.screen.resize(columns, lines)
        fcntl.ioctl(self.ours, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))

    @property
    def settings(self):
        return termios.tcgetattr(self.theirs)

    @property
    def text(self):
        return "\n".join(self.screen.rows)

    def type(self, text):
        os.write(self.ours, text.encode())

    def read(self, seconds):
        while select.select([self.ours], [], [], seconds)[0]:
            self.output += (text := self._decode(os.read(self.ours, 1 << 16)))
            self._pending, seconds = self.screen.feed(self._pending + text), 0

    def wait_until(self, condition, what):
        deadline = time.monotonic() + PATIENCE / 2
        while not condition():
            if time.monotonic() > deadline:
                raise AssertionError(f"gave up waiting for {what}; the screen has:\n{self.text}")
            self.read(1)

    def expect(self, *patterns, without="(?!)"):
        """Waits until the screen matches all of these at once, and not the last."""

        def matches():
            text = self.text
            return all(re.search(each, text, re.M) for each in patterns) and not re.search(
                without, text, re.M
            )

        self.wait_until(matches, patterns)

    def enter(self, text, *patterns, **without):
        self.type(f"{text}\r")
        self.expect(*patterns, **without)
