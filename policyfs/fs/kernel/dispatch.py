"""A cheaper way for pyfuse3 to wait for requests.

pyfuse3 takes a lock and goes through trio's scheduler and epoll for each request, which costs more
than most handlers. It reaches trio only through `pyfuse3.trio`, so this object takes that place.
One worker runs requests back to back for a turn, during which it also polls for the watcher. It
spins briefly, then naps, and parks in trio when nothing comes. Other workers wake only while a
request waits.
"""

import contextlib
import os
import select
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from time import monotonic_ns
from typing import Any, TypeVar

import trio

from policyfs.fs.kernel.device import Device
from policyfs.fs.tree.watcher import Watcher

T = TypeVar("T")

_SPIN_NS = 200_000
# If a yield takes this long, others need the core. We stop spinning, for longer if it recurs.
_CROWDED_GAP_NS, _SHORTEST_REST_NS, _LONGEST_REST_NS = 200_000, 20_000_000, 160_000_000
_NAP_MS = 5
_ROUND_NS = 2_000_000  # between two calls of the watcher's chores
# How long trio goes without running. A request that waits needs it to run several times.
_TURN_NS, _SHORT_TURN_NS = 20_000_000, 1_000_000
_MAX_THREADS = 256


class _Done:
    """Awaited for nothing, at a fraction of a coroutine's cost."""

    __await__ = staticmethod(().__iter__)


_DONE: Any = _Done()


class _NoLock:
    def __aenter__(self) -> Any:
        return _DONE

    def __aexit__(self, _type: object, _error: object, _traceback: object) -> Any:
        return _DONE


class Dispatcher:
    Lock = _NoLock
    ClosedResourceError = trio.ClosedResourceError
    current_task = staticmethod(trio.lowlevel.current_task)
    current_trio_token = staticmethod(trio.lowlevel.current_trio_token)

    def __init__(self, device: Device, watcher: Watcher) -> None:
        self._device = device
        self.lowlevel = self
        self.polled_at = 0  # just before the current request was read
        self._watcher = watcher
        self._sources = select.poll()
        self._poll = self._sources.poll
        self._only_a_request: list[tuple[int, int]] = []
        self._round_ends = self._turn_ends = self._crowded_until = 0
        self._rest_ns = _SHORTEST_REST_NS
        self._waiting = 0  # requests
        self._leader_parked = False
        self._followers = trio.lowlevel.ParkingLot()
        self._threads = trio.CapacityLimiter(_MAX_THREADS)

    def wait_readable(self, fd: int) -> Any:
        if self._device.amendment:
            self._device.send_amended()
        now = self.polled_at = monotonic_ns()
        ready = now < self._round_ends and self._poll(0)
        if ready and (ready == self._only_a_request or self._has_request(ready)):
            return _DONE
        return self._wait(fd)

    async def _wait(self, fd: int) -> None:
        if not self._only_a_request:
            self._adopt(fd)
        while self._leader_parked:
            await self._followers.park()
        spin_ns = _SPIN_NS
        while not self._finds_request(spin_ns):
            await self._park(fd)
            self._turn_ends = monotonic_ns() + (_SHORT_TURN_NS if self._waiting else _TURN_NS)
            spin_ns = 0

    async def _park(self, fd: int) -> None:
        self._watcher.tidy()
        self.end_turn()
        self._leader_parked = True
        try:
            await trio.lowlevel.wait_readable(fd)
        finally:
            self._leader_parked = False

    def _adopt(self, fd: int) -> None:
        # A killed caller takes its request back, and a blocking read would then stop all else.
        os.set_blocking(fd, False)
        self._device.adopt(fd)
        self._sources.register(fd, select.POLLIN)
        self._only_a_request = [(fd, select.POLLIN)]

    def _finds_request(self, spin_ns: int) -> bool:
        """False when it is trio's turn."""
        now = monotonic_ns()
        spin_ends = now + spin_ns
        while now < self._turn_ends:
            if now >= self._round_ends:
                self._start_round()
            spins = self._crowded_until < now < spin_ends
            # A sleeper gets its core back at once when a request comes; one that yields does not.
            nap = 0 if spins or self._waiting else _NAP_MS
            if ready := self._poll(nap):
                if ready == self._only_a_request or self._has_request(ready):
                    self.polled_at = monotonic_ns()
                    return True
                now = monotonic_ns()
            elif spins:
                os.sched_yield()
                before, now = now, monotonic_ns()
                if now - before > _CROWDED_GAP_NS:
                    self._stop_spinning(now)
            else:
                break
        return False

    def _stop_spinning(self, now: int) -> None:
        recurs = now - self._crowded_until < _SHORTEST_REST_NS
        self._rest_ns = min(self._rest_ns * 2, _LONGEST_REST_NS) if recurs else _SHORTEST_REST_NS
        self._crowded_until = now + self._rest_ns

    def _has_request(self, ready: list[tuple[int, int]]) -> bool:
        others = [fd for fd, _ in ready if fd != self._watcher.fd]
        if self._watcher.fd is not None and len(others) < len(ready):
            self._sources.unregister(self._watcher.fd)
            self._watcher.hear()
        return bool(others)

    def _start_round(self) -> None:
        self._watcher.tidy()
        if self._watcher.fd is not None and self._watcher.listens:
            self._sources.register(self._watcher.fd, select.POLLIN)
        self._round_ends = min(monotonic_ns() + _ROUND_NS, self._turn_ends)

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """Around a request that waits, so that trio runs often enough to bring it to its end."""
        self._waiting += 1
        try:
            yield
        finally:
            self._waiting -= 1

    async def in_thread(self, job: Callable[[], T]) -> T:
        """The only way for a request to wait: another worker takes over meanwhile."""
        self.hand_over()
        return await trio.to_thread.run_sync(job, limiter=self._threads, abandon_on_cancel=True)

    def hand_over(self) -> None:
        self._followers.unpark()
        self.end_turn()

    def end_turn(self) -> None:
        self._round_ends = self._turn_ends = 0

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
