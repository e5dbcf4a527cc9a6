"""Real servers behind the SDK's real client, with calls that read like plain functions."""

import contextlib
import functools
import json
import os
import re
import shutil
import subprocess
import tempfile
import warnings
from pathlib import Path

import httpx2
from anyio.from_thread import start_blocking_portal
from mcp import Client, MCPDeprecationWarning, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client

from tests.support import POLICYFS, REPO, TIMEOUT

GENERATIONS = ("legacy", "auto")
TOKEN = "a-token-for-the-tests"


class Session:
    def __init__(self, portal, client, roots):
        self._portal = portal
        self.client = client
        self._roots = roots

    def start(self, tool, progress=None, **arguments):
        """Returns a future."""
        plain = json.loads(json.dumps(arguments, default=os.fspath))
        call = functools.partial(self.client.call_tool, tool, plain, progress_callback=progress)
        return self._portal.start_task_soon(call)

    def call(self, tool, **arguments):
        return self.start(tool, **arguments).result(TIMEOUT)

    def ok(self, tool, **arguments):
        result = self.call(tool, **arguments)
        assert not result.is_error, result.content[0].text
        return result.content[0].text

    def error(self, tool, **arguments):
        result = self.call(tool, **arguments)
        assert result.is_error, result
        return result.content[0].text

    def tools(self):
        return {tool.name: tool for tool in self._portal.call(self.client.list_tools).tools}

    def allowed(self):
        paths = self.call("list_allowed_directories").structured_content["paths"]
        return [Path(path) for path in paths]

    def offer(self, *roots):
        self._roots[:] = roots
        if self.client.protocol_version < "2026":
            with warnings.catch_warnings(action="ignore", category=MCPDeprecationWarning):
                self._portal.call(self.client.send_roots_list_changed)


@contextlib.contextmanager
def connected(transport, mode="auto", roots=None):
    """`roots` are paths or URIs. With None, the client does not declare the capability."""

    async def list_roots(_context):
        uris = [root.as_uri() if isinstance(root, Path) else root for root in roots]
        return types.ListRootsResult(roots=[types.Root(uri=uri) for uri in uris])

    callback = None if roots is None else list_roots
    client = Client(
        transport, mode=mode, list_roots_callback=callback, read_timeout_seconds=TIMEOUT
    )
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(client):
        yield Session(portal, client, roots)


@contextlib.contextmanager
def over_stdio(*command, env=None, **options):
    program, *arguments = map(os.fspath, command)
    server = StdioServerParameters(command=program, args=arguments, env=os.environ | (env or {}))
    with tempfile.TemporaryFile("w+") as log:
        with connected(stdio_client(server, errlog=log), **options) as session:
            yield session
        log.seek(0)
        assert "Traceback" not in (text := log.read()), text


def served(*arguments, **options):
    return over_stdio(POLICYFS, "mcp", *arguments, **options)


def reference(*roots):
    name = "mcp-server-filesystem"
    program = shutil.which(name, path=REPO / ".tools/bin") or shutil.which(name)
    assert program, f"{name} is missing; run the test set-up"
    return over_stdio(program, *roots, mode="legacy")


def state_in(folder):
    """For a server that outlives one test's own state folder."""
    return {"XDG_STATE_HOME": str(folder), "XDG_DATA_HOME": str(folder / "data")}


class HttpServer:
    def __init__(self, process):
        self.process, self.token = process, TOKEN
        for line in process.stderr:
            if token := re.search(r"bearer token: (\S+)", line):
                self.token = token[1]
            if url := re.search(r"listening at (\S+)", line):
                self.url = url[1]
                return
        raise AssertionError("the server did not start")

    def session(self, headers=None, **options):
        headers = {"Authorization": f"Bearer {self.token}", **(headers or {})}

        @contextlib.asynccontextmanager
        async def transport():
            async with (
                httpx2.AsyncClient(
                    headers=headers, timeout=TIMEOUT, trust_env=False, verify=False
                ) as http,
                streamable_http_client(self.url, http_client=http) as streams,
            ):
                yield streams

        return connected(transport(), **options)


@contextlib.contextmanager
def over_http(*arguments, env=None):
    command = [POLICYFS, "mcp", "--http", "127.0.0.1:0", *arguments]
    env = os.environ | {"POLICYFS_TOKEN": TOKEN} | (env or {})
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield HttpServer(process)
        finally:
            process.terminate()
            log = process.communicate(timeout=TIMEOUT)[1]
    assert "Traceback" not in log, log
    assert process.returncode == 0


def children_of(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for each in lists for child in each.read_text().split()]
