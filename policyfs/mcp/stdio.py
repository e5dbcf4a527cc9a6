"""The stdio transport.

The SDK's own makes three trips to a thread for each call, and drops the calls that are still
running when the input ends. Here the event loop does the reading and writing, and calls finish.
"""

import asyncio
import json
import os
import stat
from collections.abc import AsyncIterator
from typing import Any, Self

import anyio
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp_types import INVALID_REQUEST, JSONRPCNotification, JSONRPCRequest

from policyfs.mcp import limits

_CHUNK_BYTES = 1 << 16
_TOO_LONG = {
    "jsonrpc": "2.0",
    "id": None,
    "error": {
        "code": INVALID_REQUEST,
        "message": f"The request is over the limit of {limits.MESSAGE_BYTES // limits.MIB} MiB",
    },
}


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


async def _lines(output: _Output) -> AsyncIterator[bytes]:
    """Bytes, so that invalid UTF-8 is a parse error and never reaches a file in altered form."""
    reader, loop = asyncio.StreamReader(limits.MESSAGE_BYTES), asyncio.get_running_loop()

    def feed() -> bool:
        try:
            chunk = os.read(0, _CHUNK_BYTES)
        except ConnectionError:
            chunk = b""
        reader.feed_data(chunk)
        if not chunk:
            loop.remove_reader(0)
            reader.feed_eof()
        return bool(chunk)

    try:
        loop.add_reader(0, feed)
    except PermissionError:  # a file, which is always ready
        while feed():
            pass
    while not reader.at_eof():
        try:
            yield await reader.readline()
        except ValueError:
            await output.write(json.dumps(_TOO_LONG) + "\n")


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
    lines: Any = _lines(output)
    unanswered: set[str] = set()
    async with stdio_server(lines, output) as streams:
        incoming, outgoing = (_Finishing(stream, unanswered) for stream in streams)
        await server.run(incoming, outgoing, server.create_initialization_options())
