"""Keeps the command from the host's own addresses and from link-local ones.

Routes make an attempt fail at once, but they are no boundary: a socket that is bound to a device
gets past them, and pasta connects wherever a packet says, even to 127.0.0.1. So a filter on the
device drops those packets as well.
"""

import contextlib
import socket
import struct
from ipaddress import IPv4Network, IPv6Network, ip_network

from policyfs.sandbox import SandboxError
from policyfs.sandbox.network import netlink, packet_filter
from policyfs.sandbox.network.namespace import Namespace
from policyfs.sandbox.network.netlink import CREATE_OR_REPLACE, Address, attribute

# The /64 is there to outrank the route that the kernel gives each device.
_LINK_LOCAL = [*map(ip_network, ("169.254.0.0/16", "fe80::/10", "fe80::/64"))]
# "This host", loopback, IPv4 written as IPv6, and multicast and broadcast, which the host hears.
_THE_HOST = ("0.0.0.0/8", "127.0.0.0/8", "::/96", "::ffff:0:0/96", "224.0.0.0/4", "ff00::/8")
_ALWAYS_CLOSED = [*_LINK_LOCAL, *map(ip_network, (*_THE_HOST, "255.255.255.255"))]

_ROUTE = struct.Struct("8BI")
_NEW_ROUTE, _DELETE_ROUTE = 24, 25
_ROUTE_DESTINATION, _ROUTE_DEVICE, _ROUTE_METRIC = 1, 4, 6
_MAIN_TABLE, _LOCAL_TABLE, _STATIC, _HOST_SCOPE = 254, 255, 4, 254
_LOCAL, _PROHIBIT = 2, 8

_TRAFFIC_CONTROL = struct.Struct("BxxxiIII")
_NEW_QUEUE, _NEW_FILTER, _KIND, _OPTIONS = 36, 44, 1, 2
_CLSACT_HANDLE, _CLSACT, _EGRESS = 0xFFFF0000, 0xFFFFFFF1, 0xFFFFFFF3
_FIRST_FOR_EVERY_PROTOCOL = 1 << 16 | socket.htons(3)
_PROGRAM_LENGTH, _PROGRAM, _FLAGS, _RESULT_IS_THE_ACTION = 4, 5, 8, 1


def is_closed(address: Address) -> bool:
    """Whether the command can reach it only through an opening."""
    with netlink.Netlink() as host:
        return _is_always_closed(address) or address in _own_addresses(host)


def _is_always_closed(address: Address) -> bool:
    return any(address in each for each in _ALWAYS_CLOSED)


def _own_addresses(host: netlink.Netlink) -> set[Address]:
    return {each for each, _ in host.addresses() if not _is_always_closed(each)}


def make_local(namespace: Namespace, address: Address, request: int = _NEW_ROUTE) -> None:
    """From now on the address means the sandbox itself."""
    family, length = netlink.family_of(address), address.max_prefixlen
    route = _ROUTE.pack(family, length, 0, 0, _LOCAL_TABLE, _STATIC, _HOST_SCOPE, _LOCAL, 0)
    route += attribute(_ROUTE_DESTINATION, address.packed)
    route += attribute(_ROUTE_DEVICE, struct.pack("i", netlink.LOOPBACK_DEVICE))
    flags = CREATE_OR_REPLACE if request == _NEW_ROUTE else 0
    namespace.call(lambda: namespace.netlink.change(request, route, flags))


class Fence:
    def __init__(self, namespace: Namespace, device: str) -> None:
        self._namespace = namespace
        self._device = namespace.call(lambda: socket.if_nametoindex(device))
        self.changes = netlink.watch_host_addresses()
        self._host = netlink.Netlink()  # made now, since the command can use up our descriptors
        self._own: set[Address] = set()
        for network in _LINK_LOCAL:
            with contextlib.suppress(OSError):  # IPv6 may be off; the filter is what counts
                self._prohibit(network)
        try:
            queue = _TRAFFIC_CONTROL.pack(0, self._device, _CLSACT_HANDLE, _CLSACT, 0)
            self._create(_NEW_QUEUE, queue + attribute(_KIND, b"clsact\0"))
            self._update()
        except OSError as error:
            needs = "it needs the kernel's modules sch_ingress and cls_bpf"
            raise SandboxError(f"the packet filter: {error.strerror} ({needs})") from None

    def follow_the_host(self) -> None:
        """Call it when `changes` is readable: a laptop gets new addresses during the day."""
        with contextlib.suppress(OSError):  # more changes than the socket holds
            self.changes.recv(1)
        self._update()

    def _update(self) -> None:
        own = _own_addresses(self._host)
        program = packet_filter.program([*_ALWAYS_CLOSED, *map(ip_network, own)])
        options = attribute(_PROGRAM_LENGTH, struct.pack("H", len(program)))
        options += attribute(_PROGRAM, b"".join(program))
        options += attribute(_FLAGS, struct.pack("I", _RESULT_IS_THE_ACTION))
        head = _TRAFFIC_CONTROL.pack(0, self._device, 1, _EGRESS, _FIRST_FOR_EVERY_PROTOCOL)
        self._create(_NEW_FILTER, head + attribute(_KIND, b"bpf\0") + attribute(_OPTIONS, options))
        for address in own ^ self._own:
            with contextlib.suppress(OSError):
                make_local(
                    self._namespace, address, _NEW_ROUTE if address in own else _DELETE_ROUTE
                )
        self._own = own

    def _prohibit(self, network: IPv4Network | IPv6Network) -> None:
        family = netlink.family_of(network.network_address)
        route = _ROUTE.pack(family, network.prefixlen, 0, 0, _MAIN_TABLE, _STATIC, 0, _PROHIBIT, 0)
        route += attribute(_ROUTE_DESTINATION, network.network_address.packed)
        self._create(_NEW_ROUTE, route + attribute(_ROUTE_METRIC, struct.pack("I", 1)))

    def _create(self, kind: int, body: bytes) -> None:
        self._namespace.call(lambda: self._namespace.netlink.change(kind, body, CREATE_OR_REPLACE))
