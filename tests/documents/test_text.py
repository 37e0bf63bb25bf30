"""A user's file as text: Unicode is read, and a legacy code page only when it is named."""

import encodings
import json
import pkgutil
import sys
import unittest
from contextlib import suppress

from support import CliTestCase, http_error
from support.mcp_host import Host

from batchcode.documents.text import Encoding, decode
from batchcode.failure import Failure

RUSSIAN = "Да, нет"


class Decoding(unittest.TestCase):
    def test_unicode_encodings_and_line_ends_give_the_same_text(self):
        text = "Größe: „groß“, «\xa0café\xa0» 5 €\nnext\n"
        for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"):
            for end in ("\n", "\r\n", "\r"):
                self.assertEqual(decode(text.replace("\n", end).encode(name), "f"), text, name)

    def test_a_legacy_code_page_is_refused_with_its_line_and_read_once_it_is_named(self):
        for text, name in (
            ("a\ncafé", "cp1252"),
            (f"a\r\n{RUSSIAN}", "cp1251"),
            ("a\rこんにちは", "shift_jis"),
        ):
            with self.subTest(name):
                self.assertRaisesRegex(Failure, "UNSUPPORTED_FILE: f, line 2", decode, text.encode(name), "f")
                self.assertEqual(
                    decode(text.encode(name), "f", Encoding(name)).split("\n"), text.splitlines()
                )

    def test_a_byte_order_mark_wins_over_a_named_encoding(self):
        for name in ("utf-8-sig", "utf-16", "utf-32", "cp1252"):
            self.assertEqual(decode("naïve".encode(name), "f", Encoding("cp1252")), "naïve", name)

    def test_damaged_and_binary_files_are_refused(self):
        for data in ("é\n".encode() + b"\xe9", b"\xef\xbb\xbfa\r\n\xe9", "a\nb".encode("utf-16")[:-1]):
            self.assertRaisesRegex(Failure, "UNSUPPORTED_FILE: f, line 2", decode, data, "f")
        self.assertRaisesRegex(Failure, "not text.*Office or ZIP", decode, b"PK\x03\x04\x14\x00\xff", "f")

    def test_every_codec_of_python_reads_a_file_or_is_refused_with_a_code(self):
        read = set()
        for name in (module.name for module in pkgutil.iter_modules(encodings.__path__)):
            for data in (b"a\ncaf\xe9", b"\x81-\xff\n", b"not-punycode!"):
                with self.subTest(name), suppress(Failure):
                    decode(data, "f", Encoding(name).checked())
                    read.add(name)
        self.assertLessEqual({"cp1252", "cp932", "gbk", "latin_1", "mac_roman", "utf_16_le"}, read)

    def test_a_named_encoding_that_fails_is_not_suggested_again(self):
        named = Encoding("cp1252", "--encoding=cp1252")
        self.assertRaisesRegex(Failure, "not CP1252.*another encoding.$", decode, b"\x81", "f", named)


class Flags(CliTestCase):
    def setUp(self):
        super().setUp()
        self.write("cwd/rows.csv", f'text\n"{RUSSIAN}"\n'.encode("cp1251"))
        self.note = self.write("inbox/note.txt", "one\ncafé".encode("cp1252"))

    def prompts(self):
        return {request.conversation.prompt for request in self.provider.requests}

    def test_each_refusal_names_the_line_and_the_flag_that_reads_that_file(self):
        rows, attach = ("task", "--rows=rows.csv", "--content={text}"), f"--attach={self.note}"
        for words, flag in (
            (rows, " --encoding="),
            ((*rows, "--attach-encoding=cp1251"), " --encoding="),
            ((*rows, attach, "--encoding=cp1251"), " --attach-encoding="),
            (("task", f"--content-file={self.note}", "--encoding=cp1252"), "Save it as UTF-8."),
        ):
            said = self.assert_refused("UNSUPPORTED_FILE", *words).stderr
            self.assertRegex(said, f"line 2: .*{flag}")

    def test_an_unknown_encoding_is_refused_even_if_no_file_needs_it(self):
        for flag in ("--encoding=klingon", "--attach-encoding=base64", "--encoding="):
            self.assert_refused("INVALID_ARGUMENT", "task", "--content=Hi", flag)

    def test_rows_and_attachments_each_have_their_own_and_a_resume_keeps_both(self):
        self.provider.script(http_error(400))
        flags = ("--encoding=cp1251", f"--attach={self.note}", "--attach-encoding=cp1252", "--out=out.csv")
        self.assertEqual(self.batchcode("task", "--rows=rows.csv", "--content={text}", *flags).returncode, 1)

        self.ok("batch", "resume", "last")

        self.assertEqual(self.prompts(), {f'<file path="{self.note}">\none\ncafé\n</file>\n\n{RUSSIAN}'})
        self.assertIn(f'"{RUSSIAN}",completed', (self.cwd / "out.csv").read_text("utf-8-sig"))

    def test_json_rows_are_unicode_whatever_the_flag_and_wherever_they_come_from(self):
        text = json.dumps({"text": RUSSIAN}, ensure_ascii=False)
        self.write("cwd/rows.jsonl", text)

        self.ok("task", "--rows=rows.jsonl", "--content={text}", "--encoding=cp1251")
        self.ok("task", "--rows=-", "--content={text}", "--encoding=cp1251", stdin=text)

        self.assertEqual(self.prompts(), {RUSSIAN})

    def test_evals_the_server_and_python_read_attachments_in_the_named_encoding(self):
        task = {"content": "Read", "attach": [str(self.note)]}
        self.write("cwd/suite.jsonl", json.dumps({**task, "expect": {"contains": "café"}}))
        python = (
            f"import batchcode\ntry: batchcode.run({task})\nexcept batchcode.Failure as error: print(error)"
        )
        python += f"\nprint(batchcode.run({task}, encoding='cp1251', attach_encoding='cp1252')[0].answer)"

        self.assert_refused("UNSUPPORTED_FILE", "eval", "suite.jsonl")
        self.ok("eval", "suite.jsonl", "--attach-encoding=cp1252")
        served = Host(self, "--attach-encoding=cp1252").run(task)
        printed = self.ok(python, command=(sys.executable, "-S", "-X", "utf8", "-c")).stdout

        self.assertIn("café", served["tasks"][0]["answer"])
        self.assertRegex(printed, r'(?s)UNSUPPORTED_FILE.*line 2.*attach_encoding="cp1252".*café')
