"""The mount's descriptor of /dev/fuse: replies and notifications, from any thread."""

import os
from struct import Struct

from policyfs.fs.kernel.protocol import OUT_HEADER

_INVAL_INODE, _INVAL_ENTRY, _STORE = 2, 3, 4
_INODE_RANGE, _NAME, _STORED = Struct("Qqq"), Struct("QI4x"), Struct("QQI4x")
_header, _HEADER_SIZE = OUT_HEADER.pack, OUT_HEADER.size


class Device:
    def __init__(self) -> None:
        self.fd = -1  # until it is mounted

    def reply(self, unique: int, body: bytes) -> None:
        try:  # noqa: SIM105
            os.writev(self.fd, (_header(_HEADER_SIZE + len(body), 0, unique), body))
        except FileNotFoundError:
            pass  # the mount has gone, and nobody waits for the answer

    def fail(self, unique: int, code: int) -> None:
        try:  # noqa: SIM105
            os.write(self.fd, _header(_HEADER_SIZE, -code, unique))
        except FileNotFoundError:
            pass

    def invalidate_entry(self, folder: int, name: bytes) -> None:
        self._notify(_INVAL_ENTRY, _NAME.pack(folder, len(name)), name + b"\0")

    def invalidate_attributes(self, node: int) -> bool:
        """False if the kernel does not have the node."""
        return self._notify(_INVAL_INODE, _INODE_RANGE.pack(node, -1, 0))

    def invalidate_pages(self, node: int, offset: int = 0, size: int = 0) -> None:
        """All of them by default, and the attributes. Changed pages are written back first.

        For a file it waits for reads and writes under way, so not in a handler.
        """
        self._notify(_INVAL_INODE, _INODE_RANGE.pack(node, offset, size))

    def store_pages(self, node: int, offset: int, content: bytes) -> bool:
        return self._notify(_STORE, _STORED.pack(node, offset, len(content)), content)

    def _notify(self, code: int, body: bytes, tail: bytes = b"") -> bool:
        try:
            os.writev(self.fd, (_header(_HEADER_SIZE + len(body) + len(tail), code, 0), body, tail))
        except OSError:
            return False
        return True
