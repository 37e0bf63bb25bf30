"""Long sessions through the CLI, against a server that refuses requests over 8,000 tokens."""

import json
import re
from itertools import pairwise

from support import CliTestCase, Usage, anthropic, call, calls, chat, cut, http_error, responses, say, submit
from support.home import assistant_evt, call_evt, make_ctx, result_evt, user_evt

WINDOW = 8000
FACT = "The vault code is zebra-7391."
FILLER = "Nothing of note is on this page of the ledger. "


def tokens(request):
    """Unlike the product's estimate, it counts the JSON too."""
    return len(request.body) * 2 // 7


def is_summary(request):
    return not request.conversation.tools


def text_of(request):
    return request.body.decode()


def chatter(turns, word="apples"):
    pairs = (
        (user_evt(f"Note {at}: {word}. {FILLER * 8}"), assistant_evt(f"Noted {at}.")) for at in range(turns)
    )
    return make_ctx(*([event] for pair in pairs for event in pair))


class Model:
    """Reads a page a step. It counts its steps itself, as its requests do not show them all."""

    def __init__(self, steps=0, *, usage=tokens, sized=True, special=None, summary=None, **fields):
        self.steps, self.usage, self.sized, self.special = steps, usage, sized, special or {}
        self.summary, self.fields = summary or say("GIST of the work so far."), fields
        self.taken, self.refused, self.summaries = [], [], []

    def __call__(self, request):
        if (size := tokens(request)) > WINDOW:
            self.refused.append(request)
            sized = f"prompt is too long: {size} tokens > {WINDOW} maximum"
            return http_error(400, sized if self.sized else "Please reduce the length of the messages.")
        usage = self.usage and Usage(self.usage(request), 0, 20)
        if is_summary(request):
            self.summaries.append(request)
            return self.summary._replace(usage=usage) if hasattr(self.summary, "usage") else self.summary
        self.taken.append(request)
        step = len(self.taken)
        if step in self.special:
            return self.special[step]
        if step > self.steps:
            return say("Done.", usage=usage) if step > self.steps + 1 else submit("finished", usage=usage)
        page = "fact.txt" if step == 3 else "page.txt"
        return calls(call("read_file", path=page), usage=usage, **self.fields)

    def result_of(self, step):
        return json.loads(self.taken[step].conversation.turns[-1].text)

    def share_appended(self):
        bodies = [request.body.removesuffix(b"]}") for request in self.taken]
        return sum(after.startswith(before) for before, after in pairwise(bodies)) / (len(bodies) - 1)


class Case(CliTestCase):
    def setUp(self):
        super().setUp()
        self.write("inbox/page.txt", FILLER * 5)
        self.write("inbox/fact.txt", FILLER * 2 + FACT + FILLER * 2)
        self.home.update_profile("mock", workdir=str(self.inbox), http_retries=0, stream=False, max_repeats=0)
        self.provider.default = self.model = Model()

    def run_models(self, models, settings=None):
        """A task for each {name: model}. Each has its own model name, so none learns a limit from another."""
        self.provider.default = lambda request: models[request.conversation.model](request)
        tasks = []
        for name in models:
            fields = dict((settings or {}).get(name, {}))
            wire = {"url": self.provider.url_for(fields.pop("wire", chat)), "model": name}
            self.home.write_profile(name, {**self.home.profile("mock"), **wire, **fields})
            tasks.append({"name": name, "content": f"Work as {name}", "modelconf": name})
        result = self.batch(tasks)
        self.assert_outcomes(result, dict.fromkeys(models))
        return result

    def ask(self, *arguments, **options):
        """Runs a command against a new model, and returns that."""
        self.provider.default = model = Model(**options)
        model.result = self.ok(*arguments)
        return model


