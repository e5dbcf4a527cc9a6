"""The least that speaks MCP. An SDK's client would cost more time than the servers do."""

import contextlib
import http.client
import itertools
import json
import os
import select
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from policyfs import __version__
from policyfs.bench.lab import TIMEOUT, Lab, Timed, Word, last_words, memory_file, ms_since
from policyfs.bench.results import BenchError, expect

_PROTOCOL = "2025-06-18"
Exchange = Callable[[bytes, bool], bytes]  # sends a message; returns the answer if one is due


class Session:
    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._ids = itertools.count(1)
        client = {"name": "policyfs-bench", "version": __version__}
        self._request("initialize", protocolVersion=_PROTOCOL, capabilities={}, clientInfo=client)
        exchange(b'{"jsonrpc": "2.0", "method": "notifications/initialized"}', False)

    def call(self, tool: str, **arguments: object) -> Timed:
        ms, result = self._request("tools/call", name=tool, arguments=arguments)
        text = "\n".join(part["text"] for part in result["content"])
        if result.get("isError"):
            raise BenchError(f"{tool} failed: {text:.300}")
        return Timed(ms, text)

    def _request(self, method: str, **params: object) -> tuple[float, Any]:
        request = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}
        message = json.dumps(request).encode()
        started = time.perf_counter()
        text = self._exchange(message, True)
        ms = ms_since(started)
        with contextlib.suppress(ValueError, KeyError, TypeError):
            if (answer := json.loads(text))["id"] == request["id"]:
                return ms, answer["result"]
        raise BenchError(f"{method} was answered with {text!r:.300}")


def read_checked(session: Session, path: Path) -> float:
    ms, text = session.call("read_text_file", path=str(path))
    expect(f"the text of {path.name}", text, path.read_text())
    return ms


@contextlib.contextmanager
def stdio_session(lab: Lab, *command: Word) -> Iterator[Session]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with memory_file() as log, lab.start(*command, stderr=log, **pipes) as server:

        def exchange(message: bytes, answered: bool) -> bytes:
            assert server.stdin and server.stdout
            with contextlib.suppress(BrokenPipeError):  # the read below reports it
                server.stdin.write(message + b"\n")
                server.stdin.flush()
            answer = bytearray()
            while answered and not answer.endswith(b"\n"):
                ready = select.select([server.stdout], [], [], TIMEOUT)[0]
                if not ready or not (more := os.read(server.stdout.fileno(), 1 << 16)):
                    raise BenchError(f"the server did not answer: {last_words(log)}")
                answer += more
            return bytes(answer)

        yield Session(exchange)


@contextlib.contextmanager
def http_session(port: int, own_headers: Mapping[str, str]) -> Iterator[Session]:
    headers = {
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": _PROTOCOL,
        **own_headers,
    }

    def exchange(message: bytes, _answered: bool) -> bytes:
        if connection.sock and select.select([connection.sock], [], [], 0)[0]:
            connection.close()  # the server has dropped it as idle; the request opens another
        try:
            connection.request("POST", "/mcp", message, headers)
            response = connection.getresponse()
            body = response.read()
        except http.client.HTTPException as error:
            raise BenchError(f"the server did not answer: {error!r}") from None
        if session_id := response.getheader("Mcp-Session-Id"):
            headers["Mcp-Session-Id"] = session_id
        if response.getheader("Content-Type", "").startswith("text/event-stream"):
            return body.rpartition(b"\ndata:")[2]
        return body

    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=TIMEOUT)
    with contextlib.closing(connection):
        yield Session(exchange)
