"""The agent loop: submissions, quotas, and what its requests look like."""

import itertools
import json

from support import Call, CliTestCase, Usage, call, calls, http_error, say, submit
from support.home import assistant_evt, call_evt, make_ctx, reasoning_evt, result_evt, user_evt

LOOK = call("list_directory", path="../inbox")


class Submissions(CliTestCase):
    def test_the_last_valid_submission_counts_and_each_is_told_its_length(self):
        revised = " <b>中文</b> 🙂\n"
        invalid = [
            call("submit_answer", answer=" \n"),
            call("submit_answer", answer="x", extra=1),
            call("submit_answer", answer=7.5),
            Call("submit_answer", '{"answer":"cut'),
        ]

        result = self.run_scripts({"a": [submit("draft"), submit(revised), calls(*invalid), say("Bye.")]})

        self.assertEqual((result.tasks["a"]["answer"], result.tasks["a"]["submitted"]), (revised, True))
        draft, revision, *refused = self.provider.requests[-1].conversation.results
        self.assertEqual(set(draft), {"submitted", "chars", "note"})
        self.assertEqual((draft["submitted"], draft["chars"], revision["chars"]), (True, 5, len(revised)))
        codes = [feedback["error"] for feedback in refused]
        self.assertEqual(codes, [*["INVALID_SUBMISSION"] * 3, "INVALID_TOOL_ARGUMENTS"])
        self.assertEqual(self.home.session("a").audits[0]["submits"], 2)

    def test_without_a_submission_the_runs_last_complete_text_stands_in(self):
        submitted = call_evt("c", "submit_answer", '{"answer":"inherited"}')
        feedback = result_evt("c", '{"submitted":true,"chars":9}')
        self.home.add_session(
            "old", make_ctx([user_evt("q")], [submitted], [feedback], [assistant_evt("Old.")])
        )

        result = self.run_scripts(
            {
                "text": [calls(LOOK, text="First."), say("Last.")],
                "earlier text": [calls(LOOK, text="Only this."), say("")],
                "blank submission": [submit(""), say("Fallback.")],
                "fork": [say("New.")],
                "silent": [say("")],
                "silent fork": [say(None, reasoning="Hm.")],
            },
            settings={"fork": {"fork_from": "old"}, "silent fork": {"fork_from": "old"}},
        )

        outcomes = [(task["answer"], task["submitted"], task["status"]) for task in result.json["tasks"]]
        fallbacks = [(text, False, "completed") for text in ("Last.", "Only this.", "Fallback.", "New.")]
        self.assertEqual(outcomes, [*fallbacks, *[(None, False, "failed")] * 2])
        self.assertEqual(result.codes("critical"), ["EMPTY_ANSWER"] * 2)
        self.assertRegex(result.stderr, r"NO_SUBMISSION: session=fork .*evt_start=5, evt_end=6\n")

    def test_a_reply_that_did_not_finish_runs_no_tool_and_the_session_goes_on(self):
        write = call("write_file", path="a.txt", content="a")

        result = self.run_scripts(
            {
                "long": [calls(write, text="Partial", finish="length")],
                "filtered": [submit("kept"), say("Par", finish="filtered")],
                "whole": [calls(write, finish="length")],
            },
            settings={"whole": {"stream": False}},
        )
        again = self.batch([{"session": name, "content": "again"} for name in result.tasks])

        self.assert_outcomes(result, dict.fromkeys(("long", "filtered", "whole"), "MODEL_INCOMPLETE"))
        self.assertEqual([task["answer"] for task in result.json["tasks"]], [None, "kept", None])
        self.assertEqual(list(self.home.path.rglob("a.txt")), [])
        self.assertEqual(again.returncode, 0, again)

    def test_a_lone_surrogate_from_the_model_or_the_caller_breaks_no_request_and_no_file(self):
        self.provider.script_for("a", calls(LOOK, text="half \ud83d"), submit("half \udc00"))

        result = self.batch([{"name": "a", "content": "a"}, {"name": "b", "content": "odd \ud800 b"}])

        answers = [task["answer"] for task in result.json["tasks"]]
        self.assertEqual(answers, ["half \ufffd", "echo: odd \ufffd b"])

    def test_a_model_that_only_submits_blanks_is_not_paid_for_ever(self):
        self.provider.default = submit(" ")

        self.assert_failed(self.batchcode("task", "--content=hi"), "EMPTY_ANSWER", 1)
        self.assertEqual(len(self.provider.requests), 8)


