"""Searches the roots for the other names of files: symlinks, and restricted hard links.

One walk runs in the background, and inotify then reports each new name. A request does what little
work is left itself, and waits for more. At first the walk looks only for symlinks, and leaves out
installed packages and git's folders. It turns thorough when a file with several names is met.
"""

import contextlib
import math
import os
import select
import threading
import time
from collections import deque
from collections.abc import Callable, Collection
from stat import S_IFDIR, S_IFLNK, S_IFMT, S_IFREG, S_ISREG
from typing import NamedTuple

from policyfs.fs.disk import inotify
from policyfs.fs.disk.beneath import READ_FOLDER
from policyfs.fs.disk.hard_links import GONE, HardLinks
from policyfs.fs.disk.inotify import Inotify
from policyfs.fs.disk.probe import SHORTAGES, Probe, is_folder
from policyfs.linux.paths import below
from policyfs.policy.classifier import Classifier, Place
from policyfs.policy.disk import TICK_NS, clock_tick
from policyfs.policy.levels import HIDDEN, NORMAL, Rule
from policyfs.policy.linked_rules import LinkedRules
from policyfs.policy.rules.builtin import PACKAGES, TRASH
from policyfs.policy.waiting import request, wait_for

_UNSEARCHED = Rule(HIDDEN, "policyfs", "it cannot be searched for the file's other names")
_STEPS_IN_A_REQUEST = 32
_ARRIVALS = inotify.CREATE | inotify.MOVED_TO
_PAUSE = 0.25  # between the background's turns, so that it takes events in batches
_UNWATCHED_LIFE_NS = 10**9
_new = tuple.__new__


class _Step(NamedTuple):
    path: str
    folder: Place | None = None  # None: to be located anew
    kind: int | None = None
    only_new: bool = False  # its unwatched subfolders are checked one by one


