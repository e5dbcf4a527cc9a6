"""Carries out a plan: sets moved files aside, clears from the bottom up, fills from the top."""

import contextlib
import errno
import itertools
import os
from collections.abc import Callable, Iterator
from stat import S_IRWXU

from policyfs.journal.content import Unavailable
from policyfs.journal.disk import state_at
from policyfs.journal.editor import Editor
from policyfs.journal.history import Item
from policyfs.journal.plan import CHANGED_SINCE, Plan

Progress = Callable[[int, int], None]


class Restoration:
    def __init__(self, editor: Editor, run_id: str, progress: Progress) -> None:
        self.failed: dict[str, str] = {}
        self.occupied: list[str] = []  # folders of the run's that hold someone else's files
        self._editor = editor
        self._progress = progress
        self._waiting_name = f".policyfs-undo-{run_id}-"
        self._opened: dict[str, int] = {}  # folders that were closed to us, and their modes
        self._vacated: set[str] = set()  # paths whose file has been set aside

    def open_folders(self, plan: Plan) -> bool:
        """A read-only folder, as in Go's module cache, must let us change what is in it."""
        folders: set[str] = set()
        for path in (*plan.steps, *plan.closed):
            step = plan.steps.get(path)
            folder = path if step and step.found and step.found.is_folder else os.path.dirname(path)
            while folder not in folders and plan.may_change(folder):
                folders.add(folder)
                folder = os.path.dirname(folder)
        count = len(self._opened)
        for folder in sorted(folders):
            with contextlib.suppress(OSError):
                found = state_at(folder)
                if found and found.is_folder and ~found.mode & S_IRWXU and os.geteuid():
                    self._editor.chmod(folder, found.mode | S_IRWXU)
                    self._opened[folder] = found.mode
        return len(self._opened) > count

    def carry_out(self, plan: Plan) -> None:
        paths, done = sorted(plan.steps), itertools.count(1)
        self._progress(0, len(paths))
        names = self._set_aside(plan)
        for path in reversed(paths):
            with self._attempt(path):
                self._clear(plan, path, names)
            if plan.steps[path].target is None:
                self._progress(next(done), len(paths))
        finished: set[Item] = set()
        for path in paths:
            with self._attempt(path):
                if path not in self.failed:
                    self._fill(plan, path, names, finished)
            if plan.steps[path].target:
                self._progress(next(done), len(paths))
        self._close_folders(plan)

    @contextlib.contextmanager
    def _attempt(self, path: str) -> Iterator[None]:
        try:
            yield
        except (OSError, Unavailable) as error:
            self.failed.setdefault(path, getattr(error, "strerror", None) or str(error))

    def _set_aside(self, plan: Plan) -> dict[Item, str]:
        """Moved files wait under other names, since their old ones may be taken by one another."""
        names = {}
        for item, (live, _) in plan.sources.items():
            if not live:
                continue
            names[item] = live
            if live in plan.steps and plan.steps[live].target is not item:
                folder = os.path.dirname(live)
                while folder in plan.steps and not plan.steps[folder].keeps_folder:
                    folder = os.path.dirname(folder)
                waiting = os.path.join(folder, f"{self._waiting_name}{len(names)}")
                try:
                    self._editor.rename(live, waiting)
                except OSError as error:
                    self.failed[live] = error.strerror or str(error)
                else:
                    names[item] = waiting
                    self._vacated.add(live)
        return names

    def _clear(self, plan: Plan, path: str, names: dict[Item, str]) -> None:
        found, target = step = plan.steps[path]
        if not found or step.keeps_folder or path in self._vacated or path in self.failed:
            return
        now = state_at(path)
        if not now or (target in names and now.key == _key_at(names[target])):
            return
        if not (now.is_folder and found.is_folder) and not now.looks_like(found):
            raise Unavailable(CHANGED_SINCE)
        try:
            self._editor.remove(path, found.is_folder)
        except OSError as error:
            if error.errno != errno.ENOTEMPTY:
                raise
            if target:
                raise Unavailable("a folder with someone else's files is in its place") from None
            self.occupied.append(path)

    def _fill(self, plan: Plan, path: str, names: dict[Item, str], finished: set[Item]) -> None:
        step = plan.steps[path]
        item, editor = step.target, self._editor
        if item is None or step.keeps_folder:
            return
        if item.first.is_folder:
            editor.make(path, item.first.mode)
            return
        recipe, name = plan.sources[item].recipe, names.get(item)
        if name is None and recipe:
            editor.create(path, item, recipe)
            finished.add(item)
        elif name is None:
            editor.make(path, item.first.mode, item.first.detail)
        elif self._waiting_name in name:
            editor.rename(name, path)
        elif not state_at(path):
            editor.link(name, path)
        names[item] = path
        if item not in finished:
            editor.revert(path, item, recipe)
            finished.add(item)

    def _close_folders(self, plan: Plan) -> None:
        """From the bottom up, now that nothing more changes in them."""
        unfinished = {os.path.dirname(path) for path in (*plan.left, *self.failed, *plan.unchosen)}
        for folder in sorted({*plan.touched_folders(), *self._opened}, reverse=True):
            step = plan.steps.get(folder)
            spans = plan.history.paths.get(folder)
            with self._attempt(folder):
                found = state_at(folder)
                if not found or not found.is_folder or folder in self.failed:
                    continue
                if step and step.target and step.target.first.is_folder:
                    self._editor.revert_folder(folder, step.target)
                    continue
                earlier = spans[0].before if spans and folder not in unfinished else None
                state = found._replace(mode=self._opened.get(folder, found.mode))
                if earlier and earlier.first.is_folder:
                    state = state._replace(mtime=earlier.first.mtime)
                if state != found:
                    self._editor.revert(folder, Item(state), None)


def _key_at(path: str) -> int | None:
    found = state_at(path)
    return found.key if found else None
