"""One inotify instance over real folders."""

import contextlib
import fcntl
import os
import select
import struct
import termios
from collections.abc import Sequence
from functools import partial

from policyfs.fs.disk.probe import Probe
from policyfs.linux import syscalls

MODIFY, ATTRIB, CLOSE_WRITE = 0x2, 0x4, 0x8
MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x40, 0x80, 0x100, 0x200
NAME_EVENTS = MOVED_FROM | MOVED_TO | CREATE | DELETE
OVERFLOW, IGNORED, IS_FOLDER = 0x4000, 0x8000, 0x40000000
_EXCLUDE_UNLINKED = 0x04000000
_FLOOD = 500  # of so many events at once, each counts only the last time that it comes
_HEADER = struct.Struct("iIII")
_USUAL_BYTES, _LONGEST_EVENT = 4096, 1024  # a name on FAT can have 765 bytes


class Inotify:
    """Without a free instance or watch it watches nothing, and its users fall back on time."""

    def __init__(self, probe: Probe, mask: int, share_of_watches: float) -> None:
        self.fd: int | None = None
        self._probe = probe
        self._mask = mask | _EXCLUDE_UNLINKED
        self._watches: set[int] = set()
        self._poll = select.epoll()  # unlike `poll`, for several threads at once
        self.has_events = partial(self._poll.poll, 0, 1)
        with contextlib.suppress(OSError), open("/proc/sys/fs/inotify/max_user_watches") as limit:
            # The user's editor needs watches too.
            self._most = int(limit.read()) * share_of_watches
            self.fd = syscalls.inotify_init()
            self._poll.register(self.fd, select.EPOLLIN)

    def watch(self, folder: str) -> tuple[int, os.stat_result] | tuple[None, None]:
        if self.fd is not None and len(self._watches) < self._most:
            try:
                if watched := self._probe.watch(self.fd, folder, self._mask):
                    self._watches.add(watched[0])
                    return watched
            except OSError:
                pass
        return None, None

    def unwatch(self, watch: int) -> None:
        if self.fd is not None:
            self._watches.discard(watch)
            syscalls.inotify_rm_watch(self.fd, watch)

    def events(self) -> Sequence[tuple[int, int, bytes, int]]:
        """All that is queued now: watch, mask, name, and the cookie that pairs a rename's two."""
        if self.fd is None:
            return ()
        try:
            queued, at, events = os.read(self.fd, _USUAL_BYTES), 0, []
        except BlockingIOError:
            return ()
        if len(queued) > _USUAL_BYTES - _LONGEST_EVENT and (more := _queued_bytes(self.fd)):
            queued += os.read(self.fd, more)
        while at < len(queued):
            watch, mask, cookie, length = _HEADER.unpack_from(queued, at)
            at += _HEADER.size + length
            if mask & IGNORED:
                self._watches.discard(watch)
            events.append((watch, mask, queued[at - length : at].rstrip(b"\0"), cookie))
        if len(events) < _FLOOD:
            return events
        latest: dict[tuple[int, int, bytes], tuple[int, int, bytes, int]] = {}
        for event in reversed(events):
            latest.setdefault(event[:3], event)
        return list(reversed(latest.values()))


def _queued_bytes(fd: int) -> int:
    return int(struct.unpack("i", fcntl.ioctl(fd, termios.FIONREAD, bytes(4)))[0])
