"""Runs stock pyfuse3 on one end of a socket pair, one request at a time.

pyfuse3 reaches its event loop only through the name `pyfuse3.trio`, which its own asyncio mode
replaces too. Here that name gives it a loop that is stepped by hand: our handlers never wait, so
one step takes a request from the socket and puts the reply there.
"""

import contextlib
import os
import socket
import types
from collections.abc import AsyncIterator, Callable, Coroutine, Generator
from typing import Any

import pyfuse3
import trio

from policyfs.fs.kernel.protocol import OUT_HEADER, Message

_MAX_REPLY_BYTES = (1 << 16) + OUT_HEADER.size  # an extended attribute


class _NoLock:
    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, *_: object) -> None:
        pass


class _SteppedLoop:
    Lock = _NoLock
    ClosedResourceError = trio.ClosedResourceError
    name = "pyfuse3"

    def __init__(self) -> None:
        self.lowlevel = self

    def current_task(self) -> "_SteppedLoop":
        return self

    def current_trio_token(self) -> None:
        return None

    @types.coroutine
    def wait_readable(self, _fd: int) -> Generator[None, None, None]:
        yield

    @contextlib.asynccontextmanager
    async def open_nursery(self) -> AsyncIterator["_SteppedLoop"]:
        yield self
        await self._worker

    def start_soon(
        self, worker: Callable[..., Coroutine[Any, Any, None]], *arguments: object, name: str
    ) -> None:
        self._worker = worker(*arguments)


class Session:
    def __init__(self, operations: pyfuse3.Operations) -> None:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._fd = ours.detach()
        os.set_blocking(self._fd, False)  # a request that got no reply must not stop all others
        pyfuse3.trio = _SteppedLoop()  # type: ignore[attr-defined]
        pyfuse3.init(operations, f"/dev/fd/{theirs.detach()}", set())
        self._step = pyfuse3.main(1, 1).send
        self._step(None)

    def exchange(self, message: Message) -> bytes:
        """The reply's body. Raises OSError for an error reply."""
        os.write(self._fd, message)
        self._step(None)
        reply = os.read(self._fd, _MAX_REPLY_BYTES)
        if code := -OUT_HEADER.unpack_from(reply)[1]:
            raise OSError(code, os.strerror(code))
        return reply[OUT_HEADER.size :]
