"""The stdio transport. The SDK's own makes three trips to a thread for each call; on pipes and
sockets, which is what clients give, the event loop can do the reading and writing itself."""

import asyncio
import json
import os
import stat
import sys
from collections.abc import AsyncIterator
from typing import Any

import anyio
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp_types import INVALID_REQUEST

from policyfs.mcp import limits

_TOO_LONG = {
    "code": INVALID_REQUEST,
    "message": f"The request is over the limit of {limits.MESSAGE_BYTES // limits.MIB} MiB",
}


class _Output:
    def __init__(self) -> None:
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
    reader = asyncio.StreamReader(limits.MESSAGE_BYTES)
    loop = asyncio.get_running_loop()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    while not reader.at_eof():
        try:
            yield await reader.readline()
        except ValueError:
            await output.write(
                json.dumps({"jsonrpc": "2.0", "id": None, "error": _TOO_LONG}) + "\n"
            )


def _is_pipe(fd: int) -> bool:
    return stat.S_IFMT(os.fstat(fd).st_mode) in (stat.S_IFIFO, stat.S_IFSOCK)


async def serve_stdio(server: Server[Any]) -> None:
    streams: tuple[Any, ...] = ()
    if _is_pipe(0) and _is_pipe(1):
        output = _Output()
        streams = (_lines(output), output)
    async with stdio_server(*streams) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())
