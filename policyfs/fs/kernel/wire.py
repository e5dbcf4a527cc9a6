"""The loop that reads /dev/fuse. Handlers run on its thread, one at a time.

Waking a sleeping thread costs more than most handlers do, so it spins briefly for the next request,
unless others need the core. Between requests it runs what other threads have left for it, and
calls those who listen to other descriptors.
"""

import errno
import io
import os
import select
from collections import deque
from collections.abc import Callable
from time import monotonic_ns

from policyfs.fs.kernel.device import Device

_MAX_REQUEST_BYTES = (1 << 20) + 4096  # libfuse's, from which it tells the kernel the largest write
_SPIN_NS = 200_000
# If a yield takes this long, others need the core. We stop spinning, for longer if it recurs.
_CROWDED_GAP_NS, _SHORTEST_REST_NS, _LONGEST_REST_NS = 200_000, 20_000_000, 160_000_000
_ROUND_NS = 2_000_000  # between two looks at all else while requests keep coming
# A listener pauses for as long as it took, which lets a burst of events merge and requests through.
_SHORTEST_PAUSE_NS, _LONGEST_PAUSE_NS = 10_000_000, 40_000_000


class Wire:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._sources = select.poll()
        self._listeners: dict[int, Callable[[], None]] = {}
        self._paused: dict[int, int] = {}  # listeners' descriptors, and until when
        self._calls: deque[Callable[[], None]] = deque()
        self._bell, self._ringer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._sources.register(self._bell, select.POLLIN)
        self._round_ends = self._crowded_until = 0
        self._rest_ns = _SHORTEST_REST_NS
        self._stopped = False

    def listen(self, fd: int, hear: Callable[[], None]) -> None:
        self._listeners[fd] = hear
        self._sources.register(fd, select.POLLIN)

    def call_soon(self, call: Callable[[], None]) -> None:
        """From any thread."""
        self._calls.append(call)
        self.end_round()

    def end_round(self) -> None:
        """From any thread: the chores come before the next request."""
        try:  # noqa: SIM105
            os.write(self._ringer, b"!")
        except BlockingIOError:
            pass
        self._round_ends = 0

    def stop(self) -> None:
        self._stopped = True
        self.end_round()

    def run(self, serve: Callable[[memoryview], None], chores: Callable[[], None]) -> None:
        """Returns after `stop`, or when the mount has gone."""
        # A killed caller takes its request back, and a blocking read would then stop all else.
        os.set_blocking(self._device.fd, False)
        self._sources.register(self._device.fd, select.POLLIN)
        buffer = memoryview(bytearray(_MAX_REQUEST_BYTES))
        receive = io.FileIO(self._device.fd, closefd=False).readinto
        now = spin_ends = 0
        while not self._stopped:
            if now >= self._round_ends:
                self._start_round(chores, sleeps=False)
            try:
                size = receive(buffer)
            except OSError as error:
                if error.errno in (errno.ENODEV, errno.ECONNABORTED):
                    return
                if error.errno != errno.ENOENT:  # a request that was taken back
                    raise
                continue
            if size:
                serve(buffer[:size])
                now = monotonic_ns()
                spin_ends = now + _SPIN_NS
            elif self._crowded_until < now < spin_ends:
                os.sched_yield()
                before, now = now, monotonic_ns()
                if now - before > _CROWDED_GAP_NS:
                    self._stop_spinning(now)
            else:
                self._start_round(chores, sleeps=True)
                now = monotonic_ns()

    def _start_round(self, chores: Callable[[], None], sleeps: bool) -> None:
        now, patience_ms = monotonic_ns(), None
        if self._paused:
            for fd in [fd for fd, until in self._paused.items() if until <= now]:
                del self._paused[fd]
                self._sources.register(fd, select.POLLIN)
        if self._paused:
            patience_ms = (min(self._paused.values()) - now) / 1e6
        ready = self._sources.poll(patience_ms if sleeps else 0)
        if sleeps and len(ready) == 1 and ready[0][0] == self._device.fd:
            return
        self._round_ends = monotonic_ns() + _ROUND_NS
        for fd, _ in ready:
            if fd == self._bell:
                os.read(fd, 4096)
            elif hear := self._listeners.get(fd):
                started = monotonic_ns()
                hear()
                self._sources.unregister(fd)
                now = monotonic_ns()
                pause = min(max(now - started, _SHORTEST_PAUSE_NS), _LONGEST_PAUSE_NS)
                self._paused[fd] = now + pause
        due = len(self._calls)
        chores()
        for _ in range(due):
            self._calls.popleft()()

    def _stop_spinning(self, now: int) -> None:
        recurs = now - self._crowded_until < _SHORTEST_REST_NS
        self._rest_ns = min(self._rest_ns * 2, _LONGEST_REST_NS) if recurs else _SHORTEST_REST_NS
        self._crowded_until = now + self._rest_ns
