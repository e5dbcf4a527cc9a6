"""Making, removing and moving names."""

import errno
import os

from pyfuse3 import EntryAttributes, FUSEError, RequestContext

from policyfs.fs.handlers.base import Handlers, handler
from policyfs.fs.tree.nodes import Folder, Node
from policyfs.linux import syscalls
from policyfs.policy.classifier import Place
from policyfs.policy.decision import StatDetail


class Names(Handlers):
    @handler
    def mkdir(
        self, parent_inode: int, name: bytes, mode: int, ctx: RequestContext
    ) -> EntryAttributes:
        folder, place = self.name_in(parent_inode, name, ctx)
        self.gate.make_folder(place)
        detail = self.gate.stat_new(place)
        with self.as_caller(ctx):
            self.store.make_folder(place.path, mode & 0o7777)
        return self._made_by_name(folder, name, place, detail)

    @handler
    def mknod(
        self, parent_inode: int, name: bytes, mode: int, rdev: int, ctx: RequestContext
    ) -> EntryAttributes:
        folder, place = self.name_in(parent_inode, name, ctx)
        self.gate.create(place)
        detail = self.gate.stat_new(place)
        with self.as_caller(ctx):
            self.store.make_node(place.path, mode, rdev)
        return self._made_by_name(folder, name, place, detail)

    @handler
    def symlink(
        self, parent_inode: int, name: bytes, target: bytes, ctx: RequestContext
    ) -> EntryAttributes:
        folder, place = self.name_in(parent_inode, name, ctx)
        self.gate.make_symlink(place, os.fsdecode(target))
        detail = self.gate.stat_new(place)
        with self.as_caller(ctx):
            self.store.make_symlink(place.path, os.fsdecode(target))
        return self._made_by_name(folder, name, place, detail)

    @handler
    def link(
        self, inode: int, new_parent_inode: int, new_name: bytes, ctx: RequestContext
    ) -> EntryAttributes:
        node = self.nodes[inode]
        sources = [self.as_spelt(each, ctx, again=True) for each in self.view.places(node)]
        folder, place = self.name_in(new_parent_inode, new_name, ctx)
        for source in sources:
            self.gate.make_link(source, place)
        detail = self.gate.stat_new(place)
        self.view.confirm(node, self.store.stat(sources[0].path))
        self.store.make_link(sources[0].path, place.path)
        return self._made_by_name(folder, new_name, place, detail)

    @handler
    def unlink(self, parent_inode: int, name: bytes, ctx: RequestContext) -> None:
        folder, place = self.name_in(parent_inode, name, ctx)
        self.gate.remove(place)
        self._leaving(place)
        self.store.remove(place.path, is_folder=False)
        self._removed(folder, name, place)

    @handler
    def rmdir(self, parent_inode: int, name: bytes, ctx: RequestContext) -> None:
        folder, place = self.name_in(parent_inode, name, ctx)
        self.gate.remove(place)
        self._leaving(place)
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
        old_folder, old = self.name_in(parent_inode_old, name_old, ctx, again=True)
        new_folder, new = self.name_in(parent_inode_new, name_new, ctx)
        self.gate.move(old, new, exchange)
        if not exchange:
            self._leaving(new)
        self.store.rename(old.path, new.path, flags)

        moved = self.view.table.unname(old_folder, name_old)
        if exchange:
            self._arrive(self.view.table.unname(new_folder, name_new), old_folder, name_old, old)
        else:
            self._removed(new_folder, name_new, new)
        self._arrive(moved, new_folder, name_new, new)
        old_folder.listing = old_folder.attributes = None

    def name_in(
        self, parent: int, name: bytes, caller: RequestContext, again: bool = False
    ) -> tuple[Folder, Place]:
        folder = self.view.folder(parent)
        place = self.view.child(folder, name)
        return folder, self.as_spelt(place, caller, again) if self.followed else place

    def as_caller(self, caller: RequestContext) -> "_AsCaller":
        return _AsCaller(caller, self.gate.policy.options.allow_other)

    # Bookkeeping, which must not wait for anything: the change has been made.

    def made(
        self, folder: Folder, name: bytes, place: Place, found: os.stat_result, detail: StatDetail
    ) -> tuple[Node, EntryAttributes]:
        folder.listing = folder.attributes = None
        if repositories := self.view.classifier.repositories:
            repositories.made(place.path)
        if name in folder.children:  # the host removed it, and its inode number is in use again
            self.view.table.detach(folder, name)
        node, entry = self.view.admit(folder, name, place, found, place, detail)
        node.lookups += 1
        return node, entry

    def _made_by_name(
        self, folder: Folder, name: bytes, place: Place, detail: StatDetail
    ) -> EntryAttributes:
        found = self.store.stat(place.path)
        if found is None:
            raise FUSEError(errno.ENOENT)
        return self.made(folder, name, place, found, detail)[1]

    def _leaving(self, place: Place) -> None:
        if repositories := self.view.classifier.repositories:
            repositories.leaving(place.path)

    def _removed(self, folder: Folder, name: bytes, place: Place) -> None:
        node = folder.children.get(name)
        if node is not None and node.opens:
            self.unlinked[node.id] = place
        self.view.table.detach(folder, name)
        folder.listing = folder.attributes = None

    def _arrive(self, node: Node | None, folder: Folder, name: bytes, place: Place) -> None:
        if repositories := self.view.classifier.repositories:
            repositories.arrived(place.path)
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


class _AsCaller:
    """New files get the caller's umask and, if other users may enter, belong to the caller."""

    __slots__ = ("_caller", "_other_users")

    def __init__(self, caller: RequestContext, other_users: bool) -> None:
        self._caller = caller
        self._other_users = other_users

    def __enter__(self) -> None:
        if self._other_users and not syscalls.own_new_files_as(self._caller.uid, self._caller.gid):
            self.__exit__()
            raise FUSEError(errno.EPERM)  # only root can make a file for another user
        os.umask(self._caller.umask)

    def __exit__(self, *_: object) -> None:
        os.umask(0o077)
        if self._other_users:
            syscalls.own_new_files_as(os.geteuid(), os.getegid())
