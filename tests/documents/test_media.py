"""Pictures and PDFs, as attachments and as a tool's result."""

import base64
import json
import random
import shutil
import unittest

from support import Usage, call, calls, http_error, say, submit
from support.documents import (
    BLANK,
    SCAN,
    DocumentCase,
    docx,
    gif,
    jpeg,
    needs_poppler,
    paragraph,
    pdf,
    png,
    webp,
)

from batchcode.documents.kinds import PDF, PLAIN_TEXT, kind_of
from batchcode.documents.pictures import picture_size
from batchcode.failure import Failure
from batchcode.tools.mcp.mapping import feedback_of, media_of

PICTURES = [
    png(640, 480),
    jpeg(640, 480),
    gif(640, 480),
    *(webp(640, 480, it) for it in ("VP8 ", "VP8L", "VP8X")),
]
NO_POPPLER = {"PATH": "/nonexistent"}


def size_of(data):
    return picture_size(data, kind_of(data), "f")


class Headers(unittest.TestCase):
    def test_each_format_gives_its_size(self):
        self.assertEqual(list(map(size_of, PICTURES)), [(640, 480)] * 6)

    def test_one_that_is_cut_short_animated_or_vast_is_refused(self):
        cases = [(data[:-9], "cut short") for data in PICTURES]
        cases += [(gif(9, 9, frames=2), "animation"), (webp(9, 9, "VP8X", flags=2), "animation")]
        for data, cause in (*cases, (png(20000, 20000), "250 million")):
            self.assertRaisesRegex(Failure, cause, size_of, data)

    def test_damage_anywhere_gives_a_size_or_a_failure(self):
        generator, refused = random.Random(1), 0
        for data in PICTURES * 300:
            damaged = bytearray(data)
            damaged[generator.randrange(len(data))] = generator.randrange(256)
            try:
                self.assertGreater(min(picture_size(bytes(damaged), kind_of(data), "f")), 0)
            except Failure:
                refused += 1
        self.assertGreater(refused, 50)

    def test_a_pdf_is_known_after_a_few_stray_bytes_but_not_by_being_quoted(self):
        self.assertEqual(kind_of(b"\xef\xbb\xbf\n" + pdf("a")), PDF)
        self.assertEqual(kind_of(b"HTTP/1.1 200\r\n" + pdf("a"), "a.PDF"), PDF)
        for text in (b"Why is this broken?\n" + pdf("a"), b"%PDF-1.4 is how one starts"):
            self.assertEqual(kind_of(text, "a.md"), PLAIN_TEXT)

    def test_an_mcp_servers_picture_is_taken_out_of_its_text(self):
        result = {"content": [{"type": "image", "data": base64.b64encode(png()).decode()}]}

        media = media_of(result, "shot")

        self.assertEqual([(each.blob.width, each.load()) for each in media.values()], [(64, png())])
        self.assertEqual(feedback_of(result, media), {"content": "[picture 1 of shot]"})


