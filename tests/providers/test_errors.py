"""What each provider's errors lead to. Only the provider's own words count, never what it quotes."""

import json
import unittest

from support import (
    MODEL_KEY,
    CliTestCase,
    anthropic,
    call,
    calls,
    chat,
    echo,
    http_error,
    json_body,
    responses,
    say,
    sse,
    submit,
)
from support.effective import effective_of
from support.home import assistant_evt, make_ctx, user_evt
from support.steps import typed_sse

from batchcode.net.fault import Remedy
from batchcode.providers.error_rules import Sent
from batchcode.providers.errors import http_fault, reported_fault

LABEL = (
    '--answer-schema={"type":"object","properties":{"label":{"enum":["bug","idea"]}},"required":["label"]}'
)
ALARMING = (
    "invalid model",
    "Invalid model: x",
    "authentication_error",
    "insufficient_quota",
    "your credit balance is too low",
    "API key not valid",
    "insufficient balance",
    "the model x does not exist",
    "maximum context length is 10 tokens",
    "prompt is too long",
    "rate limit reached for requests per day",
)


def remedy(status, error, sent="", **settings):
    request = Sent(effective_of(**settings), json.dumps({"content": sent}).encode())
    if status == 200:
        return reported_fault({"error": error}, request).remedy
    return http_fault(status, {}, json.dumps({"error": error}).encode(), request).remedy


def unusable(generation, message="Failed to call a function."):
    return {
        "message": message,
        "type": "invalid_request_error",
        "code": "tool_use_failed",
        "failed_generation": generation,
    }


def named(count):
    return [{"name": f"t{number}", "content": f"t{number}"} for number in range(count)]


class Classes(unittest.TestCase):
    def test_quoted_text_changes_nothing_wherever_it_is_quoted(self):
        for text in ALARMING:
            row = f"The customer wrote that {text} came up on the screen."
            errors = (
                {"message": "Bad input.", "failed_generation": text},
                {"message": "Bad input.", "metadata": {"flagged_input": text}},
                {"message": f"Bad value '{text}' for content."},
                {"message": f'Bad value "{text}".'},
                {"message": f"Cannot take {row}"},
                {"message": row},
                {"message": {"detail": [{"msg": "Bad input.", "input": {"message": text, "code": text}}]}},
            )
            for error in errors:
                for status, plain in ((400, Remedy.FAIL_TASK), (500, Remedy.RETRY), (429, Remedy.SLOW_DOWN)):
                    self.assertEqual(remedy(status, error, row), plain, (status, error))

    def test_the_providers_own_words_count_also_when_a_gateway_relays_them(self):
        relayed = "Error code: 400 - " + repr(
            {"error": {"message": "This model's maximum context length is 8192 tokens."}}
        )
        raw = json.dumps(
            {
                "error": {
                    "type": "invalid_request_error",
                    "message": "prompt is too long: 9 tokens > 8 maximum",
                }
            }
        )
        cases = (
            (400, {"message": relayed}, Remedy.SHORTEN),
            (400, {"message": "Provider returned error", "metadata": {"raw": raw}}, Remedy.SHORTEN),
            (400, {"message": "Model Not Exist"}, Remedy.STOP_ENDPOINT),
            (400, {"message": "The model `m` does not exist."}, Remedy.STOP_ENDPOINT),
            (400, {"message": "Invalid model: m"}, Remedy.STOP_ENDPOINT),
            (400, {"message": "x/m is not a valid model ID"}, Remedy.STOP_ENDPOINT),
            (400, {"message": "Your credit balance is too low to access the API."}, Remedy.STOP_ENDPOINT),
            (400, {"message": "No.", "details": [{"reason": "API_KEY_INVALID"}]}, Remedy.STOP_ENDPOINT),
            (
                429,
                {"message": "No.", "details": {"error_code": "enforced_spend_limit_reached"}},
                Remedy.STOP_ENDPOINT,
            ),
            (429, {"message": "Your prepayment credits are depleted."}, Remedy.STOP_ENDPOINT),
            (429, {"message": "Your project has exceeded its monthly spending cap."}, Remedy.STOP_ENDPOINT),
            (403, {"message": "Key limit exceeded (total limit)."}, Remedy.STOP_ENDPOINT),
            (402, {"message": "Wait.", "code": "in_flight_budget_exhausted"}, Remedy.SLOW_DOWN),
            (500, {"message": "error parsing tool call: raw='invalid model', err=x"}, Remedy.TELL_MODEL),
            (200, {"message": "Bad request.", "code": 400}, Remedy.FAIL_TASK),
            (200, {"message": "Upstream.", "code": 502}, Remedy.RETRY),
        )
        for status, error, expected in cases:
            self.assertEqual(remedy(status, error), expected, error)

    def test_a_rows_own_quotes_and_tabs_do_not_hide_that_it_is_quoted(self):
        for row in ('model "X200" not found', "Model\tX200\tnot found"):
            self.assertEqual(remedy(400, {"message": row}, row), Remedy.FAIL_TASK, row)

    def test_a_passing_error_is_not_made_final_by_a_word_or_part_of_a_code(self):
        cases = (
            (429, {"message": "The limits are 30 per minute and 14400 per day."}),
            (429, {"message": "Too many tokens per day (TPD). Please try again in 1.2s."}),
            (429, {"message": "No.", "code": "rate_limit_policy_exceeded"}),
            (503, {"message": "No.", "code": "authentication_service_unavailable"}),
            (503, {"message": "Model not found on this replica."}),
        )
        for status, error in cases:
            self.assertEqual(remedy(status, error), Remedy.SLOW_DOWN, error)
        self.assertEqual(remedy(500, {"message": "No.", "code": "content_filter"}), Remedy.FAIL_TASK)

    def test_more_overflow_texts_and_a_413_lead_to_compaction(self):
        cases = (
            (400, "Input tokens exceed the configured limit of 272000 tokens."),
            (400, "The maximum input length is 8192 tokens."),
            (413, "Request Entity Too Large"),
            (413, "Request too large for m on tokens per minute (TPM): Limit 6000, Requested 12089."),
        )
        for status, message in cases:
            self.assertEqual(remedy(status, {"message": message}), Remedy.SHORTEN, message)

    def test_498_is_a_wait_at_groq_alone(self):
        found = [remedy(498, {"message": "No room."}, provider=name) for name in ("groq", "auto")]
        self.assertEqual(found, [Remedy.SLOW_DOWN, Remedy.FAIL_TASK])


