"""One look at a repository, which ends in marks on the classifier. It may take long."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Collection, Iterable

from policyfs.git import guards
from policyfs.git.config import owners_config_files, read_config
from policyfs.git.files import Files, Uninspectable, place_by_name
from policyfs.git.history import denied_paths, tracked_policy_files
from policyfs.git.layout import Layout, git_folders, is_git_folder
from policyfs.git.process import Git
from policyfs.git.record import Records, Repository
from policyfs.policy.classifier import Classifier
from policyfs.policy.levels import HIDDEN, PROTECTED, READ_ONLY, Rule
from policyfs.policy.policy import Policy
from policyfs.policy.rules.builtin import GIT_FOLDER

_SOURCE = "--git safe"
_GUARDED = Rule(READ_ONLY, _SOURCE, "it decides what the owner's git runs")
_TRACKED_POLICY = Rule(READ_ONLY, _SOURCE, "a tracked policy file")
_FAILURES = (Uninspectable, OSError, ValueError)
_LOCK_PATIENCE_SECONDS = 2


class Inspector:
    def __init__(
        self, policy: Policy, classifier: Classifier, records: Records, tell: Callable[[str], None]
    ) -> None:
        self._policy = policy
        self._classifier = classifier
        self._roots = classifier.roots
        self._records = records
        self._tell = tell
        self._files = Files(classifier)
        self._is_closed = self._files.is_closed
        self._locks: dict[str, threading.RLock] = {}

    def meet(self, dot_git: str) -> None:
        """For a `.git` that was not made through the mount."""
        closed = self._policy.git == "hidden" or self._is_closed(dot_git)
        try:
            own, common = git_folders(self._files, dot_git)
        except _FAILURES as error:
            return None if closed else self._hide([dot_git], _cannot_inspect(error))
        if closed:
            for folder in filter(is_git_folder, (own, common)):
                if not self._roots.any_within(folder):
                    self._mark(folder, GIT_FOLDER)
            return None
        if own != dot_git:
            self._guard([dot_git] if os.path.isdir(own) else [dot_git, own], unless_folder=True)
            if not is_git_folder(own):
                return None
        repository = self._records.repository(common)
        repository.is_own = self._records.is_own(common)
        repository.worktrees |= {os.path.dirname(dot_git)}
        repository.entrances |= {dot_git, own}
        return self.inspect(repository)

    def meet_folder(self, folder: str) -> None:
        """For a git folder under another name, before any `.git` file has led to it."""
        if self._policy.git == "hidden":
            self._mark(folder, GIT_FOLDER)
        elif not self._records.knows(folder):
            self.inspect(self._records.repository(folder))
        if (place := place_by_name(self._classifier, folder)).level >= PROTECTED:
            # The walk that led here has judged the folder already, and goes on to a name in it.
            for entry in self._files.entries(folder):
                self._mark(entry.path, place.rule)

    def inspect(self, repository: Repository, changed_at: int | None = None) -> None:
        with self._locks.setdefault(repository.common, threading.RLock()):
            if changed_at is not None and repository.has_seen(changed_at):
                return  # another request was waiting for the same
            if changed_at is not None:
                self._let_host_finish(repository)
            started = time.time_ns()
            try:
                why = self._objection(repository)
            except _FAILURES:
                try:  # the host's git may have been moving files
                    why = self._objection(repository)
                except _FAILURES as error:
                    why = _cannot_inspect(error)
            if why or self._is_closed(repository.common):
                objects = self._files.real(repository.common, "objects")
                self._hide([repository.common, objects, *repository.entrances], why)
                repository.is_hidden = True
            repository.inspected_at = started

    def _let_host_finish(self, repository: Repository) -> None:
        """`git add` stores a file's content before it writes the name into the index."""
        lock = f"{repository.common}/index.lock"
        with contextlib.suppress(OSError):
            while not self._records.was_written_here(lock, found := os.lstat(lock)):
                if not 0 <= time.time() - found.st_mtime < _LOCK_PATIENCE_SECONDS:
                    break
                time.sleep(0.01)

    def _objection(self, repository: Repository) -> str | None:
        """Guards the repository, and returns why it must be hidden."""
        git = Git(self._policy)
        layout = Layout(git, self._files, repository.common)
        repository.worktrees |= layout.worktrees()
        if not repository.is_own:
            self._guard_repository(git, layout, repository)
        served = any(map(self._is_served, (repository.common, *repository.entrances)))
        if not served or self._is_closed(repository.common):
            return None
        self._inspect_submodules(layout, repository)
        return (
            self._open_objects(layout)
            or self._credential(layout, repository)
            or self._denied_path(git, layout, repository)
        )

    def _guard_repository(self, git: Git, layout: Layout, repository: Repository) -> None:
        files, records = self._files, self._records
        linked = [folder for folder in layout.linked if not records.is_own(folder)]
        worktrees = [each for each in repository.worktrees if not records.is_own(f"{each}/.git")]
        self._guard(guards.in_git_folders(files, layout.common, linked))
        self._guard(guards.named_by(files, layout.config_with(linked), worktrees))
        owners = read_config(git, files, owners_config_files())
        self._guard(guards.named_by(files, owners, worktrees))
        # Once `.git` is spoilt, git takes a work tree with a HEAD for a git folder, config and all.
        heads = (f"{worktree}/HEAD" for worktree in worktrees if worktree != layout.common)
        self._guard(head for head in heads if not os.path.lexists(head))

    def _inspect_submodules(self, layout: Layout, parent: Repository) -> None:
        for name, folder in layout.submodules():
            if not self._records.knows(folder):
                submodule = self._records.repository(folder)
                submodule.is_own = parent.is_own or self._records.is_own(folder)
                # One that is not checked out has no work tree, and is usually named for its path.
                submodule.presumed = {os.path.normpath(f"{w}/{name}") for w in parent.worktrees}
                self.inspect(submodule)

    def _open_objects(self, layout: Layout) -> str | None:
        """Outside a git folder, reading a new object would set off no inspection."""
        folders = sorted(
            folder
            for folder in layout.object_folders()
            if self._is_served(folder)
            and "/.git/" not in folder
            and not self._records.holder(folder)
        )
        for folder in folders:
            if not self._roots.any_within(folder):
                self._mark(folder, Rule(HIDDEN, _SOURCE, "it holds git objects"))
        return f"a symlink puts its objects in {folders[0]}; pass" if folders else None

    def _credential(self, layout: Layout, repository: Repository) -> str | None:
        holders = layout.config.with_credential or [*filter(None, [layout.leftover_credential()])]
        for path in () if repository.is_own else holders:
            if not path.startswith(layout.common + "/"):
                self._mark(path, Rule(HIDDEN, _SOURCE, "git config that holds a credential"))
        if not holders:
            return None
        return f"{holders[0]} holds a credential; move it to a credential helper, or pass"

    def _denied_path(self, git: Git, layout: Layout, repository: Repository) -> str | None:
        indexed = layout.indexed_paths()
        names = indexed | layout.stored_paths()
        worktrees = [*filter(self._is_served, repository.worktrees or repository.presumed)]
        tracked = set(repository.tracked_policy)
        for worktree in sorted(worktrees) or [repository.common]:
            tracked |= tracked_policy_files(self._policy, worktree, layout)
            if self._is_closed(worktree) and len(worktrees) > 1:
                continue
            new = names - repository.allowed.get(worktree, set())
            denied = denied_paths(
                self._policy, self._classifier, worktree, new, tracked, git.check_time
            )
            for path in denied:
                where = "index" if os.fsencode(path[len(worktree) + 1 :]) in indexed else "history"
                is_policy = where == "index" and path in self._policy.private_paths()
                remedy = "stage its changes, or pass" if is_policy else "pass"
                return f"its {where} names {path}, which the policy denies reading; {remedy}"
            repository.allowed[worktree] = names
        for path in () if repository.is_own else tracked - repository.tracked_policy:
            self._classifier.mark(path, _TRACKED_POLICY, replace=True)
            repository.tracked_policy.add(path)
        return None

    def _guard(self, paths: Iterable[str], unless_folder: bool = False) -> None:
        for path in paths:
            *links, end = self._files.route(path)
            keeps_level = self._roots.any_within(end) or (unless_folder and os.path.isdir(end))
            for each in links if keeps_level else (*links, end):
                self._mark(each, _GUARDED)

    def _hide(self, paths: list[str], why: str | None) -> None:
        shown = [path for path in paths if self._is_served(path) and not self._is_closed(path)]
        if shown and why:
            self._tell(f"{shown[0]} is hidden: {why} --git visible to show it anyway")
        rule = Rule(HIDDEN, _SOURCE, (why or "its git folder is hidden").partition(";")[0])
        for path in shown:
            if not self._is_closed(path):
                self._mark(path, rule)

    def _mark(self, path: str, rule: Rule) -> None:
        if self._is_served(path):
            self._classifier.mark(path, rule)

    def _is_served(self, path: str) -> bool:
        """Inside a root, or a git folder with a root inside it."""
        roots = self._roots
        return roots.contain(path) or (path.endswith("/.git") and roots.any_within(path))


def _cannot_inspect(error: Exception) -> str:
    return f"it cannot be inspected ({error}); pass"


def denied_in_history(policy: Policy, classifier: Classifier, worktree: str) -> Collection[str]:
    files, git = Files(classifier), Git(policy)
    layout = Layout(git, files, git_folders(files, f"{worktree}/.git")[1])
    tracked = tracked_policy_files(policy, worktree, layout)
    names = layout.indexed_paths() | layout.stored_paths()
    return set(denied_paths(policy, classifier, worktree, names, tracked, git.check_time))
