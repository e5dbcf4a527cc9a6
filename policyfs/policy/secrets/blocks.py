"""A file's content as it was judged, kept as one digest for each block.

The host can change a file at any moment, and its times need not show it. So every byte that is
served is checked against these digests, and a write through the mount updates them from its own
data, never from what the disk holds afterwards.
"""

import errno
import hashlib
import os
from collections.abc import Callable

BLOCK_BYTES = 16 << 10
MAX_WRITTEN_BYTES = 1 << 30

Read = Callable[[int, int], bytes]  # size, offset


class Changed(OSError):
    """The file no longer holds what was judged."""

    def __init__(self) -> None:
        super().__init__(errno.ESTALE, os.strerror(errno.ESTALE))


def _digest(index: int, block: bytes) -> int:
    """Zeros at a block's end do not count, so lengthening a file changes no digest."""
    if not (block := block.rstrip(b"\0")):
        return 0
    return int.from_bytes(hashlib.sha256(index.to_bytes(8) + block).digest())


class Blocks:
    def __init__(self) -> None:
        self.size = 0
        self.fingerprint = 0  # of all the content
        self._digests: dict[int, int] = {}

    @classmethod
    def of(cls, read: Read, size: int) -> "Blocks":
        blocks = cls()
        blocks.size = size
        for start in range(0, size, BLOCK_BYTES):
            blocks._keep(read(min(BLOCK_BYTES, size - start), start), start)
        return blocks

    def matches(self, other: "Blocks") -> bool:
        return (self.size, self.fingerprint) == (other.size, other.fingerprint)

    def read(self, read: Read, size: int, offset: int) -> bytes:
        start, span = self._span(read, offset, offset + size)
        return span[offset - start : offset - start + size]

    def write(self, read: Read, write: Callable[[], int], data: bytes, offset: int) -> int:
        """`write` puts the data into the file, and says how much of it went in."""
        _check_size(offset + len(data))
        start, span = self._span(read, offset, offset + len(data))
        written = write()
        at = offset - start
        self._keep(span[:at].ljust(at, b"\0") + data[:written] + span[at + written :], start)
        self.size = max(self.size, offset + written)
        return written

    def truncate(self, read: Read, truncate: Callable[[], None], size: int) -> None:
        _check_size(size)
        start, span = self._span(read, size, size)
        truncate()
        for index in [index for index in self._digests if index * BLOCK_BYTES >= start]:
            self.fingerprint ^= self._digests.pop(index)
        self._keep(span[: size - start], start)
        self.size = size

    def _span(self, read: Read, first: int, end: int) -> tuple[int, bytes]:
        """The whole blocks around a range, checked, and where they start."""
        start = first - first % BLOCK_BYTES
        length = max(0, min(end + -end % BLOCK_BYTES, self.size) - start)
        span = read(length, start) if length else b""
        for at in range(0, length, BLOCK_BYTES):
            index = (start + at) // BLOCK_BYTES
            if _digest(index, span[at : at + BLOCK_BYTES]) != self._digests.get(index, 0):
                raise Changed
        return start, span

    def _keep(self, span: bytes, start: int) -> None:
        for at in range(0, len(span), BLOCK_BYTES):
            index = (start + at) // BLOCK_BYTES
            digest = _digest(index, span[at : at + BLOCK_BYTES])
            self.fingerprint ^= self._digests.get(index, 0) ^ digest
            self._digests[index] = digest


def _check_size(size: int) -> None:
    if size > MAX_WRITTEN_BYTES:
        raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))