class Pictures(DocumentCase):
    def test_every_protocol_gets_them_in_an_input_and_as_results_and_each_request_extends_the_last(self):
        self.put(a_txt=png(), b_gif=gif(9, 9), c_jpg=jpeg(9, 9), d_webp=webp(9, 9))
        self.add_profile("mistral", provider="mistral", model="mistral-large")
        for name in (*self.PROTOCOLS, "mistral"):
            self.provider.script(calls(call("read_file", path="c.jpg"), call("read_file", path="d.webp")))
            self.provider.script(submit("Seen"))
            self.ok(
                "task",
                "--content=Look",
                "--attach=a.txt",
                "--attach=b.gif",
                "--workdir=.",
                f"--modelconf={name}",
            )

            kinds = ("image/png", "image/gif", "image/jpeg", "image/webp")
            self.assertEqual(
                self.last.media, list(zip(kinds, (png(), gif(9, 9), jpeg(9, 9), webp(9, 9)), strict=True))
            )
            holders = [turn.role for turn in self.last.turns if turn.media]
            self.assertEqual(
                holders, ["user", "user"] if name in ("chat", "mistral") else ["user", "tool", "tool"]
            )
            before, after = (each.body for each in self.provider.requests[-2:])
            self.assertTrue(after.startswith(before.rstrip(b"]}")), name)

    def test_what_a_model_cannot_take_is_refused_with_no_request_and_no_history(self):
        self.put(
            a_png=png(), long_png=png(9000, 10), wide_png=png(2001, 10), big_png=png(padding=bytes(7_600_000))
        )
        self.add_profile("pro", provider="deepseek", model="deepseek-v4-pro")
        self.add_profile("mistral", provider="mistral", model="mistral-large")
        cases = {
            "cannot see": {"attach": ["a.png"], "vision": False},
            "deepseek-v4-pro cannot see": {"attach": ["a.png"], "modelconf": "pro"},
            "9,000 pixels long, and mock-model takes 8,000": {
                "attach": ["long.png"],
                "modelconf": "anthropic",
            },
            "2,000 in a request with over 20": {"attach": ["wide.png"] * 21, "modelconf": "anthropic"},
            "7.6 MB, and mock-model takes 7.5 MB": {"attach": ["big.png"], "modelconf": "anthropic"},
            "9 pictures": {"attach": ["a.png"] * 9, "modelconf": "mistral"},
        }
        tasks = [{"name": f"t{at}", "content": "Look", **keys} for at, keys in enumerate(cases.values())]

        dry, result = self.batch(tasks, "--dry-run"), self.batch(tasks)

        self.assertEqual((dry.json["refused"], result.returncode, self.provider.requests), (6, 2, []))
        for cause, task in zip(cases, result.json["tasks"], strict=True):
            self.assertIn(cause, task["error"]["message"])
        self.ok("task", "t1", "--content=Look", "--attach=a.png", "--vision=true")
        self.assertEqual((len(self.last.prompts), len(self.last.media)), (1, 1))

    def test_one_picture_too_many_leaves_the_session_usable(self):
        self.put(a_png=png())
        self.add_profile("mock", provider="mistral", model="mistral-large")
        self.ok("task", "--name=s", "--content=Look", *["--attach=a.png"] * 8)

        self.assert_failed(
            self.batchcode("task", "s", "--content=More", "--attach=a.png"), "INPUT_TOO_LARGE", 2
        )

        self.ok("task", "s", "--content=Sum up")

    def test_a_tool_tells_a_model_that_cannot_see_and_the_user_too(self):
        self.put(a_png=png(), b_docx=docx(paragraph("Dear Sir")), c_xls=b"\xd0\xcf\x11\xe0\0")
        self.provider.script(calls(*(call("read_file", path=name) for name in ("a.png", "b.docx", "c.xls"))))

        result = self.ok("task", "--content=Look", "--workdir=.", "--vision=false")

        picture, word, old = self.provider.requests[1].conversation.results
        self.assertEqual((picture["error"], word["content"]), ("UNSUPPORTED_MEDIA", "Dear Sir"))
        self.assertIn("Save it as .xlsx", old["message"])
        self.assertIn("a.png is a picture", result.stderr)
        self.assertEqual((self.last.media, self.blobs()), ([], []))

    def test_a_server_that_says_it_cannot_see_is_not_asked_again(self):
        self.put(a_png=png())
        self.provider.script(http_error(500, "image input is not supported - hint: provide the mmproj"))
        self.provider.script(http_error(400, "Unsupported content type: file"))

        result = self.batchcode("task", "--content=Look", "--attach=a.png")

        self.assertIn("--vision=false", result.diagnostic("API_HTTP_ERROR"))
        self.assertEqual(len(self.provider.requests), 1)
        self.assertIn("--pdf=text", self.batchcode("task", "--content=Look", "--attach=a.png").stderr)

    def test_estimates_budgets_and_pacing_go_by_pixels(self):
        for at in range(3):
            self.write(f"cwd/{at}.png", png(640, 320, padding=bytes([at]) * 1_000_000))
        self.write("cwd/small.png", png(640, 320))
        self.provider.default = say("Seen", usage=None)

        def estimate(pattern):
            return self.map_files(pattern, "--dry-run", "--json")[0].json["estimate"]["input_tokens"]

        self.assertAlmostEqual(estimate("0.png"), estimate("small.png"), delta=2)
        self.assertIn(estimate("0.png"), range(200, 260))  # 20 by 10 patches, and the text
        # By its bytes, one picture would be over the budget, and hold the next up for minutes.
        flags = "--budget-tokens=5000", "--max-output-tokens=100", "--tokens-per-minute=100000", "--out=o.csv"
        usage = self.map_files("?.png", *flags, "--json")[0].json["usage"]
        self.assertIn(usage["input_tokens"], range(600, 1200))

    def test_compaction_says_which_picture_it_hides(self):
        self.put(a_png=png(1600, 1600))
        self.provider.default = say("Seen", usage=Usage(0, 0, 1))
        flags = "--answer-via=text", "--tools=none"
        self.ok("task", "--name=s", "--content=Look", "--attach=a.png", *flags)

        self.ok("task", "s", "--content=And now?", "--context-limit=1500")

        self.assertEqual(self.last.media, [])
        self.assertIn("[no longer shown: a.png]", self.last.prompts[0])

    def test_a_shared_picture_lies_before_the_cache_mark(self):
        self.put(a_png=png(1600, 1600, bytes(5000)), rows_csv="text\none\ntwo\n")
        self.provider.default = say("Seen")

        self.ok("map", "rows.csv", "Compare: {text}", "--attach=a.png", "--modelconf=anthropic")

        blocks = self.provider.requests[-1].json["messages"][0]["content"]
        marks = [(block["type"], "cache_control" in block) for block in blocks]
        self.assertEqual(marks, [("text", False), ("image", False), ("text", True), ("text", False)])


