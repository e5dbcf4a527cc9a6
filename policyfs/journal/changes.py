"""What a run changed, path by path, once all that cancels out is gone."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from policyfs.journal.content import Contents
from policyfs.journal.folders import fold_of
from policyfs.journal.history import History, Item, Span
from policyfs.linux.paths import is_within

Kind = Literal["added", "deleted", "modified", "moved"]


class Change(NamedTuple):
    path: str
    name: str  # from the project's top
    kind: Kind
    origin: str | None  # the path that it was moved from
    is_folder: bool
    fold: str | None  # the dependency, build or git folder that it is in
    spans: Sequence[Span]
    undone: bool = False

    def concerns(self, paths: Sequence[str]) -> bool:
        return is_within(self.path, *paths) or bool(self.origin and is_within(self.origin, *paths))


class Counts(NamedTuple):
    added: int = 0
    modified: int = 0
    deleted: int = 0
    moved: int = 0

    @classmethod
    def of(cls, changes: Iterable[Change]) -> "Counts":
        kinds: list[str] = [change.kind for change in changes]
        return cls(*map(kinds.count, cls._fields))

    def __str__(self) -> str:
        counted = (f"{count:,} {kind}" for kind, count in self._asdict().items() if count)
        return ", ".join(counted) or "no changes"


def net_spans(history: History, contents: Contents) -> dict[str, list[Span]]:
    """Only the paths that changed. One has several spans if someone edited it in between."""
    net = {}
    for path, spans in history.paths.items():
        if len(spans) > 1:
            spans = _joined(path, spans, contents)  # noqa: PLW2901
            if spans:
                net[path] = spans
        elif spans and _changes(path, spans[0], contents):
            net[path] = spans
    return net


def _changes(path: str, span: Span, contents: Contents) -> bool:
    before, after = span.before, span.after
    return span.changes and not (
        before and after and contents.is_refreshed_index(path, before, after)
    )


def _joined(path: str, spans: list[Span], contents: Contents) -> list[Span]:
    first, last = spans[0], spans[-1]
    if (last.after.undone if last.after else last.undone) and not Span(
        first.before, last.after
    ).changes:
        return []
    joined = [first]
    for span in spans[1:]:
        left, found = joined[-1].after, span.before
        if _is_back(joined[0].before, found):
            joined = [span]
        elif left and found and contents.continues(left, path, found):
            joined[-1] = Span(joined[-1].before, span.after, span.undone)
        else:
            joined.append(span)
    return [span for span in joined if _changes(path, span, contents)]


def _is_back(before: Item | None, found: Item | None) -> bool:
    """Whether someone had already taken the run's change back."""
    return before.first.looks_like(found.first) if before and found else before is found


def moves_in(net: dict[str, list[Span]]) -> dict[str, str]:
    """Each new path that holds what a path that is now empty held, and that path."""
    vacated = {spans[0].before: path for path, spans in net.items() if spans[-1].after is None}
    vacated.pop(None, None)
    moves = {}
    for path, spans in net.items() if vacated else ():
        if spans[0].before is None and (origin := vacated.pop(spans[0].after, None)):
            moves[path] = origin
    return moves


def changes_in(history: History, net: dict[str, list[Span]]) -> list[Change]:
    moves = moves_in(net)
    origins, name_of, changes = set(moves.values()), history.run.name_of, []
    for path in sorted(net):
        spans = net[path]
        before, after, origin = spans[0].before, spans[-1].after, moves.get(path)
        kind: Kind = "moved" if origin else "added" if before is None else "modified"
        item = after or before or spans[-1].before or spans[0].after
        assert item
        is_folder = item.last.is_folder
        if path in origins or (before and after and _is_same_folder(before, after)):
            continue
        name = name_of(path)
        fold = fold_of(name + "/" if is_folder else name)
        if name[0] == "/" and not is_within(path, *history.run.roots):
            fold = ".git"  # a linked work tree's
        elif fold and origin and not fold_of(name_of(origin) + "/"):
            fold = None  # a source file must not vanish into a folded line
        changes.append(
            Change(path, name, kind if after else "deleted", origin, is_folder, fold, spans)
        )
    return changes


def _is_same_folder(before: Item, after: Item) -> bool:
    """Removed and made again."""
    return before is not after and before.first.is_folder and before.first.looks_like(after.last)
