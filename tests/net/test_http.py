"""What the HTTP client sends, and what it makes of whole and broken responses."""

import re
import socket
import threading
import unittest
from contextlib import closing, suppress

from batchcode.deadline import Deadline
from batchcode.net.fault import Fault
from batchcode.net.http import Client, Post

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: Chunked\r\n\r\n"
# Each response, with its body and whether it leaves the connection fit to keep.
WHOLE = {
    OK + b"Content-Length: 5\r\n\r\nhello": (b"hello", True),
    b"\r\n" + OK + b"Content-Length: 2\r\n\r\nhi\r\n": (b"hi", True),  # a line end after each body
    OK + b"content-length:0\r\nConnection: close\r\n\r\n": (b"", False),
    b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200\nContent-Length: 2\n\nhi": (b"hi", True),
    b"HTTP/1.1 103 Early Hints\r\nLink: a\r\n\r\n" + CHUNKED + b"2\r\nhi\r\n0\r\n\r\n": (b"hi", True),
    b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nhi": (b"hi", False),
    OK + b"\r\nuntil\r\n\r\nthe end": (b"until\r\n\r\nthe end", False),
    CHUNKED + b"3;x=y\r\na\nb\r\nA\r\n0\r\n\r\n56789\r\n0\r\nT: v\r\n\r\n": (b"a\nb0\r\n\r\n56789", True),
}
BROKEN = {
    CHUNKED + b"2\r\nab\r\n5\r\ncd": "STREAM_INTERRUPTED",
    CHUNKED + b"2\r\nab\r\nzz\r\n": "STREAM_INTERRUPTED",
    CHUNKED + b"2\r\nab\r\n-2\r\ncd\r\n": "STREAM_INTERRUPTED",
    OK + b"Content-Length: 9\r\n\r\nhalf": "STREAM_INTERRUPTED",
    b"SSH-2.0-x\r\n": "API_NETWORK_ERROR",
    b"HTTP/1.1\r\n\r\n": "API_NETWORK_ERROR",
    b"HTTP/1.1 two OK\r\n\r\n": "API_NETWORK_ERROR",
    OK + b"a" * 70_000: "API_NETWORK_ERROR",
}


class Requests(unittest.TestCase):
    def exchange(self, answer, tail="/", headers=None, body=b"{}"):
        """The server answers after one read, and hangs up. What it read is in `heard`."""
        self.heard = []

        def serve():
            with listener.accept()[0] as connection, suppress(ConnectionError):
                self.heard.append(connection.recv(4096))
                connection.sendall(answer if self.heard[0] else b"")
                if len(body) < 4096:  # unread bytes would turn the close into a reset
                    connection.shutdown(socket.SHUT_WR)
                    b"".join(iter(lambda: connection.recv(4096), b""))

        with socket.create_server(("127.0.0.1", 0)) as listener, closing(Client()) as client:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            thread = threading.Thread(target=serve, daemon=True)
            thread.start()
            post = Post(f"http://127.0.0.1:{listener.getsockname()[1]}{tail}", headers or {}, body, 10, 100)
            try:
                with client.open(post, Deadline(10)) as response:
                    return response.status, response.read_all(), response.leaves_connection_fit
            finally:
                client.close()
                thread.join(10)

    def test_a_whole_response_gives_its_body_and_says_whether_its_connection_is_kept(self):
        for answer, expected in WHOLE.items():
            self.assertEqual(self.exchange(answer), (200, *expected), answer)

    def test_a_cut_body_and_what_is_not_http_are_faults(self):
        for answer, code in BROKEN.items():
            with self.subTest(answer[:80]), self.assertRaisesRegex(Fault, code):
                self.exchange(answer)

    def test_a_refusal_before_the_body_is_sent_is_read(self):
        refusal = b"HTTP/1.1 413 No\r\nContent-Length: 3\r\n\r\nbig"
        self.assertEqual(self.exchange(refusal, body=bytes(16 << 20)), (413, b"big", False))

    def test_a_url_needs_no_path_and_a_header_goes_back_as_it_came(self):
        self.exchange(OK + b"\r\n", "?a=b", {"Id": "\xe9"})
        self.assertRegex(self.heard[0], rb"(?s)^POST /\?a=b HTTP/1.1\r\n.*\nId: \xe9\r\n")

    def test_a_kept_connection_carries_each_requests_own_url_headers_and_body(self):
        heard, tails = [], ("/chat?key=1", "/embed", "/chat?key=1")

        def serve():
            with listener.accept()[0] as connection:
                while request := connection.recv(4096):
                    heard.append(request.decode())
                    connection.sendall(OK + b"Content-Length: 0\r\n\r\n")

        with socket.create_server(("127.0.0.1", 0)) as listener, closing(Client()) as client:
            threading.Thread(target=serve, daemon=True).start()
            for number, tail in enumerate(tails):
                url = f"http://127.0.0.1:{listener.getsockname()[1]}{tail}"
                post = Post(url, {f"Own{number}": "x"}, b"%d" % number, 10, 100)
                with client.open(post, Deadline(10)) as response:
                    response.read_all()
        sent = [(each.split()[1], re.findall(r"Own\d", each), each[-1]) for each in heard]
        self.assertEqual(sent, [(tail, [f"Own{at}"], str(at)) for at, tail in enumerate(tails)])

    def test_a_line_break_in_a_header_is_not_sent(self):
        for value in ("a\r\nB: c", "a\rb", "a\nb"):
            self.assertRaises(Fault, self.exchange, OK + b"\r\n", headers={"Id": value})
            self.assertEqual(self.heard, [b""])
