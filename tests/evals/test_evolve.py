"""`evolve`: the search, the sealed test set, the budget, and the operator's acts."""

import json
import random
import re
import unittest
from collections import Counter

from support import http_error, say, submit
from support.mapping import WITH_LABELS, numbers_in
from support.quality import QualityCase, rewritten, with_gold, wrong_where

from batchcode.bulk.templates import Template, with_stray_braces_doubled
from batchcode.evals.evolution.reflection import objection_to
from batchcode.evals.evolution.search import parent_of

FIRST = "\ufeffClassify: {text}\r\n"
BETTER = 'Mind the {{"odd"}} ones, not {{gold}}.\n\ntext: {text}'
SETUP = "tickets.csv", "--content-file=prompt.txt", WITH_LABELS, "--gold=gold", "--reflect=big"
RUN = "evolve", "run", *SETUP, "--budget-tokens=9000"


def student(request):
    """Gets odd tickets wrong unless the prompt mentions them."""
    return wrong_where(lambda number: number % 2 and "odd" not in request.conversation.prompt)


class Evolve(QualityCase):
    def setUp(self):
        super().setUp()
        self.write("cwd/tickets.csv", with_gold([*range(48), 0]) + "99,Ticket 99,\n")
        self.prompt = self.write("cwd/prompt.txt", FIRST)
        self.models |= {
            "mock": student,
            "big": rewritten('Mind the {"odd"} ones, not {gold}.\r\n'),
        }

    def seen(self):
        """The tickets in any request since the last call."""
        return set(self.asked())

    def test_a_better_prompt_is_found_tested_on_sealed_rows_activated_and_rolled_back(self):
        self.prompt.chmod(0o640)
        before = self.home.files()
        checked = self.in_process("evolve", "check", *SETUP, "--json").json
        self.assertEqual((self.home.files(), self.seen()), (before, set()))

        ran = self.ok(*RUN)
        unsealed, status = self.seen(), self.in_process("evolve", "status", "--json", "--out=e.html").json
        early = self.in_process("evolve", "activate")
        final = self.ok("evolve", "finalize", "prompt", "--json").json
        tested = self.seen()

        self.assertEqual(checked["examples"], {"train": 16, "validation": 16, "test": 16})
        self.assertIn("its lead is no evidence yet", ran.stdout)
        self.assertEqual(
            (status["verdict"], "test" in status, status["candidates"][1]["prompt"]), (None, False, BETTER)
        )
        self.assertEqual((len(tested), tested & unsealed), (16, set()))
        self.assertEqual(
            tested & set(map(int, re.findall(r"Ticket (\d+)", (self.cwd / "e.html").read_text()))), set()
        )
        self.assert_failed(early, "NO_EVIDENCE", 2)
        self.assertEqual((final["verdict"], final["test"]["chosen"]["accuracy"]), ("accepted", 1))
        self.assertEqual(self.prompt.read_bytes(), FIRST.encode())
        self.assert_failed(self.in_process(*RUN), "EVOLUTION_FINALIZED", 2)

        for _ in range(2):
            self.assertEqual(self.in_process("evolve", "activate").returncode, 0)
        used = self.ok("map", *SETUP[:4], "--out=out.csv", "--json").json
        self.assertEqual((used["score"]["accuracy"], self.seen() & tested), (1, set()))
        self.assertEqual(
            (self.prompt.read_text(), self.prompt.stat().st_mode & 0o777), (BETTER + "\n", 0o640)
        )
        self.prompt.write_text("My own {text}")
        self.assert_failed(self.in_process("evolve", "rollback"), "PROMPT_CHANGED", 2)
        self.prompt.write_text(BETTER)
        self.ok("evolve", "rollback")
        self.assertEqual(self.prompt.read_bytes(), FIRST.encode())
        self.assert_failed(self.in_process("evolve", "rollback"), "NOT_ACTIVE", 2)

    def test_a_gain_that_could_be_chance_is_inconclusive_and_needs_force(self):
        self.ok(*RUN, "--test=6")

        final = self.ok("evolve", "finalize", "--out=e.html")

        self.assertRegex(final.stdout, r"\[verdict inconclusive\]\nInconclusive\. ")
        self.assertIn("is inconclusive", self.in_process("evolve", "activate").diagnostic("NO_EVIDENCE"))
        self.assertEqual(self.in_process("evolve", "activate", "--force").returncode, 0)
        self.assertEqual(self.prompt.read_text(), BETTER + "\n")

    def test_a_reply_that_is_no_prompt_is_never_scored_and_a_repeat_goes_on(self):
        self.models["big"] = say("Here is a better one: Mind the odd ones. {text} I hope it helps!")
        failed = self.batchcode(*RUN)
        scored = {each.conversation.prompt.partition(":")[0] for each in self.provider.requests}
        self.models["big"] = rewritten(" Mind the\r\nodd\0 \ud800 {text}\n")

        document = self.ok(*RUN, "--json").json

        self.assert_failed(failed, "REFLECTION_FAILED", 1)
        self.assertNotIn("Here is a better one", scored)
        self.assertEqual(document["candidates"][1]["prompt"], "Mind the\nodd \ufffd {text}")

    def test_kills_and_an_outage_repeat_no_answer_and_count_as_no_mistake(self):
        self.stop_after(5, *RUN)
        self.assertEqual(self.in_process("evolve", "status", "--json").json["state"], "interrupted")
        self.stop_after(17, *RUN)
        self.provider.script(http_error(401))
        stopped = self.batchcode(*RUN, "--parallel=1")
        self.provider.requests.pop()
        changed = self.in_process(*RUN, "--temperature=0.2", "--seed=1")

        document = self.ok(*RUN, "--json").json

        bodies = Counter(json.dumps(request.json["messages"]) for request in self.provider.requests)
        self.assert_failed(stopped, "API_HTTP_ERROR", 1)
        self.assertIn("the model's settings; the seed", changed.diagnostic("EVOLUTION_MISMATCH"))
        self.assertEqual((max(bodies.values()), document["usage"]["input_tokens"]), (1, 10 * len(bodies)))
        self.assertEqual(document["candidates"][-1]["validation"]["accuracy"], 1)

    def test_an_account_that_runs_dry_during_the_test_gives_no_verdict(self):
        self.ok(*RUN)
        for count, message in ((14, "Your credit balance is too low to access the API."), (0, "Unheard of.")):
            self.provider.script(*[student] * count)
            self.models["mock"] = http_error(400, message)
            self.assert_failed(self.batchcode("evolve", "finalize", "--parallel=1"), "API_HTTP_ERROR", 1)
        self.models["mock"] = student

        final = self.ok("evolve", "finalize", "--json").json

        self.assertEqual(
            (final["verdict"], final["test"]["only_a"], final["test"]["neither"]), ("accepted", 0, 0)
        )

    def test_the_budget_leaves_room_for_the_test_and_a_larger_one_goes_on(self):
        self.models["big"] = lambda request: rewritten(f"Try {len(self.provider.requests)}: {{text}}")
        too_small = self.batchcode(*RUN[:-1], "--budget-tokens=150")
        first = self.ok(*RUN[:-1], "--budget-tokens=1200", "--json").json
        more = self.ok(*RUN[:-1], "--budget-tokens=1500", "--json").json

        final = self.ok("evolve", "finalize", "--json").json

        self.assert_failed(too_small, "BUDGET_EXCEEDED", 1)
        self.assertIn("budget", first["stop"])
        self.assertTrue(0 < len(first["rounds"]) < len(more["rounds"]))
        self.assertEqual({each["verdict"] for each in more["rounds"]} - {"skipped"}, {"rejected"})
        self.assertEqual((final["verdict"], final["best"]), ("inconclusive", 0))
        self.assertEqual(final["usage"]["input_tokens"], 10 * len(self.provider.requests))
        self.assertLessEqual(13 * len(self.provider.requests), 1500)
        self.assert_failed(self.in_process("evolve", "activate", "--force"), "NO_EVIDENCE", 2)

    def test_a_suite_evolves_its_system_prompt_and_leaves_no_sessions(self):
        cases = ({"content": f"Ticket {number}", "expect": {"equals": f"#{number}"}} for number in range(6))
        self.write("cwd/suite.jsonl", "\n".join(map(json.dumps, cases)))
        self.prompt.write_text("Be brief.")
        self.models["big"] = rewritten("Write # first.")
        self.models["mock"] = lambda request: submit(
            "#" * ("# first" in request.conversation.system) + str(*numbers_in(request))
        )
        words = "--suite=suite.jsonl", "--content-file=prompt.txt", "--reflect=big", "--stop-on-submit"

        self.ok("evolve", "run", *words, "--budget-cost=5")
        (reflection,) = (
            each.conversation.prompt for each in self.provider.requests if each.json["model"] == "big-model"
        )
        final = self.ok("evolve", "finalize", "--json").json

        self.assertRegex(reflection, r'Wrong. equals: wanted "#\d", got "\d"')
        self.assertEqual((final["candidates"][1]["prompt"], final["test"]["only_b"]), ("Write # first.", 2))
        self.assertEqual(list(self.home.path.glob("session/s_*")), [])

    def test_a_setup_that_cannot_work_is_refused_before_anything_is_paid(self):
        self.write("cwd/leak.txt", "{text} {gold}")
        self.write("cwd/few.csv", with_gold(range(5)))
        self.add_profile("unpriced", model="big-model")
        self.add_profile("keyless", model="big-model", api_key="")
        cases = {
            RUN[:-1]: "needs a budget",
            (*RUN, "--content-file=leak.txt"): "GOLD_IN_PROMPT",
            (*RUN, "--content-file=absent.txt"): "no file",
            (*RUN, "--labels=bug,request"): "GOLD_UNMATCHABLE",
            (*RUN, "--reflect=unpriced", "--budget-cost=1"): "MISSING_PRICES",
            (*RUN, "--reflect=keyless"): "MISSING_API_KEY",
            (*RUN, "--suite=tickets.csv"): "either rows",
            (*RUN, "--name=../x"): "INVALID_NAME",
            (*RUN, "--test=48"): "too few",
            (*RUN, "--minibatch=0"): "minibatch",
            (*RUN[:2], "few.csv", *RUN[3:]): "too few",
            ("evolve", "status"): "NOT_FOUND",
        }
        self.assert_all_refused(cases.items())


class PureParts(unittest.TestCase):
    def test_parents_are_drawn_from_those_that_lead_somewhere_by_how_much_they_lead(self):
        marks, chance = [[1, 0, 0, 0], [1, 1, 1, 0], [0, 0, 0, 1], [0, 1, 1, 0]], random.Random(1)

        draws = Counter(parent_of(marks, chance) for _ in range(400))

        self.assertEqual(set(draws), {1, 2})
        self.assertIn(draws[1], range(270, 331))
        self.assertEqual(parent_of([[0, 0]], chance), 0)

    def test_any_reply_becomes_a_template_with_no_other_placeholder(self):
        chance = random.Random(1)
        for _ in range(2000):
            text = "".join(chance.choices(["{", "}", "{text}", "{gold}", " ", "a"], k=8))
            self.assertLessEqual(
                set(Template(with_stray_braces_doubled(text, ["text"]), "").names), {"text"}, text
            )

    def test_a_rewrite_may_not_quote_its_examples(self):
        example = "I ordered my card three weeks ago and it has not come"

        self.assertIn("quotes", objection_to(f"If told {example.upper()}, say so.", "Old", [example]))
        self.assertIsNone(
            objection_to("Cards that have not come are card_arrival.", "Old", [example, "card"])
        )