class Search:
    def __init__(
        self, classifier: Classifier, probe: Probe, off_limits: Collection[str], ahead: bool
    ) -> None:
        """Without `ahead`, symlinks count from when a request meets them."""
        self._classifier = classifier
        self._probe = probe
        self._off_limits = off_limits
        self._ahead = ahead
        self._thorough = False
        self._hard_links = HardLinks(classifier)
        self._linked = LinkedRules(classifier)
        self._caught_up_for = object()  # a listing need not look again for each entry
        self._owners: Search | None = None
        self._lock = threading.Lock()
        self._inotify = Inotify(probe, _ARRIVALS | inotify.MOVED_FROM, 0.25)
        self._watched: dict[int, Place] = {}
        self._unwatched: dict[str, tuple[int, int] | None] = {}  # folders, as they were listed
        self._misses_names = False  # one of those is real, unlike the private ones of git's view
        self._checked_from = self._checked_until = 0  # when those were last looked at
        self._in_use = False  # since then
        self._failed: dict[str, int] = {}  # what could not be looked at, and who could change that
        self._edition = classifier.edition
        self._volumes = probe.own_mounts.others
        self._steps = deque(map(_Step, classifier.roots.paths if ahead else ()))

    def include(self, owners: "Search") -> None:
        """A client's narrower roots must not free a file from its other names in the owner's."""
        self._owners = owners
        owners._linked.narrower = self._classifier

    def start(self) -> None:
        if self._owners:
            self._owners.start()
        threading.Thread(target=self._keep_up, name="search", daemon=True).start()

    def catch_up(self, link: Place | None) -> None:
        """Afterwards all symlinks older than the request have been met. `link` is one in it."""
        if self._owners:
            self._owners.catch_up(None)
        self._in_use = True
        if link and link.parent and (link.parent.path in self._unwatched or not self._ahead):
            self._steps.append(_Step(link.path, None, S_IFLNK))
        if self._steps or self._lock.locked() or request.current is not self._caught_up_for:
            if self._is_behind() and not self._finish_quickly():
                wait_for(self, self.finish)
            self._caught_up_for = request.current or object()

    def look_at_new_file(self, place: Place, look: Callable[[], os.stat_result]) -> os.stat_result:
        """For one that the mount has just made. Its event then needs no second look at the disk.

        Had the host put something else there, the file would have no name or a further event.
        """
        if not (self._inotify.has_events() and self._lock.acquire(blocking=False)):
            return look()
        try:
            steps, before = self._steps, len(self._steps)
            only_event = self._take_events() == 1
            found = look()
            is_plain = S_ISREG(found.st_mode) and found.st_nlink
            is_plain = is_plain and not (place.level or place.state.asks_content)
            if only_event and is_plain and len(steps) == before + 1 and steps[-1][0] == place.path:
                steps.pop()
            return found
        finally:
            self._lock.release()

    def covered_through(self, path: str) -> list[str]:
        theirs = self._owners.covered_through(path) if self._owners else []
        return [*self._linked.covered_through(path), *theirs]

    def strictest_name(self, found: os.stat_result) -> Place | None:
        """The strictest of a file's names in the roots."""
        if self._may_have_missed(found):
            wait_for((self, found.st_ino), lambda: self._finish_for(found))
        else:
            self.catch_up(None)
        own = self._hard_links.strictest_name(found)
        if not (self._owners or self._failed):
            return own
        theirs = self._owners.strictest_name(found) if self._owners else None
        names = (own, theirs, self._unsearched(found))
        return max(filter(None, names), key=lambda place: place.level, default=None)

    def finish(self) -> None:
        with self._lock, self._probe.walking:
            self._work(math.inf)

    def _is_behind(self) -> object:
        """Whoever has taken events holds the lock until their steps are done."""
        return (
            self._inotify.has_events()
            or self._lock.locked()
            or self._steps
            or self._failed
            or self._volumes is not self._probe.own_mounts.others
            or self._edition != len(self._classifier.mark_history)
        )

    def _finish_quickly(self) -> bool:
        if not self._lock.acquire(blocking=False):
            return False
        try:
            return self._work(_STEPS_IN_A_REQUEST)
        finally:
            self._lock.release()

    # Hard links

    def _may_have_missed(self, found: os.stat_result) -> bool:
        if not self._thorough or (found.st_uid != os.geteuid() and self._unsearched(found)):
            return True
        if not self._misses_names:
            return False
        # A new name changes the file's ctime. A renamed folder does not, so the search also ages.
        changed = self._checked_from - TICK_NS <= found.st_ctime_ns <= time.time_ns()
        return changed or self._has_aged()

    def _finish_for(self, found: os.stat_result) -> None:
        with self._lock, self._probe.walking:
            if not self._thorough:
                self._start_over()
                self._thorough = True
            elif self._may_have_missed(found):
                self._check_unwatched()
            self._work(math.inf)

    def _unsearched(self, found: os.stat_result) -> Place | None:
        """A closed folder may hold any name. One of a third user's, such as a database's, not."""
        for path, owner in list(self._failed.items()):
            if owner in (os.geteuid(), found.st_uid):
                matcher = self._classifier.matcher
                return Place(None, f"a name in {path}", matcher.raised(matcher.start, _UNSEARCHED))
        return None

    # Learning what has changed

    def _keep_up(self) -> None:
        events = select.poll()
        if self._inotify.fd is not None:
            events.register(self._inotify.fd, select.POLLIN)
        while True:
            with contextlib.suppress(OSError):  # the step stays, and fails the next request
                if self._in_use and (self._unwatched or self._failed) and self._has_aged():
                    self._check_unwatched()
                self.finish()
            time.sleep(_PAUSE)
            events.poll(1000 if self._unwatched or self._failed else None)

    def _has_aged(self) -> bool:
        """More slowly, the longer a check takes."""
        life = max(_UNWATCHED_LIFE_NS, 10 * (self._checked_until - self._checked_from))
        return time.time_ns() > self._checked_until + life

    def _check_unwatched(self) -> None:
        started, self._in_use = time.time_ns(), False
        self._steps += map(_Step, list(self._failed))
        for path, stamp in list(self._unwatched.items()):
            try:
                found = self._probe.stat(path)
            except OSError:
                found = None
            if found is None or stamp is None or stamp != _stamp(found):
                self._steps.append(_Step(path, only_new=True))
        self._checked_from, self._checked_until = started, time.time_ns()

    def _start_over(self) -> None:
        marked = (path for path, _ in self._classifier.marked())
        outside = [path for path in marked if not self._classifier.roots.contain(path)]
        self._steps.clear()
        self._steps += map(_Step, (*self._classifier.roots.paths, *outside))
        self._checked_from = self._checked_until = time.time_ns()

    def _take_events(self) -> int:
        """Returns how many there were."""
        events = self._inotify.events()
        for watch, mask, name, _ in events:
            if mask & inotify.OVERFLOW:
                self._start_over()
            elif mask & inotify.IGNORED:
                self._watched.pop(watch, None)
            elif mask & _ARRIVALS and (folder := self._watched.get(watch)):
                path = f"{folder.path.rstrip('/')}/{name.decode('utf-8', 'surrogateescape')}"
                kind = S_IFDIR if mask & inotify.IS_FOLDER else None
                self._steps.append(_new(_Step, (path, folder, kind, False)))
                if links := self._linked.passing(path):
                    self._steps += map(_Step, links)
        return len(events)

    def _take_mounts(self) -> None:
        """A mount or an unmount puts a whole other tree at a path, with no event for its names."""
        known, self._volumes = self._volumes, self._probe.own_mounts.others
        if self._ahead or self._thorough:
            paths = {each.mountpoint for each in known ^ self._volumes}
            self._steps += map(_Step, filter(self._classifier.roots.contain, paths))

    def _take_marks(self) -> None:
        """All that lies below a new mark has another level now."""
        fresh = self._classifier.mark_history[self._edition :]
        self._edition += len(fresh)
        if self._ahead or self._thorough:
            for path in dict.fromkeys(fresh):
                self._steps += map(_Step, (path, *below(path, self._classifier.roots.paths)))

    # Walking

    def _work(self, most_steps: float) -> bool:
        """Returns whether all is done."""
        if self._inotify.has_events():
            self._take_events()
        if self._volumes is not self._probe.own_mounts.others:
            self._take_mounts()
        if self._failed:
            me = os.geteuid()
            self._steps += (_Step(path) for path, owner in self._failed.items() if owner == me)
        steps = self._steps
        while steps or self._edition != self._classifier.edition:
            if not steps:
                self._take_marks()
                continue
            if (most_steps := most_steps - 1) < 0:
                return False
            self._try(steps.pop())
        return True

    def _try(self, step: _Step) -> None:
        try:
            self._take(step)
        except OSError as error:
            if error.errno in SHORTAGES:
                self._steps.append(step)
                raise
            if error.errno not in GONE:
                if self._classifier.roots.contain(step.path):
                    self._failed[step.path] = self._owner_above(step.path)
                return
        except BaseException:
            self._steps.append(step)
            raise
        if self._failed and self._failed.pop(step.path, None) is not None:
            self._steps += map(_Step, self._linked.passing(step.path))

    def _take(self, step: _Step) -> None:
        classifier, (path, folder, kind, only_new) = self._classifier, step
        if path in self._off_limits:
            return
        if not classifier.roots.contain(path):
            kind = S_IFREG  # a policy file or the audit log, which may have a name inside
        elif kind is None:
            found = self._probe.stat(path)
            kind = S_IFMT(found.st_mode) if found else 0
            self._unwatched.pop(path, None)
        if kind not in (S_IFDIR, S_IFLNK) and not self._thorough:
            return
        if folder is None:
            place = classifier.locate(path, inspects_git=False)
        else:
            place = classifier.child(folder, path.rpartition("/")[2], inspects_git=False)
        if place.rule is TRASH:
            return  # what lies there was open when it was trashed
        if kind == S_IFDIR:
            if self._thorough or self._may_hold_links(place):
                self._list(place, only_new)
            return
        if self._thorough and place.level > NORMAL:
            self._hard_links.add(place)
        if kind == S_IFLNK and not _is_internal(place) and (text := self._probe.link_text(path)):
            new = self._linked.meet(place, text)
            self._steps += (_Step(each) for each in new if self._lacks_watch(each))

    def _may_hold_links(self, folder: Place) -> bool:
        if self._linked.passing(folder.path):
            return self._ahead
        is_left_out = PACKAGES in folder.state.exempt or folder.name == ".git"
        return self._ahead and not is_left_out and not _is_internal(folder)

    def _lacks_watch(self, path: str) -> bool:
        """Whether the walk for symlinks would have left this out."""
        if self._thorough or not is_folder(self._probe.stat(path)):
            return False
        return PACKAGES in self._classifier.locate(path, inspects_git=False).state.exempt

    def _list(self, place: Place, only_new: bool) -> None:
        watch, _ = self._inotify.watch(place.path)
        if watch is not None:
            self._watched[watch] = place
        prefix, thorough = place.path.rstrip("/") + "/", self._thorough
        with self._probe.beneath.folder(place.path, READ_FOLDER) as fd, os.scandir(fd) as entries:
            if watch is None:
                self._unwatched[place.path] = _stamp(os.fstat(fd))
                self._misses_names |= self._probe.beneath.is_real(place.path)
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    if not (only_new and prefix + entry.name in self._unwatched):
                        self._steps.append(_Step(prefix + entry.name, place, S_IFDIR))
                elif entry.is_symlink():
                    self._steps.append(_Step(prefix + entry.name, place, S_IFLNK))
                elif thorough and self._classifier.child(place, entry.name, False).level:
                    self._steps.append(_Step(prefix + entry.name, place, S_IFREG))

    def _owner_above(self, path: str) -> int:
        """Of the nearest folder that can be looked at, which is the one that bars the way."""
        while self._classifier.roots.contain(path) and path != "/":
            with contextlib.suppress(OSError):
                if found := self._probe.stat(path):
                    return found.st_uid
            path = os.path.dirname(path)
        return os.geteuid()


def _is_internal(place: Place) -> bool:
    """Links in git's folders and in policyfs's own say nothing about what they lead to."""
    is_private = place.level is HIDDEN and place.rule.source == "policyfs"
    return is_private or "/.git/" in place.path


def _stamp(folder: os.stat_result) -> tuple[int, int] | None:
    """None while a further change could leave the times as they are."""
    settled = folder.st_ctime_ns + clock_tick(folder.st_ctime_ns) < time.time_ns()
    return (folder.st_ino, folder.st_ctime_ns) if settled else None
