"""Throttling, allowances, and the ways to spend less."""

import json
import threading
import time
import unittest
from itertools import pairwise
from unittest import mock

from support import PATIENCE, CliTestCase, call, calls, echo, http_error, sse, stall, submit
from support.chat import chunk
from support.tavily import search

from batchcode.deadline import Cancellation, Deadline
from batchcode.failure import Failure
from batchcode.net.fault import Fault, Remedy, retry_after
from batchcode.net.rate_limiter import RateLimiter
from batchcode.net.retry import Endpoint, RetryPolicy, with_retries

AT_ONCE = {"Retry-After": 0}


def refusal(wait=None):
    return Fault("API_HTTP_ERROR", "Busy.", "", Remedy.SLOW_DOWN, wait)


class FakeTime(Deadline):
    """A deadline whose waits move the clock instead of taking time."""

    def __init__(self, test):
        self.now = 1000.0
        for module in ("net.rate_limiter", "deadline", "net.retry"):
            patch = mock.patch(f"batchcode.{module}.time", self)
            patch.start()
            test.addCleanup(patch.stop)
        super().__init__(600)

    def monotonic(self):
        return self.now

    def wait(self, event, seconds=float("inf")):
        self.now = min(self.now + seconds, self.at)
        self.check()
        return False


class Pacing(unittest.TestCase):
    def setUp(self):
        self.gate, self.time, self.starts = RateLimiter(), FakeTime(self), []
        self.endpoint = Endpoint(self.gate)

    def request(self, *faults, retries=4, share=0):
        faults = list(faults)

        def attempt():
            self.starts.append(self.time.now - 1000)
            if faults:
                raise faults.pop(0)

        with_retries(attempt, self.endpoint, self.time, RetryPolicy(retries, share))

    def test_a_stop_ends_the_waiting_requests_of_its_own_group_alone(self):
        self.request(share=60)
        refusal = Fault("API_HTTP_ERROR", "No credit.", "", Remedy.STOP_ENDPOINT)

        with mock.patch.object(self.time, "wait", lambda *_: self.endpoint.stop(refusal)):
            self.assertRaisesRegex(Fault, "No credit", self.request)
        self.endpoint = Endpoint(self.gate)
        self.request()

        self.assertEqual(self.starts, [0, 60])

    def test_each_request_waits_out_the_share_of_the_one_before_and_idle_time_is_not_saved_up(self):
        for share in (2, 6, 2):
            self.request(share=share)
        self.gate.charge(3)
        self.request(share=2)
        self.time.now = 1100
        self.request(share=2)
        self.request(share=2)

        self.assertEqual(self.starts, [0, 2, 8, 13, 100, 102])

    def test_pauses_double_up_to_eight_seconds_and_fall_out_of_step(self):
        self.request(*(refusal() for _ in range(12)), retries=12)

        pauses = [later - earlier for earlier, later in pairwise(self.starts)]
        for pause, least in zip(pauses, [0.5, 1, 2, 4, *[8] * 8], strict=True):
            self.assertTrue(least - 1e-6 <= pause <= least * 1.25 + 1e-6, pauses)
        self.assertGreater(len({round(pause, 3) for pause in pauses[4:]}), 2)

    def test_tasks_that_are_told_the_same_wait_do_not_come_back_together(self):
        self.request(*(refusal(1) for _ in range(12)), retries=12)

        pauses = {round(later - earlier, 3) for earlier, later in pairwise(self.starts)}
        self.assertTrue(len(pauses) > 4 and min(pauses) >= 1 and max(pauses) <= 1.25, pauses)

    def test_retry_after_holds_back_other_tasks_too_and_one_past_the_deadline_fails_them_at_once(self):
        with self.assertRaises(Fault):
            self.request(refusal(30), retries=0)
        self.request()
        for faults in ([refusal(3600)], []):
            with self.assertRaisesRegex(Fault, "Busy"):
                self.request(*faults)

        self.assertEqual((self.starts, self.time.now), ([0, 30, 30], 1030))

    def test_refusals_use_up_retries_only_while_nothing_else_gets_through(self):
        other = self.gate.enter(self.time)

        def refused_while_another_succeeds():
            self.starts.append(None)
            self.gate.successes += 1
            raise refusal(10)

        self.assertTrue(self.gate.leave_throttled(self.gate.enter(self.time), 0))
        self.assertFalse(self.gate.leave_throttled(other, 0))
        with self.assertRaises(Fault):
            self.request(*(refusal(0) for _ in range(9)), retries=2)
        self.assertEqual(len(self.starts), 3)
        with self.assertRaises(Failure):
            with_retries(refused_while_another_succeeds, self.endpoint, self.time, RetryPolicy(0))
        self.assertGreater(self.time.now, self.time.at - 11)

    def test_a_refusal_that_is_read_late_does_not_cut_below_what_the_server_took(self):
        tickets = [self.gate.enter(self.time) for _ in range(9)]
        for _ in range(8):
            self.gate.leave(succeeded=True)

        self.gate.leave_throttled(tickets[-1], 0)

        self.assertEqual(self.gate.limit, 8)

    def test_retry_after_in_its_forms(self):
        noon, later = "Wed, 01 Jan 2020 12:00:00 GMT", "Wed, 01 Jan 2020 12:00:07 GMT"
        cases = [
            ({"retry-after": "3"}, 3),
            ({"retry-after": "0.25"}, 0.25),
            ({"retry-after-ms": "1500", "retry-after": "9"}, 1.5),
            ({"retry-after-ms": "soon", "retry-after": "9"}, 9),
            ({"retry-after": later, "date": noon}, 7),
            ({"retry-after": "Wednesday, 01-Jan-20 12:00:07 GMT", "date": noon}, 7),
            ({"retry-after": later}, 0),
            ({}, None),
            *(({"retry-after": text}, None) for text in ("", "-1", "nan", "inf", "soon", "1, 2")),
        ]
        for headers, seconds in cases:
            self.assertEqual(retry_after(headers), seconds, headers)


