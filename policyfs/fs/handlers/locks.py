"""flock, POSIX and OFD locks.

Whoever gets a lock must see what its last holder wrote, so the kernel's pages of the file are
dropped then, as on NFS. Changed pages of a mapping are written back before a lock is given up.
"""

import contextlib
import errno
import fcntl
import os

from policyfs.fs.disk.handles import Handle, Reader
from policyfs.fs.disk.locks import RangeLocks, guards_shared_memory, lock_whole
from policyfs.fs.handlers.context import Context
from policyfs.fs.kernel.dispatch import Deferred
from policyfs.fs.kernel.protocol import LOCK
from policyfs.fs.tree.nodes import Node
from policyfs.linux.file_locks import Attempt, Lock
from policyfs.policy.waiting import wait_for

_Files = dict[Node, Handle]


def get_lock(fs: Context, handle: int, owner: int, lock: Lock) -> bytes:
    node, file, _ = fs.open_files[handle]
    locks, stale = _range_locks(fs, node, file, lock)
    if locks is None:
        return LOCK.pack(*lock._replace(kind=fcntl.F_WRLCK, pid=0))
    found = locks.conflict(owner, file, lock) or lock._replace(kind=fcntl.F_UNLCK)
    if stale:
        _drop_pages(fs, stale, None, LOCK.pack(*found))
    return LOCK.pack(*found)


def set_lock(fs: Context, handle: int, owner: int | None, lock: Lock, waits: bool) -> None:
    """With no owner it is a flock."""
    node, file, _ = fs.open_files[handle]
    locks, stale = fs.range_locks.get(node), _Files()
    is_coherent = locks is not None and locks.is_claimed  # nobody but the mount's users has it
    could_write = owner is None or (locks is not None and locks.has_locked_to_write(owner))
    if could_write and lock.kind != fcntl.F_WRLCK and node in fs.mappable and not is_coherent:
        wait_for("pages", lambda: fs.device.invalidate_pages(node.id))
    if owner is None:
        attempt = lock_whole(file, lock.kind)
    else:
        locks, stale = _range_locks(fs, node, file, lock)
        if locks is None:
            raise OSError(errno.EBUSY if waits else errno.EAGAIN, "mapped outside this mount")
        attempt = locks.attempt(owner, file, lock)
    is_granted = attempt.now()
    if not is_granted and not waits:
        raise OSError(errno.EAGAIN, "locked")
    if not is_granted or (lock.kind != fcntl.F_UNLCK and not is_coherent):
        stale = stale or ({} if is_coherent else {node: file})
        _drop_pages(fs, stale, None if is_granted else attempt, b"")


def flush(fs: Context, handle: int, owner: int) -> None:
    node = fs.open_files[handle].node
    if locks := fs.range_locks.get(node):
        locks.drop_owner(owner)


def released(fs: Context, node: Node, file: Handle) -> None:
    fs.range_locks[node].drop_handle(file)
    if not node.opens:
        del fs.range_locks[node]


def _range_locks(
    fs: Context, node: Node, file: Handle, lock: Lock
) -> tuple[RangeLocks | None, _Files]:
    """None if others share the file's memory. With a new claim, the files whose pages are stale."""
    locks = fs.range_locks.get(node) or fs.range_locks.setdefault(node, RangeLocks())
    places = [] if locks.owners else node.last_places()
    if not any(guards_shared_memory(place.name, lock) for place in places):
        return locks, {}
    if not locks.claim(file):
        return None, {}
    # The database and its log lie beside it, and are read with no further lock of their own.
    folder = os.path.dirname(places[0].path)
    return locks, {
        each.node: each.file
        for each in fs.open_files.values()
        if any(os.path.dirname(place.path) == folder for place in each.node.last_places())
    }


def _drop_pages(fs: Context, files: _Files, awaited: Attempt | None, reply: bytes) -> None:
    readers = {node: file.plain_reader() for node, file in files.items()}

    def finish() -> bytes:
        with contextlib.ExitStack() as held:
            for each in filter(None, readers.values()):
                held.enter_context(each)
            if awaited:
                awaited.wait()
            fs.changes.block_while_touched()
            for node, reader in readers.items():
                node.attributes, node.cached = None, 0
                fs.device.invalidate_pages(node.id)
                if reader:
                    _tell_size(fs, node, reader)
        return reply

    if awaited:
        awaited.is_waiting = True
    raise Deferred(finish, awaited.cancel if awaited else None)


def _tell_size(fs: Context, node: Node, file: Reader) -> None:
    """The kernel ignores a size that crosses with an invalidation, not a stored byte."""
    size = file.stat().st_size
    if size and size != fs.locked_sizes.get(node):
        fs.device.store_pages(node.id, size - 1, file.read(1, size - 1))
        fs.device.invalidate_pages(node.id, size - 1, 1)
    if node.opens:
        fs.locked_sizes[node] = size
