"""A seccomp program for the little that namespaces leave open.

The kernel's keyrings are reached by user id, from any namespace. And root, even without
capabilities, owns the files of any cgroup or sysfs that it mounts in a nested namespace.
"""

import errno
import os

from policyfs.sandbox.bpf import AND, JUMP_IF_EQUAL, LOAD_WORD, RETURN, step

# By audit architecture: add_key, request_key and keyctl, then mount and fsopen.
_CALLS = {
    0xC000003E: ((248, 249, 250), (165, 430)),  # x86-64 and x32
    0x40000003: ((286, 287, 288), (21, 430)),  # i386
    0xC00000B7: ((217, 218, 219), (40, 430)),  # AArch64
    0x40000028: ((309, 310, 311), (21, 430)),  # Arm
    0xC00000F3: ((217, 218, 219), (40, 430)),  # RISC-V 64
}
_NUMBER_FIELD, _ARCHITECTURE_FIELD = 0, 4
_WITHOUT_X32_BIT = 0xBFFFFFFF
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000 | errno.EPERM


def program() -> bytes:
    steps = [step(LOAD_WORD, _ARCHITECTURE_FIELD)]
    for architecture, (keyring, mounting) in _CALLS.items():
        block = [step(LOAD_WORD, _NUMBER_FIELD), step(AND, _WITHOUT_X32_BIT)]
        for number in keyring + mounting if os.geteuid() == 0 else keyring:
            block += [step(JUMP_IF_EQUAL, number, else_skip=1), step(RETURN, _FAIL)]
        block.append(step(RETURN, _ALLOW))
        steps += [step(JUMP_IF_EQUAL, architecture, else_skip=len(block)), *block]
    return b"".join([*steps, step(RETURN, _FAIL)])
