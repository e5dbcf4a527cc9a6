"""Just enough of netlink(7). Starting `ip`, `tc` and `ss` would take longer than all the rest."""

import os
import socket
import struct
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv6Address, ip_address

Address = IPv4Address | IPv6Address

LOOPBACK_DEVICE = 1
CREATE_OR_REPLACE = 0x500
_HEADER, _ATTRIBUTE = struct.Struct("IHHII"), struct.Struct("HH")
_REQUEST, _ACKNOWLEDGE, _DUMP = 0x1, 0x4, 0x300
_ERROR, _DONE, _GET_ADDRESS = 2, 3, 22
_ADDRESS_HEADER = struct.Struct("BBBBi")
_PEER_OR_OWN_ADDRESS, _OWN_ADDRESS = 1, 2
_ADDRESS_CHANGES = 0x10 | 0x100  # the groups for IPv4 and IPv6
_MAX_REPLY_BYTES = 1 << 16


class Netlink(socket.socket):
    """Speaks of the network namespace in which it was made."""

    def __init__(self, protocol: int = socket.NETLINK_ROUTE) -> None:
        super().__init__(socket.AF_NETLINK, socket.SOCK_RAW, protocol)

    def change(self, kind: int, body: bytes, flags: int = 0) -> None:
        list(self._request(kind, body, flags | _ACKNOWLEDGE))

    def dump(self, kind: int, body: bytes) -> list[bytes]:
        return list(self._request(kind, body, _DUMP))

    def addresses(self) -> list[tuple[Address, int]]:
        """Each with the index of its device."""
        found = []
        for message in self.dump(_GET_ADDRESS, bytes(_ADDRESS_HEADER.size)):
            family, *_, device = _ADDRESS_HEADER.unpack_from(message)
            if family in (socket.AF_INET, socket.AF_INET6):
                values = dict(_parts(message[_ADDRESS_HEADER.size :], _ATTRIBUTE))
                packed = values.get(_OWN_ADDRESS) or values[_PEER_OR_OWN_ADDRESS]
                found.append((ip_address(packed), device))
        return found

    def _request(self, kind: int, body: bytes, flags: int) -> Iterator[bytes]:
        self.send(_HEADER.pack(_HEADER.size + len(body), kind, flags | _REQUEST, 0, 0) + body)
        while True:
            for reply, content in _parts(self.recv(_MAX_REPLY_BYTES), _HEADER):
                if reply not in (_ERROR, _DONE):
                    yield content
                elif code := -struct.unpack_from("i", content)[0]:
                    raise OSError(code, os.strerror(code))
                else:
                    return


def attribute(kind: int, value: bytes) -> bytes:
    return _ATTRIBUTE.pack(_ATTRIBUTE.size + len(value), kind) + value + bytes(-len(value) % 4)


def _parts(data: bytes, header: struct.Struct) -> Iterator[tuple[int, bytes]]:
    """Messages and attributes alike start with their length and their kind."""
    offset = 0
    while offset < len(data):
        length, kind, *_ = header.unpack_from(data, offset)
        yield kind, data[offset + header.size : offset + length]
        offset += length + -length % 4


def watch_host_addresses() -> socket.socket:
    """A socket that has something to read after each change."""
    watch = Netlink()
    watch.bind((0, _ADDRESS_CHANGES))
    return watch


def family_of(address: Address) -> socket.AddressFamily:
    return socket.AF_INET if address.version == 4 else socket.AF_INET6
