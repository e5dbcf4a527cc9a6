"""Changing attributes, and extended attributes."""

import errno
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from pyfuse3 import EntryAttributes, FUSEError, RequestContext, SetattrFields

from policyfs.audit import AuditLog
from policyfs.fs.handlers.base import handler
from policyfs.fs.handlers.lookups import Lookups
from policyfs.fs.questions import PREFIX, Questions
from policyfs.fs.store import through
from policyfs.fs.view import View
from policyfs.policy.levels import PROTECTED

# Asked by the kernel or by `ls` about every file. They say no more than the mode does.
_PERMISSION_LABELS = (b"system.posix_acl_access", b"system.posix_acl_default", b"security.selinux")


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
        with self._to_change(inode, ctx) as (path, found):
            node.attributes = None
            if fields.update_size:
                node.cached = 0
                os.truncate(path if fh is None else fh, attr.st_size)
            if fields.update_uid or fields.update_gid:
                uid = attr.st_uid if fields.update_uid else -1
                os.chown(path, uid, attr.st_gid if fields.update_gid else -1)
            if fields.update_mode:
                os.chmod(path, attr.st_mode & 0o7777)
            if to_now:
                os.utime(path)
            elif fields.update_atime or fields.update_mtime:
                accessed = (attr if fields.update_atime else found).st_atime_ns
                modified = (attr if fields.update_mtime else os.stat(path)).st_mtime_ns
                os.utime(path, ns=(accessed, modified))
        return self.attributes_of(node)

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
        if name in _PERMISSION_LABELS or node is self.view.top:
            if node is self.view.top or (node.key is None and node.names):
                raise FUSEError(errno.ENODATA)
            pinned, _, places = self.pin(node)
            with pinned as fd:
                if any(place.level >= PROTECTED for place in places):
                    raise FUSEError(errno.ENODATA)
                return os.getxattr(through(fd), name)
        with self._to_inspect(inode) as path:
            return os.getxattr(path, name)

    @handler
    def listxattr(self, inode: int, ctx: RequestContext) -> list[bytes]:
        if self.nodes[inode] is self.view.top:
            return []
        with self._to_inspect(inode) as path:
            return [
                os.fsencode(name) for name in os.listxattr(path) if name != "security.capability"
            ]

    @handler
    def setxattr(self, inode: int, name: bytes, value: bytes, ctx: RequestContext) -> None:
        if name.startswith(PREFIX):
            return self._questions.hold(name, value, ctx)
        with self._to_change(inode, ctx) as (path, _):
            os.setxattr(path, name, value)
        return self.view.notifier.drop_attributes(self.nodes[inode])  # an ACL changes the mode

    @handler
    def removexattr(self, inode: int, name: bytes, ctx: RequestContext) -> None:
        with self._to_change(inode, ctx) as (path, _):
            os.removexattr(path, name)
        self.nodes[inode].attributes = None

    @contextmanager
    def _to_inspect(self, inode: int) -> Iterator[str]:
        node = self.nodes[inode]
        if node.key is None and node.names:
            self.gate.inspect(self.gate.existing(node.names[0].place)[0])
        pinned, _, places = self.pin(node)
        with pinned as fd:
            for place in places:
                self.gate.inspect(place)
            yield through(fd)

    @contextmanager
    def _to_change(
        self, inode: int, caller: RequestContext
    ) -> Iterator[tuple[str, os.stat_result]]:
        node = self.nodes[inode]
        if node is self.view.top or (node.key is None and node.names):
            place = self.view.places(node)[0]
            self.gate.change(place if node is self.view.top else self.gate.existing(place)[0])
        pinned, found, places = self.pin(node)
        with pinned as fd:
            for place in places:
                self.gate.change(self.as_spelt(place, caller) if self.followed else place)
            yield through(fd), found
