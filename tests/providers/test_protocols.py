"""The three protocols through the CLI. The provider refuses what the real ones do, which fails the test."""

import itertools
import json

from support import (
    Call,
    CliTestCase,
    Usage,
    anthropic,
    call,
    calls,
    chat,
    cut,
    echo,
    http_error,
    responses,
    say,
    sse,
    submit,
)
from support.home import assistant_evt, call_evt, make_ctx, reasoning_evt, result_evt, user_evt
from support.steps import typed_sse

LOOK = call("list_directory", path="../inbox")
WIRES = {"chat": chat, "anthropic": anthropic, "responses": responses}
SIGNING = ("anthropic", "responses")


class ProtocolCase(CliTestCase):
    def setUp(self):
        super().setUp()
        for name, wire in WIRES.items():
            self.add_profile(name, url=self.provider.url_for(wire))

    def run_on(self, profiles, steps, *flags):
        """The same steps for one task on each profile, named after it."""
        settings = {name: {"modelconf": name} for name in profiles}
        return self.run_scripts(dict.fromkeys(profiles, steps), *flags, settings=settings)

    def again(self, names, *flags):
        result = self.batch([{"session": name, "content": f"{name} again"} for name in names], *flags)
        self.assertEqual(result.returncode, 0, result)
        return result

    def last(self, prompt):
        return self.provider.requests_for(prompt)[-1]

    def thoughts(self, prompt):
        return [turn.reasoning for turn in self.last(prompt).conversation.turns if turn.reasoning]


def warnings_of(task):
    return [warning["code"] for warning in task["warnings"]]


class Loops(ProtocolCase):
    def test_streamed_and_plain_loops_are_recorded_alike_with_parallel_calls_and_cached_tokens(self):
        self.write("inbox/a.md", "alpha")
        read = call("read_file", path="../inbox/a.md")
        steps = [
            calls(
                read,
                LOOK,
                call("nonesuch"),
                text="Look 中🙂\u2028.",
                reasoning="Hm.",
                usage=Usage(100, 60, 7),
            ),
            submit("42", reasoning="Sure.", usage=Usage(200, 100, 5)),
            say("Bye.", usage=None),
        ]
        settings = {
            f"{name}-{stream}": {"modelconf": name, "stream": stream}
            for name in WIRES
            for stream in (True, False)
        }

        result = self.run_scripts(dict.fromkeys(settings, steps), settings=settings)

        kinds = ["user_content", "reasoning_content", "assistant_content", *["tool_call"] * 3, *["tool"] * 3]
        kinds += ["reasoning_content", "tool_call", "tool", "assistant_content"]
        for name, chosen in settings.items():
            with self.subTest(name):
                task, session, request = result.tasks[name], self.home.session(name), self.last(name)
                self.assertEqual((task["answer"], task["error"]), ("42", None))
                self.assertEqual(
                    task["usage"],
                    {"input_tokens": 300, "cached_tokens": 160, "output_tokens": 12, "cost": None},
                )
                self.assertEqual([event["kind"] for event in session.ctx["events"]], kinds)
                self.assertEqual(session.values("assistant_content"), ["Look 中🙂\u2028.", "Bye."])
                self.assertTrue(request.path.endswith(WIRES[chosen["modelconf"]].PATH))
                self.assertEqual(request.conversation.stream, chosen["stream"])
                self.assertIn("alpha", json.dumps(request.conversation.results[0]))
                self.assertEqual(self.thoughts(name), ["Hm.", "Sure."])
        results = self.last("anthropic-True").json["messages"][2]["content"]
        self.assertEqual([block.get("is_error") for block in results], [None, None, True])
        self.assertIn(b'"phase":"commentary"', self.last("responses-True").body)

    def test_blank_text_bare_reasoning_and_odd_calls_do_not_spoil_later_requests(self):
        odd = [
            Call("list_directory", "", "same"),
            Call("read_file", '{"path":', "a.b:c"),
            Call("read_file", "[]", "x" * 70),
        ]
        steps = [
            calls(*odd, text=" \n", reasoning=""),
            calls(LOOK._replace(id="same"), text="", reasoning=anthropic.REDACTED),
            submit("42"),
            say(None, reasoning="Nothing to add."),
        ]

        self.assert_outcomes(self.run_on(WIRES, steps), dict.fromkeys(WIRES))
        self.again(WIRES)

        self.assertIn(b'"redacted_thinking"', self.last("anthropic again").body)

    def test_a_reply_that_did_not_finish_runs_nothing_and_only_passing_trouble_is_retried(self):
        write = call("write_file", path="a.txt", content="a")
        busy = {"type": "error", "error": {"type": "api_error", "message": "Try again."}}
        failed = {
            "type": "response.failed",
            "response": {"status": "failed", "error": {"code": "server_error"}},
        }
        retried = {
            "chat cut": cut(calls(write, LOOK), after="list_directory"),
            "anthropic cut": cut(
                calls(write, reasoning="Hm."), after='"content_block_stop", "index": 1}\n\n'
            ),
            "responses cut": cut(calls(write, reasoning="Hm."), after="event: response.completed\n"),
            "anthropic error": typed_sse(busy),
            "anthropic overload": http_error(529, headers={"retry-after-ms": "1"}),
            "responses error": typed_sse({"type": "error", "code": None, "message": "Try again."}),
            "responses failure": typed_sse(failed),
            "chat error": sse(
                chat.chunk({"content": "Par"}), {"error": {"code": 502, "message": "Upstream."}}
            ),
            "chat error finish": calls(write, finish="error"),
            "anthropic unusable": calls(write, LOOK, finish="schema_enforcement_failed"),
        }
        stopped = {
            f"{name} {finish}": calls(write, LOOK, reasoning="Hm.", finish=finish)
            for name in SIGNING
            for finish in ("length", "filtered")
        }
        scripts = {name: [step] for name, step in (retried | stopped).items()}

        result = self.run_scripts(
            scripts, "--parallel=16", settings={name: {"modelconf": name.split()[0]} for name in scripts}
        )
        self.again(stopped)

        self.assert_outcomes(result, dict.fromkeys(retried) | dict.fromkeys(stopped, "MODEL_INCOMPLETE"))
        self.assertEqual(list(self.home.path.rglob("a.txt")), [])
        for name in retried:
            first, second, _ = self.provider.requests_for(name)
            self.assertEqual(first.body, second.body, name)
            self.assertEqual(len(self.home.session(name).values("tool_call")), 1, name)


