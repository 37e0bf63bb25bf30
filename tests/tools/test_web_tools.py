"""web_search and fetch_url over Tavily. Addresses are only ever handed to the mock, never visited."""

from support import SEARCH_KEY, CliTestCase, call, calls, http_error, raw

WEB_TOOLS = {"web_search", "fetch_url"}
HINT = "web_search is temporarily unavailable"


class WebTools(CliTestCase):
    def test_a_search_forwards_the_profiles_options_and_a_fetch_the_sessions(self):
        options = {"search_depth": "fast", "max_results": 3, "include_answer": True}
        self.home.update_profile("tavily", "websearch", **options)
        made = [call("web_search", query="naïve bayes"), call("fetch_url", url="https://example.com/a?b=1")]

        found, fetched = self.feedback(made, "--extract-depth=advanced", "--fetch-timeout-seconds=7")

        search, extract = self.tavily.requests
        self.assertEqual(search.json, {"query": "naïve bayes", **options})
        self.assertEqual((extract.json["extract_depth"], extract.json["timeout"]), ("advanced", 7))
        self.assertEqual(set(found), {"answer", "results", "images"})
        self.assertEqual(
            (found["answer"], found["results"][0]["title"]), ("In short: naïve bayes", "About naïve bayes")
        )
        page = {"url": "https://example.com/a?b=1", "raw_content": "Text of https://example.com/a?b=1"}
        self.assertEqual(fetched, {"results": [page], "failed_results": []})

    def test_only_public_web_addresses_are_passed_on(self):
        urls = [
            self.provider.origin,
            f"http://localhost:{self.provider.port}/",
            self.inbox.as_uri(),
            "https://user:word@example.com/",
            "https://example.com:8443/",
            "not a url",
        ]

        feedback = self.feedback([call("fetch_url", url=url) for url in urls])

        self.assertEqual([each.get("error") for each in feedback], ["URL_DENIED"] * len(urls))
        self.assertEqual(self.tavily.requests, [])

    def test_a_search_failure_is_feedback_without_the_key_and_a_429_is_retried(self):
        self.tavily.script(
            raw(b"<html>", content_type="text/html"),
            http_error(429, headers={"Retry-After": 0}),
            http_error(432, f"Plan limit reached for {SEARCH_KEY}."),
        )

        garbled, limited = self.feedback([call("web_search", query=query) for query in "ab"])
        (retried,) = self.feedback([call("web_search", query="c")])

        self.assertIn("Plan limit reached", limited["message"])
        self.assertIn("error", garbled)
        self.assertEqual(retried["results"][0]["title"], "About c")
        self.assertNotIn(SEARCH_KEY.encode(), self.provider.requests[-1].body)

    def test_without_a_usable_search_profile_the_task_runs_without_the_web_tools(self):
        self.home.write_profile(
            "keyless", {**self.home.profile("tavily", "websearch"), "api_key": ""}, "websearch"
        )
        self.write("home/websearch/broken.txt", "{")
        self.add_profile("offline", websearch=None)
        unavailable = {name: {"websearch": name} for name in ("keyless", "broken", "absent")}
        off = {
            "word": {"websearch": "none"},
            "null": {"websearch": None},
            "profile": {"modelconf": "offline"},
        }
        settings = {**unavailable, **off}

        result = self.run_scripts(
            {**dict.fromkeys(settings, ()), "word": [calls(call("web_search", query="a"))]}, settings=settings
        )

        self.assert_outcomes(result, dict.fromkeys(settings))
        for name in settings:
            conversation = self.provider.requests_for(name)[0].conversation
            self.assertFalse(WEB_TOOLS & set(conversation.tools), name)
            self.assertEqual(
                "SEARCH_UNAVAILABLE" in str(result.tasks[name]["warnings"]), name in unavailable, name
            )
        self.assertIn(HINT, self.provider.requests_for("keyless")[0].conversation.system)
        self.assertNotIn(HINT, str(self.home.session("keyless").ctx))
        self.assertEqual(self.tavily.requests, [])

    def test_the_search_key_may_come_from_the_environment(self):
        self.home.update_profile("tavily", "websearch", api_key="", api_key_env="SEARCH_TOKEN")

        (found,) = self.feedback([call("web_search", query="a")], env={"SEARCH_TOKEN": SEARCH_KEY})

        self.assertEqual(found["results"][0]["title"], "About a")
