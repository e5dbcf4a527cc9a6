"""Runs each call on a thread, so that one which waits for the mount holds up no other."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from policyfs.mcp import limits
from policyfs.mcp.call import Call

T = TypeVar("T")

_QUICK_SECONDS = 0.002
_PROGRESS_SECONDS = 0.1


class Workers:
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(limits.CONCURRENT_CALLS)
        self._running = 0

    async def run(
        self, call: Call, job: Callable[[], T], report: Callable[[int, None, str], Awaitable[None]]
    ) -> T:
        future = self._threads.submit(job)
        if not self._running:
            # Most calls end at once, and waiting here is cheaper than a trip through the loop.
            with contextlib.suppress(TimeoutError):
                return future.result(_QUICK_SECONDS)
        self._running += 1
        result, reported = asyncio.wrap_future(future), 0
        try:
            while not (await asyncio.wait([result], timeout=_PROGRESS_SECONDS))[0]:
                if call.progress > reported:
                    reported = call.progress
                    await report(reported, None, f"{reported} {call.progress_unit}")
            return result.result()
        finally:
            self._running -= 1
            call.cancelled = True
            result.cancel()

    def finish(self) -> None:
        """Lets changes that have begun come to their end."""
        self._threads.shutdown(cancel_futures=True)
