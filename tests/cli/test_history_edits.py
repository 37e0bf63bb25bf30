"""Editing a history, and running it again."""

from support import http_error
from support.home import TIMESTAMP, assistant_evt, call_evt, make_ctx, result_evt, user_evt
from support.in_process import InProcessCase

LAYOUT = [(1, [1, 2]), (2, [3, 4, 5]), (3, [6]), (4, [7]), (5, [8, 9]), (6, [10, 11]), (7, [12])]


def conversation():
    return make_ctx(
        [user_evt("one "), user_evt("two")],
        [assistant_evt("Reading."), call_evt("c1"), call_evt("c2")],
        [result_evt("c1")],
        [result_evt("c2")],
        [assistant_evt("Read"), assistant_evt(" both.")],
        [user_evt("three "), user_evt("four")],
        [assistant_evt("Done.")],
    )


def layout(session):
    return [(msg["msg_id"], msg["evt_ids"]) for msg in session.ctx["msgs"]]


class EditCase(InProcessCase):
    def setUp(self):
        super().setUp()
        self.a = self.home.add_session("a", conversation())

    def assert_edit(self, command, expected, summary):
        """Apply "UNIT VERB FLAGS" to a new copy of the conversation, and compare layout and output."""
        with self.subTest(command):
            name = f"copy{len(self.home.names)}"
            session = self.home.add_session(name, conversation())
            unit, verb, *flags = command.split()
            result = self.session(unit, verb, session.id, *flags)
            self.assertEqual(layout(session), expected)
            listed = sorted(number for _, numbers in expected for number in numbers)
            self.assertEqual(sorted(event["evt_id"] for event in session.ctx["events"]), listed)
            self.assertEqual(result.stdout, f"{name}/{unit}/{verb}: {summary}, sessionid={session.id}\n")
            empty = any(not numbers for _, numbers in expected)
            self.assertEqual(result.codes("warning"), ["EMPTY_MSG"] * empty)
            self.assertEqual(self.provider.requests, [])


