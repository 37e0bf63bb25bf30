"""The file tools on every form of Unicode text, and on what is none."""

from json import dumps

from support import CliTestCase, call, calls, say, submit

TEXT = "one é中🙂\r\ntwo \ufeff上\u0a0d\r\n"  # the last two have the bytes of line ends in UTF-16
FORMS = {
    f"{encoding}{'-marked' * len(mark)}": (encoding, mark)
    for encoding in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
    for mark in ("", "\ufeff")
}


def encoded(form, text):
    encoding, mark = FORMS[form]
    return (mark + text).encode(encoding)


class Encodings(CliTestCase):
    def setUp(self):
        super().setUp()
        self.flags = (
            "--tools=+search_files,+edit_file",
            "--workdir=.",
            f"--write-roots={dumps([str(self.cwd)])}",
        )

    def assert_pages_join_up(self, text, *flags):
        def joined(pages):
            return "".join(page.get("content", page.get("excerpt")) for page in pages)

        def page_on(request):
            pages, form = request.conversation.results, request.conversation.prompt
            if request.conversation.submitted:
                return say("Bye.")
            if pages:
                self.assertEqual(pages[-1]["next_offset"], len(encoded(form, joined(pages))))
            if pages and not pages[-1]["truncated"]:
                return submit(joined(pages))
            return calls(call("read_file", path=form, offset=pages[-1]["next_offset"] if pages else 0))

        for form in FORMS:
            self.write(f"cwd/{form}", encoded(form, text))
        self.provider.default = page_on

        result = self.batch([{"name": form, "content": form} for form in FORMS], *self.flags, *flags)

        answers = {form: task["answer"] for form, task in result.tasks.items()}
        self.assertEqual(answers, dict.fromkeys(FORMS, text))

    def test_small_pages_hold_whole_characters_at_byte_offsets(self):
        self.assert_pages_join_up(TEXT, "--max-read-bytes=5")

    def test_an_excerpt_says_at_which_byte_to_go_on(self):
        self.assert_pages_join_up(TEXT * 20, "--max-tool-result-chars=200")

    def test_a_search_finds_text_and_an_edit_keeps_the_encoding_and_the_mark(self):
        paths = {form: self.write(f"cwd/{form}", encoded(form, TEXT)) for form in FORMS}
        edits = [call("edit_file", path=form, old="one é中🙂\ntwo", new="1 🙃\n2") for form in FORMS]

        found, *_ = self.feedback([call("search_files", pattern="^one.*🙂$"), *edits], *self.flags)

        matches = [{"path": form, "line": 1, "text": "one é中🙂"} for form in sorted(FORMS)]
        self.assertEqual(found["matches"], matches)
        for form, path in paths.items():
            self.assertEqual(path.read_bytes(), encoded(form, "1 🙃\r\n2 \ufeff上\u0a0d\r\n"), form)

    def test_a_refusal_names_its_cause(self):
        self.write("cwd/legacy", "café au lait".encode("cp1252"))
        self.write("cwd/image", b"\x89PNG\r\n\x1a\n\0\0\0\r")
        self.write("cwd/wide", encoded("utf-16-le-marked", "🙂 and more"))
        self.write("cwd/cut", encoded("utf-16-be", "abc")[:-1])
        cases = [
            ("0xE9 at 3 is not UTF-8.*legacy code page", call("read_file", path="legacy")),
            ("0xE9 at 3 is not UTF-8.*legacy code page", call("edit_file", path="legacy", old="au", new="")),
            ("picture, but is damaged", call("read_file", path="image")),
            ("inside a character", call("read_file", path="wide", offset=7)),
            ("inside a character", call("read_file", path="wide", offset=4)),
            ("at 4 is not UTF-16-BE.*damaged", call("read_file", path="cut")),
        ]

        told = self.feedback([made for _, made in cases], *self.flags)

        for (cause, _), feedback in zip(cases, told, strict=True):
            self.assertEqual(feedback["error"], "UNSUPPORTED_FILE")
            self.assertRegex(feedback["message"], cause)
