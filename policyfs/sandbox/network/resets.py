"""Makes a connection that the host could not open fail at once inside, too.

Debian 12's pasta answers it with a reset that lacks the ACK flag. The kernel must ignore that, so
a program would wait two minutes for each closed port, and for everything while offline. We hand
the kernel a copy with the flag set.
"""

import contextlib
import ctypes
import socket
import struct

from policyfs.sandbox.bpf import JUMP_IF_EQUAL, LOAD_BYTE, RETURN, step
from policyfs.sandbox.network import pasta
from policyfs.sandbox.network.namespace import Namespace
from policyfs.sandbox.network.relays import in_background

_SO_ATTACH_FILTER = 26
_FLAGS_AT, _CHECKSUM_AT, _RST, _ACK = 13, 16, 0x04, 0x10
_SEGMENT_AT = {socket.AF_INET: 20, socket.AF_INET6: 0}  # only IPv4's header is passed to us
_MAX_BYTES = 128


def mend(namespace: Namespace) -> None:
    for family, start in _SEGMENT_AT.items():
        with contextlib.suppress(OSError):  # IPv6 may be off, and root may lack CAP_NET_RAW
            receiver = namespace.new_socket(family, socket.SOCK_RAW, socket.IPPROTO_TCP)
            receiver.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, pasta.DEVICE.encode())
            _keep_only_bare_resets(receiver, start)
            sender = namespace.new_socket(family, socket.SOCK_RAW, socket.IPPROTO_RAW)
            in_background(_resend, receiver, sender)


def _keep_only_bare_resets(receiver: socket.socket, start: int) -> None:
    steps = [step(LOAD_BYTE, start + _FLAGS_AT), step(JUMP_IF_EQUAL, _RST, else_skip=1)]
    steps += [step(RETURN, _MAX_BYTES), step(RETURN, 0)]
    program = ctypes.create_string_buffer(b"".join(steps))
    where = struct.pack("HP", len(steps), ctypes.addressof(program))
    receiver.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, where)


def _resend(receiver: socket.socket, sender: socket.socket) -> None:
    start = _SEGMENT_AT[receiver.family]
    while True:
        with contextlib.suppress(OSError):
            packet, (source, *_) = receiver.recvfrom(_MAX_BYTES)
            segment = _with_ack(packet[start:])
            if start:
                sender.sendto(packet[:start] + segment, (pasta.ADDRESS4, 0))
                continue
            header = struct.pack("!IHBB", 6 << 28, len(segment), socket.IPPROTO_TCP, 64)
            for address in (source.partition("%")[0], pasta.ADDRESS6):
                header += socket.inet_pton(socket.AF_INET6, address)
            sender.sendto(header + segment, (pasta.ADDRESS6, 0))


def _with_ack(original: bytes) -> bytes:
    segment = bytearray(original)
    segment[_FLAGS_AT] |= _ACK
    (checksum,) = struct.unpack_from("!H", segment, _CHECKSUM_AT)
    struct.pack_into("!H", segment, _CHECKSUM_AT, (checksum - _ACK) % 0xFFFF)  # ones' complement
    return bytes(segment)
