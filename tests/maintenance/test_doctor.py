"""doctor: the DNS check against a scripted resolver, and the probe against servers on loopback."""

import shutil
import socket
import ssl
import subprocess
import sys
import unittest

from support import (
    MODEL_KEY,
    CliTestCase,
    LoopbackServer,
    Provider,
    call,
    calls,
    cut,
    http_error,
    json_body,
    say,
    submit,
)
from support.server import read_request

# No query leaves the process: a host's first label says how its lookups go.
RESOLVER = """
import itertools, socket, threading
turns = itertools.count()
def getaddrinfo(host, *_, flags=0, **__):
    if not flags and host.startswith("silent"):
        threading.Event().wait()
    if flags or host.startswith("gone") or (host.startswith("flaky") and next(turns) == 1):
        raise socket.gaierror(-2, "Name or service not known")
    return [(2, 1, 6, "", ("127.0.0.1", 0))]
socket.getaddrinfo = getaddrinfo
from batchcode.cli.main import run
run()
"""
SCRIPTED_DNS = (sys.executable, "-S", "-c", RESOLVER)
CALL = {"id": "c", "type": "function", "function": {"name": "submit_answer", "arguments": '{"answer":"x"}'}}


class Dns(CliTestCase):
    def test_it_reports_each_host_once_and_needs_and_sends_no_key(self):
        self.home.update_profile("mock", api_key="")
        result = self.ok("doctor")
        self.assertRegex(result.stdout, r"\Adoctor/127.0.0.1: ok, median=\d\.\d\ds\n\[poppler: .*]\n\Z")
        self.assertEqual(result.stderr, "[critical 0, warning 0]\n")
        self.assertEqual((self.provider.connections, self.tavily.connections), (0, 0))

    def test_lost_and_late_lookups_are_warnings(self):
        self.add_profile("far", url="https://flaky.invalid/v1")
        urls = {"url": "https://gone.invalid/s", "extract_url": "https://silent.invalid/e"}
        self.home.write_profile("far", urls, "websearch")
        flags = ("--modelconf=far", "--websearch=far", "--samples=2", "--timeout=0.2", "--json")
        result = self.batchcode("doctor", *flags, command=SCRIPTED_DNS)
        report = result.json
        hosts = report.pop("hosts")
        self.assertIsInstance(report.pop("poppler"), bool)
        self.assertEqual(report, {"mode": "read-only", "status": "warning", "checks": "system DNS only"})
        self.assertEqual(
            [(h["host"], [s["status"] for s in h["samples"]], h["successes"], h["status"]) for h in hosts],
            [
                ("flaky.invalid", ["ok", "failed"], 1, "warning"),
                ("gone.invalid", ["failed", "failed"], 0, "failed"),
                ("silent.invalid", ["timeout", "timeout"], 0, "failed"),
            ],
        )
        self.assertEqual(
            [h["median_seconds"] for h in hosts], [hosts[0]["samples"][0]["elapsed"], None, None]
        )
        self.assertEqual((result.returncode, result.codes("warning")), (1, ["DNS"] * 3))

    def test_bad_input_is_refused(self):
        self.assert_refused("INVALID_ARGUMENT", "doctor", "--samples=11")
        self.assert_refused("INVALID_ARGUMENT", "doctor", "--timeout=nan")
        self.assert_refused("MISSING_API_KEY", "doctor", "--probe", "--api-key=")


class TunnelledProvider(Provider):
    """A proxy that is itself the far end of every tunnel."""

    def __init__(self, context):
        self._context, self.tunnels = context, []
        super().__init__()

    def _serve(self, connection, number):
        with connection.makefile("rb", buffering=0) as stream:
            self.tunnels.append(read_request(stream, number))
        connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        try:
            secured = self._context.wrap_socket(connection, server_side=True)
        except OSError:
            return
        super()._serve(secured, number)


class LoginProxy(LoopbackServer):
    def choose(self, request):
        return http_error(407)


