"""Listing folders by descriptor. A walk follows no symlink, and the mount judges each folder."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from operator import attrgetter
from typing import Any

from policyfs.mcp import limits
from policyfs.mcp.errors import Truncated, daemon_is_gone
from policyfs.mcp.workspace import Workspace

NORMAL, PROTECTED = "normal", "protected"
Entry = os.DirEntry[str]

UNLISTABLE = (PermissionError, FileNotFoundError, NotADirectoryError)

_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_SURELY_NORMAL_BELOW = 1 << 63
_BATCH = 1000
_NAME = attrgetter("name")


def mark(level: str) -> str:
    return "" if level == NORMAL else f" [{level}]"


def too_many_entries() -> Truncated:
    return Truncated(f"more than {limits.RESULT_ENTRIES} entries; ask for less at once")


def check_depth(depth: int) -> None:
    if depth >= limits.DEPTH:
        raise Truncated(f"folders are nested more than {limits.DEPTH} deep")


class Folder:
    def __init__(self, space: Workspace, fd: int, path: str, level: str, depth: int) -> None:
        self._space = space
        self._level = level
        self.fd = fd
        self.prefix = path.rstrip("/") + "/"
        self.depth = depth

    def __enter__(self) -> "Folder":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.fd)

    def unsorted(self) -> Iterator[list[Entry]]:
        with os.scandir(self.fd) as scan:
            while batch := list(islice(scan, _BATCH)):
                self._space.call.advance_in_time(len(batch))
                yield batch

    def entries(self) -> list[Entry]:
        return sorted([entry for batch in self.unsorted() for entry in batch], key=_NAME)

    def level(self, entry: Entry) -> str:
        """Restricted entries have a high inode number and no write bits: few need a question."""
        if entry.inode() < _SURELY_NORMAL_BELOW:
            return NORMAL
        try:
            mode = entry.stat(follow_symlinks=False).st_mode
            if mode & 0o222:
                return NORMAL
            if mode & 0o777 and self._level == "read_only":
                return self._level
            return self._space.level(self.prefix + entry.name)
        except OSError as error:
            if daemon_is_gone(error):
                raise
            return NORMAL  # it has just gone, or the chain allows nothing on it

    def enter(self, entry: Entry, level: str = NORMAL) -> "Folder":
        check_depth(self.depth)
        fd = os.open(entry.name, _FLAGS, dir_fd=self.fd)
        return Folder(self._space, fd, self.prefix + entry.name, level, self.depth + 1)

    def enter_if_listable(self, entry: Entry, level: str) -> "Folder | None":
        try:
            return None if level == PROTECTED else self.enter(entry, level)
        except UNLISTABLE:
            return None


class Listings:
    """For a walk that needs no descriptors. The mount lists many folders in one answer."""

    def __init__(self, space: Workspace, not_entered: Collection[str]) -> None:
        self._space = space
        self._not_entered = not_entered  # only saves work: such a folder can still be asked for
        self._ahead: dict[str, list[list[Any]]] = {}

    def rows(self, real_path: str, level: str) -> Sequence[Sequence[Any]]:
        """As `Mount.listings` gives them, in the order of their names."""
        if real_path not in self._ahead:
            with suppress(OSError):  # opening the folder reports it
                self._ahead |= self._space.mount.listings(real_path, self._not_entered)
        if (rows := self._ahead.pop(real_path, None)) is not None:
            self._space.call.advance_in_time(len(rows))
            return rows
        with open_folder(self._space, real_path, level) as folder:
            return [
                (entry.name, entry.is_dir(follow_symlinks=False), folder.level(entry))
                for entry in folder.entries()
            ]


@contextmanager
def open_folder(space: Workspace, real_path: str, level: str = NORMAL) -> Iterator[Folder]:
    with space.open(real_path, os.O_RDONLY | os.O_DIRECTORY) as fd:
        yield Folder(space, fd, real_path, level, 0)


@contextmanager
def asked_folder(space: Workspace, given: str) -> Iterator[Folder]:
    with space.attempt("scandir", given) as (path,):
        allowed = space.ask("readdir", path)
        with open_folder(space, allowed.path, allowed.level) as folder:
            yield folder
