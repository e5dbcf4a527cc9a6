"""`git status` rewrites the index without changing what it says. That is no edit.

The format is gitformat-index(5). Whatever is not understood gets no digest, and counts as changed.
"""

import hashlib
import struct

_MODE_AT, _ID_AT = 24, 40
_EXTENDED = 0x40


def digest_of(index: bytes) -> bytes | None:
    """Of all but the files' sizes, times and inodes, and the optional caches."""
    try:
        return _digest(index, 32 if hashlib.sha256(index[:-32]).digest() == index[-32:] else 20)
    except (ValueError, IndexError, struct.error):
        return None


def _digest(index: bytes, id_bytes: int) -> bytes:
    signature, version, count = struct.unpack_from(">4sII", index)
    if signature != b"DIRC" or version not in (2, 3, 4):
        raise ValueError
    at = 12
    parts: list[bytes] = []
    for _ in range(count):
        flags = at + _ID_AT + id_bytes
        name = flags + (4 if index[flags] & _EXTENDED else 2)
        if version == 4:  # a number of variable length comes first, and there is no padding
            while index[name] & 0x80:
                name += 1
            name += 1
        end = index.index(0, name) + 1
        parts += index[at + _MODE_AT : at + _MODE_AT + 4], index[at + _ID_AT : end]
        at = end if version == 4 else at + (end - at + 7 & ~7)
    while at < len(index) - id_bytes:
        extension, size = struct.unpack_from(">4sI", index, at)
        if not extension[:1].isupper():
            parts.append(index[at : at + 8 + size])
        at += 8 + size
    return hashlib.sha256(b"".join(parts)).digest()
