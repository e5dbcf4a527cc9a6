"""Opening, creating and closing files."""

import errno
import os
from stat import S_IFREG, S_ISGID, S_ISUID

from policyfs.fs.disk.handles import Handle, Pin
from policyfs.fs.handlers import locks, names, secret_names
from policyfs.fs.handlers.context import Context, OpenFile
from policyfs.fs.kernel import page_cache
from policyfs.fs.kernel.mapped_pages import MappedPages
from policyfs.fs.kernel.protocol import DIRECT_IO, KEEP_CACHE, NO_FLUSH, OPENED, Request
from policyfs.fs.tree.nodes import Node, stamp_of
from policyfs.fs.tree.retries import Retry
from policyfs.fs.tree.tree import stale
from policyfs.policy.classifier import Place
from policyfs.policy.decision import Denied
from policyfs.policy.permits import UsePermit
from policyfs.policy.waiting import Pending

_NAME_CHANGED = (errno.ESTALE, errno.ENOENT, errno.ELOOP, errno.EISDIR, errno.ENOTDIR, errno.ENXIO)
_new = tuple.__new__


def open_(fs: Context, request: Request, flags: int) -> bytes:
    node, retries = fs.nodes[request.node], fs.retries
    if node is fs.changes.touched:
        fs.changes.wait_until_untouched()
    if retries.by_thread and (retry := retries.by_thread.get(request.pid)) and retry.is_for(node):
        try:
            reply = _open_again(fs, node, flags, retry.held)
        except (OSError, Denied):
            retries.finish(request.pid)
            raise
        retries.finish(request.pid)
        return reply
    if not node.names and node in fs.unlinked:
        return _reopen(fs, node, node.opens[0], fs.unlinked[node], flags)
    try:
        return _open_by_name(fs, node, flags, False)
    except OSError as error:
        if error.errno not in _NAME_CHANGED:
            raise
    retries.expect(request.pid, Retry(node.last_places(), node))
    raise stale()


def _open_again(fs: Context, node: Node, flags: int, held: tuple[Place, Pin] | None) -> bytes:
    try:
        return _open_by_name(fs, node, flags, True)
    except OSError as error:
        if error.errno not in _NAME_CHANGED or not (held or (node.opens and not node.names)):
            raise
    if held is None:  # no name led here: it came through /proc/self/fd
        return _reopen(fs, node, node.opens[0], fs.place_of_nameless(node), flags)
    place, file = held
    if not node.opens:
        fs.tree.table.rekey(node, fs.tree.table.key_of(file.stat()))
    return _reopen(fs, node, (*node.opens, file)[0], place, flags)


def _open_by_name(fs: Context, node: Node, flags: int, again: bool) -> bytes:
    gate, places = fs.gate, fs.tree.places(node)
    if node.key is None:  # protected, perhaps for another of its names
        gate.open(gate.existing(places[0])[0], flags)
    for place in reversed(places):
        permit = gate.open(place, flags)
    opened = fs.store.open(permit)
    try:
        found = fs.entries.confirm(node, opened.stat())
        for place in reversed(places):
            use = gate.opened(place, flags, found)
        has_grown = found.st_size > node.size and use.place.masked is None
        if has_grown and not again and not flags & os.O_TRUNC:
            raise stale()  # only a lookup tells mmap and sendfile the new size
        return _hand_out(fs, node, use, opened, found)
    except Pending:
        opened.close()
        raise
    except BaseException:
        opened.close()
        fs.notifier.drop_attributes(node)  # it may have changed with no event
        raise


def _reopen(fs: Context, node: Node, held: Pin, place: Place, flags: int) -> bytes:
    found = held.stat()
    for each in (*(name.place for name in node.names), place):
        permit, use = fs.gate.open(each, flags), fs.gate.opened(each, flags, found)
    opened = fs.store.reopen(permit, held)
    try:
        return _hand_out(fs, node, use, opened, found)
    except BaseException:
        opened.close()
        raise


