"""Stands between an open file with a secret name and whoever holds it.

Every byte that reaches a caller or the page cache passes here, and is one that was judged. So once
the host has put a secret into the file, no descriptor or mapping can read or overwrite it.
"""

import contextlib
import errno
import os
from collections.abc import Callable
from typing import TypeVar

from policyfs.policy.classifier import Place
from policyfs.policy.disk import Readable
from policyfs.policy.secrets.blocks import Blocks, Changed
from policyfs.policy.secrets.readings import Reading, Readings

T = TypeVar("T")


class Guard:
    """It never makes a request wait, since one that has begun to write cannot start again."""

    def __init__(self, place: Place, readings: Readings) -> None:
        self.place = place
        self._readings = readings

    def is_ordinary(self, file: Readable) -> bool:
        return self._readings.of_file(self.place, file, may_wait=False).finding.is_ordinary

    def read(self, file: Readable, size: int, offset: int) -> bytes:
        return self._use(file, lambda blocks: blocks.read(file.read, size, offset))

    def write(self, file: Readable, write: Callable[[], int], data: bytes, at: int | None) -> int:
        """At the file's end if `at` is None."""

        def write_checked(blocks: Blocks) -> int:
            return blocks.write(file.read, write, data, blocks.size if at is None else at)

        return self._use(file, write_checked, changes=True)

    def truncate(self, file: Readable, truncate: Callable[[], None], size: int) -> None:
        self._use(file, lambda blocks: blocks.truncate(file.read, truncate, size), changes=True)

    def _use(self, file: Readable, action: Callable[[Blocks], T], changes: bool = False) -> T:
        readings = self._readings
        with readings.lock:
            if reading := readings.kept(self.place, file.stat()):
                with contextlib.suppress(Changed):
                    return self._apply(reading, file, action, changes)
            reading = readings.of_file(self.place, file, may_wait=False)
            return self._apply(reading, file, action, changes)

    def _apply(
        self, reading: Reading, file: Readable, action: Callable[[Blocks], T], changes: bool
    ) -> T:
        if not reading.finding.is_ordinary:
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        size_before = reading.blocks.size
        result = action(reading.blocks)
        if changes:
            self._readings.note_written(reading, file.stat(), size_before)
        return result
