"""Streamable HTTP at /mcp, behind a bearer token and the Host and Origin checks."""

import asyncio
import hmac
import socket
from collections.abc import Sequence
from typing import Any

import uvicorn
from mcp.server import Server
from mcp.server.transport_security import TransportSecuritySettings
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from policyfs.mcp import limits, messages

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "[::1]")
_SHUTDOWN_SECONDS = 2


def _with_token(app: ASGIApp, token: str) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
            right = hmac.compare_digest(given.strip().encode("latin-1"), token.encode())
            if scheme.lower() != "bearer" or not right:
                challenge = {"WWW-Authenticate": "Bearer"}
                refusal = PlainTextResponse("Missing or wrong bearer token", 401, challenge)
                return await refusal(scope, receive, send)
        return await app(scope, receive, send)

    return guarded


def _with_value_limit(app: ASGIApp) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST":
            return await app(scope, receive, send)
        body, more = bytearray(), True
        while more and len(body) <= limits.MESSAGE_BYTES:
            part = await receive()
            if part["type"] != "http.request":
                return None
            body += part.get("body", b"")
            more = part.get("more_body", False)
        unread = [{"type": "http.request", "body": bytes(body), "more_body": more}]
        if messages.has_too_many_values(body):
            refusal = Response(messages.TOO_MANY_VALUES, 413, media_type="application/json")
            return await refusal(scope, receive, send)
        del body

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        return await app(scope, replay, send)

    return guarded


def _checks(host: str, port: int, more_hosts: Sequence[str]) -> TransportSecuritySettings:
    """A forwarded port changes the Host's port. A page on another port is another Origin."""
    own = [host, *_LOOPBACK_NAMES]
    origins = [f"http://{name}:{port}" for name in (*own, *more_hosts)]
    return TransportSecuritySettings(
        allowed_hosts=[name + any_port for name in (*own, *more_hosts) for any_port in ("", ":*")],
        allowed_origins=origins + [f"https://{name}" for name in more_hosts],
    )


async def serve_http(
    server: Server[Any], listener: socket.socket, host: str, more_hosts: Sequence[str], token: str
) -> None:
    app = server.streamable_http_app(
        max_request_body_size=limits.MESSAGE_BYTES,
        transport_security=_checks(host, listener.getsockname()[1], more_hosts),
    )
    config = uvicorn.Config(
        _with_token(_with_value_limit(app), token),
        log_config=None,
        access_log=False,
        ws="none",
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    http = uvicorn.Server(config)
    serving = asyncio.create_task(http.serve([listener]))
    try:
        await asyncio.shield(serving)
    finally:
        http.should_exit = True
        await serving
