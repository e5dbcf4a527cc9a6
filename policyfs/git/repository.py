"""What one mount knows of its repositories, and of the folders that it shows otherwise."""

import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from policyfs.git.made import MadeFolders

if TYPE_CHECKING:
    from policyfs.git.copies import Copy
    from policyfs.git.new_submodules import NewSubmodules
    from policyfs.git.served import Served

STAND_IN = b"policyfs: the content of this file is withheld from git, as blob "
MADE_THROUGH_A_MOUNT = "policyfs-made"  # a file in a linked work tree's git folder
BROUGHT_ALONG = (
    ".git-outside"  # where a work tree's git folder appears if it lies outside the roots
)
_MAX_REMEMBERED = 1000

Area = tuple[str, str]  # a git folder or a copied folder, and a path below it


class Repository:
    """A git folder with objects. Its sets are replaced, not changed: threads share them."""

    def __init__(self, common: str) -> None:
        self.common = common
        self.hash_name = "sha1"
        self.is_hidden = False
        self.served: Served | None = None  # from its first use
        self.shown_at = frozenset[str]()
        self.entrances = frozenset[str]()  # the `.git` files and folders that lead to it
        self.worktrees = frozenset[str]()  # of the main index, not the linked ones
        self.configured_worktrees = frozenset[str]()
        self.presumed = frozenset[str]()  # where its work tree would be, if it has none


class Known:
    def __init__(self, is_served: Callable[[str], bool]) -> None:
        self._is_served = is_served
        self._found: dict[str, Area | None] = {}  # one request asks about its path many times
        self.repositories: dict[str, Repository] = {}  # by git folder
        self.areas: dict[str, Repository] = {}  # by where each is shown
        self.lock = threading.Lock()
        self.copied: dict[
            str, Copy | None
        ] = {}  # folders of hooks that are shown as private copies
        self.pointers: dict[str, str] = {}  # `.git` files that are shown with another content
        self.made = MadeFolders(self._changed)
        self.with_made_head: set[str] = set()  # folders that may be git's under another name
        self.elsewhere: tuple[str, ...] = ()  # how all of these start, but for those in a `.git`

    def area_of(self, path: str) -> Area | None:
        if "/.git" not in path and not path.startswith(self.elsewhere):
            return None
        found = self._found
        if path not in found:
            if len(found) > _MAX_REMEMBERED:
                found = self._found = {}
            found[path] = self._find_area(path)
        return found[path]

    def _find_area(self, path: str) -> Area | None:
        folder, unmet = path, None
        while folder and self._is_served(folder):
            is_dot_git = folder.endswith("/.git")
            is_made = folder in self.made.by_path and (is_dot_git or "/.git/" in folder)
            if is_made or folder in self.areas or folder in self.copied:
                return folder, path[len(folder) + 1 :]
            if is_dot_git:
                unmet = folder, path[len(folder) + 1 :]
            folder = folder.rpartition("/")[0]
        return unmet

    def new_submodules_at(self, path: str) -> "NewSubmodules | None":
        area = self.area_of(path)
        made = self.made.by_path.get(area[0]) if area else None
        return made.submodules if made else None

    def _changed(self) -> None:
        self._found = {}  # a new one, since a thread may be about to add to the old

    def _note(self, path: str) -> None:
        if "/.git" not in path and path not in self.elsewhere:
            self.elsewhere += (path,)
        self._changed()

    def add(self, repository: Repository, shown: str) -> None:
        repository.shown_at |= {shown}
        self.repositories[repository.common] = self.areas[shown] = repository
        self._note(shown)

    def add_copy(self, folder: str) -> None:
        self.copied.setdefault(folder)
        self._note(folder)

    def bring_along(self, repository: Repository, worktree: str, own: str) -> None:
        self.add(repository, f"{worktree}/{BROUGHT_ALONG}")
        target = os.path.normpath(f"{BROUGHT_ALONG}/{os.path.relpath(own, repository.common)}")
        self.pointers[f"{worktree}/.git"] = f"gitdir: {target}\n"

    def forget(self, folder: str) -> None:
        """The host has removed it, and another is being made in its place."""
        self.areas.pop(folder, None)
        self.repositories.pop(folder, None)
        self._changed()
