"""Making, removing and moving names."""

import errno
import os
from stat import S_IFMT

from policyfs.fs.handlers import secret_names
from policyfs.fs.handlers.context import Context
from policyfs.fs.kernel.protocol import Entry, Request
from policyfs.fs.tree.nodes import Folder, Node
from policyfs.linux import syscalls
from policyfs.policy.classifier import Place
from policyfs.policy.decision import StatDetail

_FEW_NAMES = 4


def mkdir(fs: Context, request: Request, name: bytes, mode: int, umask: int) -> Entry:
    folder, place = fs.name_in(request.node, name)
    permit, detail = fs.gate.make_folder(place), fs.gate.stat_new(place)
    fs.store.make_folder(permit, mode & 0o7777, fs.maker(request, umask))
    return _made_by_name(fs, folder, name, fs.gate.classifier.made_folder(place), detail)


def mknod(fs: Context, request: Request, name: bytes, mode: int, device: int, umask: int) -> Entry:
    folder, place = fs.name_in(request.node, name)
    permit, detail = fs.gate.create_node(place, mode), fs.gate.stat_new(place)
    mode = S_IFMT(mode) | fs.gate.file_mode(mode)
    fs.store.make_node(permit, mode, device, fs.maker(request, umask))
    return _made_by_name(fs, folder, name, place, detail)


def symlink(fs: Context, request: Request, name: bytes, text: bytes) -> Entry:
    folder, place = fs.name_in(request.node, name)
    permit, detail = fs.gate.make_symlink(place, os.fsdecode(text)), fs.gate.stat_new(place)
    fs.store.make_symlink(permit, fs.maker(request, 0))
    return _made_by_name(fs, folder, name, place, detail)


def link(fs: Context, node_id: int, parent: int, name: bytes) -> Entry:
    node = fs.nodes[node_id]
    if len(node.names) > _FEW_NAMES:
        fs.watcher.catch_up()  # or each of them would have to be looked at
    # The kernel lets only an O_TMPFILE file get a first name.
    is_unnamed = not node.names and node in fs.unlinked
    sources = [fs.unlinked[node]] if is_unnamed else fs.tree.places(node)
    folder, place = fs.name_in(parent, name)
    permit, *_ = [fs.gate.make_link(source, place) for source in sources]
    detail = fs.gate.stat_new(place)
    if is_unnamed:
        fs.store.name_unnamed(permit, node.opens[0])
        del fs.unlinked[node]
    else:
        fs.entries.confirm(node, permit.found)
        fs.store.make_link(permit)
    return _made_by_name(fs, folder, name, place, detail, node)


def remove(fs: Context, parent: int, name: bytes, is_folder: bool) -> None:
    folder, place = fs.name_in(parent, name)
    permit = fs.gate.remove(place)
    if place.finding:
        secret_names.remove(fs, permit, is_folder, _is_open(folder, name))
    else:
        fs.store.remove(permit, is_folder, _is_open(folder, name))
    fs.changes.note_own(folder, name)
    _removed(fs, folder, name, place)


def rename(
    fs: Context, old_parent: int, old_name: bytes, new_parent: int, new_name: bytes, flags: int
) -> None:
    if flags & ~(syscalls.RENAME_NOREPLACE | syscalls.RENAME_EXCHANGE):
        raise OSError(errno.EINVAL, "unknown flags")
    exchange, table = bool(flags & syscalls.RENAME_EXCHANGE), fs.tree.table
    old_folder, old = fs.name_in(old_parent, old_name)
    new_folder, new = fs.name_in(new_parent, new_name)
    permit = fs.gate.move(old, new, exchange)
    if permit.crossings:
        secret_names.rename(fs, permit, flags, _is_open(new_folder, new_name))
    else:
        fs.store.rename(permit, flags, _is_open(new_folder, new_name))

    for _ in range(1 + exchange):
        fs.changes.note_own(old_folder, old_name)
        fs.changes.note_own(new_folder, new_name)
    moved = table.unname(old_folder, old_name)
    if exchange:
        _arrive(fs, table.unname(new_folder, new_name), old_folder, old_name, old)
    else:
        _removed(fs, new_folder, new_name, new)
    _arrive(fs, moved, new_folder, new_name, new)
    old_folder.attributes = None


def _is_open(folder: Folder, name: bytes) -> bool:
    node = folder.children.get(name)
    return node is not None and bool(node.opens)


# Bookkeeping, which must not wait for anything: the change has been made.


def made(
    fs: Context,
    folder: Folder,
    name: bytes,
    place: Place,
    found: os.stat_result,
    detail: StatDetail,
    linked: Node | None = None,
) -> tuple[Node, Entry]:
    folder.attributes = None
    fs.changes.note_own(folder, name)
    if name in folder.children:  # the host removed it, and its inode number is in use again
        fs.tree.table.detach(folder, name)
    if linked and linked.key == fs.tree.table.key_of(found) and linked.suits(place):
        fs.tree.table.attach(folder, name, place, linked)
        fs.watches.note_present(folder, name)
    node, entry = fs.entries.admit(folder, name, place, found, place, detail)
    node.lookups += 1
    return node, entry


def _made_by_name(
    fs: Context,
    folder: Folder,
    name: bytes,
    place: Place,
    detail: StatDetail,
    linked: Node | None = None,
) -> Entry:
    def look() -> os.stat_result:
        if (found := fs.probe.stat(place.path)) is None:
            raise OSError(errno.ENOENT, "the host has removed it already")
        return found

    found = fs.search.look_at_new_file(place, look) if linked else look()
    return made(fs, folder, name, place, found, detail, linked)[1]


def _removed(fs: Context, folder: Folder, name: bytes, place: Place) -> None:
    node = folder.children.get(name)
    if node is not None and node.opens:
        fs.unlinked[node] = place
    fs.tree.table.detach(folder, name)
    folder.attributes = None
    if fs.watcher.moves.recent:
        fs.watcher.moves.note_removed(folder, name)


def _arrive(fs: Context, node: Node | None, folder: Folder, name: bytes, place: Place) -> None:
    fs.watches.note_present(folder, name)
    folder.attributes = None
    if node is None:  # the kernel has moved an entry that it was about to drop
        fs.notifier.drop_name(folder, name)
        return
    fs.tree.table.attach(folder, name, place, node)
    if isinstance(node, Folder):
        fs.watches.place(node, place)
        fs.watcher.moves.relocate(node)
    if fs.gate.policy.chain or not folder.timeout:
        fs.notifier.drop_attributes(node)
