"""The HTTP proxy that is the only way out when hosts are listed, or that logs in to the caller's.

It resolves a name once, checks the addresses and connects to one of those, so a name that changes
its answer gains nothing. A name that is not allowed is never looked up: a query could carry data.
"""

import base64
import contextlib
import socket
from collections.abc import Callable, Mapping, Sequence
from http import HTTPStatus
from ipaddress import ip_address
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import h11

from policyfs.sandbox import SandboxError
from policyfs.sandbox.network import fence, proxy_settings, relays
from policyfs.sandbox.network.hosts import Target, parse_pattern, parse_target
from policyfs.sandbox.network.namespace import Namespace
from policyfs.sandbox.network.proxy_settings import NamedProxy

_SECONDS_TO_ASK, _SECONDS_TO_CONNECT, _SECONDS_TO_FINISH = 60, 10, 2
_ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"
_REPLACED_HEADERS = (b"host", b"connection", b"proxy-connection", b"proxy-authorization")


class _Failure(Exception):
    def __init__(self, status: HTTPStatus, text: str) -> None:
        self.status = status
        self.text = text


class Proxy:
    def __init__(
        self,
        allowed_hosts: Sequence[Sequence[str]],
        variables: Mapping[str, str],
        on_refusal: Callable[[str, str, bool], None],
        upstream: NamedProxy | None = None,
    ) -> None:
        """Without an `upstream` for every request, the variables say which one takes each."""
        self._lists = [[*map(parse_pattern, each)] for each in allowed_hosts]
        self._on_refusal = on_refusal
        self._upstreams = {
            scheme: upstream or _upstream(scheme, variables) for scheme in ("http", "https")
        }
        self._no_proxy = {"no": variables.get("no_proxy") or variables.get("NO_PROXY", "")}

    def start(self, namespace: Namespace) -> str:
        """Returns its URL in the sandbox."""
        listener = namespace.new_socket(socket.AF_INET)
        listener.bind(("127.0.0.1", 0))
        relays.serve(listener, self._handle)
        return f"http://127.0.0.1:{listener.getsockname()[1]}"

    def _handle(self, client: socket.socket) -> None:
        client.settimeout(_SECONDS_TO_ASK)
        reader = h11.Connection(h11.SERVER)
        try:
            request = _next_event(reader, client)
            if isinstance(request, h11.Request):
                client.settimeout(None)
                tunnel = request.method == b"CONNECT"
                (self._tunnel if tunnel else self._forward)(request, reader, client)
        except (h11.ProtocolError, ValueError) as error:
            _answer(client, _Failure(HTTPStatus.BAD_REQUEST, str(error)))
        except _Failure as failure:
            _answer(client, failure)

    def _tunnel(self, request: h11.Request, reader: h11.Connection, client: socket.socket) -> None:
        target = parse_target(request.target.decode(), 443)
        upstream = self._upstream_for("https", target)
        with self._connect(target, upstream) as server:
            if upstream:
                _open_tunnel(server, target, upstream, client)
            else:
                client.sendall(_ESTABLISHED)
            server.sendall(reader.trailing_data[0])
            relays.join(client, server)

    def _forward(self, request: h11.Request, reader: h11.Connection, client: socket.socket) -> None:
        """Exactly one request, written anew: an upstream proxy would obey a second one too."""
        scheme, _, rest = request.target.decode().partition("://")
        if scheme.lower() != "http":
            raise ValueError("this proxy takes CONNECT, or a whole http:// URL")
        authority = rest.partition("/")[0].partition("?")[0]
        path = "/" + rest.removeprefix(authority).removeprefix("/")
        target = parse_target(authority, 80)
        upstream = self._upstream_for("http", target)
        if request.method.upper() == b"TRACE" and _login(upstream):
            raise _Failure(HTTPStatus.METHOD_NOT_ALLOWED, "TRACE could echo the proxy's password")
        host = str(target).removesuffix(":80")
        headers = [(b"Host", host.encode()), (b"Connection", b"close"), *_login(upstream)]
        dropped = [*_REPLACED_HEADERS]
        if b"transfer-encoding" in dict(request.headers):
            dropped.append(b"content-length")  # which would give the body a second end
        headers += [each for each in request.headers.raw_items() if each[0].lower() not in dropped]
        url = f"http://{host}{path}" if upstream else path
        writer = h11.Connection(h11.CLIENT)
        head = writer.send(h11.Request(method=request.method, target=url, headers=headers))

        def send_body(server: socket.socket) -> None:
            with contextlib.suppress(OSError, h11.ProtocolError):
                while isinstance(event := _next_event(reader, client), h11.Data):
                    server.sendall(writer.send(event))
                server.sendall(writer.send(h11.EndOfMessage()))
                while client.recv(relays.CHUNK):
                    pass
            with contextlib.suppress(OSError):
                server.shutdown(socket.SHUT_WR)

        with self._connect(target, upstream) as server:
            server.sendall(head)
            sending = relays.in_background(send_body, server)
            try:
                relays.copy(server, client)
                sending.join(_SECONDS_TO_FINISH)
            finally:
                relays.wake_reader(client)
                sending.join()

    def _upstream_for(self, scheme: str, target: Target) -> NamedProxy | None:
        bypassed = proxy_bypass_environment(str(target), self._no_proxy)
        return None if bypassed else self._upstreams[scheme]

    def _connect(self, target: Target, upstream: NamedProxy | None) -> socket.socket:
        if not all(any(each.matches(target) for each in patterns) for patterns in self._lists):
            raise self._refusal(target, "not an allowed host", is_local=False)
        try:
            found = socket.getaddrinfo(target.host, None, type=socket.SOCK_STREAM)
        except socket.gaierror as error:
            if not upstream:  # behind a proxy, often only that can resolve outside names
                raise _Failure(HTTPStatus.BAD_GATEWAY, f"{target}: {error.strerror}") from None
            found = []
        addresses = [str(each[4][0]) for each in found]
        for address in addresses:
            if fence.is_closed(ip_address(address)):
                raise self._refusal(
                    target, f"resolves to the local address {address}", is_local=True
                )
        ways = (
            [(upstream.host, upstream.port)] if upstream else [(a, target.port) for a in addresses]
        )
        for way in ways:
            try:
                server = socket.create_connection(way, _SECONDS_TO_CONNECT)
            except OSError as error:
                fault = f"{Target(*way)}: {error.strerror or error}"
            else:
                server.settimeout(None)
                return server
        raise _Failure(HTTPStatus.BAD_GATEWAY, fault)

    def _refusal(self, target: Target, reason: str, is_local: bool) -> _Failure:
        self._on_refusal(str(target), reason, is_local)
        return _Failure(HTTPStatus.FORBIDDEN, f"{target}: {reason}")


