"""usage: label_floor.py PORT PARALLEL PROMPT

The least that Python's standard library can do to label tickets.csv: threads, one kept-alive connection each, a
reply that is not streamed, and a line appended to out.jsonl for each row.
"""

import csv
import http.client
import json
import sys
import threading

HEADERS = {"Content-Type": "application/json", "Authorization": "Bearer none"}
SCHEMA = {
    "type": "object",
    "properties": {"label": {"type": "string", "enum": ["bug", "request", "other"]}},
    "required": ["label"],
    "additionalProperties": False,
}
FORMAT = {"type": "json_schema", "json_schema": {"name": "answer", "strict": True, "schema": SCHEMA}}


def ask(connection: http.client.HTTPConnection, prompt: str) -> dict:
    body = {"model": "m", "messages": [{"role": "user", "content": prompt}], "response_format": FORMAT}
    connection.request("POST", "/v1/chat/completions", json.dumps(body).encode(), HEADERS)
    return json.loads(json.load(connection.getresponse())["choices"][0]["message"]["content"])


def main(port: int, parallel: int, prompt: str) -> None:
    with open("tickets.csv", newline="") as file:
        rows = iter(list(csv.DictReader(file)))

    def work() -> None:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=600)
        for row in rows:
            out.write(json.dumps(row | ask(connection, prompt.format_map(row))).encode() + b"\n")

    with open("out.jsonl", "ab", buffering=0) as out:
        threads = [threading.Thread(target=work) for _ in range(parallel)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
