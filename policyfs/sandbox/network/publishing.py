"""Makes the servers that the command starts reachable on the host's loopback, and only there."""

import contextlib
import errno
import functools
import socket
import struct
from ipaddress import ip_address

from policyfs.sandbox.network import relays
from policyfs.sandbox.network.namespace import Namespace
from policyfs.sandbox.network.netlink import Address, family_of
from policyfs.sandbox.network.openings import LOOPBACK, NO_IPV6

_LISTENING = b"0A"
_MAX_PORTS = 100


class Publisher:
    """Make it before the command starts: what listens by then is the helper's own."""

    def __init__(self, namespace: Namespace) -> None:
        self.taken: set[int] = set()  # ports that the host was using itself
        self._namespace = namespace
        self._servers: dict[int, Address] = {}
        self._published: dict[int, list[socket.socket]] = {}
        self._own = set(self._listening())

    def update(self) -> None:
        with contextlib.suppress(OSError):  # out of descriptors, until a connection ends
            self._servers = self._listening()
        for port in self._published.keys() - self._servers.keys():
            for listener in self._published.pop(port):
                listener.shutdown(socket.SHUT_RDWR)
        for port in self._servers.keys() - self._published.keys() - self._own:
            if len(self._published) < _MAX_PORTS:
                self._publish(port)

    def _publish(self, port: int) -> None:
        """On both addresses or on neither: ::1 alone would capture the clients of `localhost`."""
        listeners: list[socket.socket] = []
        for address in LOOPBACK:
            try:
                listeners.append(_listen(address, port))
            except OSError as error:
                if address.version == 6 and error.errno in NO_IPV6:
                    continue
                if error.errno == errno.EADDRINUSE:
                    self.taken.add(port)
                for listener in listeners:
                    listener.close()
                return
        self.taken.discard(port)
        self._published[port] = listeners
        for listener in listeners:
            relays.serve(listener, functools.partial(self._carry, port))

    def _carry(self, port: int, client: socket.socket) -> None:
        if (address := self._servers.get(port)) is None:
            raise ConnectionRefusedError
        with self._namespace.new_socket(family_of(address)) as server:
            server.connect((str(address), port))
            relays.join(client, server)

    def _listening(self) -> dict[int, Address]:
        return self._namespace.call(lambda: _listeners("tcp6") | _listeners("tcp"))


def _listen(address: Address, port: int) -> socket.socket:
    return socket.create_server((str(address), port), family=family_of(address))


def _listeners(table: str) -> dict[int, Address]:
    """The kernel lists them before the connections."""
    found = {}
    with (
        contextlib.suppress(FileNotFoundError),
        open(f"/proc/thread-self/net/{table}", "rb") as rows,
    ):
        next(rows)
        for row in rows:
            _, local, _, state, *_ = row.split()
            if state != _LISTENING:
                break
            digits, port = local.split(b":")
            words = [int(digits[start : start + 8], 16) for start in range(0, len(digits), 8)]
            address = ip_address(struct.pack(f"{len(words)}I", *words))
            found[int(port, 16)] = LOOPBACK[address.version == 6] if not any(words) else address
    return found
