"""Classic BPF, the language of the filters for system calls and for packets."""

import struct

LOAD_WORD, LOAD_HALF, LOAD_BYTE = 0x20, 0x28, 0x30
AND, JUMP_IF_EQUAL, RETURN = 0x54, 0x15, 0x06


def step(code: int, value: int, else_skip: int = 0) -> bytes:
    return struct.pack("HBBI", code, 0, else_skip, value)
