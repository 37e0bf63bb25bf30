"""Usage, cost, budgets and --fail-fast. Unless scripted, a reply uses 10 tokens in, 4 of them cached, and 3 out."""

from support import CliTestCase, Usage, anthropic, chat, echo, http_error, responses, say, sse, submit

PRICES = {"price_input": 2, "price_cached": 0.5, "price_output": 10}


def numbered(count):
    return [{"name": f"t{number}", "content": f"t{number}"} for number in range(count)]


def tokens(result):
    return result.json["usage"]["input_tokens"] + result.json["usage"]["output_tokens"]


class Cost(CliTestCase):
    def test_cost_comes_from_prices_and_is_null_without_them(self):
        self.add_profile("priced", **PRICES)
        tasks = [{"name": "priced", "content": "a", "modelconf": "priced"}, {"name": "free", "content": "b"}]

        mixed = self.batch(tasks)
        plain = self.ok("task", "--name=s", "--content=a", "--modelconf=priced", "--usage").stdout

        self.assertAlmostEqual(
            mixed.tasks["priced"]["usage"]["cost"], 2 * (6 * 2 + 4 * 0.5 + 3 * 10) / 1e6, 12
        )
        self.assertEqual((mixed.tasks["free"]["usage"]["cost"], mixed.json["usage"]["cost"]), (None, None))
        figures = "input_tokens=20, cached_tokens=8, output_tokens=6, cost=0.000088"
        self.assertIn(f"[usage {figures}]\n", plain)
        self.assertIn(f"s/usage: {figures}\n", plain)
        self.assert_refused("MISSING_PRICES", "task", "--content=a", "--budget-cost=1")