class Quotas(CliTestCase):
    def test_each_quota_allows_its_amount_and_fails_the_task_past_it(self):
        self.write("inbox/big.txt", "x" * 9000)
        read_big = calls(call("read_file", path="../inbox/big.txt"))

        result = self.run_scripts(
            {
                "rounds over": [calls(LOOK), submit("kept")],
                "rounds exact": [submit("ok")],
                "tools over": [calls(LOOK, LOOK, call("write_file", path="late.txt", content="a"))],
                "tools exact": [calls(LOOK, LOOK), submit("a"), submit("submits are free")],
                "context over": [read_big],
                "context within": [calls(LOOK)],
            },
            settings={
                "rounds over": {"max_model_calls": 2},
                "rounds exact": {"max_model_calls": 2},
                "tools over": {"max_tool_calls": 2},
                "tools exact": {"max_tool_calls": 2},
                "context over": {"max_context_chars": 8000},
                "context within": {"max_context_chars": 8000},
            },
        )

        over = {"rounds over": "ROUND_LIMIT", "tools over": "TOOL_LIMIT", "context over": "CONTEXT_LIMIT"}
        self.assert_outcomes(
            result, {**over, "rounds exact": None, "tools exact": None, "context within": None}
        )
        self.assertEqual([len(self.provider.requests_for(name)) for name in over], [2, 1, 1])
        self.assertEqual(result.tasks["rounds over"]["answer"], "kept")
        self.assertEqual(list(self.home.path.rglob("late.txt")), [])
        self.ok("task", "tools over", "--content=A quota does not end the session")

    def test_an_answer_beside_a_call_over_the_quota_is_kept(self):
        result = self.run_scripts(
            {"a": [calls(LOOK, LOOK, call("submit_answer", answer="42"))]}, "--max-tool-calls=1"
        )

        self.assert_outcomes(result, {"a": "TOOL_LIMIT"})
        self.assertEqual(result.tasks["a"]["answer"], "42")


