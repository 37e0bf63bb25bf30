#!/usr/bin/env python3
"""Runs the gateway at length against the Feishu mock: through kills, and for many turns. It needs Linux's /proc.

    python3 scripts/checks/check_gateway.py [Kills | EveryWrite | Flat | SilentTelegram]

SEED chooses the kills. With MODEL_URL and MODEL_NAME, `RealModel` passes one message to that local server.
"""

import itertools
import os
import random
import re
import shutil
import signal
import sys
import threading
import time
import unittest
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

from support import injector
from support.resident import ChatCase, ResidentCase
from support.steps import json_body, say, stall

CHATS = [f"oc_{number}" for number in range(50)]


def name_the_messages(request):
    """Names every message since the model's last reply, so that each must be in exactly one reply."""
    turns = request.conversation.turns
    last = max((at for at, turn in enumerate(turns) if turn.role == "assistant"), default=-1)
    return say(" ".join(re.search(r"m\d+$", turn.text)[0] for turn in turns[last + 1 :]))


class LongCase(ChatCase):
    def wait_until_all_is_sent(self):
        due, state = time.monotonic() + 300, self.home.path / "state"
        while (
            self.feishu.unacked
            or any(state.glob("gateway/inbox/*.json"))
            or any(state.glob("outbox/pending/*.json"))
        ):
            self.assertLess(time.monotonic(), due, "messages are left")
            time.sleep(0.1)