class LongRuns(Case):
    def test_300_steps_complete_and_a_fact_from_step_3_is_recalled_at_step_290(self):
        recalls = {290: calls(call("recall", query="vault code")), 291: calls(call("recall", evt_id=7))}
        usages = {"true": tokens, "none": None, "constant": lambda request: 4000}
        models = {
            f"{limit}-{name}": Model(300, usage=usage, special=recalls, sized=name != "none")
            for limit in ("set", "unknown")
            for name, usage in usages.items()
        }

        result = self.run_models(models, {f"set-{name}": {"context_window": WINDOW} for name in usages})

        self.assertEqual(result.codes("warning").count("CONTEXT_COMPACTED"), len(models))
        for name, model in models.items():
            with self.subTest(name):
                self.assertEqual(len(model.taken), 302)
                self.assertGreater(model.share_appended(), 0.8)
                self.assertLessEqual(len(model.refused), 0 if name == "set-true" else 3)
                self.assertLess(len(model.summaries), 15)
                self.assertNotIn(FACT, text_of(model.taken[289]))
                self.assertIn(FACT, model.result_of(290)["matches"][0]["excerpt"])
                self.assertIn(FACT, model.result_of(291)["content"])
                self.assertTrue(all(f"Work as {name}" in each.conversation.prompts for each in model.taken))
                self.assertNotIn("recall", model.taken[0].conversation.tools)
                stored = self.home.session(name).values("tool")
                self.assertEqual((len(stored), FACT in stored[2]["content"]), (301, True))

    def test_every_protocol_takes_the_view_with_thinking_and_parallel_calls_at_the_boundaries(self):
        three = calls(
            *[call("read_file", path="page.txt")] * 3, reasoning="Three at once. " * 9, text="Reading."
        )
        settings = {
            "claude": {"wire": anthropic, "protocol": "anthropic"},
            "deepseek-x": {"provider": "deepseek"},
        }
        settings["gpt"] = {"wire": responses, "protocol": "responses"}
        special = dict.fromkeys(range(2, 45, 2), three)
        models = {name: Model(45, special=special, reasoning="One more. " * 9) for name in settings}

        self.run_models(models, {name: {**each, "context_limit": "4k"} for name, each in settings.items()})

        for name, model in models.items():  # the server has checked the pairing and the signatures
            with self.subTest(name):
                self.assertGreater(len(model.summaries), 1)
                self.assertIn("GIST", text_of(model.taken[-1]))
                thoughts = [each.conversation.turns[-2].reasoning for each in model.taken[1:46:2]]
                self.assertTrue(name == "gpt" or sum(map(bool, thoughts)) > 12, thoughts)

    def test_one_huge_result_is_cut_and_can_be_paged_in_latin_and_in_cjk(self):
        self.write("inbox/latin.txt", FILLER * 900 + FACT + FILLER * 900)
        self.write(
            "inbox/cjk.txt",
            "账本的这一页没有内容。" * 900 + "金库密码是七三九一。" + "账本的这一页没有内容。" * 900,
        )
        models = {}
        for name, query in (("latin", "vault"), ("cjk", "金库密码")):
            made = call("read_file", path=f"{name}.txt"), call("recall", query=query)
            made += (call("recall", evt_id=3, offset=5000),)
            models[name] = Model(3, special={at: calls(each) for at, each in enumerate(made, 1)})

        self.run_models(
            models, {name: {"max_tool_result_chars": 200000, "max_read_bytes": 200000} for name in models}
        )

        for name, fact in (("latin", FACT), ("cjk", "七三九一")):
            model, stored = models[name], self.home.session(name).values("tool")[0]["content"]
            self.assertIn("[hidden: evt 3,", text_of(model.taken[1]))
            self.assertNotIn(fact, text_of(model.taken[1]))
            self.assertIn(fact, model.result_of(2)["matches"][0]["excerpt"])
            self.assertEqual(model.result_of(3)["content"], stored[5000 : model.result_of(3)["next_offset"]])

    def test_an_extract_stands_in_for_a_summary_that_fails_or_is_empty(self):
        failures = {"failed": http_error(500), "empty": say(" "), "torn": cut(say("TORN summary"), "TORN")}
        models = {name: Model(40, summary=summary) for name, summary in failures.items()}

        result = self.run_models(models, {name: {"context_limit": 2500, "stream": True} for name in models})

        self.assertEqual(result.codes("warning").count("SUMMARY_FAILED"), 3)
        for name, model in models.items():
            self.assertRegex(model.taken[-1].conversation.prompts[0], r"(?s)^\[Summary.*\[evt \d+ tool\]")
            self.assertNotIn("TORN", json.dumps(self.home.session(name).ctx))

    def test_a_killed_run_resumes_with_its_saved_view(self):
        gate = self.provider.gate()
        self.provider.default = model = Model(60, special={50: gate.hold(say("lost"))})
        running = self.start("task", "--batch=b", "--name=s", "--content=Go", "--context-limit=3000")
        gate.wait_for()
        running.kill()
        gate.open()

        resumed = self.ask("batch", "resume", "b", steps=1, special={1: calls(call("recall", query="vault"))})

        self.assertIn("GIST", text_of(model.taken[-1]))
        self.assertEqual((resumed.taken[0].json, resumed.summaries), (model.taken[-1].json, []))
        self.assertIn(FACT, resumed.result_of(1)["matches"][0]["excerpt"])

    def test_a_recall_that_a_kill_left_unanswered_is_made_again(self):
        gate = self.provider.gate()
        self.provider.default = Model(
            60, special={50: calls(call("recall", query="vault")), 51: gate.hold(say("lost"))}
        )
        running = self.start("task", "--batch=b", "--name=s", "--content=Go", "--context-limit=3000")
        gate.wait_for()
        running.kill()
        gate.open()
        (journal,) = self.home.path.glob("session/*/*journal*")
        journal.write_bytes(b"".join(journal.read_bytes().splitlines(keepends=True)[:-1]))  # the result

        resumed = self.ask("batch", "resume", "b")

        self.assertNotIn("TOOL_INTERRUPTED", resumed.result.stderr)
        self.assertIn(FACT, resumed.result_of(0)["matches"][0]["excerpt"])