def _upstream(scheme: str, variables: Mapping[str, str]) -> NamedProxy | None:
    named = proxy_settings.named_proxies(variables)
    for name in (f"{scheme}_proxy", f"{scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY"):
        if name in named and named[name].scheme != "http":
            raise SandboxError(f"with allowed hosts, {name} must name an http:// proxy")
        if name in named:
            return named[name]
    return None


def _login(upstream: NamedProxy | None) -> list[tuple[bytes, bytes]]:
    if not (upstream and upstream.login):
        return []
    return [(b"Proxy-Authorization", b"Basic " + base64.b64encode(upstream.login.encode()))]


def _open_tunnel(
    server: socket.socket, target: Target, upstream: NamedProxy, client: socket.socket
) -> None:
    """Until the upstream proxy has agreed, it would read the client's bytes as a new request."""
    talk = h11.Connection(h11.CLIENT)
    headers = [(b"Host", str(target).encode()), *_login(upstream)]
    server.sendall(talk.send(h11.Request(method="CONNECT", target=str(target), headers=headers)))
    answer = _next_event(talk, server)
    if not isinstance(answer, h11.Response) or answer.status_code // 100 != 2:
        said = getattr(answer, "status_code", "nothing")
        raise _Failure(HTTPStatus.BAD_GATEWAY, f"{target}: the upstream proxy answered {said}")
    client.sendall(_ESTABLISHED + talk.trailing_data[0])


def _next_event(reader: h11.Connection, source: socket.socket) -> object:
    while (event := reader.next_event()) is h11.NEED_DATA:
        reader.receive_data(source.recv(relays.CHUNK))
    return event


def _answer(client: socket.socket, failure: _Failure) -> None:
    body = f"policyfs: {failure.text}\n".encode()
    head = f"HTTP/1.1 {failure.status.value} {failure.status.phrase}\r\nConnection: close\r\n"
    client.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
