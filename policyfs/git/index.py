"""The paths and object ids in a git index (gitformat-index(5)).

Most git commands rewrite the index, so no cache would save the process that listed it.
"""

import struct

from policyfs.git.files import Uninspectable

_STAT_BYTES = 40
_EXTENDED = 0x40
_MAX_PATH_BYTES = 32_768


def index_entries(content: bytes, id_bytes: int) -> list[tuple[bytes, bytes]]:
    try:
        return _parse(content, id_bytes)
    except (ValueError, IndexError, struct.error):
        raise Uninspectable("its index is damaged or of an unknown version") from None


def _parse(content: bytes, id_bytes: int) -> list[tuple[bytes, bytes]]:
    signature, version, count = struct.unpack_from(">4sII", content)
    if signature != b"DIRC" or version not in (2, 3, 4):
        raise ValueError
    entries, path, entry = [], b"", 12
    for _ in range(count):
        flags = entry + _STAT_BYTES + id_bytes
        start = flags + (4 if content[flags] & _EXTENDED else 2)
        if version == 4:  # a path is given as a change to the end of the one before
            dropped = content[start] & 0x7F
            while content[start] & 0x80 and dropped < _MAX_PATH_BYTES:
                start += 1
                dropped = (dropped + 1) << 7 | content[start] & 0x7F
            entry = content.index(0, start + 1) + 1
            path = path[: len(path) - dropped] + content[start + 1 : entry - 1]
            if len(path) > _MAX_PATH_BYTES:
                raise ValueError
        else:
            end = content.index(0, start)
            path = content[start:end]
            entry += (end - entry + 8) & ~7
        entries.append((path, content[flags - id_bytes : flags]))
    return entries
