"""Makes nodes of the real files that pass the gate, and checks that they still are those files."""

import errno
import os
from stat import S_IFDIR, S_IFMT

from policyfs.fs.disk.probe import Probe
from policyfs.fs.kernel.notifier import Notifier
from policyfs.fs.kernel.protocol import Entry
from policyfs.fs.tree.attributes import Attributes
from policyfs.fs.tree.nodes import Folder, Node, stamp_of
from policyfs.fs.tree.packed import Packer
from policyfs.fs.tree.tree import Tree, stale
from policyfs.fs.tree.watches import Watches
from policyfs.policy.classifier import Place
from policyfs.policy.decision import StatDetail
from policyfs.policy.gate import Gate

_TYPE_ONLY = StatDetail.TYPE_ONLY


class Entries:
    def __init__(
        self, gate: Gate, probe: Probe, notifier: Notifier, watches: Watches, tree: Tree
    ) -> None:
        self.attributes = Attributes(gate, probe, tree.nodes)
        self.packer = Packer(tree.nodes)
        self._gate = gate
        self._probe = probe
        self._notifier = notifier
        self._watches = watches
        self._tree = tree
        self._table = tree.table

    def enter(
        self, folder: Folder, name: bytes, place: Place, found: os.stat_result
    ) -> tuple[Node, Entry]:
        """The node for a name, or `Denied`. The caller counts the lookup."""
        effective = self._gate.current_effective(place, found)
        detail = self._gate.stat(effective, found.st_mode)
        node, _ = entered = self.admit(folder, name, place, found, effective, detail)
        self.packer.rest(node)
        return entered

    def admit(
        self,
        folder: Folder,
        name: bytes,
        place: Place,
        found: os.stat_result,
        effective: Place,
        detail: StatDetail,
    ) -> tuple[Node, Entry]:
        kind = S_IFMT(found.st_mode)
        key = None if detail is _TYPE_ONLY else self._table.key_of(found)
        node = folder.children.get(name)
        if place.finding and node and not _is_served_alike(node.names[0].place, place):
            self._table.detach(folder, name)
            self._table.rekey(node, None)  # the new node must not share its pages
            node = None
        if node is None or node.key != key or node.kind != kind or not node.suits(effective):
            node = self.node_for(key, kind, effective)
            self._table.attach(folder, name, place, node)
            if folder.missing:
                self._watches.note_present(folder, name)
            if kind == S_IFDIR and key is not None:
                assert isinstance(node, Folder)
                found = self._watches.add(node, found) or found
        return node, self.attributes.describe(node, effective, found, detail, folder, name)

    def node_for(self, key: int | None, kind: int, place: Place) -> Node:
        table = self._table
        known = None if key is None or kind == S_IFDIR else table.find(key)
        if known is not None:
            alive = known.kind == kind and known.suits(place) and (known.names or known.opens)
            if alive and self._keeps_names(known):
                return known
            # The inode was reused or renamed, and the kernel may reach `known` by an old name.
            if known.names:
                self._tree.drop_node(known)
            table.rekey(known, None)
        node_id = table.free_id(key, place)
        node = Folder(node_id, key, kind, place) if kind == S_IFDIR else Node(node_id, key, kind)
        table.add(node)
        return node

    def confirm(self, node: Node, found: os.stat_result | None) -> os.stat_result:
        """Checks that what was found at a node's first name is still that node's file.

        If not, a node with one name that nobody holds open becomes the new file. For any other,
        ESTALE makes the kernel look the name up again.
        """
        if len(node.names) > 1 and not self._keeps_names(node):
            self._tree.drop_node(node)
            raise stale()
        if found is None:
            raise OSError(errno.ENOENT, "it has gone")
        key, kind = self._table.key_of(found), S_IFMT(found.st_mode)
        if (key == node.key and kind == node.kind) or node is self._tree.root:
            return found
        is_bound = node.opens or node.key is None or len(node.names) > 1
        if kind != node.kind or kind == S_IFDIR or is_bound:
            self._tree.drop_node(node)
            raise stale()
        self._table.rekey(node, key)
        return found

    def expire_if_changed(self, node: Node, found: os.stat_result) -> None:
        """For a change that sent no event. Not in getattr, whose answer the kernel would ignore."""
        if node.stamp and (node.attributes or not node.last) and stamp_of(found) != node.stamp:
            self._notifier.drop_attributes(node)

    def _keeps_names(self, node: Node) -> bool:
        heard = self._watches.known().folders
        for folder, _, place in node.names:
            if folder.place.path not in heard or folder.place.folds:
                found = self._probe.stat(place.path)
                if found is None or self._table.key_of(found) != node.key:
                    return False
        return True


def _is_served_alike(old: Place, new: Place) -> bool:
    return old.level is new.level and old.masked == new.masked
