"""A cheaper way for pyfuse3 to wait for requests.

pyfuse3 takes a lock and goes through trio's scheduler and epoll for each request, which costs more
than most handlers. It reaches trio only through `pyfuse3.trio`, so this object takes that place.
One worker polls the descriptor briefly and runs requests back to back. It yields to trio every
2 ms, and parks there when nothing comes. Other workers wake only while a request waits.
"""

import contextlib
import os
import select
from collections.abc import AsyncIterator, Awaitable, Callable
from time import monotonic_ns
from typing import Any, TypeVar

import trio

from policyfs.fs.device import Device

T = TypeVar("T")

_SPIN_NS = 200_000
# If a yield takes this long, others need the core, and we stop spinning for a while.
_CROWDED_GAP_NS, _CROWDED_NS = 200_000, 20_000_000
_TURN_NS = 2_000_000
_MAX_THREADS = 256


class _NoLock:
    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, _type: object, _error: object, _traceback: object) -> None:
        pass


class Dispatcher:
    Lock = _NoLock
    ClosedResourceError = trio.ClosedResourceError
    current_task = staticmethod(trio.lowlevel.current_task)
    current_trio_token = staticmethod(trio.lowlevel.current_trio_token)

    def __init__(self, device: Device, between_turns: Callable[[], None]) -> None:
        self._device = device
        self.lowlevel = self
        self.polled_at = 0  # just before the current request was read
        self._between_turns = between_turns
        self._poller = select.poll()
        self._poll = self._poller.poll
        self._turn_ends = 0
        self._crowded_until = 0
        self._leader_parked = False
        self._followers = trio.lowlevel.ParkingLot()
        self._threads = trio.CapacityLimiter(_MAX_THREADS)

    async def wait_readable(self, fd: int) -> None:
        if self._device.amendment:
            self._device.send_amended()
        now = monotonic_ns()
        if now < self._turn_ends and not self._leader_parked:
            poll, give_up = self._poll, now + _SPIN_NS
            while self._crowded_until < now < give_up:
                if poll(0):
                    self.polled_at = now
                    return
                os.sched_yield()
                before, now = now, monotonic_ns()
                if now - before > _CROWDED_GAP_NS:
                    self._crowded_until = now + _CROWDED_NS
            # A sleeper gets its core back at once when a request comes; one that yields does not.
            if poll(0 if self._threads.borrowed_tokens else 1):
                self.polled_at = monotonic_ns()
                return
        await self._park(fd)

    async def _park(self, fd: int) -> None:
        if not self.polled_at:
            # A killed caller takes its request back, and a blocking read would then stop all else.
            os.set_blocking(fd, False)
            self._poller.register(fd, select.POLLIN)
            self._device.adopt(fd)
        while self._leader_parked:
            await self._followers.park()
        self._leader_parked = True
        try:
            self._between_turns()
            await trio.lowlevel.wait_readable(fd)
            self._between_turns()
        finally:
            self._leader_parked = False
        self.polled_at = monotonic_ns()
        self._turn_ends = self.polled_at + _TURN_NS

    async def in_thread(self, job: Callable[[], T]) -> T:
        """The only way for a request to wait: another worker takes over meanwhile."""
        self.hand_over()
        return await trio.to_thread.run_sync(job, limiter=self._threads, abandon_on_cancel=True)

    def hand_over(self) -> None:
        self._followers.unpark()
        self.end_turn()

    def end_turn(self) -> None:
        self._turn_ends = 0

    @contextlib.asynccontextmanager
    async def open_nursery(self) -> AsyncIterator["Dispatcher"]:
        async with trio.open_nursery() as self._nursery:
            yield self

    def start_soon(self, worker: Callable[..., Awaitable[None]], *args: Any, name: str) -> None:
        self._nursery.start_soon(self._work, worker, args, name=name)

    async def _work(self, worker: Callable[..., Awaitable[None]], args: tuple[Any, ...]) -> None:
        while True:
            with contextlib.suppress(BlockingIOError):
                await worker(*args)
                break
        if self._device.amendment:
            self._device.send_amended()
        self._followers.unpark()  # a spare worker has left, or the mount has gone
        if not self._device.is_connected():
            self._nursery.cancel_scope.cancel()
