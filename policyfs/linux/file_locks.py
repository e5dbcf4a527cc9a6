"""flock and open-file-description locks, with a wait that another thread can interrupt.

The calls go through ctypes because the standard library repeats an interrupted one.
"""

import ctypes
import errno
import fcntl
import os
import signal
import struct
import threading
from collections.abc import Callable
from typing import NamedTuple

_libc = ctypes.CDLL(None, use_errno=True)
_FLOCK = struct.Struct("hhqqi4x")
_FLOCK_OPERATIONS = {
    fcntl.F_RDLCK: fcntl.LOCK_SH,
    fcntl.F_WRLCK: fcntl.LOCK_EX,
    fcntl.F_UNLCK: fcntl.LOCK_UN,
}
_INTERRUPT = signal.SIGURG
LAST_BYTE = (1 << 63) - 1


class Lock(NamedTuple):
    start: int
    end: int  # the last byte
    kind: int  # F_RDLCK, F_WRLCK or F_UNLCK
    pid: int = 0


def allow_interruptions() -> None:
    """Once, in the main thread."""
    signal.signal(_INTERRUPT, lambda *_: None)


def _packed(lock: Lock) -> bytes:
    length = 0 if lock.end == LAST_BYTE else lock.end - lock.start + 1
    return _FLOCK.pack(lock.kind, os.SEEK_SET, lock.start, length, 0)


def conflict(fd: int, lock: Lock) -> Lock | None:
    """A lock of another open file description that stands in the way."""
    kind, _, start, length, pid = _FLOCK.unpack(fcntl.fcntl(fd, fcntl.F_OFD_GETLK, _packed(lock)))
    if kind == fcntl.F_UNLCK:
        return None
    return Lock(start, start + length - 1 if length else LAST_BYTE, kind, max(pid, 0))


def held_ranges(fd: int) -> list[tuple[int, int]]:
    with open(f"/proc/self/fdinfo/{fd}") as info:
        rows = [line.split() for line in info if "OFDLCK" in line]
    return [(int(row[-2]), LAST_BYTE if row[-1] == "EOF" else int(row[-1])) for row in rows]


class Attempt:
    """One wish for a lock. The descriptor must stay open while `is_waiting`."""

    def __init__(self, call: Callable[[bool], int]) -> None:
        self.is_waiting = False
        self._call = call
        self._cancelled = False
        self._thread: int | None = None
        self._thread_lock = threading.Lock()

    @classmethod
    def on_range(cls, fd: int, lock: Lock) -> "Attempt":
        commands = (fcntl.F_OFD_SETLK, fcntl.F_OFD_SETLKW)
        return cls(lambda waits: _libc.fcntl(fd, commands[waits], _packed(lock)))

    @classmethod
    def on_file(cls, fd: int, kind: int) -> "Attempt":
        operation = _FLOCK_OPERATIONS[kind]
        return cls(lambda waits: _libc.flock(fd, operation | (0 if waits else fcntl.LOCK_NB)))

    def now(self) -> bool:
        return self._succeeds(False, errno.EAGAIN, errno.EACCES)

    def wait(self) -> None:
        """Raises InterruptedError after `cancel`."""
        self._thread = threading.get_ident()
        try:
            while not self._cancelled:
                if self._succeeds(True, errno.EINTR):
                    return
            raise InterruptedError(errno.EINTR, os.strerror(errno.EINTR))
        finally:
            with self._thread_lock:
                self._thread, self.is_waiting = None, False

    def cancel(self) -> None:
        self._cancelled = True
        with self._thread_lock:
            if self._thread is not None:
                signal.pthread_kill(self._thread, _INTERRUPT)
                # A signal that comes just before the call starts is lost.
                threading.Timer(0.005, self.cancel).start()

    def _succeeds(self, waits: bool, *expected: int) -> bool:
        if self._call(waits) == 0:
            return True
        if (code := ctypes.get_errno()) not in expected:
            raise OSError(code, os.strerror(code))
        return False
