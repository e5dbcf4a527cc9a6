"""One tool call, as the thread that works on it and the event loop both see it."""

import time
from typing import NamedTuple

from policyfs.mcp import limits
from policyfs.mcp.errors import ToolError, Truncated


class ServerFacts(NamedTuple):
    roots_mode: str
    readonly: bool
    tool_count: int


class Call:
    def __init__(self, server: ServerFacts) -> None:
        self.server = server
        self.cancelled = False
        self.progress = 0
        self.progress_unit = "entries"
        self._deadline = time.monotonic() + limits.SECONDS

    def advance(self, amount: int) -> None:
        """Long work calls this often: it is where a cancelled call ends."""
        if self.cancelled:
            raise ToolError("Cancelled")
        self.progress += amount

    def advance_in_time(self, amount: int) -> None:
        self.advance(amount)
        if time.monotonic() > self._deadline:
            raise Truncated(f"stopped after {limits.SECONDS} s; ask for less at once")
