"""An endpoint at which every request fails for a while. Retry-After keeps the pauses short."""

from support import CliTestCase, echo, hang_up, http_error, raw

SOON = {"retry-after-ms": 20}
DOWN = http_error(502, "Bad gateway", headers=SOON)


def numbered(count):
    return [{"name": f"t{number}", "content": f"t{number}"} for number in range(count)]


class Outages(CliTestCase):
    def fail_for(self, parallel, requests, step):
        """Two requests succeed; then all tasks fail together, and so many more requests after them."""
        wave = self.provider.gate(opens_at=parallel)
        self.provider.script(echo, echo, *[wave.hold(step)] * parallel, *[step] * requests)

    def test_every_row_completes_after_an_outage_that_outlasts_all_retries(self):
        for parallel, step in ((8, DOWN), (2, DOWN), (8, http_error(503, headers=SOON))):
            self.fail_for(parallel, 60, step)

            result = self.batch([{"content": "x"}] * 30, f"--parallel={parallel}", "--stop-on-submit")

            self.assertEqual(
                (result.returncode, result.json["counts"]), (0, {"completed": 30}), result.stderr
            )

    def test_dropped_connections_pause_too_and_one_request_at_a_time_probes(self):
        wave, probe = self.provider.gate(opens_at=8), self.provider.gate()
        self.provider.script(echo, *[wave.hold(hang_up())] * 8, probe.hold(echo))
        rows = self.write("rows.csv", "n\n" + "x\n" * 12)
        running = self.start(
            "task", f"--rows={rows}", "--content={n}", "--stop-on-submit", "--http-retries=1", "--batch=b"
        )
        probe.wait_for()

        watching = self.start("batch", "watch", "b")
        self.assertRegex(
            watching.process.stdout.readline().decode(),
            r"1/12 done.*paused for \d+s: the provider is failing",
        )
        self.assertEqual(len(self.provider.requests), 10)
        probe.open()

        self.assertEqual((running.finish().returncode, len(self.provider.requests)), (0, 20))

    def test_after_a_task_timeouts_length_of_it_the_endpoint_stops_and_the_batch_resumes(self):
        self.fail_for(4, 0, DOWN)
        self.provider.default = DOWN

        result = self.batch(numbered(20), "--parallel=4", "--stop-on-submit", "--task-timeout-seconds=2")

        self.assertEqual(result.json["counts"], {"completed": 2, "failed": 4, "skipped": 14})
        self.assertIn("Every request has failed for 2 seconds", result.diagnostic("API_HTTP_ERROR"))
        self.provider.default, before = echo, len(self.provider.requests)
        self.ok("batch", "resume", "last")
        self.assertEqual(len(self.provider.requests) - before, 18)

    def test_rows_that_always_get_a_500_fail_alone_also_when_only_they_are_left(self):
        bad = {"t0", "t1", "t5"}
        self.provider.default = lambda request: DOWN if request.conversation.prompt in bad else echo
        expected = {task["name"]: "API_HTTP_ERROR" if task["name"] in bad else None for task in numbered(6)}

        self.assert_outcomes(self.batch(numbered(6), "--parallel=2"), expected)
        self.assert_outcomes(self.batchcode("batch", "resume", "last", "--json"), expected)

    def test_a_web_page_in_place_of_a_reply_is_retried_once_the_url_has_worked(self):
        page = raw(b"<html><style>p{}</style><p>Back soon</p></html>", content_type="text/html")
        self.provider.script(page, echo, page)

        result = self.batch(numbered(3), "--parallel=1", "--stop-on-submit")

        self.assertEqual(
            [task["status"] for task in result.json["tasks"]], ["failed", "completed", "completed"]
        )
        self.assertIn("not a JSON object: Back soon. Check that --url", result.stderr)

    def test_a_lone_task_and_tasks_without_retries_are_not_held(self):
        self.provider.default = DOWN

        self.assert_failed(self.batchcode("task", "--content=x"), "API_HTTP_ERROR", 1)
        self.assertEqual(self.batch(numbered(20), "--http-retries=0").json["counts"], {"failed": 20})
        self.assertEqual(len(self.provider.requests), 25)
