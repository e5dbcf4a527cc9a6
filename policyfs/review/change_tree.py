"""A run's changes, by folder."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from policyfs.journal.changes import Change
from policyfs.review.rows import Row, visible_rows

_OPEN_UP_TO = 80  # changes; a larger tree starts with its folders closed


class _Node:
    __slots__ = ("change", "children", "counts", "path", "unfolded")

    def __init__(self, path: str) -> None:
        self.path = path
        self.change: Change | None = None
        self.children: list[_Node] = []
        self.counts: Counter[str] | None = None  # at or below it; None for a file
        self.unfolded = 0  # changes at or below it, but for those in dependency and build folders

    def add_up(self) -> None:
        files = (each for each in self.children if each.counts is None)
        self.counts = Counter(each.change.kind for each in (self, *files) if each.change)
        for child in self.children:
            self.unfolded += child.unfolded
            if child.counts:
                self.counts.update(child.counts)

    def ordered(self) -> list["_Node"]:
        return sorted(self.children, key=lambda x: (not x.unfolded, x.counts is None, x.path))


class ChangeTree:
    def __init__(self, top: str, changes: Iterable[Change]) -> None:
        self._top = _Node(top)
        self._nodes = {top: self._top}
        for change in changes:
            node = self._node(change.path)
            node.change, node.unfolded = change, int(not change.fold)
        for node in reversed(self._nodes.values()):  # each was added after its folder
            if node.children or node is self._top or (node.change and node.change.is_folder):
                node.add_up()

    def _node(self, path: str) -> _Node:
        missing = []
        while path not in self._nodes and path != "/":
            missing.append(path)
            path = path.rpartition("/")[0] or "/"
        node = self._nodes.get(path, self._top)
        for each in reversed(missing):
            self._nodes[each] = _Node(each)
            node.children.append(self._nodes[each])
            node = self._nodes[each]
        return node

    def __contains__(self, path: str) -> bool:
        return path in self._nodes

    def change_at(self, path: str) -> Change | None:
        return self._nodes[path].change if path in self._nodes else None

    def below(self, path: str) -> Iterator[Change]:
        """In the tree's order. Folded folders are left out, unless there is nothing else."""
        pending = [self._nodes[path]] if path in self._nodes else []
        everything = bool(pending) and not pending[0].unfolded
        while pending:
            node = pending.pop()
            if node.change and _is_shown(node):
                yield node.change
            pending += [each for each in reversed(node.ordered()) if everything or each.unfolded]

    def rows(self, shown: Mapping[str, int]) -> list[Row]:
        def children(row: Row) -> Iterator[Row]:
            folder = self._nodes[row["path"]]
            return (self._row(_past_lone_folders(each), folder.path) for each in folder.ordered())

        top = self._row(self._top, os.path.dirname(self._top.path)) | {"opens": True}
        return visible_rows([top], children, shown)

    def _row(self, node: _Node, folder: str) -> Row:
        row: Row = {
            "path": node.path,
            "name": node.path[len(folder) :].lstrip("/") or "/",
            "kind": node.change and node.change.kind,
            "undone": bool(node.change and node.change.undone),
            "counts": node.counts,
            "folded": not node.unfolded,
        }
        if node.children:
            row["opens"] = bool(node.unfolded) and self._top.unfolded <= _OPEN_UP_TO
        return row


def _is_shown(node: _Node) -> bool:
    """A folder that came or went with its content is told by that content."""
    return bool(node.change) and not (
        node.children and node.change and node.change.is_folder and node.change.kind != "moved"
    )


def _past_lone_folders(node: _Node) -> _Node:
    """src/main/java is one row if nothing else changed on the way."""
    while len(node.children) == 1 and node.children[0].children and not _is_shown(node):
        if not node.unfolded or not node.children[0].unfolded:
            break
        node = node.children[0]
    return node
