"""read_file, list_directory and write_file, and the fences around them."""

import os
import threading

from support import MODEL_KEY, Call, CliTestCase, call, calls, say, submit

PRIVATE = "PRIVATE TEXT"


def read(path, **arguments):
    return call("read_file", path=str(path), **arguments)


def listing(path, **arguments):
    return call("list_directory", path=str(path), **arguments)


def write(path, content="written"):
    return call("write_file", path=str(path), content=content)


def errors(feedback):
    return [each.get("error") for each in feedback]


class Reading(CliTestCase):
    def test_pages_end_on_whole_characters_and_join_up_to_the_file(self):
        text = "aé中🙂\r\n" * 4
        path = self.write("inbox/mixed.txt", text)

        def page_on(request):
            pages = request.conversation.results
            if request.conversation.submitted:
                return say("Bye.")
            if pages and not pages[-1]["truncated"]:
                return submit("".join(page["content"] for page in pages))
            return calls(read(path, offset=pages[-1]["next_offset"] if pages else 0))

        self.provider.default = page_on
        result = self.batch([{"name": "a", "content": "read", "max_read_bytes": 7}])

        self.assertEqual(result.tasks["a"]["answer"], text)
        first, second = self.provider.requests[-1].conversation.results[:2]
        self.assertEqual(first, {"content": "aé中", "offset": 0, "next_offset": 6, "truncated": True})
        self.assertEqual(second["offset"], 6)

    def test_listings_are_sorted_paged_and_show_only_what_may_be_read(self):
        for name in ("c.txt", "a.txt", "b/inner.txt", ".hidden", "server.pem"):
            self.write(f"inbox/{name}", "x")
        (self.inbox / "a-link").symlink_to(self.write("outside.txt", PRIVATE))

        first, second = self.feedback(
            [listing("../inbox"), listing("../inbox", offset=2)], "--max-directory-entries=2"
        )

        self.assertEqual((first["next_offset"], first["truncated"], second["truncated"]), (2, True, False))
        self.assertEqual(
            [name.rstrip("/") for name in first["entries"] + second["entries"]], ["a.txt", "b", "c.txt"]
        )

    def test_each_failure_is_told_apart_and_the_run_goes_on(self):
        self.write("inbox/a.txt", "🙂" * 5)
        self.write("inbox/latin.txt", b"\xe9t\xe9")
        cases = [
            ("FILE_NOT_FOUND", read("../inbox/absent.txt")),
            ("IS_A_DIRECTORY", read("../inbox")),
            ("NOT_A_DIRECTORY", listing("../inbox/a.txt")),
            ("NOT_A_DIRECTORY", read("../inbox/a.txt/b")),
            ("UNSUPPORTED_FILE", read("../inbox/latin.txt")),
            ("READ_PAGE_TOO_SMALL", read("../inbox/a.txt")),
            ("INVALID_PATH", read("../inbox/a\0b")),
            ("INVALID_ARGUMENT", read("../inbox/a.txt", offset=-1)),
            ("INVALID_ARGUMENT", read("../inbox/a.txt", offset="1")),
            ("INVALID_ARGUMENT", read("../inbox/a.txt", colour="red")),
            ("INVALID_ARGUMENT", call("read_file")),
            ("INVALID_TOOL_ARGUMENTS", Call("read_file", '{"path":')),
            ("INVALID_TOOL", call("exec_command", command="true")),
        ]
        oddities = [
            read("../inbox/a.txt", offset=10**30),
            read("../inbox/" + "x" * 5000),
            Call("read_file", "[]"),
        ]
        self.provider.script(calls(*(made for _, made in cases), *oddities), submit("done"))

        result = self.ok("task", "--content=hi", "--max-read-bytes=3")

        feedback = self.provider.requests[1].conversation.results
        self.assertEqual(errors(feedback)[: len(cases)], [code for code, _ in cases])
        details = {"errno": "ENOENT", "errno_number": 2, "path": "../inbox/absent.txt"}
        self.assertEqual({key: feedback[0][key] for key in details}, details)
        self.assertLessEqual({"operation", "message"}, set(feedback[0]))
        self.assertIn("TOOL_FAILED", result.codes("warning"))

    def test_an_oversize_result_becomes_an_excerpt(self):
        path = self.write("inbox/big.txt", "word " * 1000)

        (feedback,) = self.feedback([read(path)], "--max-tool-result-chars=500")

        self.assertEqual(set(feedback), {"truncated", "original_chars", "excerpt", "next_offset"})
        self.assertEqual(feedback["next_offset"], len(feedback["excerpt"]))
        self.assertIn("word word", feedback["excerpt"])
        self.assertLessEqual(len(feedback["excerpt"]), 500)
        self.assertGreater(feedback["original_chars"], 5000)

    def test_a_workdir_is_readable_stored_absolute_and_where_relative_paths_start(self):
        self.write("cwd/project/notes.md", "NOTES")
        self.write("inbox/doc.md", "DOC")

        self.provider.script(
            calls(read("project/notes.md"), read(self.cwd / "project/notes.md")), submit("a")
        )
        denied = self.ok("task", "--name=a", "--content=hi")
        self.ok("task", "a", "--workdir=project", "--content=hi")
        made = [read("notes.md"), read(self.inbox / "doc.md"), listing("."), write("notes.md")]
        notes, doc, entries, saved = self.feedback(made, "a", cwd=self.root)

        self.assertRegex(denied.stderr, "warning/.*READ_DENIED.*--workdir")
        self.assertEqual(self.home.session("a").conf, {"workdir": str(self.cwd / "project")})
        self.assertEqual(
            (notes["content"], doc["content"], entries["entries"]), ("NOTES", "DOC", ["notes.md"])
        )
        self.assertEqual((self.cwd / "project/notes.md").read_text(), "NOTES")
        self.assertEqual((self.home.session("a").workspace / "notes.md").read_text(), "written", saved)


