"""Reaching real files by absolute path. No symlink is followed: a run may have planted it."""

import errno
import functools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from stat import S_ISDIR, S_ISLNK

from policyfs.journal.log import State
from policyfs.linux.descriptor import Descriptor
from policyfs.linux.paths import through
from policyfs.linux.syscalls import open_beneath

PIN = os.O_PATH | os.O_NOFOLLOW
PIN_FOLDER = os.O_PATH | os.O_DIRECTORY
READ = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY
Opener = Callable[[str, int], int]

_PATH_MAX = 4096
_CHUNK_BYTES = 1 << 20
_NO_FAST_COPY = (errno.EXDEV, errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM)


@functools.cache
def _slash() -> int:
    return os.open("/", PIN_FOLDER)


def open_path(path: str, flags: int) -> int:
    return open_below(_slash(), os.fsencode(path)[1:] or b".", flags)


def open_below(at: int, path: bytes, flags: int) -> int:
    if len(path) < _PATH_MAX:
        return open_beneath(at, path, flags)
    cut = path.rfind(b"/", 0, _PATH_MAX)
    with Descriptor(open_beneath(at, path[:cut], PIN_FOLDER)) as part:
        return open_below(part, path[cut + 1 :], flags)


@contextmanager
def parent_of(path: str) -> Iterator[tuple[int, str]]:
    folder, name = os.path.split(path)
    with Descriptor(open_path(folder, PIN_FOLDER)) as at:
        yield at, name


def link_text(fd: int, found: os.stat_result) -> str | None:
    return os.readlink("", dir_fd=fd) if S_ISLNK(found.st_mode) else None


def state_at(path: str) -> State | None:
    try:
        fd = open_path(path, PIN)
    except (FileNotFoundError, NotADirectoryError):
        return None
    try:
        found = os.fstat(fd)
        return State.of(found, link_text(fd, found))
    finally:
        os.close(fd)


def is_listed(opener: Opener, path: str) -> bool:
    folder, name = os.path.split(path)
    with Descriptor(opener(folder, PIN_FOLDER)) as fd:
        return name in os.listdir(through(fd))


def walk(
    opener: Opener, top: str, skips_closed: bool = False
) -> Iterator[tuple[str, int, os.stat_result]]:
    """The path and all below it, folders first. Each descriptor lasts until the next entry."""
    pending = [top]
    while pending:
        path = pending.pop()
        try:
            fd = opener(path, PIN)
        except FileNotFoundError:
            continue
        with Descriptor(fd):
            found = os.fstat(fd)
            yield path, fd, found
            if S_ISDIR(found.st_mode):
                if skips_closed and not os.access(through(fd), os.R_OK | os.X_OK):
                    continue
                pending += [f"{path}/{name}" for name in os.listdir(through(fd))]


def xattrs_of(fd: int) -> dict[str, str]:
    """Values are in hex."""
    try:
        return {name: os.getxattr(through(fd), name).hex() for name in os.listxattr(through(fd))}
    except OSError as error:
        if error.errno not in (errno.ENOTSUP, errno.ENODATA, errno.EACCES):
            raise
        return {}


def extents(fd: int, start: int, end: int) -> Iterator[tuple[int, int]]:
    """The parts of a range that are no holes."""
    while start < end:
        try:
            start = os.lseek(fd, start, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            raise
        stop = min(os.lseek(fd, start, os.SEEK_HOLE), end)
        if start < stop:
            yield start, stop
        start = stop


def copy_range(source: int, target: int, start: int, end: int) -> None:
    """To the same offsets. Holes are skipped, and blocks are shared where the volume can."""
    for at, stop in extents(source, start, end):
        while at < stop:
            try:
                copied = os.copy_file_range(source, target, stop - at, at, at)
            except OSError as error:
                if error.errno not in _NO_FAST_COPY:
                    raise
                copied = os.pwrite(target, os.pread(source, min(stop - at, _CHUNK_BYTES), at), at)
            if not copied:
                return
            at += copied  # noqa: PLW2901


def write_at(fd: int, data: bytes, offset: int) -> None:
    while data:
        written = os.pwrite(fd, data, offset)
        data, offset = data[written:], offset + written


def erase(fd: int, start: int, end: int) -> None:
    for at, stop in extents(fd, start, end):
        for offset in range(at, stop, _CHUNK_BYTES):
            write_at(fd, bytes(min(stop - offset, _CHUNK_BYTES)), offset)