class UnusableGenerations(CliTestCase):
    def setUp(self):
        super().setUp()
        self.home.update_profile("mock", provider="groq", model="groq-1")

    def test_one_bad_sample_is_drawn_again_and_a_second_is_told_to_the_model(self):
        bad = json_body({"error": unusable("bug, I think")}, status=400)

        result = self.run_scripts({"once": [bad], "twice": [bad, bad]})

        self.assertEqual([task["answer"] for task in result.json["tasks"]], ["echo: once", "echo: twice"])
        self.assertEqual(self.provider.requests_for("once")[1].conversation.results, [])
        self.assertIn(
            "Failed to call", self.provider.requests_for("twice")[2].conversation.results[0]["message"]
        )

    def test_a_refused_submission_joins_the_correction_of_typed_answers_streamed_or_not(self):
        def refused(answer):
            return unusable(json.dumps({"name": "submit_answer", "arguments": {"answer": answer}}))

        scripts = {
            "plain": [json_body({"error": refused({"label": "bgu"})}, status=400), submit({"label": "bug"})],
            "streamed": [sse({"error": refused({"label": "bgu"})}), submit({"label": "bug"})],
            "quoted": [sse({"error": refused('{"label":"bug"}')})],
        }

        result = self.run_scripts(scripts, LABEL)

        self.assertEqual([task["answer"] for task in result.json["tasks"]], [{"label": "bug"}] * 3)
        self.assertEqual([len(self.provider.requests_for(name)) for name in scripts], [2, 2, 1])
        for name in ("plain", "streamed"):
            self.assertIn(
                "answer.label", self.provider.requests_for(name)[1].conversation.results[0]["message"]
            )

    def test_another_tool_that_it_quotes_is_not_run(self):
        written = '<function=write_file>{"path":"a.txt","content":"a"}</function>'

        self.run_scripts({"a": [json_body({"error": unusable(written)}, status=400)]})

        self.assertIn("Nothing was run", self.provider.requests[1].conversation.results[0]["message"])
        self.assertEqual(list(self.home.path.rglob("a.txt")), [])

    def test_a_row_that_it_quotes_fails_alone(self):
        bad = json_body(
            {"error": unusable("An invalid model number, and an authentication_error.")}, status=400
        )
        self.provider.default = lambda request: bad if request.conversation.prompt == "t1" else echo

        result = self.batch(named(3), "--parallel=1")

        self.assert_outcomes(result, {"t0": None, "t1": "API_HTTP_ERROR", "t2": None})
        self.assertEqual(len(self.provider.requests_for("t1")), 9)

    def test_a_stream_that_groq_stops_early_is_no_answer(self):
        stopped = sse(
            chat.chunk({"content": "Half a sen"}),
            {**chat.chunk({}), "x_groq": {"error": "gave up"}},
            "[DONE]",
        )

        self.assertEqual(self.run_scripts({"a": [stopped]}).tasks["a"]["answer"], "echo: a")

    def test_a_malformed_call_at_gemini_is_tried_again(self):
        result = self.run_scripts({"a": [say(None, finish="function_call_filter: MALFORMED_FUNCTION_CALL")]})

        self.assertEqual(result.tasks["a"]["answer"], "echo: a")


