"""usage: load_server.py DOCUMENT LATENCY READS

A streaming Chat Completions endpoint on loopback, cheap enough to share the machine with what it times.
Every task gets READS calls of read_file, a submit_answer and a closing remark, each after LATENCY seconds.
A request without tools gets the label of its ticket. It prints its port, answers each line of stdin with the
count of submissions and the bytes of all request bodies, and ends when stdin does.
"""

import asyncio
import functools
import json
import os
import re
import sys

ANSWER = [f"word{number} " for number in range(40)]
USAGE = {"prompt_tokens": 100, "completion_tokens": 40, "total_tokens": 140}
LABELS = ("bug", "request", "other")
TICKET = re.compile(r"Ticket (\d+):")
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def event(choices: list[dict], **extra: object) -> str:
    envelope = {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return json.dumps({**envelope, "choices": choices, **extra})


@functools.cache
def response(step: int, tool: str | None, *parts: str) -> bytes:
    deltas: list[dict] = [{"role": "assistant", "content": ""}]
    if tool:
        function = {"name": tool, "arguments": ""}
        deltas += [
            {"tool_calls": [{"index": 0, "id": f"call_{step}", "type": "function", "function": function}]}
        ]
        deltas += [{"tool_calls": [{"index": 0, "function": {"arguments": part}}]} for part in parts]
    else:
        deltas += [{"content": part} for part in parts]
    events = [event([{"index": 0, "delta": delta, "finish_reason": None}]) for delta in deltas]
    events += [event([{"index": 0, "delta": {}, "finish_reason": "tool_calls" if tool else "stop"}])]
    events += [event([], usage=USAGE), "[DONE]"]
    frames = [f"data: {text}\n\n".encode() for text in events]
    return HEAD + b"".join(b"%x\r\n%s\r\n" % (len(frame), frame) for frame in frames) + b"0\r\n\r\n"


@functools.cache
def whole_response(text: str) -> bytes:
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    body = event([choice], object="chat.completion", usage=USAGE).encode()
    return b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (
        len(body),
        body,
    )


def step_of(messages: list[dict]) -> int:
    """The replies since the last user message, so that the server keeps nothing about a task."""
    step = 0
    for message in reversed(messages):
        if message["role"] == "user":
            break
        step += message["role"] == "assistant"
    return step


class Model:
    def __init__(self, document: str, latency: float, reads: int) -> None:
        self.latency, self.reads, self.submitted, self.received = latency, reads, 0, 0
        self.arguments = json.dumps({"path": document})
        with open(document, encoding="utf-8") as file:
            self.first_line = file.readline().strip()

    def reply(self, messages: list[dict]) -> bytes:
        step = step_of(messages)
        if step < self.reads:
            return response(step, "read_file", self.arguments)
        if step > self.reads:
            return response(step, None, "done")
        self.submitted += self.first_line in messages[-1]["content"]  # a refused read would be less work
        return response(step, "submit_answer", '{"answer": "', *ANSWER, '"}')

    def label(self, request: dict) -> bytes:
        number = int(TICKET.search(request["messages"][-1]["content"])[1])
        text = json.dumps({"label": LABELS[number % 3]})
        self.submitted += 1
        return response(0, None, text) if request.get("stream") else whole_response(text)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                length = int(head.split(b"content-length:")[1].split(b"\r\n")[0])
                request = json.loads(await reader.readexactly(length))
                self.received += length
                await asyncio.sleep(self.latency)
                writer.write(self.reply(request["messages"]) if "tools" in request else self.label(request))
                await writer.drain()
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    def report(self) -> None:
        if not os.read(0, 1):
            os._exit(0)
        print(self.submitted, self.received, flush=True)


async def main(model: Model) -> None:
    server = await asyncio.start_server(model.serve, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    asyncio.get_running_loop().add_reader(0, model.report)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(Model(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]))))
