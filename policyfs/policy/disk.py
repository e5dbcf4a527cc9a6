"""What a decision may need to know about the real files. The store provides it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Protocol

MAX_PATH_BYTES = 32_768
TICK_NS, _COARSE_TICK_NS = 2 * 10**7, 2 * 10**9


def clock_tick(file_time_ns: int) -> int:
    """How far a file time may lag the clock. A round one is from a filesystem with a long tick."""
    return TICK_NS if file_time_ns % 10**7 else _COARSE_TICK_NS


class Readable(Protocol):
    def stat(self) -> os.stat_result: ...
    def read(self, size: int, offset: int) -> bytes: ...


class Disk(Protocol):
    @property
    def walking(self) -> AbstractContextManager[None]:
        """Goes around a walk that changes nothing, to keep it linear in a deep tree."""

    def stat(self, path: str) -> os.stat_result | None:
        """Follows no symlink. None if there is no such file."""

    def link_text(self, path: str) -> str | None:
        """None unless the path is a symlink. It may lie outside the roots. Raises if unsure."""

    def entries(self, folder: str) -> Iterator[tuple[str, os.stat_result]]: ...

    def look_into(self, folder: str, names: Iterable[bytes] = ()) -> tuple[bool | None, bool]:
        """Whether a folder folds case (None: as its parent does), and may hold one of the names.

        Raises PermissionError for a folder that cannot be read.
        """

    def spelling(self, folder: str, name: str) -> str | None:
        """In a folder that folds: the name as listed, or None if it is some other alias."""

    def reader(self, path: str) -> AbstractContextManager[Readable]: ...

    def is_utf8(self, path: str) -> bool: ...
