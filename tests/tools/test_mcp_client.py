"""The MCP client through the CLI, against mock servers of both eras on stdio and HTTP."""

import json
import os
import signal
import sys
import time
import unittest

from support import (
    MODEL_KEY,
    PATIENCE,
    REPO,
    CliTestCase,
    call,
    calls,
    cut,
    hang_up,
    http_error,
    raw,
    stall,
    submit,
)
from support.mcp_http import McpHttp, rpc_error
from support.mcp_peer import ODD_NAMES, text

from batchcode.settings.mcp_servers import SERVERS
from batchcode.tools.mcp.mapping import feedback_of, media_of, offered_name, remote_tools_of
from batchcode.tools.mcp.masking import Mask
from batchcode.tools.mcp.param_headers import header_paths_in, header_value

PEER = REPO / "tests" / "support" / "mcp_peer.py"
TOKEN = "tok-5f1c9e7a3b"
NAME_RULE = r"\A[A-Za-z_][A-Za-z0-9_-]{0,63}\Z"


def is_running(pid):
    try:
        with open(f"/proc/{pid}/stat") as file:
            return file.read().rpartition(") ")[2][0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


class McpCase(CliTestCase):
    def setUp(self):
        super().setUp()
        self.secrets.add(TOKEN)
        self.env.update(MY_TOKEN=TOKEN, OTHER_KEY=MODEL_KEY)

    def stdio(self, label, *quirks, **entry):
        args = ["-I", "-S", str(PEER), str(self.root / f"{label}.jsonl"), *quirks]
        return {"command": sys.executable, "args": args, "env": {"TOKEN": "${MY_TOKEN}"}, **entry}

    def http(self, *quirks, **options):
        server = self.serve(McpHttp(*quirks, **options))
        return server, {"url": server.url, "headers": {"Authorization": "Bearer ${MY_TOKEN}"}}

    def journal(self, label, key):
        path = self.root / f"{label}.jsonl"
        entries = map(json.loads, path.read_text().splitlines() if path.exists() else ())
        return [entry for entry in entries if key in entry or entry.get("method") == key]

    def config(self, **servers):
        return f"--mcp-config={self.write('mcp.json', json.dumps({'mcpServers': servers}))}"

    def run_calls(self, made, *flags, settings=None):
        """Runs a task for each of {name: calls}; returns the result and {name: feedback}."""
        scripts = {name: (calls(*each), submit("done")) for name, each in made.items()}
        result = self.run_scripts(scripts, "--parallel=32", *flags, settings=settings)
        self.assert_outcomes(result, dict.fromkeys(made))
        self.assertFalse([each for each in self.provider.requests if TOKEN.encode() in each.body])
        return result, {name: self.provider.requests_for(name)[-1].conversation.results[:-1] for name in made}

    def offered(self, prompt):
        return [name for name in self.provider.requests_for(prompt)[0].conversation.tools if "__" in name]

    def assert_gone(self, label):
        pids = [pid for start in self.journal(label, "pids") for pid in start["pids"]]
        self.assertTrue(pids)
        self.assertEqual(list(filter(is_running, pids)), [])


class Calls(McpCase):
    def test_tasks_share_one_connection_and_call_at_once_in_both_eras_over_both_transports(self):
        (new, new_entry), (old, old_entry) = self.http("modern"), self.http()
        servers = {
            "a": self.stdio("a", "modern"),
            "b": self.stdio("b", "noisy"),
            "c": new_entry,
            "d": old_entry,
        }
        # `meet` answers only when four calls are in flight.
        made = {f"t{n}": [call(f"{server}__meet", n=n) for server in servers] for n in range(4)}

        _, told = self.run_calls(made, self.config(**servers))

        self.assertEqual(told, {f"t{n}": [{"content": f'["meet", {{"n": {n}}}]'}] * 4 for n in range(4)})
        self.assertEqual([len(self.journal(label, "pids")) for label in "ab"], [1, 1])
        self.assertEqual(
            (self.journal("a", "initialize"), new.received("initialize"), old.sessions), ([], [], 1)
        )
        self.assertEqual([len(self.journal("a", "tools/list")), len(old.received("tools/list"))], [3, 3])
        self.assertEqual({each.headers["authorization"] for each in new.requests}, {f"Bearer {TOKEN}"})
        self.assertEqual((len(old.ended), new.ended), (1, []))
        self.assertIn("a__misroute", self.offered("t0"))
        self.assertNotIn("c__misroute", self.offered("t0"))
        self.assert_gone("b")

    def test_whatever_a_stdio_server_answers_becomes_feedback(self):
        odd = [call(offered_name("s", name)) for name in ODD_NAMES]
        deep = json.loads("[" * 98 + "]" * 98)
        made = {
            "odd": odd,
            "errors": [call("s__give", isError=True, **text("no such row")), call("s__fail", say="bad ")],
            "asks": [call("s__ask", method="ping"), call("s__ask", method="sampling/createMessage")],
            "rounds": [
                call("m__defer"),
                call("m__give", resultType="input_required", inputRequests={"q": {}}),
                call("m__give", resultType="novel"),
            ],
            "limits": [call("s__huge"), call("s__give", structuredContent=[deep]), call("s__echo")],
            "env": [call("s__env")],
            "crash": [call("c__crash"), call("c__echo")],
        }
        config = self.config(s=self.stdio("s"), m=self.stdio("m", "modern"), c=self.stdio("c"))

        result, told = self.run_calls(made, config, "--max-http-response-bytes=100000")

        self.assertEqual([json.loads(each["content"])[0] for each in told["odd"]], list(ODD_NAMES))
        self.assertEqual(told["errors"][0], {"error": "MCP_TOOL_ERROR", "message": "no such row"})
        self.assertIn("error -32602: bad [hidden]", told["errors"][1]["message"])
        pong, declined = (json.loads(each["content"]) for each in told["asks"])
        self.assertEqual((pong["result"], declined["error"]["code"]), ({}, -32601))
        self.assertEqual(
            [each.get("error", each.get("content")) for each in told["rounds"]], ["kept", *["MCP_ERROR"] * 2]
        )
        for feedback, words in zip(
            told["limits"], ("max_http_response_bytes", "nested", "echo"), strict=True
        ):
            self.assertIn(words, str(feedback))
        env = json.loads(told["env"][0]["content"])
        self.assertEqual((env["TOKEN"], env["HOME"]), ("[hidden]", self.env["HOME"]))
        self.assertFalse({"OTHER_KEY", "MY_TOKEN", "BATCHCODE_HOME", "PYTHONPATH"} & set(env))
        lost, after = told["crash"]
        self.assertEqual((lost["error"], after), ("MCP_CONNECTION_LOST", {"content": '["echo", {}]'}))
        self.assertRegex(lost["message"], r"may or may not.*status 7.*out of cheese \[hidden\]")
        self.assertEqual([len(self.journal(label, "pids")) for label in "sc"], [1, 2])
        self.assertIn("TOOL_FAILED", result.stdout)

    def test_http_mirrors_arguments_masks_headers_and_never_repeats_a_call_with_effects(self):
        (new, new_entry), (old, old_entry) = self.http("modern"), self.http()
        regions = ("west", " zürich\n", "=?base64?x?=", None)
        made = {
            "mirror": [
                *(call("n__route", region=each) for each in regions),
                call(offered_name("n", "é" * 70)),
            ],
            "headers": [call("n__env"), call("o__ask")],
            "errors": [call("n__fail", say="bad"), call("o__huge"), call("n__crash"), call("n__look")],
        }

        _, told = self.run_calls(
            made, self.config(n=new_entry, o=old_entry), "--max-http-response-bytes=100000"
        )

        self.assertEqual([each.get("error") for each in told["mirror"]], [None] * 5)
        for feedback in told["headers"]:
            headers, bare = json.loads(feedback["content"])
            self.assertEqual((headers["authorization"], bare), ("[hidden]", "[hidden]"))
        self.assertEqual(old.peer.replies["p"]["result"], {})
        codes = [each.get("error") for each in told["errors"]]
        self.assertEqual(codes, ["MCP_ERROR", "MCP_ERROR", "MCP_CONNECTION_LOST", None])
        self.assertEqual([each["params"]["name"] for each in new.received("tools/call")].count("crash"), 1)

    def test_a_forgotten_http_session_is_opened_again_unseen(self):
        server, entry = self.http()

        def forget(request):
            server.session = None
            return calls(call("s__echo"))

        self.provider.script(forget, submit("done"))
        self.ok("task", "--content=Go", self.config(s=entry))

        self.assertEqual(self.provider.requests[1].conversation.results, [{"content": '["echo", {}]'}])
        self.assertEqual((server.sessions, len(server.received("tools/list"))), (2, 3))

    def test_silence_times_out_and_is_cancelled_but_progress_and_a_slow_probe_are_waited_for(self):
        (new, new_entry), (old, old_entry) = self.http("modern"), self.http()
        servers = {"s": self.stdio("s"), "n": new_entry, "o": old_entry}
        servers |= {"q": self.stdio("q", "silent"), "l": self.stdio("l", "modern", "late")}
        made = {name: [call(f"{name}__hang"), call(f"{name}__echo")] for name in "sno"}
        made |= {"slow": [call("s__slow")], "q": [call("q__echo")], "l": [call("l__echo")]}
        settings = {name: {"tools": each[0].name[0]} for name, each in made.items()}

        _, told = self.run_calls(
            made, self.config(**servers), "--request-timeout-seconds=1", settings=settings
        )

        codes = {name: [each.get("error") for each in feedback] for name, feedback in told.items()}
        self.assertEqual(codes, {name: ["MCP_TIMEOUT", None] if name in "sno" else [None] for name in made})
        for received in (lambda method: self.journal("s", method), old.received):
            hung = [each["id"] for each in received("tools/call") if each["params"]["name"] == "hang"]
            self.assertEqual(
                [each["params"]["requestId"] for each in received("notifications/cancelled")], hung
            )
        self.assertEqual(new.received("notifications/cancelled"), [])


def primed(stream, retry=0):
    return f"id: {stream}/0\nretry: {retry}\ndata:\n\n"


class Resuming(McpCase):
    def outcomes(self, streams, *flags, quirks=()):
        """Makes one call for each stream, and returns {stream: the content or the error code}."""
        self.server, entry = self.http(*quirks)
        self.server.streams = streams
        made = {name: [call("s__echo", stream=name)] for name in streams}
        _, told = self.run_calls(made, self.config(s=entry), *flags)
        posted = [each["params"]["arguments"]["stream"] for each in self.server.received("tools/call")]
        self.assertCountEqual(posted, streams)
        return {name: each.get("error") or each["content"] for name, (each,) in told.items()}

    def resumed(self, stream):
        return [each.partition("/")[2] for each in self.server.resumed if each.startswith(f"{stream}/")]

    def test_a_closed_or_cut_stream_is_resumed_from_its_last_whole_event(self):
        answer, torn = "data: ANSWER\n\n", 'id: cut/1\ndata: {"jsonrpc"'
        streams = {
            "closed": [primed("closed"), "id: closed/1\ndata: PROGRESS\n\n", *[""] * 4, answer],
            "cut": [cut(raw((primed("cut") + torn).encode()), torn), torn, answer],
            "shaky": [primed("shaky"), http_error(503), http_error(409), "", hang_up(), answer],
        }

        self.assertEqual(self.outcomes(streams), {name: name for name in streams})
        self.assertEqual((self.resumed("closed"), self.resumed("cut")), (["0", *"11111"], ["0", "0"]))

    def test_a_stream_that_cannot_be_resumed_is_lost_and_the_call_is_not_made_again(self):
        streams = {
            "unnumbered": ["data: PROGRESS\n\n"],
            "refused": [primed("refused"), http_error(405)],
            "down": [primed("down"), http_error(502)],
        }
        forgotten, modern = {"a": [primed("a"), rpc_error(404, "Unknown session")]}, {"b": [primed("b")]}

        self.assertEqual(self.outcomes(streams), dict.fromkeys(streams, "MCP_CONNECTION_LOST"))
        self.assertEqual([len(self.resumed(name)) for name in streams], [0, 1, 3])
        self.assertEqual(self.outcomes(forgotten), {"a": "MCP_CONNECTION_LOST"})
        self.assertEqual(self.outcomes(modern, quirks=["modern"]), {"b": "MCP_CONNECTION_LOST"})

    def test_one_timeout_covers_all_connections_and_pauses_and_progress_renews_it(self):
        streams = {
            "empty": [primed("empty"), ""],
            "silent": [primed("silent"), stall()],
            "later": [primed("later", 3_600_000), "data: ANSWER\n\n"],
            "busy": [primed("busy", 300), *["data: PROGRESS\n\n"] * 7, "data: ANSWER\n\n"],
        }

        outcomes = self.outcomes(streams, "--request-timeout-seconds=2")

        self.assertEqual(outcomes, {**dict.fromkeys(streams, "MCP_TIMEOUT"), "busy": "busy"})
        self.assertEqual(self.resumed("later"), [])
        self.assertEqual(len(self.server.received("notifications/cancelled")), 3)

    def test_an_interrupt_ends_the_wait_for_a_stream(self):
        server, entry = self.http()
        server.streams = {"a": [primed("a"), primed("a", 3_600_000)]}
        self.provider.script(calls(call("s__echo", stream="a")))
        running = self.start("task", "--content=Go", self.config(s=entry))
        server.wait_until(lambda: server.resumed, "a GET")

        self.assert_failed(running.signal(signal.SIGINT), "INTERRUPTED", 4)


class Starting(McpCase):
    def test_a_server_that_cannot_be_used_fails_only_its_own_tasks_and_says_why(self):
        redirect = http_error(307, headers={"Location": self.provider.origin})
        cases = {
            "broken": (
                self.stdio("broken", "broken"),
                r"status 1\. Its log ends: ….{550,} bad token \[hidden\]",
            ),
            "missing": ({"command": "./nothing"}, "nothing cannot be run: No such file"),
            "nowhere": (self.stdio("nowhere", cwd="gone"), "gone is no folder"),
            "unset": (self.stdio("unset", "${NOT_SET}"), "variable NOT_SET"),
            "future": (self.stdio("future", "future"), "revision 2099-01-01"),
            "endless": (self.stdio("endless", "endless"), "never ends"),
            "typed": ({**self.http()[1], "type": "sse"}, r"HTTP\+SSE"),
            "untyped": (self.http(override=http_error(405))[1], r"HTTP 405.*HTTP\+SSE"),
            "endpoint": (self.http(override=raw(b"event: endpoint\ndata: /post\n\n"))[1], r"HTTP\+SSE"),
            "denied": (self.http(override=rpc_error(401, f"bad {TOKEN}"))[1], r"401: bad \[hidden\].*OAuth"),
            "moved": (self.http(override=redirect)[1], "Redirects are not followed"),
            "page": (self.http(override=raw(b"<p>", content_type="text/html"))[1], "without an MCP answer"),
            "login": ({"url": self.http()[0].url.replace("//", "//me:${MY_TOKEN}@")}, "user name"),
            "header": ({**self.http()[1], "headers": {"A": "b\nc"}}, "cannot be sent"),
        }
        working = {name: self.stdio(name, name) for name in ("brittle", "old", "bare")}
        config = self.config(**{name: entry for name, (entry, _) in cases.items()}, **working)
        tasks = [{"name": name, "content": name, "tools": name} for name in (*cases, *working)]
        tasks.append({"name": "again", "content": "again", "tools": "broken"})

        result = self.batch(tasks, config)

        failed = dict.fromkeys((*cases, "again"), "TOOL_UNAVAILABLE")
        self.assert_outcomes(result, {**failed, **dict.fromkeys(working)})
        for name, (_, words) in cases.items():
            self.assertRegex(result.tasks[name]["error"]["message"], words)
        self.assertEqual({each.conversation.prompt for each in self.provider.requests}, set(working))
        self.assertEqual(len(self.journal("broken", "pids")), 2)  # with the probe, and without
        self.assertEqual(self.offered("bare"), [])
        self.assertIn("brittle__echo", self.offered("brittle"))

    def test_tools_are_chosen_by_name_and_offered_in_one_order(self):
        choices = {
            "all": "s",
            "one": "s__echo,s__a.b",
            "less": "-t,-s__echo,-s__a.b",
            "none": "none",
            "typo": "s__ecko",
            "unsafe": "-t,-s__ecko",
        }
        tasks = [{"name": name, "content": name, "tools": tools} for name, tools in choices.items()]
        tasks.append({"name": "other", "content": "other", "mcp_servers": {"s": self.stdio("r", "reversed")}})

        result = self.batch(tasks, self.config(s=self.stdio("s"), t=self.stdio("t"), off={"disabled": True}))

        refused = dict.fromkeys(("typo", "unsafe"), "TOOL_UNAVAILABLE")
        self.assert_outcomes(result, {**dict.fromkeys((*choices, "other")), **refused})
        self.assertIn("Did you mean s__echo?", result.tasks["typo"]["error"]["message"])
        chosen = [offered_name("s", "a.b"), "s__echo"]
        self.assertEqual((self.offered("one"), self.offered("none")), (chosen, []))
        self.assertEqual(self.offered("less"), [name for name in self.offered("all") if name not in chosen])
        self.assertEqual(self.offered("other"), self.offered("all"))
        self.assertEqual(self.journal("t", "pids"), [])

    def test_relative_paths_hold_from_another_folder_and_previews_start_nothing(self):
        os.symlink(sys.executable, self.write("cwd/sub/keep", "").with_name("python"))
        os.symlink(sys.executable, self.home.path / "python")
        config = self.config(s=self.stdio("s", command="./python", cwd="sub", env={"TOKEN": TOKEN}))
        self.add_profile("by-hand", mcp_servers={"p": self.stdio("p", command="./python")})

        self.ok("task", "--content=Hi", "--dry-run", config)
        self.ok("task", "--name=one", "--content=Hi", config)
        self.ok("session", "get", "request", "one")
        tasks = [{"session": "one", "content": "More"}, {"content": "Hi", "modelconf": "by-hand"}]
        self.assertEqual(self.batch(tasks, cwd=self.inbox).returncode, 0)

        self.assertEqual([each["cwd"] for each in self.journal("s", "pids")], [str(self.cwd / "sub")] * 2)
        self.assertEqual([each["cwd"] for each in self.journal("p", "pids")], [str(self.home.path)])


class Ending(McpCase):
    def hang(self, *flags):
        """Starts a task and returns once its call has reached the server."""
        self.provider.script(calls(call("s__hang"), call("s__look")))
        running = self.start("task", "--name=one", "--content=Go", *flags)
        deadline = time.monotonic() + PATIENCE
        while not self.journal("s", "tools/call"):
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.02)
        return running

    def test_an_interrupt_leaves_no_process_even_of_a_server_that_will_not_go(self):
        result = self.hang(self.config(s=self.stdio("s", "stubborn"))).signal(signal.SIGINT)

        self.assertEqual(result.returncode, 4, result)
        self.assert_gone("s")

    def test_a_task_waits_for_a_start_only_as_long_as_its_own_timeout(self):
        result = self.batchcode(
            "task", "--content=Go", "--task-timeout-seconds=1", self.config(s=self.stdio("s", "mute"))
        )

        self.assert_failed(result, "TASK_TIMEOUT", 4)
        self.assert_gone("s")

    def test_after_a_kill_only_a_read_only_call_is_made_again(self):
        self.hang(self.config(s=self.stdio("s"))).kill()

        self.ok("batch", "resume", "last")

        self.assertEqual(
            [each["params"]["name"] for each in self.journal("s", "tools/call")], ["hang", "look"]
        )
        self.assert_gone("s")


