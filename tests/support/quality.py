"""Models that get some tickets wrong, and the base class of the tests of scores, redos, votes and cascades."""

import json
import math
import signal
from collections import Counter

from .in_process import InProcessCase
from .mapping import PROMPT, WITH_LABELS, MapCase, label_of, labeller, numbers_in
from .steps import say, stall


def labelled(label, confidence=None):
    """A reply whose punctuation is unlikely, as under a grammar."""
    parts = ('{"', "label", '": "', label, '"}')
    odds = (-3, -1, -2, math.log(confidence), -7) if confidence else ()
    return say(json.dumps({"label": label}), tokens=tuple(zip(parts, odds, strict=False)))


def rewritten(prompt):
    return say(json.dumps({"prompt": prompt}))


def wrong_where(is_wrong):
    """A model that gives the next label, and is unsure, on those tickets."""

    def model(request):
        (number,) = numbers_in(request)
        return labelled(label_of(number + 1), 0.4) if is_wrong(number) else labelled(label_of(number), 0.9)

    return model


def with_gold(numbers):
    return "id,text,gold\n" + "".join(f"{number},Ticket {number},{label_of(number)}\n" for number in numbers)


class QualityCase(MapCase):
    """The profiles are `mock`, `big` and `cheap`. `models` has what each one's model does."""

    in_process = InProcessCase.in_process

    def setUp(self):
        super().setUp()
        self.add_profile("mock", price_input=1000, price_output=0)
        self.add_profile("big", model="big-model", price_input=2000, price_output=0)
        self.add_profile("cheap", model="cheap-model", price_input=100, price_output=0)
        self.models = {"mock": labeller, "big": labeller, "cheap": labeller}
        self.provider.default = lambda request: self.models[request.json["model"].partition("-")[0]]

    def words(self, numbers, *flags, prompt=PROMPT, path="tickets.csv"):
        self.write(f"cwd/{path}", with_gold(numbers))
        return "map", path, prompt, WITH_LABELS, *flags

    def summary(self, numbers, *flags, status=0, **options):
        """Runs a map into out.jsonl, and returns its document."""
        result = self.batchcode(*self.words(numbers, "--out=out.jsonl", "--json", *flags, **options))
        self.assertEqual(result.returncode, status, result)
        return result.json

    def column(self, name, table="out.jsonl"):
        return [row[name] for row in self.table(table)]

    def requests_by_model(self):
        """Counts the requests since the last call."""
        counts = Counter(request.json["model"].partition("-")[0] for request in self.provider.requests)
        self.provider.requests.clear()
        return dict(counts)

    def stop_after(self, count, *words, how=signal.SIGKILL):
        """Stops a command once so many requests have been answered and the next has come."""
        gate, usual, seen = self.provider.gate(opens_at=1), self.provider.default, []
        self.provider.default = lambda request: (
            seen.append(1) or (usual if len(seen) <= count else gate.hold(stall()))
        )
        running = self.start(*words, "--parallel=1")
        gate.wait_for()
        result, self.provider.default = running.signal(how), usual
        self.provider.requests.pop()
        return result

    def assert_all_refused(self, cases):
        """`cases` has the words of each command, with a part of its message."""
        before = self.home.files()
        for words, part in cases:
            with self.subTest(words):
                result = self.in_process(*words)
                self.assertEqual((result.returncode, result.stdout), (2, ""), result)
                self.assertIn(part, result.stderr)
        self.assertEqual((self.home.files(), self.provider.requests), (before, []))
