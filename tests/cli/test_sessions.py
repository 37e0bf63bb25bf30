"""Creating, listing, reading, forking, configuring and deleting sessions."""

import json
import re
import stat
import time

from support import MODEL_KEY, SEARCH_KEY, echo
from support.home import (
    assistant_evt,
    call_evt,
    compact,
    make_ctx,
    read_json,
    reasoning_evt,
    result_evt,
    user_evt,
    write_json,
)
from support.in_process import InProcessCase

UNKNOWN_ID = "s_" + "0" * 32


def conversation():
    """File order, logical order and numeric order all differ."""
    ctx = make_ctx(
        [user_evt("first 问")],
        [reasoning_evt("private " * 100 + "thought-end"), call_evt("c1")],
        [result_evt("c1", json.dumps({"content": "page " * 1000 + "page-end"}))],
        [assistant_evt("first reply")],
        [user_evt("second")],
        [user_evt("inserted")],
    )
    ctx["msgs"].insert(0, ctx["msgs"].pop())
    ctx["events"].insert(2, ctx["events"].pop())
    return ctx


def update_info(session, **fields):
    write_json(session.path / "info.json", {**session.info, **fields})


class Creating(InProcessCase):
    def test_add_makes_an_empty_private_session_and_stores_only_its_overrides(self):
        plain = self.session("add", "研究 one")
        self.session("add", "b", "--heredoc", stdin={"modelconf": "deepseek-flash", "temperature": 0.6})

        made = self.home.session("研究 one")
        self.assertEqual(plain[1:], (f"研究 one/status: created, sessionid={made.id}\n", ""))
        self.assertEqual((made.ctx, made.conf), (make_ctx(), {}))
        self.assertEqual(self.home.session("b").conf, {"modelconf": "deepseek-flash", "temperature": 0.6})
        expected = {"id": made.id, "parent_id": None, "status": "inactive", "evt_high": 0, "msg_high": 0}
        self.assertEqual(made.info, {**made.info, **expected})
        self.assertNotIn("name", made.info)
        modes = {stat.S_IMODE(path.stat().st_mode) for path in made.path.glob("*.json")}
        self.assertEqual((modes, stat.S_IMODE(made.path.stat().st_mode)), ({0o600}, 0o700))

    def test_a_target_must_be_a_free_and_valid_name(self):
        self.home.add_session("a")
        self.home.add_session("b")
        for prefix in ("session add", "session rename a", "session fork all a"):
            bad = [(name,) for name in ("", " x", "x/y", "x\\y", "x\ty", "x" * 129, UNKNOWN_ID)]
            self.assert_all_refused(prefix, {"TARGET_EXISTS": ["b"], "INVALID_NAME": bad})

    def test_add_with_bad_settings_creates_nothing(self):
        for code, stdin in (
            ("INVALID_JSON", '{"top_p":1,"top_p":1}'),
            ("INVALID_CONFIG", {"temperature": 3}),
            ("BATCH_ONLY", {"parallel": 2}),
        ):
            with self.subTest(code):
                self.assert_refused(code, "session", "add", "a", "--heredoc", stdin=stdin)

    def test_a_rename_changes_the_index_alone(self):
        made = self.home.add_session("a", conversation())
        before = self.home.files()

        renamed = self.session("rename", made.id, "b")
        self.session("rename", "b", "b")

        self.assertEqual(renamed.stdout, f"b/status: renamed, sessionid={made.id}\n")
        self.assertEqual(self.home.names, {"b": made.id})
        self.assertEqual({**self.home.files(), "session_index.json": 0}, {**before, "session_index.json": 0})

    def test_a_fork_copies_the_chosen_part_with_unknown_keys_and_no_audit_or_artifact(self):
        ctx = conversation()
        ctx["msgs"][0]["mine"] = ctx["events"][0]["mine"] = [1]
        source = self.home.add_session("a", ctx, {"temperature": 0.5})
        update_info(source, evt_high=40, msg_high=30, status="completed")
        write_json(source.path / "runs" / f"{'1' * 32}.json", {"evt_start": 1})
        self.write(source.workspace / "report.md", "kept")

        for part, history, conf, highs in (
            ("ctx", ctx, {}, (40, 30)),
            ("conf", make_ctx(), source.conf, (0, 0)),
            ("all", ctx, source.conf, (40, 30)),
        ):
            with self.subTest(part):
                forked = self.session("fork", part, source.id, part)
                fork = self.home.session(part)
                line = f"{part}/status: forked, sessionid={fork.id}, parent_id={source.id}\n"
                self.assertEqual((forked.stdout, fork.ctx, fork.conf), (line, history, conf))
                self.assertEqual((fork.info["evt_high"], fork.info["msg_high"]), highs)
                self.assertEqual((fork.info["parent_id"], fork.info["status"]), (source.id, "inactive"))
                self.assertEqual((fork.audits, list(fork.workspace.glob("*"))), ([], []))

    def test_a_wrong_reference_names_the_closest_session_or_the_empty_home_and_never_acts(self):
        empty = self.assert_refused("NOT_FOUND", "session", "get", "info", "reserch")
        self.assertIn(str(self.home.path), empty.stderr)
        self.home.add_session("research", conversation())
        self.home.add_session("other")
        for command in (
            *(f"get {view} @" for view in ("info", "conf", "ctx", "request")),
            *("show @", "rename @ new", "fork all @ new", "set conf @ --top-p=0.5", "export ctx @ out.json"),
            *("evt del @ --evt_id=1", "msg add @ --after_msg=0"),
        ):
            with self.subTest(command):
                words = ["reserch" if word == "@" else word for word in command.split()]
                self.assertIn("research", self.assert_refused("NOT_FOUND", "session", *words).stderr)
        self.assert_all_refused("session get info", {"NOT_FOUND": [UNKNOWN_ID], "INVALID_REF": [("",)]})
        self.assertEqual(list(self.cwd.iterdir()), [])