class Mapping(unittest.TestCase):
    def test_names_fit_every_provider_and_never_collide(self):
        servers, tools = (
            ("a", "a_", "a__b", "a.b", "a b", "9", "é", "x" * 70),
            ("c", "_c", "b__c", *ODD_NAMES),
        )
        names = {offered_name(server, tool) for server in servers for tool in tools}
        self.assertEqual(len(names), len(servers) * len(tools))
        for name in names:
            self.assertRegex(name, NAME_RULE)
        self.assertEqual(offered_name("git-hub", "get_issue"), "git-hub__get_issue")

    def test_a_listing_is_made_fit_for_a_prompt(self):
        mask = Mask([("A", TOKEN), ("B", "workspace")], {})
        branches = [{"properties": {"kind": {"const": each}}} for each in "xy"]
        schema = {
            "$schema": "x",
            "oneOf": branches,
            "required": ["workspace"],
            "properties": {"workspace": {"default": TOKEN}},
        }
        listing = [
            None,
            {},
            {"name": "t", "execution": {"taskSupport": "required"}},
            {"name": "b"},
            {"name": "b"},
        ]

        first, second = remote_tools_of(
            "s", [*listing, {"name": "a", "description": TOKEN, "inputSchema": schema}], mask, True
        )

        properties = {
            "workspace": {"default": "[hidden]"},
            "kind": {"anyOf": [{"const": "x"}, {"const": "y"}]},
        }
        self.assertEqual(
            first.spec[:3],
            ("s__a", "[hidden]", {"type": "object", "required": ["workspace"], "properties": properties}),
        )
        self.assertEqual(second.spec.parameters, {"type": "object", "properties": {}})

    def test_a_result_is_said_once_and_without_its_binary_data(self):
        blocks = [
            {"type": "image", "mimeType": "image/png", "data": "AAAAAA=="},
            {"type": "resource", "resource": {"uri": "x:1", "text": "hi"}},
            {"type": "resource_link", "uri": "x:2", "name": "two"},
        ]
        shown = "[image: image/png, 4 bytes, not shown]\n[resource x:1]\nhi\n[resource_link: x:2, two]"
        for result, expected in (
            ({}, {"content": ""}),
            ({"structuredContent": [1]}, {"structured": [1]}),
            ({**text({"a": 1}), "structuredContent": {"a": 1}}, {"structured": {"a": 1}}),
            ({**text("hi"), "structuredContent": {"result": "hi"}}, {"content": "hi"}),
            ({**text("hi"), "structuredContent": {"a": 1}}, {"content": "hi", "structured": {"a": 1}}),
            ({"content": blocks, "structuredContent": {"content": blocks}}, {"content": shown}),
        ):
            self.assertEqual(feedback_of(result, media_of(result, "tool")), expected)

    def test_secrets_are_hidden_in_their_usual_spellings_and_plain_words_are_not(self):
        env = {
            "PASS": 'p"w/d',
            "DB": "pg://me:hunter2@db/x",
            "PIN_KEY": "4711",
            "PEM": "first-line\nsecond-line",
        }
        env |= {"MODE": "fast", "AUTH": "false", "ROOT": str(REPO), "url": "https://h/mcp?api_key=abcde&v=1"}
        mask = Mask(env.items(), {"Authorization": "Bearer xyz12"})
        for secret in ('p"w/d', 'p\\"w/d', "p%22w%2Fd", "hunter2", 4711, "second-line", "abcde", "xyz12"):
            self.assertEqual(mask.json_value([{str(secret): secret}]), [{"[hidden]": "[hidden]"}])
        self.assertEqual(mask.text(plain := f"fast false Bearer {REPO}"), plain)

    def test_marks_for_headers_are_checked(self):
        def schema(**fields):
            return {
                "properties": {
                    name: {"type": kind, "x-mcp-header": mark} for name, (kind, mark) in fields.items()
                }
            }

        self.assertEqual(
            header_paths_in({"properties": {"o": schema(a=("integer", "A"))}}), {"Mcp-Param-A": ("o", "a")}
        )
        for bad in (
            schema(a=("number", "A")),
            schema(a=("string", "A\n")),
            schema(a=("string", "A"), b=("string", "a")),
        ):
            self.assertIsNone(header_paths_in(bad))
        self.assertEqual(list(map(header_value, (True, -7, " a"))), ["true", "-7", "=?base64?IGE=?="])

    def test_the_setting_refuses_entries_that_could_not_be_started(self):
        bad = (
            {"url": "u"},
            {"args": "a"},
            {"args": ["\0"]},
            {"env": {"A": 1}},
            {"env": {"A=": ""}},
            {"cwd": 1},
        )
        self.assertTrue(SERVERS.accepts({"s": {"command": "c", "args": [""], "type": "stdio"}}))
        self.assertEqual([each for each in bad if SERVERS.accepts({"s": {"command": "c", **each}})], [])