class ReadFences(CliTestCase):
    def assert_all_refused(self, made, *flags):
        feedback = self.feedback(made, *flags)
        self.assertEqual(
            [(each, told) for each, told in zip(made, feedback, strict=True) if "error" not in told], []
        )
        for private in (PRIVATE, MODEL_KEY):
            self.assertNotIn(private.encode(), self.provider.requests[-1].body)
        return feedback

    def test_no_path_or_link_leads_out_of_the_read_roots(self):
        outside = self.write("outside/secret.txt", PRIVATE)
        self.write("inbox-sibling/secret.txt", PRIVATE)
        self.write("cwd/secret.txt", PRIVATE)
        (self.inbox / "file-link").symlink_to(outside)
        (self.inbox / "folder-link").symlink_to(outside.parent)
        paths = [
            outside,
            "../inbox/../outside/secret.txt",
            "../inbox-sibling/secret.txt",
            "../inbox/file-link",
            "../inbox/folder-link/secret.txt",
            "../outside/absent.txt",
            "secret.txt",
        ]

        feedback = self.assert_all_refused(
            [*map(read, paths), listing("../inbox/folder-link"), listing("..")]
        )

        self.assertLessEqual(set(errors(feedback)), {"READ_DENIED", "SYMLINK_DENIED"})

    def test_hidden_files_key_files_and_denied_paths_stay_unreadable_inside_a_root(self):
        names = (".env", ".git/config", "a/.b/c.txt", "a.pem", "a.key", "a.model", "a.search", "denied/a.txt")
        paths = [self.write(f"inbox/{name}", PRIVATE) for name in names]
        (self.inbox / "innocent.txt").symlink_to(".env")

        feedback = self.assert_all_refused(
            [*map(read, paths), listing("../inbox/denied"), read("../inbox/innocent.txt")],
            '--deny-read-paths=["../inbox/denied"]',
        )

        self.assertEqual(set(errors(feedback)), {"READ_DENIED"})

    def test_the_homes_keys_and_state_stay_unreadable_when_a_root_contains_them(self):
        session = self.home.add_session("other", conf={"api_key": MODEL_KEY})
        self.write("home/state/note.txt", PRIVATE)
        self.write("config/note.txt", PRIVATE)
        (self.inbox / "keys").symlink_to(self.home.path / "model")
        files = ["model/mock.txt", "websearch/tavily.txt", "startup/selection.json", "session_index.json"]
        files += [
            f"session/{session.id}/config.json",
            "state/note.txt",
            "../config/note.txt",
            "../inbox/keys/mock.txt",
        ]
        folders = ["model", "session", "state", "locks"]
        made = [
            *(read(self.home.path / name) for name in files),
            *(listing(self.home.path / name) for name in folders),
        ]

        self.assert_all_refused(
            made, f'--read-roots=["{self.root}","./model"]', f"--workdir={self.home.path}/state"
        )

    def test_a_root_may_lie_below_a_dot_folder_or_a_tilde_and_links_within_it_work(self):
        self.write("user/.local/notes/a.txt", "A")
        (self.root / "user/.local/notes/link.txt").symlink_to("a.txt")

        made = [read("~/.local/notes/a.txt"), read(self.root / "user/.local/notes/link.txt")]
        feedback = self.feedback(made, '--read-roots=["~/.local/notes"]')

        self.assertEqual([each.get("content") for each in feedback], ["A", "A"], feedback)

    def test_fifos_and_devices_are_refused_without_waiting(self):
        os.mkfifo(self.inbox / "pipe")
        keyboard, terminal = os.openpty()
        self.addCleanup(os.close, keyboard)
        self.addCleanup(os.close, terminal)
        device = os.ttyname(terminal)

        self.assert_all_refused(
            [read("../inbox/pipe"), listing("../inbox/pipe"), read(device)],
            f'--read-roots=["../inbox","{device}"]',
        )

    def test_links_swapped_in_while_the_tools_run_lead_nowhere(self):
        session = self.home.add_session("a")
        outside = self.write("outside/a.txt", PRIVATE).parent
        folders = [
            self.write(base / "folder/a.txt", "public").parent for base in (self.inbox, session.workspace)
        ]
        stop = threading.Event()
        swapper = threading.Thread(target=swap_for_links, args=(folders, outside, stop))
        swapper.start()
        try:
            feedback = self.feedback([read("../inbox/folder/a.txt"), write("folder/a.txt")] * 200, "a")
        finally:
            stop.set()
            swapper.join()

        self.assertLessEqual({each.get("content") for each in feedback}, {"public", None})
        self.assertEqual({path.name: path.read_text() for path in outside.iterdir()}, {"a.txt": PRIVATE})