class Reading(InProcessCase):
    def setUp(self):
        super().setUp()
        self.a = self.home.add_session("a", conversation())

    def stored(self, msg_ids, evt_ids):
        msgs = {msg["msg_id"]: msg for msg in self.a.ctx["msgs"]}
        events = {event["evt_id"]: event for event in self.a.ctx["events"]}
        return [compact(msgs[each]) for each in msg_ids] + [compact(events[each]) for each in evt_ids]

    def test_info_is_the_name_and_then_the_stored_keys(self):
        shown = self.session("get", "info", self.a.id)
        self.assertEqual(shown[1:], (json.dumps({"name": "a", **self.a.info}, indent=2) + "\n", ""))

    def test_ranges_are_inclusive_ids_and_records_come_in_file_order(self):
        for flags, msg_ids, evt_ids in (
            ("--evt_id=1", [], [1]),
            ("--evt_start=5 --evt_end=7", [], [7, 5, 6]),
            ("--evt_start=6", [], [7, 6]),
            ("--evt_end=2", [], [1, 2]),
            ("--msg_id=2", [2], [2, 3]),
            ("--msg_start=4 --msg_end=99", [6, 4, 5], [7, 5, 6]),
            ("--msg_end=1", [1], [1]),
        ):
            with self.subTest(flags):
                shown = self.session("get", "ctx", "a", *flags.split())
                self.assertEqual(
                    (shown.stdout.splitlines(), shown.stderr), (self.stored(msg_ids, evt_ids), "")
                )

    def test_bad_queries_are_refused(self):
        cases = {
            "QUERY_CONFLICT": [
                "--evt_id=1 --msg_id=1",
                "--evt_id=1 --evt_end=2",
                "--evt_start=1 --msg_end=2",
            ],
            "INVALID_RANGE": ["--evt_id=0", "--msg_start=-1", "--evt_end=0", "--evt_start=3 --evt_end=2"],
            "NOT_FOUND": ["--evt_id=99", "--msg_id=99", "--evt_start=50"],
            "INVALID_ARGUMENT": ["--evt_id=one"],
        }
        self.assert_all_refused("session get ctx a", cases)

    def test_records_are_shown_as_they_are_spelled_on_disk(self):
        path = self.a.path / "ctx.json"
        path.write_bytes(path.read_bytes().replace(b'"value":"second"', b'"value": "s\\u0065cond","n":1.50'))

        self.assertEqual(self.session("get", "ctx", "a").stdout.encode(), path.read_bytes())
        self.assertIn(
            '"value": "s\\u0065cond","n":1.50}', self.session("get", "ctx", "a", "--evt_id=6").stdout
        )

    def test_the_display_limit_counts_characters_and_refuses_the_whole_display(self):
        self.home.add_session("big", make_ctx([user_evt("字" * 23_000)], [user_evt("字" * 1_000)]))

        self.assertIn("字" * 23_000, self.session("get", "ctx", "big", "--msg_id=1").stdout)
        for flags in ((), ("--evt_start=1",)):
            refused = self.assert_refused("DISPLAY_LIMIT", "session", "get", "ctx", "big", *flags)
            self.assertIn("export", refused.stderr)
        self.session("export", "ctx", "big", "big.json")

    def test_export_copies_the_bytes_and_overwrites_nothing(self):
        exported = self.session("export", "ctx", self.a.id, "out.json")
        data = (self.a.path / "ctx.json").read_bytes()
        (self.cwd / "taken").write_text("mine")
        (self.cwd / "link").symlink_to("absent")

        self.assertEqual(exported.stdout, f"a/export: {self.cwd / 'out.json'}, bytes={len(data)}\n")
        self.assertEqual((self.cwd / "out.json").read_bytes(), data)
        self.assert_all_refused("session export ctx a", {"LOCAL_OPERATION_FAILED": ["taken", ".", "new/"]})
        self.assertEqual(self.batchcode("session", "export", "ctx", "a", "link").returncode, 2)
        self.assertEqual(((self.cwd / "taken").read_text(), (self.cwd / "absent").exists()), ("mine", False))

    def test_a_ctx_that_will_not_compile_can_still_be_queried_and_exported(self):
        ctx = conversation()
        ctx["msgs"][1]["evt_ids"] = [1, 7, 99]
        del ctx["msgs"][2]
        self.a.write_ctx(ctx)
        data = (self.a.path / "ctx.json").read_bytes()

        self.assertEqual(self.session("get", "ctx", "a").stdout.encode(), data)
        self.assertEqual(
            self.session("get", "ctx", "a", "--evt_id=3").stdout.splitlines(), self.stored([], [3])
        )
        self.assertEqual(
            self.session("get", "ctx", "a", "--msg_id=1").stdout.splitlines(), self.stored([1], [1, 7])
        )
        self.session("export", "ctx", "a", "out.json")
        self.assertEqual((self.cwd / "out.json").read_bytes(), data)

    def test_show_is_in_logical_order_and_folds_reasoning_and_long_results(self):
        folded, full = self.session("show", "a").stdout, self.session("show", "a", "--full").stdout

        texts = ["inserted", "first 问", "read_file", "first reply", "second"]
        self.assertEqual(sorted(texts, key=folded.index), texts)
        self.assertRegex(folded[: folded.index("inserted")], r"(?s)6\b.*7\b")
        for ending in ("thought-end", "page-end"):
            self.assertEqual((ending in folded, ending in full), (False, True), ending)

    def test_get_request_is_the_body_that_is_then_sent_and_changes_nothing(self):
        self.session("set", "conf", "a", "--temperature=0.3", '--extra-body={"seed":7}')
        before = self.home.files()

        shown = self.session("get", "request", "a")

        self.assertEqual((self.home.files(), self.provider.requests), (before, []))
        self.ok("task", "rerun", "a", "--msg_id=5")
        self.assertEqual(compact(shown.json), compact(self.provider.requests[0].json))


