"""Random edits, forks and reruns through the CLI, beside a plain model of the documented rules."""

import copy
import json
import random
from collections import Counter

from support import call, calls, chat, say
from support.in_process import InProcessCase

SEEDS, STEPS = range(3), 120
ROLES = {"user_content": "user", "tool": "tool"}


class Refused(Exception):
    pass


class Model:
    """`msgs` is a list of (msg_id, evts); an evt is (evt_id, kind, value)."""

    def __init__(self):
        self.msgs, self.evt_high, self.msg_high = [], 0, 0

    def new_evt(self, kind, value):
        self.evt_high += 1
        return self.evt_high, kind, value

    def new_msg(self, position, evts):
        self.msg_high += 1
        self.msgs.insert(position, (self.msg_high, evts))

    def role(self, position):
        evts = self.msgs[position][1]
        return ROLES.get(evts[0][1], "assistant") if evts else None

    def find(self, unit, number, user_only=True):
        """The position of the msg, and of the evt in it (for a msg: of its last)."""
        for position, (msg_id, evts) in enumerate(self.msgs):
            ids = [evt[0] for evt in evts]
            if number in (ids if unit == "evt" else [msg_id]):
                if user_only and self.role(position) not in ("user", None):
                    raise Refused("USER_ONLY")
                return position, ids.index(number) if unit == "evt" else len(ids) - 1
        raise Refused("NOT_FOUND")

    def require_paired(self, end):
        kinds = Counter(evt[1] for _, evts in self.msgs[:end] for evt in evts)
        if kinds["tool_call"] != kinds["tool"]:
            raise Refused("TOOL_SEQUENCE")

    def change_evt(self, number, text, drop):
        position, offset = self.find("evt", number)
        kept = [(number, "user_content", text)] if text else []
        self.msgs[position][1][offset : None if drop else offset + 1] = kept
        if drop:
            del self.msgs[position + 1 :]

    def add_evt(self, unit, number, text):
        position, offset = self.find(unit, number, user_only=unit == "msg")
        evts = self.msgs[position][1]
        if self.role(position) in ("user", None):
            return evts.insert(offset + 1, self.new_evt("user_content", text))
        if offset < len(evts) - 1:
            raise Refused("MSG_BOUNDARY")
        self.require_paired(position + 1)
        following = next((later for later in range(position + 1, len(self.msgs)) if self.role(later)), None)
        if following and self.role(following) == "user":
            return self.msgs[following][1].insert(0, self.new_evt("user_content", text))
        return self.new_msg(position + 1, [self.new_evt("user_content", text)])

    def add_msg(self, number, text):
        position = self.find("msg", number, user_only=False)[0] + 1 if number else 0
        self.require_paired(position)
        self.new_msg(position, [self.new_evt("user_content", text)] if text else [])

    def del_msg(self, number, drop):
        position, _ = self.find("msg", number)
        del self.msgs[position : None if drop else position + 1]

    def rerun(self, unit, number):
        position, _ = self.find(unit, number)
        if not self.role(position):
            raise Refused("EMPTY_USER")
        del self.msgs[position + 1 :]
        self.reply()

    def ask(self, text):
        self.add_msg(self.msgs[-1][0] if self.msgs else 0, text)
        self.reply()

    def reply(self):
        for kinds in (
            ["assistant_content", "tool_call", "tool_call"],
            ["tool"],
            ["tool"],
            ["assistant_content"],
        ):
            self.new_msg(len(self.msgs), [self.new_evt(kind, None) for kind in kinds])


def agent(request):
    if request.conversation.step:
        return say("Done.")
    return calls(call("submit_answer", answer="a"), call("submit_answer", answer="b"), text="Twice.")


