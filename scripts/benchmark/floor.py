"""usage: floor.py PORT TASKS PARALLEL

The least that Python's standard library can do for the same work: threads, one kept-alive connection each,
the stream parsed, nothing saved.
"""

import http.client
import json
import sys
import threading

HEADERS = {"Content-Type": "application/json", "Authorization": "Bearer none"}
PROMPT = "Task {}: summarise the document and submit the answer."


def read_file(path: str) -> str:
    """Read a text file."""
    with open(path, encoding="utf-8") as file:
        return file.read()


def submit_answer(answer: str) -> str:
    """Submit the final answer."""
    with open("answers.txt", "a", encoding="utf-8") as file:
        file.write(answer + "\n")
    return "submitted"


def schema(name: str, argument: str) -> dict:
    parameters = {"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]}
    function = {"name": name, "description": TOOLS[name].__doc__, "parameters": parameters}
    return {"type": "function", "function": function}


TOOLS = {"read_file": read_file, "submit_answer": submit_answer}
SCHEMAS = [schema("read_file", "path"), schema("submit_answer", "answer")]


def carry_out(text: str, calls: list[dict]) -> list[dict]:
    """The messages that a reply with calls adds to the history."""
    messages = [{"role": "assistant", "content": text, "tool_calls": calls}]
    for call in calls:
        result = TOOLS[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return messages


def read_reply(response: http.client.HTTPResponse) -> tuple[str, list[dict]]:
    if response.status != 200:
        raise RuntimeError(f"HTTP {response.status}")
    text, calls, rest = "", {}, b""
    while block := response.read1():
        *lines, rest = (rest + block).split(b"\n")
        for line in lines:
            if not line.startswith(b"data: {"):
                continue
            for choice in json.loads(line[6:])["choices"]:
                text += choice["delta"].get("content") or ""
                for part in choice["delta"].get("tool_calls") or ():
                    if part["index"] in calls:
                        calls[part["index"]]["function"]["arguments"] += part["function"]["arguments"]
                    else:
                        calls[part.pop("index")] = part
    return text, list(calls.values())


def run(connection: http.client.HTTPConnection, prompt: str) -> str:
    messages = [{"role": "user", "content": prompt}]
    while True:
        body = json.dumps({"model": "m", "stream": True, "messages": messages, "tools": SCHEMAS}).encode()
        connection.request("POST", "/v1/chat/completions", body, HEADERS)
        text, calls = read_reply(connection.getresponse())
        if not calls:
            return text
        messages += carry_out(text, calls)


def main(port: int, tasks: int, parallel: int) -> None:
    numbers, remarks = iter(range(tasks)), []

    def work() -> None:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=600)
        for number in numbers:
            remarks.append(run(connection, PROMPT.format(number)))

    sys.setswitchinterval(1.0)  # thousands of threads that ask for the GIL every 5 ms starve the process
    threads = [threading.Thread(target=work) for _ in range(min(tasks, parallel))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    print(*remarks, sep="\n")
    sys.exit(len(remarks) != tasks)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
