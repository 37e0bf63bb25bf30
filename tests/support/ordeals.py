"""Whole batches under real trouble: SIGKILL at random moments, and a disk that fills."""

import json
import random
import signal
import subprocess
import time
from typing import NamedTuple

from .faults import FaultCase
from .provider import echo


class Storm(NamedTuple):
    kills: int
    repeated: int  # requests, in all
    worst: int  # the most that one kill caused


class OrdealCase(FaultCase):
    requests_each = 2
    model = staticmethod(echo)

    def start_batch(self, count, parallel, *flags, **options):
        tasks = [{"name": f"t{number}", "content": f"q{number}"} for number in range(count)]
        words = ("task", "--tasks-stdin", "--json", "--batch=job", f"--parallel={parallel}", *flags)
        with self.write("tasks.json", json.dumps(tasks)).open() as stdin:
            return self.start(*words, stdin=stdin, **options)

    def assert_whole(self, finished, count):
        """Every task has its answer, one session and one user message."""
        self.assertEqual(finished.returncode, 0, finished)
        answers = {name: task["answer"] for name, task in finished.tasks.items()}
        self.assertEqual(answers, {f"t{number}": f"echo: q{number}" for number in range(count)})
        self.assertEqual(self.cli_ok("self-check").stderr, "")
        self.assertEqual(set(self.home.names), set(answers))
        self.assertEqual(len(list(self.home.path.glob("session/*"))), count)
        for number in range(count):
            self.assertEqual(self.home.session(f"t{number}").values("user_content"), [f"q{number}"])

    def storm(self, count, kills, parallel, seed):
        """A kill comes a random time after the start, or after a random number of further requests."""
        chance, provider, ends = random.Random(seed), self.provider, []
        allowed, needed = [0], self.requests_each * count

        def rationed(request):  # keeps work for the later kills, however fast the machine is
            with provider.changed:
                provider.changed.wait_for(lambda: len(self.paid()) <= allowed[0], 30)
            return self.model(request)

        def allow(requests):
            with provider.changed:
                allowed[0] = requests
                provider.changed.notify_all()

        provider.default = rationed
        for mark in sorted(chance.sample(range(1, needed - parallel), kills)):
            allow(mark + parallel // 2)
            running = self.start_batch(count, parallel, stdout=subprocess.DEVNULL)
            if chance.random() < 0.25:
                time.sleep(chance.uniform(0.05, 0.3))  # start-up, recovery and admission
            else:
                least = len(provider.requests) + 1
                provider.wait_until(
                    lambda least=least, mark=mark: (
                        len(provider.requests) >= least and len(self.paid()) >= mark
                    ),
                    "the moment of a kill",
                )
                time.sleep(chance.choice((0, chance.uniform(0, 0.01), chance.uniform(0.09, 0.13))))
            self.assertEqual(running.kill().returncode, -signal.SIGKILL)
            allow(needed)
            provider.wait_until_idle()
            ends.append(len(provider.requests))
        self.assert_whole(self.start_batch(count, parallel).finish(), count)
        steps = [(each.conversation.prompt, each.conversation.step) for each in provider.requests]
        last = {step: position for position, step in enumerate(steps)}
        wasted = [
            sum(last[steps[position]] > position for position in range(start, end))
            for start, end in zip([0, *ends], [*ends, len(steps)], strict=True)
        ]
        self.assertEqual((len(last), wasted[-1]), (needed, 0))
        self.assertLessEqual(max(wasted), parallel, wasted)
        return Storm(kills, sum(wasted), max(wasted))

    def assert_survives_full_disk(self, full, make_room, count, parallel):
        """`full` is the batch's run on the full disk. Returns how many requests its resume repeats."""
        self.assertNotEqual(full.returncode, 0, full)
        self.assertRegex(full.stderr, r"critical/\w+: .*No space left on device")
        self.assertNotIn("INTERNAL_ERROR", full.stderr)
        for prompt, _ in self.paid():
            self.assertEqual(full.tasks["t" + prompt[1:]]["answer"], f"echo: {prompt}")
        make_room()
        asked = len(self.provider.requests)
        self.assert_whole(self.start_batch(count, parallel).finish(), count)
        again = {"t" + each.conversation.prompt[1:] for each in self.provider.requests[asked:]}
        self.assertEqual(
            [name for name in again if full.tasks.get(name, {}).get("status") == "completed"], []
        )
        repeated = len(self.provider.requests) - 2 * count
        self.assertLessEqual(repeated, parallel)
        return repeated
