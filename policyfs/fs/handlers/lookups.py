"""Finding names, and reading attributes and links."""

import contextlib
import errno
import os
from stat import S_IFDIR, S_IFMT, S_ISREG

from policyfs.fs.handlers.context import Context
from policyfs.fs.kernel.protocol import Entry, EntryFields, Request
from policyfs.fs.tree import attributes
from policyfs.fs.tree.attributes import NEVER_CACHED
from policyfs.fs.tree.nodes import WATCHED, Folder, Node
from policyfs.fs.tree.tree import stale
from policyfs.policy.classifier import Place
from policyfs.policy.decision import Denied, StatDetail


def lookup(fs: Context, request: Request, name: bytes) -> Entry:
    tree = fs.tree
    try:
        folder = tree.folder(request.node)
    except OSError:
        if _is_at_former_path(fs, fs.nodes[request.node], name):
            raise
        return attributes.absent(0)
    place = tree.child(folder, name)
    if place.level:
        if fs.gate.looks_in_vain(place):
            return _absent(fs, folder, name, 0)
        fs.gate.reach(place)
    found = tree.stat(folder, place)
    if fs.retries.by_thread and (retry := fs.retries.by_thread.get(request.pid)):
        retry.node = None
        if place.path in retry.paths:
            is_file = found and S_ISREG(found.st_mode)
            if is_file and (entry := _hold(fs, folder, name, place, request.pid)):
                return entry
            fs.retries.finish(request.pid)
            found = tree.stat(folder, place)
    if found is None:
        if folder is not tree.top:
            fs.gate.stat_absent(place)
        return _absent(fs, folder, name, folder.timeout)
    node, entry = fs.entries.enter(folder, name, place, found)
    node.lookups += 1
    return entry


def _is_at_former_path(fs: Context, lost: Node, name: bytes) -> bool:
    """For a folder that has lost its name, by which the request may have come.

    mkdir, mknod, symlink and link start again after ESTALE, but not after their lookup's.
    """
    if not isinstance(lost, Folder):
        return True
    path = os.path.join(lost.place.path, os.fsdecode(name))
    place, found = fs.gate.existing(fs.gate.classifier.locate(path))
    if found or fs.gate.closes(place):
        fs.gate.stat(place, found.st_mode if found else 0)
        return True
    fs.gate.stat_absent(place)
    return False


def _hold(fs: Context, folder: Folder, name: bytes, place: Place, thread: int) -> Entry | None:
    with contextlib.suppress(FileNotFoundError), fs.probe.pin(place.path) as file:
        node, entry = fs.entries.enter(folder, name, place, file.stat())
        fs.retries.hold(thread, place, file)
        node.lookups += 1
        return entry
    return None


def _absent(fs: Context, folder: Folder, name: bytes, timeout: float) -> Entry:
    if name in folder.children:
        fs.tree.table.detach(folder, name)
    if folder.place.folds or name.endswith(NEVER_CACHED):
        timeout = 0
    if timeout == WATCHED:
        fs.watches.note_absent(folder, name)
    return attributes.absent(timeout)


def forget(fs: Context, node_id: int, count: int) -> None:
    if node := fs.nodes.get(node_id):
        fs.tree.table.forget(node, count)


def getattr_(fs: Context, node_id: int) -> Entry:
    node = fs.nodes[node_id]
    try:
        # The host may have changed an open file under a lock, too lately for its event.
        return (not node.opens and node.attributes) or _attributes_of(fs, node)
    except OSError as error:
        if error.errno != errno.ESTALE or node.last is None:
            raise
    # It has gone, but is held in a way that sends us no open: a FIFO, a working folder.
    return EntryFields.of(node.last)._replace(links=0).uncached()


def _attributes_of(fs: Context, node: Node) -> Entry:
    gate, describe = fs.gate, fs.attributes.describe_known
    if node is fs.tree.top:
        return fs.attributes.describe_top()
    if node.opens and not node.names:
        guard = node.opens[0].guard
        places = [guard.place if guard else fs.unlinked.get(node, fs.tree.root.place)]
    else:
        places = fs.tree.places(node)
    at_name = node.opens[0].stat() if node.opens else fs.probe.stat(places[0].path)
    if node.key is None and node.names and at_name and S_IFMT(at_name.st_mode) == node.kind:
        gate.stat(gate.effective(places[0], at_name), node.kind)
        return describe(node, places[0], at_name, StatDetail.TYPE_ONLY)
    found = at_name if at_name and node.opens else fs.entries.confirm(node, at_name)
    places = [gate.effective(place, found) for place in places]
    strictest = places[0] if len(places) == 1 else max(places, key=lambda place: place.level)
    return describe(node, strictest, found, gate.stat_all(places, node.kind, bool(node.opens)))


def readlink(fs: Context, node_id: int) -> bytes:
    node, gate = fs.nodes[node_id], fs.gate
    places = fs.tree.places(node)
    gate.reach(places[0])
    if len(node.names) > 1:
        fs.entries.confirm(node, fs.probe.stat(places[0].path))
    texts = set()
    for folder, _, place in node.names:
        effective = gate.existing(place)[0]
        if (link := gate.links.read(effective)) is None:
            fs.tree.drop_node(node)
            raise stale()
        gate.read_link(effective, link.route)
        texts.add(fs.attributes.link_text(folder, link))
    shown, *others = texts
    if others:  # one link in two folders: the text for one could leave the mount from the other
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    return shown


def access(fs: Context, node_id: int, mode: int) -> bool:
    """A question, not an attempt, so nothing of it is recorded."""
    node = fs.nodes[node_id]
    if node is fs.tree.top:
        return not mode & os.W_OK
    if node.key is None and node.names:
        return mode == os.F_OK
    try:
        file, permit, _ = fs.pin(node, lambda at: fs.gate.access(at, mode, node.kind == S_IFDIR))
    except Denied as denied:
        raise OSError(denied.decision.errno, "denied") from None
    fs.note_no_attempt()
    with file:
        return fs.store.has_access(permit, file, mode)
