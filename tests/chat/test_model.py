"""The chat's pure parts: keys, the editor, layout and the model."""

import random
import unittest

import support  # noqa: F401 (it puts the package on the path)

from batchcode.chat.batches import script_words
from batchcode.chat.editor import Editor
from batchcode.chat.keys import KeyDecoder
from batchcode.chat.markdown import markdown
from batchcode.chat.messages import (
    BatchesCounted,
    Completions,
    Described,
    Effect,
    ForTab,
    Item,
    Key,
    Listed,
    Notice,
    Resized,
    Shown,
    TurnEnded,
    Undelivered,
)
from batchcode.chat.model import Chat
from batchcode.chat.view import frame_of
from batchcode.chat.wrap import cells
from batchcode.context.compile import call_block, result_block
from batchcode.context.exchange import Usage
from batchcode.context.history import REASONING, TEXT, USER, Block, History, Numbering
from batchcode.failure import Failure
from batchcode.tasks.events import ConfirmationWanted, StepRecorded, TextArrived

PIECES = (
    "word ",
    "你好",
    "e\u0301",
    "👩\u200d💻",
    "\n",
    "\t",
    "\x1b[31m",
    "\x9b",
    "\u202e",
    "\ud800",
    "\0",
    "\r",
    "x" * 30,
)
PIECES += ("```", "**", "`", "- ", "# ", "> ", "12. ", "    ", "@", "/", "\\")
KEYS = "enter alt+enter escape tab up down left right home end backspace delete pageup pagedown shift+up alt+left"
KEYS += " alt+right ctrl+c ctrl+d ctrl+j ctrl+k ctrl+u ctrl+w ctrl+o ctrl+s ctrl+g"


def text_of(chance):
    return "".join(chance.choices(PIECES, k=chance.randrange(8)))


def plain(rows):
    return ["".join(span.text for span in row) for row in rows]


def typed(chat, text, key="enter"):
    return chat.update(Key("text", text)) + chat.update(Key(key))


class Keys(unittest.TestCase):
    def test_input_may_be_cut_at_any_byte(self):
        data = "é\x1b[A\x1bOB\x1b\r\x1b[200~a\r\n\x1b[Ab\x1b[201~\x1b[1;5D\x1b[99~\x7f\r".encode()
        names = ["text", "up", "down", "alt+enter", "text", "ctrl+left", "backspace", "enter"]
        for at in range(len(data)):
            keys = (decoder := KeyDecoder()).feed(data[:at]) + decoder.feed(data[at:])
            self.assertEqual(([key.name for key in keys], keys[4].text), (names, "a\n\x1b[Ab"), at)

    def test_escape_is_known_by_the_silence_after_it(self):
        decoder = KeyDecoder()
        self.assertEqual(
            (decoder.feed(b"\x1b\x1b[A\x1b"), decoder.flush(), decoder.flush()), ([], [Key("escape")], [])
        )
        self.assertEqual((decoder.feed(b"\x1b[200~no end"), decoder.flush()), ([], [Key("text", "no end")]))


class Layout(unittest.TestCase):
    def test_the_cursor_counts_cells_and_passes_over_whole_characters(self):
        editor = Editor()
        editor.set("abcd\n你e\u0301👩\u200d💻")
        editor.press(Key("backspace"))
        self.assertEqual(editor.view(10, 5), (["abcd", "你e\u0301 "], 1, 3))
        editor.press(Key("up"))
        self.assertEqual(editor.view(2, 2), (["ab", "cd"], 1, 1))
        for name in ("ctrl+u", "ctrl+e", "ctrl+y"):
            editor.press(Key(name))
        self.assertEqual(editor.text[:4], "dabc")

    def test_markdown_keeps_code_and_arithmetic_as_they_are(self):
        text = "1. one two three\n2*3*4 and a_b_c\n```\n# **kept**\n```\n> *so*"
        rows = ["1. one two ", "   three", "2*3*4 and ", "a_b_c", "```", "# **kept**", "```", "│ so"]
        self.assertEqual(plain(markdown(text, 12)), rows)

    def test_the_words_of_a_batch(self):
        defaults = ("--detach", "--modelconf=a")
        self.assertEqual(
            script_words("@'a b.py' --modelconf=b -- --deep '' $HOME", defaults),
            ["script", "a b.py", "--modelconf=b", "--detach", "--", "--deep", "", "$HOME"],
        )
        self.assertRaises(Failure, script_words, "a.py 'open", defaults)


