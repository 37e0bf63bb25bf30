"""The settings table against the documented rules, and the documents made from it."""

import json
import re
import unittest

from support import REPO

from batchcode.failure import Failure
from batchcode.settings.shipped import shipped_files
from batchcode.settings.table import SearchSettings, Settings

AT_LEAST_0 = "http_retries max_model_calls max_tool_calls max_context_chars max_output_tokens"
AT_LEAST_1 = """task_timeout_seconds request_timeout_seconds max_read_bytes max_write_bytes
    max_http_response_bytes max_tool_result_chars max_directory_entries"""
RESERVED = ("model", "messages", "tools", "tool_choice", "stream", "n", "api_key")
RULES = (  # names, accepted, refused
    ("url model", ["x"], ["", None, 1]),
    ("api_key", ["", "x"], [None, 1]),
    ("api_key_env", ["MY_KEY_2"], ["$MY_KEY", "sk-pasted-key", 1]),
    ("auth", ["none"], ["nothing", False]),
    ("provider", ["auto", "deepseek", "openai"], ["DeepSeek", None]),
    ("thinking", ["enabled", "disabled", "auto", None], [True, "on"]),
    ("reasoning_effort", ["auto", "anything", None], ["", 1]),
    ("temperature", [0, 2, 0.5, None], [-0.1, 2.1, True, "1"]),
    ("top_p", [0, 1, None], [-0.1, 1.1]),
    ("presence_penalty frequency_penalty", [-2, 2, None], [-2.1, 2.1]),
    ("answer", ["summary", "full"], ["fine", None]),
    ("granularity", ["coarse", "fine"], ["full", None]),
    ("stream allow_http_endpoints", [True, False], [0, 1, "true", None]),
    ("parallel", [1, 4096], [0, 4097, 1.5, True]),
    (AT_LEAST_0, [0, 10**9], [-1, 0.5, False, None]),
    (AT_LEAST_1, [1, 10**9], [0, 1.5, True, None]),
    ("read_roots deny_read_paths", [[], ["a", "~/b"]], ["a", [1], None]),
    ("extract_depth", ["basic", "advanced"], ["fast"]),
    ("fetch_timeout_seconds", [1, 60], [0, 61]),
    ("extra_body", [{}, {"seed": 1}], [[], None, *({key: 1} for key in RESERVED)]),
    ("modelconf", ["a", "-é.1_", "a" * 101], ["", ".a", "a..b", "a/b", "a\n", "a" * 102, None]),
    ("websearch", ["tavily", "none", None], ["../a"]),
)


def accepts(table, name, value):
    try:
        table.validate({name: value})
    except Failure as failure:
        assert (failure.code, name in failure.message) == ("INVALID_CONFIG", True), failure
        return False
    return True


class Rules(unittest.TestCase):
    def test_each_setting_takes_its_documented_values_and_no_others(self):
        for names, good, bad in RULES:
            for name in names.split():
                with self.subTest(name):
                    self.assertEqual([value for value in good + bad if accepts(Settings, name, value)], good)

    def test_a_flag_can_spell_every_value_that_a_file_can_hold(self):
        for names, good, _ in RULES:
            for name, value in ((name, value) for name in names.split() for value in good):
                text = value if isinstance(value, str) else json.dumps(value)
                self.assertEqual(Settings.fields[name].rule.from_flag(text), value, name)

    def test_text_flags_that_look_like_json_stay_text(self):
        for name in ("model", "api_key", "modelconf"):
            self.assertEqual(Settings.fields[name].rule.from_flag("123"), "123")

    def test_no_json_value_breaks_a_rule_and_every_rule_refuses_some(self):
        values = (None, True, -1, 10**400, 0.5, "", "\0", [], [[]], [None], {}, {"a": {}})
        for table in (Settings, SearchSettings):
            for name in table.fields:
                self.assertIn(False, [accepts(table, name, value) for value in values], name)

    def test_a_secret_is_masked_and_left_out_of_its_own_error(self):
        for table in (Settings, SearchSettings):
            self.assertEqual(
                [table({"api_key": key}).masked()["api_key"] for key in ("k", "")], ["[SET]", "[EMPTY]"]
            )
            with self.assertRaises(Failure) as caught:
                table.validate({"api_key": ["sk-secret"]})
            self.assertNotIn("sk-secret", str(caught.exception))


class Documents(unittest.TestCase):
    def test_the_shipped_profiles_are_valid_and_name_variables_instead_of_keys(self):
        shipped = shipped_files()
        for path, table, variable in (
            ("model/deepseek-flash.txt", Settings, "DEEPSEEK_API_KEY"),
            ("websearch/tavily.txt", SearchSettings, "TAVILY_API_KEY"),
        ):
            profile = json.loads(shipped[path])
            table.validate(profile)
            self.assertEqual((profile["api_key"], profile["api_key_env"]), ("", variable))

    def test_config_md_has_a_true_row_for_every_setting(self):
        rows = re.findall(r"(?m)^\| `?(\w+)`? \|(.*)", (REPO / "CONFIG.md").read_text(encoding="utf-8"))
        for table in (Settings, SearchSettings):
            for name, field in table.fields.items():
                with self.subTest(name):
                    parts = [field.rule.prose, field.help]
                    if field.default not in (None, ""):
                        parts.append(
                            field.default if isinstance(field.default, str) else json.dumps(field.default)
                        )
                    found = [row.replace(" ", "") for key, row in rows if key == name]
                    self.assertTrue(
                        any(all(part.replace(" ", "") in row for part in parts) for row in found), found
                    )
