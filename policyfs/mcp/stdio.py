"""The stdio transport.

The SDK's own makes three trips to a thread for each call, and drops the calls that are still
running when the input ends. Here the event loop does the reading and writing, and calls finish.
"""

import asyncio
import contextlib
import io
import os
import stat
from collections.abc import AsyncIterator
from typing import Any, Self

import anyio
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp_types import JSONRPCNotification, JSONRPCRequest

from policyfs.mcp import limits, messages

_CHUNK_BYTES = 1 << 16


class _Output:
    def __init__(self) -> None:
        if not stat.S_ISCHR(os.fstat(1).st_mode):  # a terminal would stay that way after we end
            os.set_blocking(1, False)
        self._turn = asyncio.Lock()

    async def write(self, text: str) -> None:
        rest = memoryview(text.encode())
        async with self._turn:
            while rest:
                try:
                    rest = rest[os.write(1, rest) :]
                except BlockingIOError:
                    await anyio.wait_writable(1)
                except ConnectionError:
                    return  # the client has gone, and the input is about to end

    async def flush(self) -> None:
        pass


async def _read() -> bytes:
    with contextlib.suppress(PermissionError):  # a file, which is always ready
        await anyio.wait_readable(0)
    try:
        return os.read(0, _CHUNK_BYTES)
    except ConnectionError:
        return b""


async def _lines() -> AsyncIterator[bytes]:
    """Bytes, so that invalid UTF-8 is a parse error and never reaches a file in altered form."""
    line = bytearray()
    while chunk := await _read():
        for piece in io.BytesIO(chunk):
            if len(line) <= limits.MESSAGE_BYTES:  # past that it will be refused
                line += piece
            if piece.endswith(b"\n"):
                whole, line = bytes(line), bytearray()
                yield whole
    yield bytes(line)


async def _messages(output: _Output) -> AsyncIterator[bytes]:
    async for line in _lines():
        if not line or line.isspace():
            continue
        if refusal := messages.refusal(line):
            await output.write(refusal + "\n")
        else:
            yield line


class _Finishing:
    """One of the SDK's two streams. The incoming one ends once every request has its answer."""

    def __init__(self, stream: Any, unanswered: set[str]) -> None:
        self._stream = stream
        self._unanswered = unanswered

    async def receive(self) -> Any:
        return await anext(self)

    async def __anext__(self) -> Any:
        try:
            item = await self._stream.receive()
        except anyio.EndOfStream:
            with anyio.move_on_after(limits.SECONDS):
                while self._unanswered:  # noqa: ASYNC110
                    await asyncio.sleep(0.01)
            raise StopAsyncIteration from None
        match getattr(item, "message", None):
            case JSONRPCRequest(id=number):
                self._unanswered.add(str(number))
            case JSONRPCNotification(
                method="notifications/cancelled", params={"requestId": number}
            ):
                self._unanswered.discard(str(number))
        return item

    async def send(self, item: Any) -> None:
        await self._stream.send(item)
        if not isinstance(item.message, JSONRPCRequest | JSONRPCNotification):
            self._unanswered.discard(str(item.message.id))

    async def aclose(self) -> None:
        await self._stream.aclose()

    def __aiter__(self) -> Self:
        return self

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


async def serve_stdio(server: Server[Any]) -> None:
    output: Any = _Output()
    lines: Any = _messages(output)
    unanswered: set[str] = set()
    async with stdio_server(lines, output) as streams:
        incoming, outgoing = (_Finishing(stream, unanswered) for stream in streams)
        await server.run(incoming, outgoing, server.create_initialization_options())
