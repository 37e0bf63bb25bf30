"""What each provider needs in a request: cache marks, its reasoning, its schemas and its thinking settings."""

import json
import unittest

from support import CliTestCase, anthropic, call, chat, echo, http_error, responses, say, sse, submit
from support.effective import effective_of

from batchcode.providers.tool_schema import adapted
from batchcode.settings.presets import PRESETS, profile_from

LOOK = call("list_directory", path="../inbox")
RUBRIC = "A bug is a thing that is broken.\n" * 200


def marked_starts(body):
    """The text of the user's messages up to each cache mark in them."""
    text, starts = "", []
    for message in body.get("input") or body["messages"]:
        content = message.get("content") if message.get("role") == "user" else ()
        for part in [{"text": content}] if isinstance(content, str) else content:
            text += part.get("text", "")
            starts += [text] * bool(part.keys() & {"cache_control", "prompt_cache_breakpoint"})
    return starts


class Caching(CliTestCase):
    def first_bodies(self, *flags):
        self.write("cwd/rows.csv", "text\nThe printer jams\nThe printer hums\nNo sound\n")
        before = len(self.provider.requests)
        self.ok("task", "--rows=rows.csv", *flags)
        return [each.json for each in self.provider.requests[before:] if b"submitted" not in each.body]

    def assert_shared_start_is_marked(self, *flags):
        self.write("cwd/rubric.txt", RUBRIC)
        self.write("cwd/0.txt", "Zero"), self.write("cwd/1.txt", "One"), self.write("cwd/2.txt", "Two")
        for form in (
            ("--attach=rubric.txt", "--content={text}"),
            ("--attach=rubric.txt", "--attach={index}.txt", "--content=Label it"),
            (f"--content={RUBRIC}Ticket: {{text}}",),
        ):
            starts = [marked_starts(body) for body in self.first_bodies(*form, *flags)]
            self.assertEqual((len(starts), len(starts[0])), (3, 1), form[-1][-20:])
            self.assertEqual(starts, [starts[0]] * 3)
            self.assertIn(RUBRIC, starts[0][0])

    def test_what_rows_share_ends_at_a_breakpoint_for_gpt_5_6_and_later(self):
        self.assert_shared_start_is_marked(
            "--provider=openai", "--model=gpt-6", f"--url={self.provider.url_for(responses)}"
        )

    def test_what_rows_share_ends_at_a_mark_for_anthropic(self):
        self.assert_shared_start_is_marked(f"--url={self.provider.url_for(anthropic)}")

    def test_claude_through_openrouter_is_cached_across_steps_and_rows(self):
        self.assert_shared_start_is_marked("--provider=openrouter", "--model=anthropic/claude-opus-5-5")

        self.assertEqual(
            {str(each.json["cache_control"]) for each in self.provider.requests}, {"{'type': 'ephemeral'}"}
        )

    def test_a_long_system_prompt_gets_a_breakpoint_after_it(self):
        bodies = self.first_bodies("--content={text}", f"--system-prompt={RUBRIC}", "--model=gpt-5.6")

        self.assertEqual(len({start for body in bodies for start in marked_starts(body)}), 1)

    def test_models_that_would_refuse_a_mark_get_none(self):
        for flags in (
            ("--provider=openai", "--model=gpt-5.5"),
            ("--provider=openai", "--model=chat-latest"),
            ("--provider=azure", "--model=my-deployment"),
            ("--provider=openrouter", "--model=qwen/qwen4"),
            ("--model=gpt-6", "--cache-marks=none"),
        ):
            self.assertNotIn(
                "cache", json.dumps(self.first_bodies(f"--content={RUBRIC}{{text}}", *flags)), flags
            )

    def test_a_long_system_prompt_has_a_mark_of_its_own_so_that_separate_calls_share_it(self):
        flags = ("--provider=openrouter", "--model=anthropic/claude-opus-5-5", f"--system-prompt={RUBRIC}")

        (part,) = self.first_bodies("--content={text}", *flags)[0]["messages"][0]["content"]

        self.assertEqual(part["cache_control"], {"type": "ephemeral"})

    def test_over_responses_cache_control_is_at_the_top_level_alone(self):
        flags = ("--provider=openrouter", "--model=anthropic/claude-opus-5-5")
        self.assert_shared_start_is_marked(*flags, f"--url={self.provider.url_for(responses)}")

        for request in self.provider.requests:
            self.assertEqual(
                ("cache_control" in request.json, request.body.count(b"cache_control")), (True, 1)
            )

    def test_a_gateway_that_refuses_a_mark_is_asked_once(self):
        refusal = http_error(400, "Unknown parameter: 'messages[1].content[0].prompt_cache_breakpoint'.")
        self.provider.default = lambda request: refusal if b"prompt_cache" in request.body else echo
        tasks = [{"content": f"{RUBRIC}Ticket {name}"} for name in "abc"]

        result = self.batch(tasks, "--model=gpt-6", "--parallel=1", "--stop-on-submit")

        self.assertEqual([each.status for each in self.provider.requests], [400, 200, 200, 200])
        self.assertIn("--cache-marks=none", result.diagnostic("PROVIDER_FIELD_OMITTED"))

    def test_a_later_turn_keeps_the_split_so_that_signed_thinking_holds(self):
        self.provider.script(*[submit("a", reasoning="Hm.")] * 2)
        tasks = [{"name": name, "content": f"{RUBRIC}Ticket {name}"} for name in "ab"]
        self.batch(tasks, f"--url={self.provider.url_for(anthropic)}", "--stop-on-submit")

        self.assertEqual(self.ok("task", "a", "--content=More").codes("warning"), [])
        self.assertIn(b'"signature"', self.provider.requests[-1].body)


