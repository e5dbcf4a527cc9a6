"""Makes sure that an open's second try succeeds.

When a name has changed behind the kernel's back, we answer ESTALE and the kernel looks it up again,
but only once. So that lookup holds on to the file that it finds, and the open that follows gets
that file, however fast the host replaces it.
"""

from policyfs.fs.disk.handles import Pin
from policyfs.fs.tree.nodes import Node
from policyfs.policy.classifier import Place

_MAX_THREADS = 256


class Retry:
    def __init__(self, places: list[Place], node: Node | None) -> None:
        self.paths = {place.path for place in places}
        self.node = node  # the one refused, until a lookup shows that the open came by a name
        self.held: tuple[Place, Pin] | None = None

    def is_for(self, node: Node) -> bool:
        if self.held is None:
            return node is self.node
        return any(place.path == self.held[0].path for place in node.last_places())


class Retries:
    def __init__(self) -> None:
        self.by_thread: dict[int, Retry] = {}

    def expect(self, thread: int, retry: Retry) -> None:
        self.finish(thread)
        if len(self.by_thread) >= _MAX_THREADS:
            self.finish(next(iter(self.by_thread)))
        self.by_thread[thread] = retry

    def hold(self, thread: int, place: Place, file: Pin) -> None:
        retry = Retry([place], None)
        retry.held = (place, file.pin())
        self.expect(thread, retry)

    def finish(self, thread: int) -> None:
        retry = self.by_thread.pop(thread, None)
        if retry and retry.held:
            retry.held[1].close()