class Budgets(CliTestCase):
    def setUp(self):
        super().setUp()
        self.provider.default = lambda request: echo(request)._replace(
            usage=Usage(len(request.body) // 4, 0, 500)
        )

    def test_a_wide_batch_stops_at_its_budget_and_a_larger_one_resumes_it(self):
        self.home.update_profile("mock", max_output_tokens=500)
        first = self.batch(numbered(60), "--batch=b", "--parallel=60", "--budget-tokens=30000")
        asked = len(self.provider.requests)

        self.assertEqual((first.returncode, set(first.codes("critical"))), (1, {"BUDGET_EXCEEDED"}))
        self.assertTrue(29000 < tokens(first) <= 30000 + 500, tokens(first))
        self.assertGreaterEqual(first.json["counts"].get("completed", 0), asked // 4, "spent on first steps")

        again = self.batch(numbered(60), "--batch=b")
        self.assertEqual((len(self.provider.requests), tokens(again)), (asked, tokens(first)))

        self.ok("batch", "resume", "b", "--budget-tokens=1000000")
        self.assertEqual(len(self.provider.requests), 120)

    def test_a_cost_budget_reserves_the_output_cap_and_so_limits_what_is_in_flight(self):
        self.home.update_profile("mock", price_input=0, price_output=1000, max_output_tokens=500)
        gate, reply = self.provider.gate(opens_at=3), self.provider.default
        self.provider.default = gate.hold(reply)

        result = self.batch(numbered(20), "--parallel=20", "--budget-cost=4.7", "--stop-on-submit")

        self.assertEqual(self.provider.most_in_flight, 3)
        self.assertEqual(result.json["usage"]["cost"], 5.0, "one reply goes beyond the limit")
        self.assertIn("--budget-cost", result.diagnostic("BUDGET_EXCEEDED"))

    def test_a_server_that_reports_no_usage_is_not_free(self):
        self.provider.default = submit("x", usage=None)

        result = self.batch(numbered(20), "--budget-tokens=3000", "--stop-on-submit")

        self.assertIn("USAGE_ESTIMATED", result.codes("warning"))
        self.assertTrue(0 < len(self.provider.requests) < 20)

    def test_what_a_killed_run_had_spent_counts_even_if_its_task_is_replaced(self):
        gate = self.provider.gate()
        self.provider.script(submit("x", usage=Usage(5000, 0, 0)), gate.hold(echo))
        running = self.start("task", "--batch=b", "--content=old")
        gate.wait_for()
        running.kill()

        result = self.batchcode(
            "task", "--batch=b", "--content=new", "--redo-changed", "--budget-tokens=5100", "--json"
        )

        self.assert_failed(result, "BUDGET_EXCEEDED", 1)
        self.assertEqual(tokens(result), 5000)


class FailFast(CliTestCase):
    def test_no_task_starts_after_a_failure_and_a_resume_runs_them(self):
        self.provider.script_for("t1", http_error(400))

        result = self.batch(numbered(4), "--parallel=1", "--fail-fast")

        self.assert_outcomes(
            result, {"t0": None, "t1": "API_HTTP_ERROR", "t2": "FAIL_FAST", "t3": "FAIL_FAST"}
        )
        self.assertEqual((len(self.provider.requests), result.returncode), (3, 1))
        self.assertEqual(self.ok("batch", "resume", "last", "--json").json["counts"], {"completed": 4})


class Caps(CliTestCase):
    """The model writes `lengths[prompt]` tokens, or as many as the request's cap allows."""

    def setUp(self):
        super().setUp()
        self.lengths, self.spent = {}, []
        self.provider.default = self.write_up_to_the_cap

    def write_up_to_the_cap(self, request):
        wanted = self.lengths[request.conversation.prompt]
        length = min(wanted, cap_of(request) or wanted)
        self.spent.append((usage := Usage(len(request.body) // 4, 0, length)).input + length)
        return say(
            "The whole." if length == wanted else "The wh",
            finish="complete" if length == wanted else "length",
            usage=usage,
        )

    def test_a_budget_holds_when_short_replies_are_followed_by_ones_a_hundred_times_as_long(self):
        self.lengths = {f"t{number}": 200 if number < 20 else 20_000 for number in range(100)}

        result = self.batch(numbered(100), "--parallel=64", "--budget-tokens=300000")

        self.assertEqual(tokens(result), sum(self.spent))
        self.assertTrue(270_000 < tokens(result) <= 300_000 + 20_000, tokens(result))
        self.assertEqual(
            {(task["status"], task["answer"]) for task in result.json["tasks"]},
            {("completed", "The whole."), ("failed", None)},
        )
        self.assertEqual(set(result.codes("critical")), {"BUDGET_EXCEEDED"})

    def test_a_budget_that_suffices_is_not_spent_on_cut_replies(self):
        self.lengths = {f"t{number}": 300 if number < 100 else 30_000 for number in range(140)}

        result = self.batch(numbered(140), "--parallel=64", "--budget-tokens=1500000")

        self.assertEqual((result.json["counts"], len(self.provider.requests)), ({"completed": 140}, 140))

    def test_a_small_budget_still_runs_several_tasks_at_once(self):
        gate = self.provider.gate(opens_at=12)
        self.provider.script(submit("a"), *[gate.hold(echo)] * 12)
        tasks = [{**task, "needs": ["t0"] * (task["name"] != "t0")} for task in numbered(13)]

        self.assertEqual(
            self.batch(tasks, "--parallel=64", "--budget-tokens=150000", "--stop-on-submit").returncode, 0
        )

    def test_text_that_fills_the_cap_is_cut_whatever_its_finish_reason(self):
        for finish in ("complete", "MAX_TOKENS"):
            self.provider.default = lambda request, finish=finish: say(
                "The wh", finish=finish, usage=Usage(500, 0, cap_of(request))
            )

            (task,) = self.batch([{"content": "x"}], "--budget-tokens=3000").json["tasks"]

            found = task["answer"], task["error"]["code"], task["warnings"][0]["code"]
            self.assertEqual(found, (None, "BUDGET_EXCEEDED", "REPLY_CUT"))

    def test_a_routers_charge_above_the_prices_is_reserved_too(self):
        self.home.update_profile("mock", price_input=0, price_output=1, max_output_tokens=1000)
        usage = {"prompt_tokens": 10, "completion_tokens": 1000, "cost": 0.01}
        step = sse(chat.chunk({"content": "a"}, "stop"), {"choices": [], "usage": usage}, "[DONE]")
        self.provider.default = step
        tasks = [{**task, "needs": ["t0"] * (task["name"] != "t0")} for task in numbered(30)]

        result = self.batch(tasks, "--parallel=30", "--budget-cost=0.045")

        self.assertEqual(result.json["usage"]["cost"], 0.05)

    def test_waiting_for_the_budget_takes_none_of_a_tasks_time(self):
        self.provider.script(self.provider.gate().hold(echo))
        self.provider.default = echo

        result = self.batch(numbered(2), "--budget-tokens=9000", "--task-timeout-seconds=1")

        self.assertEqual(result.json["counts"], {"completed": 1, "interrupted": 1})

    def test_a_reply_that_the_cap_cuts_is_no_answer_and_resumes_in_every_protocol(self):
        self.lengths = {"t0": 5000}
        for wire in (chat, anthropic, responses):
            first = self.batch(numbered(1), "--budget-tokens=3000", f"--url={self.provider.url_for(wire)}")
            resumed = self.ok("batch", "resume", "last", "--budget-tokens=20000", "--json")

            self.assert_outcomes(first, {"t0": "BUDGET_EXCEEDED"})
            self.assertEqual(
                (first.tasks["t0"]["answer"], resumed.tasks["t0"]["answer"]), (None, "The whole.")
            )
            self.assertAlmostEqual(tokens(first), 3000, delta=10)
            self.ok("session", "del", "all", "t0")

    def test_an_ample_budget_sends_no_cap_and_a_users_own_cap_is_left_alone(self):
        self.lengths = {"ample": 50_000, "own": 5000}

        self.ok("task", "--content=ample", "--budget-tokens=1000000")
        own = self.batchcode("task", "--content=own", "--budget-tokens=2000", "--max-output-tokens=4000")

        self.assertEqual(list(map(cap_of, self.provider.requests)), [None, 4000])
        self.assert_failed(own, "MODEL_INCOMPLETE", 1)

    def test_a_cap_above_what_the_model_takes_is_dropped_and_not_sent_again(self):
        self.lengths = dict.fromkeys(("t0", "t1", "t2"), 100)
        refusal = http_error(400, "max_completion_tokens is too large. This model supports at most 4096.")
        self.provider.default = lambda request: refusal if cap_of(request) else self.write_up_to_the_cap

        result = self.batch(numbered(3), "--parallel=1", "--budget-tokens=100000")

        self.assertEqual(
            (result.returncode, [each.status for each in self.provider.requests]), (0, [400, 200, 200, 200])
        )


def cap_of(request):
    return next(
        filter(None, map(request.json.get, ("max_tokens", "max_completion_tokens", "max_output_tokens"))),
        None,
    )