class Replay(ProtocolCase):
    def setUp(self):
        super().setUp()
        self.steps = [calls(LOOK, reasoning="First."), submit("42", reasoning="Second."), say("Bye.")]

    def test_signed_reasoning_goes_back_in_later_runs_and_forks(self):
        self.run_on(SIGNING, self.steps)

        forks = self.batch(
            [{"name": f"{name} fork", "fork_from": name, "content": f"{name} fork"} for name in SIGNING]
        )
        result = self.again(SIGNING)

        for name in SIGNING:
            self.assertEqual(self.thoughts(f"{name} again"), ["First.", "Second."])
            self.assertEqual(self.thoughts(f"{name} fork"), ["First.", "Second."])
        self.assertEqual((result.codes("warning"), forks.codes("warning")), ([], []))

    def test_reasoning_that_a_change_made_void_is_left_out_and_newer_reasoning_goes_back(self):
        names = [
            f"{name} {change}"
            for name in SIGNING
            for change in ("model", "tools", "input", "thought", "gone")
        ]
        self.run_scripts(
            dict.fromkeys(names, self.steps),
            settings={name: {"modelconf": name.split()[0]} for name in names},
        )
        changes = {"model": {"model": "other"}, "tools": {"websearch": None}}
        for name in names:
            session, change = self.home.session(name), name.split()[1]
            ctx = session.ctx
            if change in ("input", "thought"):
                ctx["events"][change == "thought"]["value"] = "Edited."
            elif change == "gone":
                ctx["msgs"][1]["evt_ids"].remove(ctx["events"].pop(1)["evt_id"])
            session.write_ctx(ctx)
            self.provider.script_for(f"{name} again", submit("43", reasoning="Third."))

        result = self.batch(
            [
                {"session": name, "content": f"{name} again", **changes.get(name.split()[1], {})}
                for name in names
            ]
        )

        kept = {f"responses {change}": ["First.", "Second."] for change in ("tools", "input", "thought")}
        kept["responses gone"] = ["Second."]
        for name in names:
            self.assertEqual(self.thoughts(f"{name} again"), [*kept.get(name, ()), "Third."], name)
            self.assertEqual(
                warnings_of(result.tasks[name]), [] if name in kept else ["PROVIDER_FIELD_OMITTED"], name
            )

    def test_a_session_changes_protocol_and_back_and_loses_only_what_cannot_be_sent(self):
        profiles = [*WIRES, "deepseek-flash"]
        moves = {f"{start} to {end}": (start, end) for start, end in itertools.permutations(profiles, 2)}
        self.run_scripts(
            dict.fromkeys(moves, self.steps),
            settings={name: {"modelconf": start} for name, (start, _) in moves.items()},
        )
        self.provider.default = lambda request: echo(request)._replace(reasoning="Away.")

        away = self.batch(
            [
                {"session": name, "content": f"{name}, away", "modelconf": end}
                for name, (_, end) in moves.items()
            ]
        )
        back = self.batch(
            [
                {"session": name, "content": f"{name}, back", "modelconf": start}
                for name, (start, _) in moves.items()
            ]
        )

        self.assert_outcomes(away, dict.fromkeys(moves))
        self.assert_outcomes(back, dict.fromkeys(moves))
        for name, (_, end) in moves.items():
            turns = self.last(f"{name}, away").conversation.turns
            self.assertEqual(
                [made.name for turn in turns[:5] for made in turn.calls], [LOOK.name, "submit_answer"]
            )
            self.assertEqual(turns[5].text, "Bye.")
            self.assertEqual("First." in self.thoughts(f"{name}, away"), end == "deepseek-flash", name)
            self.assertIn("First.", self.thoughts(f"{name}, back"), name)
            if end != "deepseek-flash":
                self.assertEqual(warnings_of(away.tasks[name]), ["PROVIDER_FIELD_OMITTED"], name)

    def test_an_old_history_with_nulls_and_an_unanswered_call_suits_every_protocol(self):
        ctx = make_ctx(
            [user_evt("q")],
            [assistant_evt(None)],
            [user_evt("q2")],
            [reasoning_evt("Old."), assistant_evt(None), call_evt("functions.read_file:0")],
            [result_evt("functions.read_file:0")],
            [assistant_evt(""), call_evt("functions.read_file:0", arguments="")],
        )
        for name in WIRES:
            self.home.add_session(name, ctx, {"modelconf": name})

        self.again(WIRES)

        for name in WIRES:
            results = [
                turn.text for turn in self.last(f"{name} again").conversation.turns if turn.role == "tool"
            ]
            self.assertIn("outcome unknown", results[1])
        *_, results, text = self.provider.requests_for("anthropic again")[0].json["messages"]
        self.assertEqual([block["type"] for block in results["content"]], ["tool_result"])
        self.assertEqual((text["role"], text["content"][0]["type"]), ("user", "text"))