def create(fs: Context, request: Request, name: bytes, flags: int, mode: int, umask: int) -> bytes:
    folder, place = fs.name_in(request.node, name)
    permit, detail = fs.gate.create(place, flags), fs.gate.stat_new(place)
    try:
        file = fs.store.create(permit, fs.gate.file_mode(mode), fs.maker(request, umask))
    except FileExistsError:
        # The host made it just now. The kernel will look again, and open it like any other.
        if flags & os.O_EXCL:
            raise
        fs.retries.expect(request.pid, Retry([place], None))
        raise stale() from None
    if place.state.asks_content:
        file.guard = fs.gate.secrets.guard(place)
    found = fs.search.look_at_new_file(place, file.stat)
    node, entry = names.made(fs, folder, name, place, found, detail)
    return entry + _register(fs, node, file, found.st_mode, keep_cache=False)


def create_unnamed(fs: Context, request: Request, flags: int, mode: int, umask: int) -> bytes:
    """O_TMPFILE."""
    permit = fs.gate.create_unnamed(fs.tree.folder(request.node).place, flags)
    place, table = permit.place, fs.tree.table
    detail = fs.gate.stat_new(place)
    file = fs.store.create_unnamed(permit, fs.gate.file_mode(mode), fs.maker(request, umask))
    found = file.stat()
    node = fs.entries.node_for(table.key_of(found), S_IFREG, place)
    node.lookups += 1
    fs.unlinked[node] = place
    entry = fs.attributes.describe(node, place, found, detail, None)
    return entry + _register(fs, node, file, found.st_mode, keep_cache=False)


def _hand_out(
    fs: Context, node: Node, permit: UsePermit, opened: Pin, found: os.stat_result
) -> bytes:
    if permit.place.state.asks_content:
        file = secret_names.use(fs, node, permit, opened)
        found = file.stat()
    else:
        file = fs.store.use(permit, opened)
    if permit.flags & os.O_TRUNC:
        fs.note_changing(node)
        node.cached = node.size = 0
        if pages := fs.mappable.get(node):
            pages.forget(0)
        return _register(fs, node, file, found.st_mode, keep_cache=False)
    stamp = stamp_of(found)
    if stamp != node.stamp:
        fs.notifier.drop_attributes(node)
    keep_cache = not file.bypasses_cache and (
        node.cached == stamp or page_cache.renew(fs.device, node, file, found, stamp)
    )
    return _register(fs, node, file, found.st_mode, keep_cache)


def _register(fs: Context, node: Node, file: Handle, mode: int, keep_cache: bool) -> bytes:
    flags, is_direct = file.flags, file.bypasses_cache
    # A close drops POSIX locks, but hearing of it costs a request. The rest end at the release.
    is_quiet = not flags & os.O_ACCMODE or flags & os.O_EXCL
    if flags & os.O_WRONLY:
        # Past the page cache a write is copied once less. Only on the cached path does the kernel
        # clear set-id bits.
        is_direct = is_direct or not mode & (S_ISUID | S_ISGID)
    elif flags & os.O_RDWR:
        is_direct = is_direct or bool(flags & os.O_APPEND)  # then it cannot be mapped
        if not is_direct:
            if node not in fs.mappable:  # its pages must come through us again
                fs.mappable[node], keep_cache = MappedPages(), False
            fs.mappable[node].handles += 1
    node.opens += (file,)
    fs.open_files[file.fd] = _new(OpenFile, (node, file, is_direct))
    options = (DIRECT_IO if is_direct else 0) | (KEEP_CACHE if keep_cache else 0)
    if is_quiet and node not in fs.range_locks:
        options |= NO_FLUSH
    return OPENED.pack(file.fd, options)


def release(fs: Context, handle: int) -> None:
    if (opened := fs.open_files.pop(handle, None)) is None:
        return  # the replayer's, which has no file
    node, file, is_direct = opened
    node.opens = () if len(node.opens) == 1 else tuple(x for x in node.opens if x is not file)
    if not node.opens:
        fs.unlinked.pop(node, None)
        fs.locked_sizes.pop(node, None)
        if not node.names:
            fs.tree.table.rekey(node, None)
    if file.flags & os.O_ACCMODE:
        fs.changes.own_files.add(node)
        if file.flags & os.O_RDWR and not is_direct:
            fs.mappable[node].handles -= 1
            if not fs.mappable[node].handles:
                del fs.mappable[node]
    if node in fs.range_locks:
        locks.released(fs, node, file)
    fs.entries.packer.rest(node)
    try:  # noqa: SIM105
        file.close()
    except OSError:
        pass  # the descriptor is closed all the same, and nobody waits for a release
