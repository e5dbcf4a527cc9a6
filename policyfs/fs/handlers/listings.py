"""Listing folders."""

import errno
import itertools
from stat import S_IFDIR

from policyfs.fs.disk.handles import Pin
from policyfs.fs.handlers.context import Context, OpenFolder
from policyfs.fs.kernel.protocol import (
    CACHE_DIR,
    KEEP_CACHE,
    LISTED_SIZE,
    OPENED,
    Entry,
    EntryFields,
    is_long_lived,
    listed,
)
from policyfs.fs.tree.nodes import WATCHED, Folder, Node
from policyfs.fs.tree.snapshots import Readers, Snapshot
from policyfs.policy.decision import Denied, StatDetail, Verdict
from policyfs.policy.waiting import Pending, for_each, wait_for

_ASKED_TOGETHER = 64
_DOTS = EntryFields(0).packed()
_handles = itertools.count(1 << 32)  # apart from those of files, which are descriptors


def opendir(fs: Context, node_id: int) -> bytes:
    fs.watcher.catch_up()
    folder, options = fs.tree.folder(node_id), 0
    permit = None if folder is fs.tree.top else fs.gate.list(folder.place)
    if permit and (folder.kernel_listing is None or not folder.attributes):
        fs.store.open_folder(permit).close()
    handle = next(_handles)
    readers = folder.readers = folder.readers or Readers()
    readers.count += 1
    cursor = fs.open_folders[handle] = OpenFolder(folder, readers)
    if (cached := folder.kernel_listing) and cached.names is folder.listing:
        cursor.snapshot, options = readers.keep(cached), CACHE_DIR | KEEP_CACHE
    elif folder.timeout == WATCHED and readers.count == 1:
        # Another reader could be adding an older listing to the kernel's cache.
        cursor.fills_cache, folder.kernel_listing, options = True, None, CACHE_DIR
        if folder.cached is not None:  # some kernels keep it even without KEEP_CACHE
            fs.device.invalidate_pages(folder.id)
        folder.cached = 0
    return OPENED.pack(handle, options)


def readdir(fs: Context, handle: int, offset: int, room: int) -> bytes:
    cursor = fs.open_folders[handle]
    folder, snapshot = cursor.folder, cursor.snapshot
    if offset == 0:
        fs.watcher.catch_up()  # it may be a rewind, long after the open
    if not folder.names and folder is not fs.tree.root:
        raise OSError(errno.ENOENT, "the folder has gone")
    if offset == 0:
        snapshot = cursor.readers.start(_names_in(fs, folder))
        folder.kernel_listing = snapshot if cursor.fills_cache else None
        cursor.fills_cache = False
    elif not (snapshot and snapshot.covers(offset)):
        snapshot = cursor.readers.find(offset)
    if snapshot is None:
        raise OSError(errno.EINVAL, "no such offset")
    cursor.snapshot, names, reply = snapshot, snapshot.names, list[bytes]()
    start = offset and offset - snapshot.base
    if start < 2 or snapshot.resume[start] < len(names):
        while (at := _fill(fs, folder, snapshot, start, room, reply)) is not None:
            for_each(names[at : at + _ASKED_TOGETHER], lambda name: _prepare(fs, folder, name))
    fs.note_no_attempt()
    return b"".join(reply)


def _names_in(fs: Context, folder: Folder) -> list[bytes]:
    names = folder.listing
    if names is None:
        names = fs.store.names(fs.gate.list(folder.place))
        if folder.timeout == WATCHED:
            folder.listing = names
    return names


def _fill(
    fs: Context, folder: Folder, snapshot: Snapshot, start: int, room: int, reply: list[bytes]
) -> int | None:
    """Returns where it had to stop for slow work, if it had shown nothing by then."""
    offset, names, base = start, snapshot.names, snapshot.base
    while offset < 2:
        inode = (folder.names[0].folder if offset and folder.names else folder).id
        offset += 1
        reply.append(listed(_DOTS, inode, S_IFDIR, b"." * offset, base + offset))
        room -= len(reply[-1])
    children, first, resume = folder.children, offset, []
    at, pinned = snapshot.resume[offset], None
    try:
        for at in range(at, len(names)):  # noqa: B020
            name = names[at]
            if room < LISTED_SIZE + len(name) + 7:
                break
            node = children.get(name)
            entry = node.attributes if node and not node.opens else None
            if node is None or entry is None:
                if pinned is None and folder is not fs.tree.top:
                    pinned = fs.probe.pin_folder(folder.place.path)
                if (shown := _entry(fs, folder, name, pinned)) is None:
                    continue
                node, entry = shown
                if not is_long_lived(entry):
                    folder.kernel_listing = None  # a link, whose level can change unnoticed
            offset += 1
            reply.append(record := listed(entry, node.id, node.kind, name, base + offset))
            room -= len(record)
            node.lookups += 1
            resume.append(at + 1)
    except Pending:
        if offset == start:
            return at
    except OSError:
        if offset == start:  # otherwise the kernel must get what we counted; it will ask again
            raise
    finally:
        if pinned is not None:
            pinned.close()
        snapshot.resume[first + 1 : offset + 1] = resume
    return None


def _entry(fs: Context, folder: Folder, name: bytes, at: Pin | None) -> tuple[Node, Entry] | None:
    place = fs.tree.child(folder, name)
    if place.level and not fs.gate.lists(place):
        if fs.gate.may_appear(place):
            folder.kernel_listing = None
        return None
    found = fs.tree.stat(folder, place) if at is None else fs.probe.stat_in(at, name)
    if found is None:
        return None
    try:
        return fs.entries.enter(folder, name, place, found)
    except Denied as denied:
        folder.kernel_listing = None
        if denied.decision.verdict is Verdict.MISSING:
            return None
    node, entry = fs.entries.admit(folder, name, place, found, place, StatDetail.TYPE_ONLY)
    node.attributes = None
    return node, EntryFields.of(entry).uncached()  # so that a stat is asked, and refused


def _prepare(fs: Context, folder: Folder, name: bytes) -> None:
    """Only to learn what slow work the entry needs."""
    if shown := _entry(fs, folder, name, None):
        fs.tree.table.forget(shown[0], 0)


def releasedir(fs: Context, handle: int) -> None:
    cursor = fs.open_folders.pop(handle)
    cursor.readers.count -= 1
    if not cursor.readers.count:
        cursor.folder.readers = None


def fsyncdir(fs: Context, handle: int) -> None:
    folder = fs.open_folders[handle].folder
    if folder is not fs.tree.top and (folder.names or folder is fs.tree.root):
        permit = fs.gate.list(folder.place)
        wait_for("fsync", lambda: fs.store.sync_folder(permit))
        fs.note_no_attempt()
