"""Files that are held: pinned, to be looked at, or open, to be read and written.

Their descriptors are for this folder's modules only.
"""

import errno
import os
from functools import partial
from typing import TYPE_CHECKING, Self

from policyfs.linux import leases, syscalls
from policyfs.linux.paths import through
from policyfs.policy.permits import ChangePermit

if TYPE_CHECKING:
    from policyfs.policy.secrets.guard import Guard


class Pin:
    """Stays on one file, whatever becomes of its name."""

    __slots__ = ("fd",)

    def __init__(self, fd: int) -> None:
        self.fd = fd

    def stat(self) -> os.stat_result:
        return os.fstat(self.fd)

    def pin(self) -> "Pin":
        return Pin(os.dup(self.fd))

    def reader(self) -> "Reader":
        return Reader(os.open(through(self.fd), os.O_RDONLY | os.O_NONBLOCK))

    def is_at(self, path: str) -> bool:
        return os.readlink(through(self.fd)) == path

    def path_now(self) -> str:
        """Where the file is, or was when it was deleted."""
        path = os.readlink(through(self.fd))
        return path if self.stat().st_nlink else path.removesuffix(" (deleted)")

    def close(self) -> None:
        os.close(self.fd)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Reader(Pin):
    """Open for a decision that rests on the content."""

    __slots__ = ()

    def read(self, size: int, offset: int) -> bytes:
        return os.pread(self.fd, size, offset)

    def has_writers(self) -> bool:
        return leases.has_writers(self.fd)


class Handle(Reader):
    """An open file. Only the store makes one, for a permit, and the kernel holds it to `flags`."""

    __slots__ = ("flags", "guard")

    bypasses_cache = False  # True: the kernel keeps none of its pages, so each read comes here

    def __init__(self, fd: int, flags: int) -> None:
        self.fd = fd
        self.flags = flags
        self.guard: Guard | None = None  # while the file has a secret name

    def read(self, size: int, offset: int) -> bytes:
        if self.guard is None:
            return os.pread(self.fd, size, offset)
        with self.reader() as file:
            return self.guard.read(file, size, offset)

    def plain_reader(self) -> Reader | None:
        """A copy for a thread, if reading through this handle is plain reading."""
        is_plain = not (self.guard or self.bypasses_cache or self.flags & os.O_WRONLY)
        return Reader(os.dup(self.fd)) if is_plain else None

    def seek(self, offset: int, whence: int) -> int:
        if self.guard:
            self.read(0, 0)  # the answer could be the length of a secret
        return os.lseek(self.fd, offset, whence)

    def write(self, data: bytes | memoryview, offset: int) -> int:
        if self.guard is None:
            return os.pwrite(self.fd, data, offset)
        with self.reader() as file:
            at = None if self.flags & os.O_APPEND else offset
            return self.guard.write(
                file, partial(os.pwrite, self.fd, data, offset), bytes(data), at
            )

    def truncate(self, _: ChangePermit, size: int) -> None:
        if self.guard is None:
            return os.ftruncate(self.fd, size)
        with self.reader() as file:
            return self.guard.truncate(file, partial(os.ftruncate, self.fd, size), size)

    def allocate(self, _: ChangePermit, mode: int, offset: int, length: int) -> None:
        if self.guard:
            raise OSError(errno.EOPNOTSUPP, os.strerror(errno.EOPNOTSUPP))
        syscalls.allocate(self.fd, mode, offset, length)

    def copy_from(self, _: ChangePermit, at: int, source: "Handle", offset: int, size: int) -> int:
        # Their `read` or `write` has a say; the kernel falls back on those.
        if source.bypasses_cache or source.guard or self.guard:
            raise OSError(errno.EOPNOTSUPP, os.strerror(errno.EOPNOTSUPP))
        return os.copy_file_range(source.fd, self.fd, size, offset, at)

    def sync(self, data_only: bool) -> None:
        """Slow, so for a thread."""
        (os.fdatasync if data_only else os.fsync)(self.fd)


class MadeFile(Handle):
    """Content that we made, read in place of a real file's."""

    __slots__ = ("_real",)

    def __init__(self, content: bytes, real: os.stat_result) -> None:
        with open(os.memfd_create("policyfs"), "wb") as memory:
            memory.write(content)
            super().__init__(os.open(through(memory.fileno()), os.O_RDONLY), os.O_RDONLY)
        self._real = real

    def stat(self) -> os.stat_result:
        return resized(self._real, os.fstat(self.fd).st_size)


def resized(found: os.stat_result, size: int) -> os.stat_result:
    """The same attributes, with nothing left of the real size."""
    named = {name: getattr(found, name) for name in dir(found) if name.endswith(("time", "_ns"))}
    named |= {"st_blksize": found.st_blksize, "st_blocks": -(-size // 512), "st_rdev": 0}
    return os.stat_result((*found[:6], size, *found[7:]), named)
