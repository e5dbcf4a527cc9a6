"""What decisions need to know about git folders.

These hooks sit on the paths of lookup and open, so they only notice that a repository is new. The
rest is loaded when one is met, and runs while the request waits.
"""

import os
import re
from collections.abc import Callable
from functools import cached_property, partial
from stat import S_ISDIR
from typing import TYPE_CHECKING

from policyfs.git import direct
from policyfs.git.direct import FAILURES
from policyfs.git.made import part_in_made
from policyfs.git.parts import Part, part_of
from policyfs.git.repository import Area, Known, Repository
from policyfs.linux.paths import is_within
from policyfs.policy.classifier import Classifier
from policyfs.policy.levels import HIDDEN, PROTECTED, Level, PolicyError
from policyfs.policy.policy import Policy
from policyfs.policy.waiting import request, wait_for

if TYPE_CHECKING:
    from policyfs.git.discovery import Discovery
    from policyfs.git.served import Served

# `git init` makes a link of the first kind to learn whether it can.
_is_harmless_link = re.compile(r"(modules/.+/)?(t[a-z0-9]{6}|hooks(/.*)?)").fullmatch
_is_git_data = re.compile(
    r"(objects|logs|lfs|modules|worktrees|reftable|rr-cache)(/.*)?|"
).fullmatch


