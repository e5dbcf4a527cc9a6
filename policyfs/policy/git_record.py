"""What one mount knows of its repositories, and which of their files it has made itself."""

import os
import time
from stat import S_ISDIR

from policyfs.policy.disk import Disk

# File times lag the clock by up to a tick, which on some filesystems is long.
_TICK_NS, _COARSE_TICK_NS = 2 * 10**7, 2 * 10**9
_WRITING_NS = 2 * 10**9
_MAX_WRITTEN = 100_000
_PINS_BEFORE_SWEEP = 64

Identity = tuple[int, int]


def identity(found: os.stat_result) -> Identity:
    return found.st_dev, found.st_ino


def _may_be_git_folder(names: list[str]) -> bool:
    """That of a linked work tree or of a submodule."""
    is_submodules = "modules" in names and {"objects", "refs", "logs"}.isdisjoint(names)
    return is_submodules or names[-2:-1] == ["worktrees"]


class Repository:
    """A git folder with objects. Its sets are replaced, not changed: threads share them."""

    def __init__(self, common: str) -> None:
        self.common = common
        self.is_own = False  # made through the mount
        self.is_hidden = False
        self.worktrees = frozenset[str]()
        self.presumed = set[str]()  # where its work tree would be, if it has none
        self.entrances = frozenset[str]()  # `.git` files and linked git folders that lead to it
        self.inspected_at = 0
        self.allowed: dict[str, set[bytes]] = {}  # by work tree: the names already judged
        self.tracked_policy = set[str]()

    def has_seen(self, changed_at: int) -> bool:
        tick = _TICK_NS if changed_at % 10**7 else _COARSE_TICK_NS
        return changed_at + tick < self.inspected_at


class Records:
    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._repositories: dict[str, Repository] = {}
        self.other_folders: tuple[str, ...] = ()  # prefixes of the git folders not named .git
        self._pinned: dict[Identity, int] = {}
        self._sweep_at = _PINS_BEFORE_SWEEP
        self._written: dict[Identity, tuple[str, int]] = {}

    def knows(self, common: str) -> bool:
        return common in self._repositories

    def repository(self, common: str) -> Repository:
        if "/.git/" not in common + "/" and not self.knows(common):
            self.other_folders += (common + "/",)
        return self._repositories.setdefault(common, Repository(common))

    def holder(self, path: str) -> Repository | None:
        while path := path.rpartition("/")[0]:
            if repository := self._repositories.get(path):
                return repository
        return None

    def note_own(self, path: str) -> None:
        """Known by inode, so that it may be moved, and held open, so that no other gets it."""
        if len(self._pinned) >= self._sweep_at:
            for key in [key for key, fd in self._pinned.items() if not os.fstat(fd).st_nlink]:
                os.close(self._pinned.pop(key))
            self._sweep_at = len(self._pinned) + _PINS_BEFORE_SWEEP
        with self._disk.pinned(path) as fd:
            if (key := identity(os.fstat(fd))) not in self._pinned:
                self._pinned[key] = os.dup(fd)

    def is_own_file(self, found: os.stat_result) -> bool:
        return identity(found) in self._pinned

    def is_own(self, path: str) -> bool:
        try:
            found = self._disk.stat(path) if self._pinned else None
        except OSError:
            return False
        return found is not None and self.is_own_file(found)

    def note_made_inside(self, path: str) -> None:
        found = self._disk.stat(path)
        if found is None:
            return
        if not S_ISDIR(found.st_mode):
            self.note_written(path, found)
        elif _may_be_git_folder(path.rpartition("/.git/")[2].split("/")):
            self.note_own(path)

    def note_written(self, path: str, found: os.stat_result) -> None:
        if len(self._written) >= _MAX_WRITTEN:
            self._written = {}
        if found.st_nlink == 1:  # a hard link is no new file
            self._written[identity(found)] = (path, time.time_ns())

    def was_written_here(self, path: str, found: os.stat_result) -> bool:
        """Inode numbers are soon used again, so the name and time must fit as well."""
        made_as, when = self._written.get(identity(found), ("", 0))
        folder, _, name = made_as.rpartition("/")
        was_draft = name.startswith("tmp_") and folder == os.path.dirname(path)
        fits = was_draft or made_as in (path, f"{path}.lock")
        return fits and found.st_mtime_ns < when + _WRITING_NS
