"""Decides at each open whether the kernel may keep the pages that it has of a file."""

import errno
import fcntl
import os
import time

import pyfuse3

from policyfs.fs.tree.nodes import Node
from policyfs.policy.disk import clock_tick

_PRELOADED_BYTES = 128 * 1024


def renew(node: Node, fd: int, flags: int, found: os.stat_result, stamp: int) -> bool:
    """For a file whose cached pages, if any, are out of date. True if they are right now."""
    untouched = node.cached is None and stamp == node.stamp
    node.cached = stamp if _is_at_rest(fd, found) else 0
    size = found.st_size
    if node.opens or flags & os.O_ACCMODE or not size:
        return False
    if untouched:
        return size <= _PRELOADED_BYTES and _store(node, fd, 0, size)
    _store(node, fd, size - 1, 1)  # the kernel ignores a size that crosses with an invalidation
    return False


def _is_at_rest(fd: int, found: os.stat_result) -> bool:
    """Whether any later change to the content will change the file's stamp."""
    changed = found.st_ctime_ns
    if time.time_ns() - changed < clock_tick(changed):  # a second change would share the stamp
        return False
    # Writes through a mapping stamp the file only now and then. A lease is refused while anyone
    # has the file open for writing.
    try:
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return error.errno != errno.EAGAIN
    return True


def _store(node: Node, fd: int, offset: int, size: int) -> bool:
    """Hands the kernel content unasked, which saves a read request and can lengthen the file.

    Only while the file has no open handle: a read could have the pages locked.
    """
    try:
        content = os.pread(fd, size, offset)
        pyfuse3.notify_store(node.id, offset, content)
    except OSError:
        return False
    return len(content) == size
