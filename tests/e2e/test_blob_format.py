"""A stored batch of format 3 and sessions with blobs open whole. The fixture's README says what made them."""

from pathlib import Path

from support.documents import DocumentCase, pdf

FIXTURE = Path(__file__).parent / "fixtures" / "blobs-format-3"
RUBRIC = "Judge fairly. " * 80


class StoredBlobs(DocumentCase):
    def setUp(self):
        super().setUp()
        self.copy_fixture(FIXTURE)
        for path in list(self.home.path.glob("state/blobs/*.txt")):
            path.rename(path.with_suffix(""))

    def assert_sent(self):
        self.assertIn(f'<file path="rubric.txt">\n{RUBRIC}\n</file>', self.last.prompts[0])
        self.assertEqual(self.last.media, [("application/pdf", pdf("Total 12"))])

    def test_a_resume_and_a_further_turn_send_the_stored_files(self):
        result = self.batchcode("batch", "resume", "files", "--json")

        self.assert_outcomes(result, {"done": None, "failed": None, "skipped": "UNSUPPORTED_FILE"})
        self.assertEqual({each.conversation.prompt[-6:] for each in self.provider.requests}, {"Second"})
        self.assert_sent()
        self.ok("task", "done", "--content=Why?")
        self.assert_sent()

    def test_the_same_files_are_known_by_the_stored_digests(self):
        self.put(rubric_txt=RUBRIC, a_pdf=pdf("Total 12"), bad_txt="Mended")

        dry = self.ok("task", "--tasks-file=tasks.json", "--batch=files", "--pdf=document", "--dry-run")

        self.assertIn("3 tasks, to_run=2, completed=1;", dry.stdout)
