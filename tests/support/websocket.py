"""The server's side of a WebSocket, written apart from the product's client so that each checks the other."""

import base64
import contextlib
import hashlib
import socket
import struct
import threading

from support.server import read_request

BINARY, CLOSE, PING, PONG = 2, 8, 9, 10


def frame(opcode, data, is_final=True):
    size = len(data)
    length = (
        bytes([size])
        if size < 126
        else struct.pack(">BH", 126, size)
        if size < 65536
        else struct.pack(">BQ", 127, size)
    )
    return bytes([0x80 * is_final | opcode]) + length + data


def read_frame(stream):
    """A client's next (opcode, data), or None once it has gone."""
    if len(head := stream.read(2)) < 2:
        return None
    assert head[0] & 0xF0 == 0x80 and head[1] & 0x80, "a client's frame must be whole and masked"
    size = head[1] & 127
    size = int.from_bytes(stream.read({126: 2, 127: 8}[size]), "big") if size > 125 else size
    mask, data = stream.read(4), stream.read(size)
    if len(mask) < 4 or len(data) < size:
        return None
    return head[0] & 15, bytes(byte ^ mask[at % 4] for at, byte in enumerate(data))


class Peer:
    """One accepted connection. `request` is its upgrade."""

    def __init__(self, connection):
        self._connection, self._stream, self._lock = connection, connection.makefile("rb"), threading.Lock()
        self.request = read_request(self._stream, 0)

    def accept(self):
        headers = self.request.headers
        assert (headers["upgrade"].lower(), headers["sec-websocket-version"]) == ("websocket", "13")
        key = headers["sec-websocket-key"]
        assert len(base64.b64decode(key)) == 16
        proof = hashlib.sha1(f"{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11".encode()).digest()
        accept = {"Sec-WebSocket-Accept": base64.b64encode(proof).decode()}
        self.respond("101 Switching Protocols", {"Upgrade": "websocket", "Connection": "Upgrade", **accept})

    def respond(self, status, headers):
        lines = [f"HTTP/1.1 {status}", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
        self.write("\r\n".join(lines).encode())

    def write(self, data):
        with self._lock, contextlib.suppress(OSError):
            self._connection.sendall(data)

    def messages(self):
        while (found := read_frame(self._stream)) and found[0] != CLOSE:
            if found[0] == PING:
                self.write(frame(PONG, found[1]))
            elif found[0] != PONG:
                yield found[1]

    def cut(self):
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._stream.close()
        self._connection.close()


class WebSocketServer:
    """Calls `serve` with each Peer, on a thread of its own."""

    def __init__(self, serve, problems):
        self._serve, self._problems = serve, problems
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.origin = f"ws://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._run, args=self._listener.accept()[:1], daemon=True).start()

    def _run(self, connection):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            with contextlib.suppress(OSError), connection, contextlib.closing(Peer(connection)) as peer:
                if peer.request:
                    self._serve(peer)
        except Exception as error:
            self._problems.append(repr(error))

    def stop(self):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
