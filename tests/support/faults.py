"""Every storing command, and what must hold after a fault at any of its calls."""

import json
import re
import shlex
import shutil
import signal
from collections import Counter
from typing import NamedTuple

from .case import CliTestCase
from .injector import KILL, LASTING, MODES, Injector
from .process import CRASH_MARKS, Finished

PARALLEL = 3


def named_batch(*contents):
    tasks = ({"name": f"t{number}", "content": content} for number, content in enumerate(contents))
    flags = (shlex.quote(f"--task={json.dumps(task)}") for task in tasks)
    return f"task --batch=job --parallel={PARALLEL} {' '.join(flags)}"


class Scenario(NamedTuple):
    command: str
    before: tuple = ("task --name=old --content=first --temperature=0.5",)
    repeatable: bool = True  # False: once it has had its effect, a repeat would have another
    erases: str = ""  # text that no file may hold in the end

    @property
    def runs_tasks(self):
        return self.command.startswith(("task", "batch resume")) or "--rerun" in self.command


TWO_TURNS = ("task --name=old --content=first --temperature=0.5", "task old --content=second")
PAIR = named_batch(*"ab")
SIX = named_batch(*"abcdef")  # enough files in one group for syncfs
SPARE = "gconf add spare --url=http://127.0.0.1:9/v1/chat/completions --model=spare --api-key=none"
CHAIN = """task --batch=job --task='{"name":"t0","content":"a"}' --task='{"session":"old","content":"b"}'"""
SCENARIOS = {
    "task first": Scenario("task --name=new --content=hello", ()),
    "task new": Scenario("task --name=new --content=hello --temperature=0.2"),
    "task continued": Scenario("task old --content=second --temperature=0.2"),
    "task renamed": Scenario("task old --name=new --content=second"),
    "task forked": Scenario("""task --task='{"name":"new","fork_from":"old","content":"second"}'"""),
    "task rerun": Scenario("task rerun old --msg_id=1", TWO_TURNS),
    "task edited rerun": Scenario(
        "session evt edit old --evt_id=1 --content=other --rerun --drop-suffix", TWO_TURNS
    ),
    "batch named": Scenario(SIX, ()),
    "batch mixed": Scenario(CHAIN),
    "batch repeated": Scenario(f"{PAIR} --budget-tokens=999999", (f"{PAIR} --budget-tokens=1",)),
    "batch resume": Scenario("batch resume job --budget-tokens=999999", (f"{PAIR} --budget-tokens=1",)),
    "batch redo": Scenario(f"{named_batch(*'ax')} --redo-changed", (PAIR,)),
    "batch del": Scenario("batch del job", (PAIR,)),
    "batch del sessions": Scenario("batch del job --sessions", (named_batch("a", "zebra"),), erases="zebra"),
    "session add first": Scenario("session add new", ()),
    "session add": Scenario("session add new --temperature=0.2"),
    "session rename": Scenario("session rename old new"),
    "session fork": Scenario("session fork all old new"),
    "session set conf": Scenario("session set conf old --temperature=0.2"),
    "session del ctx": Scenario("session del ctx old"),
    "session del conf": Scenario("session del conf old"),
    "session del all": Scenario("session del all t1", (named_batch("a", "zebra"),), erases="zebra"),
    "session prune": Scenario("session prune --older-than=0s", TWO_TURNS, erases="second"),
    "evt edit": Scenario("session evt edit old --evt_id=1 --content=other"),
    "evt add": Scenario("session evt add old --after_msg=1 --content=more", repeatable=False),
    "evt del": Scenario("session evt del old --evt_id=1 --drop-suffix"),
    "msg add": Scenario("session msg add old --after_msg=0 --content=more", repeatable=False),
    "msg del": Scenario("session msg del old --msg_id=1 --drop-suffix"),
    "gconf add": Scenario(SPARE, ()),
    "gconf set": Scenario("gconf set mock --temperature=0.2", ()),
    "gconf use": Scenario("gconf use deepseek-flash", ()),
    "gconf del": Scenario("gconf del spare", (SPARE,)),
}


