"""Where views keep things: a private folder that ends with the mount, and a cache that lasts.

Each folder in use is locked, so another process can tell what it may delete. Nothing here is
required: if the state folder's disk is full, the private folder moves and the cache is left out.
"""

import atexit
import contextlib
import fcntl
import hashlib
import marshal
import os
import threading
import time
from collections import Counter
from collections.abc import Iterator
from stat import S_ISDIR
from typing import Any

from policyfs.linux.paths import entries
from policyfs.policy.locations import private_mounts_folder, state_folder

MAX_CACHE_BYTES = 2 << 30
_CACHE_DAYS = 60
_MIN_FREE_BYTES = 64 << 20
_PRIVATE, _CACHE, _FORMAT = "private-", "cache-", 2


def _base() -> str:
    """Made if need be. Raises OSError if it has no room."""
    base = os.path.realpath(os.path.join(state_folder(), "git"))
    for folder in (os.path.dirname(base), base):
        os.makedirs(folder, 0o700, exist_ok=True)
    room = os.statvfs(base)
    if room.f_bavail * room.f_frsize < _MIN_FREE_BYTES:
        raise OSError(f"{base} is nearly full")
    return base


def _spare_base() -> str:
    base = private_mounts_folder()
    os.makedirs(base, 0o700, exist_ok=True)
    found = os.lstat(base)
    if not S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise OSError(f"{base} must be a folder that only you can enter")
    return os.path.realpath(base)


def _hold(folder: str) -> int:
    """Makes the folder, and keeps other processes from deleting it."""
    while True:
        os.makedirs(folder, 0o700, exist_ok=True)
        with contextlib.suppress(FileNotFoundError):
            fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            fcntl.flock(fd, fcntl.LOCK_SH)
            if os.fstat(fd).st_nlink:
                return fd
            os.close(fd)


@contextlib.contextmanager
def _if_unused(folder: str) -> Iterator[None]:
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(fd)


def remove_tree(path: str) -> None:
    import shutil

    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path, ignore_errors=True)
    else:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)


def _discard(folder: str) -> bool:
    with contextlib.suppress(OSError), _if_unused(folder):
        remove_tree(folder)
        return True
    return False


class Storage:
    def __init__(self) -> None:
        self._private: str | None = None
        self._held: list[int] = []
        self._lock = threading.Lock()
        atexit.register(self.close)

    def new_folder(self) -> str:
        """An empty one, inside the private folder."""
        with self._lock:
            if self._private is None:
                try:
                    self._private = self._open_private(_base())
                except OSError:
                    self._private = self._open_private(_spare_base())
        os.mkdir(folder := f"{self._private}/{os.urandom(6).hex()}", 0o700)
        return folder

    def _open_private(self, base: str) -> str:
        for entry in entries(base):
            if entry.name.startswith(_PRIVATE):  # left by a process that was killed
                _discard(entry.path)
        self._held.append(_hold(folder := f"{base}/{_PRIVATE}{os.urandom(8).hex()}"))
        return folder

    @contextlib.contextmanager
    def temporary_folder(self) -> Iterator[str]:
        folder = self.new_folder()
        try:
            yield folder
        finally:
            remove_tree(folder)

    def cache_for(self, key: str) -> str | None:
        try:
            folder = f"{_base()}/{_CACHE}{_digest(os.fsencode(key))}"
            with contextlib.suppress(OSError), _if_unused(folder):
                _drop_outdated_packs(folder)
            self._held.append(_hold(folder))
            os.utime(folder)
        except OSError:
            return None
        return folder

    def close(self) -> None:
        """A process that was forked from this one keeps the private folder alive."""
        while self._held:
            os.close(self._held.pop())
        if self._private:
            _discard(self._private)


def _drop_outdated_packs(cache: str) -> None:
    """Each copy has a symlink to the pack that it was made from. Two policies may take turns."""
    sources: Counter[str] = Counter()
    for folder in sorted(entries(f"{cache}/packs"), key=lambda each: -each.stat().st_mtime):
        source = os.path.realpath(f"{folder.path}/source")
        sources[source] += 1
        if sources[source] > 2 or not os.path.exists(source):
            remove_tree(folder.path)


def trim_cache() -> None:
    """The least recently used go first. What a running mount uses stays."""
    with contextlib.suppress(OSError):
        base = os.path.join(state_folder(), "git")
        kept = [each for each in entries(base) if not each.name.startswith(_PRIVATE)]
        kept.sort(key=lambda each: each.stat().st_mtime, reverse=True)
        total, oldest = 0, time.time() - _CACHE_DAYS * 86400
        for entry in kept:
            total += (size := _size(entry))
            if total > MAX_CACHE_BYTES or entry.stat().st_mtime < oldest:
                if not entry.is_dir():
                    os.unlink(entry.path)
                elif not _discard(entry.path):
                    continue
                total -= size


def _size(entry: os.DirEntry[str]) -> int:
    if entry.is_dir(follow_symlinks=False):
        return sum(map(_size, entries(entry.path)))
    return entry.stat(follow_symlinks=False).st_size


def _digest(key: bytes) -> str:
    return f"{hashlib.sha256(key).hexdigest()[:32]}.{_FORMAT}"


def recall(key: bytes) -> Any:
    try:
        with open(os.path.join(state_folder(), "git", _digest(key)), "rb") as file:
            return marshal.loads(file.read())
    except (OSError, EOFError, ValueError, TypeError):
        return None


def remember(key: bytes, value: Any) -> None:
    with contextlib.suppress(OSError):
        path = f"{_base()}/{_digest(key)}"
        draft = f"{path}.{os.urandom(4).hex()}"
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(marshal.dumps(value))
        os.replace(draft, path)
