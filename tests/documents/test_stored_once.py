"""Media and long attachments are kept by hash, for as long as a session or a batch refers to them."""

import base64
import json
import os
import shutil

from support import call, calls, http_error, say, submit
from support.documents import DocumentCase, png

RUBRIC = "Judge fairly. " * 200


class StoredOnce(DocumentCase):
    def setUp(self):
        super().setUp()
        self.put(a_png=png(), rubric_txt=RUBRIC, rows_csv="text\none\ntwo\nthree\n")
        self.attach = "--attach=rubric.txt", "--attach=a.png"

    def remove_originals(self):
        shutil.rmtree(self.cwd)
        self.cwd.mkdir()

    def assert_sent(self):
        self.assertIn(f'<file path="rubric.txt">\n{RUBRIC}\n</file>', self.last.prompts[0])
        self.assertEqual(self.last.media, [("image/png", png())])

    def test_a_rubric_is_on_disk_once_for_all_rows_and_batches_and_a_dry_run_keeps_nothing(self):
        task = "task", "--rows=rows.csv", "--content=Judge {text}", *self.attach
        for words in (task, ("map", "rows.csv", "Judge {text}", *self.attach)):
            self.assertRegex(self.ok(*words, "--dry-run").stdout, r"Judge fairly[\s\S]*\[image/png, 64x32")
        self.assert_refused("UNSUPPORTED_FILE", *task, f"--attach={self.write('junk', bytes(9))}")
        self.assertEqual(self.blobs(), [])

        self.provider.default = submit("Fine")
        self.ok(*task, "--stop-on-submit=true")
        self.provider.default = say("Fine")
        self.ok("map", "rows.csv", "Judge {text}", *self.attach)

        self.assert_sent()
        files = (path for path in self.home.path.rglob("*") if path.is_file())
        self.assertEqual(
            [path.parent.name for path in files if b"Judge fairly" in path.read_bytes()], ["blobs"]
        )

    def test_forks_resumes_and_exports_need_no_original(self):
        self.provider.script(http_error(400), http_error(400))
        self.batchcode("task", "--name=s", "--batch=t", "--content=Judge", *self.attach)
        self.batchcode("map", "rows.csv", "Judge {text}", "--batch=m", "--limit=1", *self.attach)
        self.remove_originals()

        self.ok("batch", "resume", "t")
        self.assert_sent()
        self.batch([{"name": "f", "fork_from": "s", "content": "Again"}])
        self.assert_sent()
        self.provider.default = say("Fine")
        self.ok("batch", "resume", "m")
        self.ok("task", "m/2", "--content=Why?")
        self.assert_sent()
        self.assertRegex(self.ok("session", "show", "f").stdout, r"Judge fairly[\s\S]*\[image/png, 64x32")
        self.assertIn(RUBRIC, self.ok("session", "get", "ctx", "f", "--evt_id=1").stdout)

        self.ok("session", "export", "ctx", "f", "f.json")
        exported = json.loads((self.cwd / "f.json").read_text())
        self.assertIn(RUBRIC, exported["events"][0]["value"])
        self.assertEqual(base64.b64decode(exported["events"][0]["attachments"][0]["base64"]), png())
        shutil.rmtree(self.home.path / "state" / "blobs")
        self.assertIn("rubric.txt", self.batchcode("task", "f", "--content=Go").diagnostic("ATTACHMENT_LOST"))
        self.home.add_session("imported", exported)
        self.ok("task", "imported", "--content=Go")
        self.assert_sent()

    def test_deleting_the_last_user_frees_it(self):
        self.put(b_png=png(9, 9))
        self.provider.script(calls(call("read_file", path="b.png")), submit("Seen"), say("Done"), say("Fine"))
        self.ok("task", "--name=s", "--content=Judge", "--workdir=.", *self.attach)
        self.ok("map", "rows.csv", "Judge {text}", "--batch=m", "--limit=1", "--attach=rubric.txt")
        self.ok("session", "fork", "all", "s", "f")

        for words, left in (
            (("session", "del", "all", "s"), {png(), png(9, 9), RUBRIC.encode()}),
            (("session", "del", "ctx", "f"), {RUBRIC.encode()}),
            (("batch", "del", "m"), set()),
        ):
            self.ok(*words)
            self.assertEqual(set(self.blobs()), left)

    def test_a_deletion_spares_what_a_running_task_has_just_read_and_a_queued_one_needs(self):
        gate = self.provider.gate()
        self.provider.script(calls(call("read_file", path="a.png")), gate.hold(submit("Seen")))
        tasks = json.dumps([{"content": "Look"}, {"content": "Judge", "attach": ["rubric.txt"]}])
        running = self.start(
            "task", f"--tasks-file={self.write('t.json', tasks)}", "--workdir=.", "--parallel=1"
        )
        gate.wait_for()

        self.ok("session", "prune", "--older-than=30d")

        self.assertEqual(set(self.blobs()), {png(), RUBRIC.encode()})
        gate.open()
        self.assertEqual(running.finish().returncode, 0)

    def test_a_deletion_while_a_call_is_still_reading_its_files_costs_it_nothing(self):
        self.provider.default = say("Fine")
        self.ok("map", "rows.csv", "Judge {text}", "--batch=old", *self.attach)
        os.mkfifo(pipe := self.cwd / "pipe")
        running = self.start("map", "rows.csv", "Rate {text}", *self.attach, "--attach=pipe")

        with pipe.open("w") as file:  # which returns once the call has read the others
            self.ok("batch", "del", "old")
            self.assertEqual(self.blobs(), [])
            file.write("Hello")

        self.assertEqual(running.finish().returncode, 0)
        self.assert_sent()

    def test_an_edit_replaces_the_text_and_keeps_the_picture(self):
        self.ok("task", "--name=s", "--content=Judge", *self.attach)

        self.ok("session", "evt", "edit", "s", "--evt_id=1", "--content=Count", "--drop-suffix", "--rerun")

        self.assertEqual((self.last.prompts, len(self.last.media)), (["Count"], 1))
