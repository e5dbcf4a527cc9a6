"""Making, removing and moving names."""

import contextlib
import errno
import os
from collections.abc import Iterator

from pyfuse3 import EntryAttributes, FUSEError, RequestContext

from policyfs.fs import syscalls
from policyfs.fs.handlers.base import Handlers, handler
from policyfs.fs.nodes import Folder, Node
from policyfs.policy.atlas import Place
from policyfs.policy.decision import Sight

_AS_DAEMON = contextlib.nullcontext()


class Names(Handlers):
    @handler
    def mkdir(
        self, parent_inode: int, name: bytes, mode: int, ctx: RequestContext
    ) -> EntryAttributes:
        folder, place = self.name_in(parent_inode, name, ctx)
        self.gate.make_folder(place)
        sight = self.gate.see_new(place)
        with self.as_caller(ctx):
            self.store.make_folder(place.path, mode & 0o7777)
        return self._made_by_name(folder, name, place, sight)

    @handler
    def mknod(
        self, parent_inode: int, name: bytes, mode: int, rdev: int, ctx: RequestContext
    ) -> EntryAttributes:
        folder, place = self.name_in(parent_inode, name, ctx)
        self.gate.create(place)
        sight = self.gate.see_new(place)
        with self.as_caller(ctx):
            self.store.make_node(place.path, mode, rdev)
        return self._made_by_name(folder, name, place, sight)

    @handler
    def symlink(
        self, parent_inode: int, name: bytes, target: bytes, ctx: RequestContext
    ) -> EntryAttributes:
        folder, place = self.name_in(parent_inode, name, ctx)
        self.gate.make_symlink(place, os.fsdecode(target))
        sight = self.gate.see_new(place)
        with self.as_caller(ctx):
            self.store.make_symlink(place.path, os.fsdecode(target))
        return self._made_by_name(folder, name, place, sight)

    @handler
    def link(
        self, inode: int, new_parent_inode: int, new_name: bytes, ctx: RequestContext
    ) -> EntryAttributes:
        node = self.nodes[inode]
        folder, place = self.name_in(new_parent_inode, new_name, ctx)
        sources = self.view.places(node)
        for source in sources:
            self.gate.make_link(source, place)
        sight = self.gate.see_new(place)
        self.view.confirm(node, self.store.stat(sources[0].path))
        self.store.make_link(sources[0].path, place.path)
        return self._made_by_name(folder, new_name, place, sight)

    @handler
    def unlink(self, parent_inode: int, name: bytes, ctx: RequestContext) -> None:
        folder, place = self.name_in(parent_inode, name, ctx)
        self.gate.remove(place)
        self.store.remove(place.path, is_folder=False)
        self._removed(folder, name, place)

    @handler
    def rmdir(self, parent_inode: int, name: bytes, ctx: RequestContext) -> None:
        folder, place = self.name_in(parent_inode, name, ctx)
        self.gate.remove(place)
        self.store.remove(place.path, is_folder=True)
        self._removed(folder, name, place)

    @handler
    def rename(
        self,
        parent_inode_old: int,
        name_old: bytes,
        parent_inode_new: int,
        name_new: bytes,
        flags: int,
        ctx: RequestContext,
    ) -> None:
        if flags & ~(syscalls.RENAME_NOREPLACE | syscalls.RENAME_EXCHANGE):
            raise FUSEError(errno.EINVAL)
        exchange = bool(flags & syscalls.RENAME_EXCHANGE)
        old_folder, old = self.name_in(parent_inode_old, name_old, ctx)
        new_folder, new = self.name_in(parent_inode_new, name_new, ctx)
        self.gate.move(old, new, exchange)
        self.store.rename(old.path, new.path, flags)

        moved = self.view.table.unname(old_folder, name_old)
        if exchange:
            self._arrive(self.view.table.unname(new_folder, name_new), old_folder, name_old, old)
        else:
            self._removed(new_folder, name_new, new)
        self._arrive(moved, new_folder, name_new, new)
        old_folder.listing = old_folder.attributes = None

    def name_in(self, parent: int, name: bytes, caller: RequestContext) -> tuple[Folder, Place]:
        folder = self.view.folder(parent)
        place = self.view.child(folder, name)
        return folder, self.as_spelt(place, caller) if self.followed else place

    def as_caller(self, caller: RequestContext) -> contextlib.AbstractContextManager[None]:
        return _owning_as(caller) if self.gate.policy.options.allow_other else _AS_DAEMON

    # Bookkeeping, which must not wait for anything: the change has been made.

    def made(
        self, folder: Folder, name: bytes, place: Place, found: os.stat_result, sight: Sight
    ) -> tuple[Node, EntryAttributes]:
        folder.listing = folder.attributes = None
        if repositories := self.view.atlas.repositories:
            repositories.made(place.path)
        if name in folder.children:  # the host removed it, and its inode number is in use again
            self.view.table.detach(folder, name)
        node, entry = self.view.admit(folder, name, place, found, place, sight)
        node.lookups += 1
        return node, entry

    def _made_by_name(
        self, folder: Folder, name: bytes, place: Place, sight: Sight
    ) -> EntryAttributes:
        found = self.store.stat(place.path)
        if found is None:
            raise FUSEError(errno.ENOENT)
        return self.made(folder, name, place, found, sight)[1]

    def _removed(self, folder: Folder, name: bytes, place: Place) -> None:
        node = folder.children.get(name)
        if node is not None and node.opens:
            self.unlinked[node.id] = place
        self.view.table.detach(folder, name)
        folder.listing = folder.attributes = None

    def _arrive(self, node: Node | None, folder: Folder, name: bytes, place: Place) -> None:
        if node is None:
            return
        self.view.table.attach(folder, name, place, node)
        self.view.note_present(folder, name)
        folder.listing = folder.attributes = None
        if isinstance(node, Folder):
            node.place = place
            self.view.relocate(node)
        if self.gate.policy.chain or not folder.timeout:
            self.view.notifier.drop_attributes(node)


@contextlib.contextmanager
def _owning_as(caller: RequestContext) -> Iterator[None]:
    try:
        if not syscalls.own_new_files_as(caller.uid, caller.gid):
            raise FUSEError(errno.EPERM)  # only root can make a file for another user
        yield
    finally:
        syscalls.own_new_files_as(os.geteuid(), os.getegid())
