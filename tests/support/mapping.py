"""A model that labels tickets, and the base class of the tests of `map`."""

import csv
import io
import json
import re

from .case import CliTestCase
from .steps import say

LABELS = ("bug", "request", "other")
PROMPT = "Classify: {text}"
WITH_LABELS = "--labels=" + ",".join(LABELS)


def label_of(number):
    return LABELS[int(number) % 3]


def tickets(numbers):
    return "id,text\n" + "".join(f"{number},Ticket {number}\n" for number in numbers)


def packed_rows(request):
    """The rows of a pack, or none for a row that is asked alone."""
    _, _, lines = request.conversation.prompts[0].partition("\nRows:\n")
    return [json.loads(line) for line in lines.splitlines()]


def numbers_in(request):
    return [int(number) for number in re.findall(r"Ticket (\d+)", request.conversation.prompts[0])]


def labeller(request):
    """Labels a ticket by its number, alone or in a pack. Where no JSON is wanted, it echoes the prompt."""
    conversation = request.conversation
    if not (conversation.output or "JSON" in conversation.system):
        return say(f"echo: {conversation.prompt}")
    answers = [{"label": label_of(number)} for number in numbers_in(request)]
    if not (rows := packed_rows(request)):
        return say(json.dumps(answers[0]))
    entries = [{"id": row["id"], "answer": answer} for row, answer in zip(rows, answers, strict=True)]
    return say(json.dumps({"answers": entries[::-1]}))


def rows_in(text, delimiter=","):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"), newline=""), delimiter=delimiter))


class MapCase(CliTestCase):
    def setUp(self):
        super().setUp()
        self.provider.default = labeller

    def words(self, numbers, *flags, prompt=PROMPT, path="tickets.csv"):
        self.write(f"cwd/{path}", tickets(numbers))
        return "map", path, prompt, WITH_LABELS, *flags

    def label(self, numbers, *flags, **options):
        """Labels these tickets, and checks the table on stdout."""
        result = self.ok(*self.words(numbers, *flags, **options))
        self.assert_labelled(rows_in(result.stdout), numbers)
        return result

    def assert_labelled(self, rows, numbers):
        found = [(int(row["id"]), row["status"], row["label"]) for row in rows]
        self.assertEqual(found, [(number, "completed", label_of(number)) for number in numbers])

    def table(self, name):
        text = (self.cwd / name).read_text(encoding="utf-8")
        return list(map(json.loads, text.splitlines())) if name.endswith(".jsonl") else rows_in(text)

    def asked(self):
        """The tickets that have been asked about since the last call, in order of their numbers."""
        numbers = sorted(number for request in self.provider.requests for number in numbers_in(request))
        self.provider.requests.clear()
        return numbers

    def record_file(self, pattern):
        (path,) = self.home.path.glob(f"state/batches/*/{pattern}")
        return path
