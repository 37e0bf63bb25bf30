"""Opens sockets through DNS, proxies and TLS, with every step cancellable and within a deadline."""

import functools
import http.client
import ipaddress
import select
import socket
import threading
import time
import urllib.request
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast
from urllib.parse import unquote, urlsplit

from batchcode.deadline import Latch, Wait
from batchcode.net.fault import Fault, Remedy

if TYPE_CHECKING:
    import ssl

_DNS_SECONDS = 60
_ADDRESS_SECONDS = 10  # for one of several addresses, so that a dead IPv6 route does not use up the wait
_LOCK = threading.Lock()


class Proxy(NamedTuple):
    """A Proxy holds the address of an HTTP or HTTPS proxy and the headers that log in to it."""

    secure: bool
    host: str
    port: int
    headers: tuple[tuple[str, str], ...]


class Route(NamedTuple):
    """A Route says how to reach a URL: its host and port, whether to use TLS, and through which proxy."""

    secure: bool
    host: str
    port: int
    proxy: Proxy | None


@functools.lru_cache(maxsize=256)  # a gateway meets ever new URLs
def route_to(url: str) -> Route:
    parts = urlsplit(url)
    host, secure = parts.hostname or "", parts.scheme == "https"
    port = parts.port or (443 if secure else 80)
    return Route(secure, host, port, _proxy_for(parts.scheme, host, port))


def _address_in(host: str, networks: Sequence[str]) -> bool:
    for network in networks:
        try:
            if ipaddress.ip_address(host) in ipaddress.ip_network(network.strip(), strict=False):
                return True
        except ValueError:
            pass
    return False


def _proxy_for(scheme: str, host: str, port: int) -> Proxy | None:
    if host == "localhost" or _address_in(host, ("127.0.0.0/8", "::1")):
        return None
    proxies = urllib.request.getproxies()
    url = proxies.get(scheme) or proxies.get("all")
    exempt = proxies.get("no", "").split(",")
    if not url or urllib.request.proxy_bypass(f"{host}:{port}") or _address_in(host, exempt):
        return None
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError
        secure = parts.scheme == "https"
        proxy = Proxy(secure, parts.hostname, parts.port or (443 if secure else 80), ())
    except ValueError:
        hint = f"Set {scheme.upper()}_PROXY to http://HOST:PORT, or add {host} to NO_PROXY."
        cause = "The proxy is not an http:// or https:// one."
        raise Fault("API_NETWORK_ERROR", cause, hint, Remedy.STOP_ENDPOINT) from None
    if parts.username is None:
        return proxy
    import base64

    login = base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()
    return proxy._replace(headers=(("Proxy-Authorization", f"Basic {login}"),))


class _Lookup:
    """A _Lookup runs getaddrinfo, which cannot be interrupted, in a thread that can be abandoned."""

    def __init__(self, host: str, port: int) -> None:
        self.done, self.started = Latch(), time.monotonic()
        self.addresses: Sequence[Any] = ()
        self.error = ""
        threading.Thread(target=self._run, args=(host, port), daemon=True).start()

    def _run(self, host: str, port: int) -> None:
        try:
            self.addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            self.error = getattr(error, "strerror", None) or "not a valid name"
        self.done.open()


_lookups: dict[tuple[str, int], _Lookup] = {}


def addresses_of(host: str, port: int, wait: Wait) -> Sequence[Any]:
    try:
        return socket.getaddrinfo(host.encode(), port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)
    except socket.gaierror:
        pass
    with _LOCK:
        lookup = _lookups.get((host, port))
        if lookup is None or lookup.error or time.monotonic() - lookup.started > _DNS_SECONDS:
            lookup = _lookups[host, port] = _Lookup(host, port)
    lookup.done.wait(wait.deadline, wait.due - time.monotonic())
    if not lookup.addresses:
        raise socket.gaierror(0, f"the DNS lookup of {host} failed ({lookup.error or 'no answer in time'})")
    return lookup.addresses


