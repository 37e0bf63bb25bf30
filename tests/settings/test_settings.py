"""Profiles, session overrides, their merge, and where keys come from."""

import json
import stat

from support import MODEL_KEY, CliTestCase, echo

DEFAULTS = {
    "provider": "auto",
    "thinking": "enabled",
    "reasoning_effort": "auto",
    "temperature": 1,
    "top_p": 1,
    "answer": "summary",
    "granularity": "coarse",
    "stream": True,
    "allow_http_endpoints": False,
    "parallel": 8,
    "task_timeout_seconds": 1800,
    "request_timeout_seconds": 90,
    "http_retries": 4,
    "max_model_calls": 0,
    "max_tool_calls": 0,
    "max_context_chars": 0,
    "max_output_tokens": 0,
    "max_read_bytes": 65536,
    "max_write_bytes": 262144,
    "max_http_response_bytes": 16777216,
    "max_tool_result_chars": 24000,
    "max_directory_entries": 200,
    "read_roots": ["../inbox", "./sub_workspace"],
    "deny_read_paths": [],
    "extract_depth": "basic",
    "fetch_timeout_seconds": 30,
    "extra_body": {},
}


class Merge(CliTestCase):
    def test_a_value_that_is_wrong_only_by_its_quotes_is_told_so(self):
        def refusal(**settings):
            task = json.dumps({"content": "Hi", **settings})
            return self.assert_refused("INVALID_CONFIG", "task", f"--task={task}").stderr

        self.secrets.add("header-key")
        quoted = {"temperature": "0.2", "stream": "false", "top_p": "null", "tools": '["read_file"]'}
        for name, text in {**quoted, "headers": '{"X-Key":"header-key"}'}.items():
            self.assertRegex(
                refusal(**{name: text}), f"{name} is given as text, in quotes. Remove the quotes"
            )
        for text in ("9", "warm"):
            self.assertNotIn("quotes", refusal(temperature=text))
        self.ok("task", "--content=Hi", "--system-prompt=[1]", "--dry-run")

        self.add_profile("mock", temperature="0.2")
        self.assertIn("Remove the quotes", self.batchcode("task", "--content=Hi").stderr)

    def sampling(self, prompt):
        body = self.provider.requests_for(prompt)[-1].json
        return body["temperature"], body["top_p"], body.get("presence_penalty")

    def test_a_task_beats_its_batch_which_beats_the_session_and_only_overrides_are_stored(self):
        self.home.update_profile("mock", temperature=0.1, top_p=0.1, presence_penalty=0.1)
        old = self.home.add_session("old", conf={"temperature": 0.2, "top_p": 0.2})
        tasks = [{"session": "old", "content": "old"}, {"name": "new", "content": "new", "temperature": 0.4}]

        self.batch(tasks, "--temperature=0.3", "--parallel=2")

        self.assertEqual([self.sampling("old"), self.sampling("new")], [(0.3, 0.2, 0.1), (0.4, 0.1, 0.1)])
        self.assertEqual(old.conf, {"temperature": 0.3, "top_p": 0.2})
        self.assertEqual(self.home.session("new").conf, {"temperature": 0.4})

    def test_a_profile_change_reaches_the_next_run_and_not_the_current_one(self):
        def change_the_profile(request):
            self.home.update_profile("mock", temperature=0.5, top_p=0.5)
            return echo

        self.provider.script(change_the_profile)
        self.ok("task", "--name=a", "--content=during", "--top_p=0.9", "--presence-penalty", "-1")
        self.ok("task", "a", "--content=after", "--unset=presence_penalty")

        self.assertEqual([self.sampling("during"), self.sampling("after")], [(1, 0.9, -1), (0.5, 0.9, None)])

    def test_a_bad_profile_fails_only_its_own_tasks_and_a_retired_field_only_warns(self):
        self.write("home/model/torn.txt", f'{{"api_key":"{MODEL_KEY}",')
        self.add_profile("typo", temprature=1)
        self.add_profile("range", temperature=3)
        self.add_profile("retired", summary_chars=200)
        expected = {
            "absent": "INVALID_JSON",
            "torn": "INVALID_JSON",
            "typo": "INVALID_CONFIG",
            "range": "INVALID_CONFIG",
            "retired": None,
        }

        result = self.batch([{"name": name, "content": name, "modelconf": name} for name in expected])

        self.assert_outcomes(result, expected)
        self.assertIn("temperature", result.tasks["typo"]["error"]["message"])
        self.assertRegex(result.stderr, "warning/.*summary_chars")

    def test_without_a_selection_file_the_documented_defaults_are_chosen(self):
        (self.home.path / "startup/selection.json").unlink()

        self.ok("task", "--content=hi")

        conversation = self.provider.requests[0].conversation
        self.assertEqual((conversation.model, "web_search" in conversation.tools), ("deepseek-flash", True))

    def test_a_setting_nested_to_the_limit_leaves_a_usable_session(self):
        self.ok("task", "--name=deep", "--content=one", "--extra-body=" + '{"a":' * 99 + "1" + "}" * 99)

        self.assertIn("echo: two", self.ok("task", "deep", "--content=two").stdout)