class Queueing(unittest.TestCase):
    def test_a_cancel_wakes_all_who_wait_and_leaves_no_place_taken(self):
        gate, cancellation, codes = RateLimiter(), Cancellation(), []
        deadline = Deadline(600, cancellation)
        gate.leave_throttled(gate.enter(deadline), 300)

        def wait():
            try:
                gate.enter(deadline)
            except Failure as failure:
                codes.append(failure.code)

        threads = [threading.Thread(target=wait, daemon=True) for _ in range(8)]
        for thread in threads:
            thread.start()
        cancellation.cancel(Failure("INTERRUPTED", "Stop."))
        for thread in threads:
            thread.join(PATIENCE)

        self.assertEqual((codes, gate.in_flight), (["INTERRUPTED"] * 8, 0))


def take_a_while():
    """The time that a model needs for a reply, without which requests would never overlap."""
    time.sleep(0.01)


def admitting(places, step, headers=AT_ONCE):
    """A step that serves `places` requests at a time and refuses the rest."""
    free = threading.Semaphore(places)

    def admit(request):
        if not free.acquire(blocking=False):
            return http_error(429, headers=headers)
        take_a_while()
        free.release()
        return step

    return admit


def numbered(count):
    return [{"name": f"t{number}", "content": f"t{number}"} for number in range(count)]


