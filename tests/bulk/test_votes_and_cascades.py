"""Several answers to a row: the majority of its votes, or a cheap model's where that can be trusted."""

import itertools
import json
import statistics
import unittest
from collections import Counter

from support import http_error, responses, say
from support.cascades import MODELS, good, simulate, useless
from support.mapping import label_of, labeller, numbers_in
from support.quality import QualityCase, labelled, wrong_where

from batchcode.providers.logprobs import confidence_in
from batchcode.tasks.votes import winner

CASCADE = "--cheap=cheap", "--agree=0.8", "--batch=b"


class Votes(QualityCase):
    def test_voting_stops_once_it_is_decided_and_no_vote_is_paid_for_twice(self):
        self.provider.script_for("Ticket 1", *map(labelled, ("bug", "other", "other")))
        self.provider.script_for("Ticket 2", *map(labelled, ("request", "bug", "other")))
        self.summary(range(3))

        document = self.summary(range(3), "--votes=3", "--fields=+tokens")

        self.assertEqual(self.asked(), [0, 0, 1, 1, 1, 2, 2, 2])
        found = [(row["label"], row["agreement"], row["tokens"]) for row in self.table("out.jsonl")]
        self.assertEqual(found, [("bug", 1, 26), ("other", 0.667, 39), ("request", 0.333, 39)])
        self.assertEqual(document["usage"]["input_tokens"], 50)
        self.summary(range(3), "--votes=3", "--batch=copy")
        self.assertEqual(self.asked(), [])
        self.summary(range(1), "--votes=5", "--pack=2")
        self.assertEqual(self.asked(), [0])

    def test_a_kill_and_a_failed_vote_lose_no_other_vote(self):
        words = self.words(range(4), "--votes=3", "--batch=b", "--out=out.jsonl", "--temperature=0")
        self.stop_after(5, *words)
        killed = self.in_process("batch", "show", "b", "--json").json
        self.provider.script_for("Ticket 3", http_error(400))

        failed = self.batchcode("batch", "resume", "b")
        self.ok(*words)

        self.assertEqual(
            (killed["counts"], killed["usage"]["input_tokens"]), ({"completed": 1, "interrupted": 3}, 50)
        )
        self.assert_failed(failed, "API_HTTP_ERROR", 1)
        self.assertIn("VOTES_ALIKE", failed.codes("warning"))
        self.assertEqual(self.asked(), [0, 0, 1, 1, 2, 2, 3, 3, 3])

    def test_a_budget_that_runs_out_has_bought_whole_answers(self):
        document = self.summary(range(60), "--votes=3", "--budget-tokens=600", status=1)

        self.assertLessEqual(document["usage"]["input_tokens"] + document["usage"]["output_tokens"], 600)
        self.assertGreaterEqual(document["counts"]["completed"], 16)


