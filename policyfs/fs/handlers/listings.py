"""Listing folders."""

import errno
import itertools
import os
from stat import S_IFDIR

from pyfuse3 import EntryAttributes, FUSEError, ReaddirToken, RequestContext, readdir_reply

from policyfs.audit import AuditLog
from policyfs.fs.disk.store import READ_FOLDER, is_folder
from policyfs.fs.handlers.base import Handlers, handler
from policyfs.fs.kernel.device import CACHE_DIR, KEEP_CACHE
from policyfs.fs.tree.attributes import WATCHED
from policyfs.fs.tree.nodes import Folder, Node
from policyfs.fs.tree.snapshots import Readers, Snapshot
from policyfs.fs.tree.view import View
from policyfs.policy.decision import Denied, StatDetail, Verdict
from policyfs.policy.levels import HIDDEN
from policyfs.policy.rules.builtin import DOT_ENV
from policyfs.policy.waiting import Pending, for_each, wait_for

_ASKED_TOGETHER = 64


class _Cursor:
    __slots__ = ("fills_cache", "folder", "readers", "snapshot", "unsent")

    def __init__(self, folder: Folder, readers: Readers) -> None:
        self.folder = folder
        self.readers = readers
        self.fills_cache = False
        self.snapshot: Snapshot | None = None
        self.unsent: Node | None = None  # made for an entry that did not fit the last answer


