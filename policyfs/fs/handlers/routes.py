"""Which requests go straight from the wire to their handlers, and how their bodies are read.

These are the ones that pyfuse3 has no handler or no flags for, and all on names and contents.
The others go through pyfuse3 (operations.py).
"""

import errno
from collections.abc import Callable
from functools import partial
from struct import Struct

from policyfs.fs.handlers import contents, listings, locks, lookups, metadata, names, opening
from policyfs.fs.handlers.context import Context
from policyfs.fs.kernel import protocol
from policyfs.fs.kernel.dispatch import Route
from policyfs.fs.kernel.protocol import BODY, AttributeChange, Message, Opcode, Request
from policyfs.fs.tree.tree import stale
from policyfs.linux.file_locks import Lock


def _body(layout: str) -> Callable[[Message], tuple[int, ...]]:
    return Struct(f"{BODY}x{layout}").unpack_from


_NUMBER = Struct("Q")
_number, _flags, _handle_and_owner = _body("Q"), _body("I"), _body("Q8xQ")
_create_in, _read_in, _write_in = _body("III"), _body("QQI12xI"), _body("QQ4xI8xI")
_lock_in, _seek_in = _body("QQQQIII"), _body("QQI")
_mkdir_in, _mknod_in, _rename_in = _body("II"), _body("III"), _body("QI")
_allocate_in, _copy_in = _body("QQQI"), _body("QQ8xQQQ")
_CREATED_NAME, _WRITTEN_DATA, _FORGOTTEN = BODY + 16, BODY + 40, BODY + 8

# The kernel repeats these after ESTALE, since they came by a path.
_BY_PATH = (
    *(Opcode.OPEN, Opcode.OPENDIR, Opcode.READLINK, Opcode.SETATTR, Opcode.CREATE),
    *(Opcode.MKDIR, Opcode.MKNOD, Opcode.SYMLINK, Opcode.UNLINK, Opcode.RMDIR),
)
_BY_TWO_PATHS = (Opcode.RENAME, Opcode.RENAME2, Opcode.LINK)


