"""Decides what a mount shows of each git repository.

These hooks sit on the paths of lookup and open, so they only notice that a repository is new or
has changed. The inspection itself (inspection.py) runs while the request waits.
"""

import contextlib
import os
import re
import time
from collections.abc import Callable
from functools import cached_property
from stat import S_ISDIR
from typing import TYPE_CHECKING

from policyfs.git.record import Records, identity
from policyfs.policy.classifier import Classifier
from policyfs.policy.levels import PROTECTED, PolicyError
from policyfs.policy.policy import Policy
from policyfs.policy.waiting import wait_for

if TYPE_CHECKING:
    from policyfs.git.inspection import Inspector

# `git init` makes a link of the first kind to learn whether it can.
_is_harmless_link = re.compile(r"(modules/.+/)?(t[a-z0-9]{6}|hooks(/.*)?)").fullmatch


class Repositories:
    def __init__(self, policy: Policy, classifier: Classifier, tell: Callable[[str], None]) -> None:
        self._policy = policy
        self._classifier = classifier
        self._tell = tell
        self._safe = policy.git == "safe"
        self._started_at = time.time_ns()
        self._records = Records(classifier.disk)
        self._met: dict[str, tuple[int, ...]] = {}  # each `.git`, as it was when last judged

    @cached_property
    def _inspector(self) -> "Inspector":
        from policyfs.git.inspection import Inspector  # not paid for without a repository

        return Inspector(self._policy, self._classifier, self._records, self._tell)

    def judge_roots(self) -> None:
        """Once, before the mount starts. A repository above a root may keep its hooks inside."""
        for root in self._classifier.roots.paths:
            self.enter(root)
            above = root
            while self._safe and above != "/":
                above = os.path.dirname(above)
                if os.path.lexists(dot_git := os.path.join(above, ".git")):
                    self._inspector.meet(dot_git)
                    break
        for root in self._classifier.roots.paths:
            if (place := self._classifier.locate(root)).level >= PROTECTED:
                raise PolicyError(f"the root {root} is itself {place.level.label} ({place.rule})")

    def enter(self, folder: str) -> None:
        """Before the first name in a visible folder is judged."""
        self.judge(f"{folder.rstrip('/')}/.git")
        if self._is_stray_git_folder(folder):
            wait_for(("git", folder), lambda: self._meet_folder(folder))

    def _is_stray_git_folder(self, folder: str) -> bool:
        """One under another name may be reached before the `.git` file that leads to it."""
        if (
            folder in self._met
            or "/.git/" in folder + "/"
            or not self._stat(os.path.join(folder, "index"))
        ):
            return False
        config = self._stat(os.path.join(folder, "config"))
        is_hosts = config is not None and config.st_ctime_ns < self._started_at
        return is_hosts and all(
            self._stat(os.path.join(folder, name)) for name in ("HEAD", "objects")
        )

    def _meet_folder(self, folder: str) -> None:
        self._inspector.meet_folder(folder)
        self._met[folder] = ()

    def _stat(self, path: str) -> os.stat_result | None:
        try:
            return self._classifier.disk.stat(path)
        except PermissionError:
            return None  # nor can anything else in that folder be reached

    def judge(self, path: str) -> None:
        """Whenever a `.git` that no rule hides is met. It may not exist."""
        if (found := self._stat(path)) is None:
            return
        is_folder = S_ISDIR(found.st_mode)
        stamp = (*identity(found), 0 if is_folder else found.st_ctime_ns)
        if self._records.is_own(path):
            if is_folder and not self._records.knows(path):
                self._adopt(path)  # it was moved here
        elif self._met.get(path) != stamp and (self._safe or not is_folder):
            wait_for(("git", path), lambda: self._meet(path, stamp))

    def _meet(self, path: str, stamp: tuple[int, ...]) -> None:
        self._inspector.meet(path)
        self._met[path] = stamp

    def _adopt(self, path: str) -> None:
        repository = self._records.repository(path)
        self._met.pop(path, None)
        repository.is_own = True
        repository.worktrees = frozenset([os.path.dirname(path)])

    def _is_inside(self, path: str) -> bool:
        return "/.git/" in path or path.startswith(self._records.other_folders)

    def made(self, path: str) -> None:
        """After any name is made through the mount."""
        with contextlib.suppress(OSError):  # then it counts as the host's
            if path.endswith("/.git"):
                self._records.note_own(path)
                if (found := self._stat(path)) and S_ISDIR(found.st_mode):
                    self._adopt(path)
                    self._records.repository(path).inspected_at = time.time_ns()
            elif self._is_inside(path):
                self._records.note_inside(path)

    def arrived(self, path: str) -> None:
        """After a rename, with the new path. All that moved was the program's to read and write."""
        self.made(path)

    def leaving(self, path: str) -> None:
        """Just before a name is removed or replaced through the mount."""
        if path.endswith("/.git") or self._is_inside(path):
            with contextlib.suppress(OSError):
                self._records.note_leaving(path)

    def refuses_symlink(self, path: str) -> bool:
        """One in a git folder would carry what the owner's git stores later to an open place."""
        _, dot_git, rest = f"{path.lower()}/".rpartition("/.git/")
        if not dot_git:
            folders = self._records.other_folders
            if not path.startswith(folders):
                return False
            rest = path[max(len(each) for each in folders if path.startswith(each)) :]
        return not _is_harmless_link(rest.removesuffix("/"))

    def may_have_changed(self, path: str, flags: int, found: os.stat_result) -> bool:
        """Before a file is shown, opened, moved, linked or removed. True: judge its path anew."""
        records = self._records
        if "/.git/" in path:
            # The host may have moved the repository here, along with what the kernel knows of it.
            dot_git = path[: path.rindex("/.git/") + len("/.git")]
            if not records.knows(dot_git) and self._classifier.roots.contain(dot_git):
                self.judge(dot_git)
                return True
        elif not path.startswith(records.other_folders):
            return False
        repository, changed_at = records.holder(path), found.st_ctime_ns
        if repository is None or S_ISDIR(found.st_mode):
            return False
        is_known = repository.has_seen(changed_at) or repository.has_shown(path)
        if not is_known and not records.was_written_here(path, found):
            wait_for(("git", path), lambda: self._inspector.inspect(repository, changed_at))
        repository.note_shown(path)
        if writes := flags & os.O_ACCMODE != os.O_RDONLY:
            with contextlib.suppress(OSError):
                records.note_written(path, found)
        return repository.is_hidden or writes


def denied_history(policy: Policy, classifier: Classifier, worktree: str) -> list[str]:
    """The real paths in a repository's index or history that the policy denies reading.

    It does not depend on the --git mode. Raises PolicyError if the repository cannot be inspected.
    """
    from policyfs.git.files import Uninspectable
    from policyfs.git.inspection import denied_in_history

    try:
        return sorted(denied_in_history(policy, classifier, worktree))
    except (Uninspectable, OSError, ValueError) as error:
        raise PolicyError(f"the repository {worktree} cannot be inspected: {error}") from None