class Throttling(CliTestCase):
    def assert_all_complete(self, result, count):
        self.assert_outcomes(result, {task["name"]: None for task in numbered(count)})

    def test_200_tasks_at_64_complete_on_a_server_that_admits_8(self):
        self.provider.default = self.provider.gate(opens_at=64).hold(admitting(8, echo))

        result = self.batch(numbered(200), "--parallel=64")

        self.assert_all_complete(result, 200)
        statuses = [request.status for request in self.provider.requests]
        self.assertEqual(statuses.count(200), 400)
        self.assertTrue(0 < statuses.count(429) < 200, statuses.count(429))

    def widths_after_8_refusals(self):
        """Returns a list that gets, for each later request, how many are in flight."""
        crowd, serving, widths = self.provider.gate(opens_at=8), [], []

        def serve(request):
            serving.append(request)
            widths.append(len(serving))
            take_a_while()
            serving.remove(request)
            return echo

        self.provider.script(*[crowd.hold(http_error(429, headers=AT_ONCE))] * 8)
        self.provider.default = serve
        return widths

    def test_the_number_in_flight_shrinks_and_grows_back(self):
        widths = self.widths_after_8_refusals()

        result = self.batch(numbered(48), "--parallel=8")

        self.assert_all_complete(result, 48)
        self.assertEqual(widths[:4], [1] * 4)
        self.assertGreaterEqual(max(widths), 5)

    def test_the_children_of_several_tasks_slow_down_as_one(self):
        widths = self.widths_after_8_refusals()
        for name in ("t0", "t1"):
            self.provider.script_for(name, calls(call("delegate", tasks=["child"] * 4)))

        result = self.batch(numbered(2), "--parallel=8", "--tools=+delegate")

        self.assert_all_complete(result, 2)
        self.assertEqual(len(self.provider.requests_for("child")), 8 + 2 * 8)
        self.assertEqual(widths[:4], [1] * 4)

    def test_a_task_is_refused_more_often_than_it_has_retries_while_others_get_through(self):
        refusals, all_started = [], self.provider.gate(opens_at=5)

        def busy(request):
            refusals.append(request)
            return http_error(429, headers=AT_ONCE)

        def keep_working(request):
            return echo if len(refusals) == 6 else calls(call("list_directory", path="."))

        self.provider.script_for("t0", *[all_started.hold(busy)] * 6)
        self.provider.default = all_started.hold(keep_working)

        self.assert_all_complete(self.batch(numbered(5), "--http-retries=2", "--max-repeats=0"), 5)

    def test_16_tasks_complete_when_the_model_and_the_search_each_admit_2(self):
        self.tavily.script(*[self.tavily.gate(opens_at=16).hold(admitting(2, search))] * 99)
        searching = calls(call("web_search", query="q"))
        work = admitting(
            2, lambda request: echo if request.conversation.step else searching, {"Retry-After": 1}
        )
        self.provider.default = self.provider.gate(opens_at=16).hold(work)

        result = self.batch(numbered(16), "--parallel=16")

        self.assert_all_complete(result, 16)
        self.assertEqual(result.codes("warning"), [])
        statuses = [request.status for request in self.tavily.requests]
        self.assertEqual(statuses.count(200), 16)
        self.assertIn(429, statuses)

    def test_a_spent_search_plan_is_asked_once_by_searches_and_fetches_together(self):
        self.tavily.script(http_error(432, "Plan limit reached."))
        query, page = call("web_search", query="q"), call("fetch_url", url="https://example.com/")
        self.provider.script(calls(query), calls(query, page))

        self.ok("task", "--content=Look")

        told = self.provider.requests[-1].conversation.results[:3]
        self.assertTrue(all("Plan limit reached." in each["message"] for each in told), told)
        self.assertEqual(len(self.tavily.requests), 1)

    def test_each_allowance_holds_back_the_next_request(self):
        # Each first request's share is far longer than the task's one second, so no second one may be sent.
        self.home.update_profile("tavily", "websearch", requests_per_minute=1)
        looking = [calls(call("web_search", query="q")), calls(call("fetch_url", url="https://example.com/"))]
        limits = {
            "requests": {"requests_per_minute": 1},
            "estimated": {"tokens_per_minute": 100},
            "counted": {"tokens_per_minute": 1_000_000},
            "ample": {"tokens_per_minute": 1_000_000, "requests_per_minute": 6000},
            "searches": {},
        }
        scripts = {name: [] for name in limits}
        scripts.update(counted=[submit("a", usage=(900_000, 0, 1))], searches=looking)
        settings = {name: {**own, "url": f"{self.provider.url}?{name}"} for name, own in limits.items()}

        result = self.run_scripts(scripts, "--task-timeout-seconds=1", settings=settings)

        self.assert_outcomes(result, {**dict.fromkeys(limits, "TASK_TIMEOUT"), "ample": None})
        self.assertEqual([len(self.provider.requests_for(name)) for name in limits], [1, 1, 1, 2, 2])
        self.assertEqual(len(self.tavily.requests), 1)


class SpendingLess(CliTestCase):
    def test_stop_on_submit_saves_the_closing_call_but_only_after_a_valid_submission(self):
        stop = {"stop_on_submit": True}

        result = self.run_scripts(
            {
                "on": [submit("a")],
                "off": [submit("a")],
                "invalid": [calls(call("submit_answer")), submit("a")],
            },
            settings={"on": stop, "invalid": stop},
        )

        self.assertEqual(
            {(task["status"], task["answer"]) for task in result.json["tasks"]}, {("completed", "a")}
        )
        self.assertEqual(
            [len(self.provider.requests_for(name)) for name in ("on", "off", "invalid")], [1, 2, 2]
        )
        self.ok("task", "on", "--content=Go on")

    def test_one_fork_goes_first_and_the_rest_at_its_first_data(self):
        self.ok("task", "--name=base", "--content=" + "A long brief. " * 400)
        before, seen_alone = len(self.provider.requests), []

        def lead(request):
            # Meanwhile a task that started after the forks has made two round trips.
            self.provider.wait_until(lambda: len(self.provider.requests_for("short")) == 2, "the short task")
            seen_alone.append(len(self.provider.requests) - before - 2)
            return stall(sse(chunk({"content": "First"})), after="\n\n")

        followers = self.provider.gate()
        self.provider.script_for("fork", lead, *[followers.hold(echo)] * 3)
        tasks = [{"fork_from": "base", "content": "fork"}] * 4 + [{"content": "short"}]

        with self.write("tasks.json", json.dumps(tasks)).open() as stdin:
            running = self.start("task", "--tasks-stdin", stdin=stdin)
        followers.wait_for(3)
        followers.open()
        self.provider.drop_connections()

        self.assertEqual((running.finish().returncode, seen_alone), (0, [1]))
