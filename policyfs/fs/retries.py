"""Makes sure that an open's second try succeeds.

When a name has changed behind the kernel's back, we answer ESTALE and the kernel looks it up again,
but only once. So that lookup holds on to the file that it finds, and the open that follows gets
that file, however fast the host replaces it.
"""

import os
import time
from typing import NamedTuple

from policyfs.fs.nodes import Node
from policyfs.policy.atlas import Place

_MAX_THREADS = 256
_LIFE_SECONDS = 10


class Held(NamedTuple):
    node: Node
    place: Place
    fd: int


class Retries:
    def __init__(self) -> None:
        self.threads: dict[int, tuple[float, Held | None]] = {}

    def expect(self, thread: int) -> None:
        self.finish(thread)
        if len(self.threads) >= _MAX_THREADS:
            self.finish(next(iter(self.threads)))
        self.threads[thread] = (time.monotonic() + _LIFE_SECONDS, None)

    def is_expected(self, thread: int) -> bool:
        if thread in self.threads and self.threads[thread][0] < time.monotonic():
            self.finish(thread)
        return thread in self.threads

    def hold(self, thread: int, held: Held) -> None:
        self.expect(thread)
        self.threads[thread] = (self.threads[thread][0], held)

    def held(self, thread: int, node: Node) -> Held | None:
        held = self.threads[thread][1]
        return held if held and held.node is node else None

    def finish(self, thread: int) -> None:
        if held := self.threads.pop(thread, (0, None))[1]:
            os.close(held.fd)
