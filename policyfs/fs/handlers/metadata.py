"""Changing attributes, and extended attributes."""

import errno
import functools
from collections.abc import Callable
from stat import S_IFDIR

from policyfs.fs.disk.handles import Pin
from policyfs.fs.handlers import secret_names
from policyfs.fs.handlers.context import Context
from policyfs.fs.kernel import protocol
from policyfs.fs.kernel.protocol import AttributeChange, Entry
from policyfs.fs.tree.nodes import Folder, Node
from policyfs.fs.tree.tree import stale
from policyfs.linux.syscalls import NOW, UNCHANGED, Time
from policyfs.policy.classifier import Place
from policyfs.policy.permits import ChangePermit

_PERMISSIONS = (b"system.posix_acl_access", b"system.posix_acl_default", b"security.selinux")
CAPABILITIES = b"security.capability"


def setattr_(fs: Context, node_id: int, change: AttributeChange) -> Entry:
    node, valid, store = fs.nodes[node_id], change.valid, fs.store
    handle = fs.open_files.get(change.handle) if valid & protocol.BY_HANDLE else None
    lost_name = node.opens and not node.names and node not in fs.unlinked
    if lost_name and handle is None and not fs.notifier.idle:
        raise stale()  # reached by a name that the kernel is about to drop
    ask: Callable[[Place], ChangePermit] = fs.gate.change
    if valid & protocol.SET_SIZE:
        ask = fs.gate.truncate
    if valid & protocol.SET_MODE and node.kind == S_IFDIR:
        ask = functools.partial(fs.gate.change_mode, mode=change.mode)
    file, permit, places = pin_to_change(fs, node, ask)
    with file:
        detail = fs.gate.stat_all(places, node.kind, bool(node.opens))
        fs.note_changing(node)
        if valid & protocol.SET_SIZE:
            node.cached = 0
            if pages := fs.mappable.get(node):
                pages.forget(change.size)
            if handle:
                handle.file.truncate(permit, change.size)
            elif permit.place.state.asks_content:
                secret_names.truncate(fs, permit, file, change.size)
            else:
                store.truncate(permit, file, change.size)
        if valid & (protocol.SET_UID | protocol.SET_GID):
            uid = change.uid if valid & protocol.SET_UID else -1
            store.set_owner(permit, file, uid, change.gid if valid & protocol.SET_GID else -1)
        if valid & protocol.SET_MODE:
            mode = change.mode & 0o7777 if node.kind == S_IFDIR else fs.gate.file_mode(change.mode)
            store.set_mode(permit, file, mode)
            if isinstance(node, Folder):
                fs.notifier.drop_listing(node)  # it may no longer be readable
        if valid & (protocol.SET_ATIME | protocol.SET_MTIME):
            store.set_times(permit, file, *_times(change))
        return fs.attributes.describe_known(node, places[0], file.stat(), detail)


def _times(change: AttributeChange) -> tuple[Time, Time]:
    def chosen(is_set: int, is_now: int, time: Time) -> Time:
        return NOW if change.valid & is_now else time if change.valid & is_set else UNCHANGED

    return (
        chosen(protocol.SET_ATIME, protocol.ATIME_NOW, (change.atime, change.atime_ns)),
        chosen(protocol.SET_MTIME, protocol.MTIME_NOW, (change.mtime, change.mtime_ns)),
    )


def getxattr(fs: Context, node_id: int, name: bytes) -> bytes:
    node = fs.nodes[node_id]
    if node is fs.tree.top:
        raise OSError(errno.ENODATA, "no such attribute")
    ask = fs.gate.inspect_permissions if name in _PERMISSIONS else fs.gate.inspect
    file, permit, _ = fs.pin(node, ask)
    with file:
        return fs.store.get_xattr(permit, file, name)


def listxattr(fs: Context, node_id: int) -> list[bytes]:
    if fs.nodes[node_id] is fs.tree.top:
        return []
    file, permit, _ = fs.pin(fs.nodes[node_id], fs.gate.inspect)
    with file:
        return [name for name in fs.store.list_xattrs(permit, file) if name != CAPABILITIES]


def setxattr(fs: Context, node_id: int, name: bytes, value: bytes) -> None:
    node = fs.nodes[node_id]
    file, permit, _ = pin_to_change(fs, node, lambda place: fs.gate.set_xattr(place, name))
    with file:
        fs.note_changing(node)
        fs.store.set_xattr(permit, file, name, value)
    fs.notifier.drop_attributes(node)  # an ACL changes the mode


def removexattr(fs: Context, node_id: int, name: bytes) -> None:
    node = fs.nodes[node_id]
    file, permit, _ = pin_to_change(fs, node, fs.gate.change)
    with file:
        fs.note_changing(node)
        fs.store.remove_xattr(permit, file, name)


def pin_to_change(
    fs: Context, node: Node, ask: Callable[[Place], ChangePermit]
) -> tuple[Pin, ChangePermit, list[Place]]:
    if node is fs.tree.top:
        ask(fs.tree.root.place)
    return fs.pin(node, ask)