class Reasoning(CliTestCase):
    def replayed(self, delta, **settings):
        """The assistant message that goes back after a reply that began with this delta."""
        look = {"tool_calls": [{"index": 0, **chat.wire_call(LOOK._replace(id="abcdefghi"), LOOK.arguments)}]}
        self.provider.script(sse(chat.chunk(delta), chat.chunk(look, "tool_calls"), "[DONE]"))
        result = self.batch([{"content": "Go", **settings}])
        self.assertEqual((result.returncode, result.codes("warning")), (0, []), result)
        message = self.provider.requests[-1].json["messages"][2]
        return {key: value for key, value in message.items() if key not in ("role", "tool_calls")}

    def test_an_unknown_host_gets_it_back_in_the_field_that_it_sent(self):
        for delta in (
            {"reasoning": "Hm."},
            {"reasoning_content": "Hm."},
            {"content": "<think>\nHm.\n</think>\n\nLooking."},
        ):
            self.assertEqual(self.replayed(delta), delta)

    def test_each_known_server_gets_it_where_it_reads_it(self):
        fields = {
            "groq": "reasoning",
            "ollama": "reasoning",
            "llamacpp": "reasoning_content",
            "vllm": "reasoning_content",
        }
        for provider, field in fields.items():
            self.assertEqual(
                self.replayed({"reasoning_content": "Hm."}, provider=provider, model=f"{provider}-1"),
                {field: "Hm."},
            )

    def test_mistral_gets_its_thinking_chunks_with_their_signature(self):
        def chunk(text, signature):
            return {"type": "thinking", "thinking": [{"type": "text", "text": text}], "signature": signature}

        for chunks in ([chunk("Hm.", "s1")], [chunk("", "s1")], [chunk("Hm.", "s1"), chunk("Ah.", "s2")]):
            delta = {"content": chunks}
            self.assertEqual(self.replayed(delta, provider="mistral", model="mistral-1"), delta)

    def test_encrypted_or_signed_reasoning_details_stay_apart(self):
        encrypted = [{"type": "reasoning.encrypted", "index": 0, "data": data} for data in ("E1", "E2")]
        signed = [{"type": "reasoning.text", "text": text, "signature": text * 2} for text in "ab"]
        for delta in ({"reasoning_details": encrypted}, {"reasoning_details": signed}):
            self.assertEqual(self.replayed(delta, provider="openrouter"), delta)

    def test_another_model_on_the_same_host_does_not_get_it(self):
        self.run_scripts({"a": [submit("a", reasoning="Hm.")]})

        result = self.ok("task", "a", "--content=More", "--model=other")

        self.assertEqual(result.codes("warning"), ["PROVIDER_FIELD_OMITTED"])
        self.assertNotIn(b"Hm.", self.provider.requests[-1].body)

    def test_an_empty_reply_does_not_break_a_mistral_session(self):
        self.home.update_profile("mock", provider="mistral", model="mistral-1")
        self.run_scripts({"a": [submit("a"), say("")]})

        self.assertIn("a/answer: echo: More", self.ok("task", "a", "--content=More").stdout)


