"""The host's services that the command may use: each listens inside at its address outside."""

import contextlib
import errno
import functools
import socket
import threading
from collections.abc import Collection, Mapping
from ipaddress import ip_address
from pathlib import Path

from policyfs.sandbox import SandboxError
from policyfs.sandbox.network import fence, relays
from policyfs.sandbox.network.namespace import Namespace
from policyfs.sandbox.network.netlink import Address, family_of
from policyfs.sandbox.network.proxy_settings import named_proxies

Endpoint = tuple[Address, int]

LOOPBACK = (ip_address("127.0.0.1"), ip_address("::1"))
NO_IPV6 = (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL)
_IP_FREEBIND = 15
_DNS_PORT, _DNS_SECONDS, _MAX_QUERIES = 53, 10, 200


def local_resolvers() -> set[Endpoint]:
    """Such as systemd-resolved's 127.0.0.53. The C library's default is 127.0.0.1."""
    servers = []
    with contextlib.suppress(OSError):
        for line in Path("/etc/resolv.conf").read_text(errors="replace").splitlines():
            with contextlib.suppress(ValueError):
                keyword, address, *_ = line.split()
                if keyword == "nameserver":
                    servers.append(ip_address(address))
    return _closed_among(servers or LOOPBACK[:1], _DNS_PORT)


def local_proxies(variables: Mapping[str, str]) -> set[Endpoint]:
    endpoints = set()
    for proxy in {*named_proxies(variables).values()}:
        with contextlib.suppress(OSError, UnicodeError):  # the command will be told the same
            found = socket.getaddrinfo(proxy.host, None, type=socket.SOCK_STREAM)
            endpoints |= _closed_among([ip_address(each[4][0]) for each in found], proxy.port)
    return endpoints


def _closed_among(addresses: Collection[Address], port: int) -> set[Endpoint]:
    # A link-local IPv6 address means nothing without its device, which the sandbox lacks.
    usable = [each for each in addresses if each.version == 4 or not each.is_link_local]
    usable = [LOOPBACK[each.version == 6] if each.is_unspecified else each for each in usable]
    return {(each, port) for each in usable if fence.is_closed(each)}


def open_all(
    namespace: Namespace, endpoints: Collection[Endpoint], for_datagrams: Collection[Endpoint] = ()
) -> None:
    for address, port in endpoints:
        # A client that tries ::1 first must still find a server that has only 127.0.0.1.
        twins = [each for each in LOOPBACK if address in LOOPBACK and (each, port) in endpoints]
        targets = [(each, port) for each in dict.fromkeys([address, *twins])]
        try:
            if not address.is_loopback:
                fence.make_local(namespace, address)
            listener = _bind(namespace, address, port, socket.SOCK_STREAM)
            relays.serve(listener, functools.partial(_carry, targets))
            if (address, port) in for_datagrams:
                receiver = _bind(namespace, address, port, socket.SOCK_DGRAM)
                relays.in_background(_carry_queries, receiver)
        except OSError as error:
            if address.version == 4 or error.errno not in NO_IPV6:
                raise SandboxError(f"port {port} of {address}: {error.strerror}") from None


def _bind(namespace: Namespace, address: Address, port: int, kind: int) -> socket.socket:
    bound = namespace.new_socket(family_of(address), kind)
    bound.setsockopt(socket.IPPROTO_IP, _IP_FREEBIND, True)
    bound.bind((str(address), port))
    return bound


def _carry(targets: list[Endpoint], client: socket.socket) -> None:
    for address, port in targets:
        try:
            server = socket.create_connection((str(address), port))
        except OSError:
            continue
        with server:
            return relays.join(client, server)
    raise ConnectionRefusedError


def _carry_queries(receiver: socket.socket) -> None:
    room = threading.Semaphore(_MAX_QUERIES)

    def carry(query: bytes, asker: object) -> None:
        try:
            with socket.socket(receiver.family, socket.SOCK_DGRAM) as resolver:
                resolver.settimeout(_DNS_SECONDS)
                resolver.connect(receiver.getsockname())
                resolver.send(query)
                answer = resolver.recv(relays.CHUNK)
        except OSError:  # "server failure", so that the asker need not wait for its own timeout
            answer = query[:2] + b"\x81\x82" + query[4:]
        room.release()
        with contextlib.suppress(OSError):
            receiver.sendto(answer, asker)  # type: ignore[call-overload]

    while room.acquire():
        relays.in_background(carry, *receiver.recvfrom(relays.CHUNK))
