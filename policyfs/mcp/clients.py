"""What is known about the client behind a request: its identity and its Roots."""

import asyncio
import functools
from collections.abc import Callable, Hashable
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.server import ServerRequestContext
from mcp.shared.message import ServerMessageMetadata
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from policyfs.mcp.errors import ToolError
from policyfs.mcp.mounts import Headers, Mounts
from policyfs.mcp.roots import ClientRoots, Uris

Context = ServerRequestContext[Any, Any]

ASK_FOR_ROOTS = types.InputRequiredResult(input_requests={"roots": types.ListRootsRequest()})
_HEADER_PREFIX = "x-mcp-"
_ROOTS_SECONDS = 5
_REMEMBERED_CLIENTS = 1024  # one that is forgotten is asked again


def identity(context: Context) -> Headers:
    headers: dict[str, str] = {}
    for name, value in context.request.headers.raw if context.request else ():
        name = name.decode("latin-1").lower()  # noqa: PLW2901
        if name.startswith(_HEADER_PREFIX):
            key = name.removeprefix(_HEADER_PREFIX)
            if key in headers:  # a proxy may have added its own beside the client's
                raise ToolError(f"The header {name} was sent more than once")
            try:
                headers[key] = value.decode()
            except UnicodeDecodeError:
                raise ToolError(f"The header {name} is not UTF-8") from None
    return headers


class _Client:
    def __init__(self, roots: ClientRoots) -> None:
        self.roots = roots
        self.offered: Uris = ()
        self.stale = True
        self.asking = asyncio.Lock()


class Clients:
    def __init__(self, mounts: Mounts, mode: str, tell: Callable[[str], None]) -> None:
        # A union with roots that can only narrow is the command line's roots.
        self._listens = mode == "replace" or (mode == "union" and mounts.can_widen)
        self._tell = tell

        @functools.lru_cache(_REMEMBERED_CLIENTS)
        def client(_key: Hashable) -> _Client:
            return _Client(ClientRoots(mounts, mode, tell))

        self._client = client

    def _connected(self, context: Context) -> _Client:
        return self._client(context.request and context.request.headers.get("mcp-session-id"))

    async def roots_changed(self, context: Context, _params: object) -> None:
        self._connected(context).stale = True

    async def roots_of(
        self, context: Context, params: types.CallToolRequestParams
    ) -> tuple[ClientRoots, Uris] | None:
        """None if the client must first be sent `ASK_FOR_ROOTS`."""
        capabilities = context.session.client_capabilities
        if not self._listens or not capabilities or capabilities.roots is None:
            return self._client("without roots").roots, ()
        if context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            client = self._connected(context)
            await self._refresh(context, client)
            return client.roots, client.offered
        # These clients announce no change, so each call brings its own Roots.
        if params.input_responses is None:
            return None
        answer = params.input_responses.get("roots")
        offered = _uris(answer) if isinstance(answer, types.ListRootsResult) else ()
        return self._client(offered if context.request else None).roots, offered

    async def _refresh(self, context: Context, client: _Client) -> None:
        """Asked inside a call: over HTTP, that is the one stream sure to be open."""
        async with client.asking:
            if not client.stale:
                return
            client.stale = False
            try:
                answer = await context.session.send_request(
                    types.ListRootsRequest(),
                    types.ListRootsResult,
                    request_read_timeout_seconds=_ROOTS_SECONDS,
                    metadata=ServerMessageMetadata(related_request_id=context.request_id),
                )
                client.offered = _uris(answer)
            except (MCPError, ValidationError):
                self._tell("the client gave no valid list of roots; keeping the present ones")
            except asyncio.CancelledError:
                client.stale = True
                raise


def _uris(answer: types.ListRootsResult) -> Uris:
    return tuple(str(root.uri) for root in answer.roots)