class Cascades(QualityCase):
    def test_the_cheap_model_answers_where_it_is_sure_and_a_kill_repeats_nothing(self):
        self.models["cheap"] = wrong_where(lambda number: number % 4 == 0)
        words = self.words(range(150), *CASCADE, "--out=out.jsonl", "--gold=gold")
        self.stop_after(40, *words)

        ran = self.ok("batch", "resume", "b")
        requests = Counter((each.json["model"], *numbers_in(each)) for each in self.provider.requests)
        logprobs = {each.json["model"]: each.json.get("logprobs") for each in self.provider.requests}
        asked, document = self.requests_by_model(), self.ok(*words, "--json").json

        cascade, models = document["cascade"], Counter(self.column("model"))
        self.assertEqual((max(requests.values()), self.requests_by_model()), (1, {}))
        self.assertEqual(logprobs, {"cheap-model": True, "mock-model": None})
        self.assertEqual(
            (cascade["ranked_by"], cascade["bound"], cascade["main"]["rows"]),
            ("logprobs", 0.8, asked["mock"]),
        )
        self.assertEqual((cascade["cheap"]["rows"], asked["cheap"]), (models["cheap-model"], 150))
        self.assertGreater(models["cheap-model"], 60)
        self.assertGreater(document["score"]["accuracy"], 0.95)
        self.assertAlmostEqual(cascade["saved"], 150 * 0.01 - document["usage"]["cost"])
        self.assertRegex(
            ran.stdout, r"cheap model answered \d+ rows(?s:.*)at least 80.0% of all rows(?s:.*)saved=0\.\d"
        )
        self.assertEqual(self.in_process("batch", "show", "b", "--json").json["cascade"], cascade)

    def test_a_model_that_earns_no_trust_is_asked_for_the_sample_alone(self):
        self.models["cheap"] = labelled("bug", 0.99)

        cascade = self.summary(range(80), *CASCADE, "--model=mock-large")["cascade"]

        self.assertEqual(self.requests_by_model(), {"mock": 80, "cheap": cascade["sampled"]})
        self.assertEqual((cascade["cheap"]["rows"], cascade["bound"]), (0, 1))
        self.assertLess(cascade["saved"], 0)
        self.assertEqual(self.column("label"), list(map(label_of, range(80))))
        self.summary(range(80), "--modelconf=cheap")
        again = self.summary(range(80), *CASCADE[:2], "--model=mock-other")["cascade"]
        self.assertEqual(again["saved"], cascade["saved"])
        self.requests_by_model()
        self.assertEqual(self.summary(range(90, 95), *CASCADE)["cascade"]["sampled"], 0)
        self.assertEqual(self.requests_by_model(), {"mock": 5})

    def test_a_server_that_refuses_logprobs_is_ranked_by_votes(self):
        usual = wrong_where(lambda _: False)
        refusal = http_error(403, "You are not allowed to request logprobs from this model")
        self.models["cheap"] = lambda request: refusal if "logprobs" in request.json else usual

        cascade = self.summary(range(60), *CASCADE, "--votes=3", "--parallel=1")["cascade"]

        self.assertEqual((cascade["ranked_by"], cascade["main"]["rows"]), ("votes", cascade["sampled"]))
        self.assertEqual(self.requests_by_model(), {"mock": cascade["sampled"], "cheap": 121})

    def test_only_a_calibration_on_reused_answers_warns_that_they_lack_a_confidence(self):
        self.summary(range(60, 120), "--modelconf=cheap")
        tables = range(60), range(60), range(60, 120), range(60, 120)

        runs = [self.ok(*self.words(rows, *CASCADE[:2], f"--batch=b{rows[0]}")) for rows in tables]

        self.assertEqual([run.codes("warning") for run in runs], [[], [], ["NO_CONFIDENCE"], []])

    def test_a_broken_cheap_model_or_a_spent_budget_stops_the_run_and_a_resume_goes_on(self):
        self.models["cheap"] = http_error(400, "No such model.")
        broken = self.batchcode(*self.words(range(80), *CASCADE, "--out=out.jsonl"))
        self.assertNotIn("mock", self.requests_by_model())
        self.models["cheap"] = wrong_where(lambda _: False)

        spent = self.batchcode("batch", "resume", "b", "--budget-cost=0.2", "--json")
        document = self.ok("batch", "resume", "b", "--budget-cost=5", "--json").json

        self.assertIn("The cheap model failed", broken.diagnostic("API_HTTP_ERROR"))
        self.assert_failed(spent, "BUDGET_EXCEEDED", 1)
        self.assertLessEqual(spent.json["usage"]["cost"], 0.2)
        self.assertEqual(self.requests_by_model(), {"mock": document["cascade"]["sampled"], "cheap": 80})

    def test_the_bound_covers_only_what_was_calibrated_and_a_resume_keeps_finished_rows(self):
        self.models["cheap"] = lambda request: say("junk") if numbers_in(request) == [7] else labeller
        self.summary(range(100), "--modelconf=cheap", status=1)
        limited = self.summary(range(100), *CASCADE, "--limit=60", "--fail-fast")
        self.summary(range(100), *CASCADE[:2], "--batch=c")
        self.requests_by_model()

        resumed = self.ok("batch", "resume", "c", "--temperature=0.2")
        self.assertEqual((resumed.codes("warning"), self.requests_by_model()), (["SETTINGS_CHANGED"], {}))
        redone = self.ok("batch", "redo", "c", "--where=id<50", "--modelconf=big", "--json").json

        self.assertEqual(
            (limited["counts"], limited["cascade"]["bound"]), ({"completed": 60, "pending": 40}, 0.8)
        )
        self.assertEqual(limited["cascade"]["cheap"]["rows"] + limited["cascade"]["main"]["rows"], 60)
        self.assertEqual(redone["cascade"]["bound"], 0.3)

    def test_confidence_is_read_from_each_protocol_that_has_it(self):
        self.models["mock"] = labelled("bug", 0.25)
        ways = ("--stream=false",), (f"--url={self.provider.url_for(responses)}",)

        for number, flags in enumerate(ways):
            self.summary([number], "--logprobs", "--fields=confidence", *flags)
            self.assertAlmostEqual(self.column("confidence")[0], 0.25)
        self.summary([5])
        self.assertIn("1 answers", self.ok(*self.words([5, 6], "--logprobs")).diagnostic("NO_CONFIDENCE"))


class PureParts(unittest.TestCase):
    def test_a_winner_is_named_as_soon_as_no_further_votes_could_draw_level(self):
        for most in range(1, 6):
            for count in range(1, most + 1):
                for votes in itertools.product("abc", repeat=count):
                    ends = ((*votes, *rest) for rest in itertools.product("abcd", repeat=most - count))
                    possible = {
                        each
                        for end in ends
                        for each in statistics.multimode(end)[: 1 if count == most else None]
                    }
                    place = winner(votes, most)
                    self.assertEqual(
                        None if place is None else {votes[place]}, possible if len(possible) == 1 else None
                    )

    def test_only_the_values_of_the_reply_count_towards_its_confidence(self):
        tokens = [
            ("Hm {", -9),
            ('{"a', -9),
            ('":', -9),
            ("1", -1),
            (',"b":"', -9),
            ("x", -1),
            ('y"}', -1),
            ("", -9),
        ]
        entries = [{"token": token, "logprob": value} for token, value in tokens]

        self.assertAlmostEqual(confidence_in(entries, '{"a":1,"b":"xy"}'), 2.718281828**-3)
        self.assertEqual(confidence_in([{"token": "Yes", "logprob": 0}], "Yes"), 1)
        self.assertIsNone(confidence_in(json.loads('[null, {"token": 1, "logprob": "x"}]'), "Yes"))

    def test_simulated_cascades_keep_their_promise(self):
        """scripts/checks/check_cascade.py has the full simulation."""
        runs = {model: [simulate(model, seed, 600) for seed in range(10)] for model in MODELS}

        self.assertLessEqual(sum(run.agreement < 0.95 for own in runs.values() for run in own), 3)
        self.assertEqual({run.to_main for run in runs[useless]}, {600})
        self.assertLess(max(simulate(good, seed).to_main for seed in range(10)), 700)