class Edits(EditCase):
    def test_an_edit_changes_one_text_and_its_timestamp_and_keeps_unknown_keys(self):
        ctx = conversation()
        ctx["events"][0]["mine"] = ctx["msgs"][0]["mine"] = {"k": 1}
        self.a.write_ctx(ctx)

        self.session("evt", "edit", "a", "--evt_id=1", "--content= 新\n\u2028text ")

        stamp = self.a.ctx["events"][0]["timestamp"]
        ctx["events"][0].update(value=" 新\n\u2028text ", timestamp=stamp)
        self.assertEqual(self.a.ctx, ctx)
        self.assertNotIn(TIMESTAMP, (stamp, self.a.info["last_write"]))
        self.assertEqual(self.session("get", "ctx", "a", "--evt_id=1").json, ctx["events"][0])

    def test_edit_and_del_take_their_target_and_with_drop_suffix_all_that_follows(self):
        for command, expected, summary in (
            (
                "evt edit --evt_id=10 --content=x",
                LAYOUT,
                "msg_id=6, evt_ids=[10], msgs_delta=0, evts_delta=0",
            ),
            (
                "evt edit --evt_id=10 --content=x --drop-suffix",
                [*LAYOUT[:5], (6, [10])],
                "msg_id=6, evt_ids=[10], msgs_delta=-1, evts_delta=-2",
            ),
            (
                "evt del --evt_id=1",
                [(1, [2]), *LAYOUT[1:]],
                "msg_id=1, evt_ids=[1], msgs_delta=0, evts_delta=-1",
            ),
            (
                "evt del --evt_id=11 --drop-suffix",
                [*LAYOUT[:5], (6, [10])],
                "msg_id=6, evt_ids=[11], msgs_delta=-1, evts_delta=-2",
            ),
            (
                "evt del --evt_id=1 --drop-suffix",
                [(1, [])],
                "msg_id=1, evt_ids=[1], msgs_delta=-6, evts_delta=-12",
            ),
            (
                "msg del --msg_id=6",
                [*LAYOUT[:5], LAYOUT[6]],
                "msg_id=6, evt_ids=[10,11], msgs_delta=-1, evts_delta=-2",
            ),
            (
                "msg del --msg_id=1 --drop-suffix",
                [],
                "msg_id=1, evt_ids=[1,2], msgs_delta=-7, evts_delta=-12",
            ),
        ):
            self.assert_edit(command, expected, summary)

    def test_an_added_evt_goes_where_its_anchor_says(self):
        for anchor, expected, msg_id in (
            ("--after_evt=1", [(1, [1, 13, 2]), *LAYOUT[1:]], 1),
            ("--after_msg=1", [(1, [1, 2, 13]), *LAYOUT[1:]], 1),
            ("--after_evt=9", [*LAYOUT[:5], (6, [13, 10, 11]), LAYOUT[6]], 6),
            ("--after_evt=7", [*LAYOUT[:4], (8, [13]), *LAYOUT[4:]], 8),
            ("--after_evt=12", [*LAYOUT, (8, [13])], 8),
        ):
            summary = f"msg_id={msg_id}, evt_ids=[13], msgs_delta={int(msg_id == 8)}, evts_delta=1"
            self.assert_edit(f"evt add {anchor} --content=x", expected, summary)

    def test_an_added_msg_follows_its_anchor_and_zero_is_the_beginning(self):
        for anchor in (0, 1, 4, 7):
            expected = [*LAYOUT[:anchor], (8, [13]), *LAYOUT[anchor:]]
            summary = "msg_id=8, evt_ids=[13], msgs_delta=1, evts_delta=1"
            self.assert_edit(f"msg add --after_msg={anchor} --content=x", expected, summary)
        summary = "msg_id=8, evt_ids=[], msgs_delta=1, evts_delta=0"
        self.assert_edit("msg add --after_msg=7", [*LAYOUT, (8, [])], summary)

    def test_a_refused_edit_changes_no_byte(self):
        additions = {
            "USER_ONLY": ["evt add a --after_msg=5", "evt add a --after_msg=3", "evt edit a --evt_id=6"],
            "MSG_BOUNDARY": ["evt add a --after_evt=8", "evt add a --after_evt=3"],
            "TOOL_SEQUENCE": [
                *("evt add a --after_evt=5", "evt add a --after_evt=6"),
                *("msg add a --after_msg=2", "msg add a --after_msg=3"),
            ],
            "NOT_FOUND": ["evt add a --after_evt=99", "msg add a --after_msg=99", "evt edit a --evt_id=99"],
            "DROP_SUFFIX_REQUIRED": ["evt edit a --evt_id=1 --rerun"],
            "INVALID_ARGUMENT": [
                *("evt add a --after_evt=1 --drop-suffix", "msg add a --after_msg=0 --drop-suffix"),
                *("evt add a", "evt add a --after_evt=1 --after_msg=1", "msg add a", "msg edit a --msg_id=1"),
                "evt edit a --evt_id=1 --temperature=0.5",
            ],
        }
        self.assert_all_refused(
            "session", {code: [f"{each} --content=x" for each in cases] for code, cases in additions.items()}
        )
        others = {
            "USER_ONLY": [
                "evt del a --evt_id=12",
                "msg del a --msg_id=2 --drop-suffix",
                "msg del a --msg_id=3",
            ],
            "NOT_FOUND": ["evt del a --evt_id=99", "msg del a --msg_id=99"],
            "TOOL_SEQUENCE": ["msg add a --after_msg=2"],
            "MISSING_CONTENT": [("evt", "edit", "a", "--evt_id=1", "--content= ")],
        }
        self.assert_all_refused("session", others)

    def test_empty_msgs_can_be_read_and_filled_and_are_skipped_by_anchors_and_requests(self):
        self.session("msg", "add", "a", "--after_msg=5")
        self.session("msg", "add", "a", "--after_msg=0")
        self.assertEqual(self.session("get", "ctx", "a", "--msg_id=8").json, {"msg_id": 8, "evt_ids": []})
        self.assert_failed(self.batchcode("task", "rerun", "a", "--msg_id=8"), "EMPTY_USER", 2)

        self.session("evt", "add", "a", "--after_evt=9", "--content=before ")
        self.session("evt", "add", "a", "--after_msg=9", "--content=zero")
        ran = self.ok("task", "a", "--content=five")

        self.assertEqual(layout(self.a)[:8], [(9, [14]), *LAYOUT[:5], (8, []), (6, [13, 10, 11])])
        prompts = self.provider.requests[-1].conversation.prompts
        self.assertEqual(prompts, ["zero", "one two", "before three four", "five"])
        self.assertEqual(ran.codes("warning"), ["EMPTY_MSG"])

    def test_pairing_sees_through_empty_msgs_and_ignores_empty_calls(self):
        ctx = make_ctx(
            *([user_evt("hi")], [call_evt("c")], [], [result_evt("c")]),
            *([assistant_evt("a"), ("tool_call", None)], [assistant_evt("b"), ("tool_call", [])]),
            [call_evt("c")],
        )
        self.home.add_session("b", ctx)
        refused = ["evt add b --after_msg=3", "msg add b --after_msg=3", "msg add b --after_msg=7"]

        self.assert_all_refused("session", {"TOOL_SEQUENCE": [f"{each} --content=x" for each in refused]})
        for anchor in (5, 6):
            self.session("msg", "add", "b", f"--after_msg={anchor}", "--content=x")
        self.session("msg", "del", "b", "--msg_id=3")

    def test_text_put_into_the_empty_msg_of_a_cut_off_reply_is_sent(self):
        ctx = make_ctx([user_evt("one")], [])
        ctx["msgs"][1]["complete"] = False
        self.home.add_session("b", ctx)

        self.session("evt", "add", "b", "--after_msg=2", "--content=two")

        self.assertRegex(self.session("get", "request", "b").json["messages"][-1]["content"], r"\ntwo\Z")

    def test_numbers_of_deleted_records_are_not_given_out_again(self):
        self.session("msg", "del", "a", "--msg_id=1", "--drop-suffix")
        self.session("msg", "add", "a", "--after_msg=0", "--content=x")

        self.assertEqual(
            (layout(self.a), self.a.info["evt_high"], self.a.info["msg_high"]), ([(8, [13])], 13, 8)
        )


