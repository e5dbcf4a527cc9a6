"""Keeps SQLite on the mount and SQLite on the host out of the same database.

The kernel keeps a mount's locks to itself, and pyfuse3 cannot pass them on. So while a database is
open for writing on the mount, we hold SQLite's own lock bytes on the real file.
"""

import errno
import fcntl
import os
import struct
import time

from policyfs.policy.waiting import wait_for

_MAGIC = b"SQLite format 3\0"
_DATABASE_BYTES = (0x40000000, 512)
_WAL_INDEX_BYTES = (120, 9)
_ATTEMPTS, _PAUSE = 100, 0.02


def lock_range(fd: int, path: str, size: int) -> tuple[int, int] | None:
    """For a file opened to read and write. An empty one may be about to become a database."""
    if path.endswith("-shm"):
        return _WAL_INDEX_BYTES
    return _DATABASE_BYTES if size == 0 or os.pread(fd, len(_MAGIC), 0) == _MAGIC else None


def take(fd: int, span: tuple[int, int]) -> int:
    """Returns a descriptor that holds the lock until it is closed. Waits a while for the host."""
    request = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, *span, 0)
    for attempt in range(_ATTEMPTS):
        try:
            fcntl.fcntl(fd, fcntl.F_OFD_SETLK, request)
            return os.dup(fd)
        except (BlockingIOError, PermissionError):
            wait_for(("lock", attempt), lambda: time.sleep(_PAUSE))
        except OSError:
            return os.dup(fd)  # a filesystem without locks has none to respect
    raise OSError(errno.EBUSY, "the host has this database open")