class Model(unittest.TestCase):
    def test_a_message_that_is_too_late_follows_and_a_failure_gives_the_queue_back(self):
        chat, late = Chat(), Failure("TOO_LATE", "Late.").diagnostic()
        effects = typed(chat, "one") + typed(chat, "two") + typed(chat, "three", "alt+enter")
        self.assertEqual(effects, [Effect("start", 0, "one"), Effect("send", 0, "two")])

        chat.update(ForTab(0, Undelivered("two", late)))
        self.assertEqual(chat.update(ForTab(0, TurnEnded("completed"))), [Effect("start", 0, "two")])
        self.assertEqual(chat.update(ForTab(0, TurnEnded("failed"))), [])
        self.assertEqual(chat.editor.text, "two\n\nthree")

    def test_a_long_question_is_shown_from_its_start_and_says_what_is_hidden(self):
        chat = Chat()
        chat.update(Resized(40, 12))
        chat.update(ForTab(0, ConfirmationWanted("s", "exec_command", "rm -r src" + "\n" * 30 + "ls", print)))

        rows = plain(frame_of(chat).rows)

        self.assertEqual(rows[:2], ["Allow exec_command?", "  rm -r src"])
        self.assertIn("23 more lines", rows[9])

    def test_a_rerun_keeps_a_steering_message(self):
        chat, numbering = Chat(), Numbering(History())
        for kind, native in ((USER, {}), (TEXT, {}), (USER, {"sent": "1"}), (TEXT, {})):
            chat.update(
                ForTab(
                    0, StepRecorded("s", numbering.turn([Block(kind, "x")], "", native=native), Usage(), 0)
                )
            )
        self.assertEqual(typed(chat, "/rerun"), [Effect("rerun", 0, msg_id=3)])

    def test_the_view_stays_while_text_arrives_below_it(self):
        chat = Chat()
        chat.update(ForTab(0, TextArrived("s", 1, 0, text := "".join(f"{number}\n" for number in range(99)))))
        chat.update(Key("pageup"))
        before = frame_of(chat)
        chat.update(ForTab(0, TextArrived("s", 1, len(text), "more\n" * 9)))
        self.assertEqual(frame_of(chat).rows[:-3], before.rows[:-3])

    def test_whatever_happens_a_frame_fits_the_screen_and_has_no_control_character(self):
        chance = random.Random(19)
        for _ in range(25):
            chat, numbering = Chat(), Numbering(History())
            for _ in range(120):
                chat.update(message := self.message(chance, numbering))
                (width, height), (rows, (row, column)) = chat.size, frame_of(chat)
                self.assertEqual(len(rows), height)
                self.assertTrue(0 <= row < height and 0 <= column < width, message)
                for line in plain(rows):
                    self.assertLessEqual(cells(line), width, (line, message))
                    self.assertTrue(line.replace("\u200d", "").isprintable(), line)

    def message(self, chance, numbering):
        text = text_of(chance)
        blocks = (Block(USER, text), Block(TEXT, text), Block(REASONING, text), call_block("1", text, text))
        turn = numbering.turn([chance.choice((*blocks, result_block("1", text)))], "")
        news = (
            *(TextArrived("s", 1, 0, text), StepRecorded("s", turn, Usage(9, 0, 9), chance.randrange(10**7))),
            *(ConfirmationWanted("s", text, text, print), Shown(Described(text, text, 999_999))),
            *(TurnEnded(chance.choice(("completed", "failed"))), Undelivered(text)),
        )
        others = (
            *(
                Resized(chance.randrange(1, 50), chance.randrange(1, 15)),
                Notice(text),
                Completions([text, "a/"]),
            ),
            *(
                Listed("sessions", [Item(text, "s", "interrupted", text)] * 20),
                BatchesCounted(5, 1, 100_000),
            ),
            Key("text", chance.choice(("/rerun", "/help", "/cost", "/compact"))),
        )
        keys = Key("text", text), Key(chance.choice(KEYS.split()))
        return chance.choice(
            (*keys, *keys, ForTab(chance.randrange(2), chance.choice(news)), chance.choice(others))
        )