@functools.cache
def _tls_context() -> "ssl.SSLContext":
    import ssl

    return ssl.create_default_context()


def guard(sock: socket.socket, wait: Wait) -> None:
    """Makes the wait shut the socket down if it expires or is cancelled."""
    transport = getattr(sock, "outer", sock)  # a NestedTls has the real socket in `outer`
    # SSLSocket.shutdown would discard the TLS state that another thread is reading with.
    wait.aborts_with(lambda: socket.socket.shutdown(transport, socket.SHUT_RDWR))


def is_quiet(sock: socket.socket) -> bool:
    """Says whether the other end has sent nothing, not even that it has closed the connection."""
    poller = select.poll()
    poller.register(getattr(sock, "outer", sock), select.POLLIN)
    return not poller.poll(0)


def connect(host: str, port: int, wait: Wait) -> socket.socket:
    addresses = addresses_of(host, port, wait)
    for position, (family, kind, protocol, _, address) in enumerate(addresses, 1):
        sock, last = None, position == len(addresses)
        try:
            sock = socket.socket(family, kind, protocol)
            guard(sock, wait)
            if wait.expired:
                raise TimeoutError
            sock.settimeout(min(wait.seconds, 3600 if last else _ADDRESS_SECONDS))
            sock.connect(address)
            sock.settimeout(None)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return sock
        except OSError:
            wait.aborts_with(None)
            if sock:
                sock.close()
            if last:
                raise
    raise AssertionError("there is always a last address")


def tunnel(sock: socket.socket, route: Route, proxy: Proxy) -> None:
    target = f"[{route.host}]:{route.port}" if ":" in route.host else f"{route.host}:{route.port}"
    headers = "".join(f"{name}: {value}\r\n" for name, value in (("Host", target), *proxy.headers))
    sock.sendall(f"CONNECT {target} HTTP/1.1\r\n{headers}\r\n".encode())
    with http.client.HTTPResponse(sock, method="CONNECT") as response:
        response.begin()
        if response.status == 407:
            cause = f"The proxy {proxy.host} answered 407: it wants a valid login."
            hint = "Put USER:PASSWORD@ before the host in HTTPS_PROXY."
            raise Fault("API_NETWORK_ERROR", cause, hint, Remedy.STOP_ENDPOINT)
        if not 200 <= response.status < 300:
            raise ConnectionError(0, f"the proxy {proxy.host} answered {response.status} to CONNECT")


def secure(sock: socket.socket, host: str, wait: Wait) -> socket.socket:
    import ssl

    with _LOCK:  # loading the certificates is slow, so only one thread does it
        context = _tls_context()
    if isinstance(sock, ssl.SSLSocket):
        from batchcode.net.nested_tls import NestedTls

        wrapped = cast(ssl.SSLSocket, NestedTls(sock, context, host))
    else:
        wrapped = context.wrap_socket(sock, server_hostname=host, do_handshake_on_connect=False)
    guard(wrapped, wait)
    try:
        wrapped.do_handshake()
    except OSError as error:
        wait.aborts_with(None)
        wrapped.close()
        if isinstance(error, ssl.SSLCertVerificationError):
            cause = f"The certificate of {host} was refused: {error.verify_message}."
            hint = "Check the url, install ca-certificates, or name your own CA in SSL_CERT_FILE."
            raise Fault("API_NETWORK_ERROR", cause, hint, Remedy.STOP_ENDPOINT) from None
        raise
    return wrapped


def open_route(route: Route, wait: Wait) -> socket.socket:
    first_hop = route.proxy or route
    sock = connect(first_hop.host, first_hop.port, wait)
    try:
        if route.proxy and route.proxy.secure:
            sock = secure(sock, route.proxy.host, wait)
        if route.secure and route.proxy:
            tunnel(sock, route, route.proxy)
        return secure(sock, route.host, wait) if route.secure else sock
    except BaseException:
        wait.aborts_with(None)
        sock.close()
        raise