class Probe(CliTestCase):
    def probe(self, *flags, **options):
        return self.start("doctor", "--probe", "--json", *flags, **options)

    def assert_stops_at(self, running, stage, words, status="failed"):
        result = running.finish()
        problems = [each for each in result.json["stages"] if each["status"] in ("failed", "warning")]
        self.assertEqual([(each["stage"], each["status"]) for each in problems], [(stage, status)], result)
        self.assertIn(words, result.diagnostic("PROBE"))
        self.assertIn(problems[0]["fix"], result.diagnostic("PROBE"))
        self.assertEqual((result.returncode, result.json["status"]), (1, status))
        return {each["stage"]: each["status"] for each in result.json["stages"]}

    def test_a_working_model_takes_one_request_and_leaves_no_session(self):
        before = self.home.files()
        lines = self.ok("doctor", "--probe").stdout.splitlines()
        self.assertEqual(lines[0], f"[probe ok: mock-model at {self.provider.url}]")
        stages = ("dns", "connect", "proxy", "tls", "auth", "model", "streaming", "tools")
        for stage, line in zip(stages, lines[1:], strict=True):
            outcome = "skipped" if stage in ("proxy", "tls") else r"ok, \d+\.\d\ds"
            self.assertRegex(line, rf"^probe/{stage}: {outcome}\. ")
        self.assertEqual((len(self.provider.requests), self.home.files()), (1, before))

    def test_each_fault_of_the_request_is_put_on_its_stage_and_not_retried(self):
        whole = {
            "choices": [{"message": {"role": "assistant", "tool_calls": [CALL]}, "finish_reason": "stop"}]
        }
        cases = {
            "key": (http_error(401, f"Bad key {MODEL_KEY}"), "auth", "Check the key"),
            "credit": (http_error(402), "auth", "Add credit"),
            "unknown": (http_error(404, "No such model"), "model", "Check --model"),
            "down": (http_error(503, "upstream is down"), "model", "503"),
            "toolless": (http_error(400, "This model does not support tools"), "tools", "--jinja"),
            "chatty": (say("ready"), "tools", "did not"),
            "clumsy": (calls(call("submit_answer", text="x")), "tools", "wrong arguments"),
            "short": (say("Hm", finish="length"), "tools", "--max-output-tokens"),
            "cut": (cut(submit("ready"), "\n\n"), "streaming", "--stream=false"),
            "whole": (json_body(whole), "streaming", "one piece", "warning"),
        }
        self.provider.default = lambda request: cases[request.conversation.model][0]
        started = {model: self.probe(f"--model={model}") for model in cases}
        seen = {model: self.assert_stops_at(started[model], *case[1:]) for model, case in cases.items()}
        self.assertEqual((seen["unknown"]["auth"], seen["key"]["model"]), ("untested", "untested"))
        self.assertEqual(len(self.provider.requests), len(cases))

    def test_each_fault_of_the_way_is_put_on_its_stage(self):
        closed = socket.socket()  # bound, so that the port is ours, but not listening
        closed.bind(("127.0.0.1", 0))
        silent = socket.create_server(("127.0.0.1", 0))
        self.addCleanup(closed.close)
        self.addCleanup(silent.close)
        far, proxy = "--url=https://gone.invalid/v1", self.serve(LoginProxy())
        self.secrets.add("hunter2")
        login = {"HTTPS_PROXY": f"http://me:hunter2@127.0.0.1:{proxy.port}"}
        cases = [
            (self.probe(far, command=SCRIPTED_DNS), "dns", "resolv.conf"),
            (self.probe(f"--url=http://127.0.0.1:{closed.getsockname()[1]}/v1"), "connect", "refused"),
            (self.probe(far, env=login), "proxy", "407"),
            (self.probe(far, env={"HTTPS_PROXY": f"socks5://127.0.0.1:{proxy.port}"}), "proxy", "http://"),
            (
                self.probe(f"--url=https://127.0.0.1:{silent.getsockname()[1]}", "--timeout=0.3"),
                "tls",
                "0.3 s",
            ),
        ]
        for case in cases:
            self.assertEqual(self.assert_stops_at(*case)["auth"], "untested")

    @unittest.skipUnless(shutil.which("openssl"), "needs openssl to make a certificate")
    def test_tls_through_a_proxy_passes_only_with_a_trusted_certificate(self):
        make = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key -out cert"
        )
        names = "-subj /CN=model.invalid -addext subjectAltName=DNS:model.invalid"
        subprocess.run(f"{make} {names}".split(), cwd=self.root, check=True, capture_output=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.root / "cert", self.root / "key")
        proxy = self.serve(TunnelledProvider(context))
        url, env = "--url=https://model.invalid/v1/chat/completions", {"HTTPS_PROXY": proxy.origin}
        self.assert_stops_at(self.probe(url, env=env), "tls", "SSL_CERT_FILE")
        self.assertEqual(proxy.requests, [])
        report = self.probe(url, env={**env, "SSL_CERT_FILE": str(self.root / "cert")}).finish().json
        self.assertEqual([each["status"] for each in report["stages"]], ["ok"] * 8)
        self.assertEqual(
            report["usage"], {"input_tokens": 10, "cached_tokens": 4, "output_tokens": 3, "cost": None}
        )
        self.assertEqual({each.target for each in proxy.tunnels}, {"model.invalid:443"})
