"""Tells the kernel to drop what it has cached."""

import queue
import threading

from policyfs.fs.kernel.device import Device
from policyfs.fs.tree.nodes import Folder, Node
from policyfs.policy.waiting import wait_for


class Notifier:
    """A thread drops names: that waits for the folder's lock, which a request to us may hold."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._queue: queue.SimpleQueue[tuple[int, bytes] | threading.Event] = queue.SimpleQueue()
        self._queued = self._done = 0

    def start(self) -> None:
        """Before any request: later there may be no thread to be had."""
        threading.Thread(target=self._run, name="notifier", daemon=True).start()

    def drop_attributes(self, node: Node) -> None:
        node.attributes = None
        for folder, _, _ in node.names:
            self.drop_listing(folder)  # the entry may be hidden now
        if not self._device.invalidate_attributes(node.id):
            # Our answer to its lookup is still on the way in, and would bring old attributes.
            for folder, name, _ in node.names:
                self.drop_name(folder, name)

    def drop_listing(self, folder: Folder, has_changed: bool = True) -> None:
        if has_changed:
            folder.has_passing_entries = False
            folder.changed_while_listed = folder.being_listed is not None
        if folder.kernel_has_listing:
            folder.kernel_has_listing = False
            self._device.invalidate_pages(folder.id)

    def drop_name(self, folder: Folder, name: bytes) -> None:
        self._queued += 1
        self._queue.put((folder.id, name))

    @property
    def idle(self) -> bool:
        return self._done == self._queued

    def settle(self) -> None:
        """Waits for the names queued so far. Only for requests that hold no folder's lock."""
        if not self.idle:
            wait_for("notifications", self._wait)

    def _wait(self) -> None:
        reached = threading.Event()
        self._queue.put(reached)
        reached.wait(timeout=1)  # a folder may be held by a request that waits for a slow policy

    def _run(self) -> None:
        while True:
            item = self._queue.get()
            if isinstance(item, threading.Event):
                item.set()
                continue
            self._device.invalidate_entry(*item)
            self._done += 1
