"""Retries, timeouts and the other ways in which a request goes wrong."""

import contextlib
import socket
import threading

from support import (
    CliTestCase,
    Provider,
    call,
    calls,
    cut,
    echo,
    hang_up,
    http_error,
    json_body,
    raw,
    say,
    sse,
    stall,
    submit,
)
from support.chat import chunk
from support.tavily import search

AT_ONCE = {"Retry-After": 0}
KEEP_ALIVE = b": keep-alive\n\n"


class Retries(CliTestCase):
    def attempts(self, *names):
        return [len(self.provider.requests_for(name)) for name in names]

    def test_passing_faults_are_retried_and_nothing_of_a_cut_reply_runs_or_is_replayed(self):
        doomed = calls(call("write_file", path="cut.txt", content="a"), call("submit_answer", answer="half"))
        half_call = {
            "index": 0,
            "id": "c",
            "function": {"name": "submit_answer", "arguments": '{"answer":"hal'},
        }
        faults = {
            "busy": http_error(429, headers=AT_ONCE),
            "down": http_error(503, headers=AT_ONCE),
            "hung up": hang_up(),
            "cut in a call": cut(doomed._replace(text="half"), after='\\"hal'),
            "ended in a call": sse(chunk({"tool_calls": [half_call]})),
            "cut body": cut(doomed, after="half"),
            "overloaded": say("half", finish="insufficient_system_resource"),
        }

        result = self.run_scripts(
            {name: [fault, submit("whole")] for name, fault in faults.items()},
            settings={"cut body": {"stream": False}, "overloaded": {"modelconf": "deepseek-flash"}},
        )

        self.assert_outcomes(result, dict.fromkeys(faults))
        self.assertEqual({task["answer"] for task in result.json["tasks"]}, {"whole"})
        for name in faults:
            first, retry, _ = self.provider.requests_for(name)
            self.assertEqual(first.body, retry.body)
            self.assertEqual(len(self.home.session(name).ctx["msgs"]), 4)
        self.assertEqual(list(self.home.path.rglob("cut.txt")), [])

    def test_retries_end_at_the_setting_and_a_rejected_request_gets_none(self):
        down = http_error(500, "Try later.", headers=AT_ONCE)

        result = self.run_scripts(
            {"default": [down] * 9, "one": [down] * 9, "zero": [down] * 9, "rejected": [http_error(422)]},
            settings={"one": {"http_retries": 1, "model": "other"}, "zero": {"http_retries": 0}},
        )

        self.assert_outcomes(result, dict.fromkeys(("default", "one", "zero", "rejected"), "API_HTTP_ERROR"))
        self.assertEqual(self.attempts("default", "one", "zero", "rejected"), [5, 2, 1, 1])
        for part in ("http_status=500 ", "retries=4 ", "attempts=5 ", "session=default ", "Try later."):
            self.assertIn(part, result.diagnostic("API_HTTP_ERROR"))

    def test_each_kind_of_broken_reply_has_its_code(self):
        unheard = self.deaf_url()
        elsewhere = self.serve(Provider())
        cases = {
            "cut": ("STREAM_INTERRUPTED", cut(say("abcdef"), after="abc"), {}),
            "no end": ("STREAM_INTERRUPTED", sse(chunk({"content": "abc"})), {}),
            "bad event": ("API_PROTOCOL_ERROR", sse("{not json", "[DONE]"), {}),
            "html": ("API_PROTOCOL_ERROR", raw(b"<html>", content_type="text/html"), {"stream": False}),
            "no choices": ("API_PROTOCOL_ERROR", json_body({"choices": []}), {"stream": False}),
            "huge stream": ("HTTP_SIZE_LIMIT", say("x" * 9000), {"max_http_response_bytes": 4000}),
            "huge body": (
                "HTTP_SIZE_LIMIT",
                say("x" * 9000),
                {"max_http_response_bytes": 4000, "stream": False},
            ),
            "gateway": ("API_HTTP_ERROR", raw(b"\xff<html>", status=502, content_type="text/html"), {}),
            "moved": ("API_HTTP_ERROR", http_error(302, headers={"Location": elsewhere.url}), {"model": "a"}),
            "sent on": (
                "API_HTTP_ERROR",
                http_error(307, headers={"Location": elsewhere.url}),
                {"model": "b"},
            ),
            "nobody home": ("API_NETWORK_ERROR", say("unused"), {"url": unheard}),
        }

        result = self.run_scripts(
            {name: [step] for name, (_, step, _) in cases.items()},
            "--http-retries=0",
            settings={name: settings for name, (_, _, settings) in cases.items()},
        )

        self.assert_outcomes(result, {name: code for name, (code, _, _) in cases.items()})
        self.assertEqual({task["answer"] for task in result.json["tasks"]}, {None})
        self.assertEqual((result.returncode, elsewhere.connections), (1, 0))

    def deaf_url(self):
        """A URL on a port that is ours, so that nobody else has it, and that takes no connection."""
        reserved = socket.socket()
        self.addCleanup(reserved.close)
        reserved.bind(("127.0.0.1", 0))
        return f"http://127.0.0.1:{reserved.getsockname()[1]}/v1/chat/completions"

    def test_silence_trips_the_request_timeout_and_nothing_outlasts_the_task_timeout(self):
        brief_request = {"request_timeout_seconds": 1}
        brief_task = {"task_timeout_seconds": 1}
        token = sse(chunk({"content": "on "})).chunks[0]
        cases = {
            "no headers": ([stall()], brief_request),
            "heartbeats": ([stall(raw(KEEP_ALIVE), heartbeat=KEEP_ALIVE)], brief_request),
            "blank lines": (
                [stall(raw(b"\n", content_type="application/json"), heartbeat=b"\n")],
                {**brief_request, "stream": False},
            ),
            "stuck": ([submit("kept"), stall()], brief_task),
            "endless": ([stall(raw(token), heartbeat=token)], brief_task),
            "told to wait": (
                [http_error(503, headers={"Retry-After": 50})],
                {**brief_task, "url": f"{self.provider.url}?own"},
            ),
        }

        result = self.run_scripts(
            {name: steps for name, (steps, _) in cases.items()},
            settings={name: settings for name, (_, settings) in cases.items()},
        )

        retried, late = ("no headers", "heartbeats", "blank lines"), ("stuck", "endless", "told to wait")
        self.assert_outcomes(
            result,
            {
                **dict.fromkeys(retried),
                **dict.fromkeys(late, "TASK_TIMEOUT"),
                "told to wait": "API_HTTP_ERROR",
            },
        )
        self.assertEqual(self.attempts(*retried, *late), [3, 3, 3, 2, 1, 1])
        self.assertEqual(
            (result.tasks["stuck"]["status"], result.tasks["stuck"]["answer"]), ("interrupted", "kept")
        )
        self.assertEqual((self.home.session("stuck").audits[0]["exit"], result.returncode), (4, 1))

    def test_a_wait_past_the_deadline_fails_at_once_with_the_providers_words(self):
        self.provider.default = http_error(429, "Daily quota gone.", headers={"Retry-After": "86400"})

        result = self.batch([{"name": name, "content": name} for name in "ab"], "--parallel=1")

        self.assert_outcomes(result, {"a": "API_HTTP_ERROR", "b": "API_HTTP_ERROR"})
        self.assertIn("Daily quota gone", result.tasks["b"]["error"]["message"])
        self.assertEqual(len(self.provider.requests), 1)

    def test_a_retry_after_a_stall_uses_a_new_connection(self):
        """After a change of network every kept connection is a black hole, but a new one works."""
        together = self.provider.gate(opens_at=4)
        self.provider.script(*[together.hold(submit("a"))] * 4)
        self.provider.default = lambda request: stall() if request.connection <= 4 else echo
        tasks = [{"name": n, "content": n, "stop_on_submit": True} for n in "abcd"]
        tasks.append({"name": "last", "content": "last", "needs": list("abcd")})
        result = self.batch(tasks, "--request-timeout-seconds=1", "--http-retries=2")
        self.assert_outcomes(result, dict.fromkeys([*"abcd", "last"]))


