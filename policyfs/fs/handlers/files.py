"""Opening, reading and writing files. A file handle is the real file's descriptor."""

import contextlib
import errno
import os
from stat import S_ISGID, S_ISUID

from pyfuse3 import EntryAttributes, FileInfo, FUSEError, RequestContext

from policyfs.audit import AuditLog
from policyfs.fs import locks
from policyfs.fs.disk.store import HARMLESS
from policyfs.fs.handlers.base import handler
from policyfs.fs.handlers.names import Names
from policyfs.fs.kernel import page_cache
from policyfs.fs.tree.nodes import Node, stamp_of
from policyfs.fs.tree.retries import Retry
from policyfs.fs.tree.view import View
from policyfs.linux.paths import through
from policyfs.policy.classifier import Place
from policyfs.policy.decision import Denied
from policyfs.policy.waiting import wait_for

# Not O_TRUNC, which waits for the gate's second look, nor O_SYNC, which is done in a thread.
_PASSED_FLAGS = os.O_ACCMODE | os.O_APPEND
_NAME_CHANGED = (errno.ESTALE, errno.ENOENT, errno.ELOOP, errno.EISDIR, errno.ENOTDIR, errno.ENXIO)


class Files(Names):
    def __init__(self, view: View, audit: AuditLog) -> None:
        super().__init__(view, audit)
        self._open: dict[int, Node] = {}
        self._direct: dict[int, int] = {}  # handles past the page cache, and their write flags
        self._locks: dict[Node, tuple[int, set[int]]] = {}  # the lock, and the handles that need it

    @handler
    def open(self, inode: int, flags: int, ctx: RequestContext) -> FileInfo:
        node, retries = self.nodes[inode], self.retries
        if retries.by_thread and (retry := retries.by_thread.get(ctx.pid)) and retry.is_for(node):
            try:
                info = self._open_again(node, flags, ctx, retry.held)
            except (OSError, FUSEError, Denied):
                retries.finish(ctx.pid)
                raise
            retries.finish(ctx.pid)
            return info
        if not node.names and node.id in self.unlinked:
            return self._reopen(node, node.opens[0], self.unlinked[node.id], flags, ctx)
        try:
            return self._open_by_name(node, flags, ctx, again=False)
        except (OSError, FUSEError) as error:
            if error.errno not in _NAME_CHANGED:
                raise
        retries.expect(ctx.pid, Retry(node.last_places(), node))
        raise FUSEError(errno.ESTALE)

    def _open_again(
        self, node: Node, flags: int, caller: RequestContext, held: tuple[Place, int] | None
    ) -> FileInfo:
        try:
            return self._open_by_name(node, flags, caller, again=True)
        except (OSError, FUSEError) as error:
            if error.errno not in _NAME_CHANGED or not (held or (node.opens and not node.names)):
                raise
        if held is None:  # no name led here: it came through /proc/self/fd
            return self._reopen(node, node.opens[0], self.place_of_nameless(node), flags, caller)
        place, fd = held
        if not node.opens:
            self.view.table.rekey(node, self.view.table.key_of(os.fstat(fd)))
        return self._reopen(node, (*node.opens, fd)[0], place, flags, caller)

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
            self.view.expire_if_changed(node, found)
            for place in places:
                gate.opened(place, flags, found)
            if found.st_size > node.size and not again and not flags & os.O_TRUNC:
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
        detail = self.gate.stat_new(place)
        try:
            with self.as_caller(ctx):
                exclusive = flags & _PASSED_FLAGS | os.O_CREAT | os.O_EXCL
                fd = self.store.open(place.path, exclusive, mode & 0o7777)
        except FileExistsError:
            # The host made it just now. The kernel will look again, and open it like any other.
            if flags & os.O_EXCL:
                raise
            self.retries.expect(ctx.pid, Retry([place], None))
            raise FUSEError(errno.ESTALE) from None
        found = os.fstat(fd)
        node, entry = self.made(folder, name, place, found, detail)
        if flags & os.O_RDWR:
            with contextlib.suppress(Exception):  # only a race with the host can make it busy
                self._lock(node, fd, place.path, 0)
        return self._register(node, fd, flags, found.st_mode, keep_cache=False), entry

    def _hand_out(
        self, node: Node, fd: int, flags: int, found: os.stat_result, path: str
    ) -> FileInfo:
        if flags & os.O_RDWR and self._lock(node, fd, path, found.st_size):
            found = os.fstat(fd)  # the host may have committed just before
            self.view.notifier.drop_attributes(node)
        stamp = stamp_of(found)
        if flags & os.O_TRUNC:
            os.truncate(fd if flags & os.O_ACCMODE else through(fd), 0)
            node.attributes, node.cached, node.size = None, 0, 0
        elif stamp != node.stamp:
            self.view.notifier.drop_attributes(node)
        keep_cache = node.cached == stamp
        if not keep_cache and not flags & os.O_TRUNC:
            keep_cache = page_cache.renew(node, fd, flags, found, stamp)
        return self._register(node, fd, flags, found.st_mode, keep_cache)

    def _register(self, node: Node, fd: int, flags: int, mode: int, keep_cache: bool) -> FileInfo:
        node.opens += (fd,)
        self._open[fd] = node
        # Past the page cache a write is copied once less, and an appending handle cannot be mapped.
        # The kernel clears set-id bits and honours O_SYNC only on the cached path.
        writes_only = flags & os.O_ACCMODE == os.O_WRONLY and not mode & (S_ISUID | S_ISGID)
        direct = bool(writes_only or (flags & os.O_APPEND and flags & os.O_RDWR))
        if direct:
            self._direct[fd] = os.RWF_SYNC if flags & os.O_DSYNC else 0
        return FileInfo(fd, direct, keep_cache)

    def _lock(self, node: Node, fd: int, path: str, size: int) -> bool:
        """Returns whether the lock is new."""
        if node in self._locks:
            self._locks[node][1].add(fd)
        elif span := locks.lock_range(fd, path, size):
            self._locks[node] = (locks.take(fd, span), {fd})
            node.cached = 0  # the host's writes through a mapping leave no stamp
            return True
        return False

    @handler
    def read(self, fh: int, off: int, size: int) -> bytes:
        return os.pread(fh, size, off)

    @handler
    def write(self, fh: int, off: int, buf: bytes) -> int:
        node = self._open[fh]
        node.attributes, node.cached = None, 0
        direct = self._direct
        if fh in direct and (
            direct[fh] or (len(node.opens) > 1 and not direct.keys() >= {*node.opens})
        ):
            written = wait_for("write", lambda: self._write_slowly(node, fh, off, buf))
        else:
            written = os.pwrite(fh, buf, off)
        node.size = max(node.size, off + written)
        return written

    def _write_slowly(self, node: Node, fh: int, offset: int, data: bytes) -> int:
        """Older kernels leave other handles' pages as they were after a write past the cache."""
        written = os.pwritev(fh, [data], offset, self._direct[fh])
        self.view.device.invalidate_pages(node.id, offset, written)
        return written

    @handler
    def fsync(self, fh: int, datasync: bool) -> None:
        wait_for("fsync", lambda: (os.fdatasync if datasync else os.fsync)(fh))

    async def release(self, fh: int) -> None:
        node = self._open.pop(fh)
        node.opens = () if len(node.opens) == 1 else tuple(fd for fd in node.opens if fd != fh)
        if not node.opens:
            self.unlinked.pop(node.id, None)
            if not node.names:
                self.view.table.rekey(node, None)
        self._direct.pop(fh, None)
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
