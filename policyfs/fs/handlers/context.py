"""What all handlers share, and how they reach a node's real file."""

import errno
import os
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from policyfs.fs.assemble import Guarded
from policyfs.fs.disk.handles import Handle, Pin
from policyfs.fs.disk.journaled_store import JournaledStore
from policyfs.fs.disk.locks import RangeLocks
from policyfs.fs.disk.overlaid_store import OverlaidStore
from policyfs.fs.disk.store import Maker, Store
from policyfs.fs.kernel.device import Device
from policyfs.fs.kernel.mapped_pages import MappedPages
from policyfs.fs.kernel.notifier import Notifier
from policyfs.fs.kernel.protocol import Request
from policyfs.fs.tree.entries import Entries
from policyfs.fs.tree.nodes import Folder, Node
from policyfs.fs.tree.retries import Retries
from policyfs.fs.tree.tree import Tree, stale
from policyfs.fs.tree.watcher import Watcher
from policyfs.fs.tree.watches import Watches
from policyfs.journal.recorder import Recorder
from policyfs.policy.classifier import Place
from policyfs.policy.permits import Permit

P = TypeVar("P", bound=Permit)


class OpenFile(NamedTuple):
    node: Node
    file: Handle
    is_direct: bool  # it goes past the page cache


class Context:
    def __init__(self, guarded: Guarded, device: Device, journal: Recorder | None) -> None:
        self.gate, self.probe = gate, probe = guarded.gate, guarded.probe
        self.search, self.journal = guarded.search, journal
        self.store = JournaledStore(probe.beneath, journal) if journal else Store(probe.beneath)
        if overlay := probe.beneath.overlay:
            self.store = OverlaidStore(probe.beneath, overlay, self.store, journal)
        self.device = device
        self.notifier = notifier = Notifier(device)
        chain = gate.policy.chain
        self.watches = watches = Watches(probe, notifier, chain is None or chain.stable)
        self.tree = tree = Tree(gate, probe, notifier, watches)
        self.nodes = tree.nodes
        self.entries = Entries(gate, probe, notifier, watches, tree)
        self.attributes = self.entries.attributes
        self.watcher = Watcher(gate, probe, notifier, watches, tree)
        self.changes = self.watcher.changes
        self.retries = Retries()
        self.open_files: dict[int, OpenFile] = {}
        self.refused_listings: dict[int, Exception] = {}  # by the offset at which each is due
        self.unlinked: dict[Node, Place] = {}  # the last name of a file that is still open
        self.mappable: dict[Node, MappedPages] = {}
        self.locked_sizes: dict[Node, int] = {}  # of open files, when they were last locked
        self.range_locks: dict[Node, RangeLocks] = {}
        self._other_users = gate.policy.options.allow_other

    def name_in(self, parent: int, name: bytes) -> tuple[Folder, Place]:
        folder = self.tree.folder(parent)
        return folder, self.tree.child(folder, name)

    def maker(self, request: Request, umask: int) -> Maker:
        return Maker(umask, (request.uid, request.gid) if self._other_users else None)

    def pin(self, node: Node, ask: Callable[[Place], P]) -> tuple[Pin, P, list[Place]]:
        """A node's real file, once `ask` has passed each of its effective places."""
        gate = self.gate
        if node.opens and not node.names:
            places, pinned = [self.place_of_nameless(node)], node.opens[0].pin()
        else:
            places = self.tree.places(node)
            if node.key is None and node.names:  # protected; let the gate say why
                ask(gate.existing(places[0])[0])
                raise OSError(errno.EACCES, os.strerror(errno.EACCES))
            pinned = self.probe.pin(places[0].path)
        try:
            found = pinned.stat()
            if node.names:
                self.entries.expire_if_changed(node, self.entries.confirm(node, found))
            places = [gate.effective(place, found) for place in places]
            return pinned, [ask(place) for place in places][0], places  # noqa: RUF015
        except BaseException:
            pinned.close()
            raise

    def place_of_nameless(self, node: Node) -> Place:
        """An open file is judged where it was deleted, or where the host has moved it."""
        if node in self.unlinked:
            return self.unlinked[node]
        path = node.opens[0].path_now()
        if not self.gate.classifier.roots.contain(path):
            raise stale()
        return self.gate.classifier.locate(path)

    def note_changing(self, node: Node) -> None:
        """Before a handler changes a file's content or attributes."""
        node.attributes = None
        self.changes.own_files.add(node)

    def note_no_attempt(self) -> None:
        """Keeps what the gate has allowed for this request out of the audit log."""
        if self.gate.allowed:
            self.gate.allowed.clear()