class Options(ProtocolCase):
    def bodies(self, profile, cases):
        settings = {name: {"modelconf": profile, **fields} for name, fields in cases.items()}
        self.assert_outcomes(
            self.run_scripts(dict.fromkeys(cases, ()), settings=settings), dict.fromkeys(cases)
        )
        return {name: self.last(name).json for name in cases}

    def test_anthropic_thinking_follows_the_effort_and_no_default_is_sent(self):
        sent = self.bodies(
            "anthropic",
            {
                "plain": {},
                "off": {"thinking": "disabled", "reasoning_effort": "high", "temperature": 0.5},
                "none": {"reasoning_effort": "none"},
                "high": {"reasoning_effort": "high", "extra_body": {"thinking": {"display": "summarized"}}},
                "budget": {"reasoning_effort": "20000"},
                "capped": {"max_output_tokens": 99, "presence_penalty": 1},
            },
        )

        self.assertEqual(
            set(sent["plain"]),
            {"model", "max_tokens", "stream", "cache_control", "system", "tools", "messages"},
        )
        self.assertEqual((sent["off"]["thinking"], sent["off"]["temperature"]), ({"type": "disabled"}, 0.5))
        self.assertEqual(sent["none"]["thinking"], {"type": "disabled"})
        self.assertEqual(sent["high"]["thinking"], {"type": "adaptive", "display": "summarized"})
        self.assertEqual(sent["high"]["output_config"], {"effort": "high"})
        self.assertEqual(sent["budget"]["thinking"], {"type": "enabled", "budget_tokens": 20000})
        self.assertEqual(sent["capped"]["max_tokens"], 99)

    def test_responses_sends_each_kind_of_model_only_what_it_takes(self):
        sent = self.bodies(
            "responses",
            {
                "plain": {},
                "old": {"model": "gpt-4o", "temperature": 0.5, "max_output_tokens": 99},
                "high": {"reasoning_effort": "high", "extra_body": {"reasoning": {"summary": "auto"}}},
            },
        )

        self.assertEqual(set(sent["plain"]), {"model", "stream", "store", "instructions", "tools", "input"})
        self.assertEqual((sent["old"]["temperature"], sent["old"]["max_output_tokens"]), (0.5, 99))
        self.assertEqual(sent["high"]["reasoning"], {"effort": "high", "summary": "auto"})
        self.assertEqual(sent["high"]["include"], ["reasoning.encrypted_content"])

    def test_cache_marks_stay_few_and_alike_and_one_ends_what_forks_share(self):
        usual, hour = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}
        self.provider.script(*[calls(LOOK, reasoning="Hm.")] * 5, submit("42"), say("Bye."))
        self.ok("task", "--name=base", "--modelconf=anthropic", "--content=" + "long " * 1000)
        forks = {"usual": {}, "hour": {"cache_control": hour}, "off": {"cache_control": None}}

        result = self.batch(
            [
                {"name": name, "content": name, "fork_from": "base", "extra_body": extra}
                for name, extra in forks.items()
            ]
        )

        self.assert_outcomes(result, dict.fromkeys(forks))
        marks = {name: anthropic.cache_marks(self.last(name).json) for name in forks}
        self.assertEqual(marks, {"usual": [usual] * 3, "hour": [hour] * 3, "off": []})
        self.assertEqual([self.thoughts(name) for name in forks], [["Hm."] * 5] * 3)
        shared_end = self.provider.requests_for("usual")[0].json["messages"][-2]["content"]
        self.assertEqual(shared_end, [{"type": "text", "text": "Bye.", "cache_control": usual}])


