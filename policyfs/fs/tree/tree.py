"""The tree as the kernel knows it: from its ids and names to places, and losing a name."""

import errno
import os
from stat import S_IFDIR

from policyfs.fs.disk.probe import Probe
from policyfs.fs.kernel.notifier import Notifier
from policyfs.fs.kernel.protocol import ROOT_ID
from policyfs.fs.tree.nodes import WATCHED, Folder, Node, NodeTable
from policyfs.fs.tree.watches import Watches
from policyfs.policy.classifier import Known, Place
from policyfs.policy.gate import Gate
from policyfs.policy.waiting import request


def stale() -> OSError:
    """It makes the kernel look a path up again, once."""
    return OSError(errno.ESTALE, "the name has changed")


class Tree:
    def __init__(self, gate: Gate, probe: Probe, notifier: Notifier, watches: Watches) -> None:
        self._classifier = gate.classifier
        self._gate = gate
        self._probe = probe
        self._overlay = probe.beneath.overlay
        self._notifier = notifier
        self._watches = watches
        roots = self._classifier.roots
        with probe.pin(roots.paths[0]) as first:
            self.table = NodeTable(first.stat().st_dev, watches.remove)
        self.nodes = self.table.nodes
        self.root_names = [os.fsencode(name) for name in roots.by_name]
        self.top: Folder | None = None  # the made-up folder above several roots
        if len(roots.paths) == 1:
            self.root = Folder(ROOT_ID, None, S_IFDIR, self._classifier.locate(roots.paths[0]))
            watches.add(self.root)
        else:
            self.top = self.root = Folder(ROOT_ID, None, S_IFDIR, gate.list_of_roots())
            self.top.timeout = WATCHED if watches.answers_last else 0
            watches.top = self.top.place
        self.table.add(self.root)
        self._classifier.known = self._known

    def _known(self) -> Known:
        is_settled = self._classifier.marks_applied == self._classifier.edition
        return self._watches.known() if is_settled and request.current else Known()

    def folder(self, node_id: int) -> Folder:
        folder = self.nodes[node_id]
        if not isinstance(folder, Folder):
            raise OSError(errno.ENOTDIR, "not a folder")
        if not folder.names and folder is not self.root:
            raise stale()
        return folder

    def child(self, folder: Folder, name: bytes) -> Place:
        text = name.decode("utf-8", "surrogateescape")
        if folder is not self.top:
            place = self._classifier.child(folder.place, text)
            if (overlay := self._overlay) and overlay.area_of(place.path):
                if folder.timeout and overlay.is_mixed(folder.place.path):  # met just now
                    folder.timeout = 0
                    self._notifier.drop_listing(folder)
                place = self._gate.prepared(place)
            known = folder.children.get(name)
            if known is not None and (before := known.names[0].place).path == place.path:
                place.granted = before.granted
            return place
        root = self._classifier.roots.by_name.get(text)
        if root is None:
            return Place(None, os.path.join(folder.place.path, text), folder.place.state)
        return self._classifier.locate(root)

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
        if len(node.names) == 1:
            return [node.names[0][2]]
        if node.names:
            return self._gate.distinct([name[2] for name in node.names])
        if node is self.root:
            return [self.root.place]
        raise stale()

    def stat(self, folder: Folder, place: Place) -> os.stat_result | None:
        if folder is self.top and place.parent is None:
            return None
        return self._probe.stat(place.path)

    def drop(self, folder: Folder, name: bytes) -> None:
        """For a name that changed behind the kernel's back.

        The other names of the file, or of the files in the folder, go too. A request by the old
        name would otherwise reach it by those.
        """
        self._notifier.drop_listing(folder)
        node = folder.children.get(name)
        for inner in self.table.folders_below(node) if isinstance(node, Folder) else ():
            for file in list(inner.children.values()):
                if len(file.names) > 1:
                    self.drop_node(file)
        for above, each, _ in node.names if node else ():
            self.table.detach(above, each)
            self._notifier.drop_name(above, each)
            self._notifier.drop_listing(above)
        if node:
            self._notifier.drop_attributes(node)
        else:
            self._notifier.drop_name(folder, name)

    def drop_node(self, node: Node) -> None:
        self.drop(*node.names[0][:2])
