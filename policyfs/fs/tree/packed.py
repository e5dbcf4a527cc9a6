"""Halves the memory of an idle file in a large tree: it shares the place of a sibling."""

from collections.abc import Mapping
from stat import S_IFREG
from typing import cast

from policyfs.fs.tree.nodes import MANY_NODES, Name, Node


class _Packed(Node):
    """It is a plain `Node` again as soon as its names are needed."""

    __slots__ = ()

    @property
    def names(self) -> tuple[Name, ...]:  # type: ignore[override]
        folder, _, like = self.sibling
        place = like.sibling(self.packed_name.decode("utf-8", "surrogateescape"))
        self.__class__ = cast(type[_Packed], Node)
        del self.sibling
        self.names = (Name(folder, self.packed_name, place),)  # type: ignore[misc]
        return self.names


class Packer:
    def __init__(self, nodes: Mapping[int, Node]) -> None:
        self._nodes = nodes
        self._has_begun = False
        self._sibling: Name | None = None

    def rest(self, node: Node) -> None:
        """After a request, which may be the last for this file."""
        if len(self._nodes) > MANY_NODES:
            for each in (node,) if self._has_begun else self._nodes.values():
                self._pack(each)
            self._has_begun = True

    def _pack(self, node: Node) -> None:
        if type(node) is not Node or node.opens or len(node.names) != 1:
            return
        folder, name, place = node.names[0]
        sibling = self._sibling
        if not (sibling and sibling.folder is folder and place.is_like(sibling.place)):
            if not place.is_like(place):
                return
            sibling = self._sibling = Name(folder, name, place.sibling(place.name))
        node.sibling, node.packed_name, node.names = sibling, name, ()
        if node.kind == S_IFREG:
            node.last = node.attributes = None
        node.__class__ = _Packed