class Keys(CliTestCase):
    def test_a_key_comes_from_the_session_the_profile_or_the_environment_or_is_not_needed(self):
        from_session, from_env = "sk-session-5b1d7e", "sk-environment-90c2aa"
        self.secrets |= {from_session, from_env}
        self.provider.keys |= {from_session, from_env, None}
        self.add_profile("both", api_key_env="MODEL_TOKEN")
        self.add_profile("env", api_key="", api_key_env="MODEL_TOKEN")
        self.add_profile("empty", api_key="")
        self.add_profile("open", api_key="", auth="none")
        settings = {name: {"modelconf": name} for name in ("both", "env", "empty", "open")}
        settings["empty"]["api_key"] = from_session

        result = self.batch(
            [{"name": name, "content": name, **fields} for name, fields in settings.items()],
            env={"MODEL_TOKEN": f"{from_env}\n"},
        )

        self.assert_outcomes(result, dict.fromkeys(settings))
        sent = [self.provider.requests_for(name)[0].headers.get("authorization") for name in settings]
        self.assertEqual(sent, [f"Bearer {MODEL_KEY}", f"Bearer {from_env}", f"Bearer {from_session}", None])
        self.assertEqual(result.codes("warning"), ["GLOBAL_KEY_EMPTY"])
        self.assertIn("session=empty ", result.diagnostic("GLOBAL_KEY_EMPTY"))
        self.assertEqual([name for name, data in self.home.files().items() if from_env.encode() in data], [])
        self.assertNotIn(
            b"sk-", b"".join(request.body for request in self.provider.requests).replace(b"task-", b"")
        )

    def test_a_missing_key_is_answered_with_the_variable_or_command_that_sets_it(self):
        self.add_profile("env", api_key="", api_key_env="MODEL_TOKEN")
        self.add_profile("file", api_key="")

        result = self.batch([{"name": name, "content": name, "modelconf": name} for name in ("env", "file")])

        self.assert_outcomes(result, {"env": "MISSING_API_KEY", "file": "MISSING_API_KEY"})
        self.assertIn("MODEL_TOKEN", result.tasks["env"]["error"]["message"])
        self.assertIn("batchcode gconf set file --api-key", result.tasks["file"]["error"]["message"])
        self.assertEqual((result.returncode, self.provider.connections), (2, 0))

    def test_a_key_that_cannot_be_sent_or_is_mistyped_is_not_shown(self):
        self.add_profile("env", api_key="", api_key_env="MODEL_TOKEN")
        self.add_profile("listed", api_key=[MODEL_KEY])
        self.add_profile("curly", api_key=f"“{MODEL_KEY}”")
        tasks = [{"content": "hi", "modelconf": name} for name in ("env", "listed", "curly")]

        unsendable = self.batch(tasks, env={"MODEL_TOKEN": f"{MODEL_KEY}\nsecond line"})
        self.assert_refused("INVALID_ARGUMENT", "task", "--content=hi", f"--apikey={MODEL_KEY}")
        self.assert_refused("INVALID_JSON", "task", f'--task={{"api_key":"{MODEL_KEY}" "content":"a"}}')

        self.assertEqual((unsendable.returncode, self.provider.connections), (2, 0), unsendable)

    def test_a_key_in_the_wrong_setting_is_refused_and_never_repeated(self):
        key = "gsk_Abcdefghij0123456789xyz"
        self.secrets.add(key)
        slips = {
            f"--api-key-env={key}": "INVALID_CONFIG",
            f'--extra-body={{"api_key":"{key}"}}': "INVALID_CONFIG",
        }
        for flag, code in slips.items():
            self.assert_refused(code, "task", "--content=hi", flag)
        url = self.provider.url.replace("//", f"//me:{key}@")
        result = self.batchcode("task", "--content=hi", f"--url={url}")
        self.assert_failed(result, "INVALID_ENDPOINT", 2)