class Requests(CliTestCase):
    def test_each_dialect_gets_its_own_fields_and_null_or_auto_ones_are_left_out(self):
        deepseek = {"modelconf": "deepseek-flash"}
        extra = {"seed": 7, "max_tokens": 1, "max_completion_tokens": 1}
        settings = {
            "openai": {"max_output_tokens": 50, "reasoning_effort": "low", "extra_body": extra},
            "deepseek": {**deepseek, "max_output_tokens": 50, "extra_body": extra, "presence_penalty": -1},
            "off": {**deepseek, "thinking": "disabled", "stream": False, "temperature": 0},
            "bare": {**deepseek, "thinking": "auto", "temperature": None, "top_p": None, "stream": False},
        }

        result = self.run_scripts(dict.fromkeys(settings, ()), settings=settings)

        def fields(name):
            body = self.provider.requests_for(name)[0].json
            ignored = ("model", "messages", "tools", "tool_choice", "stream", "stream_options")
            return {key: value for key, value in body.items() if key not in ignored}

        self.assertEqual(result.returncode, 0, result)
        shared = {"temperature": 1, "top_p": 1, "seed": 7}
        self.assertEqual(fields("openai"), {**shared, "max_completion_tokens": 50, "reasoning_effort": "low"})
        self.assertEqual(
            fields("deepseek"),
            {**shared, "max_tokens": 50, "presence_penalty": -1, "thinking": {"type": "enabled"}},
        )
        self.assertEqual(fields("off"), {"temperature": 0, "top_p": 1, "thinking": {"type": "disabled"}})
        self.assertEqual(fields("bare"), {})
        streamed = [self.provider.requests_for(name)[0].conversation.stream for name in settings]
        self.assertEqual(streamed, [True, True, False, False])
        self.assertNotIn("urllib", self.provider.requests[0].headers["user-agent"])

    def test_streamed_and_whole_replies_of_both_dialects_are_recorded_alike(self):
        first = calls(
            LOOK._replace(id="one"), LOOK._replace(id="two"), text="Looking 看.", reasoning="Think."
        )
        settings = {
            f"{modelconf} {stream}": {"modelconf": modelconf, "stream": stream}
            for modelconf in ("mock", "deepseek-flash")
            for stream in (True, False)
        }
        script = [first._replace(usage=Usage(100, 60, 9)), say("End.", usage=None)]

        result = self.run_scripts(dict.fromkeys(settings, script), settings=settings)

        for name, task in result.tasks.items():
            with self.subTest(name):
                events = [(event["kind"], event["value"]) for event in self.home.session(name).ctx["events"]]
                self.assertCountEqual(events[1:3], [reasoning_evt("Think."), assistant_evt("Looking 看.")])
                self.assertEqual(events[3:5], [call_evt(id, *LOOK[:2]) for id in ("one", "two")])
                self.assertEqual([value["tool_call_id"] for _, value in events[5:7]], ["one", "two"])
                usage = [task["usage"][f"{kind}_tokens"] for kind in ("input", "cached", "output")]
                self.assertEqual((task["answer"], usage), ("End.", [100, 60, 9]))

    def test_reasoning_is_replayed_whole_to_deepseek_blank_where_absent_and_to_nobody_else(self):
        history = make_ctx(
            [user_evt("one")],
            [reasoning_evt("Step 1. "), reasoning_evt("Step 2."), assistant_evt("Thought first.")],
            [user_evt("two")],
            [assistant_evt("Did not think.")],
        )
        self.home.add_session("old", history)

        result = self.run_scripts(
            {"deepseek": [submit("a", reasoning="Now.")], "openai": [calls(LOOK)]},
            settings={
                "deepseek": {"fork_from": "old", "modelconf": "deepseek-flash"},
                "openai": {"fork_from": "old"},
            },
        )

        self.assert_outcomes(result, {"deepseek": None, "openai": None})
        turns = self.provider.requests_for("deepseek")[-1].conversation.turns
        replayed = [turn.reasoning for turn in turns if turn.role == "assistant"]
        self.assertEqual(replayed, ["Step 1. Step 2.", "", "Now."])
        self.assertEqual(result.codes("warning"), ["PROVIDER_FIELD_OMITTED"])
        self.assertIn("session=openai ", result.diagnostic("PROVIDER_FIELD_OMITTED"))

    def test_requests_only_grow_at_the_end_across_steps_runs_and_forks(self):
        spaced = Call("list_directory", '{ "path" : "../inbox" }')
        self.provider.script(
            calls(spaced, text="é", reasoning="Think."), http_error(503, headers={"Retry-After": 0})
        )

        self.ok("task", "--name=trunk", "--modelconf=deepseek-flash", "--content=one")
        self.ok("task", "trunk", "--name=renamed", "--content=two")
        self.batch([{"fork_from": "renamed", "content": "three"}])

        bodies = [request.body for request in self.provider.requests]
        self.assertEqual(len(bodies), 8)
        self.assertEqual(bodies[1], bodies[2], "a retry differs")
        for earlier, later in itertools.pairwise(bodies):
            head, tail = split_after_messages(earlier)
            self.assertEqual((later[: len(head)], later[-len(tail) :]), (head, tail))

    def test_the_fixed_prefix_is_short_and_the_same_for_every_session(self):
        self.run_scripts({"first-session": (), "second-session": ()})

        first, second = (self.provider.requests_for(f"{nth}-session")[0] for nth in ("first", "second"))
        system = first.conversation.system
        self.assertEqual((system, first.json["tools"]), (second.conversation.system, second.json["tools"]))
        self.assertEqual(
            set(first.conversation.tools),
            {"read_file", "list_directory", "write_file", "submit_answer", "web_search", "fetch_url"},
        )
        prefix = system + json.dumps(first.json["tools"], separators=(",", ":"), ensure_ascii=False)
        self.assertLess(len(prefix), 3000)
        self.assertIn("submit_answer", system)
        self.assertNotRegex(prefix, r"\d{4}-\d\d-\d\d|\d\d:\d\d|s_[0-9a-f]{32}")


def split_after_messages(body):
    """The bytes of a request before and from the bracket that closes its messages."""
    text = body.decode()
    _, end = json.JSONDecoder().raw_decode(text, text.index("[", text.index('"messages"')))
    return text[: end - 1].encode(), text[end - 1 :].encode()
