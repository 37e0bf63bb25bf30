"""The files of a home keep the v0.3 formats, and damage in them is reported."""

import hashlib
import json
import stat

from support import CliTestCase, call, calls, echo, submit
from support.home import TIMESTAMP, assistant_evt, compact, make_ctx, user_evt, write_json

TIME = r"\A\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ\Z"


class Formats(CliTestCase):
    def test_a_run_leaves_the_v03_files(self):
        self.provider.script(calls(call("write_file", path="a.md", content="a")), submit("答案"))

        self.ok("task", "--name=a", "--content=问题", "--temperature=0.5")

        session = self.home.session("a")
        self.assert_v03_index_and_ctx(session)
        self.assert_v03_info(session)
        self.assert_v03_audit(session)
        self.assertEqual((session.path / "config.json").read_text(), '{"temperature":0.5}\n')
        self.assertFalse(session.journal.exists())
        made = [self.home.path / "session_index.json", session.path, *session.path.rglob("*")]
        for path in (*made, *self.home.path.glob("state/**/*")):
            self.assertEqual(stat.S_IMODE(path.stat().st_mode), 0o700 if path.is_dir() else 0o600, path)

    def assert_v03_index_and_ctx(self, session):
        index = (self.home.path / "session_index.json").read_text()
        self.assertEqual(index, f'{{"schema_version":1,"names":{{"a":"{session.id}"}}}}\n')
        ctx = session.ctx
        msgs, events = (",\n".join(map(compact, ctx[part])) for part in ("msgs", "events"))
        self.assertEqual(
            (session.path / "ctx.json").read_text(encoding="utf-8"),
            f'{{"schema_version":1,"msgs":[\n{msgs}\n],"events":[\n{events}\n]}}\n',
        )
        shape = {"format": "chat_completions", "complete": True}
        for number, (msg, event) in enumerate(zip(ctx["msgs"], ctx["events"], strict=True), 1):
            self.assertEqual(msg, {**msg, "msg_id": number, "evt_ids": [number], **shape})
            self.assertEqual(list(event)[:4], ["evt_id", "timestamp", "kind", "value"])
            self.assertRegex(event["timestamp"], TIME)
        kinds = [event["kind"] for event in ctx["events"]]
        self.assertEqual(kinds, ["user_content", *["tool_call", "tool"] * 2, "assistant_content"])
        self.assertEqual(ctx["events"][0]["value"], "问题")
        sent = self.provider.requests[0].conversation.turns[0].text
        self.assertEqual(sent, f"[UTC {ctx['events'][0]['timestamp']}]\n问题")

    def assert_v03_info(self, session):
        info = session.info
        expected = {"id": session.id, "parent_id": None, "status": "completed", "evt_high": 6, "msg_high": 6}
        self.assertEqual({key: info[key] for key in expected}, expected)
        for key in ("created_at", "last_write", "last_run_started_at", "last_run_finished_at"):
            self.assertRegex(info[key], TIME)
        self.assertTrue((session.path / "runs" / f"{info['run_id']}.json").is_file())
        self.assertRegex(info["run_id"], r"\A[0-9a-f]{32}\Z")
        self.assertIn("last_run", info)
        values = info["last_effective"]["values"]
        self.assertEqual(
            (values["api_key"], values["temperature"], values["modelconf"]), ("[SET]", 0.5, "mock")
        )
        digest = hashlib.sha256(compact(values).encode()).hexdigest()
        self.assertEqual(info["last_effective"]["fingerprint"], f"sha256:{digest}")

    def assert_v03_audit(self, session):
        (audit,) = session.audits
        expected = {
            "run_id": session.info["run_id"],
            "sessionid": session.id,
            "status": "completed",
            "exit": 0,
            "answer": "summary",
            "granularity": "coarse",
            "input_msg_id": 1,
            "input_evt_ids": [1],
            "evt_start": 1,
            "new_evt_start": 2,
            "evt_end": 6,
            "submitted": True,
            "submits": 1,
            "answer_evt": 4,
            "artifacts": [f"{session.workspace}/a.md"],
            "diagnostics": [],
            "model_calls": 3,
        }
        self.assertEqual({key: audit[key] for key in expected}, expected)
        self.assertLessEqual({"fallback_evt", "tool_calls", "elapsed"}, set(audit))
        usage = {"prompt_tokens": 30, "completion_tokens": 9, "total_tokens": 39}
        self.assertEqual({key: audit["usage"][key] for key in usage}, usage)

    def test_history_goes_out_in_logical_order_and_keeps_what_we_do_not_understand(self):
        ctx = make_ctx([user_evt("A"), user_evt("C"), user_evt("B")], [], [assistant_evt("reply")])
        ctx["msgs"][0] = {"msg_id": 9, "evt_ids": [1, 3, 2], "later_feature": {"a": 1}}
        ctx["events"][0]["later_feature"] = [1]
        ctx["events"][1]["timestamp"] = "2020-01-01T00:00:00Z"
        for name in ("direct", "source"):
            session = self.home.add_session(name, ctx)
            write_json(
                session.path / "info.json", {**session.info, "evt_high": 40, "msg_high": 20, "note": "x"}
            )

        result = self.batch(
            [{"session": "direct", "content": "a"}, {"fork_from": "source", "name": "fork", "content": "b"}]
        )

        self.assertEqual(result.codes("warning"), ["EMPTY_MSG"] * 2)
        self.assertEqual(
            {each.conversation.turns[0].text for each in self.provider.requests}, {f"[UTC {TIMESTAMP}]\nABC"}
        )
        for name in ("direct", "fork"):
            stored = self.home.session(name).ctx
            self.assertEqual((stored["msgs"][:3], stored["events"][:4]), (ctx["msgs"], ctx["events"]))
            self.assertEqual((stored["msgs"][3]["msg_id"], stored["msgs"][3]["evt_ids"]), (21, [41]))
        self.assertEqual(self.home.session("direct").info["note"], "x")

    def test_steps_go_to_the_journal_and_ctx_is_written_at_the_end(self):
        session = self.home.add_session("a")
        seen = []

        def look(request):
            seen.append(((session.path / "ctx.json").read_bytes(), session.journal.read_bytes()))
            return calls(call("list_directory", path="../inbox"))

        self.provider.script(look, look, look)
        self.ok("task", "a", "--content=hi")

        (ctx, first), (_, second), (last_ctx, third) = seen
        self.assertEqual(ctx, last_ctx)
        self.assertTrue(third.startswith(second) and second.startswith(first) and len(first) < len(third))
        self.assertEqual(len(session.values("tool")), 4)


