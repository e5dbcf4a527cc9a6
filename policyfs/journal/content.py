"""Puts a file's content together, from the journal's images and from the file where it now is."""

import bisect
import functools
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple
from zlib import crc32

from policyfs.journal import log
from policyfs.journal.disk import READ, copy_range, erase, open_path, state_at, write_at
from policyfs.journal.folders import is_git_index
from policyfs.journal.history import History, Image, Item, Span
from policyfs.journal.images import SMALL_BYTES
from policyfs.journal.log import State
from policyfs.linux.descriptor import Descriptor

_MAX_INDEX_BYTES = 256 << 20


class Unavailable(Exception):
    """The message says why, in words that follow a file's name."""


class Piece(NamedTuple):
    start: int
    end: int
    image: Image


class Recipe(NamedTuple):
    """The content from before the run: `pieces`, over `base` if they leave gaps."""

    size: int
    pieces: list[Piece]
    base: Image | None


def pieces_of(item: Item) -> list[Piece]:
    """In order, without overlaps."""
    pieces: list[Piece] = []
    for image in item.images:
        start, end = image.start, min(image.end, item.first.size)
        position = bisect.bisect(pieces, start, key=lambda piece: piece.end)
        while start < end:
            following = pieces[position] if position < len(pieces) else Piece(end, end, image)
            if start < following.start:
                pieces.insert(position, Piece(start, min(following.start, end), image))
                position += 1
            start, position = following.end, position + 1
    return pieces


def is_whole(item: Item, pieces: list[Piece]) -> bool:
    return sum(piece.end - piece.start for piece in pieces) == item.first.size


def _open(image: Image) -> int:
    try:
        if image.file.startswith("//"):
            return open_path(image.file[1:], READ)
        try:
            return os.open(image.file, READ)
        except PermissionError:
            os.chmod(image.file, 0o600)  # a removed file still has its mode
            return os.open(image.file, READ)
    except OSError as error:
        raise Unavailable(f"its earlier content cannot be read: {error.strerror}") from None


def in_the_project(path: str, size: int) -> Image:
    """The doubled slash marks a path on which no symlink may be followed."""
    return Image(0, size, "/" + path, 0, None)


def _bytes_of(image: Image, start: int, end: int) -> bytes:
    with Descriptor(_open(image)) as fd:
        if image.crc is None:
            return os.pread(fd, end - start, start)
        data = os.pread(fd, image.end - image.start, image.offset)
    if crc32(data) != image.crc:
        raise Unavailable("its image in the journal is damaged")
    return data[start - image.start : end - image.start]


def verify(recipe: Recipe) -> None:
    for image in {piece.image for piece in recipe.pieces} | {recipe.base}:
        if image and image.crc is not None:
            _bytes_of(image, image.start, image.start)
        elif image:
            with Descriptor(_open(image)) as fd:
                if os.fstat(fd).st_size < image.end:
                    raise Unavailable("its image in the journal is cut short")


def read(recipe: Recipe) -> bytes:
    base = recipe.base
    data = bytearray(_bytes_of(base, 0, min(base.end, recipe.size)) if base else b"")
    data += bytes(recipe.size - len(data))
    for start, end, image in recipe.pieces:
        data[start:end] = _bytes_of(image, start, end)
    return bytes(data)


def write_piece(piece: Piece, fd: int) -> None:
    start, end, image = piece
    if image.crc is not None:
        write_at(fd, _bytes_of(image, start, end), start)
        return
    erase(fd, start, end)  # the copy skips holes
    with Descriptor(_open(image)) as source:
        copy_range(source, fd, start, end)


