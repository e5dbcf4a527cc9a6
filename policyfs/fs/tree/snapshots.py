"""The listings that a folder's readers are part-way through.

A reader may get its first entries from the kernel's cache and the rest from us, so an offset alone
must say which listing it belongs to. Each listing has its own range of them. Within it they count
only the entries shown: a gap would give a hidden one away.
"""

from collections import deque

_RANGE = 1 << 16
_MAX_KEPT = 64


class Snapshot:
    __slots__ = ("base", "names", "resume")

    def __init__(self, names: list[bytes], base: int) -> None:
        self.names = names
        self.base = base
        self.resume = [0, 0, 0]  # by offset: where in `names` to go on; first come . and ..

    def covers(self, offset: int) -> bool:
        return 0 <= offset - self.base < len(self.resume)


class Readers:
    __slots__ = ("_next_base", "_snapshots", "count")

    def __init__(self) -> None:
        self.count = 0
        self._next_base = 0
        self._snapshots: deque[Snapshot] = deque(maxlen=_MAX_KEPT)

    def start(self, names: list[bytes]) -> Snapshot:
        return self.keep(Snapshot(names, self._next_base))

    def keep(self, snapshot: Snapshot) -> Snapshot:
        if snapshot not in self._snapshots:
            self._snapshots.append(snapshot)
            ranges = (len(snapshot.names) + 2) // _RANGE + 1
            self._next_base = max(self._next_base, snapshot.base + ranges * _RANGE)
        return snapshot

    def find(self, offset: int) -> Snapshot | None:
        return next((each for each in self._snapshots if each.covers(offset)), None)