class Damage(CliTestCase):
    def test_a_damaged_session_fails_alone_and_is_not_overwritten(self):
        names = ("ctx", "orphan", "info", "config", "linked")
        ctx, orphan, info, config, linked = (self.home.add_session(name) for name in names)
        (ctx.path / "ctx.json").write_text('{"schema_version":1,"msgs":[')
        orphan.write_ctx({**make_ctx([user_evt("lost")]), "msgs": []})
        write_json(info.path / "info.json", {**info.info, "id": ctx.id})
        (config.path / "config.json").write_text("[")
        linked.path.rename(self.root / "moved")
        linked.path.symlink_to(self.root / "moved")
        before = self.home.files()

        result = self.batch(
            [*({"session": name, "content": "a"} for name in names), {"name": "ok", "content": "ok"}]
        )

        codes = {name: task["error"] and task["error"]["code"] for name, task in result.tasks.items()}
        self.assertEqual(
            codes,
            {**codes, "orphan": "ORPHAN_EVT", "info": "SESSION_CORRUPT", "linked": "UNSAFE_PATH", "ok": None},
        )
        self.assertIn(str(ctx.path / "ctx.json"), result.tasks["ctx"]["error"]["message"])
        self.assertIn(str(config.path / "config.json"), result.tasks["config"]["error"]["message"])
        after = self.home.files()
        for session, file in ((ctx, "ctx"), (orphan, "ctx"), (info, "info"), (config, "config")):
            path = f"session/{session.id}/{file}.json"
            self.assertEqual(after[path], before[path])

    def test_a_damaged_index_is_reported_and_not_replaced(self):
        for text in (
            '{"schema_version":1,"names":{"a":',
            json.dumps({"schema_version": 1, "names": {"a": "../x"}}),
        ):
            with self.subTest(text):
                index = self.write("home/session_index.json", text)

                result = self.batchcode("task", "--content=hi")

                self.assert_failed(result, "INDEX_CORRUPT", 2)
                self.assertEqual((index.read_text(), self.provider.requests), (text, []))

    def test_a_result_that_cannot_be_saved_prints_as_failed_with_its_answer(self):
        session = self.home.add_session("a")

        def block_the_save(request):
            (session.path / "ctx.json").unlink()
            (session.path / "ctx.json").mkdir()
            return echo

        self.provider.script(submit("precious"), block_the_save)
        result = self.batch([{"session": "a", "content": "hi"}])

        self.assertEqual((result.tasks["a"]["status"], result.tasks["a"]["answer"]), ("failed", "precious"))
        self.assertNotEqual(result.returncode, 0)
        self.assertIn("precious", session.journal.read_text())