class Contents:
    def __init__(self, history: History) -> None:
        self._history = history

    @functools.cached_property
    def holders(self) -> dict[Item, list[str]]:
        """Where the run left each item that it did not make."""
        holders: dict[Item, list[str]] = {}
        for path, spans in self._history.paths.items():
            if (item := spans[-1].after) and not item.made:
                holders.setdefault(item, []).append(path)
        return holders

    @functools.cached_property
    def _names(self) -> dict[Item | None, set[str]]:
        names: dict[Item | None, set[str]] = {}
        for path, spans in self._history.paths.items():
            for span in spans:
                for item in (span.before, span.after):
                    names.setdefault(item, set()).add(path)
        return names

    def names_of(self, spans: Sequence[Span]) -> set[str]:
        """Every path at which the content of these spans was before the run, or after it."""
        items = {item for span in spans for item in (span.before, span.after) if item}
        return {path for item in items for path in self._names[item]}

    @functools.cached_property
    def _results(self) -> dict[tuple[object, ...], Image]:
        results = {}
        for folder in self._history.folders:
            try:
                with open(f"{folder}/results.log", "rb") as file:
                    records = log.read(file.read())
            except OSError:
                continue
            for record in records:
                if len(record) == 7:
                    *stamp, offset, size, crc = record
                    results[*stamp] = Image(0, size, f"{folder}/results", offset, crc)
        return results

    def _result(self, kind: str, state: State) -> Image | None:
        return self._results.get((kind, state.key, state.size, state.mtime))

    def as_left(self, item: Item, *paths: str, anyhow: bool = False) -> Image:
        """All of the file as the run left it. `anyhow` takes it with someone's later edits."""
        if not item.last.size and not item.open:
            return Image(0, 0, os.devnull, 0, None)
        found = {path: state_at(path) for path in (*paths, *self.holders.get(item, ()))}
        for path, state in found.items():
            if state and item.is_at(state):
                return in_the_project(path, state.size)
        if item.kept and (kept := _state_of_kept(item.kept)):
            is_intact = (kept.size, kept.mtime) == (item.last.size, item.last.mtime)
            if is_intact or item.open or (anyhow and kept.size >= item.last.size):
                return Image(0, kept.size, item.kept, 0, None)
        if not item.open and (result := self._result("text", item.last)):
            return result
        for path, state in found.items():
            if anyhow and state and state.is_file:
                return in_the_project(path, state.size)
        if item.kept:
            raise Unavailable("its image in the journal is missing or has been changed")
        raise Unavailable("someone has changed it since, and the journal has no whole copy")

    def earlier(self, item: Item, *paths: str, anyhow: bool = False) -> Recipe:
        pieces = pieces_of(item)
        if item.lost:
            raise Unavailable("the journal's records of it are damaged")
        base = None if is_whole(item, pieces) else self.as_left(item, *paths, anyhow=anyhow)
        return Recipe(item.first.size, pieces, base)

    # Rewritten, but the same

    def is_as_left(self, item: Item, path: str, found: State) -> bool:
        """Whether the file differs from how the run left it in nothing but its time."""
        return self._is_same(item.last, path, found, lambda: _live(path, found), item)

    def continues(self, item: Item, path: str, following: Item) -> bool:
        """Whether someone who came between two of the run's changes changed nothing."""
        first = following.first
        return self._is_same(item.last, path, first, lambda: read(self.earlier(following)), item)

    def is_as_before(self, item: Item, path: str, found: State) -> bool:
        if found.is_file and found[1:5] == item.first[1:5] and found.size <= SMALL_BYTES:
            try:
                return read(self.earlier(item)) == _live(path, found)
            except (Unavailable, OSError):
                return False
        return False

    def is_refreshed_index(self, path: str, before: Item, after: Item) -> bool:
        """Whether the run's git only brought the index's file times up to date."""
        return is_git_index(path) and self.continues(after, path, before)

    def _is_same(
        self, left: State, path: str, other: State, content: Callable[[], bytes], item: Item
    ) -> bool:
        if not (left.is_file and other.is_file) or item.open:
            return False
        try:
            if is_git_index(path) and other.size <= _MAX_INDEX_BYTES:
                from policyfs.journal.git_index import digest_of

                if result := self._result("index", left):
                    digest: bytes | None = _bytes_of(result, 0, result.end)
                else:
                    digest = digest_of(_bytes_of(self.as_left(item, path), 0, left.size))
                return digest is not None and digest == digest_of(content())
            result = self._result("text", left) if left[1:5] == other[1:5] else None
            return result is not None and _bytes_of(result, 0, result.end) == content()
        except (Unavailable, OSError):
            return False


def _live(path: str, found: State) -> bytes:
    return _bytes_of(in_the_project(path, found.size), 0, found.size)


def _state_of_kept(path: str) -> State | None:
    try:
        return State.of(os.lstat(path))
    except OSError:
        return None