class Thinking(CliTestCase):
    def sent(self, model, *flags):
        self.ok(
            "task",
            "--content=x",
            "--provider=anthropic",
            f"--model={model}",
            f"--url={self.provider.url_for(anthropic)}",
            *flags,
        )
        return self.provider.requests[-1].json

    def test_models_that_always_think_get_the_least_that_they_take(self):
        opus, sonnet = (self.sent(f"claude-{name}-5-5", "--thinking=disabled") for name in ("opus", "sonnet"))
        fable, older = (
            self.sent(name, "--reasoning-effort=none") for name in ("claude-fable-5-1", "claude-haiku-4-5")
        )

        self.assertEqual(
            [each.get("thinking") for each in (opus, fable, sonnet, older)],
            [None, None, {"type": "between_tools"}, {"type": "disabled"}],
        )
        self.assertEqual([opus["output_config"], fable["output_config"]], [{"effort": "low"}] * 2)

    def test_a_stream_has_room_for_thinking_and_gets_its_arguments_as_they_come(self):
        streamed, whole = self.sent("claude-opus-5-5"), self.sent("claude-opus-5-5", "--stream=false")

        self.assertEqual((streamed["max_tokens"], whole["max_tokens"]), (64000, 16384))
        self.assertEqual({tool.get("eager_input_streaming") for tool in streamed["tools"]}, {True})


class Profiles(CliTestCase):
    def test_azure_gets_responses_but_a_deployments_url_and_a_stored_profile_stay_on_chat(self):
        bases = ("https://h.test", "https://h.test/openai/deployments/d?api-version=1")
        urls = [profile_from("azure", {"url": base})["url"] for base in bases]
        stored = "https://h.openai.azure.com/openai/v1/chat/completions"

        self.assertEqual(
            [effective_of(url=url, provider="azure").protocol for url in (*urls, stored)],
            ["responses", "chat", "chat"],
        )

    def test_the_default_timeout_in_a_stored_profile_gives_way_to_the_providers_but_a_flag_does_not(self):
        self.home.update_profile("mock", provider="openai", request_timeout_seconds=90)
        self.add_profile("chosen", provider="openai", request_timeout_seconds=30)
        own = {"stored": {}, "flag": {"request_timeout_seconds": 90}, "chosen": {"modelconf": "chosen"}}

        self.run_scripts(dict.fromkeys(own, ()), settings=own)

        used = [
            self.home.session(name).info["last_effective"]["values"]["request_timeout_seconds"]
            for name in own
        ]
        self.assertEqual(used, [600, 90, 30])

    def test_ollama_is_sent_its_usual_sampling_as_it_would_take_none_for_1(self):
        profile = profile_from("ollama", {})

        self.assertEqual((profile["temperature"], profile["top_p"]), (0.8, 0.9))


class Schemas(CliTestCase):
    def test_older_forms_go_out_as_draft_2020_12_and_answers_are_still_checked_by_them(self):
        fields = {
            "tags": {"type": "array"},
            "pair": {
                "type": "array",
                "items": [{"type": "string"}, {"type": "number"}],
                "additionalItems": False,
            },
            "share": {
                "type": "number",
                "minimum": 0,
                "exclusiveMinimum": True,
                "maximum": 1,
                "exclusiveMaximum": False,
            },
        }
        self.provider.script(submit({"share": 0}), submit({"share": 1}))

        self.ok(
            "task", "--content=x", "--answer-schema=" + json.dumps({"type": "object", "properties": fields})
        )

        sent = self.provider.requests[-1].conversation
        self.assertEqual(
            sent.tools["submit_answer"]["properties"]["answer"]["properties"],
            {
                "tags": {"type": "array", "items": {}},
                "pair": {"type": "array", "items": False, "prefixItems": fields["pair"]["items"]},
                "share": {"type": "number", "exclusiveMinimum": 0, "maximum": 1},
            },
        )
        self.assertIn("greater than 0", sent.results[0]["message"])


class SchemaLimits(unittest.TestCase):
    def test_gemini_gets_no_constant_tuple_type_list_or_unknown_keyword(self):
        cases = (
            ({"const": "a"}, {"enum": ["a"], "type": "string"}),
            ({"enum": [1, 2]}, {"type": "integer", "description": "One of: [1,2]."}),
            (
                {"type": "array", "items": [{"type": "number"}]},
                {"type": "array", "items": {"anyOf": [{"type": "number"}]}},
            ),
            (
                {"type": ["string", "null"], "maxLength": 3},
                {"anyOf": [{"type": "string", "maxLength": 3}, {"type": "null"}]},
            ),
            ({"type": "boolean", "x-order": 1, "required": True}, {"type": "boolean"}),
        )
        for given, expected in cases:
            # Properties that are named like keywords are no keywords.
            schema = {"properties": {"const": given, "x-order": {"$defs": {"items": given}}}}
            wanted = {"properties": {"const": expected, "x-order": {"$defs": {"items": expected}}}}
            before = json.dumps(schema)
            self.assertEqual(adapted(schema, PRESETS["gemini"].schema_limits), wanted)
            self.assertEqual(json.dumps(schema), before)
