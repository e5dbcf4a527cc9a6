"""The tree as the kernel sees it: real files that passed the gate, as nodes and attributes."""

import errno
import os
from collections.abc import Callable
from stat import S_IFDIR, S_IFMT

import pyfuse3
from pyfuse3 import EntryAttributes, FUSEError

from policyfs.fs.assemble import Guarded
from policyfs.fs.disk import inotify
from policyfs.fs.disk.inotify import Inotify
from policyfs.fs.kernel.device import Device
from policyfs.fs.kernel.notifier import Notifier
from policyfs.fs.tree.attributes import UNWATCHED, WATCHED, Attributes
from policyfs.fs.tree.nodes import Folder, Name, Node, NodeTable, stamp_of
from policyfs.policy.classifier import Place
from policyfs.policy.decision import StatDetail
from policyfs.policy.levels import PROTECTED, READ_ONLY, Rule

_TYPE_ONLY = StatDetail.TYPE_ONLY


class View:
    def __init__(self, guarded: Guarded) -> None:
        self.gate, self.store = guarded.gate, guarded.store
        self.classifier = self.gate.classifier
        self.device = Device()
        self.notifier = Notifier(self.device)
        self.inotify = Inotify(
            self.store, inotify.MODIFY | inotify.ATTRIB | inotify.NAME_EVENTS, 0.5
        )
        self.watched: dict[int, list[Folder]] = {}
        self.missing_names = 0
        chain = self.gate.policy.chain
        self._stable = chain is None or chain.stable

        roots = self.classifier.roots
        with self.store.pinned(roots.paths[0]) as first:
            self.table = NodeTable(os.fstat(first).st_dev, self.unwatch)
        self.nodes = self.table.nodes
        self.attributes = Attributes(guarded, self.nodes)
        self.top: Folder | None = None  # the made-up folder above several roots
        if len(roots.paths) == 1:
            self.root = Folder(
                pyfuse3.ROOT_INODE, None, S_IFDIR, self.classifier.locate(roots.paths[0])
            )
            self._watch(self.root)
        else:
            matcher = self.classifier.matcher
            state = matcher.raised(matcher.start, Rule(READ_ONLY, "policyfs", "the list of roots"))
            place = Place(None, roots.mountpoint or "", state)
            self.top = self.root = Folder(pyfuse3.ROOT_INODE, None, S_IFDIR, place)
            self.top.timeout = WATCHED if self._stable else 0
            self.top.listing = [os.fsencode(name) for name in roots.by_name]
        self.table.add(self.root)

    # From the kernel's ids and names to places

    def folder(self, node_id: int) -> Folder:
        folder = self.nodes[node_id]
        if not isinstance(folder, Folder):
            raise FUSEError(errno.ENOTDIR)
        if not folder.names and folder is not self.root:
            raise FUSEError(errno.ESTALE)
        return folder

    def child(self, folder: Folder, name: bytes) -> Place:
        text = name.decode("utf-8", "surrogateescape")
        if folder is not self.top:
            place = self.classifier.child(folder.place, text)
            known = folder.children.get(name)
            if known is not None and (before := known.names[0].place).path == place.path:
                place.granted = before.granted
            return place
        root = self.classifier.roots.by_name.get(text)
        if root is None:
            return Place(None, os.path.join(folder.place.path, text), folder.place.state)
        return self.classifier.locate(root)

    def nearest_folder(self, path: str) -> tuple[Place | None, str]:
        """The deepest watched folder on an absolute path, and the rest. Saves resolving it anew."""
        folder, known = self.root, None
        if folder is self.top or not path.startswith(prefix := folder.place.path.rstrip("/") + "/"):
            return None, path
        rest = path[len(prefix) :]
        while folder.watch is not None:
            known, path = folder.place, rest.lstrip("/")
            name, slash, rest = path.partition("/")
            below = folder.children.get(os.fsencode(name)) if slash else None
            if not isinstance(below, Folder):
                break
            folder = below
        return known, path

    def places(self, node: Node) -> list[Place]:
        """All must allow a request, since the kernel does not say which name was used."""
        if node is self.root:
            return [self.root.place]
        if not node.names:
            raise FUSEError(errno.ESTALE)
        return [name[2] for name in node.names]

    def stat(self, folder: Folder, place: Place) -> os.stat_result | None:
        if folder is self.top and place.parent is None:
            return None
        return self.store.stat(place.path)

    def confirm(self, node: Node, found: os.stat_result | None) -> os.stat_result:
        """Checks that what was found at a node's first name is still that node's file.

        If not, a node that nobody holds open becomes the new file. For any other, ESTALE makes the
        kernel look the name up again.
        """
        if len(node.names) > 1 and not all(self._still_names(name, node) for name in node.names):
            self.drop(*node.names[0][:2])
            raise FUSEError(errno.ESTALE)
        if found is None:
            raise FUSEError(errno.ENOENT)
        key, kind = self.table.key_of(found), S_IFMT(found.st_mode)
        if (key == node.key and kind == node.kind) or node is self.root:
            return found
        if kind != node.kind or kind == S_IFDIR or node.opens or node.key is None:
            self.drop(*node.names[0][:2])
            raise FUSEError(errno.ESTALE)
        self.table.rekey(node, key)
        return found

    def expire_if_changed(self, node: Node, found: os.stat_result) -> None:
        """For a change that sent no event. Not in getattr, whose answer the kernel would ignore."""
        if node.stamp and (node.attributes or not node.last) and stamp_of(found) != node.stamp:
            self.notifier.drop_attributes(node)

    def _still_names(self, name: Name, node: Node) -> bool:
        found = self.store.stat(name.place.path)
        return found is not None and self.table.key_of(found) == node.key

    def drop(self, folder: Folder, name: bytes) -> None:
        """For a name that changed behind the kernel's back.

        The file's other names go too: a request by the old name would otherwise reach it by those.
        """
        node = folder.children.get(name)
        for above, each, _ in node.names if node else ():
            self.table.detach(above, each)
            self.notifier.drop_name(above, each)
        if node:
            self.notifier.drop_attributes(node)
        else:
            self.notifier.drop_name(folder, name)

    def forget_missing(self, folder: Folder) -> None:
        self.missing_names -= len(folder.missing)
        while folder.missing:
            self.notifier.drop_name(folder, folder.missing.pop())

    def note_present(self, folder: Folder, name: bytes) -> bool:
        """Returns whether the kernel was told that the name is absent."""
        if name not in folder.missing:
            return False
        folder.missing.remove(name)
        self.missing_names -= 1
        return True

    # From real files to nodes

    def enter(
        self, folder: Folder, name: bytes, place: Place, found: os.stat_result
    ) -> tuple[Node, EntryAttributes]:
        """The node for a name, or `Denied`. The caller counts the lookup."""
        judged = self.gate.current_effective(place, found)
        detail = self.gate.stat(judged, found)
        return self.admit(folder, name, place, found, judged, detail)

    def admit(
        self,
        folder: Folder,
        name: bytes,
        place: Place,
        found: os.stat_result,
        judged: Place,
        detail: StatDetail,
    ) -> tuple[Node, EntryAttributes]:
        kind = S_IFMT(found.st_mode)
        key = None if detail is _TYPE_ONLY else self.table.key_of(found)
        node = folder.children.get(name)
        if node is None or node.key != key or node.kind != kind or not node.suits(judged):
            node = self._new_node(key, kind, judged)
            self.table.attach(folder, name, place, node)
            if folder.missing:
                self.note_present(folder, name)
            if kind == S_IFDIR and key is not None:
                assert isinstance(node, Folder)
                self._watch(node)
                found = self.store.stat(place.path) or found  # it may have changed before the watch
        return node, self.attributes.describe(node, judged, found, detail, folder, name)

    def _new_node(self, key: int | None, kind: int, place: Place) -> Node:
        table = self.table
        known = None if key is None or kind == S_IFDIR else table.find(key)
        if known is not None:
            alive = known.kind == kind and known.suits(place) and (known.names or known.opens)
            if alive and all(self._still_names(name, known) for name in known.names):
                return known
            # The inode was reused or renamed, and the kernel may reach `known` by an old name.
            if known.names:
                self.drop(*known.names[0][:2])
            table.rekey(known, None)
        node_id = table.free_id(key, place)
        node = Folder(node_id, key, kind, place) if kind == S_IFDIR else Node(node_id, key, kind)
        table.add(node)
        return node

    # Moving

    def relocate(self, top: Folder, within: Callable[[Folder], bool] = lambda _: True) -> None:
        """Judges all that the kernel knows below a folder anew: its path or the marks changed."""
        has_chain = self.gate.policy.chain is not None
        for folder in self.table.folders_below(top, within):
            folder.hidden_folders = folder.kernel_listing = None
            for name, node in list(folder.children.items()):
                if name not in folder.children:  # dropped with another of its file's names
                    continue
                old = next(each for each in node.names if each[:2] == (folder, name)).place
                new = (
                    old
                    if folder is self.top
                    else self.classifier.moved(folder.place, old.name, old)
                )
                if new.level != old.level and (new.level or old.level >= PROTECTED):
                    self.drop(folder, name)
                    continue
                if new.path == old.path:
                    if new.state is old.state:
                        continue
                    new.folds = old.folds
                self.table.unname(folder, name)
                self.table.attach(folder, name, new, node)
                if isinstance(node, Folder):
                    node.place = new
                if has_chain or new.level != old.level:
                    self.notifier.drop_attributes(node)

    # Watching

    def _watch(self, folder: Folder) -> None:
        folder.watch = self.inotify.watch(folder.place.path)
        if folder.watch is not None:
            self.watched.setdefault(folder.watch, []).append(folder)
        if self._stable:
            folder.timeout = UNWATCHED if folder.watch is None else WATCHED

    def unwatch(self, folder: Folder) -> None:
        self.missing_names -= len(folder.missing)
        folder.missing.clear()
        folder.listing = None
        folder.timeout = min(folder.timeout, UNWATCHED)
        if folder.watch is not None:
            sharing = self.watched[folder.watch]
            sharing.remove(folder)
            if not sharing:
                del self.watched[folder.watch]
                self.inotify.unwatch(folder.watch)
            folder.watch = None
