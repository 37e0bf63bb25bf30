"""Speed, held by counting work instead of timing it. scripts/bench.py does the timing."""

import re
import sys
from collections import Counter

from support import CliTestCase, call, calls, say, submit, tally
from support.home import assistant_evt, make_ctx, user_evt

OPTIONAL_ROOMS = ("batchcode.bulk", "batchcode.maintenance", "batchcode.scripting", "batchcode.serve")
OPTIONAL_ROOMS += ("batchcode.evals", "batchcode.memory", "batchcode.chat")
SLOW_MODULES = ("asyncio", "concurrent", "csv", "ctypes", "dataclasses", "decimal", "difflib", "inspect")
SLOW_MODULES += ("logging", "multiprocessing", "pathlib", "sqlite3", "subprocess")


def numbered(count, **keys):
    return [{"content": f"Task {number}", **keys} for number in range(count)]


class Work(CliTestCase):
    def tally(self, tasks, *flags):
        """Runs a batch, and returns each piece of its work as (kind, size, subject)."""
        log = self.root / "tally.log"
        program = f"import runpy; runpy.run_path({tally.__file__!r}, run_name='__main__')"
        command = (sys.executable, "-S", "-c", program, str(log))
        result = self.batch(tasks, *flags, command=command)
        self.assertEqual(
            [task["status"] for task in result.json["tasks"]], ["completed"] * len(tasks), result
        )
        notes = (line.split("\t") for line in log.read_text().splitlines())
        return [(kind, int(size), subject) for kind, size, subject in notes]

    def test_a_batch_shares_its_connections_its_index_and_its_syncs(self):
        self.home.add_session("earlier")
        tasks, parallel = 32, 4
        work = self.tally(numbered(tasks), f"--parallel={parallel}")

        with self.subTest("connections"):
            self.assertEqual(len(self.provider.requests), 2 * tasks)
            self.assertLessEqual(self.provider.connections, parallel)
        with self.subTest("index"):
            opened = Counter(kind for kind, _, path in work if "session_index" in path and "open" in kind)
            self.assertEqual(opened["open for writing"], 1)
            self.assertIn(opened["open for reading"], (1, 2))  # a sync opens the draft
        with self.subTest("settings"):
            self.assertEqual(sum(path.endswith("model/mock.txt") for _, _, path in work), 1)

    def test_tasks_that_end_together_are_synced_together(self):
        tasks = 192
        self.provider.default = self.provider.gate(opens_at=tasks).hold(submit("done"))
        work = self.tally(numbered(tasks, stop_on_submit=True), f"--parallel={tasks}")

        # Timing shapes the groups here, and a small one syncs each file; test_saver counts exactly.
        self.assertIn(sum(kind == "sync" for kind, _, _ in work), range(1, tasks))

    def test_a_late_step_writes_no_more_than_an_early_one(self):
        page = self.write("inbox/page.md", "A line of the page.\n" * 50)

        def written(steps):
            self.provider.script(*[calls(call("read_file", path=str(page)))] * steps, submit("done"))
            work = self.tally(numbered(1))
            return sum(size for kind, size, path in work if kind == "write" and str(self.home.path) in path)

        short, middle, long = map(written, (1, 10, 19))

        early, late = (middle - short) / 9, (long - middle) / 9
        self.assertLess(late, early * 1.05)
        # The page goes once to the journal and once to ctx.json.
        self.assertIn(int(late / page.stat().st_size), (2, 3))

    def test_forks_read_and_parse_their_source_once(self):
        source = self.home.add_session("source", make_ctx([user_evt(tally.MARK)], [assistant_evt("Noted.")]))
        work = self.tally(numbered(12, fork_from="source"), "--parallel=4")

        self.assertEqual(
            {request.conversation.prompts[0] for request in self.provider.requests}, {tally.MARK}
        )
        self.assertEqual(work.count(("open for reading", 0, str(source.path / "ctx.json"))), 1)
        self.assertEqual(sum(kind == "parse" for kind, _, _ in work), 1)

    def test_a_task_opens_nothing_of_other_sessions(self):
        others = [self.home.add_session(f"other-{number}").id for number in range(3)]
        paths = " ".join(path for _, _, path in self.tally(numbered(1, name="own")))

        self.assertEqual(
            [key for key in self.home.names.values() if key in paths], [self.home.names["own"]], others
        )


class StartUp(CliTestCase):
    def imported(self, *args):
        result = self.ok(*args, command=(sys.executable, "-S", "-v", "-m", "batchcode"))
        modules = set(re.findall(r"^import '([\w.]+)'", result.stderr, re.MULTILINE))
        self.assertIn("batchcode.store.index", modules)
        return modules

    def assert_none_of(self, modules, *unwanted):
        prefixes = tuple(f"{name}." for name in unwanted)
        self.assertEqual(sorted(name for name in modules if f"{name}.".startswith(prefixes)), [])

    def test_a_plain_task_loads_no_optional_feature_and_no_slow_module(self):
        modules = self.imported("task", "--content=Hello")

        self.assert_none_of(modules, *OPTIONAL_ROOMS, *SLOW_MODULES)
        self.assert_none_of(modules, "batchcode.providers.anthropic", "batchcode.providers.responses")
        self.assert_none_of(
            modules,
            "batchcode.schema.validate",
            "batchcode.cli.commands.session",
            "batchcode.cli.commands.gconf",
        )

    def test_ask_loads_no_more_than_it_needs(self):
        self.provider.script(say("Hello"))
        unused = ("curses", "termios", "batchcode.tools.file_tools", "batchcode.api.watching")

        self.assert_none_of(self.imported("ask", "Hello"), *OPTIONAL_ROOMS, *SLOW_MODULES, *unused)

    def test_session_list_loads_no_network_code(self):
        self.home.add_session("earlier")
        modules = self.imported("session", "list")

        self.assert_none_of(modules, *OPTIONAL_ROOMS, *SLOW_MODULES, "ssl", "_ssl", "socket", "http", "email")
        self.assert_none_of(
            modules, "batchcode.providers", "batchcode.runner", "batchcode.agent", "batchcode.tools"
        )