class Wandering(Provider):
    def last_words(self, request):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        response = self.shape(submit("a"), request)
        return response._replace(headers={**response.headers, "Connection": "close"})

    def come_back(self):
        self._listener.close()
        self._listener = socket.create_server(("127.0.0.1", self.port))
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()


class Endpoints(CliTestCase):
    def test_a_refused_key_is_explained_without_being_shown_and_stops_only_its_own_waiting_tasks(self):
        self.secrets.add("sk-revoked-0123456789")
        self.add_profile("revoked", api_key="sk-revoked-0123456789")
        tasks = [{"name": name, "content": name, "modelconf": "revoked"} for name in "abc"]

        result = self.batch([*tasks, {"name": "other", "content": "other"}], "--parallel=1")

        self.assertEqual(
            [task["status"] for task in result.json["tasks"]], ["failed", "skipped", "skipped", "completed"]
        )
        self.assertIn("Incorrect API key provided", result.tasks["a"]["error"]["message"])
        self.assertEqual([request.status for request in self.provider.requests], [401, 200, 200])

    def test_each_error_is_retried_or_fails_its_task_or_stops_its_endpoint(self):
        def error(status, message="No.", code=None, **headers):
            return http_error(status, message, code=code, headers={**AT_ONCE, **headers})

        retried, alone, together = ["completed"] * 2, ["failed", "completed"], ["failed", "skipped"]
        cases = {
            **{f"s{status}": (error(status), retried) for status in (408, 409, 429, 500, 502, 503, 529)},
            "budget": (error(402, code="in_flight_budget_exhausted"), retried),
            "inside": (sse({"error": {"message": "Upstream broke."}}), retried),
            **{f"s{status}": (error(status), alone) for status in (400, 403, 413, 422)},
            "long": (error(400, code="context_length_exceeded"), alone),
            "advised": (error(500, **{"x-should-retry": "false"}), alone),
            **{f"s{status}": (error(status), together) for status in (401, 402, 404)},
            "quota": (error(429, code="insufficient_quota"), together),
            "unknown": (error(400, "Model Not Exist"), together),
        }
        tasks = []
        for name, (step, _) in cases.items():
            self.provider.script_for(f"{name}.0", step)
            tasks += [{"name": f"{name}.{n}", "content": f"{name}.{n}", "model": name} for n in (0, 1)]

        result = self.batch(tasks, "--parallel=1")

        self.assertEqual(
            {name: [result.tasks[f"{name}.{n}"]["status"] for n in (0, 1)] for name in cases},
            {name: statuses for name, (_, statuses) in cases.items()},
        )

    def test_a_port_that_only_ever_hangs_up_stops_its_endpoint(self):
        self.provider.default = hang_up()

        result = self.batch([{"content": "a"}, {"content": "b"}], "--parallel=1", "--http-retries=1")

        self.assertEqual([task["status"] for task in result.json["tasks"]], ["failed", "skipped"])

    def test_an_endpoint_that_has_answered_is_waited_for_up_to_the_task_timeout(self):
        away = self.serve(Wandering())
        self.add_profile("away", url=away.url)
        both = away.gate(opens_at=2)
        away.script(*[both.hold(away.last_words)] * 2)
        # The herald gets its turn when the hasty task has timed out.
        self.provider.script(lambda request: away.come_back() or echo)
        tasks = [
            {"name": "patient", "content": "a", "modelconf": "away"},
            {"name": "hasty", "content": "b", "modelconf": "away", "task_timeout_seconds": 1},
            {"name": "herald", "content": "c"},
        ]

        result = self.batch(tasks, "--parallel=2", "--http-retries=0")

        self.assert_outcomes(result, {"patient": None, "hasty": "TASK_TIMEOUT", "herald": None})
        self.assertIn("Last seen: No connection", result.tasks["hasty"]["error"]["message"])
        self.assertEqual(len(self.home.session("patient").ctx["msgs"]), 4)

    def test_loopback_is_never_proxied_and_other_hosts_are(self):
        proxy = self.serve(Provider())
        remote = {"url": "http://models.invalid/v1/chat/completions", "allow_http_endpoints": True}
        tasks = [{"name": "near", "content": "near"}, {"name": "far", "content": "far", **remote}]

        result = self.batch(tasks, env={"HTTP_PROXY": proxy.origin})

        self.assert_outcomes(result, {"near": None, "far": None})
        self.assertEqual(
            {(each.target, each.conversation.prompt) for each in proxy.requests}, {(remote["url"], "far")}
        )

    def test_an_unsafe_url_fails_before_any_request(self):
        # Should the check fail, the proxy keeps the request on this machine.
        urls = {
            "plain http": "http://models.invalid/v1/chat/completions",
            "userinfo": self.provider.url.replace("://", "://user:word@"),
            "fragment": f"{self.provider.url}#part",
        }
        results = {
            name: self.batchcode(
                "task", "--content=hi", f"--url={url}", env={"HTTP_PROXY": self.provider.origin}
            )
            for name, url in urls.items()
        }

        for result in results.values():
            self.assert_failed(result, "INVALID_ENDPOINT", 2)
        self.assertRegex(results["plain http"].stderr, "allow.http.endpoints")
        self.assertEqual(self.provider.connections, 0)

    def test_a_kept_connection_that_the_server_closed_costs_no_retry(self):
        def close_while_idle(_):
            self.provider.drop_connections()
            return search

        self.provider.script(calls(call("web_search", query="q")), submit("a"))
        self.tavily.script(close_while_idle)

        self.ok("task", "--content=hi", "--http-retries=0")

        self.assertEqual([request.connection for request in self.provider.requests], [1, 2, 2])
