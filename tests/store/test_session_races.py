"""Sessions under many writers, after damage and after a kill."""

import fcntl
import os
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from unittest import mock

from support.home import make_ctx, read_json, user_evt, write_json
from support.in_process import InProcessCase


class HomeCase(InProcessCase):
    def setUp(self):
        super().setUp()
        self.a = self.home.add_session("a", make_ctx([user_evt("hi")]), {"top_p": 0.5})
        self.b = self.home.add_session("b", make_ctx([user_evt("ho")]))
        self.pending = self.home.path / "state/index-transaction.json"

    def assert_consistent(self):
        ids = set(self.home.names.values())
        self.assertEqual({path.name for path in self.home.path.glob("session/*")}, ids)
        self.assertLessEqual({path.stem for path in self.home.path.glob("*/s_*.lock")}, ids)
        self.assertFalse(self.pending.exists())
        for session in map(self.home.session, self.home.names):
            self.assertEqual((session.info["id"], session.ctx["schema_version"]), (session.id, 1))
            self.assertIsInstance(session.conf, dict)


class Races(HomeCase):
    def until_free(self, command):
        for _ in range(20):
            result = self.start("session", *command.split()).finish()
            if result.returncode != 3:
                break
        return result

    def test_twenty_writers_at_once_lose_no_update(self):
        old = [self.home.add_session(f"old{number}") for number in range(6)]
        fields = ["max_model_calls", "max_tool_calls", "max_read_bytes", "max_write_bytes"]
        commands = [
            *("add twin", "add twin", "add new0", "add new1"),
            *(f"rename old{number} moved{number}" for number in range(3)),
            *(f"del all old{number}" for number in range(3, 6)),
            *(f"fork all a fork{number}" for number in range(3)),
            *(f"set conf a --{field}=7" for field in fields),
            *(f"evt add a --after_msg=1 --content={number}" for number in range(3)),
        ]

        with ThreadPoolExecutor(20) as pool:
            results = list(pool.map(self.until_free, commands))

        self.assertEqual(sorted(each.codes("critical") for each in results[:2]), [[], ["TARGET_EXISTS"]])
        self.assertEqual([each.returncode for each in results[2:]], [0] * 18, results)
        made = {f"{stem}{number}" for stem in ("moved", "fork") for number in range(3)}
        self.assertEqual(set(self.home.names), {"a", "b", "twin", "new0", "new1", *made})
        self.assertEqual([self.home.names[f"moved{n}"] for n in range(3)], [each.id for each in old[:3]])
        self.assertEqual(self.a.conf, {"top_p": 0.5, **dict.fromkeys(fields, 7)})
        self.assertEqual(sorted(self.a.values("user_content")), ["0", "1", "2", "hi"])
        self.assert_consistent()

    def test_a_management_lock_blocks_deletion_but_is_not_a_run(self):
        with self.write(self.home.path / "locks" / f"{self.a.id}.lock", "").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)

            self.assertIn("Active sessions:\nInactive sessions:\na\t", self.session("list").stdout)
            self.assert_refused("BUSY", "session", "del", "all", "a", status=3)
            self.session("del", "all", "b")