class Quotas(Case):
    def test_summary_calls_count_in_usage_budgets_and_the_call_quota(self):
        for name in "abc":
            self.home.add_session(name, chatter(40), {"context_limit": 2000})
        self.provider.default = model = Model()
        counted = self.ok("task", "a", "--content=Go", "--json").json["usage"]
        self.assertEqual(len(model.summaries), 1)
        self.assertEqual(counted["input_tokens"], sum(map(tokens, model.summaries + model.taken)))

        self.provider.default = model = Model(usage=lambda request: 50000)
        self.assert_failed(
            self.batchcode("task", "b", "--content=Go", "--budget-tokens=40000"), "BUDGET_EXCEEDED", 1
        )
        self.assert_failed(
            self.batchcode("task", "c", "--content=Go", "--max-model-calls=1"), "ROUND_LIMIT", 1
        )
        self.assertEqual((len(model.summaries), model.taken), (2, []))

    def test_max_context_chars_compacts_nothing(self):
        self.home.add_session("s", chatter(10))
        result = self.batchcode("task", "s", "--content=Go", "--max-context-chars=3000")
        self.assert_failed(result, "CONTEXT_LIMIT", 1)
        self.assertEqual(self.provider.requests, [])


class Overflow(Case):
    def test_a_request_that_cannot_fit_fails_with_the_sizes(self):
        large = f"--content={FILLER * 800}"
        known = self.batchcode("task", large, "--context-limit=8000")
        self.assertEqual(self.provider.requests, [])
        learnt = self.batchcode("task", large)

        self.assertRegex(
            known.diagnostic("CONTEXT_OVERFLOW"), r"cannot fit: it has about 94\d\d tokens.*is 8000"
        )
        self.assertRegex(learnt.diagnostic("CONTEXT_OVERFLOW"), r"cannot fit.*is 7200.*prompt is too long")
        self.assertEqual((known.returncode, learnt.returncode, len(self.provider.requests)), (1, 1, 1))

    def test_a_refusal_without_sizes_does_not_rule_out_a_large_request(self):
        self.home.add_session("s", chatter(9))
        model = self.ask("task", "s", f"--content={FILLER * 480}", sized=False)
        self.assertTrue(model.refused)
        self.assertEqual(model.taken[0].conversation.prompt, FILLER * 480)
        larger = self.ask("task", "s", f"--content={FILLER * 500}", sized=False)
        self.assertEqual(larger.taken[0].conversation.prompt, FILLER * 500)

    def test_room_for_the_reply_is_taken_off_the_window_once(self):
        self.home.add_session("s", chatter(80), {"max_output_tokens": 3000})
        sizes = "However, you requested 12000 tokens (9000 in the messages, 3000 in the completion)."
        self.provider.script(http_error(400, f"This model's maximum context length is 8000 tokens. {sizes}"))
        self.ok("task", "s", "--content=Go")
        self.assertIn("of a budget of 5000", self.ok("session", "get", "request", "s", "--explain").stdout)

    def test_a_limit_is_learnt_once_in_a_batch_and_other_errors_compact_nothing(self):
        for name in "abc":
            self.home.add_session(name, chatter(80))
        self.provider.script_for(
            "limited", http_error(429, "Rate limit reached: reduce the length of the messages.")
        )
        tasks = [
            {"session": name, "content": text}
            for name, text in zip("abc", ("limited", "Go", "Go"), strict=True)
        ]
        self.provider.default = model = Model(special={1: submit("b"), 2: say("."), 3: submit("c")})

        result = self.batch(tasks, "--parallel=1")

        self.assert_outcomes(result, {"a": "API_HTTP_ERROR", "b": None, "c": None})
        self.assertEqual((len(self.provider.requests_for("limited")), len(model.refused)), (1, 1))
        self.assertFalse((self.home.session("a").path / "compaction.json").exists())


