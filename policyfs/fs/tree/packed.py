"""Halves the memory of an idle file in a large tree: it keeps only what its place is made from."""

from collections.abc import Mapping
from stat import S_IFREG
from typing import NamedTuple, cast

from policyfs.fs.tree.nodes import MANY_NODES, Folder, Name, Node
from policyfs.policy.classifier import Place
from policyfs.policy.rules.matcher import State


class _Siblings(NamedTuple):
    """What most files in one folder have in common."""

    folder: Folder
    parent: Place
    state: State
    granted: int


class _Packed(Node):
    """It is a plain `Node` again as soon as its names are needed."""

    __slots__ = ()

    @property
    def names(self) -> tuple[Name, ...]:  # type: ignore[override]
        folder, parent, state, granted = cast(_Siblings, self.siblings)
        name = self.packed_name
        place = Place(parent, f"{parent.path}/{name.decode('utf-8', 'surrogateescape')}", state)
        place.granted = granted
        self.__class__ = cast(type[_Packed], Node)
        self.siblings, self.names = None, (Name(folder, name, place),)  # type: ignore[misc]
        return self.names


class Packer:
    def __init__(self, nodes: Mapping[int, Node]) -> None:
        self._nodes = nodes
        self._has_begun = False
        self._last: _Siblings | None = None

    def rest(self, node: Node) -> None:
        """After a request, which may be the last for this file."""
        if len(self._nodes) > MANY_NODES:
            earlier, self._has_begun = () if self._has_begun else self._nodes.values(), True
            for each in (*earlier, node):
                self._pack(each)

    def _pack(self, node: Node) -> None:
        if type(node) is not Node or node.opens or len(node.names) != 1:
            return
        folder, name, place = node.names[0]
        parent = place.parent
        if type(place) is not Place or not parent or not parent.parent or parent.folds:
            return  # its level or its path does not follow from the rest
        if (siblings := (folder, parent, place.state, place.granted)) != self._last:
            self._last = _Siblings(*siblings)
        node.siblings, node.packed_name, node.names = self._last, name, ()
        if node.kind == S_IFREG:
            node.last = node.attributes = None
        node.__class__ = _Packed