class Damage(HomeCase):
    def test_a_damaged_index_stops_session_commands_with_its_path_until_it_is_rebuilt(self):
        index = self.home.path / "session_index.json"
        for damage in (b"", b"[]", b'{"schema_version":1,"names":{"a":"../x"}}', index.read_bytes()[:-9]):
            index.write_bytes(damage)
            for command in (
                "list",
                "add c",
                "get info a",
                "rename a c",
                "del all a",
                "prune --older-than=1d",
            ):
                with self.subTest(command, damage=damage):
                    refused = self.assert_refused("INDEX_CORRUPT", "session", *command.split())
                    self.assertIn(str(index), refused.stderr)
        self.ok("gconf", "set", "mock", "--top-p=0.5")

        self.assertIn("session reindex", refused.stderr)
        self.session("reindex")

        self.assertEqual((self.home.names["a"], len(self.home.names)), (self.a.id, 2))
        self.assertIn(damage, self.home.files().values())
        self.assert_consistent()

    def test_a_damaged_file_is_named_and_kept_and_other_sessions_work(self):
        writers = ("fork all a c", "evt edit a --evt_id=1 --content=x", "msg add a --after_msg=0")
        for name, damage, code, commands in (
            ("info.json", b"{", "SESSION_CORRUPT", (*writers, "get info a")),
            ("info.json", (self.b.path / "info.json").read_bytes(), "SESSION_CORRUPT", writers),
            (
                "ctx.json",
                b'{"schema_version":1,"msgs":[',
                "CTX_SCHEMA",
                (*writers, "show a", "get request a"),
            ),
            ("ctx.json", b"\xff\xfe", "CTX_SCHEMA", (*writers, "get ctx a --evt_id=1")),
        ):
            path = self.a.path / name
            whole = path.read_bytes()
            path.write_bytes(damage)
            for command in commands:
                with self.subTest(command, damage=damage):
                    self.assertIn(str(path), self.assert_refused(code, "session", *command.split()).stderr)
            for flags in ((), ("--long",), ("--tree",), ("--json",)):
                self.assertIn(
                    "b", self.session("list", *flags).stdout.replace('"', " ").replace(",", " ").split()
                )
            self.session("evt", "add", "b", "--after_msg=1", "--content=x")
            self.assertEqual(path.read_bytes(), damage)
            path.write_bytes(whole)

    def test_a_damaged_session_can_be_exported_cleared_or_deleted(self):
        (self.a.path / "ctx.json").write_bytes(b"{\xff")
        (self.b.path / "info.json").write_bytes(b"")

        self.session("export", "ctx", "a", "saved")
        with (self.cwd / "shown").open("wb") as shown:
            self.session("get", "ctx", "a", stdout=shown)
        self.assertEqual((self.cwd / "shown").read_bytes(), b"{\xff")
        self.session("set", "conf", "a", "--top-p=0.1")
        self.session("del", "ctx", "a")
        self.session("prune", "--older-than=9999d")
        self.assertIn("b", self.home.names)
        self.session("del", "all", "b")

        self.assertEqual(((self.cwd / "saved").read_bytes(), self.a.ctx), (b"{\xff", make_ctx()))
        self.assertEqual((self.a.info["evt_high"], list(self.home.names)), (1, ["a"]))
        self.assert_consistent()


class Interruptions(HomeCase):
    def leave(self, op, names, **change):
        write_json(self.pending, {"op": op, "index": {"schema_version": 1, "names": names}, **change})

    def test_the_next_command_completes_a_create_a_rename_and_a_delete(self):
        new = "s_" + "c" * 32
        entry = {"id": new, "info": {**self.a.info, "id": new}, "conf": {"top_p": 0.1}, "ctx": self.a.ctx}
        self.session("set", "conf", "b", "--top-p=0.2")
        for op, names, change in (
            ("create", {"a": self.a.id, "b": self.b.id, "c": new}, {"entries": [entry]}),
            ("rename", {"a": self.a.id, "b": self.b.id, "d": new}, {}),
            ("delete", {"a": self.a.id, "d": new}, {"id": self.b.id}),
        ):
            self.leave(op, names, **change)

            rows = self.session("list").stdout.splitlines()[2:]

            self.assertEqual((dict(row.split("\t") for row in rows), self.home.names), (names, names))
            self.assert_consistent()
        self.assertEqual(
            (self.home.session("d").ctx, self.home.session("d").conf), (self.a.ctx, {"top_p": 0.1})
        )

    def test_a_damaged_transaction_is_reported_and_deletes_nothing(self):
        self.write(self.pending, '{"op":"delete"')
        refused = self.assert_refused("JOURNAL_CORRUPT", "session", "list")
        self.assertIn(str(self.pending), refused.stderr)

        self.leave("delete", {}, id="../model")
        before = self.home.files()
        self.assertEqual((self.batchcode("session", "list").returncode, self.home.files()), (2, before))

    def with_failing_disk(self, healthy_calls, *args):
        """Run a command whose renames and removals all fail after so many. Also say if one did."""
        calls = count()

        def failing(real):
            def call(*paths, **options):
                if next(calls) >= healthy_calls:
                    raise OSError(5, "Input/output error")
                return real(*paths, **options)

            return call

        names = ("replace", "rename", "unlink", "remove", "rmdir")
        with mock.patch.multiple(os, **{name: failing(getattr(os, name)) for name in names}):
            result = self.in_process("session", *args)
        return result, next(calls) > healthy_calls

    def test_a_disk_failure_at_any_step_leaves_the_old_state_or_the_new_and_no_false_success(self):
        for command, after in (
            ("fork all @ new", {"@", "new"}),
            ("rename @ new", {"new"}),
            ("del all @", set()),
        ):
            for step in count():
                self.session("fork", "all", "a", "@")
                result, failed = self.with_failing_disk(step, *command.split())
                self.session("list")

                names = set(self.home.names) - {"a", "b"}
                self.assertIn(names, ({"@"}, after), (command, step))
                self.assertEqual((result.returncode, result.stdout == ""), (2 * failed, failed), result)
                self.assert_consistent()
                for name in names:
                    self.assertEqual(read_json(self.home.session(name).path / "ctx.json"), self.a.ctx)
                    self.session("del", "all", name)
                if not failed:
                    self.assertEqual((names, step > 0), (after, True))
                    break