class Refusals(CliTestCase):
    def test_a_policy_block_inside_a_stream_is_not_sent_again(self):
        codes = ("misalignment_policy_violation", "invalid_prompt", "bio_policy", "content_filter")
        failed = (
            {"type": "response.failed", "response": {"error": {"code": code, "message": "No."}}}
            for code in codes
        )
        scripts = {code: [typed_sse(event)] for code, event in zip(codes, failed, strict=True)}

        result = self.run_scripts(scripts, f"--url={self.provider.url_for(responses)}")

        self.assert_outcomes(result, dict.fromkeys(codes, "API_PROTOCOL_ERROR"))
        self.assertEqual(len(self.provider.requests), len(codes))
        self.assertNotIn("--http-retries", result.stderr)

    def test_an_anthropic_refusal_says_why_and_advises_no_repeat(self):
        details = {"type": "refusal", "category": "cyber", "explanation": "It may enable harm."}
        self.provider.script(json_body({"content": [], "stop_reason": "refusal", "stop_details": details}))

        said = self.batchcode("task", "--content=x", f"--url={self.provider.url_for(anthropic)}")

        self.assertIn("refusal (cyber: It may enable harm.)", said.diagnostic("MODEL_INCOMPLETE"))
        self.assertNotIn("again", said.diagnostic("MODEL_INCOMPLETE"))

    def test_tools_that_a_model_takes_only_over_responses_stop_the_endpoint(self):
        message = "Function tools with reasoning_effort are not supported for gpt-6 in /v1/chat/completions."
        self.provider.default = http_error(400, message)

        result = self.batch(named(4), "--parallel=1")

        self.assertEqual(
            (len(self.provider.requests), result.json["counts"]), (1, {"failed": 1, "skipped": 3})
        )
        self.assertIn("/responses", result.diagnostic("API_HTTP_ERROR"))

    def test_a_stop_at_the_end_of_the_window_compacts(self):
        turns = ([[user_evt(f"Note {at}. " + "word " * 200)], [assistant_evt("Noted.")]] for at in range(20))
        self.home.add_session("a", make_ctx(*(message for turn in turns for message in turn)))
        self.provider.script(say("Half", finish="model_context_window_exceeded"))
        self.provider.default = lambda request: echo if request.conversation.tools else say("A summary.")

        result = self.ok("task", "a", "--content=Go on", f"--url={self.provider.url_for(anthropic)}")

        self.assertIn("CONTEXT_COMPACTED", result.codes("warning"))
        self.assertIn("a/answer: echo: Go on", result.stdout)


