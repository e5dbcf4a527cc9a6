"""Keeps the kernel's caches and ours in step with the host.

An event is only a hint to look at a name again. The mount's own changes cause events too; they find
the node table already right and cost the kernel nothing.
"""

import contextlib
import itertools
import logging
import os
from collections import defaultdict
from collections.abc import Callable
from stat import S_IFMT

from policyfs.fs.disk import inotify
from policyfs.fs.disk.probe import Probe, is_folder
from policyfs.fs.kernel.notifier import Notifier
from policyfs.fs.tree.host_changes import HostChanges
from policyfs.fs.tree.moves import Moves
from policyfs.fs.tree.nodes import Folder, stamp_of
from policyfs.fs.tree.tree import Tree
from policyfs.fs.tree.watches import Watches
from policyfs.linux.paths import is_within
from policyfs.policy.gate import Gate
from policyfs.policy.names import fold

log = logging.getLogger("policyfs")

MAX_NODES = 250_000
MAX_ABSENT_NAMES = 50_000
_ARRIVALS = inotify.CREATE | inotify.MOVED_TO
_MOVES = inotify.MOVED_FROM | inotify.MOVED_TO
_Changed = dict[Folder, dict[bytes, int]]


class Watcher:
    def __init__(
        self, gate: Gate, probe: Probe, notifier: Notifier, watches: Watches, tree: Tree
    ) -> None:
        self.moves = Moves(gate, probe, notifier, watches, tree)
        self.changes = HostChanges(tree.table)
        self._gate = gate
        self._probe = probe
        self._notifier = notifier
        self._watches = watches
        self._tree = tree
        gate.classifier.marks_applied = gate.classifier.edition
        self._trim_at = MAX_NODES

    def catch_up(self) -> None:
        """Afterwards, nothing that we keep is older than this call."""
        if self._watches.inotify.has_events():
            self._guarded(self._apply_events)

    def tidy(self) -> None:
        """Between requests: applies new marks, and keeps the tables bounded."""
        self._guarded(self._tidy)

    def changed_behind_kernel(self, path: str) -> None:
        """For what may send no event: a mount, and our own trash in an unwatched folder."""
        above, name = os.path.split(path)
        for folder in list(self._tree.table.folders_below(self._tree.root)):
            if folder.place.path == above:
                self._watches.note_present(folder, os.fsencode(name))
                self._tree.drop(folder, os.fsencode(name))
                self._notifier.drop_attributes(folder)

    def _guarded(self, work: Callable[[], None]) -> None:
        """No request is there to fail, so on a fault the kernel must forget all instead."""
        try:
            work()
        except Exception:
            log.exception("the watcher failed unexpectedly")
            root = self._tree.root
            self._notifier.drop_listing(root)
            self._watches.forget_absent(root)
            for name in list(root.children):
                self._tree.drop(root, name)

    def _apply_events(self) -> None:
        tree, watched, note = self._tree, self._watches.folders, self.changes.note_event
        self._probe.own_mounts.refresh()
        self._watches.forget_links()
        changed: _Changed = defaultdict(dict)
        moved: dict[tuple[Folder, bytes], int] = defaultdict(int)  # folders' old and new names
        by_host = False
        for watch, mask, name, cookie in self._read_events():
            if mask & inotify.OVERFLOW:
                self._doubt_everything(changed)
            for folder in tuple(watched.get(watch, ())):
                if mask & inotify.IGNORED:
                    self._lose(folder)
                    continue
                is_own = note(folder, name, mask, cookie)
                names = changed[folder]
                names[name] = names.get(name, 0) | mask
                if mask & inotify.IS_FOLDER and mask & _MOVES:
                    moved[folder, name] |= mask
                    by_host = by_host or not is_own
        if by_host:
            self._follow_moves(moved, changed)
        for folder, names in changed.items():
            if folder is not tree.top and (folder.names or folder is tree.root):
                self._recheck(folder, names)
        self.changes.end_batch()

    def _follow_moves(self, moved: dict[tuple[Folder, bytes], int], changed: _Changed) -> None:
        """Until now, requests below a moved folder reached whatever had its old path."""
        known = [folder.children.get(name) for folder, name in moved]
        for (folder, name), mask in moved.items():
            if mask & inotify.MOVED_TO and (folder.names or folder is self._tree.root):
                self.moves.follow(folder, name)
        for top in dict.fromkeys(known):
            for folder in self._tree.table.folders_below(top) if isinstance(top, Folder) else ():
                _doubt(folder, changed)
                self._notifier.drop_attributes(folder)

    def _read_events(self) -> list[tuple[int, int, bytes, int]]:
        """A rename's first event may wake us before its second is queued.

        It holds its folder's lock until then, and a lookup of the old name waits for that lock.
        """
        events = list(self._watches.inotify.events())
        if events and events[-1][1] & inotify.MOVED_FROM:
            watch, _, name, _ = events[-1]
            for folder in self._watches.folders.get(watch, ()):
                with contextlib.suppress(OSError), self._probe.pin_folder(folder.place.path) as at:
                    self._probe.stat_in(at, name)
            events += self._watches.inotify.events()
        return events

    def _doubt_everything(self, changed: _Changed) -> None:
        for folder in self._tree.table.folders_below(self._tree.root):
            _doubt(folder, changed)
            for above, name, _ in folder.names:  # a cue for watchers to look at it again
                self.changes.note_event(above, name, inotify.ATTRIB | inotify.IS_FOLDER, 0)

    def _tidy(self) -> None:
        tree = self._tree
        self._probe.own_mounts.refresh()
        if self._watches.volumes is not (volumes := self._probe.own_mounts.others):
            changed = {each.mountpoint for each in self._watches.volumes ^ volumes}
            for path in filter(self._gate.classifier.roots.contain, changed):
                self.changed_behind_kernel(path)
            self._watches.forget_links()
            self._watches.volumes = volumes
        if self.changes.has_notes and not self._watches.inotify.has_events():
            self.changes.end_batch()  # of changes in folders that are not watched
        classifier = self._gate.classifier
        if fresh := [fold(path) for path in classifier.mark_history[classifier.marks_applied :]]:
            self._watches.forget_links()
            try:
                self.moves.relocate(tree.root, lambda at: _is_related(fold(at.place.path), fresh))
            finally:
                classifier.marks_applied += len(fresh)
        if self._watches.absent_names > MAX_ABSENT_NAMES:
            for folder in tree.table.folders_below(tree.root):
                self._watches.forget_absent(folder)
        if len(tree.nodes) > self._trim_at and self._notifier.idle:
            self._release_oldest_files()

    def _release_oldest_files(self) -> None:
        """The kernel forgets only when short of memory, and does not count ours."""
        nodes, batch = self._tree.nodes, MAX_NODES // 10
        idle = (node for node in nodes.values() if not node.opens and type(node) is not Folder)
        released = list(itertools.islice(idle, batch))
        for node in released:
            for folder, name, _ in node.names:
                self._notifier.drop_name(folder, name)
        # If they are mostly folders, which may be someone's working folder, do not try again soon.
        self._trim_at = max(MAX_NODES, len(nodes) - len(released) + batch)

    def _lose(self, folder: Folder) -> None:
        """Deleted, or its volume was unmounted. Its inode number may be in use again already."""
        self._watches.remove(folder)
        for name in list(folder.children):
            self._tree.drop(folder, name)
        for parent, name, _ in folder.names:
            self._tree.drop(parent, name)
        if folder is self._tree.root:
            self._notifier.drop_attributes(folder)

    def _recheck(self, folder: Folder, names: dict[bytes, int]) -> None:
        # An event with no name is the folder's own. Its mode may no longer let it be listed.
        if b"" in names or any(mask & inotify.NAME_EVENTS for mask in names.values()):
            self._notifier.drop_listing(folder)
        folders = (name for name, mask in names.items() if mask & inotify.IS_FOLDER)
        if any(self._is_closed(folder, name) for name in folders):
            folder.hidden_folders = None
        doubtful = [name for name, mask in names.items() if not self._expires(folder, name, mask)]
        if not doubtful:
            return
        try:
            with self._probe.pin_folder(folder.place.path) as at:
                if stamp_of(at.stat()) != folder.stamp:
                    self._notifier.drop_attributes(folder)
                for name in doubtful:
                    if name and (name in folder.children or names[name] & _ARRIVALS):
                        self._recheck_name(folder, name, self._probe.stat_in(at, name))
        except OSError:
            self._notifier.drop_attributes(folder)
            for name in filter(None, names):
                self._tree.drop(folder, name)

    def _expires(self, folder: Folder, name: bytes, mask: int) -> bool:
        """Settles the host's change to a file's content or attributes with no look at the disk."""
        if mask & (inotify.NAME_EVENTS | inotify.IS_FOLDER) or not name:
            return False
        node = folder.children.get(name)
        # A needless invalidation can cross a reader's `getattr`, and leave it with the old size.
        if node in self.changes.own_files or (node is not None and node.opens):
            return False
        if node is not None and node.key is not None and node.stamp:
            node.stamp = 0  # until the kernel asks again, it need not be told again
            self._notifier.drop_attributes(node)
        return True

    def _is_closed(self, folder: Folder, name: bytes) -> bool:
        child = self._gate.classifier.by_name_alone
        return not name or self._gate.closes(child(folder.place, os.fsdecode(name)))

    def _recheck_name(self, folder: Folder, name: bytes, found: os.stat_result | None) -> None:
        table, notifier = self._tree.table, self._notifier
        node = folder.children.get(name)
        key = table.key_of(found) if found else None
        if node is not None:
            if found is None or S_IFMT(found.st_mode) != node.kind or node.key not in (key, None):
                self._tree.drop(folder, name)
            elif node.key is not None and stamp_of(found) != node.stamp:
                notifier.drop_attributes(node)
        if found and self._watches.note_present(folder, name):
            notifier.drop_name(folder, name)
        # A new name changes the link count, and perhaps the level, under the file's other names.
        other = table.find(key) if key is not None and not is_folder(found) else None
        if other is not None and other is not node:
            notifier.drop_attributes(other)
            for other_folder, other_name, _ in other.names:
                notifier.drop_name(other_folder, other_name)


def _doubt(folder: Folder, changed: _Changed) -> None:
    everything = (*folder.children, *folder.missing, b"")
    changed[folder] |= dict.fromkeys(everything, inotify.NAME_EVENTS | inotify.IS_FOLDER)


def _is_related(folder: str, paths: list[str]) -> bool:
    return any(is_within(folder, path) or is_within(path, folder) for path in paths)
