"""Opening, reading and writing files. A file handle is the real file's descriptor."""

import contextlib
import errno
import fcntl
import os
import time
from stat import S_ISGID, S_ISUID

import pyfuse3
from pyfuse3 import EntryAttributes, FileInfo, FUSEError, RequestContext

from policyfs.audit import AuditLog
from policyfs.fs import locks
from policyfs.fs.handlers.base import handler
from policyfs.fs.handlers.names import Names
from policyfs.fs.nodes import Node, stamp_of
from policyfs.fs.store import HARMLESS, through
from policyfs.fs.view import View
from policyfs.policy.atlas import Place
from policyfs.policy.decision import Denied
from policyfs.policy.waiting import wait_for

# Not O_TRUNC, which waits for the gate's second look, nor O_SYNC, for which the kernel sends fsync.
_PASSED_FLAGS = os.O_ACCMODE | os.O_APPEND
_PRELOADED_BYTES = 128 * 1024
# A second change within one tick of the file clock leaves the stamp as it was.
_TICK_NS, _COARSE_TICK_NS = 2 * 10**7, 2 * 10**9
_NAME_CHANGED = (errno.ESTALE, errno.ENOENT, errno.ELOOP, errno.EISDIR, errno.ENOTDIR, errno.ENXIO)


def _is_at_rest(fd: int, found: os.stat_result) -> bool:
    """Whether any later change to the content will change the file's stamp."""
    changed = found.st_ctime_ns
    if time.time_ns() - changed < (_TICK_NS if changed % 10**7 else _COARSE_TICK_NS):
        return False
    # Writes through a mapping stamp the file only now and then. A lease is refused while anyone
    # has the file open for writing.
    try:
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return error.errno != errno.EAGAIN
    return True


