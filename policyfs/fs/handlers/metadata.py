"""Changing attributes, and extended attributes."""

import errno
import os
import time

from pyfuse3 import EntryAttributes, FUSEError, RequestContext, SetattrFields

from policyfs.audit import AuditLog
from policyfs.fs.handlers.base import Pinned, handler
from policyfs.fs.handlers.lookups import Lookups
from policyfs.fs.questions import PREFIX, Questions
from policyfs.fs.tree.nodes import Node
from policyfs.fs.tree.view import View
from policyfs.linux.paths import through
from policyfs.policy.classifier import Place
from policyfs.policy.levels import PROTECTED

# Asked by the kernel or by `ls` about every file. They say no more than the mode does.
_PERMISSION_LABELS = (b"system.posix_acl_access", b"system.posix_acl_default", b"security.selinux")


def _has_real_mode(place: Place) -> None:
    if place.level >= PROTECTED:
        raise FUSEError(errno.ENODATA)


class Metadata(Lookups):
    def __init__(self, view: View, audit: AuditLog) -> None:
        super().__init__(view, audit)
        self._questions = Questions(view, self.watcher, audit)

    @handler
    def setattr(
        self,
        inode: int,
        attr: EntryAttributes,
        fields: SetattrFields,
        fh: int | None,
        ctx: RequestContext,
    ) -> EntryAttributes:
        node = self.nodes[inode]
        to_now = fields.update_atime and fields.update_mtime and self._is_now(attr)
        lost_name = node.opens and not node.names and node.id not in self.unlinked
        if lost_name and fh is None and not self.view.notifier.idle:
            raise FUSEError(errno.ESTALE)  # reached by a name that the kernel is about to drop
        pinned, found, places = self._pin_to_change(node, ctx)
        with pinned as fd:
            detail = self.detail_of(node, places, found)
            file = node.opens[0] if node.opens else through(fd)
            node.attributes = None
            if fields.update_size:
                node.cached = 0
                os.truncate(through(fd) if fh is None else fh, attr.st_size)
            if fields.update_uid or fields.update_gid:
                uid = attr.st_uid if fields.update_uid else -1
                os.chown(file, uid, attr.st_gid if fields.update_gid else -1)
            if fields.update_mode:
                os.chmod(file, attr.st_mode & 0o7777)
            if to_now:
                os.utime(file)
            elif fields.update_atime or fields.update_mtime:
                accessed = (attr if fields.update_atime else found).st_atime_ns
                modified = (attr if fields.update_mtime else os.fstat(fd)).st_mtime_ns
                os.utime(file, ns=(accessed, modified))
            return self.view.attributes.describe_known(node, places[0], os.fstat(fd), detail)

    def _is_now(self, attr: EntryAttributes) -> bool:
        """pyfuse3 turns "now" into a time, which only a file's owner may set. It is one that lies
        after the request arrived."""
        since_arrival = time.monotonic_ns() - self.dispatcher.polled_at
        age = time.time_ns() - attr.st_mtime_ns
        return attr.st_atime_ns == attr.st_mtime_ns and 0 <= age <= since_arrival

    async def getxattr(self, inode: int, name: bytes, ctx: RequestContext) -> bytes:
        if name == b"security.capability":  # asked before each write; the mount is nosuid
            raise FUSEError(errno.ENODATA)
        return await self._getxattr(inode, name, ctx)

    @handler
    def _getxattr(self, inode: int, name: bytes, ctx: RequestContext) -> bytes:
        node = self.nodes[inode]
        if name.startswith(PREFIX):
            return self._questions.answer(node, name, ctx)
        if node is self.view.top:
            raise FUSEError(errno.ENODATA)
        if name in _PERMISSION_LABELS:
            with self.pin(node, _has_real_mode, ctx)[0] as fd:
                return os.getxattr(through(fd), name)
        with self.pin(node, self.gate.inspect, ctx)[0] as fd:
            return os.getxattr(through(fd), name)

    @handler
    def listxattr(self, inode: int, ctx: RequestContext) -> list[bytes]:
        if self.nodes[inode] is self.view.top:
            return []
        with self.pin(self.nodes[inode], self.gate.inspect, ctx)[0] as fd:
            names = os.listxattr(through(fd))
        return [os.fsencode(name) for name in names if name != "security.capability"]

    @handler
    def setxattr(self, inode: int, name: bytes, value: bytes, ctx: RequestContext) -> None:
        if name.startswith(PREFIX):
            return self._questions.hold(name, value, ctx)
        with self._pin_to_change(self.nodes[inode], ctx)[0] as fd:
            os.setxattr(through(fd), name, value)
        return self.view.notifier.drop_attributes(self.nodes[inode])  # an ACL changes the mode

    @handler
    def removexattr(self, inode: int, name: bytes, ctx: RequestContext) -> None:
        with self._pin_to_change(self.nodes[inode], ctx)[0] as fd:
            os.removexattr(through(fd), name)
        self.nodes[inode].attributes = None

    def _pin_to_change(self, node: Node, caller: RequestContext) -> Pinned:
        if node is self.view.top:
            self.gate.change(self.view.root.place)
        return self.pin(node, self.gate.change, caller)
