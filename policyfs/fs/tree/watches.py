"""Which folders inotify watches for us. Only there may the kernel remember things for long."""

import os

from policyfs.fs.disk import inotify
from policyfs.fs.disk.inotify import Inotify
from policyfs.fs.disk.probe import Probe
from policyfs.fs.kernel.notifier import Notifier
from policyfs.fs.tree.nodes import UNWATCHED, WATCHED, Folder
from policyfs.policy.classifier import Known, Place

_EVENTS = inotify.MODIFY | inotify.ATTRIB | inotify.CLOSE_WRITE | inotify.NAME_EVENTS


class Watches:
    def __init__(self, probe: Probe, notifier: Notifier, answers_last: bool) -> None:
        self.inotify = Inotify(probe, _EVENTS, 0.5)
        self.folders: dict[int, list[Folder]] = {}
        self.answers_last = answers_last  # the policy gives the same answer each time
        self.absent_names = 0  # that the kernel remembers
        self.top: Place | None = None  # the made-up folder above several roots
        self.volumes = probe.own_mounts.others  # that the node table reflects
        self._mounts = probe.own_mounts
        self._known = Known()
        self._notifier = notifier
        self._overlay = probe.beneath.overlay

    def add(self, folder: Folder, before: os.stat_result | None = None) -> os.stat_result | None:
        """Returns the attributes that events will follow, or else those from `before`."""
        watch, found = self.inotify.watch(folder.place.path)
        if watch is not None and found and before and found[1:3] != before[1:3]:
            if watch not in self.folders:  # the host has just put another folder there
                self.inotify.unwatch(watch)
            watch = found = None
        folder.watch = watch
        if watch is not None:
            self.folders.setdefault(watch, []).append(folder)
        if self.answers_last and not (self._overlay and self._overlay.is_mixed(folder.place.path)):
            folder.timeout = UNWATCHED if watch is None else WATCHED
        self.place(folder, folder.place)
        return found or before

    def place(self, folder: Folder, place: Place) -> None:
        """Gives a folder its place, after those above it."""
        self._unhear(folder)
        heard = self._known.folders
        folder.place, above = place, folder.names[0].folder.place if folder.names else None
        is_reached = above is None or heard.get(above.path) is above or above is self.top
        if is_reached and folder.timeout == WATCHED and not place.state.asks_content:
            heard[place.path] = place

    def known(self) -> Known:
        """In and above its folders no name has changed, unless the node table shows it."""
        self._mounts.refresh()
        is_quiet = self._mounts.others is self.volumes and not self.inotify.has_events()
        return self._known if is_quiet else Known()

    def forget_links(self) -> None:
        self._known.links.clear()

    def _unhear(self, folder: Folder) -> None:
        if self._known.folders.get(folder.place.path) is folder.place:
            del self._known.folders[folder.place.path]
            self.forget_links()

    def remove(self, folder: Folder) -> None:
        self.absent_names -= len(folder.missing)
        folder.missing = ()
        self._unhear(folder)
        self._notifier.drop_listing(folder)
        folder.timeout = min(folder.timeout, UNWATCHED)
        if folder.watch is not None:
            sharing = self.folders[folder.watch]
            sharing.remove(folder)
            if not sharing:
                del self.folders[folder.watch]
                self.inotify.unwatch(folder.watch)
            folder.watch = None

    def note_absent(self, folder: Folder, name: bytes) -> None:
        if name not in folder.missing:
            folder.missing = folder.missing or set()
            folder.missing.add(name)
            self.absent_names += 1

    def note_present(self, folder: Folder, name: bytes) -> bool:
        """Returns whether the kernel was told that the name is absent."""
        if not folder.missing or name not in folder.missing:
            return False
        folder.missing.remove(name)
        self.absent_names -= 1
        return True

    def forget_absent(self, folder: Folder) -> None:
        self.absent_names -= len(folder.missing)
        while folder.missing:
            self._notifier.drop_name(folder, folder.missing.pop())
