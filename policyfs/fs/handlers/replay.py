"""Answers fs/replayer.py, so that watchers inside the mount hear of the host's changes.

Its requests never reach a handler that changes something. To let a call get as far as its event, a
name may have to look as it did before the change. The kernel is told to keep nothing of that, so
every other program still gets the truth.
"""

import contextlib
import errno
import marshal
import os
import subprocess
import sys
import time
from collections import deque
from collections.abc import Mapping
from functools import partial
from stat import S_IFDIR, S_IFREG
from typing import NamedTuple

import policyfs
from policyfs.fs.disk import inotify
from policyfs.fs.handlers import lookups
from policyfs.fs.handlers.context import Context
from policyfs.fs.kernel import protocol
from policyfs.fs.kernel.dispatch import Dispatcher, Route
from policyfs.fs.kernel.protocol import BODY, Entry, EntryFields, Message, Opcode, Request
from policyfs.fs.replayer import MAX_CALL_BYTES, NEXT_CALL
from policyfs.fs.tree import attributes
from policyfs.fs.tree.host_changes import Change, Spot
from policyfs.fs.tree.nodes import Folder, Node
from policyfs.policy.decision import StatDetail
from policyfs.policy.waiting import wait_for

_CONTENT_CALLS = {inotify.MODIFY: "modify", inotify.ATTRIB: "attrib", inotify.CLOSE_WRITE: "close"}
# The kernel sends these for other programs' files too, in the name of whoever set them off.
_TRUTHFUL = (Opcode.WRITE, Opcode.RELEASE, Opcode.FORGET, Opcode.BATCH_FORGET, Opcode.INTERRUPT)
_NO_HANDLE = (1 << 64) - 1
_GHOSTS = 1 << 62  # node ids that stand for no file
_REST_SECONDS = 1
_START = "import sys; sys.path.append(sys.argv.pop(1)); import policyfs.fs.replayer as r; r.main()"


class _Call(NamedTuple):
    name: str
    is_folder: bool
    spots: tuple[Spot, ...]
    pretended: dict[tuple[int, bytes], Node | bool]  # what a name shows: a node, a ghost or nothing

    def moves(self, node: Node | None) -> bool:
        return self.name == "rename" and self.pretended[_key(self.spots[0])] is node


