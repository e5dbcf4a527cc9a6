"""Sorts the host's changes from the mount's own, for the inotify watchers inside the mount.

Both cause events on the real folders. Handlers note theirs here, and the events of a call are
queued before it returns, so whatever else is in the queue came from the host.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple

from policyfs.fs.disk import inotify
from policyfs.fs.tree.nodes import Folder, Node, NodeTable
from policyfs.policy.waiting import wait_for

MAX_QUEUED = 100_000
_REPLAYER_SECONDS = 1  # after that it is taken to have died
_CONTENT_EVENTS = (inotify.MODIFY, inotify.ATTRIB, inotify.CLOSE_WRITE)


class Spot(NamedTuple):
    folder: Folder
    name: bytes
    former: Node | None  # what the kernel knew under the name


class Change(NamedTuple):
    event: int  # one of inotify's; MOVED_FROM for a whole rename
    is_folder: bool
    spot: Spot
    target: Spot | None = None


class HostChanges:
    def __init__(self, table: NodeTable) -> None:
        # A change that recurs before it is replayed moves to the end, and is replayed once.
        self.queue: OrderedDict[Hashable, Change] = OrderedDict()
        self.on_queued: Callable[[], None] | None = None  # None if nobody could be watching
        self.own_files: set[Node] = set()  # written or changed through the mount
        self.touched: Node | None = None
        self._untouched = threading.Event()
        self._own_names: dict[tuple[Folder, bytes], int] = {}  # how many events each will cause
        self._table = table
        self._half: tuple[int, Change] | None = None  # the first of a rename, and its cookie

    @property
    def has_notes(self) -> bool:
        return bool(self.own_files or self._own_names or self._table.departed)

    def note_own(self, folder: Folder, name: bytes) -> None:
        """After a handler has made, removed or moved a name."""
        if folder.watch is not None:
            self._own_names[folder, name] = self._own_names.get((folder, name), 0) + 1

    def note_event(self, folder: Folder, name: bytes, mask: int, cookie: int) -> bool:
        """Before the node table has followed it. True if it is the mount's own change of a name."""
        own = self._own_names.get((folder, name))
        if own and mask & inotify.NAME_EVENTS:
            self._own_names[folder, name] = own - 1
            return True
        node, event = folder.children.get(name), mask & ~inotify.IS_FOLDER
        is_own = event in _CONTENT_EVENTS and (own is not None or node in self.own_files)
        if name and self.on_queued and not is_own:
            self._queue_event(folder, name, mask, cookie)
        return False

    def _queue_event(self, folder: Folder, name: bytes, mask: int, cookie: int) -> None:
        node, event = folder.children.get(name), mask & ~inotify.IS_FOLDER
        if self._half is None and (key := (mask, folder, name)) in self.queue:
            self.queue.move_to_end(key)
            return
        spot = Spot(folder, name, self._table.departed.get((folder, name), node))
        half, self._half = self._half, None
        if half and event == inotify.MOVED_TO and half[0] == cookie:
            self._add(half[1]._replace(target=spot))
            return
        if half:
            self._add(half[1])
        if event == inotify.MOVED_FROM:
            self._half = (cookie, Change(event, event != mask, spot))
        else:
            self._add(Change(event, event != mask, spot))

    def _add(self, change: Change) -> None:
        event, is_folder, spot, target = change
        mask = event | inotify.IS_FOLDER if is_folder else event
        key: Hashable = (mask, *spot[:2])
        if event in (inotify.MOVED_FROM, inotify.MOVED_TO):
            key = (key, target and target[:2])
        if key in self.queue:
            self.queue.move_to_end(key)
        elif len(self.queue) < MAX_QUEUED:
            self.queue[key] = change

    def end_batch(self) -> None:
        """When the real folders' events have all been read."""
        if self._half:
            self._add(self._half[1])
        self._half = None
        self.own_files.clear()
        self._own_names.clear()
        self._table.departed.clear()
        if self.queue and self.on_queued:
            self.on_queued()

    def touch(self, node: Node | None) -> None:
        """From a replayed change of a file's times until the replayer's next request."""
        if self.touched:
            self._untouched.set()
        if node:
            self._untouched = threading.Event()
        self.touched = node

    def wait_until_untouched(self) -> None:
        """The kernel takes the size from that reply whenever it gets to it, over any newer one."""
        if not wait_for(self._untouched, partial(self._untouched.wait, _REPLAYER_SECONDS)):
            self.touch(None)

    def block_while_touched(self) -> None:
        """The same, for a thread."""
        if self.touched:
            self._untouched.wait(_REPLAYER_SECONDS)
