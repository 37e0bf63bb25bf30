"""HTTPS, direct and through proxies, with a throwaway certificate. All of it stays on loopback."""

import base64
import contextlib
import selectors
import shutil
import socket
import ssl
import subprocess
import tempfile
import unittest
from pathlib import Path

from support import CliTestCase, LoopbackServer, Provider, cut, say, stall, submit
from support.server import read_request

REMOTE = "https://models.invalid/v1/chat/completions"  # only our proxy ever sees this name
BIG = "0123456789" * 20_000  # many TLS records


class Securing:
    """Makes a loopback server speak TLS, if it has a `context`."""

    context = None

    def _serve(self, connection, number):
        with self.changed:
            self._sockets.discard(connection)
        with contextlib.suppress(OSError):
            if self.context:
                connection = self.context.wrap_socket(connection, server_side=True)
            super()._serve(connection, number)


class SecureProvider(Securing, Provider):
    pass


class Tunnels(LoopbackServer):
    """Answers CONNECT. Whatever host is asked for, the tunnel leads to one port on loopback."""

    destination = None
    status = 200

    def _serve(self, connection, number):
        with connection, connection.makefile("rb", 0) as stream:
            if request := read_request(stream, number):
                self.requests.append(request)
                connection.sendall(b"HTTP/1.1 %d Whatever\r\n\r\n" % self.status)
                if self.status == 200:
                    with socket.create_connection(("127.0.0.1", self.destination)) as onward:
                        relay({connection: onward, onward: connection})


class Proxy(Securing, Tunnels):
    pass


def relay(peers):
    with selectors.DefaultSelector() as selector:
        for end in peers:
            selector.register(end, selectors.EVENT_READ)
        while True:
            for key, _ in selector.select():
                if not (block := key.fileobj.recv(65536)):
                    return
                peers[key.fileobj].sendall(block)


@unittest.skipUnless(shutil.which("openssl"), "there is no openssl to make a throwaway certificate")
class Https(CliTestCase):
    @classmethod
    def setUpClass(cls):
        folder = tempfile.TemporaryDirectory()
        cls.addClassCleanup(folder.cleanup)
        cls.certificate, key = Path(folder.name, "cert.pem"), Path(folder.name, "key.pem")
        options = (
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=throwaway "
            "-addext subjectAltName=IP:127.0.0.1,DNS:models.invalid"
        )
        command = ["openssl", *options.split(), "-keyout", key, "-out", cls.certificate]
        subprocess.run(command, check=True, capture_output=True)
        cls.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        cls.context.load_cert_chain(cls.certificate, key)

    def setUp(self):
        super().setUp()
        self.provider = self.serve(SecureProvider())
        self.provider.context = self.context
        self.add_profile("mock", url=self.provider.url.replace("http:", "https:"))
        self.env["SSL_CERT_FILE"] = str(self.certificate)

    def use_proxy(self, scheme, login=""):
        proxy = self.serve(Proxy())
        proxy.destination, proxy.context = self.provider.port, self.context if scheme == "https" else None
        self.env["HTTPS_PROXY"] = f"{scheme}://{login}127.0.0.1:{proxy.port}"
        self.add_profile("mock", url=REMOTE)
        return proxy

    def assert_refused_at_once(self, words):
        result = self.batch([{"content": "a"}, {"content": "b"}], "--parallel=1")

        self.assertEqual([task["status"] for task in result.json["tasks"]], ["failed", "skipped"])
        self.assertRegex(result.diagnostic("API_NETWORK_ERROR"), words)
        self.assertIn("attempts=1 ", result.stderr)
        self.assertEqual(self.provider.requests, [])

    def test_a_tool_loop_keeps_one_connection(self):
        self.assertIn("answer: echo: hi\n", self.ok("task", "--content=hi").stdout)
        self.assertEqual([request.connection for request in self.provider.requests], [1, 1])

    def test_a_tunnel_carries_the_login_to_the_proxy_and_the_key_to_the_provider(self):
        self.secrets.add("p%40ss-word")
        for scheme in ("http", "https"):
            with self.subTest(scheme):
                proxy = self.use_proxy(scheme, "me:p%40ss-word@")

                result = self.batch([{"content": BIG}])

                self.assertEqual(result.json["tasks"][0]["answer"], f"echo: {BIG}")
                (connect,) = proxy.requests
                self.assertEqual((connect.method, connect.target), ("CONNECT", "models.invalid:443"))
                login = f"Basic {base64.b64encode(b'me:p@ss-word').decode()}"
                self.assertEqual(connect.headers, {"host": connect.target, "proxy-authorization": login})
                self.assertNotIn("proxy-authorization", self.provider.requests[-1].headers)

    def test_inside_two_layers_a_cut_a_stall_and_a_closing_reply_are_told_apart(self):
        def closing(request):
            response = self.provider.shape(submit(BIG), request)
            return response._replace(headers={**response.headers, "Connection": "close"})

        self.use_proxy("https")
        scripts = {"cut": [cut(say("abcdef"), after="abc")], "stall": [stall()], "closing": [closing]}

        result = self.run_scripts(
            scripts, "--http-retries=0", settings={"stall": {"request_timeout_seconds": 1}}
        )

        self.assert_outcomes(
            result, {"cut": "STREAM_INTERRUPTED", "stall": "API_NETWORK_ERROR", "closing": None}
        )

    def test_an_untrusted_certificate_is_refused(self):
        del self.env["SSL_CERT_FILE"]
        self.assert_refused_at_once("certificate of 127.0.0.1 was refused.*SSL_CERT_FILE")

    def test_an_untrusted_proxy_is_told_nothing(self):
        del self.env["SSL_CERT_FILE"]
        proxy = self.use_proxy("https")

        self.assert_refused_at_once("certificate of 127.0.0.1 was refused")
        self.assertEqual(proxy.requests, [])

    def test_a_certificate_for_another_name_is_refused_through_either_proxy(self):
        for scheme in ("http", "https"):
            with self.subTest(scheme):
                self.use_proxy(scheme)
                self.add_profile("mock", url=REMOTE.replace("models", "other"))
                self.assert_refused_at_once("certificate of other.invalid was refused: Hostname mismatch")

    def test_a_proxy_that_wants_a_login_is_not_asked_again(self):
        self.use_proxy("http").status = 407
        self.assert_refused_at_once("407.*USER:PASSWORD")
