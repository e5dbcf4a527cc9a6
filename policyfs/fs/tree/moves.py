"""Keeps what the kernel knows below a folder right when the folder gets another path."""

import contextlib
import os
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from policyfs.fs.disk.probe import Probe
from policyfs.fs.kernel.notifier import Notifier
from policyfs.fs.tree.nodes import Folder, Node
from policyfs.fs.tree.tree import Tree
from policyfs.fs.tree.watches import Watches
from policyfs.policy.classifier import Place
from policyfs.policy.gate import Gate

_GRACE_SECONDS, _MAX_MOVES = 0.1, 256


class _Move(NamedTuple):
    folder: Folder
    old_name: tuple[Folder, bytes]
    until: float
    refused: set[int]


class Moves:
    def __init__(
        self, gate: Gate, probe: Probe, notifier: Notifier, watches: Watches, tree: Tree
    ) -> None:
        self.recent: deque[_Move] = deque(maxlen=_MAX_MOVES)  # made by the host
        self._gate = gate
        self._probe = probe
        self._notifier = notifier
        self._watches = watches
        self._tree = tree

    def relocate(self, top: Folder, within: Callable[[Folder], bool] = lambda _: True) -> None:
        """Classifies what the kernel knows below a folder anew: its path or the marks changed."""
        tree, table, moved = self._tree, self._tree.table, self._gate.classifier.moved
        has_chain = self._gate.policy.chain is not None
        if top is tree.root and top is not tree.top:
            self._watches.place(top, self._root_anew(top.place))
        for folder in table.folders_below(top, within):
            folder.hidden_folders = None
            self._notifier.drop_listing(folder)
            for name, node in list(folder.children.items()):
                if name not in folder.children:  # dropped with another of its file's names
                    continue
                old = next(each for each in node.names if each[:2] == (folder, name)).place
                is_root = folder is tree.top
                new = self._root_anew(old) if is_root else moved(folder.place, old.name, old)
                if not self._gate.shows_alike(old, new):
                    tree.drop(folder, name)
                    continue
                if new.path == old.path:
                    if new.state is old.state:
                        continue
                    new.folds = old.folds
                table.unname(folder, name)
                table.attach(folder, name, new, node)
                if isinstance(node, Folder):
                    self._watches.place(node, new)
                if has_chain or new.level != old.level:
                    self._notifier.drop_attributes(node)

    def _root_anew(self, old: Place) -> Place:
        """A link such as `config -> .` gives a root itself further rules."""
        new = self._gate.classifier.locate(old.path, inspects_git=False)
        return old if new.state is old.state else new

    def follow(self, folder: Folder, name: bytes) -> None:
        """Keeps a folder's node when the host renames it, for the programs working inside."""
        table, classifier = self._tree.table, self._gate.classifier
        if name in folder.children:
            return
        place = classifier.by_name_alone(folder.place, os.fsdecode(name))
        with contextlib.suppress(OSError):
            found = None if self._gate.closes(place) else self._probe.stat(place.path)
            node = table.find(table.key_of(found)) if found else None
            if not isinstance(node, Folder) or not node.names or node.watch is None:
                return
            old_folder, old_name, old_place = node.names[0]
            if classifier.has_marks_below(old_place):
                return  # marks stay with their path, so all below must be classified afresh
            if not self._probe.stat(old_place.path) and not _is_above(node, folder):
                table.unname(old_folder, old_name)
                table.attach(folder, name, place, node)
                self._watches.place(node, place)
                self.relocate(node)
                self._notifier.drop_attributes(node)
                self._notifier.drop_name(old_folder, old_name)
                until = time.monotonic() + _GRACE_SECONDS
                self.recent.append(_Move(node, (old_folder, old_name), until, set()))

    def note_removed(self, folder: Folder, name: bytes) -> None:
        """If the kernel still had a moved folder under that name, it now takes it for deleted."""
        if not self._notifier.idle:
            for move in self.recent:
                if move.old_name == (folder, name) and move.folder.names:
                    self._tree.drop_node(move.folder)

    def may_be_misdirected(self, node: Node, thread: int) -> bool:
        """Whether a request may have come by a moved folder's old name. True once for a thread.

        Refused with ESTALE, it comes again: by that name's new owner, or from inside the folder.
        """
        while self.recent and self.recent[0].until < time.monotonic() and self._notifier.idle:
            self.recent.popleft()
        folders = [node] if isinstance(node, Folder) else [name.folder for name in node.names]
        for move in self.recent:
            if thread not in move.refused and any(_is_above(move.folder, at) for at in folders):
                move.refused.add(thread)
                return True
        return False


def _is_above(node: Folder, folder: Folder) -> bool:
    while folder is not node and folder.names:
        folder = folder.names[0].folder
    return folder is node
