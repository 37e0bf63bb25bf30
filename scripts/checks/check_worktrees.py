#!/usr/bin/env python3
"""Measures the time and the disk that 20 worktrees of a 20,000-file repository take, beside `git worktree add`.

Ours is the whole command, in which each agent changes one file and returns its patch. Both make 8 at a time.
"""

import random
import shutil
import statistics
import subprocess
import sys
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

from support import CliTestCase, call, calls, submit

FILES, WIDTH, ROUNDS = 20_000, 8, 3
NEAR = 1.5  # times git's figure


def model(request):
    is_first = not request.conversation.step
    return calls(call("write_file", path="p0/m0/f0.py", content="new\n")) if is_first else submit("done")


class Worktrees(CliTestCase):
    def git(self, *words):
        subprocess.run(["git", "-c", "gc.auto=0", *words], cwd=self.cwd, env=self.env, check=True)

    def measured(self, make, *folders):
        """Returns the seconds and the MiB, and removes the folders."""
        subprocess.run(["sync"], check=True)
        start = time.monotonic()
        make()
        subprocess.run(["sync"], check=True)
        seconds = time.monotonic() - start
        total = subprocess.check_output(["du", "-smc", *folders], text=True).split()[-2]
        for folder in folders:
            shutil.rmtree(folder)
        return seconds, int(total)

    def with_git(self):
        def add(number):
            self.git("worktree", "add", "--quiet", "--detach", f"../trees/{number}")

        (self.cwd / ".git/worktrees").mkdir()
        with ThreadPoolExecutor(WIDTH) as pool:
            list(pool.map(add, range(self.agents)))

    def with_batchcode(self):
        tasks = [f'--task={{"content":"Change {number}"}}' for number in range(self.agents)]
        running = self.start("task", *tasks, "--workdir=.", "--worktree", "--stop-on-submit")
        self.assertEqual(running.process.wait(), 0)
        self.assertEqual(running.finish().stdout.count(".patch"), self.agents)

    def make_repository(self):
        source = b"".join(
            path.read_bytes() for path in sorted(Path(unittest.__file__).parents[1].glob("*.py"))
        )
        chance = random.Random(1)
        for number in range(FILES):
            start, size = chance.randrange(len(source)), int(chance.expovariate(1 / 6000))
            self.write(
                f"cwd/p{number // 1000}/m{number // 20 % 50}/f{number % 20}.py", source[start : start + size]
            )
        self.git("init", "--quiet")
        self.git("add", ".")
        self.git("-c", "user.name=a", "-c", "user.email=a@b", "commit", "--quiet", "--message=first")
        self.git("gc", "--quiet")

    def ratios(self, agents):
        """Returns our time and our disk as multiples of git's."""
        self.make_repository()
        self.agents, self.provider.default, home = agents, model, self.home.path
        theirs, ours = [], []
        for _ in range(ROUNDS):
            theirs.append(self.measured(self.with_git, self.root / "trees", self.cwd / ".git/worktrees"))
            ours.append(self.measured(self.with_batchcode, home / "worktrees", home / "state/worktrees"))
        medians = [list(map(statistics.median, zip(*each, strict=True))) for each in (theirs, ours)]
        for name, (seconds, size), rounds in zip(("git", "batchcode"), medians, (theirs, ours), strict=True):
            print(
                f"{agents} by {name}: {seconds:.1f} s ({', '.join(f'{each:.1f}' for each, _ in rounds)}), {size} MiB"
            )
        return [own / gits for gits, own in zip(*medians, strict=True)]

    def test_twenty_are_near_gits(self):
        self.assertLess(max(self.ratios(20)), NEAR)

    def test_one_takes_less_than_twice_the_disk(self):
        self.assertLess(self.ratios(1)[1], 2)


if __name__ == "__main__":
    unittest.main()
