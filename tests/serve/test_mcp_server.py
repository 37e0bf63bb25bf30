"""`batchcode mcp`: the protocol, the tools for tasks and the operator's policy."""

import os
import signal
import subprocess
import unittest
from unittest import mock

from support import MODEL_KEY, CliTestCase, Usage, call, calls, echo, http_error, stall, submit
from support.mcp_host import META, Host

from batchcode.api.policy import FREE, QUOTAS, OperatorPolicy
from batchcode.api.start import start
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.serve.call import PendingCall
from batchcode.settings.merge import Resolver
from batchcode.settings.profiles import Change
from batchcode.settings.table import Settings
from batchcode.tasks.options import Options
from batchcode.tasks.stage import Stage
from batchcode.tasks.task import Prompt, Task


def tasks(*names):
    return [{"name": name, "content": name} for name in names]


def statuses(document):
    return [task["status"] for task in document["tasks"]]


class Protocol(CliTestCase):
    def test_the_revision_without_a_handshake(self):
        host = Host(self)
        found, listed = host.ask("server/discover")["result"], host.ask("tools/list")["result"]
        self.assertEqual(found["supportedVersions"][:2], ["2026-07-28", "2025-11-25"])
        self.assertEqual(found["capabilities"], {"tools": {}})
        self.assertEqual(
            [each["name"] for each in listed["tools"]],
            [
                "run_tasks",
                "map_rows",
                "wait_batch",
                "list_sessions",
                "follow_session",
                "send_message",
                "cancel_session",
            ],
        )
        for result in (found, listed):
            self.assertEqual((result["resultType"], result["cacheScope"]), ("complete", "public"))
            self.assertGreaterEqual(result["ttlMs"], 0)
            self.assertEqual(result["_meta"][META + "serverInfo"]["name"], "batchcode")
        error = host.ask("tools/list", {META + "protocolVersion": "1900-01-01"})["error"]
        self.assertEqual(error["code"], -32022)
        self.assertEqual(error["data"], {"supported": found["supportedVersions"], "requested": "1900-01-01"})
        self.assertEqual(host.ask("tools/list", {META + "clientCapabilities": None})["error"]["code"], -32602)

    def test_the_handshake_and_messages_that_are_wrong(self):
        host = Host(self, meta={})
        self.assertEqual(host.ask("tools/list")["error"]["code"], -32602)
        self.assertEqual(host.ask("ping")["result"], {})
        for asked, given in (("2025-06-18",) * 2, ("1.0", "2025-11-25"), ("2025-11-25",) * 2):
            result = host.ask("initialize", protocolVersion=asked, capabilities={})["result"]
            self.assertEqual(result["protocolVersion"], given)
        self.assertEqual(list(host.ask("tools/list")["result"]), ["tools"])
        self.assertEqual(host.run({"content": "中\n\ud800"})["tasks"][0]["answer"], "echo: 中\n\ufffd")
        cases = [
            (b"{nope", [(None, -32700)]),
            (b"\xff", [(None, -32700)]),
            (b"[" * 5000, [(None, -32700)]),
            (b'{"jsonrpc":"2.0","id":"twice","method":"ping","method":"ping"}', [("twice", -32700)]),
            (b"x" * (65 << 20), [(None, -32600)]),
            ([{"jsonrpc": "2.0", "id": "in", "method": "ping"}], [(None, -32600)]),
            ({"id": "old", "method": "ping"}, [("old", -32600)]),
            ({"jsonrpc": "2.0", "id": None, "method": "ping"}, [(None, -32600)]),
            ({"jsonrpc": "2.0", "id": "p", "method": "ping", "params": [1]}, [("p", -32602)]),
            ({"jsonrpc": "2.0", "id": "m", "method": "prompts/list"}, [("m", -32601)]),
            ({"jsonrpc": "2.0", "id": "t", "method": "tools/call", "params": {"name": []}}, [("t", -32602)]),
            (b" \r", []),
            ({"jsonrpc": "2.0", "method": "notifications/initialized"}, []),
            ({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": {}}}, []),
            ({"jsonrpc": "2.0", "id": "r", "result": {}}, []),
        ]
        for line, expected in cases:
            before = len(host.messages)
            host.write(line)
            host.ask("ping")
            said = [(each.get("id"), each["error"]["code"]) for each in host.messages[before:-1]]
            self.assertEqual(said, expected, repr(line)[:80])
        for tool, arguments, code in (
            ("run_tasks", {}, "INVALID_ARGUMENT"),
            ("run_tasks", {"tasks": []}, "INVALID_ARGUMENT"),
            ("run_tasks", {"tasks": tasks("a"), "budget_tokens": 9}, "INVALID_ARGUMENT"),
            ("run_tasks", {"tasks": tasks("a"), "timeout": -1}, "INVALID_ARGUMENT"),
            ("run_tasks", {"tasks": tasks("a"), "batch": "../up"}, "INVALID_NAME"),
            ("run_tasks", {"tasks": ["text"], "timeout": 0}, "INVALID_TASK"),
            ("run_tasks", {"tasks": [{"content": "a", "max_tool_calls": "9"}]}, "INVALID_CONFIG"),
            ("run_tasks", {"tasks": tasks("a", "a")}, "DUPLICATE_SESSION"),
            ("wait_batch", {"batch": "nothing", "timeout": 10**400}, "NOT_FOUND"),
            ("list_sessions", {"limit": 0}, "INVALID_ARGUMENT"),
        ):
            self.assertEqual(host.call(tool, **arguments)["error"]["code"], code, arguments)
        self.assertEqual(host.close()[::2], (0, ""))

    def test_a_server_that_could_run_nothing_does_not_start(self):
        self.assert_refused("MISSING_PRICES", "mcp", "--budget-cost=1")
        self.assert_refused("INVALID_CONFIG", "mcp", "--workdir=nowhere")


class Calls(CliTestCase):
    def test_results_progress_resuming_and_listing(self):
        host, gate = Host(self), self.provider.gate()
        self.provider.script_for("b", gate.hold(echo))
        self.provider.script_for("c", http_error(400))
        number = host.begin("run_tasks", token=0, tasks=tasks("a", "b", "c"), batch="three")
        host.wait_for(lambda message: message.get("params", {}).get("progress") == 2)
        gate.open()
        document = host.document(number)
        self.assertEqual(statuses(document), ["completed", "completed", "failed"])
        *notices, last = host.messages
        self.assertIs(last["result"]["isError"], False)
        figures = [each["params"]["progress"] for each in notices]
        self.assertEqual((figures, figures[-1]), (sorted(set(figures)), 3))
        self.assertEqual(
            {(each["params"]["progressToken"], each["params"]["total"]) for each in notices}, {(0, 3)}
        )
        self.assertEqual(document, self.batchcode("batch", "show", "three", "--json").json)
        self.assertEqual(host.call("wait_batch", batch=document["batch"]), document)

        self.assertEqual(host.run(*tasks("a", "b", "c"), batch="three")["counts"], {"completed": 3})
        self.assertEqual(len(self.provider.requests_for("a")), 2)
        page = host.call("list_sessions", limit=2)
        self.assertEqual([(each["name"], each["turns"]) for each in page["sessions"]], [("a", 1), ("b", 1)])
        rest = host.call("list_sessions", after=page["next"])
        self.assertEqual(([each["name"] for each in rest["sessions"]], list(rest)), (["c"], ["sessions"]))
        missing = host.begin("run_tasks", tasks=[{"session": "nobody", "content": "Hi"}])
        self.assertIs(host.response(missing)["result"]["isError"], True)

    def test_work_goes_on_after_a_timeout_while_other_calls_are_served(self):
        host, gate = Host(self), self.provider.gate()
        self.provider.script_for("slow", gate.hold(echo))
        started = host.run(*tasks("slow"), batch="long", timeout=0)
        self.assertEqual((started["state"], started["tasks"], started["exit"]), ("running", [], 3))
        self.assertIs(host.messages[-1]["result"]["isError"], False)
        gate.wait_for()
        waiting = host.begin("wait_batch", batch=started["batch"])
        host.write({"jsonrpc": "2.0", "id": waiting, "method": "ping"})
        self.assertEqual(host.response(waiting)["error"]["code"], -32600)
        host.messages.clear()
        self.assertEqual(host.call("wait_batch", batch="long", timeout=0.01)["counts"], {"running": 1})
        self.assertEqual(host.run(*tasks("slow"), batch="long")["error"]["code"], "BUSY")
        self.assertEqual(statuses(host.run(*tasks("quick"))), ["completed"])
        gate.open()
        self.assertEqual(host.document(waiting)["tasks"][0]["answer"], "echo: slow")

    def test_a_cancelled_call_is_not_answered_and_keeps_what_was_paid_for(self):
        host = Host(self, "--parallel=1")
        self.provider.script_for("b", calls(call("list_directory", path=str(self.inbox))), stall())
        number = host.begin("run_tasks", token="t", tasks=tasks("a", "b", "c"), batch="cut")
        self.provider.wait_for_requests(4)
        host.cancel(number)
        host.ask("ping")
        said = len(host.messages)
        self.assertEqual(host.run(*tasks("a", "b", "c"), batch="cut")["counts"], {"completed": 3})
        self.assertEqual([each.conversation.step for each in self.provider.requests_for("b")], [0, 1, 1, 2])
        self.assertEqual(len(self.provider.requests_for("a")), 2)

        self.provider.script_for("d", stall())
        host.run(*tasks("d"), batch="background", timeout=0)
        waiting = host.begin("wait_batch", token="w", batch="background")
        host.wait_for(lambda message: message.get("params", {}).get("progressToken") == "w")
        host.cancel(waiting)
        self.assertEqual(host.call("wait_batch", batch="background")["state"], "interrupted")
        host.close()
        self.assertEqual([each for each in host.messages if each.get("id") in (number, waiting)], [])
        self.assertNotIn("t", [each.get("params", {}).get("progressToken") for each in host.messages[said:]])

    @unittest.skipUnless(os.path.exists("/dev/full"), "needs a device that is always full")
    def test_output_that_cannot_be_written_ends_with_the_input_and_no_traceback(self):
        with open("/dev/full", "wb") as full:
            running = self.start("mcp", stdin=subprocess.PIPE, stdout=full)

        result = running.finish(b'{"jsonrpc":"2.0","id":1,"method":"ping"}\n')

        self.assertEqual((result.returncode, result.stderr), (0, ""))

    def test_the_end_of_input_or_a_signal_saves_and_exits(self):
        for name, number, status in (("eof", None, 0), ("term", signal.SIGTERM, 4)):
            host, gate = Host(self), self.provider.gate()
            self.provider.script_for(name, gate.hold(echo), gate.hold(echo))
            host.run(*tasks(f"behind {name}"), timeout=0)
            waiting = host.begin("run_tasks", tasks=tasks(name))
            gate.wait_for(2)
            self.assertEqual(host.close(number).returncode, status)
            self.assertEqual(host.document(waiting)["state"], "interrupted")
            for session in map(self.home.session, (name, f"behind {name}")):
                self.assertEqual(session.audits[0]["status"], "interrupted")
                self.assertFalse(session.journal.exists())

    def test_another_processs_batch_can_be_awaited_but_not_stopped(self):
        host, gate = Host(self), self.provider.gate()
        self.provider.script(gate.hold(echo))
        other = self.start("task", "--batch=theirs", "--content=Hi")
        gate.wait_for()
        first = host.begin("wait_batch", token=1, batch="theirs")
        host.wait_for(lambda message: "params" in message)
        host.cancel(first)
        second = host.begin("wait_batch", batch="theirs")
        host.ask("ping")
        gate.open()
        self.assertEqual((statuses(host.document(second)), other.finish().returncode), (["completed"], 0))

    def test_parallel_holds_across_calls(self):
        host, gate = Host(self, "--parallel=2"), self.provider.gate()
        self.provider.default = gate.hold(echo)
        batches = [host.run(*tasks(f"a{n}", f"b{n}"), timeout=0)["batch"] for n in range(3)]
        gate.wait_for(2)
        while host.call("wait_batch", batch=batches[-1], timeout=0.02)["counts"] != {"running": 2}:
            pass
        self.assertEqual(len(gate.arrivals), 2)
        gate.open()
        self.assertEqual({host.call("wait_batch", batch=each)["state"] for each in batches}, {"completed"})
        self.assertEqual(self.provider.most_in_flight, 2)

    def test_the_budget_is_for_the_servers_whole_life(self):
        self.add_profile("mock", stop_on_submit=True, price_input=1, price_output=1)
        self.provider.default = submit("ok", usage=Usage(1000, 0, 0))
        self.provider.script_for("rich", http_error(400))
        self.batch(tasks("rich"), "--batch=rich", "--budget-tokens=99000000", "--budget-cost=99")
        self.batch(tasks("poor"), "--batch=poor", "--budget-tokens=1")
        host = Host(self, "--budget-tokens=3500")
        for refused in (host.run({"content": "x" * 50_000}), host.run(*tasks("poor"), batch="poor")):
            self.assertEqual(refused["tasks"][0]["error"]["code"], "BUDGET_EXCEEDED")
        numbers = [host.begin("run_tasks", tasks=tasks(f"a{n}", f"b{n}")) for n in range(3)]
        self.assertEqual(sum(host.document(each)["counts"].get("completed", 0) for each in numbers), 3)
        error = host.run(*tasks("rich"), batch="rich")["tasks"][0]["error"]
        self.assertIn("The server has spent 3000 of its 3500 tokens", error["message"])
        self.assertEqual(len(self.provider.requests), 1 + 3)
        host = Host(self, "--budget-cost=0.0015")
        self.assertEqual([statuses(host.run({"content": "Hi"})) for _ in "12"], [["completed"], ["failed"]])

    def test_a_daily_budget_is_one_count_for_the_servers_of_a_home(self):
        self.add_profile("mock", stop_on_submit=True, price_input=1, price_output=1)
        self.provider.default = submit("ok", usage=Usage(1000, 0, 0))
        hosts = [Host(self, "--budget-cost=0.0015", "--daily") for _ in "12"]
        self.assertEqual(
            [statuses(each.run({"content": "Hi"})) for each in hosts], [["completed"], ["failed"]]
        )


class Limits(CliTestCase):
    def assert_denied(self, host, key, tool="run_tasks", **arguments):
        before = self.home.files(), len(self.provider.requests)
        error = host.call(tool, **arguments).get("error", {})
        self.assertEqual((error.get("code"), error.get("key")), ("POLICY_DENIED", key), arguments)
        self.assertIn(key, error["message"])
        self.assertEqual((self.home.files(), len(self.provider.requests)), before)

    def test_a_client_may_narrow_but_never_widen(self):
        self.add_profile("mock", max_tool_calls=5, context_limit="32k")
        host = Host(self, "--max-model-calls=4", "--tools=read_file,list_directory")
        host.ask("ping")
        fixed = Settings.fields.keys() - {*FREE, *QUOTAS, "tools"}
        self.assertLessEqual({"url", "api_key", "workdir", "read_roots", "mcp_servers", "parallel"}, fixed)
        cases = [(key, {key: Settings.fields[key].default}) for key in fixed]
        cases += [(key, {"unset": [key.replace("_", "-")]}) for key in ("max_model_calls", "tools", "url")]
        cases += [(key, {key: value}) for key in ("max_model_calls", "max_tool_calls") for value in (0, 6)]
        cases += [("context_limit", {"context_limit": value}) for value in (None, "reset", "33k")]
        cases += [("tools", {"tools": value}) for value in (None, "+write_file", ["edit_file"], "unheard_of")]
        cases += [("api_key", {"api_key": MODEL_KEY})]
        for key, asked in cases:
            self.assert_denied(host, key, tasks=[{"content": "fine"}, {"content": "wide", **asked}])
        narrow = {"max_model_calls": 2, "context_limit": "8k", "max_output_tokens": 50, "temperature": 0}
        document = host.run(
            {"content": "less", "tools": "-read_file", "system_prompt": "Be brief.", **narrow},
            {"content": "none", "tools": "none", "unset": ["top_p"], "answer_schema": {"type": "string"}},
        )
        self.assertEqual(document["counts"], {"completed": 2})
        less, none = (self.provider.requests_for(prompt)[0] for prompt in ("less", "none"))
        self.assertEqual(
            (set(less.conversation.tools), less.json["temperature"]), ({"list_directory", "submit_answer"}, 0)
        )
        self.assertEqual(set(none.conversation.tools), {"submit_answer"})

    def test_attachments_obey_the_read_rules(self):
        for path in ("cwd/ok.txt", "cwd/.env", "cwd/id.pem", "cwd/hush/a.txt", "outside.txt"):
            self.write(path, f"text of {path}")
        (self.cwd / "link").symlink_to(self.root / "outside.txt")
        os.mkfifo(self.cwd / "pipe")
        host = Host(self, "--workdir=.", f'--deny-read-paths=["{self.cwd}/hush"]')
        host.ask("ping")
        profile = f"{self.home.path}/model/mock.txt"
        for path in (".env", "id.pem", "hush/a.txt", "../outside.txt", "../absent", "link", "pipe", profile):
            self.assert_denied(host, "attach", tasks=[{"content": "Read", "attach": [path]}])
        self.assertEqual(
            host.run({"content": "R", "attach": ["no"]})["error"]["code"], "LOCAL_OPERATION_FAILED"
        )
        document = host.run({"content": "Read", "attach": ["ok.txt"]})
        self.assertIn("text of cwd/ok.txt", document["tasks"][0]["answer"])
        self.assertEqual(host.call("wait_batch", batch=document["batch"]), document)

    def test_stored_sessions_and_batches_cannot_widen_it(self):
        stored = {
            "url": self.provider.url + "?other",
            "modelconf": "deepseek-flash",
            "workdir": str(self.root),
            "max_tool_calls": 0,
            "tools": "+edit_file",
            "headers": {"X-Team": "a"},
        }
        self.add_profile("mock", max_tool_calls=5)
        for key, value in stored.items():
            self.home.add_session(key, conf={key: value})
        modest = {
            "temperature": 0,
            "read_roots": [],
            "websearch": "none",
            "tools": "none",
            "max_model_calls": 9,
        }
        self.home.add_session("modest", conf=modest)
        outside = self.write("outside.txt", "private")
        batches = {
            "read_roots": (f'--read-roots=["{self.root}"]',),
            "api_key": (f"--api-key={MODEL_KEY}x",),  # which only the session records
            "attach": (f"--attach={outside}",),
            "each": (f"--each={outside}",),
        }
        self.provider.keys.add(f"{MODEL_KEY}x")
        for running in [
            self.start("task", f"--batch={key}", "--content=Hi", *batches[key]) for key in batches
        ]:
            self.assertEqual(running.finish().returncode, 0)
        host = Host(self, "--workdir=.", "--max-model-calls=4")
        host.ask("ping")
        for key in stored:
            for task in (
                {"session": key, "content": "Hi"},
                {"session": self.home.session(key).id, "name": "renamed", "content": "Hi"},
                {"session": key, "rerun": {"msg_id": 1}},
                {"session": key, "resume": True},
                {"fork_from": key, "content": "Hi"},
            ):
                self.assert_denied(host, key, tasks=[task])
        for key in batches:
            self.assert_denied(host, key, "wait_batch", batch=key)
            self.assert_denied(host, key, tasks=[{"content": "Hi"}], batch=key)
        listed = {each["name"] for each in host.call("list_sessions")["sessions"]}
        self.assertEqual(listed & {*stored, "modest"}, {"modest"})
        document = host.run(
            {"session": "modest", "content": "Hi"},
            {"fork_from": "modest", "content": "Hi", "needs": ["modest"]},
        )
        self.assertEqual(document["counts"], {"completed": 2})
        self.assertEqual(self.home.session("modest").conf["max_model_calls"], 4)

    def test_what_admission_resolved_is_checked_whatever_came_before(self):
        home, task = (
            Home(str(self.home.path)),
            Task(Prompt("Hi"), change=Change({"write_roots": [str(self.root)]})),
        )
        policy = OperatorPolicy(Resolver(home), Change(), needs_prices=False)
        with self.assertRaises(Failure) as caught:
            start(home, [Stage([task], guard=policy)], Options())
        self.assertEqual((caught.exception.where, self.home.names), ({"key": "write_roots"}, {}))

    def test_a_tool_that_the_operator_took_from_an_mcp_server_stays_away(self):
        servers = {"fs": {"command": "never-started"}, "db": {"command": "never-started"}}
        granted = Change({"mcp_servers": servers, "tools": "fs,-fs__write,db__read"})
        policy = OperatorPolicy(Resolver(Home(str(self.home.path))), granted, needs_prices=False)
        self.assertEqual(policy.confined({"tools": "fs"})["tools"], ["fs", "-fs__write"])
        self.assertEqual(policy.confined({"tools": "fs__read,db__read"})["tools"], ["fs__read", "db__read"])
        for asked in ("fs__write", "+fs__write", "db", "+db__write", "none,+fs"):
            self.assertRaises(Failure, policy.confined, {"tools": asked})


class Parts(unittest.TestCase):
    def test_heartbeats_rise_strictly_and_stay_below_the_next_count(self):
        sent = []
        reporter = PendingCall("t", sent.append)
        with mock.patch("batchcode.serve.call._HEARTBEAT_SECONDS", 0):
            for done in (*[0] * 500, 1, 0, 1, 2, 2):
                reporter.progress(done, 2)
        figures = [message["params"]["progress"] for message in sent]
        self.assertEqual((len(figures), figures[-1], figures), (504, 2, sorted(set(figures))))
