"""The files and folders that the kernel knows, and their names.

A node's id is also the inode number that programs see. It is the real one wherever that is free, so
git's index stays valid on both sides of the mount. A restricted entry's has the top bit set, so a
listing shows which entries are surely normal.
"""

import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

from policyfs.fs.disk.handles import Handle
from policyfs.fs.kernel.protocol import ROOT_ID, Entry
from policyfs.policy.classifier import Place

# How long the kernel may keep what it learns in a folder, in seconds.
WATCHED, UNWATCHED = 3600.0, 1.0

MANY_NODES = 12_000  # above this, memory counts for more than a little time
SYNTHETIC = 1 << 63
_KINDS: dict[int, int] = {}  # one object each, since nodes are many
_new = tuple.__new__
_ID_MASK = (1 << 64) - 1


class Name(NamedTuple):
    folder: "Folder"
    name: bytes
    place: Place


class Node:
    __slots__ = (
        "attributes",
        "cached",
        "former",
        "id",
        "key",
        "kind",
        "last",
        "lookups",
        "names",
        "opens",
        "packed_name",
        "sibling",
        "size",
        "stamp",
    )

    packed_name: bytes  # these two stand for `names` in packed.py
    sibling: Name

    def __init__(self, node_id: int, key: int | None, kind: int) -> None:
        self.id = node_id
        self.key = key  # device and inode; None for a protected entry, which stands for no file
        self.kind = _KINDS.setdefault(kind, kind)  # the S_IFMT bits
        self.names: tuple[Name, ...] = ()
        self.former: Place | None = None  # the name that it last lost
        self.lookups = 0
        self.opens: tuple[Handle, ...] = ()
        self.attributes: Entry | None = None  # kept only while surely current
        self.last: Entry | None = None  # those that the kernel last got
        self.stamp = 0  # of those
        self.size = 0  # as the kernel believes it
        self.cached: int | None = None  # of the content in the page cache; 0 unknown, None empty

    def suits(self, place: Place) -> bool:
        return not place.level or self.id >= SYNTHETIC

    def last_places(self) -> list[Place]:
        return [name.place for name in self.names] or ([self.former] if self.former else [])


class Folder(Node):
    __slots__ = (
        "being_listed",
        "changed_while_listed",
        "children",
        "has_passing_entries",
        "hidden_folders",
        "kernel_has_listing",
        "missing",
        "place",
        "timeout",
        "watch",
    )

    def __init__(self, node_id: int, key: int | None, kind: int, place: Place) -> None:
        super().__init__(node_id, key, kind)
        self.place = place
        self.children: dict[bytes, Node] = {}
        self.missing: set[bytes] | tuple[()] = ()  # names that the kernel remembers as absent
        self.being_listed: list[bytes] | None = None  # its names, until a reader is at their end
        self.kernel_has_listing = False
        self.changed_while_listed = False
        self.has_passing_entries = False  # that can appear or vanish with no event
        self.hidden_folders: tuple[int, float] | None = None  # how many, and until when
        self.watch: int | None = None
        self.timeout = 0.0  # how long the kernel may keep what it learns here

    def names_from_top(self) -> list[bytes]:
        names, folder = [], self
        while folder.names:
            folder, name, _ = folder.names[0]
            names.append(name)
        return names[::-1]


def stamp_of(found: os.stat_result) -> int:
    """Differs whenever the attributes do. found[:7] is mode, inode, device, links, owners, size."""
    return hash((found[:7], found.st_mtime_ns, found.st_ctime_ns)) >> 4  # fits a smaller object


class NodeTable:
    def __init__(self, first_device: int, on_folder_gone: Callable[[Folder], None]) -> None:
        self.nodes: dict[int, Node] = {}
        self._displaced: dict[int, Node] = {}  # by key, those whose id is not their key
        # Nodes that have lost a name since the host's events were last read.
        self.departed: dict[tuple[Folder, bytes], Node] = {}
        self._devices = {first_device: 0}
        self._on_folder_gone = on_folder_gone

    def key_of(self, found: os.stat_result) -> int:
        device = self._devices.setdefault(found.st_dev, len(self._devices))
        return found.st_ino | device << 64 if device else found.st_ino

    def find(self, key: int) -> Node | None:
        node = self.nodes.get(key)
        return node if node is not None and node.key == key else self._displaced.get(key)

    def free_id(self, key: int | None, place: Place) -> int:
        if key and ROOT_ID < key < SYNTHETIC and not (place.level or key in self.nodes):
            return key
        # The low 32 bits, which git compares, stay those of the real inode.
        seed = hash(place.path) if key is None else key ^ (key >> 64 << 52)
        node_id = seed & _ID_MASK | SYNTHETIC
        while node_id in self.nodes:
            node_id = (node_id + (1 << 32)) & _ID_MASK | SYNTHETIC
        return node_id

    def add(self, node: Node) -> None:
        self.nodes[node.id] = node
        if node.key != node.id and node.key is not None:
            self._displaced[node.key] = node

    def rekey(self, node: Node, key: int | None) -> None:
        if node.key is not None and self._displaced.get(node.key) is node:
            del self._displaced[node.key]
        node.key, node.cached = key, 0
        if key is not None and self.find(key) is None:
            self._displaced[key] = node

    def attach(self, folder: Folder, name: bytes, place: Place, node: Node) -> None:
        if name in folder.children:
            self.detach(folder, name)
        folder.children[name] = node
        node.names += (_new(Name, (folder, name, place)),)

    def unname(self, folder: Folder, name: bytes) -> Node | None:
        """Takes a name off a node that is about to get another."""
        node = folder.children.pop(name, None)
        if node is not None:
            node.attributes = None
            names, node.former, node.names = node.names, node.names[0][2], ()
            if len(names) > 1:
                node.names = tuple([n for n in names if n[0] is not folder or n[1] != name])
        return node

    def detach(self, folder: Folder, name: bytes) -> None:
        """The name has gone, and with it all that was below."""
        node = self.unname(folder, name)
        if node is not None and folder.watch is not None:
            self.departed.setdefault((folder, name), node)
        if node is not None and not node.names:
            self.abandon(node)

    def abandon(self, nameless: Node) -> None:
        gone = [nameless]
        while gone:
            node = gone.pop()
            if not node.opens:  # the filesystem may now reuse the inode number
                self.rekey(node, None)
            if isinstance(node, Folder):
                below = [self.unname(node, name) for name in list(node.children)]
                gone += [each for each in below if each and not each.names]
                self._on_folder_gone(node)

    def forget(self, node: Node, count: int) -> None:
        node.lookups -= count
        if node.lookups <= 0 and node.id != ROOT_ID:
            for folder, name, _ in node.names:
                self.unname(folder, name)
            self.abandon(node)
            self.rekey(node, None)
            del self.nodes[node.id]

    @staticmethod
    def folders_below(
        top: Folder, within: Callable[[Folder], bool] = lambda _: True
    ) -> Iterator[Folder]:
        """Parents first, starting with `top`."""
        folders = [top]
        while folders:
            folder = folders.pop()
            yield folder
            children = folder.children.values()
            folders += [each for each in children if isinstance(each, Folder) and within(each)]
