"""The row for tokens sent with and without compaction. It counts, so one run of each is enough."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from benchmark.homes import write_json
from benchmark.rig import Rig, RunFailed
from benchmark.rows import Row, Target, row

LIMIT = 8000
PAGE = "A line of the document that every step reads.\n" * 6
SUMMARY = "The agent has read more of the document. " * 50


class Model(HTTPServer):
    """It counts its own steps, as a compacted request does not show them all. Four bytes are a token."""

    def __init__(self, steps: int) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.steps_left, self.last = steps, b""
        self.sent = self.fresh = self.largest = (
            0  # fresh: beyond the start shared with the last step's request
        )

    def reply(self, body: bytes) -> dict:
        self.sent += len(body) // 4
        self.largest = max(self.largest, len(body) // 4)
        shared = os.path.commonprefix([self.last, body])  # noqa: RUF071 (these are not paths)
        self.fresh += (len(body) - len(shared)) // 4
        if "tools" not in json.loads(body):
            return {"content": SUMMARY}
        self.steps_left, self.last = self.steps_left - 1, body
        if self.steps_left < 0:
            return {"content": "Done."}
        function = {"name": "read_file", "arguments": '{"path":"page.md"}'}
        return {"tool_calls": [{"id": f"call_{self.steps_left}", "type": "function", "function": function}]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        choice = {"message": {"role": "assistant", **self.server.reply(body)}, "finish_reason": "stop"}
        usage = {"prompt_tokens": len(body) // 4, "completion_tokens": 20}
        reply = json.dumps({"choices": [choice], "usage": usage}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_: object) -> None:
        pass


def count(rig: Rig, steps: int, limit: int | None) -> Model:
    folder = rig.folder()
    (folder / "home/model").mkdir(parents=True)
    (folder / "page.md").write_text(PAGE)
    with Model(steps) as model:
        profile = {"url": f"http://127.0.0.1:{model.server_port}/v1/chat/completions", "model": "m"}
        profile |= {
            "auth": "none",
            "stream": False,
            "websearch": None,
            "context_limit": limit,
            "max_repeats": 0,
        }
        write_json(folder / "home/model/bench.txt", profile)
        threading.Thread(target=model.serve_forever, daemon=True).start()
        words = ("task", "--modelconf=bench", f"--workdir={folder}", "--content=Read the document")
        env = {"BATCHCODE_HOME": str(folder / "home"), "PYTHONPATH": str(rig.scratch / "code")}
        run = subprocess.run(
            [sys.executable, "-m", "batchcode", *words], cwd=folder, env=env, capture_output=True, text=True
        )
        model.shutdown()
    if run.returncode or model.steps_left >= 0 or "TOOL_FAILED" in run.stderr:
        raise RunFailed(f"The run did not do its {steps} steps: {run.stderr[-500:]}")
    return model


@row
def compaction(rig: Rig) -> Row:
    steps = rig.size(300)
    whole, compacted = count(rig, steps, None), count(rig, steps, LIMIT)
    work = (
        f"Tokens sent in {steps} steps, summary calls included: {whole.sent:,} whole and {compacted.sent:,} with "
        f"`context_limit` {LIMIT}; of those, {whole.fresh:,} and {compacted.fresh:,} miss a prefix cache"
    )
    targets = [
        Target("tokens sent, against the whole history's", compacted.sent / whole.sent, 1, "×"),
        Target("largest request", compacted.largest, LIMIT, "tokens"),
    ]
    return Row(work, [], targets)