class Listing(InProcessCase):
    def test_list_is_sorted_by_name_and_creates_no_session_lock(self):
        self.assertEqual(self.session("list")[1:], ("Active sessions:\nInactive sessions:\n", ""))
        b, a = self.home.add_session("b"), self.home.add_session("a")

        listed = self.session("list")

        self.assertEqual(listed.stdout, f"Active sessions:\nInactive sessions:\na\t{a.id}\nb\t{b.id}\n")
        self.assertEqual(list(self.home.path.glob("*/s_*.lock")), [])

    def test_long_tree_and_json_show_activity_and_lineage(self):
        self.ok("task", "--name=root", "--content=hi")
        self.session("fork", "all", "root", "child")
        self.session("fork", "ctx", "child", "a-grandchild")
        self.session("fork", "ctx", "root", "gone")
        self.session("fork", "ctx", "gone", "orphan")
        self.session("del", "all", "gone")

        long = self.session("list", "--long").stdout
        tree = self.session("list", "--tree").stdout
        document = self.session("list", "--json").json

        self.assertRegex(long, r"(?m)^root\s.*completed.*\s1\s+26\b")
        self.assertRegex(long, r"(?m)^child\s.*root")
        rows = re.findall(r"(?m)^(\W*)(root|child|a-grandchild|orphan)\b", tree)
        self.assertEqual([name for _, name in rows if name != "orphan"], ["root", "child", "a-grandchild"])
        depth = {name: len(margin) for margin, name in rows}
        self.assertTrue(depth["orphan"] == depth["root"] < depth["child"] < depth["a-grandchild"], tree)
        by_name = {row["name"]: row for row in document}
        self.assertEqual({name: row["sessionid"] for name, row in by_name.items()}, self.home.names)
        self.assertEqual(by_name["child"]["parent_id"], self.home.names["root"])

    def test_a_running_session_is_active_readable_and_safe_from_every_writer(self):
        live, idle = self.home.add_session("live"), self.home.add_session("idle")
        gate = self.provider.gate()
        self.provider.script(gate.hold(echo))
        running = self.start("task", "live", "--content=so far")
        gate.wait_for()

        listed = self.session("list").stdout
        self.assertEqual(listed, f"Active sessions:\nlive\t{live.id}\nInactive sessions:\nidle\t{idle.id}\n")
        for view in (("get", "ctx"), ("show",), ("get", "request")):
            self.assertIn("so far", self.session(*view, "live").stdout)
        self.assertEqual(self.session("get", "info", "live").json["status"], "running")
        self.session("export", "ctx", "live", "out.json")
        self.assertEqual(read_json(self.cwd / "out.json")["events"][0]["value"], "so far")
        for command in (
            *(f"del {part} live" for part in ("ctx", "conf", "all")),
            *("rename live x", "fork all live x", "set conf live --top-p=0.5", "msg add live --after_msg=0"),
        ):
            with self.subTest(command):
                self.assert_refused("BUSY", "session", *command.split(), status=3)
        self.session("del", "all", "idle")
        update_info(live, last_write="2001-01-01T00:00:00Z", last_run_started_at="2001-01-01T00:00:00Z")
        self.session("prune", "--older-than=1d")
        gate.open()

        self.assertEqual((running.finish().returncode, self.home.names), (0, {"live": live.id}))


