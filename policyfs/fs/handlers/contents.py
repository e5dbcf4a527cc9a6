"""Reading and writing open files. A write has reached the real file when it returns."""

import os

from policyfs.fs.disk.handles import Handle
from policyfs.fs.handlers.context import Context
from policyfs.fs.handlers.metadata import pin_to_change
from policyfs.fs.handlers.secret_names import guard_if_moved
from policyfs.fs.kernel.dispatch import Deferred
from policyfs.fs.kernel.protocol import FROM_PAGE_CACHE, WRITTEN
from policyfs.fs.tree.nodes import Node
from policyfs.git.repository import STAND_IN
from policyfs.policy.permits import ChangePermit
from policyfs.policy.waiting import wait_for

# Every other request waits for a copy. The caller asks again for the rest.
_MAX_COPIED_BYTES = 16 << 20


def read(fs: Context, handle: int, offset: int, size: int, flags: int) -> bytes:
    node, file, is_direct = fs.open_files[handle]
    content = file.read(size, offset)
    if guard_if_moved(fs, node, file):  # asked afterwards, since the host does not wait for us
        content = file.read(size, offset)
    if fs.mappable and (pages := fs.mappable.get(node)):
        if is_direct or flags & os.O_DIRECT:  # we cannot tell whether it fills a page
            pages.forget(offset, offset + size)
        else:
            pages.note_read(offset, size, content)
    return content


def write(
    fs: Context, handle: int, offset: int, data: bytes | memoryview, origin: int, flags: int
) -> bytes:
    node, file, is_direct = fs.open_files[handle]
    if not offset and data[: len(STAND_IN)] == STAND_IN:
        for name in node.names:
            fs.gate.write_stand_in(name.place)
    if not node.names:
        guard_if_moved(fs, node, file)
    fs.note_changing(node)
    if node.cached is not None or not is_direct:  # a direct write leaves an empty cache empty
        node.cached = 0
    pages = fs.mappable.get(node) if fs.mappable else None
    if pages and origin & FROM_PAGE_CACHE:
        return WRITTEN.pack(pages.write_back(file, offset, data))
    written = file.write(data, offset)
    node.size = max(node.size, offset + written)
    if is_direct:
        has_pages = len(node.opens) > 1 and _has_cached_handle(fs, node)
        if has_pages or file.flags & os.O_DSYNC:
            raise Deferred(lambda: _finish_direct_write(fs, node, file, offset, written))
    elif pages and not flags & os.O_DIRECT:
        pages.note_written(offset, data[:written])
    return WRITTEN.pack(written)


def _has_cached_handle(fs: Context, node: Node) -> bool:
    return not all(fs.open_files[each.fd].is_direct for each in node.opens)


def _finish_direct_write(fs: Context, node: Node, file: Handle, offset: int, size: int) -> bytes:
    """Past the page cache the kernel ignores O_SYNC, and older ones leave pages as they were."""
    if file.flags & os.O_DSYNC:
        file.sync(data_only=file.flags & os.O_SYNC != os.O_SYNC)
    fs.device.invalidate_pages(node.id, offset, size)
    return WRITTEN.pack(size)


def fsync(fs: Context, handle: int, data_only: bool) -> None:
    file = fs.open_files[handle].file
    wait_for("fsync", lambda: file.sync(data_only))


def seek(fs: Context, handle: int, offset: int, whence: int) -> int:
    """SEEK_DATA and SEEK_HOLE."""
    return fs.open_files[handle].file.seek(offset, whence)


def allocate(fs: Context, handle: int, offset: int, length: int, mode: int) -> None:
    node, file, _ = fs.open_files[handle]
    file.allocate(_ask_to_overwrite(fs, node, offset, length), mode, offset, length)


def copy_range(
    fs: Context, source_handle: int, offset: int, target_handle: int, at: int, size: int
) -> int:
    source, target = fs.open_files[source_handle], fs.open_files[target_handle]
    size = min(size, _MAX_COPIED_BYTES)
    guard_if_moved(fs, source.node, source.file)
    permit = _ask_to_overwrite(fs, target.node, at, size)
    copied = target.file.copy_from(permit, at, source.file, offset, size)
    target.node.size = max(target.node.size, at + copied)
    return copied


def _ask_to_overwrite(fs: Context, node: Node, offset: int, length: int) -> ChangePermit:
    """The handle alone is not enough: it may have been opened only to append."""
    pinned, permit, _ = pin_to_change(fs, node, fs.gate.change)
    pinned.close()
    fs.note_changing(node)
    node.cached = 0
    if pages := fs.mappable.get(node):
        pages.forget(offset, offset + length)
    return permit
