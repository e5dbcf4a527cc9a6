"""The MCP server over HTTP on loopback, with many sessions at once."""

import contextlib
import re
import secrets
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from policyfs.bench.lab import Lab, has_ended, last_words, memory_file, ms_since
from policyfs.bench.mcp_client import Session, http_session, read_checked
from policyfs.bench.results import BenchError, Table
from policyfs.bench.trees import Tree, small_files

SESSIONS = 20
_START_TIMEOUT_MS = 60_000


def new_table() -> Table:
    title = f"MCP over HTTP: {SESSIONS} sessions read at once; each identity has its own mount"
    return Table("mcp-http", title, ["one identity", f"{SESSIONS} identities"])


def measure(lab: Lab, command: Sequence[str], tree: Tree, table: Table) -> None:
    paths = small_files(tree)[:50]
    for column, identities in zip(table.columns, (1, SESSIONS), strict=True):
        token = secrets.token_hex(16)
        headers = [
            {"Authorization": f"Bearer {token}", "X-MCP-Session-Id": f"s{number % identities}"}
            for number in range(SESSIONS)
        ]
        # The server ends before the threads are awaited, so that none is left waiting for it.
        with (
            ThreadPoolExecutor(SESSIONS) as threads,
            _serving(lab, command, token) as port,
            contextlib.ExitStack() as connections,
        ):
            started = time.perf_counter()
            sessions = [connections.enter_context(http_session(port, each)) for each in headers]
            _read_at_once(threads, sessions, paths[:1])
            table.add("until all have an answer", column, ms_since(started))
            started = time.perf_counter()
            waits = _read_at_once(threads, sessions, paths)
            table.add("throughput", column, 1000 * len(waits) / ms_since(started), "calls/s")
            table.add("median wait", column, median(waits))
            table.add("longest wait", column, max(waits))


def _read_at_once(
    threads: ThreadPoolExecutor, sessions: list[Session], paths: list[Path]
) -> list[float]:
    waits = threads.map(lambda session: [read_checked(session, path) for path in paths], sessions)
    return [ms for of_one_session in waits for ms in of_one_session]


@contextlib.contextmanager
def _serving(lab: Lab, command: Sequence[str], token: str) -> Iterator[int]:
    """The server picks a free port and prints it."""
    words, environment = (*command, "--http", "127.0.0.1:0"), {"POLICYFS_TOKEN": token}
    started = time.perf_counter()
    with memory_file() as log, lab.start(*words, env=environment, stdout=log, stderr=log) as server:
        while not (address := re.search(r"127\.0\.0\.1:([1-9]\d*)/mcp", last_words(log))):
            if has_ended(server, within=0.01) or ms_since(started) > _START_TIMEOUT_MS:
                raise BenchError(f"the server did not start: {last_words(log)}")
        yield int(address[1])