class Replay:
    def __init__(self, fs: Context, dispatcher: Dispatcher, mountpoint: str) -> None:
        self.mount_fd: int | None = None  # for a mount that is about to lose its mountpoint
        self._fs = fs
        self._dispatcher = dispatcher
        self._mountpoint = mountpoint
        self._process: subprocess.Popen[bytes] | None = None
        self._call: _Call | None = None
        self._due: deque[_Call] = deque()
        self._pretended: set[tuple[int, bytes]] = set()  # so far, for this call
        self._ghosts = _GHOSTS
        self._rests_until = 0.0
        fs.changes.on_queued = self._wake

    def rest(self) -> None:
        """Before an unmount, which a call under way would make fail."""
        self._rests_until = time.monotonic() + _REST_SECONDS

    def _wake(self) -> None:
        with contextlib.suppress(OSError):  # out of processes or descriptors, until the next event
            if self._process is None or self._process.poll() is not None:
                self._dispatcher.own_pid = -1
                self._process = self._start()
                self._dispatcher.own_pid = self._process.pid
            assert self._process.stdin
            self._process.stdin.write(b"!")

    def _start(self) -> "subprocess.Popen[bytes]":
        packages = os.path.dirname(os.path.dirname(policyfs.__file__))
        held = () if self.mount_fd is None else (self.mount_fd,)
        top = f"/proc/self/fd/{held[0]}" if held else self._mountpoint
        process = subprocess.Popen(
            [sys.executable, "-ISXutf8", "-c", _START, packages, top],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=held,
        )
        assert process.stdin
        os.set_blocking(process.stdin.fileno(), False)
        return process

    def routes(self, usual: Mapping[int, Route]) -> dict[int, Route]:
        own: dict[int, Route] = dict.fromkeys(Opcode, self._refuse)
        own |= {opcode: usual[opcode] for opcode in _TRUTHFUL}
        own |= dict.fromkeys((Opcode.UNLINK, Opcode.RMDIR, Opcode.RENAME), self._as_if_done)
        own |= dict.fromkeys((Opcode.MKNOD, Opcode.MKDIR), self._as_if_made)
        return own | {
            Opcode.GETXATTR: partial(self._getxattr, usual[Opcode.GETXATTR]),
            Opcode.LOOKUP: self._lookup,
            Opcode.GETATTR: self._getattr,
            Opcode.SETATTR: self._as_if_touched,
            Opcode.OPEN: self._as_if_opened,
            Opcode.FLUSH: lambda *_: b"",
        }

    def _getxattr(self, usual: Route, request: Request, message: Message) -> bytes | None:
        """An ACL must be the true one: the kernel keeps it, and judges other users by it."""
        if bytes(message[BODY + 8 : -1]) == NEXT_CALL:
            return self._next_call()
        if request.node in self._fs.nodes:
            return usual(request, message)
        raise OSError(errno.ENODATA, "no such attribute")

    # Choosing the calls

    def _next_call(self) -> bytes:
        """An empty answer says to ask again, so that other requests get their turn."""
        queue, unmade, self._call = self._fs.changes.queue, self._call, None
        if unmade and unmade.name == "rename":
            # The kernel refuses it if a program has reached the folder in its new parent.
            old, new = unmade.spots
            for event, spot in ((inotify.CREATE, new), (inotify.DELETE, old)):
                queue[key := object()] = Change(event, unmade.is_folder, spot)
                queue.move_to_end(key, last=False)
        self._pretended.clear()
        self._fs.changes.touch(None)
        if time.monotonic() < self._rests_until:
            queue.clear()
        if not self._due and not queue:
            raise OSError(errno.ENODATA, "nothing is due")
        if not self._due:
            with contextlib.suppress(OSError):  # a name that cannot be judged is not announced
                self._due += self._calls_for(next(iter(queue.values())))
            queue.popitem(last=False)
        if not self._due:
            return b""
        # The kernel must ask us about these names, whatever it remembers of them.
        if names := [key for key, shown in self._due[0].pretended.items() if shown]:
            drop = self._fs.device.invalidate_entry
            wait_for(("names", *names), lambda: [drop(*key) for key in names])
        self._call = call = self._due.popleft()
        parts = [part for spot in call.spots for part in (_path(spot.folder), spot.name)]
        answer = marshal.dumps((call.name, *parts))
        return answer if len(answer) <= MAX_CALL_BYTES else b""

    def _calls_for(self, change: Change) -> list[_Call]:
        event, is_folder, spot, target = change
        detail = self._announce(spot)
        if event in _CONTENT_CALLS:
            is_shown = detail is StatDetail.FULL
            return [_Call(_CONTENT_CALLS[event], is_folder, (spot,), {})] if is_shown else []
        if event in (inotify.CREATE, inotify.MOVED_TO):
            return self._arrival(spot, is_folder) if detail else []
        if target is None or not self._announce(target):
            return self._departure(spot, is_folder) if detail else []
        if not detail or self._is_in_use(spot):
            return self._arrival(target, is_folder)
        moved = target.folder.children.get(target.name) if is_folder else None
        moved = moved if moved is spot.former else None  # `Moves` has kept its node
        if moved is None and self._is_in_use(target):
            return [*self._departure(spot, is_folder), *self._arrival(target, is_folder)]
        replaced = self._departed(target, is_folder)
        pretended = {
            _key(spot): moved or self._departed(spot, is_folder) or True,
            _key(target): replaced or False,
        }
        calls = [_Call("rename", is_folder, (spot, target), pretended)]
        if target.former and not replaced and not is_folder:  # the node has become the new file
            calls.append(_Call("modify", is_folder, (target,), {}))
        return calls

    def _arrival(self, spot: Spot, is_folder: bool) -> list[_Call]:
        if self._is_in_use(spot):
            return [_Call("attrib", is_folder, (spot,), {})]
        gone = self._departure(spot, is_folder) if self._departed(spot, is_folder) else []
        name = "mkdir" if is_folder else "create"
        return [*gone, _Call(name, is_folder, (spot,), {_key(spot): False})]

    def _departure(self, spot: Spot, is_folder: bool) -> list[_Call]:
        if self._is_in_use(spot):  # by a new file
            return [_Call("attrib", is_folder, (spot,), {})]
        pretended = {_key(spot): self._departed(spot, is_folder) or True}
        return [_Call("rmdir" if is_folder else "unlink", is_folder, (spot,), pretended)]

    def _announce(self, spot: Spot) -> StatDetail | None:
        fs, folder = self._fs, spot.folder
        if not folder.names and folder is not fs.tree.root:
            return None
        return fs.gate.announce(folder.place, os.fsdecode(spot.name), spot.former is not None)

    def _is_in_use(self, spot: Spot) -> bool:
        return _is_busy(spot.folder.children.get(spot.name))

    def _departed(self, spot: Spot, is_folder: bool) -> Node | None:
        """The node that had the name, on which a watch of the file itself would be."""
        node = spot.former
        if node is None or node.names or self._fs.nodes.get(node.id) is not node:
            return None
        return node if isinstance(node, Folder) == is_folder else None

    # Answering them

    def _lookup(self, request: Request, message: Message) -> bytes:
        name = bytes(message[BODY:-1])
        shown = self._call.pretended.get((request.node, name)) if self._call else None
        known = self._fs.tree.folder(request.node).children.get(name)
        if shown is not None and self._call and _is_busy(known) and not self._call.moves(known):
            spots, self._call = self._call.spots, None  # it has come into use meanwhile
            self._due += [_Call("attrib", False, (spot,), {}) for spot in spots]
        if shown is None or self._call is None:
            entry = lookups.lookup(self._fs, request, name)
            # The host may be halfway through a save. Nobody else must be told "absent" for that.
            return entry if EntryFields.of(entry).node else attributes.absent(0)
        self._pretended.add((request.node, name))
        if shown is False:
            return attributes.absent(0)
        if shown is True or self._fs.nodes.get(shown.id) is not shown:
            return self._ghost()
        shown.lookups += 1
        size = shown.opens[0].stat().st_size if shown.opens else 0
        return _bare(shown.id, shown.kind, size)

    def _ghost(self) -> Entry:
        self._ghosts += 1
        while self._ghosts in self._fs.nodes:
            self._ghosts += 1
        return _bare(self._ghosts, S_IFDIR if self._call and self._call.is_folder else S_IFREG, 0)

    def _getattr(self, request: Request, _: Message) -> bytes:
        """With --allow-other the kernel checks the modes of what it is shown."""
        node = self._fs.nodes.get(request.node)
        if node is None or not (node.names or node.opens or node is self._fs.tree.root):
            is_folder = self._call and self._call.is_folder
            kind = node.kind if node else S_IFDIR if is_folder else S_IFREG
            return protocol.attributes_reply(_bare(request.node, kind, 0))
        return protocol.attributes_reply(lookups.getattr_(self._fs, request.node))

    def _require_pretence(self) -> None:
        """The kernel is about to apply the call to what it has looked up, which must be ours."""
        if not self._call or not all(
            key in self._pretended or shown is False for key, shown in self._call.pretended.items()
        ):
            raise OSError(errno.EBUSY, "the name is in use")

    def _as_if_made(self, _: Request, __: Message) -> bytes:
        self._require_pretence()
        return self._ghost()

    def _as_if_done(self, _: Request, __: Message) -> bytes:
        self._require_pretence()
        self._call = None
        return b""

    def _as_if_touched(self, request: Request, _: Message) -> bytes:
        node = self._fs.nodes[request.node]
        self._fs.changes.touch(node)  # before its size is read: a thread may be granting a lock
        stamp, entry = node.stamp, lookups.getattr_(self._fs, request.node)
        if node.stamp != stamp:  # from this reply the kernel would not drop the old content
            self._fs.notifier.drop_attributes(node)
            raise OSError(errno.EAGAIN, "it has changed again, which has an event of its own")
        return protocol.attributes_reply(EntryFields.of(entry).uncached())

    def _as_if_opened(self, _: Request, __: Message) -> bytes:
        return protocol.OPENED.pack(_NO_HANDLE, protocol.KEEP_CACHE | protocol.NO_FLUSH)

    def _refuse(self, _: Request, __: Message) -> bytes:
        raise OSError(errno.EPERM, "not a call of the replayer's")


def _is_busy(node: Node | None) -> bool:
    """Pretending would take the name from a working folder or an open file."""
    return node is not None and (bool(node.opens) or isinstance(node, Folder))


def _key(spot: Spot) -> tuple[int, bytes]:
    return spot.folder.id, spot.name


def _path(folder: Folder) -> bytes:
    return b"/".join(folder.names_from_top()) or b"."


def _bare(node_id: int, kind: int, size: int) -> Entry:
    owner = {"uid": os.geteuid(), "gid": os.getegid()}
    return EntryFields(node_id, inode=node_id, size=size, mode=kind | 0o700, **owner).packed()
