"""Presets, base URLs, keys and headers. Every profile that runs a task points at loopback."""

from support import MODEL_KEY, anthropic, call, calls, http_error, json_body, submit
from support.home import call_evt, make_ctx, reasoning_evt, result_evt, user_evt
from support.in_process import InProcessCase

# The path under a host of one's own, the key's variable, and its header.
PRESETS = {
    "deepseek": ("/v1/chat/completions", "DEEPSEEK_API_KEY", "authorization"),
    "openai": ("/v1/responses", "OPENAI_API_KEY", "authorization"),
    "anthropic": ("/v1/messages", "ANTHROPIC_API_KEY", "x-api-key"),
    "gemini": ("/v1beta/openai/chat/completions", "GEMINI_API_KEY", "authorization"),
    "openrouter": ("/api/v1/chat/completions", "OPENROUTER_API_KEY", "authorization"),
    "groq": ("/openai/v1/chat/completions", "GROQ_API_KEY", "authorization"),
    "mistral": ("/v1/chat/completions", "MISTRAL_API_KEY", "authorization"),
    "azure": ("/openai/v1/responses", "AZURE_OPENAI_API_KEY", "api-key"),
    "ollama": ("/v1/chat/completions", None, None),
    "llamacpp": ("/v1/chat/completions", None, None),
    "vllm": ("/v1/chat/completions", None, None),
}
KEY_HEADERS = {"authorization", "x-api-key", "api-key"}


class Presets(InProcessCase):
    def test_each_preset_takes_over_another_providers_session_with_its_own_path_key_and_quirks(self):
        foreign = "functions.read_file:" + "0" * 20
        ctx = make_ctx([user_evt("q")], [reasoning_evt("Hm."), call_evt(foreign)], [result_evt(foreign)])
        self.provider.keys.add(None)
        for name in PRESETS:
            self.ok(
                "gconf", "add", name, f"--preset={name}", f"--model={name}-1", f"--url={self.provider.origin}"
            )
            self.home.add_session(name, ctx, {"modelconf": name, "max_output_tokens": 500})
        keys = {variable: MODEL_KEY for _, variable, _ in PRESETS.values() if variable}

        result = self.batch([{"session": name, "content": name} for name in PRESETS], env=keys)

        self.assert_outcomes(result, dict.fromkeys(PRESETS))
        for name, (path, variable, header) in PRESETS.items():
            with self.subTest(name):
                request, profile = self.provider.requests_for(name)[-1], self.home.profile(name)
                self.assertEqual((request.path, profile.get("api_key_env")), (path, variable))
                self.assertEqual(request.headers.keys() & KEY_HEADERS, {header} - {None})
                self.assertEqual("temperature" in request.json, name in ("deepseek", "ollama"))
                if not variable:
                    self.assertLessEqual(profile["parallel"], 4)
                    self.assertEqual(profile["request_timeout_seconds"], 600)

    def test_a_base_url_is_completed(self):
        cases = {
            "anthropic": "https://api.anthropic.com/v1/messages",
            "openai --protocol=chat": "https://api.openai.com/v1/chat/completions",
            "deepseek --protocol=anthropic": "https://api.deepseek.com/anthropic/v1/messages",
            "ollama": "http://localhost:11434/v1/chat/completions",
            "vllm --url=https://h.test/": "https://h.test/v1/chat/completions",
            "vllm --url=https://h.test/v1/": "https://h.test/v1/chat/completions",
            "vllm --url=https://h.test/v": "https://h.test/v/chat/completions",
            "vllm --url=https://h.test/x/responses": "https://h.test/x/responses",
            "llamacpp --protocol=responses": "http://localhost:8080/v1/responses",
            "openrouter --url=https://h.test/api": "https://h.test/api/v1/chat/completions",
            "anthropic --url=https://h.test/gateway": "https://h.test/gateway/v1/messages",
            "azure --url=https://h.test/openai": "https://h.test/openai/v1/responses",
            "azure --url=https://h.test/openai/deployments/d?v=1": "https://h.test/openai/deployments/d/chat/completions?v=1",
        }
        for number, (flags, url) in enumerate(cases.items()):
            self.ok("gconf", "add", f"p{number}", "--model=m", *f"--preset={flags}".split())
            self.assertEqual(self.home.profile(f"p{number}")["url"], url)

    def test_what_a_preset_lacks_is_named(self):
        self.assert_refused("MISSING_CONFIG_FIELD", "gconf", "add", "p", "--preset=azure", "--model=m")
        self.assert_refused("MISSING_CONFIG_FIELD", "gconf", "add", "p", "--preset=groq")
        self.assert_refused("INVALID_ARGUMENT", "gconf", "add", "p", "--preset=nonesuch", "--model=m")
        lan = self.ok("gconf", "add", "lan", "--preset=ollama", "--model=m", "--url=http://box.test:11434")
        broken = self.ok("gconf", "add", "broken", "--preset=ollama", "--model=m", "--url=http://[")
        self.ok("gconf", "add", "groq", "--preset=groq", "--model=m", f"--url={self.provider.origin}")

        keyless = self.batchcode("task", "--modelconf=groq", "--content=hi")

        self.assertIn("--allow-http-endpoints=true", lan.diagnostic("INVALID_ENDPOINT"))
        self.assertEqual(broken.codes("warning"), ["INVALID_ENDPOINT"])
        self.assertIn("GROQ_API_KEY", keyless.diagnostic("MISSING_API_KEY"))


