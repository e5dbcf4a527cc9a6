"""Joins the SDK's server to the tools."""

import asyncio
import contextlib
import signal
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
import mcp_types as types
from mcp import MCPError
from mcp.server import Server

from policyfs import __version__
from policyfs.client import MountError
from policyfs.mcp.call import Call, ServerFacts
from policyfs.mcp.clients import ASK_FOR_ROOTS, Clients, Context, identity
from policyfs.mcp.drafts import Drafts
from policyfs.mcp.errors import READONLY, ToolError, shown
from policyfs.mcp.mounts import Mounts
from policyfs.mcp.registry import Json, Result, text_block
from policyfs.mcp.tools import TOOLS
from policyfs.mcp.workers import Workers
from policyfs.mcp.workspace import Workspace

Transport = Callable[[Server[Any]], Awaitable[None]]

_INSTRUCTIONS = (
    "File tools for the directories that list_allowed_directories names. The owner's policy may "
    "restrict some paths. A denial is final: report it rather than look for another way."
)


class _Handlers:
    def __init__(
        self, mounts: Mounts, drafts: Drafts, roots_mode: str, tell: Callable[[str], None]
    ) -> None:
        self._mounts = mounts
        self._drafts = drafts
        self._tell = tell
        self._offered = [tool for tool in TOOLS.values() if tool.only_reads or not mounts.readonly]
        self._facts = ServerFacts(roots_mode, mounts.readonly, len(self._offered))
        self.clients = Clients(mounts, roots_mode, tell)
        self.workers = Workers()

    async def list_tools(
        self, _context: Context, params: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        if params and params.cursor:
            raise MCPError(types.INVALID_PARAMS, "Unknown cursor: the tools fit one page")
        tools = [types.Tool.model_validate(tool.description) for tool in self._offered]
        return types.ListToolsResult(tools=tools)

    async def call_tool(
        self, context: Context, params: types.CallToolRequestParams
    ) -> Json | types.InputRequiredResult:
        try:
            result = await self._call(context, params)
        except ToolError as error:
            return _failure(str(error))
        except MountError as error:
            self._tell(str(error))  # it may name the policy's files, so it is for the owner only
            return _failure("The server could not mount its directories; its log says why.")
        if isinstance(result, str):
            result = Result([text_block(result)], {"content": result})
        if isinstance(result, Result):
            return {**_COMPLETE, "content": result.content, "structuredContent": result.structured}
        return result

    async def _call(
        self, context: Context, params: types.CallToolRequestParams
    ) -> str | Result | types.InputRequiredResult:
        tool = TOOLS.get(params.name)
        if tool is None:
            raise MCPError(types.INVALID_PARAMS, f"Unknown tool: {shown(params.name)}")
        if self._mounts.readonly and not tool.only_reads:
            raise ToolError(READONLY)
        arguments, headers = tool.checked(params.arguments or {}), identity(context)
        known = await self.clients.roots_of(context, params)
        if known is None:
            return ASK_FOR_ROOTS
        (client, offered), call = known, Call(self._facts)

        def job() -> str | Result:
            roots = client.in_force(offered, headers)
            with self._mounts.lease(roots, headers) as mount:
                self._drafts.clear_abandoned(mount)
                return tool.function(Workspace(mount, roots, call, self._drafts), **arguments)

        return await self.workers.run(call, job, context.session.report_progress)


_COMPLETE = {"resultType": "complete"}


def _failure(message: str) -> Json:
    return {**_COMPLETE, "content": [text_block(message)], "isError": True}


def serve(
    mounts: Mounts,
    drafts: Drafts,
    roots_mode: str,
    transport: Transport,
    tell: Callable[[str], None],
) -> None:
    """Returns when the client has gone or a signal has come."""
    with mounts.lease(mounts.roots, {}) as mount:
        drafts.clear_abandoned(mount)
    handlers = _Handlers(mounts, drafts, roots_mode, tell)
    server: Server[Any] = Server(
        "policyfs",
        version=__version__,
        instructions=_INSTRUCTIONS,
        on_list_tools=handlers.list_tools,
        get_tool_input_schema=lambda _name: None,  # no argument travels in a header
    )
    server.middleware.clear()  # the SDK's tracing, which costs time on every call
    server.add_request_handler("tools/call", types.CallToolRequestParams, handlers.call_tool)
    server.add_notification_handler(
        "notifications/roots/list_changed", types.NotificationParams, handlers.clients.roots_changed
    )
    try:
        # Under asyncio.run, the SDK would work out its event loop twenty times for each call.
        anyio.run(_until_signal, transport(server))
    finally:
        handlers.workers.finish()


async def _until_signal(serving: Awaitable[None]) -> None:
    task = asyncio.ensure_future(serving)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    with contextlib.suppress(asyncio.CancelledError):
        await task
