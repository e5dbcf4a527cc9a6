"""The restricted files by inode, so that a file with several names gets the strictest level.

The roots are searched when the first such file is met. From then on inotify reports each new name.
Names that have gone need no report: a hit is checked against the disk.
"""

import contextlib
import errno
import os
import threading
import time
from collections.abc import Collection, Iterator
from stat import S_ISDIR

from policyfs.fs.disk import inotify
from policyfs.fs.disk.inotify import Inotify
from policyfs.fs.disk.store import Store
from policyfs.policy.classifier import Classifier, Place
from policyfs.policy.disk import TICK_NS
from policyfs.policy.levels import NORMAL
from policyfs.policy.rules.builtin import TRASH
from policyfs.policy.waiting import wait_for

_UNWATCHED_LIFE_NS = 10**9


@contextlib.contextmanager
def _unless_out_of_reach() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ENAMETOOLONG):
            raise


class HardLinks:
    def __init__(self, classifier: Classifier, store: Store, off_limits: Collection[str]) -> None:
        self._off_limits = off_limits
        self._classifier = classifier
        self._store = store
        self._lock = threading.RLock()
        self._inotify: Inotify | None = None
        self._folders: dict[int, Place] = {}
        self._restricted: dict[tuple[int, int], dict[str, Place]] = {}
        self._edition = -1  # of the classifier, at the last full search
        self._all_watched = False
        self._searched_from = self._searched_until = 0

    def strictest_name(self, found: os.stat_result) -> Place | None:
        if self._lock.acquire(blocking=False):
            try:
                fresh = self._is_fresh(found)
            finally:
                self._lock.release()
        else:
            fresh = False
        if not fresh:
            wait_for(self, lambda: self._refresh(found))
        identity = (found.st_dev, found.st_ino)
        names = list(self._restricted.get(identity, {}).values())
        names.sort(key=lambda place: place.level, reverse=True)
        return next((place for place in names if self._identity(place.path) == identity), None)

    def _is_fresh(self, found: os.stat_result) -> bool:
        if self._inotify is None or self._inotify.has_events():
            return False
        return not self._needs_search(found)

    def _needs_search(self, found: os.stat_result) -> bool:
        if self._edition != self._classifier.edition:
            return True
        if self._all_watched:
            return False
        # A new name changes the file's ctime. A renamed folder does not, so the search also ages,
        # more slowly the longer it takes.
        life = max(_UNWATCHED_LIFE_NS, 10 * (self._searched_until - self._searched_from))
        now = time.time_ns()
        changed = self._searched_from - TICK_NS <= found.st_ctime_ns <= now
        return changed or now > self._searched_until + life

    def _refresh(self, found: os.stat_result) -> None:
        with self._lock:
            if self._inotify is None:
                self._inotify = Inotify(self._store, inotify.CREATE | inotify.MOVED_TO, 0.25)
            edition, self._edition = self._edition, -1  # stays so if anything below fails
            for watch, mask, name in self._inotify.events():
                if mask & inotify.OVERFLOW:
                    edition = -1
                elif mask & inotify.IGNORED:
                    self._folders.pop(watch, None)
                elif edition >= 0 and (folder := self._folders.get(watch)):
                    place = self._classifier.child(folder, os.fsdecode(name), inspects_git=False)
                    self._search(place, bool(mask & inotify.IS_FOLDER), self._restricted)
            self._edition = edition
            if self._needs_search(found):
                self._search_all()

    def _search_all(self) -> None:
        classifier, restricted = self._classifier, dict[tuple[int, int], dict[str, Place]]()
        self._edition, self._all_watched, started = -1, True, time.time_ns()
        edition = classifier.edition
        for root in classifier.roots.paths:
            self._search(classifier.locate(root), True, restricted)
        for path, _ in classifier.marked():
            if not classifier.roots.contain(path) and path not in self._off_limits:
                self._search(classifier.locate(path), False, restricted)
        self._restricted, self._edition = restricted, edition
        self._searched_from, self._searched_until = started, time.time_ns()

    def _search(
        self, start: Place, is_folder: bool, restricted: dict[tuple[int, int], dict[str, Place]]
    ) -> None:
        assert self._inotify
        classifier, pending = self._classifier, [(start, is_folder)]
        while pending:
            place, is_folder = pending.pop()
            if place.rule is TRASH:
                continue  # what lies there was open when it was trashed
            if not is_folder:
                if place.level > NORMAL and (identity := self._identity(place.path)):
                    restricted.setdefault(identity, {})[place.path] = place
            elif place.path not in self._off_limits:
                watch = self._inotify.watch(place.path)
                # A folder that has gone, or that the daemon's user cannot read, has no names.
                with _unless_out_of_reach():
                    kinds = self._store.kinds(place.path)
                    pending += [
                        (classifier.child(place, name, inspects_git=False), folder)
                        for name, folder in kinds
                    ]
                    if watch is None:
                        self._all_watched = False
                    else:
                        self._folders[watch] = place

    def _identity(self, path: str) -> tuple[int, int] | None:
        found = None
        with _unless_out_of_reach():
            found = (
                self._store.stat(path) if self._classifier.roots.contain(path) else os.lstat(path)
            )
        return None if found is None or S_ISDIR(found.st_mode) else (found.st_dev, found.st_ino)
