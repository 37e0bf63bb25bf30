"""The base class of tests of schedules, channels and the gateway."""

import os
import signal
import threading

from support import feishu, telegram
from support.home import read_json, write_json
from support.in_process import InProcessCase
from support.messaging import Webhook
from support.process import CRASH_MARKS
from support.server import PATIENCE
from support.steps import say


def echo(request):
    return say(f"echo: {request.conversation.prompt}")


class RunningGateway:
    """A gateway's process, and its log as it is written."""

    def __init__(self, case, flags, **options):
        source, sink = os.pipe()
        self._case, self._running = case, case.start("gateway", *flags, stderr=sink, **options)
        os.close(sink)
        self.pid, self.log, self._changed = self._running.process.pid, "", threading.Condition()
        self._reader = threading.Thread(target=self._read, args=(source,), daemon=True)
        self._reader.start()
        case.addCleanup(self._check_log)

    def _read(self, source):
        with open(source, encoding="utf-8") as lines:
            for line in lines:
                with self._changed:
                    self.log += line
                    self._changed.notify_all()

    def _check_log(self):
        for mark in (*CRASH_MARKS, "INTERNAL_ERROR", *self._case.secrets):
            self._case.assertNotIn(mark, self.log)

    def wait_for(self, text, count=1):
        with self._changed:
            if not self._changed.wait_for(lambda: self.log.count(text) >= count, PATIENCE / 2):
                raise AssertionError(f"the log never had {text}:\n{self.log[-3000:]}")
        return self

    def send_signal(self, number):
        self._running.process.send_signal(number)

    def stop(self, number=signal.SIGTERM):
        status = self._running.signal(number).returncode
        self._reader.join(PATIENCE)
        return status

    def kill(self):
        self.stop(signal.SIGKILL)


class ResidentCase(InProcessCase):
    """Commands that ask no model and start no child run in this process."""

    def setUp(self):
        super().setUp()
        self.provider.default = echo
        self.secrets |= {feishu.APP_SECRET, feishu.TOKEN_STEM, telegram.TOKEN, Webhook.SECRET}
        self.env |= {"FEISHU_SECRET": feishu.APP_SECRET, "BOT_TOKEN": telegram.TOKEN}

    def batchcode(self, *args, **options):
        is_local = args[0] == "channels" or args[:2] == ("gateway", "status")
        if not options and (is_local or (args[0] == "cron" and args[1] not in ("tick", "run"))):
            return self.in_process(*args)
        return super(InProcessCase, self).batchcode(*args, **options)

    def with_feishu(self, *flags):
        self.feishu = self.serve(feishu.Feishu())
        about = f"--app-id={feishu.APP_ID}", "--app-secret-env=FEISHU_SECRET", f"--url={self.feishu.origin}"
        self.ok("channels", "enable", "feishu", *about, f"--allow={feishu.ALICE}", *flags)
        return self.feishu

    def with_telegram(self):
        self.telegram = self.serve(telegram.Telegram())
        about = "--token-env=BOT_TOKEN", f"--url={self.telegram.origin}", f"--allow={telegram.ALICE}"
        self.ok("channels", "enable", "telegram", *about)
        return self.telegram

    def with_webhook(self):
        """Its URL is in the variable HOOK."""
        self.webhook = self.serve(Webhook())
        self.env["HOOK"] = self.webhook.url
        return self.webhook

    def gateway(self, *flags, until="GATEWAY_STARTED", **options):
        return RunningGateway(self, flags, **options).wait_for(until)

    def outbox(self):
        return self.ok("channels", "outbox", "--json").json

    def edit(self, pattern, **fields):
        """Changes the one stored file under state/ that matches, which is how a test lets time pass."""
        (path,) = (self.home.path / "state").glob(pattern)
        write_json(path, read_json(path) | fields)

    def add_job(self, name, *words, schedule="--every=1h", due_since=1):
        """Adds a job whose time came so many seconds ago. Flags ahead of a `--` among the words are the job's."""
        self.ok("cron", "add", name, schedule, *([] if "--" in words else ["--"]), *words)
        if due_since is not None:
            self.make_due(name, due_since)

    def make_due(self, name, seconds=1):
        self.edit(
            f"cron/{name}.json",
            next_at=read_json(self.home.path / f"state/cron/{name}.json")["planned"] - seconds,
        )

    def job(self, name):
        return self.ok("cron", "show", name, "--json").json


class ChatCase(ResidentCase):
    """Has Feishu enabled, with Alice on the allow-list."""

    def setUp(self):
        super().setUp()
        self.with_feishu()

    def hold(self, prompt, step=echo, **about):
        """Sends a message, and returns the gate at which its request waits."""
        self.provider.script_for(prompt, (gate := self.provider.gate()).hold(step))
        self.feishu.say(prompt, **about)
        gate.wait_for()
        return gate

    def exchange(self, text, chat="oc_alice", **about):
        count = len(self.feishu.texts(chat))
        self.feishu.say(text, chat, **about)
        return self.feishu.wait_for(count + 1, chat)[count]
