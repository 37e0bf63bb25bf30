"""Streams that fall silent, never end, or come compressed."""

import gzip
import zlib

from support import CliTestCase, anthropic, chat, raw, responses, say, sse, stall, submit
from support.steps import Response

PING = b'event: ping\ndata: {"type":"ping"}\n\n'
COMMENT = b": keep-alive\n\n"


def pausing(wire, after, heartbeat):
    """A submission with longer than a second of heartbeats after the first event that holds `after`."""

    def step(request):
        reply = submit("42", reasoning="Hm.")
        reply = reply._replace(calls=tuple(each._replace(id="c1") for each in reply.calls))
        chunks = wire.shape_reply(reply, request.json).chunks
        at = next((at + 1 for at, chunk in enumerate(chunks) if after and after in chunk), 0)
        return raw(*chunks[:at], *[heartbeat, 0.1] * 15, *chunks[at:])

    return step


def packed(pack, coding, step=None):
    def respond(request):
        plain = chat.shape_reply(step or say("42"), request.json)
        return plain._replace(
            headers={**plain.headers, "Content-Encoding": coding}, chunks=pack(plain.chunks)
        )

    return respond


class Heartbeats(CliTestCase):
    def test_they_keep_a_request_alive_while_the_model_thinks_or_queues_and_only_then(self):
        at = {
            "anthropic": {"url": self.provider.url_for(anthropic)},
            "responses": {"url": self.provider.url_for(responses)},
        }
        alive = {
            "anthropic thinking": pausing(anthropic, b"content_block_start", PING),
            "responses thinking": pausing(responses, b"output_item.added", b'data: {"type":"keepalive"}\n\n'),
            "deepseek queue": pausing(chat, b"", COMMENT),
            "openrouter thinking": pausing(chat, b"assistant", COMMENT),
        }
        dead = {
            "anthropic idle": stall(say("a"), after="}\n\n", heartbeat=PING),
            "deepseek stalled": stall(say("a"), after="}\n\n", heartbeat=COMMENT),
        }
        scripts = {name: [step] for name, step in (alive | dead).items()}
        settings = {
            name: at.get(name.split()[0], {"provider": name.split()[0], "thinking": "auto"})
            for name in scripts
        }

        result = self.run_scripts(
            scripts, "--request-timeout-seconds=1", "--http-retries=0", "--stop-on-submit", settings=settings
        )

        self.assert_outcomes(result, dict.fromkeys(alive) | dict.fromkeys(dead, "STREAM_INTERRUPTED"))

    def test_a_server_that_puts_a_finish_reason_on_every_chunk_may_pause_after_the_first(self):
        first, rest = (sse(chat.chunk({"content": text}, "stop")).chunks for text in ("The", " end."))
        self.provider.script(raw(*first, 4.3, *rest))

        self.assertIn("answer: The end.\n", self.ok("task", "--content=x").stdout)

    def test_a_finished_reply_is_used_though_they_go_on_for_ever(self):
        empty = b'data: {"choices":[{"delta":{}}]}\n\n'
        scripts = {
            "comments": [stall(say("42"), after='"cached_tokens": 4}}}\n\n', heartbeat=COMMENT)],
            "empty chunks": [stall(say("42"), after='"stop"}]}\n\n', heartbeat=empty)],
            "pings": [stall(say("42"), after='"output_tokens": 3}}\n\n', heartbeat=PING)],
        }

        result = self.run_scripts(
            scripts,
            "--request-timeout-seconds=600",
            settings={"pings": {"url": self.provider.url_for(anthropic)}},
        )

        self.assertEqual(
            [(task["status"], task["answer"]) for task in result.json["tasks"]], [("completed", "42")] * 3
        )
        self.assertEqual(
            (len(self.provider.requests), result.tasks["comments"]["usage"]["output_tokens"]), (3, 3)
        )


class Compression(CliTestCase):
    def test_a_body_that_comes_compressed_is_read(self):
        def whole(compress):
            return lambda chunks: (compress(b"".join(chunks)),)

        def bytewise(chunks):
            return tuple(bytes([each]) for each in gzip.compress(b"".join(chunks)))

        scripts = {
            "plain": [packed(whole(gzip.compress), "gzip")],
            "stream": [packed(bytewise, "GZIP")],
            "each event": [packed(lambda chunks: tuple(map(gzip.compress, chunks)), "gzip")],
            "deflate": [packed(whole(zlib.compress), "deflate")],
        }

        result = self.run_scripts(scripts, settings={"plain": {"stream": False}})

        self.assertEqual([task["answer"] for task in result.json["tasks"]], ["42"] * 4)
        self.assertEqual(len(self.provider.requests), 4)

    def test_the_size_limit_holds_for_what_it_expands_to_and_other_codings_are_named(self):
        error = gzip.compress(b'{"error":{"message":"Too warm."}}')
        scripts = {
            "large": [packed(lambda chunks: (gzip.compress(b" " * 10**7),), "gzip")],
            "brotli": [packed(lambda chunks: (b"\x1b\x03\x00",), "br")],
            "error": [Response(400, {"Content-Encoding": "gzip"}, (error,))],
            "cut": [packed(lambda chunks: (gzip.compress(b"".join(chunks))[:40],), "gzip")],
        }

        result = self.run_scripts(scripts, "--max-http-response-bytes=100000")

        self.assert_outcomes(
            result,
            {
                "large": "HTTP_SIZE_LIMIT",
                "brotli": "API_PROTOCOL_ERROR",
                "error": "API_HTTP_ERROR",
                "cut": None,
            },
        )
        self.assertIn("compressed as br", result.stderr)
        self.assertIn("Too warm.", result.stderr)
