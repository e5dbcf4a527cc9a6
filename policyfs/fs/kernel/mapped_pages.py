"""Keeps a mapping on the mount from undoing what the host wrote beside it.

The kernel writes a mapped page back whole, with bytes as old as the page. So while a file could be
mapped for writing, we remember each page as the kernel has it, and write only the bytes that
differ.
"""

import mmap
import re
from collections.abc import Iterator

from policyfs.fs.disk.handles import Handle

_PAGE = mmap.PAGESIZE
_ZEROS = bytes(_PAGE)
MAX_REMEMBERED_BYTES = 128 << 20  # for one file
_differing_runs = re.compile(rb"[^\0]+").finditer


class MappedPages:
    __slots__ = ("_pages", "handles")

    def __init__(self) -> None:
        self.handles = 0  # through which it could be mapped for writing
        self._pages: dict[int, bytes] = {}

    def note_read(self, offset: int, size: int, content: bytes) -> None:
        """For whole pages. The kernel fills those past the file's end with zeros."""
        for at in range(0, size, _PAGE):
            self._remember(offset + at, content[at : at + _PAGE].ljust(_PAGE, b"\0"))

    def note_written(self, offset: int, data: bytes | memoryview) -> None:
        """For a write that the kernel has also made to its own pages."""
        for start, at, part in _by_page(offset, data):
            if len(part) == _PAGE:
                self._remember(start, part)
            elif (page := self._pages.get(start)) is not None:
                self._pages[start] = page[:at] + part + page[at + len(part) :]

    def forget(self, start: int, end: int = 1 << 63) -> None:
        """For pages that have changed in a way that we do not follow."""
        first = start - start % _PAGE
        few = end - first < len(self._pages) * _PAGE
        for each in range(first, end, _PAGE) if few else list(self._pages):
            if first <= each < end:
                self._pages.pop(each, None)

    def write_back(self, file: Handle, offset: int, data: bytes | memoryview) -> int:
        real = file.read(len(data), offset)
        parts = list(_by_page(offset, data))
        known = [self._pages.get(start, b"")[at : at + len(part)] for start, at, part in parts]
        if b"".join(known) == real and len(real) == len(data):
            _write_all(file, data, offset)
        else:
            for (start, at, part), before in zip(parts, known, strict=True):
                for first, last in _changes(before, part):
                    _write_all(file, part[first:last], start + at + first)
        self.note_written(offset, data)
        return len(data)

    def _remember(self, start: int, page: bytes) -> None:
        if start in self._pages or len(self._pages) < MAX_REMEMBERED_BYTES // _PAGE:
            self._pages[start] = _ZEROS if page == _ZEROS else page


def _by_page(offset: int, data: bytes | memoryview) -> Iterator[tuple[int, int, bytes]]:
    """Each page's start, and where in it which part of the data goes."""
    for start in range(offset - offset % _PAGE, offset + len(data), _PAGE):
        first = max(start, offset)
        yield start, first - start, bytes(data[first - offset : start + _PAGE - offset])


def _changes(before: bytes, now: bytes) -> list[tuple[int, int]]:
    if not before:
        return [(0, len(now))]
    difference = (int.from_bytes(before) ^ int.from_bytes(now)).to_bytes(len(now))
    return [run.span() for run in _differing_runs(difference)]


def _write_all(file: Handle, data: bytes | memoryview, offset: int) -> None:
    """The kernel takes any answer to a write-back for the whole."""
    while data:
        written = file.write(data, offset)
        data, offset = data[written:], offset + written
