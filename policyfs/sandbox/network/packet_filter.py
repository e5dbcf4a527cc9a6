"""A classic BPF program that drops the Ethernet frames bound for some networks."""

import struct
from collections.abc import Iterable
from ipaddress import IPv4Network, IPv6Network
from typing import NamedTuple

from policyfs.sandbox import SandboxError
from policyfs.sandbox.bpf import AND, JUMP_IF_EQUAL, LOAD_BYTE, LOAD_HALF, LOAD_WORD, RETURN, step

_PASS, _DROP = 0, 2
_WHOLE = 0xFFFFFFFF
_MAX_STEPS = 4096


class _Test(NamedTuple):
    load: int
    offset: int
    value: int
    mask: int = _WHOLE


_IS_VERSION = {4: _Test(LOAD_HALF, 12, 0x0800), 6: _Test(LOAD_HALF, 12, 0x86DD)}
_DESTINATION_AT = {4: 30, 6: 38}
_IS_ICMPV6 = [_IS_VERSION[6], _Test(LOAD_BYTE, 20, 58)]
# pasta answers these itself, and only the kernel can send them.
_NEIGHBOUR_DISCOVERY = [[*_IS_ICMPV6, _Test(LOAD_BYTE, 54, kind)] for kind in (135, 136)]

# The kernel's check for duplicate addresses comes from ::, and Debian 12's pasta would send all
# that follows to that address.
_FROM_NOWHERE = [_IS_VERSION[6], *(_Test(LOAD_WORD, offset, 0) for offset in (22, 26, 30, 34))]


def program(closed: Iterable[IPv4Network | IPv6Network]) -> list[bytes]:
    steps = _rule(_FROM_NOWHERE, _DROP)
    steps += [each for tests in _NEIGHBOUR_DISCOVERY for each in _rule(tests, _PASS)]
    steps += [each for network in closed for each in _rule(_is_bound_for(network), _DROP)]
    if len(steps) >= _MAX_STEPS:
        raise SandboxError("this machine has more addresses than the packet filter can hold")
    return [*steps, step(RETURN, _PASS)]


def _is_bound_for(network: IPv4Network | IPv6Network) -> list[_Test]:
    values = struct.iter_unpack("!I", network.network_address.packed)
    masks = struct.iter_unpack("!I", network.netmask.packed)
    return [_IS_VERSION[network.version]] + [
        _Test(LOAD_WORD, _DESTINATION_AT[network.version] + 4 * index, value, mask)
        for index, ((value,), (mask,)) in enumerate(zip(values, masks, strict=True))
        if mask
    ]


def _rule(tests: list[_Test], result: int) -> list[bytes]:
    """Built from its end, since a failed test skips all that follows it."""
    steps = [step(RETURN, result)]
    for test in reversed(tests):
        masking = [] if test.mask == _WHOLE else [step(AND, test.mask)]
        comparison = step(JUMP_IF_EQUAL, test.value, else_skip=len(steps))
        steps = [step(test.load, test.offset), *masking, comparison, *steps]
    return steps
