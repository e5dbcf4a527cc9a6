"""Decides at each open whether the kernel may keep the pages that it has of a file."""

import os
import time

from policyfs.fs.disk.handles import Handle
from policyfs.fs.kernel.device import Device
from policyfs.fs.tree.nodes import Node
from policyfs.policy.disk import clock_tick

_PRELOADED_BYTES = 128 * 1024


def renew(device: Device, node: Node, file: Handle, found: os.stat_result, stamp: int) -> bool:
    """For a file whose cached pages, if any, are out of date. True if they are right now."""
    untouched = node.cached is None and stamp == node.stamp
    node.cached = stamp if _is_at_rest(file, found) else 0
    size = found.st_size
    if node.opens or file.flags & os.O_ACCMODE or not size:
        return False
    if untouched:
        return size <= _PRELOADED_BYTES and _store(device, node, file, 0, size)
    # The kernel ignores a size that crosses with an invalidation.
    _store(device, node, file, size - 1, 1)
    return False


def _is_at_rest(file: Handle, found: os.stat_result) -> bool:
    """Whether any later change to the content will change the file's stamp."""
    changed = found.st_ctime_ns
    if time.time_ns() - changed < clock_tick(changed):  # a second change would share the stamp
        return False
    return not file.has_writers()  # writes through a mapping stamp the file only now and then


def _store(device: Device, node: Node, file: Handle, offset: int, size: int) -> bool:
    """Hands the kernel content unasked, which saves a read request and can lengthen the file.

    Only while the file has no open handle: a read could have the pages locked.
    """
    try:
        content = file.read(size, offset)
    except OSError:
        return False
    return device.store_pages(node.id, offset, content) and len(content) == size