class Headers(InProcessCase):
    def test_headers_are_sent_replace_ours_in_any_case_and_are_hidden_like_a_key(self):
        token = "gateway-5f1c9e77a2"
        self.secrets.add(token)
        headers = f'{{"X-Gateway":"Token {token}","Anthropic-Version":"2026-10-21"}}'
        url = f"{self.provider.url_for(anthropic)}?beta=true"
        self.ok("gconf", "set", "mock", f"--headers={headers}", f"--url={url}", "--auth=bearer")
        self.provider.script(http_error(400, f"Bad token {token} here."))

        result = self.batchcode("task", "--name=a", "--content=hi")
        views = [
            self.ok("gconf", "get", "mock"),
            self.session("get", "conf", "a"),
            self.session("get", "info", "a"),
        ]

        (request,) = self.provider.requests
        self.assertEqual(
            (request.headers["x-gateway"], request.headers["anthropic-version"]),
            (f"Token {token}", "2026-10-21"),
        )
        self.assertEqual(
            (request.headers.keys() & KEY_HEADERS, request.target),
            ({"authorization"}, "/v1/messages?beta=true"),
        )
        self.assertIn("Bad token [key] here", result.diagnostic("API_HTTP_ERROR"))
        self.assertIn('"headers"', views[0].stdout)
        for bad in ('{"Host":"h"}', f'{{"X":"{token}\\r\\nY: z"}}', '{"X":1}', f'["{token}"]', token):
            self.assert_refused("INVALID_CONFIG", "gconf", "set", "mock", f"--headers={bad}")

    def test_an_error_wrapped_in_an_array_shows_its_message(self):
        self.provider.script(
            json_body([{"error": {"code": 400, "message": "Needs a signature."}}], status=400)
        )

        self.assertIn(
            "400: Needs a signature.", self.batchcode("task", "--content=hi").diagnostic("API_HTTP_ERROR")
        )


class KeylessSearch(InProcessCase):
    def test_a_missing_search_key_points_to_the_keyless_profile_which_sends_none(self):
        self.home.update_profile("tavily", "websearch", api_key="")
        fresh = self.root / "fresh"
        self.ok("gconf", "list", "--search", env={"BATCHCODE_HOME": str(fresh)})
        shipped = type(self.home)(fresh).profile("tavily-keyless", "websearch")
        loopback = {"url": self.tavily.search_url, "extract_url": self.tavily.extract_url}
        self.home.write_profile("tavily-keyless", shipped | loopback, "websearch")
        self.tavily.keys = {None}
        scripts = {"without": [], "keyless": [calls(call("web_search", query="tides")), submit("done")]}

        result = self.run_scripts(scripts, settings={"keyless": {"websearch": "tavily-keyless"}})

        self.assertIn("--websearch=tavily-keyless", result.diagnostic("SEARCH_UNAVAILABLE"))
        self.assertEqual(result.tasks["keyless"]["warnings"], [])
        (request,) = self.tavily.requests
        self.assertEqual((request.status, request.headers["x-tavily-access-mode"]), (200, "keyless"))