def direct_routes(fs: Context) -> dict[int, Route]:
    def lookup(request: Request, message: Message) -> bytes:
        return lookups.lookup(fs, request, bytes(message[BODY:-1]))

    def forget(request: Request, message: Message) -> None:
        lookups.forget(fs, request.node, *_number(message))

    def forget_many(_: Request, message: Message) -> None:
        for node, count in Struct("QQ").iter_unpack(message[_FORGOTTEN:]):
            lookups.forget(fs, node, count)

    def getattr_(request: Request, _: Message) -> bytes:
        return protocol.attributes_reply(lookups.getattr_(fs, request.node))

    def setattr_(request: Request, message: Message) -> bytes:
        change = AttributeChange._make(protocol.SETATTR_IN.unpack_from(message, BODY))
        return protocol.attributes_reply(metadata.setattr_(fs, request.node, change))

    def readlink(request: Request, _: Message) -> bytes:
        return lookups.readlink(fs, request.node)

    def access(request: Request, message: Message) -> bytes:
        if not lookups.access(fs, request.node, *_flags(message)):
            raise OSError(errno.EACCES, "not accessible")
        return b""

    def mkdir(request: Request, message: Message) -> bytes:
        return names.mkdir(fs, request, bytes(message[BODY + 8 : -1]), *_mkdir_in(message))

    def mknod(request: Request, message: Message) -> bytes:
        return names.mknod(fs, request, bytes(message[BODY + 16 : -1]), *_mknod_in(message))

    def symlink(request: Request, message: Message) -> bytes:
        return names.symlink(fs, request, *bytes(message[BODY:-1]).split(b"\0"))

    def link(request: Request, message: Message) -> bytes:
        return names.link(fs, _number(message)[0], request.node, bytes(message[BODY + 8 : -1]))

    def unlink(request: Request, message: Message, is_folder: bool = False) -> bytes:
        names.remove(fs, request.node, bytes(message[BODY:-1]), is_folder)
        return b""

    def rename(request: Request, message: Message) -> bytes:
        has_flags = request.opcode == Opcode.RENAME2
        new_parent, flags = _rename_in(message) if has_flags else (*_number(message), 0)
        old, new = bytes(message[BODY + 8 + 8 * has_flags : -1]).split(b"\0")
        names.rename(fs, request.node, old, new_parent, new, flags)
        return b""

    def open_(request: Request, message: Message) -> bytes:
        return opening.open_(fs, request, _flags(message)[0])

    def create(request: Request, message: Message) -> bytes:
        return opening.create(fs, request, bytes(message[_CREATED_NAME:-1]), *_create_in(message))

    def create_unnamed(request: Request, message: Message) -> bytes:
        return opening.create_unnamed(fs, request, *_create_in(message))

    def release(_: Request, message: Message) -> bytes:
        opening.release(fs, _number(message)[0])
        return b""

    def read(_: Request, message: Message) -> bytes:
        return contents.read(fs, *_read_in(message))

    def write(_: Request, message: Message) -> bytes:
        handle, offset, origin, flags = _write_in(message)
        return contents.write(fs, handle, offset, message[_WRITTEN_DATA:], origin, flags)

    def seek(_: Request, message: Message) -> bytes:
        return _NUMBER.pack(contents.seek(fs, *_seek_in(message)))

    def allocate(_: Request, message: Message) -> bytes:
        contents.allocate(fs, *_allocate_in(message))
        return b""

    def copy_range(_: Request, message: Message) -> bytes:
        return protocol.WRITTEN.pack(contents.copy_range(fs, *_copy_in(message)))

    def flush(_: Request, message: Message) -> bytes:
        locks.flush(fs, *_handle_and_owner(message))
        return b""

    def get_lock(_: Request, message: Message) -> bytes:
        handle, owner, *lock, _flags = _lock_in(message)
        return locks.get_lock(fs, handle, owner, Lock(*lock))

    def set_lock(_: Request, message: Message, waits: bool = False) -> bytes:
        handle, owner, *lock, flags = _lock_in(message)
        locks.set_lock(fs, handle, None if flags & protocol.IS_FLOCK else owner, Lock(*lock), waits)
        return b""

    def opendir(request: Request, _: Message) -> bytes:
        return listings.opendir(fs, request.node)

    def readdir(request: Request, message: Message) -> bytes:
        return listings.readdir(fs, request.node, *_read_in(message)[1:3])

    return {
        Opcode.LOOKUP: lookup,
        Opcode.FORGET: forget,
        Opcode.BATCH_FORGET: forget_many,
        Opcode.GETATTR: getattr_,
        Opcode.SETATTR: setattr_,
        Opcode.READLINK: readlink,
        Opcode.ACCESS: access,
        Opcode.MKDIR: mkdir,
        Opcode.MKNOD: mknod,
        Opcode.SYMLINK: symlink,
        Opcode.LINK: link,
        Opcode.UNLINK: unlink,
        Opcode.RMDIR: partial(unlink, is_folder=True),
        Opcode.RENAME: rename,
        Opcode.RENAME2: rename,
        Opcode.OPEN: open_,
        Opcode.CREATE: create,
        Opcode.TMPFILE: create_unnamed,
        Opcode.RELEASE: release,
        Opcode.READ: read,
        Opcode.WRITE: write,
        Opcode.LSEEK: seek,
        Opcode.FALLOCATE: allocate,
        Opcode.COPY_FILE_RANGE: copy_range,
        Opcode.FLUSH: flush,
        Opcode.GETLK: get_lock,
        Opcode.SETLK: set_lock,
        Opcode.SETLKW: partial(set_lock, waits=True),
        Opcode.OPENDIR: opendir,
        Opcode.READDIRPLUS: readdir,
        Opcode.RELEASEDIR: lambda *_: b"",
    }


def refuse_if_misdirected(fs: Context, request: Request, message: Message) -> None:
    """Just after the host has moved a folder, a request may have come by its old name."""
    if request.opcode in _BY_TWO_PATHS:
        ids = [request.node, *_number(message)]
    elif request.opcode in _BY_PATH:
        ids = [request.node]
    else:
        return
    if request.opcode == Opcode.SETATTR and fs.nodes[request.node].opens:
        return  # it may have come by a descriptor
    if sum(fs.watcher.moves.may_be_misdirected(fs.nodes[each], request.pid) for each in ids):
        raise stale()