class Gconf(CliTestCase):
    def test_a_profile_is_added_read_changed_used_and_deleted(self):
        fields = {"url": self.provider.url, "model": "other-model", "api_key": MODEL_KEY, "top_p": 0.5}

        added = self.ok("gconf", "add", "研究.v2", "--heredoc", stdin=fields)
        shown = self.ok("gconf", "get", "研究.v2.txt")
        changed = self.ok(
            "gconf",
            "set",
            "研究.v2",
            "--temperature=null",
            "--api-key=",
            "--unset=top_p",
            '--read_roots=["a"]',
        )
        filtered = self.ok(
            "gconf",
            "get",
            "研究.v2",
            "--temperature",
            "--top-p",
            "--api-key",
            "--presence-penalty",
            "--read-roots",
        )
        mode = stat.S_IMODE((self.home.path / "model/研究.v2.txt").stat().st_mode)
        deleted = [self.ok("gconf", "del", "研究.v2") for _ in range(2)]

        self.assertEqual([added.stdout, changed.stdout], ["gconf/研究.v2: saved\n"] * 2)
        self.assertEqual(shown.json, {**shown.json, **DEFAULTS, **fields, "api_key": "[SET]"})
        self.assertEqual(shown.stdout, json.dumps(shown.json, indent=2) + "\n")
        self.assertEqual(
            filtered.json,
            {
                "temperature": None,
                "top_p": 1,
                "api_key": "[EMPTY]",
                "presence_penalty": None,
                "read_roots": ["a"],
            },
        )
        self.assertEqual({each.stdout for each in deleted}, {"gconf/研究.v2: deleted or already absent\n"})
        self.assertEqual({each.stderr for each in (added, shown, changed, filtered, *deleted)}, {""})
        self.assertEqual((mode, (self.home.path / "model/研究.v2.txt").exists()), (0o600, False))

    def test_a_refused_change_leaves_every_profile_as_it_was(self):
        whole = self.home.profile("mock")
        self.add_profile("used")
        self.home.add_session("a", conf={"modelconf": "used"})
        for code, args, stdin in (
            ("TARGET_EXISTS", ("add", "mock", "--heredoc"), whole),
            ("MISSING_CONFIG_FIELD", ("add", "new", "--heredoc"), {"url": whole["url"], "api_key": ""}),
            ("INVALID_CONFIG", ("add", "new", "--heredoc"), {**whole, "modelconf": "mock"}),
            ("INVALID_CONFIG_NAME", ("add", "../new", "--heredoc"), whole),
            ("INVALID_CONFIG", ("set", "mock", "--top-p=0.5", "--parallel=4097"), None),
            ("INVALID_ARGUMENT", ("set", "mock", "--top-p=0.5", "--unset=top_p"), None),
            ("INVALID_JSON", ("set", "absent", "--top-p=0.5"), None),
            ("INVALID_ARGUMENT", ("get", "mock", "--temperature=1"), None),
            ("PROFILE_REFERENCED", ("del", "mock"), None),
            ("PROFILE_REFERENCED", ("del", "used"), None),
        ):
            with self.subTest(args):
                self.assert_refused(code, "gconf", *args, stdin=stdin)

    def test_twelve_processes_that_each_set_one_field_lose_none(self):
        fields = [name for name in DEFAULTS if name.startswith("max_") or name.endswith("_seconds")]
        values = {name: number for number, name in enumerate(fields, 11)}
        self.assertEqual(len(values), 12)

        started = [self.start("gconf", "set", "mock", f"--{name}={value}") for name, value in values.items()]

        self.assertEqual([running.finish().returncode for running in started], [0] * 12)
        profile = self.home.profile("mock")
        self.assertEqual(profile, {**profile, **values, "api_key": MODEL_KEY})
