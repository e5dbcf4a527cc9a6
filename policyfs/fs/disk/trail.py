"""Keeps a walk through a very deep tree linear.

Opening each step from the root would make it quadratic. So for the length of one walk, and no
longer, a thread keeps the descriptor of a folder that lies a little above where it is.
"""

import os
import threading

from policyfs.linux.syscalls import open_beneath

DEEP = 256  # bytes of a path


class Trail(threading.local):
    walks = 0
    _root = -1
    _folder = b""  # below the root, with a final slash
    _fd = -1

    def __enter__(self) -> None:
        self.walks += 1

    def __exit__(self, *_: object) -> None:
        self.walks -= 1
        if not self.walks:
            self._move(-1, b"", -1)

    def near(self, root: int, relative: bytes) -> tuple[int, bytes]:
        """A folder's descriptor, and the rest of the path from there."""
        if root != self._root or not relative.startswith(self._folder):
            self._move(root, b"", -1)
        while cut := relative.rfind(b"/", len(self._folder), self._stride_end(relative)) + 1:
            at = self._fd if self._folder else root
            try:
                fd = open_beneath(at, relative[len(self._folder) : cut], os.O_PATH | os.O_DIRECTORY)
            except OSError:
                break  # the caller's own attempt fails in the same way
            self._move(root, relative[:cut], fd)
        return self._fd if self._folder else root, relative[len(self._folder) :]

    def _stride_end(self, relative: bytes) -> int:
        """It stays some way behind, so that a walk can turn to a neighbour."""
        rest = len(relative) - len(self._folder)
        return min(len(relative) - DEEP // 2, len(self._folder) + 2048) if rest >= DEEP else 0

    def _move(self, root: int, folder: bytes, fd: int) -> None:
        if self._fd >= 0:
            os.close(self._fd)
        self._root, self._folder, self._fd = root, folder, fd
