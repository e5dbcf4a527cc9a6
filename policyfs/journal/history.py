"""Replays a log into what each path held before the run, and what the run left there.

A run's undos can be replayed with it. The result is what is left of the run, which is how an undo
that was killed half-way gets finished by the next.
"""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from policyfs.journal import log
from policyfs.journal.disk import state_at
from policyfs.journal.log import Record, State
from policyfs.journal.open_files import last_written
from policyfs.journal.runs import Run
from policyfs.journal.sealing import sealed_log

_KINDS = (
    *("see", "change", "left", "xattrs", "image", "make", "made", "link", "remove"),
    *("begin", "member", "coming", "keep", "move", "leave", "arrive", "damaged", "run"),
)


class Image(NamedTuple):
    """Bytes `start` to `end` of a file as it was, at `offset` in one of the journal's."""

    start: int
    end: int
    file: str
    offset: int
    crc: int | None


class Item:
    """A file, folder or link, for as long as nobody but the run changes it."""

    # Defaults on the class, since a large run has 100,000 of these.
    made = False
    edited = False  # in its content or extended attributes
    open = False  # the log does not say how the run left it
    opened_by: str | None = None  # the folder of the run that last began to edit it
    undone = False  # an undo was the last to edit it
    lost = False  # damage took some of its records
    kept: str | None = None  # where the file itself was moved when it was removed
    xattrs: dict[str, str] | None = None
    images: Sequence[Image] = ()  # where they overlap, the earliest counts

    def __init__(self, state: State) -> None:
        self.first = self.last = state

    def is_at(self, found: State) -> bool:
        """Whether this is the item, as the run left it."""
        last = self.last
        if self.open:
            return last.key in (0, found.key) and last.is_same_kind(found)
        return last.looks_like(found)


class Span:
    """A stretch of one path's history. A change by someone else starts the next."""

    __slots__ = ("after", "before", "undone")

    def __init__(self, before: Item | None, after: Item | None, undone: bool = False) -> None:
        self.before = before
        self.after = after
        self.undone = undone

    @property
    def changes(self) -> bool:
        before, after = self.before, self.after
        if before is None or after is None:
            return before is not after
        if after.open or not before.first.looks_like(after.last):
            return True
        return not after.undone and (after is not before or after.edited)


