"""Records changes to one file's content and attributes."""

import contextlib
import json
import os
from collections.abc import Callable
from stat import S_ISREG
from time import monotonic
from typing import TypeVar

from policyfs.journal.disk import PIN, link_text, xattrs_of
from policyfs.journal.images import SMALL_BYTES
from policyfs.journal.log import key_of, state_text
from policyfs.journal.notebook import Notebook
from policyfs.journal.recent import Recent
from policyfs.linux.descriptor import Descriptor
from policyfs.linux.paths import through

T = TypeVar("T")

TO_THE_END = 1 << 63
_BLOCK_BYTES = 4096
_MAX_BLOCKS_REMEMBERED = 1 << 16
_SAME_BURST_SECONDS = 0.001


def token(path: str | None, found: os.stat_result) -> int:
    """Stands for a file under one name, as long as nobody touches it."""
    return hash((path, found.st_ino, found.st_size, found.st_mtime_ns, found.st_mode))


class Writers:
    """`covered` holds the files that need no image: the run made them, or has saved them whole."""

    def __init__(self, book: Notebook) -> None:
        self.book = book
        self.covered = Recent(100_000)
        self.by_key: dict[int, Writer] = {}

    def of(self, path: str | None, found: os.stat_result) -> "Writer":
        """Records nothing yet. It is to be closed."""
        key = key_of(found)
        writer = self.by_key.get(key)
        if writer is None:
            writer = self.by_key[key] = Writer(self, key, path, found)
        elif writer.path is None and found.st_nlink:  # it has another name
            writer.pause()
            writer.path = path
        writer.users += 1
        return writer

    def is_covered(self, path: str, found: os.stat_result) -> bool:
        """Before a name of the file changes. It then no longer is, under that name."""
        if self.by_key and (writer := self.by_key.get(key_of(found))):
            writer.pause()
        return self.covered.take(token(path, found))

    def renamed(self, key: int, old: str | None, new: str | None) -> None:
        if (writer := self.by_key.get(key)) and writer.path == old:
            writer.path = new


class Writer:
    """Shared by all that have the file open. Each change stands between `before` and `after`."""

    __slots__ = (
        *("_all", "_at", "_begun", "_edited", "_found", "_key", "_saved", "_unsaved_bytes"),
        *("_is_new", "_slot", "path", "users"),
    )

    def __init__(self, writers: Writers, key: int, path: str | None, found: os.stat_result):
        self.path = path
        self.users = 0
        self._all = writers
        self._key = key
        self._found = found  # as our last change left it
        self._at = 0.0
        self._begun = False
        self._edited = False  # more than its mode, owner and times
        self._unsaved_bytes = 0  # what lies beyond needs no image
        self._saved: set[int] | None = None
        self._is_new = False  # it gets no slot: an install makes files by the thousand
        self._slot: int | None = None  # among the open files

    def just_made(self) -> None:
        self._begun = self._edited = self._is_new = True
        self._at = monotonic()

    def before(self, fd: int, start: int = 0, end: int = 0) -> None:
        """`start` and `end` are the bytes that will be lost. It may restart the handler.

        Both are TO_THE_END for an append or for xattrs, and 0 for the mode, owner and times.
        """
        # Someone who writes within a burst of ours cannot be told from us in any case.
        if not self._begun or monotonic() - self._at > _SAME_BURST_SECONDS:
            found = os.fstat(fd)
            if self._begun and token(None, found) != token(None, self._found):
                self.pause()
            if not self._begun:
                if not found.st_nlink:
                    return
                self._begin(fd, found)
        self._release()
        if end:
            if self._unsaved_bytes:
                self._save(fd, start, end)
            self._edited = True

    def after(self, fd: int) -> None:
        if self._begun:
            self._found, self._at = os.fstat(fd), monotonic()
            if not self._is_new and S_ISREG(self._found.st_mode):
                self._release()
                self._slot = self._all.book.open_files.note(self._found)

    def _release(self) -> None:
        if self._slot is not None:
            self._all.book.open_files.release(self._slot)
            self._slot = None

    def edit(self, fd: int, start: int, end: int, act: Callable[[], T]) -> T:
        self.before(fd, start, end)
        try:
            return act()
        finally:
            self.after(fd)

    def close(self) -> None:
        self.users -= 1
        if not self.users:
            self.pause()
            del self._all.by_key[self._key]

    def pause(self) -> None:
        """Records how we have left the file, so that a later edit by the owner shows."""
        if self._begun:
            self._begun = False
            book, found, path = self._all.book, self._found, self.path
            book.report(f'["left",{state_text(found)},{self._edited:d}]')
            self._release()
            if path and S_ISREG(found.st_mode):
                if not self._unsaved_bytes:
                    self._all.covered.add(token(path, found))
                book.results.note(path, found)

    def _begin(self, fd: int, found: os.stat_result) -> None:
        book = self._all.book
        covered = self._all.covered.take(token(self.path, found))
        if not covered:
            self.path = self._true_path(fd)
        seen = f"{book.name(self.path)},{state_text(found, link_text(fd, found))},{covered:d}"
        book.write(f'["change",{seen},{"null" if covered else json.dumps(xattrs_of(fd))}]')
        self._found, self._begun, self._edited, self._saved = found, True, False, None
        self._unsaved_bytes = found.st_size if S_ISREG(found.st_mode) and not covered else 0

    def _true_path(self, fd: int) -> str | None:
        """While the file was open, its name may have gone, or the owner may have moved it."""

        def leads_here(path: str | None) -> bool:
            with contextlib.suppress(OSError):
                if path:
                    with Descriptor(self._all.book.opener(path, PIN)) as pinned:
                        return key_of(os.fstat(pinned)) == self._key
            return False

        if leads_here(self.path):
            return self.path
        with contextlib.suppress(OSError):
            if leads_here(moved := os.readlink(through(fd))):
                return moved
        return None

    def _save(self, fd: int, start: int, end: int) -> None:
        size, book = self._unsaved_bytes, self._all.book
        if size <= SMALL_BYTES:
            start, end = 0, size
        if start >= size:
            return
        first, last = start // _BLOCK_BYTES, -(-min(end, size) // _BLOCK_BYTES)
        if end >= size:
            book.save(fd, self._found, first * _BLOCK_BYTES, size)
            self._unsaved_bytes = first * _BLOCK_BYTES
            return
        if self._saved is None or len(self._saved) > _MAX_BLOCKS_REMEMBERED:
            self._saved = set()
        blocks = range(first, last)
        if not self._saved.issuperset(blocks):
            book.save(fd, self._found, first * _BLOCK_BYTES, min(last * _BLOCK_BYTES, size))
            self._saved.update(blocks[:_MAX_BLOCKS_REMEMBERED])