def random_command(rng, name, model):
    """A command's words, and what it does to the model."""
    unit = rng.choice(["evt", "msg"])
    users = [msg for position, msg in enumerate(model.msgs) if model.role(position) in ("user", None)]
    msg_id, evts = rng.choice(rng.choice([users, model.msgs]) or [(model.msg_high + 1, [])])
    evt_id = rng.choice(evts)[0] if evts else rng.randint(1, model.evt_high + 1)
    number = evt_id if unit == "evt" else msg_id
    text = "".join(rng.choices('ab "\\\n,]}é字😀\u2028', k=4)) + "."
    content, drop = f"--content={text}", ["--drop-suffix"] * (rng.random() < 0.2)
    anchor = rng.choice([0, msg_id, msg_id, msg_id])
    choices = [
        (
            3,
            f"session evt edit {name} --evt_id={evt_id}",
            [content, *drop],
            model.change_evt,
            (evt_id, text, drop),
        ),
        (3, f"session evt del {name} --evt_id={evt_id}", drop, model.change_evt, (evt_id, None, drop)),
        (
            8,
            f"session evt add {name} --after_{unit}={number}",
            [content],
            model.add_evt,
            (unit, number, text),
        ),
        (3, f"session msg add {name} --after_msg={anchor}", [content], model.add_msg, (anchor, text)),
        (2, f"session msg add {name} --after_msg={anchor}", [], model.add_msg, (anchor, None)),
        (2, f"session msg del {name} --msg_id={msg_id}", drop, model.del_msg, (msg_id, drop)),
        (2, f"task rerun {name} --{unit}_id={number}", [], model.rerun, (unit, number)),
        (2, f"task {name}", [content], model.ask, (text,)),
        (0.2, f"session del ctx {name}", [], model.msgs.clear, ()),
    ]
    _, words, flags, change, arguments = rng.choices(choices, [choice[0] for choice in choices])[0]
    return [*words.split(), *flags], lambda: change(*arguments)


class EditProperties(InProcessCase):
    def assert_agrees(self, name, model):
        from batchcode.context import history

        session = self.home.session(name)
        data = (session.path / "ctx.json").read_bytes()
        ctx = json.loads(data)
        events = {
            evt["evt_id"]: (
                evt["evt_id"],
                evt["kind"],
                evt["value"] if evt["kind"] == "user_content" else None,
            )
            for evt in ctx["events"]
        }
        stored = [(msg["msg_id"], [events.pop(number) for number in msg["evt_ids"]]) for msg in ctx["msgs"]]
        self.assertEqual((stored, events), (model.msgs, {}))
        # The model's counters only grow, so agreement means that no ID is given out twice.
        self.assertEqual(
            (session.info["evt_high"], session.info["msg_high"]), (model.evt_high, model.msg_high)
        )
        self.assertEqual(history.dump(history.load(data)), data)
        prompts = [
            "".join(evt[2] for evt in evts) for _, evts in stored if evts and evts[0][1] == "user_content"
        ]
        if prompts:  # `read` refuses unpaired calls
            self.assertEqual(chat.read(self.session("get", "request", name).json).prompts, prompts)

    def step(self, rng, name, model):
        words, change = random_command(rng, name, model)
        path = self.home.session(name).path / "ctx.json"
        before = path.read_bytes()
        result = self.in_process(*words)
        try:
            change()
        except Refused as refusal:
            self.assert_failed(result, str(refusal), 2)
            self.assertEqual(path.read_bytes(), before, words)
            return str(refusal)
        self.assertEqual(result.returncode, 0, (words, result))
        self.assert_agrees(name, model)
        return "accepted"

    def test_the_store_agrees_with_the_model_after_every_command(self):
        self.provider.default = agent
        outcomes = Counter()
        for seed in SEEDS:
            rng, models = random.Random(seed), {f"seed{seed}": Model()}
            self.session("add", f"seed{seed}")
            for number in range(STEPS):
                name = rng.choice(list(models))
                if number % 40 == 39:
                    self.session("fork", rng.choice(["ctx", "all"]), name, f"{name}.{number}")
                    models[f"{name}.{number}"] = copy.deepcopy(models[name])
                outcomes[self.step(rng, name, models[name])] += 1
            for name, model in models.items():
                self.assert_agrees(name, model)
        reached = {"accepted", "NOT_FOUND", "USER_ONLY", "MSG_BOUNDARY", "TOOL_SEQUENCE", "EMPTY_USER"}
        self.assertEqual(set(outcomes), reached)