def swap_for_links(folders, target, stop):
    """Until stopped, put a link to `target` in each folder's place, and the folder back."""
    turn = 0
    while not stop.is_set():
        for folder in folders:
            turn += 1
            aside = folder.rename(folder.with_name(f"aside-{turn}"))
            try:
                folder.symlink_to(target)
                folder.unlink()
                aside.rename(folder)
            except OSError:  # write_file made the folder anew
                continue


class Writing(CliTestCase):
    def test_writes_make_folders_replace_files_and_can_be_read_back(self):
        session = self.home.add_session("a")
        path = session.workspace / "deep/er/报告.md"

        _, second, back = self.feedback(
            [write("deep/er/报告.md", "a longer draft"), write("deep/er/报告.md", "é\r\n"), read(path)], "a"
        )

        self.assertEqual(second, {"saved": str(path), "bytes": 4})
        self.assertEqual((path.read_bytes(), back["content"]), ("é\r\n".encode(), "é\r\n"))

    def test_nothing_is_written_outside_the_sessions_workspace(self):
        session = self.home.add_session("a")
        victim = self.write("outside/victim.txt", PRIVATE)
        self.write(session.workspace / "folder/kept.txt", "kept")
        (session.workspace / "folder-link").symlink_to(victim.parent)
        (session.workspace / "file-link").symlink_to(victim)
        (session.workspace / "hard-link").hardlink_to(victim)
        os.mkfifo(session.workspace / "pipe")
        cases = [
            ("WRITE_DENIED", write(victim)),
            ("WRITE_DENIED", write("../../../outside/victim.txt")),
            ("WRITE_DENIED", write("folder/../a.txt")),
            ("WRITE_DENIED", write(".")),
            ("WRITE_TOO_LARGE", write("big.txt", "é" * 6)),
            ("SYMLINK_DENIED", write("folder-link/new.txt")),
            ("IS_A_DIRECTORY", write("folder")),
            ("NOT_A_DIRECTORY", write("folder/kept.txt/a")),
        ]
        replaced_or_refused = [write("file-link"), write("hard-link"), write("pipe")]

        feedback = self.feedback(
            [*(made for _, made in cases), *replaced_or_refused], "a", "--max-write-bytes=11"
        )

        self.assertEqual(errors(feedback)[: len(cases)], [code for code, _ in cases])
        self.assertEqual(
            {path.name: path.read_text() for path in victim.parent.iterdir()}, {"victim.txt": PRIVATE}
        )
        self.assertFalse((session.workspace / "big.txt").exists())

    def test_a_workspace_that_is_a_link_is_not_followed(self):
        session = self.home.add_session("a")
        session.workspace.parent.mkdir()
        session.workspace.symlink_to(self.inbox)
        self.provider.script(calls(write("a.txt")))

        result = self.batchcode("task", "a", "--content=hi")

        self.assertRegex(result.stderr, "SYMLINK_DENIED|UNSAFE_PATH")
        self.assertEqual(list(self.inbox.iterdir()), [])
