"""Keeps the kernel's caches and ours in step with the host.

An event is only a hint to look at a name again. The mount's own changes cause events too; they find
the node table already right and cost the kernel nothing.
"""

import contextlib
import itertools
import logging
import os
import time
from collections import defaultdict, deque
from collections.abc import Callable
from stat import S_IFMT
from typing import NamedTuple

import trio

from policyfs.fs.disk import inotify
from policyfs.fs.disk.store import is_folder
from policyfs.fs.tree.nodes import Folder, Node, stamp_of
from policyfs.fs.tree.view import View
from policyfs.linux.paths import is_within
from policyfs.policy.levels import PROTECTED
from policyfs.policy.names import fold

log = logging.getLogger("policyfs")

MAX_NODES = 250_000
MAX_MISSING_NAMES = 50_000
_PAUSE = 0.01  # lets a burst of events merge, and requests through
_MOVE_GRACE, _MAX_MOVES = 0.1, 256
_ARRIVALS = inotify.CREATE | inotify.MOVED_TO


class _Move(NamedTuple):
    folder: Folder
    until: float
    refused: set[int]


class Watcher:
    def __init__(self, view: View) -> None:
        self._view = view
        self.fd = view.inotify.fd  # readable when there is something to catch up with
        self._marks_applied = view.classifier.edition
        self._trim_at = MAX_NODES
        self._paused_until = 0.0
        self.moves: deque[_Move] = deque(maxlen=_MAX_MOVES)

    async def run(self) -> None:
        while self.fd is not None:
            await trio.lowlevel.wait_readable(self.fd)
            self.hear()
            await trio.sleep(_PAUSE)

    @property
    def listens(self) -> bool:
        return time.monotonic() >= self._paused_until

    def hear(self) -> None:
        """When `fd` has become readable."""
        if self.listens:
            self.catch_up()
            self._paused_until = time.monotonic() + _PAUSE

    def catch_up(self) -> None:
        """Afterwards, nothing that we keep is older than this call."""
        if self._view.inotify.has_events():
            self._guarded(self._apply_events)

    def _guarded(self, work: Callable[[], None]) -> None:
        """No request is there to fail, so on a fault the kernel must forget all instead."""
        try:
            work()
        except Exception:
            log.exception("the watcher failed unexpectedly")
            root = self._view.root
            root.listing = None if root is not self._view.top else root.listing
            self._view.forget_missing(root)
            for name in list(root.children):
                self._view.drop(root, name)

    def _apply_events(self) -> None:
        view = self._view
        view.store.own_mounts.refresh()
        changed: dict[Folder, dict[bytes, int]] = defaultdict(dict)
        for watch, mask, name in view.inotify.events():
            if mask & inotify.OVERFLOW:
                for folder in view.table.folders_below(view.root):
                    everything = (*folder.children, *folder.missing, b"")
                    changed[folder] |= dict.fromkeys(
                        everything, inotify.NAME_EVENTS | inotify.IS_FOLDER
                    )
            for folder in tuple(view.watched.get(watch, ())):
                if mask & inotify.IGNORED:
                    self._lose(folder)
                    continue
                changed[folder][name] = changed[folder].get(name, 0) | mask
                if mask & inotify.MOVED_TO and mask & inotify.IS_FOLDER:
                    self._follow_move(folder, name)
        for folder, names in changed.items():
            if folder is not view.top and (folder.names or folder is view.root):
                self._recheck(folder, names)

    def changed_behind_kernel(self, path: str) -> None:
        """For the daemon's own trash and restore, which an unwatched folder would not report."""
        above, name = os.path.split(path)
        for folder in list(self._view.table.folders_below(self._view.root)):
            if folder.place.path == above:
                folder.listing = None
                self._view.note_present(folder, os.fsencode(name))
                self._view.drop(folder, os.fsencode(name))
                self._view.notifier.drop_attributes(folder)

    def tidy(self) -> None:
        """After a request: applies new marks, and keeps the tables bounded."""
        self._guarded(self._tidy)

    def _tidy(self) -> None:
        view = self._view
        view.store.own_mounts.refresh()
        marked = view.classifier.mark_history
        if self._marks_applied < len(marked):
            fresh = [fold(path) for path in marked[self._marks_applied :]]
            self._marks_applied += len(fresh)
            view.relocate(view.root, lambda folder: _is_related(fold(folder.place.path), fresh))
        if view.missing_names > MAX_MISSING_NAMES:
            for folder in view.table.folders_below(view.root):
                view.forget_missing(folder)
        if len(view.nodes) > self._trim_at and view.notifier.idle:
            self._release_oldest_files()

    def _release_oldest_files(self) -> None:
        """The kernel forgets only when short of memory, and does not count ours."""
        view, batch = self._view, MAX_NODES // 10
        idle = (node for node in view.nodes.values() if not node.opens and type(node) is not Folder)
        released = list(itertools.islice(idle, batch))
        for node in released:
            for folder, name, _ in node.names:
                view.notifier.drop_name(folder, name)
        # If they are mostly folders, which may be someone's working folder, do not try again soon.
        self._trim_at = max(MAX_NODES, len(view.nodes) - len(released) + batch)

    def _lose(self, folder: Folder) -> None:
        """Deleted, or its volume was unmounted. Its inode number may be in use again already."""
        view = self._view
        view.unwatch(folder)
        for name in list(folder.children):
            view.drop(folder, name)
        for parent, name, _ in folder.names:
            view.drop(parent, name)
        if folder is view.root:
            view.notifier.drop_attributes(folder)

    def _follow_move(self, folder: Folder, name: bytes) -> None:
        """Keeps a folder's node when the host renames it, for the programs working inside."""
        view = self._view
        if name in folder.children:
            return
        place = view.classifier.by_name_alone(folder.place, os.fsdecode(name))
        with contextlib.suppress(OSError):
            found = view.store.stat(place.path) if place.level < PROTECTED else None
            node = view.table.find(view.table.key_of(found)) if found else None
            if not isinstance(node, Folder) or not node.names or node.watch is None:
                return
            old_folder, old_name, old_place = node.names[0]
            if view.classifier.has_marks_below(old_place):
                return  # marks stay with their path, so all below must be judged afresh
            if not view.store.stat(old_place.path) and not _is_above(node, folder):
                view.table.unname(old_folder, old_name)
                view.table.attach(folder, name, place, node)
                node.place = place
                view.relocate(node)
                view.notifier.drop_attributes(node)
                view.notifier.drop_name(old_folder, old_name)
                self.moves.append(_Move(node, time.monotonic() + _MOVE_GRACE, set()))

    def may_be_misdirected(self, node: Node, thread: int) -> bool:
        """Whether a request may have come by a moved folder's old name. True once for a thread.

        Refused with ESTALE, it comes again: by that name's new owner, or from inside the folder.
        """
        while self.moves and self.moves[0].until < time.monotonic() and self._view.notifier.idle:
            self.moves.popleft()
        folder = node if isinstance(node, Folder) else node.names[0].folder if node.names else None
        for move in self.moves:
            if folder and thread not in move.refused and _is_above(move.folder, folder):
                move.refused.add(thread)
                return True
        return False

    def _recheck(self, folder: Folder, names: dict[bytes, int]) -> None:
        view = self._view
        if any(mask & inotify.NAME_EVENTS for mask in names.values()):
            folder.listing = None
        if any(
            mask & inotify.IS_FOLDER and self._is_closed(folder, n) for n, mask in names.items()
        ):
            folder.hidden_folders = None
        try:
            with view.store.folder(folder.place.path) as at:
                if stamp_of(os.fstat(at)) != folder.stamp:
                    view.notifier.drop_attributes(folder)
                for name, mask in names.items():
                    if name and (name in folder.children or mask & _ARRIVALS):
                        self._recheck_name(folder, name, view.store.stat_in(at, name))
        except OSError:
            view.notifier.drop_attributes(folder)
            for name in filter(None, names):
                view.drop(folder, name)

    def _is_closed(self, folder: Folder, name: bytes) -> bool:
        classifier = self._view.classifier
        return (
            not name or classifier.by_name_alone(folder.place, os.fsdecode(name)).level >= PROTECTED
        )

    def _recheck_name(self, folder: Folder, name: bytes, found: os.stat_result | None) -> None:
        view = self._view
        node = folder.children.get(name)
        key = view.table.key_of(found) if found else None
        if node is not None:
            if found is None or S_IFMT(found.st_mode) != node.kind or node.key not in (key, None):
                view.drop(folder, name)
            elif node.key is not None and stamp_of(found) != node.stamp:
                view.notifier.drop_attributes(node)
        if found and view.note_present(folder, name):
            view.notifier.drop_name(folder, name)
        # A new name changes the link count, and perhaps the level, under the file's other names.
        other = view.table.find(key) if key is not None and not is_folder(found) else None
        if other is not None and other is not node:
            view.notifier.drop_attributes(other)
            for other_folder, other_name, _ in other.names:
                view.notifier.drop_name(other_folder, other_name)


def _is_related(folder: str, paths: list[str]) -> bool:
    return any(is_within(folder, path) or is_within(path, folder) for path in paths)


def _is_above(node: Folder, folder: Folder) -> bool:
    while folder is not node and folder.names:
        folder = folder.names[0].folder
    return folder is node