class Files(Names):
    def __init__(self, view: View, audit: AuditLog) -> None:
        super().__init__(view, audit)
        self._open: dict[int, Node] = {}
        self._locks: dict[Node, tuple[int, set[int]]] = {}  # the lock, and the handles that need it

    @handler
    def open(self, inode: int, flags: int, ctx: RequestContext) -> FileInfo:
        node, retries = self.nodes[inode], self.retries
        again = bool(retries.threads) and retries.is_expected(ctx.pid)
        try:
            if again and (held := retries.held(ctx.pid, node)):
                info = self._reopen(node, held.fd, held.place, flags, ctx)
            elif node.opens and not node.names and (again or node.id in self.unlinked):
                # Through /proc/self/fd, as shells and compilers do with temporary files.
                info = self._reopen(node, node.opens[0], self.place_of_nameless(node), flags, ctx)
            else:
                info = self._open_by_name(node, flags, ctx, again)
        except (OSError, FUSEError, Denied) as error:
            if again or getattr(error, "errno", None) not in _NAME_CHANGED:
                retries.finish(ctx.pid)
                raise
            retries.expect(ctx.pid)
            raise FUSEError(errno.ESTALE) from None
        if again:
            retries.finish(ctx.pid)
        return info

    def _open_by_name(
        self, node: Node, flags: int, caller: RequestContext, again: bool
    ) -> FileInfo:
        gate, places = self.gate, self.view.places(node)
        if node.key is None:  # redacted, perhaps for another of its names
            gate.open(gate.existing(places[0])[0], flags)
        for place in places:
            gate.open(self.as_spelt(place, caller) if self.followed else place, flags)
        fd = self.store.open(places[0].path, flags & _PASSED_FLAGS | HARMLESS)
        try:
            found = self.view.confirm(node, os.fstat(fd))
            for place in places:
                gate.opened(place, flags, found)
            if found.st_size != node.size and not again and not flags & os.O_TRUNC:
                raise FUSEError(errno.ESTALE)  # only a lookup tells mmap and sendfile the new size
            return self._hand_out(node, fd, flags, found, places[0].path)
        except BaseException:
            self._close(node, fd)
            raise

    def _reopen(
        self, node: Node, held: int, place: Place, flags: int, caller: RequestContext
    ) -> FileInfo:
        found = os.fstat(held)
        for each in (place, *(name.place for name in node.names)):
            self.gate.open(self.as_spelt(each, caller), flags)
            self.gate.opened(each, flags, found)
        if node.key not in (None, self.view.table.key_of(found)):  # it has become a newer file
            return self._open_by_name(node, flags, caller, again=True)
        fd = os.open(through(held), flags & _PASSED_FLAGS | HARMLESS)
        try:
            return self._hand_out(node, fd, flags, found, place.path)
        except BaseException:
            self._close(node, fd)
            raise

    @handler
    def create(
        self, parent_inode: int, name: bytes, mode: int, flags: int, ctx: RequestContext
    ) -> tuple[FileInfo, EntryAttributes]:
        folder, place = self.name_in(parent_inode, name, ctx)
        self.gate.create(place, flags)
        sight = self.gate.see_new(place)
        try:
            with self.as_caller(ctx):
                exclusive = flags & _PASSED_FLAGS | os.O_CREAT | os.O_EXCL
                fd = self.store.open(place.path, exclusive, mode & 0o7777)
        except FileExistsError:
            # The host made it just now. The kernel will look again, and open it like any other.
            if flags & os.O_EXCL:
                raise
            self.retries.expect(ctx.pid)
            raise FUSEError(errno.ESTALE) from None
        found = os.fstat(fd)
        node, entry = self.made(folder, name, place, found, sight)
        if flags & os.O_RDWR:
            with contextlib.suppress(Exception):  # only a race with the host can make it busy
                self._lock(node, fd, place.path, 0)
        return self._register(node, fd, flags, found.st_mode, keep_cache=False), entry

    def _hand_out(
        self, node: Node, fd: int, flags: int, found: os.stat_result, path: str
    ) -> FileInfo:
        if flags & os.O_RDWR:
            self._lock(node, fd, path, found.st_size)
        stamp = stamp_of(found)
        if flags & os.O_TRUNC:
            os.truncate(fd if flags & os.O_ACCMODE else through(fd), 0)
            node.attributes, node.cached, node.size = None, 0, 0
        elif stamp != node.stamp:
            self.view.notifier.drop_attributes(node)
        keep_cache = node.cached == stamp
        if not keep_cache and not flags & os.O_TRUNC:
            untouched = node.cached is None and not node.opens and stamp == node.stamp
            node.cached = stamp if _is_at_rest(fd, found) else 0
            if untouched and not flags & os.O_ACCMODE:
                keep_cache = self._preload(node, fd, found.st_size)
        return self._register(node, fd, flags, found.st_mode, keep_cache)

    @staticmethod
    def _preload(node: Node, fd: int, size: int) -> bool:
        """Saves a small file's read request. With no handle open, no page of it can be locked."""
        if not 0 < size <= _PRELOADED_BYTES or len(content := os.pread(fd, size, 0)) != size:
            return False
        try:
            pyfuse3.notify_store(node.id, 0, content)
        except OSError:
            return False
        return True

    def _register(self, node: Node, fd: int, flags: int, mode: int, keep_cache: bool) -> FileInfo:
        node.opens += (fd,)
        self._open[fd] = node
        # Past the page cache, a write is one request instead of three, and an appending handle
        # cannot be mapped. The kernel clears set-id bits only on the cached path.
        writes_only = flags & os.O_ACCMODE == os.O_WRONLY and not mode & (S_ISUID | S_ISGID)
        appends = flags & os.O_APPEND and flags & os.O_RDWR
        return FileInfo(fd, bool(writes_only or appends), keep_cache)

    def _lock(self, node: Node, fd: int, path: str, size: int) -> None:
        if node in self._locks:
            self._locks[node][1].add(fd)
        elif span := locks.lock_range(fd, path, size):
            self._locks[node] = (locks.take(fd, span), {fd})
            node.cached = 0  # the host's writes through a mapping leave no stamp

    @handler
    def read(self, fh: int, off: int, size: int) -> bytes:
        return os.pread(fh, size, off)

    @handler
    def write(self, fh: int, off: int, buf: bytes) -> int:
        node = self._open[fh]
        node.attributes, node.cached = None, 0
        written = os.pwrite(fh, buf, off)
        node.size = max(node.size, off + written)
        return written

    @handler
    def fsync(self, fh: int, datasync: bool) -> None:
        wait_for("fsync", lambda: (os.fdatasync if datasync else os.fsync)(fh))

    async def release(self, fh: int) -> None:
        node = self._open.pop(fh)
        node.opens = () if len(node.opens) == 1 else tuple(fd for fd in node.opens if fd != fh)
        if not node.opens and not node.names:
            self.unlinked.pop(node.id, None)
            self.view.table.rekey(node, None)
        self._close(node, fh)

    def _close(self, node: Node, fd: int) -> None:
        try:
            if node in self._locks:
                lock, handles = self._locks[node]
                handles.discard(fd)
                if not handles:
                    del self._locks[node]
                    os.close(lock)
            os.close(fd)
        except OSError:
            pass  # the descriptor is closed all the same, and nobody waits for a release
