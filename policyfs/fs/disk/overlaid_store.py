"""The store under `--git safe`. It stands before the journal, which must see only real changes.

`Beneath` leads each path to the file behind it. This tells the view of changes to names, and sends
each change either to the store of the real files or, if it is private, to one with no journal.
"""

import errno
import os
from functools import partial
from stat import S_IFREG

from policyfs.fs.disk.beneath import Beneath
from policyfs.fs.disk.git_log import GitLog
from policyfs.fs.disk.handles import Handle, Pin
from policyfs.fs.disk.journaled_store import JournaledStore
from policyfs.fs.disk.store import Maker, Store
from policyfs.git import direct
from policyfs.git.direct import RealFiles
from policyfs.git.overlay import Overlay
from policyfs.journal.disk import parent_of
from policyfs.journal.recorder import Recorder
from policyfs.linux.syscalls import Time
from policyfs.policy.permits import (
    ChangePermit,
    CreatePermit,
    FolderPermit,
    LinkPermit,
    MovePermit,
    Permit,
    RemovePermit,
    RestorePermit,
    SymlinkPermit,
    UsePermit,
)


class _Draft(Handle):
    """Git writes a new object once, and never reads or maps it under that name."""

    __slots__ = ()

    bypasses_cache = True


class _JournaledFiles(RealFiles):
    def __init__(self, journal: Recorder) -> None:
        self._journal = journal

    def write(self, path: str, content: bytes, like: os.stat_result | None = None) -> None:
        draft = f"{path}.{os.urandom(4).hex()}"
        self._journal.make(draft, S_IFREG, partial(super().write, draft, content, like))
        return self._journal.rename(draft, path, False, partial(direct.rename, draft, path))

    def remove(self, path: str) -> None:
        with parent_of(path) as (at, name):
            return self._journal.unlink(at, name, path)


class OverlaidStore(Store):
    def __init__(
        self, beneath: Beneath, overlay: Overlay, real: Store, journal: Recorder | None
    ) -> None:
        super().__init__(beneath)
        self._overlay = overlay
        self._real, self._private = real, Store(beneath)
        self._files = _JournaledFiles(journal) if journal else RealFiles()
        behind = partial(overlay.backing, to_change=True)
        self._elsewhere = JournaledStore(beneath, journal, behind) if journal else self._private

    def _for(self, permit: Permit) -> Store:
        if self._overlay.is_real(path := permit.place.path):
            return self._real
        return self._elsewhere if self._overlay.is_real_elsewhere(path) else self._private

    # Opening files

    def use(self, permit: UsePermit, opened: Pin) -> Handle:
        if not self._overlay.area_of(permit.place.path):
            return self._real.use(permit, opened)
        return self._guarded(permit, self._for(permit).use(permit, opened))

    def _guarded(self, permit: Permit, file: Handle) -> Handle:
        return GitLog(file) if self._overlay.is_log(permit.place.path) else file

    def create(self, permit: CreatePermit, mode: int, maker: Maker) -> Handle:
        file = self._for(permit).create(permit, mode, maker)
        self._overlay.made_file(path := permit.place.path, self._files)
        if not self._overlay.area_of(path):
            return file
        if type(file) is Handle and self._overlay.is_loose_object(path):
            return _Draft(file.fd, file.flags)
        return self._guarded(permit, file)

    def create_unnamed(self, permit: CreatePermit, mode: int, maker: Maker) -> Handle:
        if self._overlay.area_of(permit.place.path):
            raise OSError(errno.EOPNOTSUPP, "a git folder takes only named files")
        return self._real.create_unnamed(permit, mode, maker)

    # Names

    def make_folder(self, permit: FolderPermit, mode: int, maker: Maker) -> None:
        with self._overlay.making_folder(permit.place.path):
            self._for(permit).make_folder(permit, mode, maker)
        self._overlay.made_folder(permit.place.path, self._files)

    def make_node(self, permit: CreatePermit, mode: int, device: int, maker: Maker) -> None:
        self._for(permit).make_node(permit, mode, device, maker)
        self._overlay.made(permit.place.path)

    def make_symlink(self, permit: SymlinkPermit, maker: Maker) -> None:
        self._for(permit).make_symlink(permit, maker)
        self._overlay.made(permit.place.path)

    def make_link(self, permit: LinkPermit) -> None:
        self._overlay.check_link(permit.place.path, permit.target.path)
        self._for(permit).make_link(permit)
        self._overlay.made(permit.target.path)

    def name_unnamed(self, permit: LinkPermit, file: Handle) -> None:
        self._overlay.check_link(permit.place.path, permit.target.path)
        self._real.name_unnamed(permit, file)

    def remove(self, permit: RemovePermit, is_folder: bool, is_open: bool) -> None:
        store = self._for(permit)
        if not self._overlay.remove(permit.place.path, self._files):
            store.remove(permit, is_folder, is_open)
            self._overlay.removed(permit.place.path)

    def rename(self, permit: MovePermit, flags: int, target_is_open: bool) -> None:
        old, new = permit.place.path, permit.target.path
        if not self._overlay.rename(old, new, flags, self._files):
            self._for(permit).rename(permit, flags, target_is_open)
            self._overlay.renamed(old, new)

    def move_to_trash(self, permit: RemovePermit, trash: int, trashed: str) -> None:
        self._overlay.check_trash(permit.place.path)
        self._for(permit).move_to_trash(permit, trash, trashed)

    def move_from_trash(self, permit: RestorePermit, trash: int, trashed: str) -> None:
        self._for(permit).move_from_trash(permit, trash, trashed)

    # Attributes. A real object takes only new times, which keep it from being pruned.

    def truncate(self, permit: ChangePermit, file: Pin, size: int) -> None:
        self._for(permit).truncate(permit, file, size)

    def set_owner(self, permit: ChangePermit, file: Pin, uid: int, gid: int) -> None:
        if not self._overlay.is_hosts_object(permit.place.path):
            self._for_attributes(permit).set_owner(permit, file, uid, gid)

    def set_mode(self, permit: ChangePermit, file: Pin, mode: int) -> None:
        if not self._overlay.is_hosts_object(permit.place.path):
            self._for_attributes(permit).set_mode(permit, file, mode)

    def set_times(self, permit: ChangePermit, file: Pin, accessed: Time, modified: Time) -> None:
        self._for_attributes(permit).set_times(permit, file, accessed, modified)

    def set_xattr(self, permit: ChangePermit, file: Pin, name: bytes, value: bytes) -> None:
        if not self._overlay.is_hosts_object(permit.place.path):
            self._for_attributes(permit).set_xattr(permit, file, name, value)

    def remove_xattr(self, permit: ChangePermit, file: Pin, name: bytes) -> None:
        if not self._overlay.is_hosts_object(permit.place.path):
            self._for_attributes(permit).remove_xattr(permit, file, name)

    def _for_attributes(self, permit: Permit) -> Store:
        """They go to the file that is shown, which for the index is a copy."""
        if not self._overlay.area_of(path := permit.place.path):
            return self._real
        return self._for(permit) if self._overlay.backing(path) == path else self._private