class Reruns(EditCase):
    def test_a_rerun_keeps_its_whole_input_with_its_time_and_replaces_what_followed(self):
        artifact = self.write(self.a.workspace / "report.md", "kept")

        ran = self.ok("task", "rerun", self.a.id, "--evt_id=1", "--name=b", "--top-p=0.5")

        self.assertIn(
            "b/renamed-from: a\nb/input: msg_id=1, evt_ids=[1,2]\nb/answer: echo: one two\n", ran.stdout
        )
        self.assertEqual(ran.codes("warning"), ["HISTORY_TRUNCATED"])
        self.assertEqual(layout(self.a), [LAYOUT[0], (8, [13]), (9, [14]), (10, [15])])
        self.assertEqual(self.a.ctx["events"][:2], conversation()["events"][:2])
        self.assertEqual(self.provider.requests[0].conversation.turns[0].text, f"[UTC {TIMESTAMP}]\none two")
        self.assertNotIn(self.a.info["last_run_started_at"], (None, TIMESTAMP))
        self.assertEqual((self.a.conf, artifact.read_text()), ({"top_p": 0.5}, "kept"))

    def test_edit_with_rerun_cuts_after_the_evt_takes_settings_and_prints_as_a_task(self):
        flags = ("--evt_id=10", "--content=again", "--rerun", "--drop-suffix", "--temperature=0.2")

        ran = self.session("evt", "edit", "a", *flags)

        self.assertRegex(
            ran.stdout, r"(?s)\A\[task 1/1 done.*a/input: msg_id=6, evt_id=10\na/answer: echo: again\n"
        )
        self.assertEqual(self.provider.requests[0].conversation.prompts, ["one two", "again"])
        self.assertEqual((layout(self.a)[5:7], self.a.conf), ([(6, [10]), (8, [13])], {"temperature": 0.2}))

    def test_in_a_batch_a_failed_check_cuts_nothing_and_a_failed_request_restores_nothing(self):
        tasks = {
            "by-msg": ({"rerun": {"msg_id": 6}}, None),
            "by-evt": ({"rerun": {"evt_id": 11}}, None),
            "late": ({"rerun": {"msg_id": 1}}, "API_HTTP_ERROR"),
            "reply": ({"rerun": {"evt_id": 12}}, "USER_ONLY"),
            "absent": ({"rerun": {"msg_id": 99}}, "NOT_FOUND"),
            "keyless": ({"rerun": {"msg_id": 1}, "api_key": "", "name": "new"}, "MISSING_API_KEY"),
        }
        sessions = {name: self.home.add_session(name, conversation()) for name in tasks}
        self.provider.script_for("one two", http_error(400))

        result = self.batch([{"session": name, **task} for name, (task, _) in tasks.items()])

        self.assert_outcomes(result, {name: code for name, (_, code) in tasks.items()})
        for name in ("by-msg", "by-evt"):
            self.assertEqual(layout(sessions[name])[:7], [*LAYOUT[:6], (8, [13])])
        self.assertEqual(layout(sessions["late"]), LAYOUT[:1])
        for name in ("reply", "absent", "keyless"):
            self.assertEqual(sessions[name].ctx, conversation())

    def test_a_failed_precheck_of_edit_with_rerun_does_not_edit(self):
        self.home.update_profile("mock", api_key="")
        before = (self.a.path / "ctx.json").read_bytes()

        result = self.batchcode(
            "session", "evt", "edit", "a", "--evt_id=1", "--content=x", "--rerun", "--drop-suffix"
        )

        self.assert_failed(result, "MISSING_API_KEY", 2)
        self.assertEqual((self.a.path / "ctx.json").read_bytes(), before)

    def test_a_rerun_needs_one_id_and_no_content(self):
        for flags in ("", "--evt_id=1 --msg_id=1", "--msg_id=1 --content=x"):
            with self.subTest(flags):
                result = self.in_process("task", "rerun", "a", *flags.split())
                self.assertEqual((result.returncode, result.stdout), (2, ""), result)
        for task in ('"rerun":{}', '"rerun":{"evt_id":1,"msg_id":1}', '"rerun":{"msg_id":1},"content":"x"'):
            with self.subTest(task):
                self.assert_failed(
                    self.in_process("task", f'--task={{"session":"a",{task}}}'), "RERUN_SELECTOR", 2
                )
        self.assertEqual((self.a.ctx, self.provider.requests), (conversation(), []))

    def test_a_history_with_a_gap_is_mended_by_cutting_before_the_gap(self):
        gap = make_ctx([user_evt("one")], [call_evt("c")], [user_evt("two")], [assistant_evt("late")])
        b, c = self.home.add_session("b", gap), self.home.add_session("c", gap)

        self.assert_failed(self.batchcode("task", "rerun", "b", "--msg_id=3"), "TOOL_SEQUENCE", 2)
        self.assertEqual(b.ctx, gap)
        self.ok("task", "rerun", "b", "--msg_id=1")
        self.session("evt", "edit", "c", "--evt_id=1", "--content=x", "--drop-suffix")

        self.assertEqual((layout(b)[:2], layout(c)), ([(1, [1]), (5, [5])], [(1, [1])]))
