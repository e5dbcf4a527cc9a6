"""Opens and changes the real files, each time for a permit of the gate's.

Paths come from the permit. A change to a file's attributes goes to the pinned file that the gate
was shown, so no symlink or rename can lead it elsewhere.
"""

import errno
import os

from policyfs.fs.disk.beneath import HARMLESS, READ_FOLDER, Beneath
from policyfs.fs.disk.handles import Handle, Pin
from policyfs.linux import syscalls
from policyfs.linux.paths import through
from policyfs.policy.permits import (
    ChangePermit,
    CreatePermit,
    FolderPermit,
    InspectPermit,
    LinkPermit,
    ListPermit,
    MovePermit,
    OpenPermit,
    RemovePermit,
    RestorePermit,
    SymlinkPermit,
    UsePermit,
)

# Not O_TRUNC, which waits for the gate's second look, nor O_SYNC, which is done in a thread.
_PASSED_FLAGS = os.O_ACCMODE | os.O_APPEND


class Maker:
    """New files get the caller's umask and, if an owner is given, belong to that user and group."""

    __slots__ = ("_owner", "_umask")

    def __init__(self, umask: int, owner: tuple[int, int] | None) -> None:
        self._umask = umask
        self._owner = owner

    def __enter__(self) -> None:
        if self._owner and not syscalls.own_new_files_as(*self._owner):
            self.__exit__()
            raise OSError(errno.EPERM, "only root can make a file for another user")
        os.umask(self._umask)

    def __exit__(self, *_: object) -> None:
        os.umask(0o077)
        if self._owner:
            syscalls.own_new_files_as(os.geteuid(), os.getegid())


class Store:
    def __init__(self, beneath: Beneath) -> None:
        self._open, self._folder, self._above = beneath.open, beneath.folder, beneath.above
        self._names = beneath.names

    # Opening files

    def open(self, permit: OpenPermit) -> Pin:
        return Pin(self._open(permit.place.path, permit.flags & _PASSED_FLAGS | HARMLESS))

    def reopen(self, permit: OpenPermit, file: Pin) -> Pin:
        return Pin(os.open(through(file.fd), permit.flags & _PASSED_FLAGS | HARMLESS))

    def use(self, permit: UsePermit, opened: Pin) -> Handle:
        """Takes over what `open` or `reopen` gave, unless it raises."""
        flags = permit.flags
        if flags & os.O_TRUNC:
            os.truncate(opened.fd if flags & os.O_ACCMODE else through(opened.fd), 0)
        return Handle(opened.fd, flags)

    def create(self, permit: CreatePermit, mode: int, maker: Maker) -> Handle:
        flags = permit.flags & _PASSED_FLAGS | os.O_CREAT | os.O_EXCL
        with maker:
            return Handle(self._open(permit.place.path, flags, mode), permit.flags)

    def create_unnamed(self, permit: CreatePermit, mode: int, maker: Maker) -> Handle:
        flags = permit.flags & (_PASSED_FLAGS | os.O_EXCL) | os.O_TMPFILE
        with maker:
            return Handle(self._open(os.path.dirname(permit.place.path), flags, mode), permit.flags)

    # Folders

    def open_folder(self, permit: ListPermit) -> Pin:
        return Pin(self._open(permit.place.path, READ_FOLDER))

    def names(self, permit: ListPermit) -> list[bytes]:
        return [name.encode("utf-8", "surrogateescape") for name in self._names(permit.place.path)]

    def sync_folder(self, permit: ListPermit) -> None:
        with self._folder(permit.place.path, READ_FOLDER) as fd:
            os.fsync(fd)

    # Names

    def make_folder(self, permit: FolderPermit, mode: int, maker: Maker) -> None:
        folder, name = self._above(permit.place.path)
        with folder as at, maker:
            os.mkdir(name, mode, dir_fd=at)

    def make_node(self, permit: CreatePermit, mode: int, device: int, maker: Maker) -> None:
        folder, name = self._above(permit.place.path)
        with folder as at, maker:
            os.mknod(name, mode, device, dir_fd=at)

    def make_symlink(self, permit: SymlinkPermit, maker: Maker) -> None:
        folder, name = self._above(permit.place.path)
        with folder as at, maker:
            os.symlink(permit.text, name, dir_fd=at)

    def make_link(self, permit: LinkPermit) -> None:
        old_folder, old = self._above(permit.place.path)
        with old_folder as old_at:
            new_folder, new = self._above(permit.target.path)
            with new_folder as new_at:
                os.link(old, new, src_dir_fd=old_at, dst_dir_fd=new_at, follow_symlinks=False)

    def name_unnamed(self, permit: LinkPermit, file: Handle) -> None:
        folder, name = self._above(permit.target.path)
        with folder as at:
            os.link(through(file.fd), name, dst_dir_fd=at, follow_symlinks=True)

    def remove(self, permit: RemovePermit, is_folder: bool, is_open: bool) -> None:
        """Here and in `rename`, a journal needs to know whether a program has the file open."""
        folder, name = self._above(permit.place.path)
        with folder as at:
            (os.rmdir if is_folder else os.unlink)(name, dir_fd=at)

    def rename(self, permit: MovePermit, flags: int, target_is_open: bool) -> None:
        old_folder, old = self._above(permit.place.path)
        with old_folder as old_at:
            new_folder, new = self._above(permit.target.path)
            with new_folder as new_at:
                syscalls.rename(old_at, old, new_at, new, flags)

    def move_to_trash(self, permit: RemovePermit, trash: int, trashed: str) -> None:
        folder, name = self._above(permit.place.path)
        with folder as at:
            syscalls.rename(at, name, trash, trashed, syscalls.RENAME_NOREPLACE)

    def move_from_trash(self, permit: RestorePermit, trash: int, trashed: str) -> None:
        folder, name = self._above(permit.place.path)
        with folder as at:
            syscalls.rename(trash, trashed, at, name, syscalls.RENAME_NOREPLACE)

    # Attributes

    def truncate(self, _: ChangePermit, file: Pin, size: int) -> None:
        os.truncate(through(file.fd), size)

    def set_owner(self, _: ChangePermit, file: Pin, uid: int, gid: int) -> None:
        os.chown(through(file.fd), uid, gid)

    def set_mode(self, _: ChangePermit, file: Pin, mode: int) -> None:
        os.chmod(through(file.fd), mode)

    def set_times(
        self, _: ChangePermit, file: Pin, accessed: syscalls.Time, modified: syscalls.Time
    ) -> None:
        syscalls.set_times(through(file.fd), accessed, modified)

    def set_xattr(self, _: ChangePermit, file: Pin, name: bytes, value: bytes) -> None:
        os.setxattr(through(file.fd), name, value)

    def remove_xattr(self, _: ChangePermit, file: Pin, name: bytes) -> None:
        os.removexattr(through(file.fd), name)

    def get_xattr(self, _: InspectPermit, file: Pin, name: bytes) -> bytes:
        return os.getxattr(through(file.fd), name)

    def list_xattrs(self, _: InspectPermit, file: Pin) -> list[bytes]:
        return [os.fsencode(name) for name in os.listxattr(through(file.fd))]

    def has_access(self, _: InspectPermit, file: Pin, mode: int) -> bool:
        return os.access(through(file.fd), mode)
