"""A home in the v0.3.3 format, written here by hand, opens whole and can be continued."""

import json

from support.home import (
    TIMESTAMP,
    assistant_evt,
    call_evt,
    make_ctx,
    reasoning_evt,
    result_evt,
    user_evt,
    write_json,
)
from support.in_process import InProcessCase

OLD_FEEDBACK = '{"submitted":true,"chars":5,"target_chars":120}'


def finished_ctx():
    return make_ctx(
        [user_evt("When is high tide (满潮)?")],
        [reasoning_evt("The table has it."), call_evt("t1", "submit_answer", '{"answer": "06:40"}')],
        [result_evt("t1", OLD_FEEDBACK)],
        [assistant_evt("Sent.")],
    )


class V03Home(InProcessCase):
    def setUp(self):
        super().setUp()
        self.home.update_profile("deepseek-flash", parallel=2, http_retries=1, summary_chars=120)
        self.home.select("deepseek-flash", "tavily")

        self.tides = self.home.add_session(
            "tides", finished_ctx(), {"granularity": "fine", "summary_chars": 80}
        )
        self.record_run(self.tides, "a" * 32, "completed", last_run="a" * 32, last_run_finished_at=TIMESTAMP)

        edited = finished_ctx()
        edited["events"].append(
            {"evt_id": 9, "timestamp": TIMESTAMP, "kind": "user_content", "value": "Be brief. "}
        )
        edited["msgs"][0]["evt_ids"] = [9, 1]
        edited["msgs"].insert(1, {"msg_id": 6, "evt_ids": []})
        self.edited = self.home.add_session("edited", edited, {"temperature": 0.4})
        write_json(self.edited.path / "info.json", {**self.edited.info, "parent_id": self.tides.id})

        self.killed = self.home.add_session(
            "killed", make_ctx([user_evt("Read the log.")], [reasoning_evt("Open it."), call_evt("k1")])
        )
        self.record_run(self.killed, "b" * 32, "running")

    def record_run(self, session, run_id, status, **info):
        audit = {
            **{
                "run_id": run_id,
                "sessionid": session.id,
                "status": status,
                "exit": int(status != "completed"),
            },
            **{"answer": "summary", "granularity": "coarse", "input_msg_id": 1, "input_evt_ids": [1]},
            **{"evt_start": 1, "new_evt_start": 2, "evt_end": session.info["evt_high"], "submitted": False},
            **{"submits": 0, "answer_evt": None, "fallback_evt": None, "artifacts": [], "diagnostics": []},
            "usage": {"prompt_tokens": 500, "completion_tokens": 77, "total_tokens": 577},
            **{"model_calls": 1, "tool_calls": 0, "elapsed": 1.5},
        }
        write_json(session.path / "runs" / f"{run_id}.json", audit)
        effective = {"values": {"api_key": "[SET]"}, "fingerprint": "sha256:" + "0" * 64}
        started = {
            "run_id": run_id,
            "status": status,
            "last_run_started_at": TIMESTAMP,
            "last_effective": effective,
        }
        write_json(session.path / "info.json", {**session.info, **started, **info})

    def test_every_view_of_every_session_works_and_writes_nothing(self):
        before = self.home.files()

        self.assertIn("Active sessions:\nInactive sessions:\nedited\t", self.session("list").stdout)
        long = self.session("list", "--long").stdout
        for name in self.home.names:
            stored = (self.home.session(name).path / "ctx.json").read_bytes()
            self.assertEqual(self.session("get", "ctx", name).stdout.encode(), stored)
            self.assertEqual(self.session("get", "info", name).json["id"], self.home.names[name])
            self.assertNotIn("summary_chars", self.session("get", "conf", name).stdout)
            self.assertEqual(self.session("get", "request", name).json["model"], "deepseek-flash")
            self.assertIn(
                self.home.session(name).values("user_content")[0], self.session("show", name).stdout
            )

        self.assertRegex(long, r"(?m)^tides\s.*completed.*\b577\b")
        self.assertRegex(long, r"(?m)^killed\s.*interrupted")
        self.assertIn("killed/status: interrupted,", self.session("show", "killed").stdout)
        self.assertEqual(self.home.files(), before)

    def test_all_sessions_continue_with_their_old_records_untouched(self):
        sessions = {name: self.home.session(name) for name in self.home.names}
        before = {name: (session.ctx, session.audits) for name, session in sessions.items()}

        result = self.batch([{"session": name, "content": name} for name in sessions])

        self.assert_outcomes(result, dict.fromkeys(sessions))
        self.assertRegex(result.stderr, r"warning/.*summary_chars")
        for name, (ctx, audits) in before.items():
            for part in ("msgs", "events"):
                self.assertEqual(sessions[name].ctx[part][: len(ctx[part])], ctx[part])
            self.assertEqual(len(sessions[name].audits), len(audits) + 1)
        self.assertEqual(self.tides.audits[0], before["tides"][1][0])
        sent = {name: self.provider.requests_for(name)[0].conversation for name in sessions}
        self.assertEqual(sent["edited"].prompts[0], "Be brief. When is high tide (满潮)?")
        self.assertEqual(sent["tides"].turns[2].text, OLD_FEEDBACK)
        self.assertEqual(json.loads(sent["killed"].turns[2].text)["message"], "interrupted, outcome unknown")

    def test_old_sessions_can_be_forked_configured_edited_rerun_and_deleted(self):
        self.session("fork", "all", "tides", "copy")
        self.session("set", "conf", "copy", "--top-p=0.5", "--unset=summary_chars")
        self.assertEqual(self.home.session("copy").conf, {"granularity": "fine", "top_p": 0.5})
        self.session("fork", "all", "killed", "revived")
        self.session("evt", "edit", "killed", "--evt_id=1", "--content=Read it again.")

        result = self.batch(
            [{"session": name, "rerun": {"msg_id": 1}} for name in ("killed", "copy")]
            + [{"session": "revived", "content": "Go on."}]
        )
        self.session("del", "all", "tides")

        self.assert_outcomes(result, dict.fromkeys(["killed", "copy", "revived"]))
        self.assertEqual(result.tasks["killed"]["answer"], "echo: Read it again.")
        self.assertEqual(sorted(self.home.names), ["copy", "edited", "killed", "revived"])

    def test_a_pending_write_of_v03_is_completed_on_next_use(self):
        ctx = make_ctx([user_evt("newer")])
        write_json(self.tides.path / ".transaction.json", {"ctx.json": ctx, "config.json": {"top_p": 0.1}})

        self.assertIn("newer", self.session("get", "ctx", "tides").stdout)
        self.session("set", "conf", "tides", "--temperature=0.2")

        self.assertEqual((self.tides.ctx, self.tides.conf), (ctx, {"top_p": 0.1, "temperature": 0.2}))
        self.assertFalse((self.tides.path / ".transaction.json").exists())