class Listings(Handlers):
    def __init__(self, view: View, audit: AuditLog) -> None:
        super().__init__(view, audit)
        self._cursors: dict[int, _Cursor] = {}
        self._handles = itertools.count(1)
        self._dots = EntryAttributes()
        self._dots.st_mode = S_IFDIR

    @handler
    def opendir(self, inode: int, ctx: RequestContext) -> int:
        self.watcher.catch_up()
        folder = self.view.folder(inode)
        if folder is not self.view.top:
            self.gate.list(self.as_spelt(folder.place, ctx) if self.followed else folder.place)
            if folder.kernel_listing is None or not folder.attributes:
                os.close(self.store.open(folder.place.path, READ_FOLDER))
        handle = next(self._handles)
        readers = folder.readers = folder.readers or Readers()
        readers.count += 1
        cursor = self._cursors[handle] = _Cursor(folder, readers)
        if (cached := folder.kernel_listing) and cached.names is folder.listing:
            cursor.snapshot = readers.keep(cached)
            self.view.device.amend_open(CACHE_DIR | KEEP_CACHE)
        elif folder.timeout == WATCHED and readers.count == 1:
            # Another reader could be adding an older listing to the kernel's cache.
            cursor.fills_cache, folder.kernel_listing = True, None
            if folder.cached is not None:  # some kernels keep it even without KEEP_CACHE
                self.view.device.invalidate_pages(folder.id)
            folder.cached = 0
            self.view.device.amend_open(CACHE_DIR)
        return handle

    @handler
    def readdir(self, fh: int, start_id: int, token: ReaddirToken) -> None:
        cursor = self._cursors[fh]
        folder = cursor.folder
        if not folder.names and folder is not self.view.root:
            raise FUSEError(errno.ENOENT)
        snapshot = cursor.snapshot
        if start_id == 0:
            self.watcher.catch_up()  # it may be a rewind, long after the open
            snapshot = cursor.readers.start(self._names_in(folder))
            folder.kernel_listing = snapshot if cursor.fills_cache else None
            cursor.fills_cache = False
        elif not (snapshot and snapshot.covers(start_id)):
            snapshot = cursor.readers.find(start_id)
        if snapshot is None:
            raise FUSEError(errno.EINVAL)
        cursor.snapshot, names = snapshot, snapshot.names
        start = start_id and start_id - snapshot.base
        if start < 2 or snapshot.resume[start] < len(names):
            while (at := self._fill(cursor, snapshot, start, token)) is not None:
                for_each(names[at : at + _ASKED_TOGETHER], lambda name: self._judge(folder, name))

    def _names_in(self, folder: Folder) -> list[bytes]:
        names = folder.listing
        if names is None:
            names = [
                n.encode("utf-8", "surrogateescape") for n in self.store.names(folder.place.path)
            ]
            if folder.timeout == WATCHED:
                folder.listing = names
        return names

    def _fill(
        self, cursor: _Cursor, snapshot: Snapshot, start: int, token: ReaddirToken
    ) -> int | None:
        """Returns where it had to stop for slow work, if it had shown nothing by then."""
        folder, offset, names, base = cursor.folder, start, snapshot.names, snapshot.base
        while offset < 2:
            self._dots.st_ino = (folder.names[0].folder if offset and folder.names else folder).id
            offset += 1
            readdir_reply(token, b"." * offset, self._dots, base + offset)
        children, first, resume = folder.children, offset, []
        at, folder_fd = snapshot.resume[offset], None
        try:
            for at in range(at, len(names)):  # noqa: B020
                name = names[at]
                node = children.get(name)
                entry = node.attributes if node else None
                if node is None or entry is None:
                    if folder_fd is None and folder is not self.view.top:
                        folder_fd = self.store.open(folder.place.path, READ_FOLDER)
                    shown = self._entry(folder, name, folder_fd)
                    if shown is None:
                        continue
                    node, entry = shown
                if not readdir_reply(token, name, entry, base + offset + 1):
                    cursor.unsent = node
                    break
                if entry.attr_timeout != WATCHED:
                    folder.kernel_listing = None  # a link, whose level can change unnoticed
                node.lookups += 1
                offset += 1
                resume.append(at + 1)
        except Pending:
            if offset == start:
                return at
        except OSError:
            if offset == start:  # otherwise the kernel must get what we counted; it will ask again
                raise
        finally:
            if folder_fd is not None:
                os.close(folder_fd)
            snapshot.resume[first + 1 : offset + 1] = resume
        return None

    def _entry(
        self, folder: Folder, name: bytes, folder_fd: int | None
    ) -> tuple[Node, EntryAttributes] | None:
        view = self.view
        place = view.child(folder, name)
        if place.level is HIDDEN:
            if place.rule is DOT_ENV and is_folder(view.stat(folder, place)):
                folder.kernel_listing = None  # it may be on its way to being a virtualenv
            return None
        found = (
            view.stat(folder, place) if folder_fd is None else view.store.stat_in(folder_fd, name)
        )
        if found is None:
            return None
        try:
            return view.enter(folder, name, place, found)
        except Denied as denied:
            folder.kernel_listing = None
            if denied.decision.verdict is Verdict.MISSING:
                return None
        node, entry = view.admit(folder, name, place, found, place, StatDetail.TYPE_ONLY)
        entry.entry_timeout = entry.attr_timeout = 0  # so that a stat is asked, and refused
        node.attributes = None
        return node, entry

    def _judge(self, folder: Folder, name: bytes) -> None:
        """Only to learn what slow work the entry needs."""
        if shown := self._entry(folder, name, None):
            self.view.table.forget(shown[0], 0)

    async def releasedir(self, fh: int) -> None:
        cursor = self._cursors.pop(fh)
        cursor.readers.count -= 1
        if not cursor.readers.count:
            cursor.folder.readers = None
        if cursor.unsent and self.nodes.get(cursor.unsent.id) is cursor.unsent:
            self.view.table.forget(cursor.unsent, 0)

    @handler
    def fsyncdir(self, fh: int, datasync: bool) -> None:
        folder = self._cursors[fh].folder
        path = folder.place.path

        def sync() -> None:
            with self.store.folder(path, READ_FOLDER) as fd:
                os.fsync(fd)

        if folder is not self.view.top and (folder.names or folder is self.view.root):
            wait_for("fsync", sync)
