"""The store with a journal. Every method that changes a file is wrapped here.

One that has to save a large image restarts its handler, before it has changed anything.
"""

import os
from collections.abc import Callable
from functools import partial
from stat import S_IFDIR, S_IFLNK, S_IFMT, S_IFREG
from typing import TypeVar

from policyfs.fs.disk.beneath import Beneath
from policyfs.fs.disk.handles import Handle, Pin
from policyfs.fs.disk.store import Maker, Store
from policyfs.journal.recorder import Recorder
from policyfs.journal.writers import TO_THE_END, Writer
from policyfs.linux import syscalls
from policyfs.policy.permits import (
    ChangePermit,
    CreatePermit,
    FolderPermit,
    LinkPermit,
    MovePermit,
    RemovePermit,
    RestorePermit,
    SymlinkPermit,
    UsePermit,
)

T = TypeVar("T")

_KEEP_SIZE, _PUNCH_HOLE, _ZERO_RANGE = 0x01, 0x02, 0x10


class JournaledHandle(Handle):
    __slots__ = ("_writer",)

    def __init__(self, fd: int, flags: int, writer: Writer) -> None:
        super().__init__(fd, flags)
        self._writer = writer

    def write(self, data: bytes | memoryview, offset: int) -> int:
        fd, writer = self.fd, self._writer
        start = TO_THE_END if self.flags & os.O_APPEND else offset
        writer.before(fd, start, start + len(data))
        try:
            return Handle.write(self, data, offset)
        finally:
            writer.after(fd)

    def truncate(self, permit: ChangePermit, size: int) -> None:
        self._writer.edit(self.fd, size, TO_THE_END, partial(super().truncate, permit, size))

    def allocate(self, permit: ChangePermit, mode: int, offset: int, length: int) -> None:
        start, end = offset, offset + length
        if not mode & ~_KEEP_SIZE:
            start = end = TO_THE_END  # no byte is lost
        elif not mode & (_PUNCH_HOLE | _ZERO_RANGE):
            end = TO_THE_END  # all that follows shifts
        act = partial(super().allocate, permit, mode, offset, length)
        self._writer.edit(self.fd, start, end, act)

    def copy_from(
        self, permit: ChangePermit, at: int, source: Handle, offset: int, size: int
    ) -> int:
        act = partial(super().copy_from, permit, at, source, offset, size)
        return self._writer.edit(self.fd, at, at + size, act)

    def close(self) -> None:
        self._writer.close()
        os.close(self.fd)


class JournaledStore(Store):
    def __init__(
        self, beneath: Beneath, journal: Recorder, real: Callable[[str], str] = str
    ) -> None:
        """`real` gives the file that stands behind a permit's path, if that is another."""
        super().__init__(beneath)
        self._real = real
        self._journal = journal

    # Opening files

    def use(self, permit: UsePermit, opened: Pin) -> Handle:
        flags, use = permit.flags, partial(super().use, permit, opened)
        file = (
            self._edit(self._real(permit.place.path), opened, 0, TO_THE_END, use)
            if flags & os.O_TRUNC
            else use()
        )
        if not flags & os.O_ACCMODE:
            return file
        return JournaledHandle(
            file.fd, flags, self._journal.writer(self._real(permit.place.path), file.stat())
        )

    def create(self, permit: CreatePermit, mode: int, maker: Maker) -> Handle:
        create = super().create
        fd, writer = self._journal.create(
            self._real(permit.place.path), lambda: create(permit, mode, maker).fd
        )
        return JournaledHandle(fd, permit.flags, writer)

    def create_unnamed(self, permit: CreatePermit, mode: int, maker: Maker) -> Handle:
        file = super().create_unnamed(permit, mode, maker)
        return JournaledHandle(file.fd, file.flags, self._journal.writer(None, file.stat()))

    # Names

    def make_folder(self, permit: FolderPermit, mode: int, maker: Maker) -> None:
        act = partial(super().make_folder, permit, mode, maker)
        self._journal.make(self._real(permit.place.path), S_IFDIR, act)

    def make_node(self, permit: CreatePermit, mode: int, device: int, maker: Maker) -> None:
        act = partial(super().make_node, permit, mode, device, maker)
        self._journal.make(self._real(permit.place.path), S_IFMT(mode) or S_IFREG, act, device)

    def make_symlink(self, permit: SymlinkPermit, maker: Maker) -> None:
        act = partial(super().make_symlink, permit, maker)
        self._journal.make(self._real(permit.place.path), S_IFLNK, act, permit.text)

    def make_link(self, permit: LinkPermit) -> None:
        act = partial(super().make_link, permit)
        self._journal.link(self._real(permit.place.path), self._real(permit.target.path), act)

    def name_unnamed(self, permit: LinkPermit, file: Handle) -> None:
        act = partial(super().name_unnamed, permit, file)
        self._journal.make(self._real(permit.target.path), S_IFREG, act)

    def remove(self, permit: RemovePermit, is_folder: bool, is_open: bool) -> None:
        folder, name = self._above(permit.place.path)
        path = self._real(permit.place.path)
        with folder as at:
            if is_folder:
                self._journal.rmdir(at, name, path)
            else:
                self._journal.unlink(at, name, path, is_open)

    def rename(self, permit: MovePermit, flags: int, target_is_open: bool) -> None:
        act = partial(super().rename, permit, flags, target_is_open)
        self._journal.rename(
            self._real(permit.place.path),
            self._real(permit.target.path),
            flags,
            act,
            target_is_open,
        )

    def move_to_trash(self, permit: RemovePermit, trash: int, trashed: str) -> None:
        act = partial(super().move_to_trash, permit, trash, trashed)
        self._journal.take_out(self._real(permit.place.path), act)

    def move_from_trash(self, permit: RestorePermit, trash: int, trashed: str) -> None:
        act = partial(super().move_from_trash, permit, trash, trashed)
        self._journal.bring_in(trash, trashed, self._real(permit.place.path), act)

    # Attributes

    def truncate(self, permit: ChangePermit, file: Pin, size: int) -> None:
        act = partial(super().truncate, permit, file, size)
        self._edit(self._real(permit.place.path), file, size, TO_THE_END, act)

    def set_owner(self, permit: ChangePermit, file: Pin, uid: int, gid: int) -> None:
        act = partial(super().set_owner, permit, file, uid, gid)
        self._edit(self._real(permit.place.path), file, 0, 0, act)

    def set_mode(self, permit: ChangePermit, file: Pin, mode: int) -> None:
        self._edit(
            self._real(permit.place.path), file, 0, 0, partial(super().set_mode, permit, file, mode)
        )

    def set_times(
        self, permit: ChangePermit, file: Pin, accessed: syscalls.Time, modified: syscalls.Time
    ) -> None:
        act = partial(super().set_times, permit, file, accessed, modified)
        self._edit(self._real(permit.place.path), file, 0, 0, act)

    def set_xattr(self, permit: ChangePermit, file: Pin, name: bytes, value: bytes) -> None:
        act = partial(super().set_xattr, permit, file, name, value)
        self._edit(self._real(permit.place.path), file, TO_THE_END, TO_THE_END, act)

    def remove_xattr(self, permit: ChangePermit, file: Pin, name: bytes) -> None:
        act = partial(super().remove_xattr, permit, file, name)
        self._edit(self._real(permit.place.path), file, TO_THE_END, TO_THE_END, act)

    def _edit(self, path: str, file: Pin, start: int, end: int, act: Callable[[], T]) -> T:
        writer = self._journal.writer(path, os.fstat(file.fd))
        try:
            return writer.edit(file.fd, start, end, act)
        finally:
            writer.close()
