"""The requests that go through pyfuse3, which reads them and writes their replies."""

import errno
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import pyfuse3
from pyfuse3 import FUSEError, RequestContext, StatvfsData

from policyfs.fs.handlers import contents, listings, metadata
from policyfs.fs.handlers.context import Context
from policyfs.fs.handlers.questions import PREFIX, Questions
from policyfs.fs.kernel import protocol
from policyfs.fs.kernel.dispatch import Route
from policyfs.fs.kernel.protocol import BODY, Message, Opcode, Request
from policyfs.fs.kernel.pyfuse3_session import Session

P = ParamSpec("P")
R = TypeVar("R")

_OPCODES = "STATFS FSYNC FSYNCDIR SETXATTR LISTXATTR REMOVEXATTR"
_STATFS_FIELDS = "bsize frsize blocks bfree bavail files ffree favail namemax"
# At most, and before read-ahead pauses. A release that had to queue would keep its locks.
_BACKGROUND_REQUESTS = (256, 192)


class Operations(pyfuse3.Operations):
    supports_dot_lookup = False

    def __init__(self, fs: Context, questions: Questions, on_live: Callable[[], None]) -> None:
        self.enable_acl = fs.gate.policy.options.allow_other
        self._fs = fs
        self._questions = questions
        self._on_live = on_live
        self._request = Request(0, 0, 0, 0, 0, 0)
        self._error: Exception | None = None
        self._session = Session(self)

    def routes(self) -> dict[int, Route]:
        passed: dict[int, Route] = {Opcode[each]: self._pass for each in _OPCODES.split()}
        return passed | {Opcode.INIT: self._start, Opcode.GETXATTR: self._get_xattr}

    def _get_xattr(self, request: Request, message: Message) -> bytes:
        """The kernel asks for one of them before the first write to each file."""
        if message[BODY + 8 : -1] == metadata.CAPABILITIES:
            raise OSError(errno.ENODATA, "the mount is nosuid")
        return self._pass(request, message)

    def _pass(self, request: Request, message: Message) -> bytes:
        self._request = request
        try:
            return self._session.exchange(message)
        except OSError as reply:
            error, self._error = self._error or reply, None
        raise error

    def _call(self, handler: Callable[P, R], *arguments: P.args, **named: P.kwargs) -> R:
        """Any exception but its own would end pyfuse3, so ours is kept for `_pass` to raise."""
        try:
            return handler(*arguments, **named)
        except Exception as error:
            # For XATTR_CREATE and XATTR_REPLACE, pyfuse3 first asks for the attribute.
            is_absent = isinstance(error, OSError) and error.errno == errno.ENODATA
            self._error = None if is_absent else error
            raise FUSEError(errno.ENODATA if is_absent else errno.EIO) from None

    def _start(self, request: Request, message: Message) -> bytes:
        reply = bytearray(self._pass(request, message))
        wanted = protocol.POSIX_LOCKS | protocol.FLOCK_LOCKS
        wanted |= protocol.DONT_MASK | protocol.PARALLEL_DIROPS
        # For other users the kernel must clear set-id bits: a root daemon's writes keep them.
        if not self._fs.gate.policy.options.allow_other:
            wanted |= protocol.HANDLE_KILLPRIV_V2
        (offered,) = protocol.INIT_FLAGS.unpack_from(message, BODY)
        (chosen,) = protocol.INIT_FLAGS.unpack_from(reply)
        protocol.INIT_CHOICES.pack_into(
            reply, protocol.INIT_CHOICES_AT, (chosen | wanted) & offered, *_BACKGROUND_REQUESTS
        )
        self._on_live()
        return bytes(reply)

    async def statfs(self, ctx: RequestContext) -> StatvfsData:
        real, answer = self._call(self._fs.probe.statfs), StatvfsData()
        for field in _STATFS_FIELDS.split():
            setattr(answer, f"f_{field}", getattr(real, f"f_{field}"))
        return answer

    async def fsync(self, fh: int, datasync: bool) -> None:
        self._call(contents.fsync, self._fs, fh, datasync)

    async def fsyncdir(self, fh: int, datasync: bool) -> None:
        self._call(listings.fsyncdir, self._fs, self._request.node)

    async def getxattr(self, inode: int, name: bytes, ctx: RequestContext) -> bytes:
        if name.startswith(PREFIX):
            return self._call(self._questions.answer, name, self._request)
        return self._call(metadata.getxattr, self._fs, inode, name)

    async def setxattr(self, inode: int, name: bytes, value: bytes, ctx: RequestContext) -> None:
        if name.startswith(PREFIX):
            return self._call(self._questions.hold, name, value, self._request)
        return self._call(metadata.setxattr, self._fs, inode, name, value)

    async def listxattr(self, inode: int, ctx: RequestContext) -> list[bytes]:
        return self._call(metadata.listxattr, self._fs, inode)

    async def removexattr(self, inode: int, name: bytes, ctx: RequestContext) -> None:
        self._call(metadata.removexattr, self._fs, inode, name)