class Kills(LongCase):
    MESSAGES, KILLS = 1000, 30

    @staticmethod
    def answer(request):
        time.sleep(random.uniform(0, 0.3))  # the model's time, during which others steer and kills strike
        return name_the_messages(request)

    def write_messages(self, rng, numbers):
        for number in numbers:
            chat = self.chat_of[number] = rng.choice([*CHATS, *[self.chat_of.get(number - 1, CHATS[0])] * 15])
            self.ids.append(self.feishu.say(f"m{number}", chat, parts=rng.choice((1, 1, 3))))
            if rng.random() < 0.1:
                self.feishu.push(rng.choice(self.ids))
            time.sleep(rng.uniform(0, 0.1))

    def test_no_message_or_reply_is_lost_or_doubled(self):
        rng, self.chat_of, self.ids = random.Random(int(os.environ.get("SEED", 1))), {}, []
        self.provider.default, left = self.answer, Counter()
        for kill in range(self.KILLS):
            gateway = self.gateway(until="CHANNEL_LIVE")
            numbers = range(kill * self.MESSAGES // self.KILLS, (kill + 1) * self.MESSAGES // self.KILLS)
            (
                writer := threading.Thread(
                    target=self.write_messages, args=(random.Random(rng.random()), numbers)
                )
            ).start()
            time.sleep(rng.uniform(0.2, 1.8))
            gateway.kill()
            writer.join()
            left["messages"] += len(list(self.home.path.glob("state/gateway/inbox/*.json")))
            left["turns"] += len(list(self.home.path.glob("state/batches/*/plan.jsonl")))
            left.update(
                "sends" if each["in_doubt"] else "replies"
                for each in self.outbox()
                if each["state"] == "pending"
            )
        gateway = self.gateway()
        self.wait_until_all_is_sent()
        self.assertEqual(gateway.stop(), 0)

        for chat in CHATS:
            written = [f"m{number}" for number in range(self.MESSAGES) if self.chat_of[number] == chat]
            (name,) = (each for each in self.home.names if each.startswith(f"feishu-{chat}-"))
            self.assertEqual(self.home.session(name).values("user_content"), written, chat)
            self.assertEqual(
                self.feishu.texts(chat), self.home.session(name).values("assistant_content"), chat
            )
            self.assertEqual(" ".join(self.feishu.texts(chat)).split(), written, chat)
        self.assertEqual(list(self.home.path.glob("state/batches/*/plan.jsonl")), [])
        print(
            f"\n{self.MESSAGES} messages, {len(self.feishu.sent)} replies, {len(self.provider.requests)} requests."
        )
        print(f"Under way at the {self.KILLS} kills: {dict(left)}. Throttled sends: {self.feishu.throttled}.")


class EveryWrite(LongCase):
    """Kills a gateway or a tick at its first change to the disk, then at its second, and so on."""

    def killed_at(self, number, *words):
        code = f"""import os, runpy
saboteur = runpy.run_path({injector.__file__!r})["Saboteur"]
saboteur("kill", {number}, os.open(os.devnull, os.O_WRONLY)).install()
from batchcode.cli.main import run
run()"""
        return self.start(*words, command=(sys.executable, "-S", "-c", code))

    def sweep(self, is_killed_at):
        shutil.copytree(self.home.path, blank := self.root / "blank")
        for number in itertools.count(1):
            self.provider.requests.clear()
            self.feishu.sent.clear()
            if not is_killed_at(number):
                break
            shutil.rmtree(self.home.path)
            shutil.copytree(blank, self.home.path)
        print(f"\nKilled at each of {number - 1} changes to the disk.")

    def test_a_steered_turn_and_a_new_session(self):
        def is_killed_at(number):
            for text in ("m1", "m2", "/new", "m3"):
                self.feishu.say(text)
            process = (running := self.killed_at(number, "gateway")).process
            while process.poll() is None and "m3" not in self.feishu.texts():
                time.sleep(0.02)
            is_killed, gateway = running.signal(signal.SIGTERM).returncode != 0, self.gateway()
            self.wait_until_all_is_sent()
            gateway.stop()
            answers = " ".join(self.feishu.texts()).replace("The next message starts a new session.", "/new")
            self.assertEqual(answers, "m1 m2 /new m3", number)
            sessions = sorted(self.home.session(name).values("user_content") for name in self.home.names)
            self.assertEqual(sessions, [["m1", "m2"], ["m3"]], number)
            self.assertLessEqual(len(self.provider.requests), 4, number)
            return is_killed

        self.provider.default = name_the_messages
        self.sweep(is_killed_at)

    def test_a_tick(self):
        def is_killed_at(number):
            self.add_job("job", "--deliver=feishu:oc_1", "--", "ask", "m1")
            is_killed = self.killed_at(number, "cron", "tick").finish().returncode != 0
            self.ok("cron", "tick")
            self.assertEqual((self.feishu.texts(), len(self.provider.requests)), (["echo: m1"], 1), number)
            self.assertEqual([each["exit"] for each in self.job("job")["runs"]], [0], number)
            return is_killed

        self.sweep(is_killed_at)


class Flat(LongCase):
    TURNS, SAMPLES, TURNS_IN_A_SESSION = 10_000, 10, 20
    # The count of Python's live allocations shows a leak that the allocator's slack would hide.
    LAUNCH = """import gc, os, signal, sys
def report(*_):
    gc.collect()
    os.write(2, b"BLOCKS %d\\n" % sys.getallocatedblocks())
signal.signal(signal.SIGUSR1, report)
from batchcode.cli.main import run
run()"""

    def sample(self, gateway):
        self.wait_until_all_is_sent()
        time.sleep(1)  # for the last threads to end
        count = gateway.log.count("BLOCKS")
        gateway.send_signal(signal.SIGUSR1)
        blocks = re.findall(r"BLOCKS (\d+)", gateway.wait_for("BLOCKS", count + 1).log)[-1]
        status = dict(
            line.split(":") for line in Path(f"/proc/{gateway.pid}/status").read_text().splitlines()
        )
        own = {"MiB": round(int(status["VmRSS"].split()[0]) / 1024, 1), "blocks": int(blocks)}
        return {
            **own,
            "threads": int(status["Threads"]),
            "descriptors": len(os.listdir(f"/proc/{gateway.pid}/fd")),
        }

    def everyone_says(self, text):
        count = len(self.feishu.sent) + len(CHATS)
        for chat in CHATS:
            self.feishu.say(text, chat)
        self.feishu.wait_until(lambda: len(self.feishu.sent) == count, "the replies")

    def test_memory_threads_and_descriptors_stay_flat(self):
        command, rounds, samples = (sys.executable, "-S", "-c", self.LAUNCH), self.TURNS // len(CHATS), []
        gateway = self.gateway("--budget-tokens=1e12", "--parallel=4", until="CHANNEL_LIVE", command=command)
        for number in range(1, rounds + 1):
            self.everyone_says(f"message {number}")
            if number % self.TURNS_IN_A_SESSION == 0:
                self.everyone_says("/new")
            if number % (rounds // self.SAMPLES) == 0:
                samples.append(self.sample(gateway))
                print(f"{number * len(CHATS)} turns: {samples[-1]}", flush=True)
        self.assertEqual(len(self.provider.requests), self.TURNS)
        # Up to --parallel connections to the model stay open, and two to Feishu.
        early, last = samples[1], samples[-1]
        for kind, room in {
            "MiB": 0.15 * early["MiB"],
            "blocks": 500,
            "threads": 0,
            "descriptors": 4,
        }.items():
            self.assertLessEqual(last[kind], early[kind] + room, kind)


class SilentTelegram(ResidentCase):
    def test_a_poll_that_hangs_is_given_up_and_made_anew(self):
        self.with_telegram().poll_faults += [json_body({"ok": True, "result": []}), stall()]
        gateway = self.gateway(until="CHANNEL_LIVE")
        self.telegram.wait_until(lambda: not self.telegram.poll_faults, "the poll that hangs")
        self.telegram.say("hello")
        time.sleep(30)  # most of the 40 seconds, which are more than a test's wait allows
        self.assertEqual(self.telegram.wait_for(1), ["echo: hello"])
        self.assertIn("CHANNEL_DOWN", gateway.log)


@unittest.skipUnless(os.environ.get("MODEL_URL"), "needs a local server")
class RealModel(ChatCase):
    def test_a_message_gets_the_models_answer(self):
        server = f"--url={os.environ['MODEL_URL']}", f"--model={os.environ['MODEL_NAME']}"
        self.ok("gconf", "add", "local", "--preset=llamacpp", *server, "--temperature=0", "--websearch=none")
        self.gateway("--modelconf=local", "--max-output-tokens=200")
        print(f"\n{(answer := self.exchange('What is the capital of France?'))}")
        self.assertIn("Paris", answer)
        self.assertEqual(self.provider.requests, [])


if __name__ == "__main__":
    unittest.main(verbosity=2)
