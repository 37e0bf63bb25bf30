"""A batchcode home, read and written through its documented files, never through the package."""

import contextlib
import fnmatch
import json
import os
import re
import uuid

TIMESTAMP = "2026-01-02T03:04:05Z"
BATCH_STATUS = re.compile(r"state/batches/[^/]+/\.?status\.json(.*\.draft)?")
MAY_HOLD_KEYS = (
    "model/*",
    "websearch/*",
    "session/*/config.json",
    "session/*/.transaction.json",
    "state/index-transaction.json",
    "state/config-backup-*",
    "state/channels/*",
)


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(compact(value) + "\n", encoding="utf-8")


def compact(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def make_ctx(*messages):
    """A ctx from messages, each a list of (kind, value) pairs, numbered from 1."""
    ctx = {"schema_version": 1, "msgs": [], "events": []}
    for msg_id, pairs in enumerate(messages, 1):
        evt_ids = []
        for kind, value in pairs:
            evt_ids.append(len(ctx["events"]) + 1)
            ctx["events"].append(
                {"evt_id": evt_ids[-1], "timestamp": TIMESTAMP, "kind": kind, "value": value}
            )
        ctx["msgs"].append(
            {"msg_id": msg_id, "evt_ids": evt_ids, "format": "chat_completions", "complete": True}
        )
    return ctx


def user_evt(text):
    return "user_content", text


def assistant_evt(text):
    return "assistant_content", text


def reasoning_evt(text):
    return "reasoning_content", text


def call_evt(call_id, name="read_file", arguments='{"path":"a.md"}'):
    return "tool_call", {
        "id": call_id,
        "type": "function",
        "function": {"name": name, "arguments": arguments},
    }


def result_evt(call_id, content="{}"):
    return "tool", {"tool_call_id": call_id, "content": content}


class Session:
    def __init__(self, home, session_id):
        self.id = session_id
        self.path = home.path / "session" / session_id
        self.workspace = home.path / "sub_workspace" / session_id
        self.journal = self.path / "journal.jsonl"

    @property
    def ctx(self):
        return read_json(self.path / "ctx.json")

    @property
    def info(self):
        return read_json(self.path / "info.json")

    @property
    def conf(self):
        return read_json(self.path / "config.json")

    @property
    def audits(self):
        """The runs' records, by their first evt."""
        return sorted(
            map(read_json, self.path.glob("runs/*.json")), key=lambda audit: audit["evt_start"] or 0
        )

    def values(self, kind):
        return [event["value"] for event in self.ctx["events"] if event["kind"] == kind]

    def write_ctx(self, ctx):
        msgs, events = (",\n".join(map(compact, ctx[part])) for part in ("msgs", "events"))
        text = f'{{"schema_version":{ctx["schema_version"]},"msgs":[\n{msgs}\n],"events":[\n{events}\n]}}\n'
        (self.path / "ctx.json").write_text(text, encoding="utf-8")


class Home:
    def __init__(self, path):
        self.path = path

    @property
    def names(self):
        index = self.path / "session_index.json"
        return read_json(index)["names"] if index.exists() else {}

    def session(self, name):
        return Session(self, self.names[name])

    def add_session(self, name, ctx=None, conf=None):
        """Write a session as v0.3.3 would have left it."""
        ctx = ctx or make_ctx()
        session = Session(self, f"s_{uuid.uuid4().hex}")
        info = {
            "id": session.id,
            "parent_id": None,
            "created_at": TIMESTAMP,
            "last_write": TIMESTAMP,
            "last_run_started_at": None,
            "last_run_finished_at": None,
            "status": "inactive",
            "evt_high": max((event["evt_id"] for event in ctx["events"]), default=0),
            "msg_high": max((msg["msg_id"] for msg in ctx["msgs"]), default=0),
        }
        write_json(session.path / "info.json", info)
        write_json(session.path / "config.json", conf or {})
        session.write_ctx(ctx)
        index = {"schema_version": 1, "names": {**self.names, name: session.id}}
        write_json(self.path / "session_index.json", index)
        return session

    def profile(self, name, folder="model"):
        return read_json(self.path / folder / f"{name}.txt")

    def write_profile(self, name, fields, folder="model"):
        write_json(self.path / folder / f"{name}.txt", fields)

    def update_profile(self, name, folder="model", **fields):
        self.write_profile(name, {**self.profile(name, folder), **fields}, folder)

    def select(self, modelconf, websearch):
        choice = {"default_modelconf": modelconf, "default_websearch": websearch}
        write_json(self.path / "startup" / "selection.json", choice)

    def files(self):
        """Each file's bytes by relative path, but for locks and the status that a live batch keeps rewriting."""
        return {name: data for name, data in self._contents() if not BATCH_STATUS.fullmatch(name)}

    def _contents(self):
        for folder, _, names in os.walk(self.path):
            for path in (os.path.join(folder, name) for name in names if not name.endswith(".lock")):
                if os.path.isfile(path) and not os.path.islink(path):
                    # A live batch's draft can go between the listing and the opening.
                    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
                        yield path[len(str(self.path)) + 1 :], file.read()

    def leaks(self, secrets):
        """The files that hold one of these secrets and may not."""
        return [
            name
            for name, data in self._contents()
            if any(secret.encode() in data for secret in secrets)
            and not any(fnmatch.fnmatch(name, pattern) for pattern in MAY_HOLD_KEYS)
        ]