class Seen(NamedTuple):
    """A session, less its times and random IDs."""

    name: str
    conf: dict
    history: list


def gist(event):
    value = event["value"]
    if isinstance(value, dict):
        value = value.get("function") or value["content"]
    return event["kind"], value


def is_on_the_way(now, old, new):
    """A run is saved step by step, so between its ends a session has the start of its new history."""
    if now is None or new is None:
        return now in (old, new)
    old = old or new._replace(history=[])
    appends = len(new.history) > len(old.history) and new.history[: len(old.history)] == old.history
    least = len(old.history) if appends else min(len(old.history), 1)  # a rerun cuts back to its input
    history = now.history in (old.history, new.history[: max(least, len(now.history))])
    return history and now.name in (old.name, new.name) and now.conf in (old.conf, new.conf)


class FaultCase(CliTestCase):
    def setUp(self):
        super().setUp()
        self.injector = Injector(self.env, self.cwd)
        self.addCleanup(self.injector.close)
        self.blank = self.root / "blank"
        shutil.copytree(self.home.path, self.blank)

    def cli(self, command, *fault):
        finished, self.trace = self.injector.run(shlex.split(command), *fault)
        finished = Finished(*finished)
        for mark in (*CRASH_MARKS, "INTERNAL_ERROR", *self.secrets):
            self.assertNotIn(mark, finished.stdout + finished.stderr)
        return finished

    def cli_ok(self, command):
        finished = self.cli(command)
        self.assertEqual(finished.returncode, 0, f"{command[:60]}: {finished}")
        return finished

    def restore(self, source):
        shutil.rmtree(self.home.path)
        shutil.copytree(source, self.home.path)
        self.provider.requests.clear()

    def batches(self):
        return {plan.parent.name for plan in self.home.path.glob("state/batches/*/plan.jsonl")}

    def look(self, old_ids):
        """Sessions by ID, or by name if they are new; profiles by path; named batches by ID."""
        self.assertEqual(self.cli_ok("session list").stderr, "")  # this also finishes what a kill left
        state = {}
        for name, key in self.home.names.items():
            session = self.home.session(name)
            if (session.path / "info.json").exists():
                conf, ctx = session.conf, session.ctx
            else:
                conf, ctx = (self.cli_ok(f"session get {part} {key}").json for part in ("conf", "ctx"))
                conf = {
                    field: shown["value"] for field, shown in conf.items() if shown["source"] == "session"
                }
            state[key if key in old_ids else name] = Seen(name, conf, list(map(gist, ctx["events"])))
        for path in (*self.home.path.glob("model/*.txt"), self.home.path / "startup/selection.json"):
            state[path.name] = path.read_text()
        return state

    def paid(self):
        return Counter((each.conversation.prompt, each.conversation.step) for each in self.provider.requests)

    def sweep(self, name, modes, stride=1):
        return sweep_of(Subject(self, SCENARIOS[name]), name, modes, stride)

    def assert_sound(self, strides, modes=MODES):
        for name, stride in strides.items():
            with self.subTest(name):
                trials, problems = self.sweep(name, modes, stride)
                self.assertEqual(problems, [])
                self.assertGreater(trials, 0)


def sweep_of(subject, name, modes, stride):
    """Strikes every `stride`th call in each mode. Returns the number of trials, and what went wrong."""
    trials, problems = 0, []
    for offset, mode in enumerate(modes):
        for at in range(1 + offset % stride, subject.calls + 1, stride):
            trials += 1
            try:
                subject.strike(mode, at)
            except AssertionError as error:
                problems.append(f"{name}, {mode} at call {at} {subject.struck[:1]}: {error}")
    return trials, problems


