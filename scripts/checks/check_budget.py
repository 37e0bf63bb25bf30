#!/usr/bin/env python3
"""Holds budgets in tokens and in money against replies whose length varies a hundredfold, 64 tasks at a time.

The loopback server keeps its own bill. It must equal ours and exceed the budget by one reply at most, no cut reply
may be an answer, and a resume must complete the rest without asking for a completed task again. A budget of a tenth
more than the tasks need must complete them all.

    python3 scripts/checks/check_budget.py --seeds 3
"""

import argparse
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

from support import MODEL_KEY, REPO, Home, Provider, Usage, anthropic, chat, responses, say

TASKS, WIDTH, SHORTEST, LONGEST = 400, 64, 200, 20_000
INPUT = 500  # about, in each request
PRICE_INPUT, PRICE_OUTPUT = 1, 5
TOKENS_PER_SECOND = 100_000
CAP_KEYS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
ORDERS = {
    "mixed": lambda chance, _: round(SHORTEST * (LONGEST / SHORTEST) ** chance.random()),
    "short first": lambda _, number: SHORTEST if number < TASKS // 2 else LONGEST,
}


class Model(Provider):
    """Writes each task's length, or as much as the request's cap allows."""

    def __init__(self, lengths):
        super().__init__()
        self.lengths, self.bill, self.cut, self.default = lengths, [], [], self.write

    def write(self, request):
        wanted = self.lengths[int(request.conversation.prompt)]
        length = min(wanted, *filter(None, map(request.json.get, CAP_KEYS)), wanted)
        time.sleep(length / TOKENS_PER_SECOND)
        self.bill.append(usage := Usage(len(request.body) // 4, 0, length))
        if length == wanted:
            return say("whole", usage=usage)
        self.cut.append(usage)
        return say("cut", finish="length", usage=usage)


def tokens(usages):
    return sum(each.input + each.output for each in usages)


def cost(usages):
    return sum(each.input * PRICE_INPUT + each.output * PRICE_OUTPUT for each in usages) / 1e6


def batchcode(folder, *words, stdin=""):
    options = {"env": {**os.environ, "BATCHCODE_HOME": folder}, "cwd": REPO, "text": True, "input": stdin}
    command = [sys.executable, "-m", "batchcode", *words, "--json", f"--parallel={WIDTH}"]
    return json.loads(subprocess.run(command, capture_output=True, check=False, **options).stdout)


def trial(lengths, wire, measure, share):
    """Returns whether a budget of this share of the need held, and a line of figures."""
    model, longest = Model(lengths), measure([Usage(INPUT, 0, LONGEST)])
    budget = share * measure([Usage(INPUT, 0, length) for length in lengths])
    prices = {"price_input": PRICE_INPUT, "price_cache_write": PRICE_INPUT, "price_output": PRICE_OUTPUT}
    with tempfile.TemporaryDirectory() as folder:
        home, flag = Home(Path(folder)), f"--budget-{measure.__name__}"
        home.write_profile("mock", {"url": model.url_for(wire), "model": "m", "api_key": MODEL_KEY, **prices})
        home.update_profile("mock", provider="anthropic" if wire is anthropic else "auto")
        home.select("mock", None)
        tasks = json.dumps([{"content": str(number)} for number in range(TASKS)])
        first = batchcode(folder, "task", "--tasks-stdin", f"{flag}={budget}", stdin=tasks)
        spent, wasted = measure(model.bill), measure(model.cut)
        asked, widest = len(model.requests), model.most_in_flight
        resumed = batchcode(folder, "batch", "resume", "last", f"{flag}={budget * 100}")
    model.stop()
    done, usage = {str(task["index"]) for task in first["tasks"] if task["answer"]}, first["usage"]
    ours = usage["cost"] if measure is cost else usage["input_tokens"] + usage["output_tokens"]
    ends = {(task["answer"], task["error"] and task["error"]["code"]) for task in first["tasks"]}
    holds = (
        spent <= budget + longest
        and (len(done) == TASKS if share > 1 else spent > 0.9 * budget)
        and abs(ours - spent) < 1e-6
        and ends <= {("whole", None), (None, "BUDGET_EXCEEDED")}
        and resumed["counts"] == {"completed": TASKS}
        and not done & {request.conversation.prompt for request in model.requests[asked:]}
    )
    shares = f"{spent / budget:.1%} of the budget, {wasted / budget:.1%} on cut replies"
    return holds, f"{shares}, {len(done)} completed, {widest} at once"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=3, help="each takes the next protocol")
    wires, verdicts = itertools.cycle((chat, anthropic, responses)), []
    for seed, wire in zip(range(parser.parse_args().seeds), wires, strict=False):
        for order, measure, share in itertools.product(ORDERS, (tokens, cost), (0.5, 1.1)):
            chance = random.Random(seed)
            holds, figures = trial([ORDERS[order](chance, at) for at in range(TASKS)], wire, measure, share)
            verdicts.append(holds)
            label = f"{wire.PATH}, {order}, {share} of the {measure.__name__}"
            print(f"{'ok' if holds else 'FAILED'}: {label}: {figures}", flush=True)
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