class History:
    def __init__(self, run: Run, with_undos: bool = False) -> None:
        self.run = run
        self.paths: dict[str, list[Span]] = {}
        self.damage: list[str] = []
        self.folders = [run.folder]
        self._items: dict[int, Item] = {}
        self._members: list[str] = []
        self._arriving: list[tuple[str, State]] = []
        self._just_made: Item | None = None
        self._backwards = False
        self._enter(run)

        content, position = self._log_of(run), 0
        for undo, backwards in run.undos() if with_undos else ():
            end = max(position, undo.about.get("lengths", {}).get(run.id, len(content)))
            self._replay(run, content[position:end], False)
            self._replay(undo, self._log_of(undo), backwards)
            self.folders.append(undo.folder)
            position = end
        self._replay(run, content[position:], False)
        if len(content) < run.end.get("length", 0):
            self._distrust_open_items()
        for folder in self.folders:
            self._close_edited_since(folder)

    def _close_edited_since(self, folder: str) -> None:
        """Any state of an open item counts as the run's, unless its last write is on record."""
        written = last_written(folder)
        differing = []
        for path, spans in self.paths.items() if written else ():
            item = spans[-1].after if spans else None
            if item and item.open and item.opened_by == folder and item.last.key in written:
                with contextlib.suppress(OSError):
                    found, left = state_at(path), written[item.last.key]
                    if not (found and left.looks_like(found)):
                        differing.append((item, left))
        again = last_written(folder) if differing else {}
        for item, left in differing:
            if again.get(left.key) == left:  # else the run itself has just written
                item.last, item.open, item.edited = left, False, True

    def _log_of(self, run: Run) -> bytes:
        content = sealed_log(run)
        if run.end and (len(content) < run.end.get("length", 0) or content[-1:] != b"\n"):
            self._note_damage(run, "its end is missing")
        return content

    def _note_damage(self, run: Run, what: str) -> None:
        message = f"the journal of run {run.id} is damaged: {what}, so some changes may be unknown"
        if message not in self.damage:
            self.damage.append(message)

    def _enter(self, run: Run) -> None:
        self._folder = run.folder
        self._top = run.roots[0]
        self._prefix = self._top.rstrip("/") + "/"

    def _replay(self, run: Run, content: bytes, backwards: bool) -> None:
        self._enter(run)
        self._backwards = backwards
        records = log.read(content)
        steps = {kind: getattr(self, f"_{kind}") for kind in _KINDS}
        failed: Record = ["failed"]
        for record, following in zip(records, [*records[1:], None], strict=False):
            if following != failed and record != failed:
                try:
                    steps[record[0]](*record[1:])
                except (LookupError, TypeError, ValueError):
                    self._distrust_open_items()
                    self._note_damage(run, "it has records that cannot be read")

    def _path(self, name: str) -> str:
        return name if name[0] == "/" else self._top if name == "." else self._prefix + name

    def _sight(self, name: str | None, fields: Record, covered: int) -> Item:
        state = State(*fields)
        spans = None if name is None else self.paths.setdefault(self._path(name), [])
        item = spans[-1].after if spans else None
        if item is None or not (item.is_at(state) or (item.last.is_folder and state.is_folder)):
            item = self._items.get(state.key)
            is_other_name = item and (
                spans is None or (max(state.links, item.first.links) > 1 and not item.made)
            )
            if item is None or not is_other_name or state.is_folder or not item.is_at(state):
                item = Item(state)
                if covered:
                    item.lost = True
            if spans is not None:
                spans.append(Span(item, item))
        elif state.is_folder and not item.open and item.first.looks_like(item.last):
            item.first = state._replace(mtime=item.first.mtime)  # a chmod by the owner stays
        if item.open:  # the run was killed with it open, and this is its undo
            item.open, item.edited = False, True
        item.last = state
        self._items[state.key] = item
        return item

    def _bind(self, path: str, item: Item | None) -> None:
        """The path was empty, or held what its last span says."""
        spans = self.paths[path]
        spans[-1].after, spans[-1].undone = item, self._backwards

    def _fill(self, path: str, item: Item) -> None:
        """The path was empty."""
        spans = self.paths.get(path)
        if spans and spans[-1].after is None:
            self._bind(path, item)
        else:
            self.paths.setdefault(path, []).append(Span(None, item, self._backwards))

    # One method for each kind of record

    def _damaged(self) -> None:
        raise ValueError

    def _distrust_open_items(self) -> None:
        for item in self._items.values():
            if item.open and not item.made:
                item.lost = True
        self._just_made = None

    def _see(self, name: str, state: Record, covered: int) -> None:
        self._sight(name, state, covered)

    def _begin(self) -> None:
        self._members, self._arriving = [], []

    def _member(self, name: str, state: Record, covered: int) -> None:
        self._sight(name, state, covered)
        self._members.append(self._path(name))

    def _run(self, about: object) -> None:
        """Only for `Run`."""

    def _keep(self, number: int) -> None:
        """Only for sealing."""

    def _make(self, name: str, kind: int, detail: str | int) -> None:
        item = self._just_made = Item(State(0, kind, 0, 0, 0, 0, 0, 1, detail))
        item.made = item.open = True
        self._fill(self._path(name), item)

    def _made(self, key: int) -> None:
        if item := self._just_made:
            item.last = State(key, *item.last[1:])
            self._items[key] = item

    def _change(
        self, name: str | None, state: Record, covered: int, xattrs: dict[str, str] | None
    ) -> None:
        item = self._sight(name, state, covered)
        item.open, item.opened_by = True, self._folder
        if item.xattrs is None and not item.edited:
            item.xattrs = xattrs

    def _left(self, fields: Record, edited: int) -> None:
        item = self._items[fields[0]]
        fields[8] = fields[8] or item.last.detail
        item.last, item.open = State(*fields), False
        if edited:
            item.edited, item.undone = True, self._backwards

    def _xattrs(self, key: int, xattrs: dict[str, str]) -> None:
        item = self._items[key]
        if item.xattrs is None:
            item.xattrs = xattrs

    def _image(self, key: int, start: int, end: int, file: str, at: int, crc: int | None) -> None:
        item = self._items[key]
        if not isinstance(item.images, list):
            item.images = []
        item.images.append(Image(start, end, f"{self._folder}/{file}", at, crc))

    def _link(self, source: str, name: str) -> None:
        if item := self.paths[self._path(source)][-1].after:
            self._fill(self._path(name), item)

    def _remove(self, name: str, state: Record, covered: int, kept: int) -> None:
        item = self._sight(name, state, covered)
        if kept:
            item.kept = log.kept_path(self._folder, kept)
        self._bind(self._path(name), None)

    def _leave(self, name: str) -> None:
        for path in self._members:
            self._bind(path, None)

    def _coming(self, name: str, state: Record) -> None:
        self._arriving.append((self._path(name), State(*state)))

    def _arrive(self, name: str) -> None:
        for path, state in self._arriving:
            item = self._items.get(state.key)
            if item is None or not item.is_at(state):  # this run did not put it there
                item = self._items[state.key] = Item(state)
                item.made = True
            self._fill(path, item)

    def _move(self, old_name: str, new_name: str, replaces: int, kept: int) -> None:
        old, new = self._path(old_name), self._path(new_name)
        moving = [(path, self.paths[path][-1].after) for path in self._members]
        if replaces:
            replaced = self.paths[new][-1].after
            if replaced is self.paths[old][-1].after:
                return  # two names of one file: both stay
            if replaced and kept:
                replaced.kept = log.kept_path(self._folder, kept)
            self._bind(new, None)
        for path, _ in moving:
            self._bind(path, None)
        for path, item in moving:
            source, target = (old, new) if (path + "/").startswith(old + "/") else (new, old)
            if item:
                self._fill(target + path[len(source) :], item)
