"""Decides what an undo will do to each path, and which paths it must leave alone."""

import contextlib
import functools
import os
from collections.abc import Collection, Sequence
from stat import S_IFDIR

from policyfs.journal.changes import moves_in, net_spans
from policyfs.journal.content import Contents, Unavailable
from policyfs.journal.disk import READ, is_listed, open_path, state_at, walk
from policyfs.journal.folders import git_folder_of_object
from policyfs.journal.history import History, Item, Span
from policyfs.journal.log import State
from policyfs.journal.sources import REFUSED, Source, Sources, Step
from policyfs.linux.paths import is_within
from policyfs.policy.names import fold

CHANGED_SINCE = "someone changed it after the run did"
CHANGED_BETWEEN = "someone changed it between the run's changes, so it goes back to their version"


class Plan:
    def __init__(
        self,
        history: History,
        paths: Sequence[str],
        force: bool,
        permitted: Collection[str] | None = None,
    ) -> None:
        """With `permitted`, no other path is changed or read."""
        self.history = history
        self.steps: dict[str, Step] = {}
        self.sources: dict[Item, Source] = {}
        self.left: dict[str, str] = {}
        self.closed: set[str] = set()  # paths behind a folder that the run has closed
        self._force = force
        self._permitted = permitted
        self._contents = Contents(history)
        self._net = net_spans(history, self._contents)

        self._net = {path: spans for path, spans in self._net.items() if not self._stays(path)}
        self._finder = Sources(
            history, self._contents, self._net, self.steps, self._look, force, permitted
        )
        chosen = self._choose(paths)
        self.unchosen = self._net.keys() - chosen
        for path in chosen:
            self._consider(path)
        self._spare_repositories_in_use()
        self._spare_packed_refs()
        while self._settle():
            pass

    def _stays(self, path: str) -> bool:
        """A commit of the run stays in the repository, where the owner may still want it."""
        folder = git_folder_of_object(path)
        spans = self.history.paths.get(folder or "")
        if not folder or (spans and spans[0].before is None):
            return False
        return self._net[path][0].before is None or self._look(path) is not None

    def _spare_repositories_in_use(self) -> None:
        """One that the run made goes whole, unless someone's work may now rest on its objects."""
        removed = [path for path, step in self.steps.items() if step.target is None]
        for folder in {folder for folder in map(git_folder_of_object, removed) if folder}:
            made = self.history.paths[folder][-1].after
            if made and made.made and self._has_been_used(folder):
                for path in removed:
                    if is_within(path, folder) and (not self._force or git_folder_of_object(path)):
                        self.steps.pop(path, None)
                if not self._force:
                    self.left = {
                        path: why for path, why in self.left.items() if not is_within(path, folder)
                    }
                    self.left[folder] = CHANGED_SINCE

    def _spare_packed_refs(self) -> None:
        """The run packed a ref, and someone packed it anew. Its old file would hide their value."""
        for path in [path for path in self.left if path.endswith("/packed-refs")]:
            if path in self.steps or not self.history.paths[path][-1].after:
                continue
            folder = os.path.dirname(path)
            with contextlib.suppress(OSError), open(open_path(path, READ), "rb") as packed:
                for line in packed:
                    ref = f"{folder}/{os.fsdecode(line.rstrip().partition(b' ')[2])}"
                    if ref in self.steps and not self.steps[ref].found:
                        self._leave(ref, CHANGED_SINCE)

    def _has_been_used(self, folder: str) -> bool:
        for path, _, found in walk(open_path, folder, skips_closed=True):
            spans = self.history.paths.get(path)
            after = spans[-1].after if spans else None
            state = State.of(found)
            if (
                state.is_file
                and not git_folder_of_object(path)
                and not (after and self._is_as_left(after, path, state, spans or []))
            ):
                return True
        return False

    def _choose(self, paths: Sequence[str]) -> set[str]:
        if not paths:
            return set(self._net)
        chosen = {path for path in self._net if is_within(path, *paths)}
        for pair in moves_in(self._net).items():
            if not chosen.isdisjoint(pair):
                chosen.update(pair)
        return chosen

    def _look(self, path: str) -> State | None:
        try:
            return state_at(path)
        except PermissionError:
            self.closed.add(path)
            spans = self.history.paths.get(path)
            return spans[-1].after.last if spans and spans[-1].after else None

    def _consider(self, path: str) -> None:
        spans, found, contents = self._net[path], self._look(path), self._contents
        after, target = spans[-1].after, spans[0 if self._force else -1].before
        if found and not after and self._is_other_spelling(path):
            found = None
        as_left = self._is_as_left(after, path, found, spans) if found and after else None
        if not as_left and (found or after):
            first = spans[0].before
            if _is_back(first, found) or (
                found and first and contents.is_as_before(first, path, found)
            ):
                return
            if not after and Step(found, target).keeps_folder:
                return  # someone has made the folder again
            if not self._force:
                self.left[path] = CHANGED_SINCE
                return
        if self._permitted is not None and path not in self._permitted:
            self.left[path] = REFUSED
            return
        if len(spans) > 1 and not self._force:
            self.left[path] = CHANGED_BETWEEN
        if found or target:
            self.steps[path] = Step(found, target)

    @functools.cached_property
    def _filled(self) -> dict[str, str]:
        return {fold(path): path for path, spans in self._net.items() if spans[-1].after}

    def _is_other_spelling(self, path: str) -> bool:
        """Where letter case is folded, a name that the run gave up leads to the one it took."""
        other = self._filled.get(fold(path), path)
        while path != other:
            if not is_listed(open_path, path):
                return True
            path, other = os.path.dirname(path), os.path.dirname(other)
        return False

    def _is_as_left(self, after: Item, path: str, found: State, spans: list[Span]) -> bool:
        if found.is_folder and after.last.is_folder and after is not spans[0].before:
            return True  # its mode is no work to lose
        return after.is_at(found) or self._contents.is_as_left(after, path, found)

    def _leave(self, path: str, why: str) -> None:
        self.steps.pop(path, None)
        self.left[path] = why

    def _settle(self) -> bool:
        """Drops the steps that depend on one that was dropped. Says whether there were any."""
        count = len(self.steps), len(self.left)
        ready: dict[str, bool] = {}
        for path in sorted(self.steps):
            step = self.steps.get(path)
            if step and step.target and not self._has_folder(os.path.dirname(path), ready):
                self._leave(path, "its folder is gone")
        wanted: dict[Item, list[str]] = {}
        for path, step in self.steps.items():
            if step.target and not step.target.first.is_folder:
                wanted.setdefault(step.target, []).append(path)
        self.sources = {}
        for item, paths in wanted.items():
            try:
                self.sources[item] = self._finder.of(item, paths)
            except (Unavailable, PermissionError) as error:
                for path in paths:
                    self._leave(path, getattr(error, "strerror", None) or str(error))
        for path in [path for path in self.left if path not in self.steps and path in self._net]:
            self._keep_what_moved_from(path)
        return count != (len(self.steps), len(self.left))

    def _keep_what_moved_from(self, origin: str) -> None:
        item = self._net[origin][0].before
        if item and item not in self.sources and not item.first.is_folder:
            for path in self._contents.holders.get(item, ()):
                if path in self.steps and self.steps[path].target is not item:
                    name = self.history.run.name_of(origin)
                    self._leave(path, f"it was moved from {name}, which is left alone")

    def _has_folder(self, folder: str, ready: dict[str, bool]) -> bool:
        """Whether the path will be a folder. One that the run removed comes back for this."""
        way = []
        while folder not in ready:
            way.append(folder)
            if not is_within(os.path.dirname(folder), *self.history.run.roots) or folder == "/":
                break
            folder = os.path.dirname(folder)
        for each in reversed(way):
            ready[each] = ready.get(os.path.dirname(each), True) and self._provide(each)
        return ready[way[0] if way else folder]

    def _provide(self, folder: str) -> bool:
        step = self.steps.get(folder)
        if step and step.target:
            return step.target.first.is_folder
        found = step.found if step else self._look(folder)
        if found and found.is_folder:
            self.steps.pop(folder, None)
            return True
        if folder in self._net and folder not in self.left and not step:
            self._consider(folder)
            if (step := self.steps.get(folder)) and step.target:
                return step.target.first.is_folder
        spans = self.history.paths.get(folder)
        was_removed = bool(spans and spans[-1].after is None)
        allowed = self._permitted is None or folder in self._permitted
        if not allowed or (found and not step) or not (was_removed or step or self._force):
            return False
        now = State(0, S_IFDIR | 0o755, os.geteuid(), os.getegid(), 0, 0, 0, 1)
        befores = (span.before for span in spans or ())
        earlier = next((each for each in befores if each and each.first.is_folder), Item(now))
        self.steps[folder] = Step(found, earlier)
        return True

    def may_change(self, path: str) -> bool:
        permitted = self._permitted is None or path in self._permitted
        return permitted and is_within(path, *self.history.run.roots)

    def touched_folders(self) -> set[str]:
        """Those that get their time back, as after a temporary file that came and went."""
        folders = {path for path, (_, item) in self.steps.items() if item and item.first.is_folder}
        everything = not self.unchosen and self._permitted is None
        paths = self.history.paths if everything else self.steps
        if everything:  # the run may have set no more than a folder's time
            for path, spans in self.history.paths.items():
                if spans and spans[0].before and spans[0].before.first.is_folder:
                    folders.add(path)
        return folders | {
            os.path.dirname(path) for path in paths if path not in self.history.run.roots
        }

    def involved(self) -> dict[str, tuple[Step | None, bool]]:
        """Each path's step, and whether its content goes to another path."""
        involved: dict[str, tuple[Step | None, bool]] = {}
        for item in self.sources:
            for path in self._contents.holders.get(item, ()):
                step = self.steps.get(path)
                involved[path] = step, item.first.is_file and not (step and step.target is item)
        return {path: (step, False) for path, step in self.steps.items()} | involved


def _is_back(before: Item | None, found: State | None) -> bool:
    return before.first.looks_like(found) if before and found else not before and not found