class SavedViews(Case):
    def setUp(self):
        super().setUp()
        self.session = self.home.add_session("s", chatter(40))

    def request(self, *flags, name="s"):
        return self.ok("session", "get", "request", name, *flags).stdout

    def test_session_compact_summarises_once_and_explain_shows_it(self):
        before, ctx = self.request("--explain"), self.session.ctx
        first, second = self.ask("session", "compact", "s"), self.ask("session", "compact", "s")
        after = self.request("--explain")
        asked = self.ask("task", "s", "--content=Go").taken[0].conversation

        old, new = (int(re.match(r"about (\d+) tokens, no budget", text)[1]) for text in (before, after))
        self.assertIn(f"s/compact: compacted, tokens_before={old}, tokens_after={new},", first.result.stdout)
        self.assertLess(new, old / 4)
        self.assertEqual(sum(map(int, re.findall(r"(?m)^  \w+ +(\d+)", after))), new)
        self.assertIn("hidden: nothing", before)
        self.assertIn("hidden, summarised: 78 evts (1-78)", after)
        self.assertEqual((len(first.summaries), second.summaries), (1, []))
        self.assertIn("nothing to compact", second.result.stdout)
        self.assertEqual(self.session.ctx["events"][:80], ctx["events"])
        self.assertEqual([turn.role for turn in asked.turns], ["user", "user", "assistant", "user"])
        self.assertIn("recall", asked.tools)

    def test_a_fork_shares_the_summary_until_an_edit_or_a_rerun_changes_what_it_covers(self):
        self.ask("session", "compact", "s")
        for name in ("edited", "rerun"):
            self.ok("session", "fork", "all", "s", name)
        self.assertIn("GIST", self.request(name="edited"))

        self.ok("session", "evt", "edit", "edited", "--evt_id=3", "--content=pears")
        rerun = self.ask("task", "rerun", "rerun", "--msg_id=21")

        edited = self.request(name="edited")
        self.assertEqual(("GIST" in edited, "pears" in edited), (False, True))
        self.assertEqual(len(rerun.taken[0].conversation.prompts), 11)
        self.assertNotIn("GIST", text_of(rerun.taken[0]) + self.request(name="rerun"))
        self.assertIn("GIST", self.request())

    def test_a_summary_does_not_depend_on_a_request_that_can_change_without_it(self):
        model = self.ask("task", "s", "--content=Count the plums", "--context-limit=2000")
        self.assertNotIn("plums", text_of(model.summaries[0]))

    def test_the_limit_has_several_forms_and_reset_brings_the_history_back(self):
        for form, budget in (("32000", 32000), ("32k", 32000), ("32.5k", 32500), ("2k", 2000)):
            self.ok("session", "set", "conf", "s", f"--context-limit={form}")
            self.assertIn(f"of a budget of {budget} (", self.request("--explain"))
        self.assertRegex(self.ok("task", "s", "--content=Go", "--dry-run").stdout, r"\b2,?000\b")
        self.assertEqual(self.provider.requests, [])
        self.assert_refused("INVALID_CONFIG", "session", "set", "conf", "s", "--context-limit=32q")

        self.assertIn("GIST", text_of(self.ask("task", "s", "--content=Go").taken[0]))
        whole = self.ask("task", "s", "--content=Again", "--context-limit=reset").taken[0].conversation

        self.assertEqual((len(whole.prompts), "recall" in whole.tools), (42, False))

    def test_a_damaged_view_is_ignored(self):
        self.ask("session", "compact", "s")
        path = self.session.path / "compaction.json"
        saved = json.loads(path.read_text())
        for damage in ("{", "[]", json.dumps({**saved, "marks": {**saved["marks"], "pinned": "x"}})):
            path.write_text(damage)
            self.assertIn("hidden: nothing", self.request("--explain"))

    def test_older_results_become_stubs_before_anything_is_summarised(self):
        steps = ([[call_evt(f"c{at}")], [result_evt(f"c{at}", FILLER * 40)]] for at in range(9))
        ctx = make_ctx([user_evt("Read")], *(message for step in steps for message in step))
        self.home.add_session("t", ctx, {"context_limit": 7000})

        results = [each["content"] for each in json.loads(self.request(name="t"))["messages"][3::2]]

        self.assertEqual((results[0], results[-1]), ("[hidden: evt 3, 1880 chars; use recall]", FILLER * 40))
