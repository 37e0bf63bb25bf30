"""HTTP responses are framed alike wherever the reads happen to end."""

import unittest

from batchcode.net.framing import Framing

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: Chunked\r\n\r\n"
# Each response: its body, and whether it is whole, broken and leaves the connection fit to keep.
CASES = {
    OK + b"Content-Length: 5\r\n\r\nhello": (b"hello", True, False, True),
    OK + b"content-length:0\r\nConnection: close\r\n\r\n": (b"", True, False, False),
    b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200\nContent-Length: 2\n\nhi": (b"hi", True, False, True),
    b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nhi": (b"hi", True, False, False),
    OK + b"\r\nuntil\r\n\r\nthe end": (b"until\r\n\r\nthe end", True, False, False),
    CHUNKED + b"3;x=y\r\na\nb\r\nA\r\n0\r\n\r\n56789\r\n0\r\nT: v\r\n\r\n": (
        b"a\nb0\r\n\r\n56789",
        True,
        False,
        True,
    ),
    CHUNKED + b"2\r\nab\r\n5\r\ncd": (b"abcd", False, True, False),
    CHUNKED + b"2\r\nab\r\nzz\r\n": (b"ab", False, True, None),
    CHUNKED + b"2\r\nab\r\n-2\r\ncd\r\n": (b"ab", False, True, None),
    OK + b"Content-Length: 9\r\n\r\nhalf": (b"half", False, True, False),
}


def read(blocks):
    framing, body = Framing(), b""
    for block in (*filter(None, blocks), b""):
        if not (framing.done or framing.broken):
            body += framing.feed(block)
    return framing, body


class Responses(unittest.TestCase):
    def test_every_cut_gives_the_same_body_and_ending(self):
        for data, (body, done, broken, kept) in CASES.items():
            cuts = [[data[:at], data[at:]] for at in range(len(data))]
            for blocks in (*cuts, [bytes([byte]) for byte in data]):
                framing, found = read(blocks)
                self.assertEqual(
                    (framing.status, found, framing.done, framing.broken), (200, body, done, broken), blocks
                )
                self.assertIn(kept, (None, framing.keeps_alive), blocks)

    def test_bytes_after_the_end_spoil_the_connection(self):
        for data in (OK + b"Content-Length: 1\r\n\r\nab", CHUNKED + b"0\r\n\r\nb"):
            self.assertFalse(read([data])[0].keeps_alive)

    def test_what_is_not_http_is_refused(self):
        for data in (b"SSH-2.0-x\r\n", b"HTTP/1.1\r\n\r\n", b"HTTP/1.1 two OK\r\n\r\n", OK + b"a" * 300_000):
            self.assertRaises(ValueError, read, [data])
