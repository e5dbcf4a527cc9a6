"""Puts the paths that a repository names to the policy, as if they were in one work tree."""

import os
from collections.abc import Callable, Iterable

from policyfs.git.files import place_by_name
from policyfs.git.storage import recall, remember
from policyfs.linux.paths import is_within
from policyfs.policy.classifier import Classifier, Place
from policyfs.policy.levels import HIDDEN, NORMAL, REDACTED, Level
from policyfs.policy.policy import Policy

_MANY_PATTERNS = 1000
_FREE, _UNCHANGEABLE, _UNREADABLE = range(3)


class Verdicts:
    def __init__(self, policy: Policy, classifier: Classifier, worktree: str) -> None:
        self.worktree = worktree
        self.closed: set[bytes] = set()  # may not be read
        self.restricted: set[bytes] = set()  # may not be read, or not be changed
        self.by_content: set[bytes] = set()  # has a built-in secret name
        self.hidden_by_owner: set[bytes] = set()
        self._classifier = classifier
        self._chain = chain = policy.chain
        self._owners_rules = {each.rule for each in policy.rules}
        self._judged: set[bytes] = set()
        self._given: set[bytes] = set()
        self._edition = classifier.edition
        # Asking the chain about every path would be most of each start.
        is_fixed = chain and chain.stable
        self._key = os.fsencode(f"{worktree} {chain.identity()}") if chain and is_fixed else b""
        self._answers: dict[bytes, int] = (self._key and recall(self._key)) or {}

    def real(self, path: bytes) -> str:
        return os.path.join(self.worktree, os.fsdecode(path))

    def judge(self, paths: set[bytes]) -> None:
        """Those that are new, and those that a mark has been put on since."""
        is_same = len(paths) == len(self._judged) and paths is self._given  # it only grows
        self._given, paths = (
            paths,
            self._newly_marked() | (set() if is_same else paths - self._judged),
        )
        if not paths:
            return
        classifier, known = self._classifier, len(self._answers)
        top = place_by_name(classifier, self.worktree)
        top.folds = classifier.disk.look_into(self.worktree)[0] is not False
        folders = {b"": top}
        for path in paths:
            above, _, name = path.rpartition(b"/")
            if (folder := folders.get(above)) is None:
                folder = folders[above] = self._below(top, above)
            place = classifier.by_name_alone(folder, name.decode("utf-8", "surrogateescape"))
            if place.level is not NORMAL:
                self._note_level(path, place)
            if self._chain and path not in self.closed and classifier.roots.contain(place.path):
                self._note_chain(path, place)
        self._judged |= paths
        if self._key and len(self._answers) > known:
            remember(self._key, self._answers)

    def _below(self, place: Place, path: bytes) -> Place:
        for name in os.fsdecode(path).split("/"):
            place = self._classifier.by_name_alone(place, name)
        return place

    def _newly_marked(self) -> set[bytes]:
        marks = self._classifier.mark_history[self._edition :]
        self._edition += len(marks)
        inside = (mark for mark in marks if is_within(mark, self.worktree) and "/.git/" not in mark)
        starts = tuple(os.fsencode(os.path.relpath(mark, self.worktree)) for mark in inside)
        return {path for path in self._judged if path.startswith(starts)} if starts else set()

    def _note_level(self, path: bytes, place: Place) -> None:
        rule = place.state.sure_rule
        if place.depends_on_content:
            self.by_content.add(path)
        if rule.level is not NORMAL:
            self.restricted.add(path)
        if rule.level >= REDACTED:
            self.closed.add(path)
        if rule.level is HIDDEN and rule in self._owners_rules:
            self.hidden_by_owner.add(path)

    def _note_chain(self, path: bytes, place: Place) -> None:
        if (answer := self._answers.get(path)) is None:
            answer = self._answers[path] = self._ask_chain(place.path)
        if answer != _FREE:
            self.restricted.add(path)
        if answer == _UNREADABLE:
            self.closed.add(path)

    def _ask_chain(self, path: str) -> int:
        assert self._chain
        refusal = self._chain.refusal
        if refusal("readFile", path, encoding="buffer"):
            return _UNREADABLE
        is_fixed = refusal("writeFile", path) and refusal("appendFile", path)
        return _UNCHANGEABLE if is_fixed else _FREE

    def unreadable_among(
        self, paths: Iterable[bytes], level_now: Callable[[str], Level]
    ) -> set[bytes]:
        """Those that are listed but not readable as they are, or the folders that close them."""
        top = place_by_name(self._classifier, self.worktree)
        places: dict[bytes, Place | None] = {b"": top}  # None: git cannot look inside
        found = set()

        def visit(path: bytes) -> Place | None:
            above, _, name = path.rpartition(b"/")
            if (folder := places[above]) is None:
                return None
            place = self._classifier.by_name_alone(folder, os.fsdecode(name))
            if place.level < REDACTED or (level := level_now(place.path)) < REDACTED:
                return place
            if level is not HIDDEN:
                found.add(path)
            return None

        for path in paths:
            if path.rpartition(b"/")[0] not in places:
                for folder in _folders_of(path):
                    if folder not in places:
                        places[folder] = visit(folder)
            visit(path)
        return found

    def grouped(self, excluded: set[bytes]) -> set[bytes]:
        """Git tries each pattern on each path, so when they are many, folders stand for files."""
        if len(excluded) < _MANY_PATTERNS:
            return excluded
        mixed = {folder for path in self._judged - excluded for folder in _folders_of(path)}
        top = place_by_name(self._classifier, self.worktree)

        def takes_no_files(folder: bytes) -> bool:
            place = self._below(top, folder + b"/new")
            return bool(place.level or (self._chain and self._ask_chain(place.path)))

        folders = {folder for path in excluded for folder in _folders_of(path)} - mixed
        whole = set(filter(takes_no_files, folders))
        return {next((f for f in _folders_of(path) if f in whole), path) for path in excluded}


def _folders_of(path: bytes) -> Iterable[bytes]:
    """From the top down."""
    end = 0
    while (end := path.find(b"/", end + 1)) > 0:
        yield path[:end]