class Waits(CliTestCase):
    def quota(self, quota_id):
        details = [{"violations": [{"quotaId": quota_id}]}, {"retryDelay": "45s"}]
        return json_body(
            [{"error": {"code": 429, "message": "Quota exceeded.", "details": details}}], status=429
        )

    def test_a_wait_beyond_the_deadline_is_named(self):
        self.provider.script(http_error(429, headers={"Retry-After": 3600}))

        said = self.batchcode("task", "--content=x").diagnostic("API_HTTP_ERROR")

        self.assertIn("wait of 3600 seconds", said)
        self.assertNotIn("--http-retries", said)

    def test_geminis_wait_is_read_from_the_body(self):
        self.provider.script(self.quota("GenerateRequestsPerMinutePerProjectPerModel"))

        result = self.batchcode("task", "--content=x", "--task-timeout-seconds=30")

        self.assertIn("wait of 45 seconds", result.diagnostic("API_HTTP_ERROR"))

    def test_a_wait_in_the_words_of_an_error_inside_a_stream_counts_unless_a_row_has_them(self):
        waits = {
            "Try again in 28.5s.": 28.5,
            "Retry after 2 seconds.": 2,
            "Try again in 1m6s.": 66,
            "Try again in 6ms.": None,
        }
        for words, wait in waits.items():
            event = {"error": {"code": "rate_limit_exceeded", "message": f"Too fast. {words}"}}
            found = [reported_fault(event, Sent(effective_of(), sent)).wait for sent in (b"", words.encode())]
            self.assertEqual(found, [wait, None], words)

    def test_a_spent_daily_quota_stops_the_endpoint(self):
        self.provider.default = self.quota("GenerateRequestsPerDayPerProjectPerModel")

        result = self.batch(named(3), "--parallel=1")

        self.assertEqual(
            (len(self.provider.requests), result.json["counts"]), (1, {"failed": 1, "skipped": 2})
        )


class Keys(CliTestCase):
    def test_a_wrong_key_that_a_session_keeps_is_traced_to_it_and_can_be_unset(self):
        self.batchcode("task", "--batch=b", "--content=x", "--api-key=wrong-1234")

        again = self.batchcode("task", "--batch=b", "--content=x")

        self.assertRegex(again.diagnostic("API_HTTP_ERROR"), "session's own api_key.*--unset=api_key")
        self.ok("task", "--batch=b", "--content=x", "--unset=api_key")

    def test_a_key_in_the_url_is_hidden_in_errors_views_tables_reports_and_records(self):
        self.secrets.add(secret := "AIza0f3c9e77a2b1")
        url = f"{self.provider.url}?api-version=2026-01-01&key={secret}"
        self.provider.default = lambda request: http_error(400, f"Cannot POST {request.target}")
        self.home.update_profile("mock", url=url)

        result = self.batchcode("task", "--name=a", "--content=x", f"--url={url}", "--out=out.csv")
        self.ok("batch", "report", "last", "--out=page.html")
        views = [
            self.ok("gconf", "get", "mock"),
            *(self.ok("session", "get", part, "a") for part in ("conf", "info")),
        ]

        for text in (result.stderr, (self.cwd / "out.csv").read_text(), *(view.stdout for view in views)):
            self.assertIn("api-version=2026-01-01&key=[key]", text)
        self.assertNotIn(secret, (self.cwd / "page.html").read_text())
        self.provider.default = echo
        self.ok("batch", "resume", "last")
        self.assertIn(secret, self.provider.requests[-1].target)

    def test_a_key_that_comes_back_in_a_reply_is_hidden_but_a_placeholder_is_not(self):
        self.provider.keys |= {"anything", "12345678"}
        scripts = {
            "said": [say(f"Your key is {MODEL_KEY}.", reasoning=MODEL_KEY)],
            "submitted": [calls(call("submit_answer", answer=f"Your key is {MODEL_KEY}."))],
            "placeholder": [say("Ask me anything.")],
            "digits": [say("Call 1234567890.")],
        }

        result = self.run_scripts(
            scripts, settings={"placeholder": {"api_key": "anything"}, "digits": {"api_key": "12345678"}}
        )

        answers = [task["answer"] for task in result.json["tasks"]]
        self.assertEqual(
            answers, ["Your key is [key].", "Your key is [key].", "Ask me anything.", "Call 1234567890."]
        )
        self.assertEqual(result.codes("warning").count("KEY_HIDDEN"), 2)