class Repositories:
    def __init__(self, policy: Policy, classifier: Classifier, tell: Callable[[str], None]) -> None:
        self.is_safe = policy.git == "safe"
        self.known = Known(classifier.roots.contain if self.is_safe else lambda _: False)
        self.area_of = self.known.area_of
        self.level_now: Callable[[str], Level] = lambda _: HIDDEN  # the gate's, once there is one
        self._policy = policy
        self._classifier = classifier
        self._roots = classifier.roots
        self._tell = tell
        self._met: dict[str, tuple[int, ...]] = {}  # each `.git`, as it was when last judged
        self._all_served: list[Served] = []
        self._prepared: tuple[object, str, bool] | None = None  # a request asks several times

    @cached_property
    def discovery(self) -> "Discovery":
        from policyfs.git.discovery import Discovery  # not paid for without a repository

        return Discovery(self._policy, self._classifier, self.known, self._tell)

    def served(self, repository: Repository) -> "Served":
        with self.known.lock:
            if repository.served is None:
                from policyfs.git.served import Served
                from policyfs.git.view import View

                hides = any(each.rule.level is HIDDEN for each in self._policy.rules)
                view = View(repository, self.discovery, self._level_now)
                repository.served = Served(view, waits_for_verdict=hides)
                self._all_served.append(repository.served)
            return repository.served

    def _level_now(self, path: str) -> Level:
        return self.level_now(path)

    def close(self) -> None:
        for served in self._all_served:
            served.view.close()
        if "discovery" in vars(self):
            self.discovery.git.storage.close()

    # Meeting repositories

    def judge_roots(self) -> None:
        """Once, before the mount starts. A repository above a root may keep its hooks inside."""
        for root in self._roots.paths:
            _, dot_git, rest = f"{root}/".rpartition("/.git/")
            if self.is_safe and dot_git and _is_git_data(rest.rstrip("/")):
                raise PolicyError(f"the root {root} is part of a git folder")
            self.enter(root)
            if self.is_safe and (above := _nearest_dot_git(root)):
                self.discovery.meet(above)
        for root in self._roots.paths:
            if (place := self._classifier.locate(root)).level >= PROTECTED:
                raise PolicyError(f"the root {root} is itself {place.level.label} ({place.rule})")

    def enter(self, folder: str) -> None:
        """Before the first name in a visible folder is judged."""
        if self._policy.git == "visible" or self.area_of(folder):
            return
        self.judge(f"{folder.rstrip('/')}/.git")
        if folder not in self._met and self._is_stray_git_folder(folder):
            wait_for(("git", folder), lambda: self._meet_folder(folder))

    def _is_stray_git_folder(self, folder: str) -> bool:
        """One under another name may be reached before the `.git` file that leads to it.

        In a work tree, such a folder is taken for a test's fixture.
        """
        names = ("index", "HEAD", "config", "objects")
        is_whole = all(_stat(f"{folder}/{name}") for name in names)
        return is_whole and folder not in self.known.with_made_head and not _nearest_dot_git(folder)

    def _meet_folder(self, folder: str) -> None:
        self.discovery.meet_folder(folder)
        self._met[folder] = ()

    def judge(self, path: str) -> None:
        """Whenever a `.git` that no rule hides is met. It may not exist."""
        if self._policy.git == "visible" or (found := _stat(path)) is None:
            return
        is_folder = S_ISDIR(found.st_mode)
        stamp = (found.st_dev, found.st_ino, 0 if is_folder else found.st_ctime_ns)
        is_met = self._met.get(path) == stamp and (not is_folder or path in self.known.areas)
        if not is_met and (self.is_safe or not is_folder) and not self.known.made.holds(path):
            wait_for(("git", path), lambda: self._meet(path, stamp))

    def _meet(self, path: str, stamp: tuple[int, ...]) -> None:
        self.discovery.meet(path)
        self._met[path] = stamp

    def prepare(self, path: str, listing: bool = False) -> bool:
        """Before a name is looked up, listed or opened. True: judge its path anew."""
        if listing and (copied := f"{path}/_") in self.known.copied:
            self._prepare_copy(copied)
        if (area := self.area_of(path)) is None:
            return False
        asked, last = (request.current, path, listing), self._prepared
        if last and last[0] is asked[0] and last == asked:
            return False
        is_changed = self._prepare(area, path, listing)
        if request.current and not is_changed:
            self._prepared = asked
        return is_changed

    def _prepare(self, area: Area, path: str, listing: bool) -> bool:
        (folder, name), known, edition = area, self.known, self._classifier.edition
        if folder in known.copied:
            self._prepare_copy(folder)
        elif made := known.made.by_path.get(folder):
            if not made.is_at(folder) or not made.is_untouched(folder, name):
                known.made.forget(folder)
                self.prepare(path, listing)
                return True
        elif folder not in known.areas:
            self.judge(folder)  # the host may have moved it here, with what the kernel knows of it
            if folder in known.areas:
                self.prepare(path, listing)
        elif name.startswith(("modules/", "worktrees/")) and self._meet_submodule(folder, name):
            self.prepare(path, listing)
        elif name or listing:
            self.served(known.areas[folder]).prepare(name, listing)
        return self._classifier.edition != edition

    def _prepare_copy(self, folder: str) -> None:
        if (copy := self.known.copied[folder]) is None:
            from policyfs.git.copies import Copy

            private = f"{self.discovery.git.storage.new_folder()}/copy"
            copy = self.known.copied[folder] = Copy(folder, private)
        if copy.has_changed():
            wait_for(("git", folder), copy.refresh)

    def _meet_submodule(self, parent: str, name: str) -> bool:
        """Its name may hold slashes. Returns whether there is one on the way to `name`."""
        above, modules, rest = name.partition("modules/")
        if not modules or part_of(name) is not Part.FOLDER:
            return False
        names = rest.split("/")
        for module in ("/".join(names[: at + 1]) for at in range(len(names))):
            folder = f"{parent}/{above}modules/{module}"
            if direct.is_file(f"{folder}/config"):
                # One that is not checked out has no work tree, and is usually named for its path.
                repository = self.known.areas[parent]
                presumed = [f"{w}/{module}" for w in repository.worktrees or repository.presumed]
                wait_for(("git", folder), partial(self.discovery.meet_folder, folder, presumed))
                return folder in self.known.areas
        return False

    # Refusing

    def refusal(self, path: str, creating: bool, is_folder: bool = False) -> str | None:
        """Why nothing may be made or written at a path, though its level allows that."""
        if (area := self.area_of(path)) is None or area[0] in self.known.made.by_path:
            return None
        folder, name = area
        if (repository := self.known.areas.get(folder)) is None or not name:
            return None
        if folder != repository.common and "modules" in name.split("/")[:3:2]:
            return "its submodules lie outside the roots"
        return self.served(repository).refusal(name, creating, is_folder)

    def is_fixed(self, path: str) -> bool:
        """Whether moving it would take files out from under the view."""
        known = self.known
        if any(is_within(each, path) and _stat(each) for each in list(known.areas)):
            return True
        if any(is_within(each, path) and each != path for each in list(known.copied)):
            return True
        area = self.area_of(path)
        is_viewed = area and area[0] in known.areas and area[0] not in known.made.by_path
        return bool(area and is_viewed and part_of(area[1]) is Part.FOLDER)

    def refuses_symlink(self, path: str) -> bool:
        """One in a git folder would carry what the owner's git stores later to an open place."""
        _, dot_git, rest = f"{path.lower()}/".rpartition("/.git/")
        if self._policy.git == "visible":
            return False
        if (submodules := self.known.new_submodules_at(path)) and not submodules.is_private(path):
            return True
        if not dot_git:
            if (area := self.area_of(path)) is None or area[0] in self.known.copied:
                return False
            rest = area[1]
        return not _is_harmless_link(rest.removesuffix("/"))

    def refuses_stand_in(self, path: str) -> bool:
        """In a clone that was made through the mount it harms nothing, as it does outside."""
        dot_git = _nearest_dot_git(path) if self.is_safe and not self.area_of(path) else None
        if dot_git is None or not self._roots.contain(dot_git):
            return False
        return not (self.known.made.holds(dot_git) and os.path.isdir(dot_git))

    def refuses_truncation(self, path: str) -> bool:
        """It could cut a URL short of its `@`, and so show the credential."""
        area = self.area_of(path)
        return bool(area and part_in_made(area[1]) is Part.LOG)

    # Asking

    def is_committed(self, path: str, data: bytes) -> bool:
        """Whether a commit of the nearest repository has this content at this path."""

        def ask() -> bool:
            if (dot_git := _nearest_dot_git(path)) is None or self.known.made.holds(dot_git):
                return False
            name = os.fsencode(os.path.relpath(path, os.path.dirname(dot_git)))
            try:
                repository = self.discovery.for_asking(dot_git)
                borrows = os.path.lexists(f"{repository.common}/objects/info/alternates")
                if borrows and _nearest_dot_git(os.path.dirname(dot_git)):
                    return False  # it may be borrowing the very blob from the repository round it
                own = self.discovery.files.git_folders(dot_git)[0]
                return self.served(repository).view.is_committed(own, name, data)
            except FAILURES:
                return False

        return wait_for(("committed", path, data), ask)

    def denied_history(self, worktree: str) -> list[str]:
        """The real paths that a view would withhold content of, whatever the --git mode."""
        try:
            view = self.served(self.discovery.for_asking(f"{worktree}/.git")).view
            return sorted(view.denied_paths(worktree, self.discovery.files))
        except FAILURES as error:
            raise PolicyError(f"the repository {worktree} cannot be inspected: {error}") from None

    def left_behind(self) -> list[str]:
        """A line for each work tree in which git could not bring restricted files along."""
        return [line for served in self._all_served for line in served.view.left_behind()]


def _stat(path: str) -> os.stat_result | None:
    try:
        return direct.stat(path)
    except OSError:
        return None  # nor can anything else in that folder be reached


def _nearest_dot_git(path: str) -> str | None:
    while path != "/":
        path = os.path.dirname(path)
        if _stat(dot_git := os.path.join(path, ".git")):
            return dot_git
    return None
