"""Makes the servers that the command starts reachable on the host's loopback, and only there."""

import errno
import functools
import socket
import struct
from ipaddress import ip_address

from policyfs.sandbox import SandboxError
from policyfs.sandbox.network import relays
from policyfs.sandbox.network.namespace import Namespace
from policyfs.sandbox.network.netlink import Address, Netlink, family_of
from policyfs.sandbox.network.openings import LOOPBACK, NO_IPV6

# sock_diag(7). Reading /proc/net/tcp would walk the whole machine's table of connections.
_SOCK_DIAG, _SOCKETS_BY_FAMILY, _LISTENING = 4, 20, 1 << 10
_QUESTION, _ANSWER = struct.Struct("BBxxI48x"), struct.Struct("!4xH2x16s")
_MAX_PORTS = 100


class Publisher:
    """Make it before the command starts: what listens by then is the helper's own."""

    def __init__(self, namespace: Namespace) -> None:
        self.taken: set[int] = set()  # ports that the host was using itself
        self._namespace = namespace
        self._servers: dict[int, Address] = {}
        self._published: dict[int, list[socket.socket]] = {}
        try:
            self._sockets = namespace.call(lambda: Netlink(_SOCK_DIAG))
            self._own = set(self._listening())
        except OSError as error:
            needs = "it needs the kernel's module tcp_diag"
            raise SandboxError(f"the list of servers: {error.strerror} ({needs})") from None

    def update(self) -> None:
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
        found = {}
        for family, length in ((socket.AF_INET6, 16), (socket.AF_INET, 4)):
            question = _QUESTION.pack(family, socket.IPPROTO_TCP, _LISTENING)
            for answer in self._sockets.dump(_SOCKETS_BY_FAMILY, question):
                port, packed = _ANSWER.unpack_from(answer)
                address = ip_address(packed[:length])
                found[port] = LOOPBACK[address.version == 6] if address.is_unspecified else address
        return found


def _listen(address: Address, port: int) -> socket.socket:
    return socket.create_server((str(address), port), family=family_of(address))
