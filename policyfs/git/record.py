"""What one mount knows of its repositories, and which of their files it has made itself."""

import ctypes
import os
import re
import struct
import time
from stat import S_ISDIR

from policyfs.policy.disk import Disk, clock_tick

_WRITING_NS = 2 * 10**9
_MAX_REMEMBERED = 100_000
_MAX_PINNED = 64
_AT_EMPTY_PATH, _STATX_BTIME, _STATX_BTIME_AT = 0x1000, 0x800, 80
_statx = ctypes.CDLL(None).statx
_is_named_for_content = re.compile(r"/objects/(\w\w/|pack/pack-)[0-9a-f]{38,}(\.\w+)?$").search

Identity = tuple[int, int]


def identity(found: os.stat_result) -> Identity:
    return found.st_dev, found.st_ino


def _birth(fd: int) -> int:
    """It tells a file from the next one with its inode number. 0 if the filesystem keeps none."""
    answer = ctypes.create_string_buffer(256)
    _statx(fd, b"", _AT_EMPTY_PATH, _STATX_BTIME, answer)
    (known,) = struct.unpack_from("I", answer)
    seconds, nanoseconds = struct.unpack_from("qI", answer, _STATX_BTIME_AT)
    return int(seconds * 10**9 + nanoseconds) if known & _STATX_BTIME else 0


def _may_be_git_folder(path: str) -> bool:
    """That of a linked work tree or of a submodule, or a folder of such."""
    names = path.rpartition("/.git/")[2].split("/")
    is_submodules = "modules" in names and {"objects", "refs", "logs"}.isdisjoint(names)
    return is_submodules or "worktrees" in names[-2:]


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
        self._shown_objects = set[str]()

    def has_seen(self, changed_at: int) -> bool:
        tick = clock_tick(changed_at)
        return changed_at + tick < self.inspected_at

    def note_shown(self, path: str) -> None:
        if len(self._shown_objects) >= _MAX_REMEMBERED:
            self._shown_objects = set()
        if _is_named_for_content(path):
            self._shown_objects.add(path)

    def has_shown(self, path: str) -> bool:
        """Git touches an object that it needs again, which changes nothing in it."""
        return path in self._shown_objects


class Records:
    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._repositories: dict[str, Repository] = {}
        self.other_folders: tuple[str, ...] = ()  # prefixes of the git folders not named .git
        self._own: dict[Identity, int] = {}  # git folders and `.git` files, with their births
        self._pinned: dict[Identity, int] = {}  # those without a birth time, held open instead
        self._written: dict[Identity, tuple[int, int]] = {}  # the birth, and when it was opened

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
        """Known by inode, so that it may be moved."""
        with self._disk.pinned(path) as fd:
            key = identity(os.fstat(fd))
            self._own[key] = _birth(fd)
            if not self._own[key] and key not in self._pinned:
                if len(self._pinned) >= _MAX_PINNED:
                    self._forget(next(iter(self._pinned)))
                self._pinned[key] = os.dup(fd)

    def is_own(self, path: str) -> bool:
        try:
            found = self._disk.stat(path) if self._own else None
        except OSError:
            return False
        return found is not None and self._was_born(path, found, self._own.get(identity(found)))

    def _was_born(self, path: str, found: os.stat_result, birth: int | None) -> bool:
        if birth is None:
            return False
        try:
            with self._disk.pinned(path) as fd:
                return identity(os.fstat(fd)) == identity(found) and _birth(fd) == birth
        except OSError:
            return False

    def note_inside(self, path: str) -> None:
        """For what was made in a git folder, or moved there."""
        found = self._disk.stat(path)
        if found and not S_ISDIR(found.st_mode):
            self.note_written(path, found)
            return
        folders = [path]
        for folder in filter(_may_be_git_folder, folders):
            self.note_own(folder)
            entries = self._disk.entries(folder)
            folders += [f"{folder}/{name}" for name, each in entries if S_ISDIR(each.st_mode)]

    def note_written(self, path: str, found: os.stat_result) -> None:
        if len(self._written) >= _MAX_REMEMBERED:
            self._written = {}
        with self._disk.pinned(path) as fd:
            if identity(os.fstat(fd)) == identity(found) and (birth := _birth(fd)):
                self._written[identity(found)] = (birth, time.time_ns())

    def was_written_here(self, path: str, found: os.stat_result) -> bool:
        birth, when = self._written.get(identity(found), (None, 0))
        # The host may write to the same file later, unless it is a pack.
        is_as_left = found.st_mtime_ns < when + _WRITING_NS or "/objects/pack/" in path
        return is_as_left and self._was_born(path, found, birth)

    def note_leaving(self, path: str) -> None:
        """Birth times are coarse, so the next file with this inode number could have the same."""
        found = self._disk.stat(path)
        if found is None:
            return
        if S_ISDIR(found.st_mode):
            if not any(self._disk.entries(path)):  # or the removal is about to fail
                self._forget(identity(found))
        elif found.st_nlink == 1:
            self._forget(identity(found))

    def _forget(self, key: Identity) -> None:
        self._written.pop(key, None)
        self._own.pop(key, None)
        if key in self._pinned:
            os.close(self._pinned.pop(key))