class Subject:
    """One scenario: the home before it, and what it does when nothing fails."""

    def __init__(self, case, scenario):
        self.case, self.scenario, self.saved, self.struck = case, scenario, case.root / "saved", []
        case.restore(case.blank)
        for command in ("session list", *scenario.before):
            case.assertIn(case.cli(command).returncode, (0, 1))
        shutil.rmtree(self.saved, ignore_errors=True)
        shutil.copytree(case.home.path, self.saved)
        self.ids, self.old_batches = set(case.home.names.values()), case.batches()
        self.files = case.home.files()
        self.old = case.look(self.ids)
        case.restore(self.saved)
        case.cli_ok(scenario.command)
        self.calls, self.price, self.new_batches = len(case.trace), case.paid(), case.batches()
        self.new = case.look(self.ids)
        changed = self.new != self.old or self.new_batches != self.old_batches
        case.assertTrue(self.calls and changed, "the scenario stores nothing")

    def strike(self, mode, at):
        case = self.case
        case.restore(self.saved)
        finished = case.cli(self.scenario.command, mode, at)
        self.struck = [(name, path[-40:]) for name, path, struck in case.trace if struck]
        self.check_report(finished, mode)
        if finished.returncode and not case.paid() and case.home.files() == self.files:
            return  # nothing has happened, so a repeat is the run without faults
        case.assertEqual(case.cli_ok("self-check").stderr, "")
        now = case.look(self.ids)
        self.check_state(now, finished)
        self.repeat(now)

    def check_report(self, finished, mode):
        case = self.case
        if mode == KILL and self.struck:
            case.assertEqual(finished.returncode, -signal.SIGKILL, finished)
        elif finished.returncode:
            case.assertRegex(finished.stderr, r"critical/\w+: .*(No space left|Input/output error)", finished)
        elif mode == LASTING:
            case.assertNotIn("fsync", dict(self.struck), "success was reported without a sync")
        if mode != KILL:
            for prompt, _ in case.paid():
                case.assertIn(f"/answer: echo: {prompt}\n", finished.stdout, "a paid answer is not printed")

    def check_state(self, now, finished):
        case, completed = self.case, completed_in(finished)
        if finished.returncode == 0:
            case.assertEqual(now, self.new, "success was reported")
        for key in {*now, *self.old, *self.new}:
            seen, old, new = (state.get(key) for state in (now, self.old, self.new))
            if isinstance(new, Seen) and new.name in completed:
                case.assertEqual(seen, new, "it was printed as completed")
            elif seen not in (old, new):
                case.assertTrue(self.scenario.runs_tasks and is_on_the_way(seen, old, new), (seen, old, new))

    def repeat(self, now):
        case, scenario = self.case, self.scenario
        if scenario.runs_tasks:
            planned = "job" not in scenario.command and case.batches() - self.old_batches
            again = case.cli_ok(f"batch resume {min(planned)}" if planned else scenario.command)
            twice = case.paid() - self.price
            case.assertLessEqual(twice.total(), min(PARALLEL, len(self.price) // 2), f"paid twice: {twice}")
            for prompt, _ in self.price:
                case.assertIn(f"/answer: echo: {prompt}\n", again.stdout)
        elif scenario.repeatable or now != self.new:
            case.cli(scenario.command)  # it may find that nothing is left to do
        case.assertEqual(case.look(self.ids), self.new, "after a repeat")
        case.assertEqual(len(case.batches()), len(self.new_batches), "batch records after a repeat")
        case.assertEqual(case.cli_ok("self-check").stderr, "")
        folders = {path.name for path in case.home.path.glob("session/*")}
        case.assertEqual(folders, set(case.home.names.values()))
        case.assertEqual(case.home.leaks(case.secrets), [])
        if scenario.erases:
            holders = [path for path, data in case.home.files().items() if scenario.erases.encode() in data]
            case.assertEqual(holders, [], "deleted text is left")


def completed_in(finished):
    return set(re.findall(r"^(\S+)/status: completed", finished.stdout, re.MULTILINE))
