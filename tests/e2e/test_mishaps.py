"""Slips and bad luck: none may leak a key, hide a cause or lose an answer."""

from support import CliTestCase, call, calls, http_error, submit


class Mishaps(CliTestCase):
    def test_a_key_in_the_wrong_setting_is_refused_and_never_repeated(self):
        key = "gsk_Abcdefghij0123456789xyz"
        self.secrets.add(key)
        slips = {
            f"--api-key-env={key}": "INVALID_CONFIG",
            f'--extra-body={{"api_key":"{key}"}}': "INVALID_CONFIG",
        }
        for flag, code in slips.items():
            self.assert_refused(code, "task", "--content=hi", flag)
        result = self.batchcode("task", "--content=hi", f"--url=http://me:{key}@127.0.0.1:1/v1")
        self.assert_failed(result, "INVALID_ENDPOINT", 2)

    def test_a_wait_past_the_deadline_fails_at_once_with_the_providers_words(self):
        self.provider.default = http_error(429, "Daily quota gone.", headers={"Retry-After": "86400"})

        result = self.batch([{"name": name, "content": name} for name in "ab"], "--parallel=1")

        self.assert_outcomes(result, {"a": "API_HTTP_ERROR", "b": "API_HTTP_ERROR"})
        self.assertIn("Daily quota gone", result.tasks["b"]["error"]["message"])
        self.assertEqual(len(self.provider.requests), 1)

    def test_an_answer_beside_a_call_over_the_quota_is_kept(self):
        listing = call("list_directory", path="../inbox")

        result = self.run_scripts(
            {"a": [calls(listing, listing, call("submit_answer", answer="42"))]}, "--max-tool-calls=1"
        )

        self.assert_outcomes(result, {"a": "TOOL_LIMIT"})
        self.assertEqual(result.tasks["a"]["answer"], "42")

    def test_a_model_that_only_submits_blanks_is_not_paid_for_ever(self):
        self.provider.default = submit(" ")

        self.assert_failed(self.batchcode("task", "--content=hi"), "EMPTY_ANSWER", 1)
        self.assertEqual(len(self.provider.requests), 8)

    def test_input_that_would_be_dropped_or_cannot_be_stored_is_refused(self):
        self.assert_refused("INPUT_CONFLICT", "task", "--content=first", "--content=second")
        self.assert_refused("INVALID_TASK", "task", '--task={"content":"a","attach":""}')
        self.assert_refused("INVALID_CONFIG", "task", '--task={"content":"a","workdir":"\\ud800"}')

    def test_a_setting_nested_to_the_limit_leaves_a_usable_session(self):
        self.ok("task", "--name=deep", "--content=one", "--extra-body=" + '{"a":' * 99 + "1" + "}" * 99)

        self.assertIn("echo: two", self.ok("task", "deep", "--content=two").stdout)

    def test_a_pattern_that_backtracks_for_ever_refuses_the_answer_and_the_run_goes_on(self):
        steps = [submit("a" * 60 + "!"), submit("a" * 60)]

        result = self.run_scripts({"a": steps}, '--answer-schema={"type":"string","pattern":"^(a+)+$"}')

        self.assertEqual(result.tasks["a"]["answer"], "a" * 60)

    def test_file_names_are_utf8_in_an_ascii_locale(self):
        ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}

        self.ok("task", "--content=é", "--out=ö.csv", env=ascii_only)

        self.assertIn("echo: é", (self.cwd / "ö.csv").read_text(encoding="utf-8"))

    def test_a_table_never_replaces_the_homes_own_data(self):
        self.assert_refused(
            "INPUT_CONFLICT", "task", "--content=hi", f"--out={self.home.path}/session_index.json"
        )