class Configuring(InProcessCase):
    def test_overrides_are_saved_shown_with_their_source_and_unset(self):
        a = self.home.add_session("a", conversation())
        self.home.update_profile("deepseek-flash", top_p=0.2)
        inherited = self.session("get", "conf", "a", "--modelconf").json

        flags = ("--temperature=0.6", "--modelconf=deepseek-flash", f"--api_key={MODEL_KEY}")
        saved = self.session("set", "conf", a.id, *flags)
        shown = self.session("get", "conf", "a", "--temperature", "--top-p", "--api-key")
        whole = self.session("get", "conf", "a").json
        self.session("set", "conf", "a", "--unset=temperature", "--unset=api_key", "--websearch=null")

        self.assertEqual(inherited, {"modelconf": {"value": "mock", "source": "startup"}})
        self.assertEqual(
            saved.stdout, f"a/conf: saved, sessionid={a.id}, fields=api_key,modelconf,temperature\n"
        )
        expected = {
            "temperature": {"value": 0.6, "source": "session"},
            "top_p": {"value": 0.2, "source": "modelconf/default"},
            "api_key": {"value": "[SET]", "source": "session"},
        }
        self.assertEqual((shown.json, shown.stderr), (expected, ""))
        self.assertEqual(whole, {**whole, **expected})
        self.assertEqual(whole["websearch"], {"value": "tavily", "source": "startup"})
        self.assertEqual(
            (a.conf, a.ctx), ({"modelconf": "deepseek-flash", "websearch": None}, conversation())
        )

    def test_bad_settings_save_nothing(self):
        self.home.add_session("a", conf={"top_p": 0.5})
        cases = {
            "BATCH_ONLY": ["set conf a --parallel=2"],
            "INVALID_CONFIG": ["set conf a --top-p=0.1 --temperature=9", "set conf a --unset=colour"],
            "INVALID_ARGUMENT": ["set conf a --top-p=0.1 --unset=top_p", "get conf a --temperature=1"],
        }
        self.assert_all_refused("session", cases)

    def test_overrides_are_still_shown_when_their_profile_is_unreadable(self):
        self.home.add_session("a", conf={"modelconf": "absent", "top_p": 0.5})

        shown = self.session("get", "conf", "a")

        self.assertEqual(shown.codes("warning"), ["BASE_UNAVAILABLE"])
        self.assertEqual(shown.json["top_p"], {"value": 0.5, "source": "session"})

    def test_a_profile_can_be_deleted_once_nothing_refers_to_it(self):
        self.home.add_session("a", conf={"modelconf": "mock"})

        self.ok("gconf", "use", "deepseek-flash")
        self.assert_refused("PROFILE_REFERENCED", "gconf", "del", "mock")
        self.session("del", "conf", "a")
        listed = self.ok("gconf", "list").stdout
        self.ok("gconf", "del", "mock")

        selection = read_json(self.home.path / "startup/selection.json")
        self.assertEqual(selection, {"default_modelconf": "deepseek-flash", "default_websearch": "tavily"})
        self.assertRegex(listed, r"(?s)deepseek-flash.*mock")
        self.assertNotIn("mock", self.ok("gconf", "list").stdout)
        self.assert_refused("INVALID_JSON", "gconf", "use", "mock")

    def test_search_profiles_have_the_same_verbs_and_a_key_can_come_from_stdin(self):
        fields = {**self.home.profile("tavily", "websearch"), "api_key": ""}

        self.ok("gconf", "add", "web", "--search", "--heredoc", stdin=fields)
        self.ok("gconf", "set", "web", "--search", "--api-key-stdin", stdin=SEARCH_KEY + "\n")
        self.ok("gconf", "set", "web", "--search", "--max-results=3")
        self.ok("gconf", "use", "web", "--search")
        self.ok("gconf", "del", "tavily", "--search")

        shown = self.ok("gconf", "get", "web", "--search").json
        self.assertEqual((shown["api_key"], shown["max_results"]), ("[SET]", 3))
        self.assertEqual(self.home.profile("web", "websearch")["api_key"], SEARCH_KEY)
        selection = read_json(self.home.path / "startup/selection.json")
        self.assertEqual(selection, {"default_modelconf": "mock", "default_websearch": "web"})
        self.assertRegex(self.ok("gconf", "list", "--search").stdout, r"\bweb\b")
        self.assert_refused("PROFILE_REFERENCED", "gconf", "del", "web", "--search")