class Pdfs(DocumentCase):
    def test_a_provider_that_takes_one_gets_it_as_it_is_with_no_poppler(self):
        self.put(a_pdf=(data := pdf("Total 12")), copy=data)
        self.add_profile("mistral", provider="mistral", model="mistral-large")
        for flag in (*(f"--modelconf={name}" for name in (*self.PROTOCOLS, "mistral")), "--pdf=document"):
            self.provider.script(calls(call("read_file", path="copy")), submit("Read"))
            self.ok("task", "--content=Read", "--attach=a.pdf", "--workdir=.", flag, env=NO_POPPLER)
            self.assertEqual(self.last.media, [(PDF, data)] * 2)

    def test_without_poppler_the_package_is_named_and_the_source_is_never_sent(self):
        self.put(a_pdf=pdf("Total 12"), locked_pdf=pdf("a", is_encrypted=True), cut_pdf=pdf("a")[:-50])

        _, rows = self.map_files("*.pdf", env=NO_POPPLER)

        self.assertRegex(rows["a.pdf"]["error"], "MISSING_PROGRAM.*poppler-utils")
        self.assertIn("is an encrypted PDF", rows["locked.pdf"]["error"])
        self.assertIn("is a broken PDF", rows["cut.pdf"]["error"])
        self.assertIn("poppler-utils", self.ok("doctor", "--samples=1", env=NO_POPPLER).stdout)
        self.assert_refused("UNSUPPORTED_FILE", "task", "--content-file=a.pdf")
        self.assert_refused("UNSUPPORTED_FILE", "map", "a.pdf", "Read {index}")
        self.assertEqual(self.provider.requests, [])
        (found,) = self.feedback(
            [call("search_files", pattern="Total")], "--workdir=.", "--tools=+search_files"
        )
        self.assertEqual(found["matches"], [])

    @needs_poppler
    def test_elsewhere_it_is_text_with_a_picture_of_each_page_that_has_none(self):
        self.put(a_pdf=pdf("Total 12", SCAN, SCAN + "Scanned with Zap", "The end", BLANK))
        self.put(b_pdf=pdf(SCAN + "A chart and many words.\n" * 40))
        self.provider.default = say("Read")

        self.map_files("a.pdf")

        text = (
            "[page 1] Total 12 [page 2] [page 3] Scanned with Zap [page 4] The end [page 5] </file> Read this"
        )
        self.assertIn(text, " ".join(self.last.prompt.split()))
        self.assertEqual([size_of(data) for _, data in self.last.media], [(1176, 1568)] * 3)
        self.map_files("a.pdf", "--pdf=text")
        self.assertEqual(len(self.provider.requests), 1)
        for flags in ((), (), ("--batch=other",)):  # the warning stays with the answer
            self.assertIn("b.pdf, page 1", self.map_files("b.pdf", *flags)[0].diagnostic("PICTURES_NOT_SENT"))
        self.assertIn("installed", self.ok("doctor", "--samples=1").stdout)

    @needs_poppler
    def test_the_flag_overrides_the_provider_and_only_rows_with_a_pdf_are_asked_again(self):
        self.put(a_pdf=pdf("Total 12", "The end"), b_txt="Hello")
        self.provider.default = say("Read")
        self.map_files("*.*", "--modelconf=chat")

        for form, has_text, count in (("text", True, 0), ("images", False, 2)):
            self.provider.requests.clear()
            self.map_files("*.*", "--modelconf=chat", f"--pdf={form}")
            self.assertEqual(len(self.provider.requests), 1)
            self.assertEqual(("Total 12" in self.last.prompt, len(self.last.media)), (has_text, count))

    @needs_poppler
    def test_pages_that_a_model_cannot_see_are_reported_and_bad_files_say_why(self):
        self.put(mixed_pdf=pdf("Total 12", SCAN), scan_pdf=pdf(SCAN), locked_pdf=pdf("a", is_encrypted=True))
        self.put(cut_pdf=pdf("a")[:150])
        self.provider.default = say("Read")

        result, rows = self.map_files("*.pdf", "--vision=false")

        self.assertEqual(len(self.provider.requests), 1)
        self.assertIn("[page 2]\n[This page has no text", self.last.prompt)
        self.assertIn("mixed.pdf, page 2", result.diagnostic("PAGES_NOT_SENT"))
        for name, cause in (
            ("scan", "has pictures for pages"),
            ("locked", "an encrypted PDF"),
            ("cut", "broken PDF"),
        ):
            self.assertIn(cause, rows[f"{name}.pdf"]["error"])

    @needs_poppler
    def test_poppler_gets_no_key_and_ends_with_the_task(self):
        self.put(a_pdf=pdf("Total 12"))
        script = f"#!/bin/sh\nexport -p > {self.root}/seen\nexec {shutil.which('sleep')} 600\n"
        self.write("bin/pdftotext", script).chmod(0o755)
        env = {"PATH": f"{self.root}/bin:{self.env['PATH']}", "SOME_KEY": "secret"}

        result = self.batchcode(
            "task", "--content=Read", "--attach=a.pdf", "--task-timeout-seconds=1", env=env
        )

        self.assert_failed(result, "TASK_TIMEOUT", 4)
        self.assertNotIn("SOME_KEY", (self.root / "seen").read_text())

    @needs_poppler
    def test_a_session_that_changes_provider_has_its_pdf_converted(self):
        self.put(a_pdf=pdf("Total 12"))
        self.ok("task", "--name=s", "--content=Read", "--attach=a.pdf", "--modelconf=anthropic")

        self.ok("task", "s", "--content=Again", "--modelconf=mock")

        self.assertEqual((self.last.media, "Total 12" in self.last.prompts[0]), ([], True))

    @needs_poppler
    def test_read_file_pages_through_a_scan_with_each_picture_once(self):
        self.put(a_pdf=pdf("Total 12", *[SCAN] * 5))

        def read_on(request):
            first = next(json.loads(turn.text) for turn in request.conversation.turns if turn.role == "tool")
            self.assertEqual((first["truncated"], len(request.conversation.media)), (True, 4))
            return calls(call("read_file", path="a.pdf", offset=first["next_offset"]))

        self.provider.script(calls(call("read_file", path="a.pdf")), read_on, submit("Read"))

        self.ok("task", "--content=Read", "--workdir=.")

        results = [json.loads(turn.text) for turn in self.last.turns if turn.role == "tool"]
        self.assertIn("Total 12", results[0]["content"])
        self.assertEqual((results[1]["content"][:8], results[1]["truncated"]), ("[page 6]", False))
        self.assertEqual((len(self.last.media), len(self.blobs())), (5, 1))
