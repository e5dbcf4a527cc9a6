"""Finds where each file that an undo needs comes back from."""

import contextlib
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from policyfs.journal import content
from policyfs.journal.content import Contents, Recipe, Unavailable
from policyfs.journal.disk import open_path, walk
from policyfs.journal.history import History, Item, Span
from policyfs.journal.log import State, key_of

REFUSED = "the policy does not allow it"


class Step(NamedTuple):
    found: State | None  # what is there now
    target: Item | None  # its first state is what will be there

    @property
    def verb(self) -> str:
        return "remove" if self.target is None else "restore" if self.found is None else "revert"

    @property
    def keeps_folder(self) -> bool:
        found, target = self
        return bool(found and target and found.is_folder and target.first.is_folder)


class Source(NamedTuple):
    """Where an item comes back from."""

    live: str | None  # a name of the item itself, which is then changed back in place
    recipe: Recipe | None  # for a regular file


class Sources:
    def __init__(
        self,
        history: History,
        contents: Contents,
        net: Collection[str],
        steps: Mapping[str, Step],
        look: Callable[[str], State | None],
        force: bool,
        permitted: Collection[str] | None,
    ) -> None:
        self._history, self._contents, self._net, self._steps = history, contents, net, steps
        self._look, self._force, self._permitted = look, force, permitted
        self._survivors: dict[int, str] | None = None

    def of(self, item: Item, paths: list[str]) -> Source:
        if item.lost:
            raise Unavailable("the journal's records of it are damaged")
        holders = self._contents.holders.get(item, [])
        if self._permitted is not None and any(each not in self._permitted for each in holders):
            raise Unavailable(REFUSED)
        live = self._live_name(item, paths, holders)
        if item.first.links > 1 and not live and (twin := self._restored_twin(item)):
            return Source(twin, Recipe(item.first.size, [], None))
        if not item.first.is_file:
            return Source(live, None)
        found = self._look(live) if live else None
        pieces = content.pieces_of(item)
        if found and item.is_at(found):
            recipe = Recipe(item.first.size, pieces, None)
        else:
            recipe = self._contents.earlier(item, anyhow=self._force)
            if live and recipe.base and recipe.base.file.startswith("//"):
                recipe = recipe._replace(base=None)  # it is that file, with someone's edits
        content.verify(recipe)
        return Source(live, recipe)

    def _live_name(self, item: Item, paths: list[str], holders: list[str]) -> str | None:
        """A name that the item has now, if changing that file back harms no other path."""
        for path in dict.fromkeys([*paths, *holders]):
            step = self._steps.get(path)
            found = step.found if step else self._look(path)
            if not found or not found.is_same_kind(item.first):
                continue
            is_it = path in holders and item.is_at(found)
            if step and found.is_file and not is_it:
                is_forced = self._force and not content.is_whole(item, content.pieces_of(item))
                is_it = (path in holders and is_forced) or (
                    found.key == item.last.key and path in paths and found.links > 1
                )
            if is_it and (step or self._history.paths[path][-1].before is item):
                return path
        if item.first.links > len(paths) and not item.kept and self._permitted is None:
            return self._survivor(item)
        return None

    def _restored_twin(self, item: Item) -> str | None:
        """Another of the item's names that an earlier undo has brought back."""
        for path in self._contents.names_of([Span(item, None)]):
            spans, found = self._history.paths[path], self._look(path)
            is_permitted = self._permitted is None or path in self._permitted
            is_back = spans[0].before is item and path not in self._net and is_permitted
            if is_back and found and found.is_file and item.first.looks_like(found):
                return path
        return None

    def _survivor(self, item: Item) -> str | None:
        """A hard link that the run never used, and so the log does not know."""
        if self._survivors is None:
            self._survivors = {}
            keys = {step.target.last.key for step in self._steps.values() if step.target}
            for root in self._history.run.roots:
                with contextlib.suppress(OSError):
                    for path, _, found in walk(open_path, root, skips_closed=True):
                        if key_of(found) in keys and path not in self._net:
                            self._survivors[key_of(found)] = path
        survivor = self._survivors.get(item.last.key)
        state = self._look(survivor) if survivor else None
        return survivor if state and item.is_at(state) else None
