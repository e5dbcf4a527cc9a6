"""Finding names and reading attributes."""

import contextlib
import copy
import errno
import os
import time
from collections.abc import Sequence
from stat import S_IFDIR, S_IFMT, S_ISREG

from pyfuse3 import EntryAttributes, FUSEError, RequestContext, StatvfsData

from policyfs.fs.handlers.base import Handlers, handler
from policyfs.fs.tree.attributes import NEVER_CACHED, WATCHED
from policyfs.fs.tree.nodes import Folder, Node
from policyfs.linux.paths import through
from policyfs.policy.classifier import Place
from policyfs.policy.decision import Denied, StatDetail
from policyfs.policy.levels import HIDDEN, PROTECTED
from policyfs.policy.rules.builtin import GIT_FOLDER

_MAX_FOLLOWERS = 1024
_STATFS_FIELDS = "bsize frsize blocks bfree bavail files ffree favail namemax"


class Lookups(Handlers):
    @handler
    def lookup(self, parent_inode: int, name: bytes, ctx: RequestContext) -> EntryAttributes:
        view = self.view
        folder = view.folder(parent_inode)
        place = view.child(folder, name)
        if place.rule is GIT_FOLDER and not place.state.barrier and not view.stat(folder, place):
            return self._absent(folder, name, 0)  # tools probe for .git in every folder: no attempt
        self.gate.reach(place)
        found = view.stat(folder, place)
        if self.retries.by_thread and (retry := self.retries.by_thread.get(ctx.pid)):
            retry.node = None
            if place.path in retry.paths:
                if (
                    found
                    and S_ISREG(found.st_mode)
                    and (entry := self._hold(folder, name, place, ctx))
                ):
                    return entry
                self.retries.finish(ctx.pid)
                found = view.stat(folder, place)
        if found is None:
            if folder is not view.top:
                self.gate.stat_absent(place)
            return self._absent(folder, name, folder.timeout)
        node, entry = view.enter(folder, name, place, found)
        node.lookups += 1
        return entry

    def _hold(
        self, folder: Folder, name: bytes, place: Place, caller: RequestContext
    ) -> EntryAttributes | None:
        with contextlib.suppress(FileNotFoundError), self.store.pinned(place.path) as fd:
            node, entry = self.view.enter(folder, name, place, os.fstat(fd))
            self.retries.hold(caller.pid, place, fd)
            node.lookups += 1
            return entry
        return None

    def _absent(self, folder: Folder, name: bytes, timeout: float) -> EntryAttributes:
        if name in folder.children:
            self.view.table.detach(folder, name)
        if folder.place.folds or name.endswith(NEVER_CACHED):
            timeout = 0
        if timeout == WATCHED and name not in folder.missing:
            folder.missing.add(name)
            self.view.missing_names += 1
        entry = EntryAttributes()
        entry.entry_timeout = timeout
        return entry

    async def forget(self, inode_list: Sequence[tuple[int, int]]) -> None:
        for node_id, count in inode_list:
            if node := self.nodes.get(node_id):
                self.view.table.forget(node, count)

    @handler
    def getattr(self, inode: int, ctx: RequestContext) -> EntryAttributes:
        node = self.nodes[inode]
        try:
            return node.attributes or self.attributes_of(node)
        except FUSEError as error:
            if error.errno != errno.ESTALE or node.last is None:
                raise
        # It has gone, but is held in a way that sends us no open: a FIFO, a working folder.
        gone = copy.copy(node.last)
        gone.st_nlink, gone.attr_timeout = 0, 0
        return gone

    def attributes_of(self, node: Node) -> EntryAttributes:
        view = self.view
        if node is view.top:
            return view.attributes.describe_top()
        if node.opens and not node.names:
            places = [self.unlinked.get(node.id, view.root.place)]
        else:
            places = view.places(node)
        at_name = os.fstat(node.opens[0]) if node.opens else self.store.stat(places[0].path)
        if node.key is None and node.names and at_name and S_IFMT(at_name.st_mode) == node.kind:
            self.gate.stat(self.gate.effective(places[0], at_name), at_name)
            return view.attributes.describe_known(node, places[0], at_name, StatDetail.TYPE_ONLY)
        found = at_name if at_name and node.opens else view.confirm(node, at_name)
        places = [self.gate.effective(place, found) for place in places]
        strictest = max(places, key=lambda place: place.level)
        return view.attributes.describe_known(
            node, strictest, found, self.detail_of(node, places, found)
        )

    def detail_of(self, node: Node, places: list[Place], found: os.stat_result) -> StatDetail:
        try:
            details = [self.gate.stat(place, found) for place in places]
        except Denied as denied:
            if node.opens and denied.decision.cause == "chain":
                return StatDetail.NO_TIMES  # the kernel needs the size to serve an open handle
            raise
        return details[0] if len(details) == 1 else max(details, key=list(StatDetail).index)

    @handler
    def readlink(self, inode: int, ctx: RequestContext) -> bytes:
        node = self.nodes[inode]
        places = self.view.places(node)
        self.gate.reach(places[0])
        if len(places) > 1:
            self.view.confirm(node, self.store.stat(places[0].path))
        text = self.store.link_text(places[0].path)
        if text is None:
            self.view.drop(*node.names[0][:2])
            raise FUSEError(errno.ESTALE)
        routes = [self.gate.read_link(self.gate.existing(place)[0], text) for place in places]
        link, end = places[0], routes[0].end
        if link.level > end.level or self.gate.has_rules_below(link, end):
            if len(self.followed) > _MAX_FOLLOWERS:
                self.followed.clear()
            self.followed[ctx.pid] = (link, end.path, time.monotonic())
        pairs = zip(node.names, routes, strict=True)
        shown, *others = {
            self.view.attributes.link_text(name.folder, text, route) for name, route in pairs
        }
        if others:  # one link in two folders: the text for one could leave the mount from the other
            raise FUSEError(errno.EACCES)
        return shown

    @handler
    def access(self, inode: int, mode: int, ctx: RequestContext) -> bool:
        """A question, not an attempt, so a refusal is not recorded."""
        node = self.nodes[inode]
        if node is self.view.top:
            return not mode & os.W_OK
        if node.key is None and node.names:
            return mode == os.F_OK
        folder = node.kind == S_IFDIR
        try:
            pinned = self.pin(node, lambda place: self._check_access(place, mode, folder), ctx)[0]
        except Denied as denied:
            raise FUSEError(denied.decision.errno) from None
        self.allowed.clear()
        with pinned as fd:
            return os.access(through(fd), mode)

    def _check_access(self, place: Place, mode: int, folder: bool) -> None:
        if place.level is HIDDEN or (mode and place.level is PROTECTED):
            self.gate.inspect(place)
        if mode & os.R_OK:
            self.gate.list(place) if folder else self.gate.open(place, os.O_RDONLY)
        if mode & os.W_OK:
            self.gate.could_write(place, folder)

    @handler
    def statfs(self, ctx: RequestContext) -> StatvfsData:
        real, answer = self.store.statfs(), StatvfsData()
        for field in _STATFS_FIELDS.split():
            setattr(answer, f"f_{field}", getattr(real, f"f_{field}"))
        return answer
