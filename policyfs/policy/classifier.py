"""Gives every path its level, from the rules and from marks on exact paths."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from stat import S_ISDIR, S_ISLNK
from typing import Protocol

from policyfs.policy.disk import Disk
from policyfs.policy.levels import HIDDEN, NO_RULE, PROTECTED, READ_ONLY, REDACTED, Rule
from policyfs.policy.names import fold
from policyfs.policy.policy import Policy
from policyfs.policy.rules.builtin import DOT_ENV, TRASH
from policyfs.policy.rules.matcher import State, parts_of
from policyfs.policy.secrets.findings import Finding
from policyfs.policy.secrets.names import VIRTUALENV_PARTS
from policyfs.policy.waiting import Pending

_SIGNS_OF_GIT = (b".git", b"index")  # a work tree has the first, and its git folder the second
_UNKNOWN_ALIAS = Rule(HIDDEN, "policyfs", "an alias of another name on this filesystem")


class Place:
    """A real, canonical, absolute path, whether or not it exists, and its level."""

    __slots__ = ("folds", "granted", "level", "parent", "path", "rule", "state")

    # Only a JudgedPlace has these.
    finding: Finding | None = None
    masked: bytes | None = None  # what is read in place of a redacted file

    def __init__(self, parent: "Place | None", path: str, state: State) -> None:
        self.parent = parent
        self.path = path
        self.state = state
        self.rule = state.rule
        self.level = state.level
        self.folds: bool | None = None  # None until a name inside it is asked for
        self.granted = 0  # what a chain whose answers cannot change has allowed here

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def depends_on_content(self) -> bool:
        """Whether it has a built-in secret name, and nothing else keeps it from being read."""
        return self.state.suspect is not None and self.state.sure_rule.level < REDACTED

    def is_like(self, other: "Place") -> bool:
        """Whether `other.sibling` would give this very place."""
        parent = self.parent
        is_plain = type(self) is Place and self.rule is self.state.rule
        if not (is_plain and parent and parent.parent) or parent.folds:
            return False
        return parent is other.parent and (self.state, self.granted) == (other.state, other.granted)

    def sibling(self, name: str) -> "Place":
        place = Place(self.parent, f"{self.path.rpartition('/')[0]}/{name}", self.state)
        place.granted = self.granted
        return place

    def at_least(self, other: "Place | None", relation: str) -> "Place":
        """This path, at the level of another name for its file if that is stricter."""
        if other is None or other.level <= self.level:
            return self
        place = Place(self.parent, self.path, self.state)
        place.rule = Rule(other.level, f"{relation} {other.path}", str(other.rule))
        place.level = other.level
        return place


class JudgedPlace(Place):
    """Its level follows from what it held when it was looked at."""

    __slots__ = ("finding", "masked")


class _Imagined(Place):
    """Judged without the disk. It folds case if the nearest folder known to exist does."""

    __slots__ = ("folds_above",)
    folds_above: bool


class Known:
    """What is surely so at this moment, by path, because a change would have sent an event."""

    __slots__ = ("folders", "links")

    def __init__(self) -> None:
        self.folders: dict[str, Place] = {}  # watched, as are all above them
        self.links: dict[str, object] = {}  # for links.py; emptied at any change


class Repositories(Protocol):
    """What decisions need to know about git folders. `policyfs.git` provides it."""

    @property
    def area_of(self) -> Callable[[str], object]: ...
    def enter(self, folder: str) -> None: ...
    def judge(self, path: str) -> None: ...
    def prepare(self, path: str, listing: bool = False) -> bool: ...
    def refusal(self, path: str, creating: bool, is_folder: bool = False) -> str | None: ...
    def is_fixed(self, path: str) -> bool: ...
    def refuses_symlink(self, path: str) -> bool: ...
    def refuses_stand_in(self, path: str) -> bool: ...
    def refuses_truncation(self, path: str) -> bool: ...
    def denied_history(self, worktree: str) -> list[str]: ...


class LinkSearch(Protocol):
    """Finds the symlinks in the roots. `fs/disk/search.py` provides it."""

    def catch_up(self, link: Place | None) -> None: ...
    def covered_through(self, path: str) -> list[str]: ...


class Classifier:
    def __init__(self, policy: Policy, disk: Disk) -> None:
        self.roots = policy.roots
        self.disk = disk
        self.matcher = policy.matcher
        self.repositories: Repositories | None = None
        self.mark_history: list[str] = []  # places kept from before a mark may be out of date
        self.on_new_edition: Callable[[], None] = lambda: None
        self.marks_applied = 0  # the edition that the places kept by the daemon reflect
        self.search: LinkSearch | None = None
        self.by_content: Callable[[Place], Place] = lambda place: place
        self.known: Callable[[], Known] = Known
        self._lock = threading.Lock()
        self._joins: dict[str, State] = {}
        self._last_join = 0
        self._marks: dict[str, dict[str, Rule]] = {}
        self._above_marks: set[str] = set()
        self._near_roots: dict[str, Place] = {}
        self._new_env_folders: dict[str, os.stat_result] = {}
        for path, what in policy.private_paths().items():
            self.mark(path, TRASH if what == TRASH.text else Rule(HIDDEN, "policyfs", what))
        for path in policy.shared_paths():
            self.mark(path, Rule(READ_ONLY, "policyfs", "a policy file of the project"))

    @property
    def edition(self) -> int:
        return len(self.mark_history)

    def mark(self, path: str, rule: Rule, *, replace: bool = False) -> None:
        """Gives one exact path, and all below it, at least the rule's level."""
        folder, name = os.path.split(path)
        with self._lock:
            marks = self._marks.get(folder, {})
            if replace or name not in marks or marks[name].level < rule.level:
                self._marks[folder] = {**marks, name: rule}  # a scan may be reading the old one
                self._announce(path)

    def join(self, path: str, link: State) -> None:
        """From now on, the rules that reach a link also reach this path, which it leads to."""
        with self._lock:
            known = self._joins.get(path)
            state = self.matcher.joined(filter(None, (known, self.matcher.lent(link))))
            if known is None or len(parts_of(state)) > len(parts_of(known)):
                self._joins[path] = state
                self._marks.setdefault(os.path.dirname(path), {})
                self._last_join = self.edition + 1
                self._announce(path)

    def _announce(self, path: str) -> None:
        folder = os.path.dirname(path)
        while folder not in self._above_marks:
            self._above_marks.add(folder)
            folder = os.path.dirname(folder)
        self._near_roots = {}
        self.mark_history.append(path)
        self.on_new_edition()

    def current(self, place: Place, is_link: bool = False) -> Place:
        """The place, once every link that the host has made by now is accounted for."""
        if self.search:
            self.search.catch_up(place if is_link else None)
        if self.marks_applied >= self._last_join or place.parent is None:
            return place
        return self.locate(place.path)

    def marked(self) -> Iterator[tuple[str, Rule]]:
        for folder, marks in list(self._marks.items()):
            yield from ((os.path.join(folder, name), rule) for name, rule in marks.items())

    def has_marks_below(self, place: Place) -> bool:
        if place.parent is not None and place.parent.folds:
            return fold(place.path) in map(fold, list(self._above_marks))
        return place.path in self._above_marks

    def locate(self, path: str, inspects_git: bool = True) -> Place:
        """The place of a canonical path."""
        kept = self._near_roots if inspects_git else {}
        names = []
        while path not in kept and path != "/":
            path, _, name = path.rpartition("/")
            path = path or "/"
            names.append(name)
        place = kept.get(path) or Place(None, "/", self.matcher.start)
        near = True
        for name in reversed(names):
            place = self.child(place, name, inspects_git)
            if near := near and self.roots.any_within(place.path):
                kept[place.path] = place
        return place

    def child(self, parent: Place, name: str, inspects_git: bool = True) -> Place:
        folds = parent.folds
        if folds is None:
            folds = self._enter(parent, inspects_git)
        folder = parent.path
        mark = None
        marked = folds or folder in self._marks
        if folds:
            listed = self.disk.spelling(folder, name)
            mark = self._mark_of(folder, name, folds) if listed else _UNKNOWN_ALIAS
            name = listed or name
        elif marked:
            mark = self._marks[folder].get(name)
        path = f"{folder}/{name}" if parent.parent else f"/{name}"
        state = self.matcher.step(parent.state, name, folds)
        if state.rule is DOT_ENV or (name[0] == "." and len(name) == 4 and inspects_git):
            state = self._env_or_git(parent, name, path, state)
        if parent.state.exempt:
            state = self._at_top_of_virtualenv(parent, name, state)
        if marked:
            state = self._with_marks(state, mark, path, folds)
        if state.by_kind:
            state = self._by_kind(state, path)
        if state.asks_content and inspects_git:
            return self.by_content(Place(parent, path, state))
        return Place(parent, path, state)

    def cleared(self, place: Place) -> Place:
        """At the level that it has if it holds no secret."""
        if place.state.suspect is None:
            return place
        return Place(place.parent, place.path, self.matcher.cleared(place.state))

    def enter(self, folder: Place) -> None:
        """Before a folder is listed: it may be a git folder, or hold one."""
        if folder.folds is None:
            self._enter(folder, inspects_git=True)

    def by_name_alone(self, parent: Place, name: str) -> Place:
        """A child that need not exist any more, as in git's history. Touches no file."""
        folds = self._folds_near(parent)
        path = f"{parent.path}/{name}" if parent.parent else f"/{name}"
        state = self.matcher.step(parent.state, name, folds)
        if parent.state.exempt:
            state = self._at_top_of_virtualenv(parent, name, state)
        state = self._with_marks(state, self._mark_of(parent.path, name, folds), path, folds)
        place = _Imagined(parent, path, state)
        place.folds_above = folds
        if state.by_kind and place.level < PROTECTED:  # only the state is inherited
            place.rule, place.level = max(state.by_kind, key=lambda rule: rule.level), PROTECTED
        return place

    def _by_kind(self, state: State, path: str) -> State:
        """A link, and a name that is yet to be made, can be a file as well as a folder."""
        for_file, for_folder = state.by_kind or (NO_RULE, NO_RULE)
        is_folder = for_folder.level > for_file.level or not self.roots.contain(path)
        if state.sure_rule.level < PROTECTED and self.roots.contain(path):
            with contextlib.suppress(PermissionError):
                if (found := self.disk.stat(path)) and not S_ISLNK(found.st_mode):
                    is_folder = S_ISDIR(found.st_mode)
        return self.matcher.raised(state, for_folder if is_folder else for_file)

    def _with_marks(self, state: State, mark: Rule | None, path: str, folds: bool) -> State:
        if folds and self._joins:
            joins = list(self._joins.items())
            lent = (each for end, each in joins if fold(end) == fold(path))
            state = self.matcher.joined((state, *lent))
        elif path in self._joins:
            state = self.matcher.joined((state, self._joins[path]))
        return state if mark is None else self.matcher.raised(state, mark)

    def is_hidden(self, parent: Place, name: str) -> bool:
        """As far as can be told without waiting for anything."""
        place = self.by_name_alone(parent, name)
        try:
            return (self.child(parent, name) if place.state.asks_content else place).level is HIDDEN
        except Pending:
            return False

    def moved(self, parent: Place, name: str, old: Place) -> Place:
        """What a visible entry would become in a folder that is yet to be moved there."""
        if DOT_ENV in old.state.exempt and name.lower() == ".env":
            above = old.parent
            if above and DOT_ENV not in above.state.exempt:  # a virtualenv stays one
                parent = Place(parent.parent, parent.path, self._as_virtualenv(parent))
        place = self.by_name_alone(parent, name)
        if place.state.by_kind:
            place = Place(parent, place.path, self._by_kind(place.state, old.path))
        was, now = old.state, place.state
        if old.finding and now.asks_content and now.sure_rule.level is was.sure_rule.level:
            place = JudgedPlace(parent, place.path, self.matcher.cleared(now))
            place.level, place.rule = old.level, old.rule  # until its next use judges it anew
            place.finding, place.masked = old.finding, old.masked
        return place

    @staticmethod
    def _folds_near(folder: Place) -> bool:
        """By the nearest folder that is known to exist."""
        while folder.folds is None and folder.parent:
            if isinstance(folder, _Imagined):
                return folder.folds_above
            folder = folder.parent
        return bool(folder.folds)

    def _as_virtualenv(self, parent: Place) -> State:
        return self.matcher.exempted(parent.state, DOT_ENV)

    def _at_top_of_virtualenv(self, folder: Place, name: str, state: State) -> State:
        """Anyone can write a pyvenv.cfg, so it frees only what belongs to a virtualenv."""
        above, matcher = folder.parent, self.matcher
        if above is None or DOT_ENV in above.state.exempt or name in VIRTUALENV_PARTS:
            return state
        by_name = matcher.step(above.state, folder.name, bool(above.folds))
        if by_name.suspect is not DOT_ENV:
            return state
        below = matcher.step(matcher.cleared(by_name), name, bool(folder.folds))
        return matcher.joined((state, below))

    def _enter(self, folder: Place, inspects_git: bool) -> bool:
        is_known, may_be_git, folds = True, True, None
        try:
            if folder.level < PROTECTED:
                folds, may_be_git = self.disk.look_into(folder.path, _SIGNS_OF_GIT * inspects_git)
        except PermissionError:
            folds, is_known = True, False  # the stricter answer, until it can be read
        if folds is None:
            folds = self._folds_near(folder)
        open_to_git = inspects_git and may_be_git and folder.level < PROTECTED
        if self.repositories and open_to_git and self.roots.contain(folder.path):
            self.repositories.enter(folder.path)
        folder.folds = folds if is_known else None
        return folds

    def _mark_of(self, folder: str, name: str, folds: bool) -> Rule | None:
        if not folds:
            return self._marks[folder].get(name) if folder in self._marks else None
        wanted = fold(os.path.join(folder, name))
        rules = (rule for path, rule in self.marked() if fold(path) == wanted)
        return max(rules, key=lambda rule: rule.level, default=None)

    def _env_or_git(self, parent: Place, name: str, path: str, state: State) -> State:
        if state.barrier or not self.roots.contain(path):
            return state
        if state.rule is DOT_ENV and self.is_virtualenv(path):
            return self.matcher.step(self._as_virtualenv(parent), name, bool(parent.folds))
        is_git = name == ".git" or (parent.folds and name.lower() == ".git")
        if is_git and self.repositories and state.level < PROTECTED:
            self.repositories.judge(path)
            if mark := self._mark_of(parent.path, name, bool(parent.folds)):
                return self.matcher.raised(state, mark)
        return state

    def made_folder(self, place: Place) -> Place:
        """A new folder named like `.env` may become a virtualenv, which makes links first."""
        folder = place.parent
        if folder is None or folder.state.suspect or place.state.suspect is not DOT_ENV:
            return place
        if found := self.disk.stat(place.path):
            self._new_env_folders[place.path] = found
        return self.child(folder, place.name)

    def is_virtualenv(self, path: str) -> bool:
        try:
            made = self._new_env_folders.get(path)
            found = made and self.disk.stat(path)
            if made and found and S_ISDIR(found.st_mode) and os.path.samestat(made, found):
                return True
            return self.disk.stat(f"{path}/pyvenv.cfg") is not None
        except OSError:
            return False  # an error of its own would tell that the hidden name exists
