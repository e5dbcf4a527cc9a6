"""What the kernel is told about a file, and for how long it may keep that."""

import os
import time
from collections.abc import Sized
from stat import S_IFDIR, S_IFLNK, S_IFREG

import pyfuse3
from pyfuse3 import EntryAttributes

from policyfs.fs.assemble import Guarded
from policyfs.fs.tree.nodes import Folder, Node, stamp_of
from policyfs.policy import links
from policyfs.policy.classifier import Place
from policyfs.policy.decision import StatDetail

WATCHED = 3600.0
UNWATCHED = 1.0
# A link's level and a shared file's attributes can change with no event in their own folder.
BRIEF = 0.05
# SQLite decides by these files' existence whether to recover a database.
NEVER_CACHED = (b"-journal", b"-wal", b"-shm")

_MAX_KEPT = 25_000
_FULL, _TYPE_ONLY = StatDetail.FULL, StatDetail.TYPE_ONLY


class Attributes:
    def __init__(self, guarded: Guarded, nodes: Sized) -> None:
        self._nodes = nodes
        self._classifier, self._store = guarded.gate.classifier, guarded.store
        self._rewrites_links = guarded.gate.policy.options.symlinks != "as_written"
        self._uid, self._gid = os.geteuid(), os.getegid()

    def describe(
        self,
        node: Node,
        place: Place,
        found: os.stat_result,
        detail: StatDetail,
        folder: Folder | None,
        name: bytes = b"",
    ) -> EntryAttributes:
        entry = EntryAttributes()
        entry.st_ino = node.id
        kind = node.kind
        timeout = 0.0 if folder is None else folder.timeout
        mode, _, _, link_count, uid, gid, size = found[:7]
        if kind == S_IFLNK or (link_count > 1 and kind != S_IFDIR):
            timeout = min(timeout, BRIEF)
        if name.endswith(NEVER_CACHED) or (folder is not None and folder.place.folds):
            timeout = 0
        entry.entry_timeout = timeout
        if detail is _TYPE_ONLY:
            mode, link_count, uid, gid, size = kind, 1, self._uid, self._gid, 0
        else:
            if isinstance(node, Folder):
                timeout = node.timeout
                if link_count > 2:
                    link_count = max(2, link_count - self._count_hidden_folders(node))
            elif kind == S_IFLNK and self._rewrites_links and folder is not None:
                size = self._link_size(folder, place) or size
            if place.level:
                mode &= ~0o222
            if detail is _FULL:
                entry.st_atime_ns = found.st_atime_ns
                entry.st_mtime_ns = found.st_mtime_ns
                entry.st_ctime_ns = found.st_ctime_ns
            entry.st_blocks = found.st_blocks
            entry.st_rdev = found.st_rdev
        entry.st_mode = mode
        entry.st_nlink = link_count
        entry.st_uid = uid
        entry.st_gid = gid
        entry.st_size = size
        entry.attr_timeout = timeout
        node.stamp, node.size = stamp_of(found), size
        # The kernel has its own copy; ours only speeds up a second listing.
        node.last = entry if kind != S_IFREG or len(self._nodes) < _MAX_KEPT else None
        node.attributes = node.last if timeout == WATCHED else None
        return entry

    def describe_known(
        self, node: Node, place: Place, found: os.stat_result, detail: StatDetail
    ) -> EntryAttributes:
        if node.names:
            return self.describe(node, place, found, detail, *node.names[0][:2])
        return self.describe(
            node,
            place,
            found,
            detail,
            node if isinstance(node, Folder) and node.id == pyfuse3.ROOT_INODE else None,
        )

    def describe_top(self) -> EntryAttributes:
        entry = EntryAttributes()
        entry.st_ino = pyfuse3.ROOT_INODE
        entry.st_mode = S_IFDIR | 0o555
        entry.st_nlink = 2 + len(self._classifier.roots.paths)
        entry.st_uid, entry.st_gid = self._uid, self._gid
        return entry

    def _count_hidden_folders(self, folder: Folder) -> int:
        """A folder's link count would give away its hidden subfolders."""
        now = time.monotonic()
        if folder.hidden_folders is None or folder.hidden_folders[1] < now:
            try:
                kinds = self._store.kinds(folder.place.path)
            except OSError:
                kinds = []
            count = sum(
                self._classifier.is_hidden(folder.place, name) for name, sub in kinds if sub
            )
            folder.hidden_folders = (count, now + (UNWATCHED if folder.watch is None else WATCHED))
        return folder.hidden_folders[0]

    def link_text(self, folder: Folder, text: str, route: links.Route) -> bytes:
        if self._rewrites_links:
            names = []
            while folder.names:
                folder, name, _ = folder.names[0]
                names.append(os.fsdecode(name))
            text = links.text_in_mount(
                self._classifier, text, route, "/" + "/".join(reversed(names))
            )
        return os.fsencode(text)

    def _link_size(self, folder: Folder, link: Place) -> int | None:
        text = self._store.link_text(link.path)
        if text is None:
            return None
        return len(self.link_text(folder, text, links.follow(self._classifier, link.parent, text)))
