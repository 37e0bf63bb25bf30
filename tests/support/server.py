"""A threaded HTTP/1.1 server on loopback that records what it gets and can misbehave on request."""

import contextlib
import json
import socket
import threading
import time
import traceback
from http import HTTPStatus
from urllib.parse import urlsplit

from .steps import Broken, HttpError, Response, http_error, json_body

PATIENCE = 60  # seconds before a wait is called a hang; no passing test spends them
HEARTBEAT_INTERVAL = 0.1
REASONS = {status.value: status.phrase for status in HTTPStatus}


class Request:
    def __init__(self, method, target, headers, body, connection):
        self.method = method
        self.target = target  # a whole URL when the client takes us for a proxy
        self.path = urlsplit(target).path
        self.headers = headers  # names in lower case
        self.body = body
        self.connection = connection  # from 1, in order of acceptance
        self.status = None  # of our response, once chosen
        self.conversation = None  # set for model requests
        try:
            self.json = json.loads(body.decode("utf-8"))
        except ValueError:
            self.json = None

    def __repr__(self):
        return f"<{self.method} {self.target} {self.body[-300:]!r}>"


class Gate:
    """Holds requests until `open()`, or until `opens_at` of them are waiting."""

    def __init__(self, server, opens_at):
        self._server = server
        self._opens_at = opens_at
        self._opened = threading.Event()
        self.arrivals = []

    def hold(self, step):
        def held(request):
            with self._server.changed:
                self.arrivals.append(request)
                if len(self.arrivals) == self._opens_at:
                    self.open()
                self._server.changed.notify_all()
            if not self._opened.wait(PATIENCE / 2):
                self.open()
                raise AssertionError(f"a gate never opened; {len(self.arrivals)} requests reached it")
            return step

        return held

    def wait_for(self, count=1):
        self._server.wait_until(lambda: len(self.arrivals) >= count, f"{count} requests at a gate")

    def open(self):
        self._opened.set()


class LoopbackServer:
    """Subclasses say which step answers a request (`choose`) and how their own steps look (`shape`)."""

    def __init__(self):
        self.requests = []
        self.connections = 0
        self.most_in_flight = 0
        self.problems = []  # faults of the client or the script; a test fails if any remain
        self.changed = threading.Condition()
        self._in_flight = 0
        self._gates = []
        self._sockets = set()
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
        self.port = self._listener.getsockname()[1]
        self.origin = f"http://127.0.0.1:{self.port}"
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def choose(self, request):
        raise NotImplementedError

    def shape(self, step, request):
        if isinstance(step, HttpError):
            return json_body({"error": step.message}, status=step.status, headers=step.headers)
        raise TypeError(f"not a step: {step!r}")

    def gate(self, opens_at=None):
        self._gates.append(Gate(self, opens_at))
        return self._gates[-1]

    def wait_until(self, condition, what):
        with self.changed:
            if not self.changed.wait_for(condition, PATIENCE / 2):
                raise AssertionError(f"gave up waiting for {what}; got {len(self.requests)} requests")

    def wait_for_requests(self, count):
        self.wait_until(lambda: len(self.requests) >= count, f"{count} requests")

    def wait_until_idle(self):
        """For the last requests of a client that has died. Our own connection is accepted after all of its."""
        with socket.create_connection(("127.0.0.1", self.port), PATIENCE) as marker:
            marker.shutdown(socket.SHUT_WR)
            marker.recv(1)
        self.wait_until(lambda: not self._sockets, "every connection to close")

    def drop_connections(self):
        """Close every connection, as a server does with idle ones."""
        with self.changed:
            for connection in self._sockets:
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    def stop(self):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)  # wakes accept(), which close() would not
        self._acceptor.join(PATIENCE)
        self._listener.close()
        self.drop_connections()
        for gate in self._gates:
            gate.open()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                with self.changed:
                    self.connections += 1
                    self._sockets.add(connection)
                threading.Thread(target=self._serve, args=(connection, self.connections), daemon=True).start()

    def _serve(self, connection, number):
        with contextlib.suppress(OSError), connection.makefile("rb") as stream:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while request := read_request(stream, number):
                response = self._respond(request)
                send(connection, response)
                if response.ending != "finish" or request.headers.get("connection", "").lower() == "close":
                    break
        with self.changed:
            self._sockets.discard(connection)
            connection.close()
            self.changed.notify_all()

    def _respond(self, request):
        try:
            with self.changed:
                self._in_flight += 1
                self.most_in_flight = max(self.most_in_flight, self._in_flight)
                self.requests.append(request)
                self.changed.notify_all()
                step = self.choose(request)
            response = self._resolve(step, request)
        except Exception:  # an assertion in a script must reach the test, not die with this thread
            self.problems.append(traceback.format_exc())
            response = self.shape(http_error(400, "The test's script failed."), request)
        with self.changed:
            # Before the bytes leave, or the client's next request could be counted beside this one.
            self._in_flight -= 1
            request.status = response.status
        return response

    def _resolve(self, step, request):
        while callable(step):
            step = step(request)
        if isinstance(step, Broken):
            return shorten(self._resolve(step.step, request), step)
        return step if isinstance(step, Response) else self.shape(step, request)


def shorten(response, broken):
    body = b"".join(response.chunks)
    kept = body[: body.index(broken.after) + len(broken.after)]
    headers = response.headers if response.chunked else {**response.headers, "Content-Length": len(body)}
    return response._replace(
        headers=headers, chunks=(kept,), ending=broken.ending, heartbeat=broken.heartbeat
    )


def read_request(stream, connection):
    """The next whole request, or None once the client has gone."""
    start = stream.readline().decode("latin-1").split()
    if len(start) != 3:
        return None
    headers = {}
    while line := stream.readline().decode("latin-1").strip():
        name, _, value = line.partition(":")
        headers[name.lower()] = value.strip()
    length = int(headers.get("content-length") or -1)
    body = stream.read(max(length, 0))
    if len(body) < length or (start[0] == "POST" and length < 0):
        return None
    return Request(start[0], start[1], headers, body, connection)


def send(connection, response):
    def write(data):
        if data:
            connection.sendall(b"%x\r\n%s\r\n" % (len(data), data) if response.chunked else data)

    if response.status is not None:
        length = sum(len(chunk) for chunk in response.chunks if isinstance(chunk, bytes))
        framing = {"Transfer-Encoding": "chunked"} if response.chunked else {"Content-Length": length}
        head = [f"HTTP/1.1 {response.status} {REASONS.get(response.status, 'Other')}"]
        head += [f"{name}: {value}" for name, value in {**framing, **response.headers}.items()]
        connection.sendall("\r\n".join([*head, "", ""]).encode("latin-1"))
    for chunk in response.chunks:
        write(chunk) if isinstance(chunk, bytes) else time.sleep(chunk)
    if response.ending == "finish" and response.chunked:
        connection.sendall(b"0\r\n\r\n")
    elif response.ending == "stall":
        connection.settimeout(HEARTBEAT_INTERVAL if response.heartbeat else None)
        while True:
            try:
                if not connection.recv(4096):
                    return
            except TimeoutError:
                write(response.heartbeat)
