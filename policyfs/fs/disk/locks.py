"""Takes the mount's locks on the real files, where the host and other mounts meet them.

A flock belongs to a handle, and is taken on its descriptor. A POSIX or OFD lock belongs to an owner
that the kernel names. Each owner gets an open file description of its own, and OFD locks on that.

SQLite's WAL and LMDB use locks to share a mapping, which cannot be coherent across the mount. So
the mount's users first claim such a file whole, and then lock a stand-in among themselves.
"""

import errno
import fcntl
import os

from policyfs.fs.disk.beneath import HARMLESS
from policyfs.fs.disk.handles import Handle
from policyfs.linux import file_locks
from policyfs.linux.file_locks import LAST_BYTE, Attempt, Lock
from policyfs.linux.paths import through

_UNLOCK_ALL = Lock(0, LAST_BYTE, fcntl.F_UNLCK)
_LOCK_ALL = Lock(0, LAST_BYTE, fcntl.F_WRLCK)
_SQLITE_INDEX_BYTES = range(120, 129)


def lock_whole(file: Handle, kind: int) -> Attempt:
    return Attempt.on_file(file.fd, kind)


def guards_shared_memory(name: str, first: Lock) -> bool:
    """By the file's name and the bytes that its first user locks, as those libraries fix them."""
    if name.endswith("-shm"):
        return first.start in _SQLITE_INDEX_BYTES
    return (name == "lock.mdb" or name.endswith("-lock")) and first.start == first.end == 0


class _Owner:
    def __init__(self, fd: int, writable: bool) -> None:
        self.fd = fd
        self.writable = writable
        self.pid = 0
        self.has_locked_to_write = False
        self.handles: set[Handle] = set()
        self.attempts: list[Attempt] = []

    def is_waiting(self) -> bool:
        return any(each.is_waiting for each in self.attempts)


class RangeLocks:
    """Those of one file."""

    def __init__(self) -> None:
        self.owners: dict[int, _Owner] = {}
        self._claim: int | None = None
        self._stand_in: int | None = None

    @property
    def is_claimed(self) -> bool:
        return self._claim is not None

    def claim(self, file: Handle) -> bool:
        """Keeps all others out until the last owner here has left. False if they came first."""
        fd, writable = _own_description(file)
        whole = _LOCK_ALL if writable else _LOCK_ALL._replace(kind=fcntl.F_RDLCK)
        if not Attempt.on_range(fd, whole).now() or file_locks.conflict(fd, _LOCK_ALL):
            _unlock_and_close(fd)
            return False
        self._claim, self._stand_in = fd, os.memfd_create("locks")
        return True

    def has_locked_to_write(self, key: int) -> bool:
        return key in self.owners and self.owners[key].has_locked_to_write

    def attempt(self, key: int, file: Handle, lock: Lock) -> Attempt:
        owner = self._owner(key, file)
        owner.pid = lock.pid or owner.pid
        if lock.kind == fcntl.F_WRLCK or lock[:3] == _UNLOCK_ALL[:3]:
            owner.has_locked_to_write = lock.kind == fcntl.F_WRLCK
        attempt = Attempt.on_range(owner.fd, lock)
        owner.attempts = [*(each for each in owner.attempts if each.is_waiting), attempt]
        return attempt

    def conflict(self, key: int, file: Handle, lock: Lock) -> Lock | None:
        found = file_locks.conflict(self._owner(key, file).fd, lock)
        if found and not found.pid:
            span = (found.start, found.end)
            holders = (each for other, each in self.owners.items() if other != key)
            pids = (each.pid for each in holders if span in file_locks.held_ranges(each.fd))
            return found._replace(pid=next(pids, 0))
        return found

    def drop_owner(self, key: int) -> None:
        """An owner loses its locks when it closes any descriptor of the file."""
        if (owner := self.owners.get(key)) is None:
            return
        if owner.is_waiting():  # in another of its threads
            Attempt.on_range(owner.fd, _UNLOCK_ALL).now()
            return
        _unlock_and_close(self.owners.pop(key).fd)
        if not self.owners and self._claim is not None and self._stand_in is not None:
            _unlock_and_close(self._claim)
            os.close(self._stand_in)
            self._claim = self._stand_in = None

    def drop_handle(self, file: Handle) -> None:
        """An OFD lock's owner is never heard closing. It ends with its handle."""
        for key, owner in list(self.owners.items()):
            owner.handles.discard(file)
            if not owner.handles:
                self.drop_owner(key)

    def _owner(self, key: int, file: Handle) -> _Owner:
        owner = self.owners.get(key)
        if owner is None:
            if self._stand_in is None:
                owner = _Owner(*_own_description(file))
            else:
                owner = _Owner(os.open(through(self._stand_in), os.O_RDWR), True)
            self.owners[key] = owner
        elif not owner.writable and file.flags & os.O_ACCMODE:
            _make_writable(owner, file)
        owner.handles.add(file)
        return owner


def _own_description(file: Handle) -> tuple[int, bool]:
    writable = bool(file.flags & os.O_ACCMODE)
    try:
        return os.open(through(file.fd), (os.O_RDWR if writable else 0) | HARMLESS), writable
    except PermissionError:  # its mode no longer allows what the handle may do
        return os.dup(file.fd), writable


def _make_writable(owner: _Owner, file: Handle) -> None:
    """It has only read locks so far, which both descriptions can hold for a moment."""
    if owner.is_waiting():
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))
    fd, owner.writable = _own_description(file)
    for start, end in file_locks.held_ranges(owner.fd):
        Attempt.on_range(fd, Lock(start, end, fcntl.F_RDLCK)).now()
    _unlock_and_close(owner.fd)
    owner.fd = fd


def _unlock_and_close(fd: int) -> None:
    try:
        Attempt.on_range(fd, _UNLOCK_ALL).now()
    finally:
        os.close(fd)