class CompatibleServers(ProtocolCase):
    """test_reply_parsers has the variants; these show what runs and what goes back."""

    def test_ill_formed_calls_run_and_go_back_well_formed_with_the_providers_own_fields(self):
        signature = {"google": {"thought_signature": "c2ln"}}
        function = {"name": LOOK.name, "arguments": {"path": "../inbox"}}
        entries = [
            {"function": function, "extra_content": signature},
            {"id": "b", "function": {"name": LOOK.name, "arguments": ""}},
        ]
        details = [
            {"type": "reasoning.text", "index": 0, **piece}
            for piece in ({"text": "H"}, {"text": "m."}, {"signature": "s"})
        ]
        deltas = [
            *({"reasoning_details": [each]} for each in details),
            *({"tool_calls": [each]} for each in entries),
        ]
        self.provider.script(sse({"choices": []}, *map(chat.chunk, deltas), chat.chunk({}, "stop")))
        self.add_profile("elsewhere", url=self.provider.url.replace("127.0.0.1", "localhost"))

        self.ok("task", "--name=a", "--content=a")
        self.again(["a"])
        moved = self.ok("task", "a", "--content=moved", "--modelconf=elsewhere")

        self.assertNotIn("error", self.last("a").conversation.results[0])
        for prompt in ("a", "a again"):
            reply = self.last(prompt).json["messages"][2]
            first, second = reply["tool_calls"]
            self.assertRegex(first["id"], "^[A-Za-z0-9]{9}$")
            self.assertEqual(
                (first["function"]["arguments"], first["extra_content"]), ('{"path":"../inbox"}', signature)
            )
            self.assertEqual((second["id"], second["function"]["arguments"]), ("b", "{}"))
            self.assertEqual(reply["reasoning_details"], [{**details[0], "text": "Hm.", "signature": "s"}])
        self.assertNotRegex(self.last("moved").body, b"extra_content|reasoning_details")
        self.assertEqual(moved.codes("warning"), ["PROVIDER_FIELD_OMITTED"])