class Deleting(InProcessCase):
    def test_each_part_goes_alone_numbers_are_never_reused_and_artifacts_stay(self):
        self.ok("task", "--name=a", "--content=one", "--temperature=0.5")
        a = self.home.session("a")
        artifact, highs = self.write(a.workspace / "report.md", "kept"), a.info

        cleared = self.session("del", "ctx", a.id)
        self.assertEqual(cleared.stdout, f"a/del: ctx, sessionid={a.id}, artifacts retained\n")
        self.assertEqual((a.ctx, a.conf, len(a.audits)), (make_ctx(), {"temperature": 0.5}, 1))
        again = self.ok("task", "a", "--content=two")
        self.assertIn(f"msg_id={highs['msg_high'] + 1}, evt_id={highs['evt_high'] + 1}\n", again.stdout)
        self.assertEqual(self.provider.requests[-1].conversation.prompts, ["two"])

        cleared = self.session("del", "conf", "a")
        self.assertEqual(cleared.stdout, f"a/del: conf, sessionid={a.id}, artifacts retained\n")
        self.assertEqual((a.conf, a.values("user_content")), ({}, ["two"]))
        locks = {path.name: path for path in self.home.path.glob("locks/*.lock")}
        self.assertEqual(len(list(self.home.path.glob(f"*/{a.id}.lock"))), 2)

        removed = self.session("del", "all", "a")
        line = f"a/del: all, sessionid={a.id}, session locks removed, artifacts retained\n"
        self.assertEqual((removed.stdout, self.home.names, a.path.exists()), (line, {}, False))
        self.assert_refused("NOT_FOUND", "session", "set", "conf", a.id, "--top-p=0.5")
        self.assertEqual(list(self.home.path.glob(f"*/{a.id}.lock")), [])
        self.assertEqual([name for name, path in locks.items() if not path.exists()], [f"{a.id}.lock"])
        self.session("add", "a")
        self.assertNotEqual(self.home.names["a"], a.id)
        self.assertEqual(artifact.read_text(), "kept")

    def test_deleting_what_is_not_there_succeeds_and_touches_no_near_name(self):
        self.home.add_session("research", conversation())
        before = self.home.files()
        for part, ref in (("ctx", "reserch"), ("conf", UNKNOWN_ID), ("all", "reserch")):
            self.assertEqual(self.session("del", part, ref).stdout, f"{ref}/status: not_found\n")
        self.assertEqual(self.home.files(), before)

    def test_prune_removes_only_idle_old_sessions_and_a_dry_run_removes_none(self):
        for name, days in (("stale", 31), ("fresh", 29)):
            stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - days * 86400))
            update_info(self.home.add_session(name), created_at="2001-01-01T00:00:00Z", last_write=stamp)
        stale = self.home.session("stale")
        artifact = self.write(stale.workspace / "report.md", "kept")
        before = self.home.files()

        planned = self.session("prune", "--older-than=30d", "--dry-run").stdout
        self.assertEqual(("stale" in planned, "fresh" in planned, self.home.files()), (True, False, before))
        bad = ["", "--older-than=soon", "--older-than=-1d", "--older-than=30"]
        self.assert_all_refused("session prune", {"INVALID_ARGUMENT": bad})
        self.session("prune", "--older-than=30d")

        self.assertEqual((list(self.home.names), stale.path.exists()), (["fresh"], False))
        self.assertEqual(
            (artifact.read_text(), list(self.home.path.glob(f"*/{stale.id}.lock"))), ("kept", [])
        )
