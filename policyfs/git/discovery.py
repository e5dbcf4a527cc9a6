"""Finds the repository behind a `.git`, and guards what its config makes the owner's git run."""

import os
from collections.abc import Callable, Iterable

from policyfs.git import direct
from policyfs.git.config import owners_config_files, read_config
from policyfs.git.direct import FAILURES, Uninspectable
from policyfs.git.files import Files, is_git_folder, place_by_name
from policyfs.git.guards import Guards
from policyfs.git.parts import Part, part_of
from policyfs.git.process import Git
from policyfs.git.repository import MADE_THROUGH_A_MOUNT, Known, Repository
from policyfs.linux.paths import is_within
from policyfs.policy.classifier import Classifier
from policyfs.policy.levels import HIDDEN, PROTECTED, READ_ONLY, Rule
from policyfs.policy.policy import Policy
from policyfs.policy.rules.builtin import GIT_FOLDER, GIT_SAFE

_GUARDED = Rule(READ_ONLY, GIT_SAFE, "it decides what the owner's git runs")
_ELSEWHERE = Rule(READ_ONLY, GIT_SAFE, "it belongs to a work tree outside the roots")
_MAX_ALTERNATES = 32


class Discovery:
    def __init__(
        self, policy: Policy, classifier: Classifier, known: Known, tell: Callable[[str], None]
    ) -> None:
        self.policy = policy
        self.classifier = classifier
        self.tell = tell
        self.files = Files(classifier)
        self.git = Git(policy)
        self._roots = classifier.roots
        self._known = known
        self._unshown: dict[str, Repository] = {}

    def meet(self, dot_git: str) -> None:
        """For a `.git` that was not made through this mount."""
        closed = self.policy.git == "hidden" or self.files.is_closed(dot_git)
        worktree = os.path.dirname(dot_git)
        try:
            own, common = self.files.git_folders(dot_git)
            if closed:
                for folder in filter(is_git_folder, (own, common)):
                    if not self._roots.any_within(folder):
                        self._mark(folder, GIT_FOLDER)
            elif own == dot_git:
                self._add(own, worktree, dot_git)
                if common != own:  # not in the view, but the owner's git obeys it
                    self._add(common, worktree, dot_git)
            elif not self._was_made_for(worktree, own):
                self._guard([dot_git] if os.path.isdir(own) else [dot_git, own], unless_folder=True)
                if is_git_folder(own):
                    self._bring_along(self._add(common, worktree, dot_git), worktree, own)
                    if not is_within(own, common):
                        self._guard([own])
            elif not self._roots.contain(common):
                self._bring_along(self._add(common, worktree, dot_git), worktree, own)
        except FAILURES as error:
            if not closed:
                self._hide([dot_git], f"it cannot be inspected ({error})")

    def meet_folder(self, folder: str, presumed: Iterable[str] = ()) -> None:
        """For a git folder under another name, before any `.git` file has led to it."""
        if self.policy.git == "hidden":
            self._mark(folder, GIT_FOLDER)
        elif folder not in self._known.repositories:
            self._add(folder, presumed=presumed)
        if (place := place_by_name(self.classifier, folder)).level >= PROTECTED:
            # The walk that led here has judged the folder already, and goes on to a name in it.
            for entry in self.files.entries(folder):
                self._mark(entry.path, place.rule)

    def _was_made_for(self, worktree: str, own: str) -> bool:
        is_marked = direct.is_file(f"{own}/{MADE_THROUGH_A_MOUNT}")
        return is_marked and self.files.worktree_of(own) == worktree

    def _add(
        self, common: str, worktree: str = "", entrance: str = "", presumed: Iterable[str] = ()
    ) -> Repository:
        repository = self._known.repositories.get(common) or Repository(common)
        repository.presumed |= set(presumed)
        if worktree:
            repository.entrances |= {entrance}
            if not is_within(self.files.git_folders(entrance)[0], f"{common}/worktrees"):
                repository.worktrees |= {worktree}
        is_served = self._roots.contain(common) and not self._roots.any_within(common)
        if is_served and common not in self._known.areas and not self._known.made.holds(common):
            self._known.add(repository, common)
        try:
            self.guard(repository)
        except FAILURES as error:
            self.hide(repository, f"it cannot be inspected ({error})")
        return repository

    def _bring_along(self, repository: Repository, worktree: str, own: str) -> None:
        """A git folder that lies outside the roots, if it knows of this work tree too.

        Anyone could have written the `.git` file, to be shown another of the owner's repositories.
        """
        common = repository.common
        if self._roots.contain(common) or not self._roots.contain(worktree) or repository.is_hidden:
            return
        if own == common:
            is_mutual = worktree in repository.configured_worktrees
        else:
            is_linked = os.path.dirname(own) == f"{common}/worktrees"
            is_mutual = is_linked and self.files.worktree_of(own) == worktree
        if is_mutual and not self._roots.any_within(common):
            self._known.bring_along(repository, worktree, own)
            self._guard([f"{worktree}/.git"])
            self.guard(repository)

    def guard(self, repository: Repository) -> None:
        """Again whenever the host has changed the config or the list of work trees."""
        files, common = self.files, repository.common
        folders = [f"{common}/worktrees/{name}" for name in direct.names(f"{common}/worktrees")]
        linked = {folder: files.worktree_of(folder) for folder in folders if os.path.isdir(folder)}
        owners = [each for each in linked if not direct.is_file(f"{each}/{MADE_THROUGH_A_MOUNT}")]
        paths = [f"{common}/config", *(f"{each}/config.worktree" for each in (common, *linked))]
        config = read_config(self.git, files, paths)
        configured = {files.real(common, path) for path in config.values("core.worktree")}
        repository.configured_worktrees = frozenset(configured)
        repository.worktrees |= configured
        if os.path.basename(common) == ".git":
            repository.worktrees |= {os.path.dirname(common)}
        repository.hash_name = config.hash_name()

        worktrees = repository.worktrees | set(filter(None, map(linked.get, owners)))
        guards = Guards(files)
        guards.add_git_folder(common, owners)
        guards.add_config(config, worktrees)
        guards.add_config(read_config(self.git, files, owners_config_files()), worktrees)
        # Once `.git` is spoilt, git takes a work tree with a HEAD for a git folder, config and all.
        heads = (f"{worktree}/HEAD" for worktree in worktrees if worktree != common)
        guards.read_only += (head for head in heads if not os.path.lexists(head))
        is_viewed = common in repository.shown_at

        def is_private(path: str) -> bool:
            name = path.removeprefix(f"{common}/")
            return (
                is_viewed and name != path and part_of(name) is Part.PRIVATE and "../" not in name
            )

        self._guard(p for p in guards.read_only if not is_private(p) or os.path.islink(p))
        for folder in guards.copied:
            if self._roots.contain(folder) and not files.is_closed(folder):
                self._known.add_copy(folder)
        for path in config.with_credential:
            if not is_within(path, common):
                self._mark(path, Rule(HIDDEN, GIT_SAFE, "git config that holds a credential"))
        for shown in repository.shown_at:
            if shown != common:
                self._guard_brought_along(repository, shown, linked)
        if repository.shown_at:
            self._check_objects(repository)

    def _guard_brought_along(
        self, repository: Repository, shown: str, linked: dict[str, str | None]
    ) -> None:
        names = [os.path.relpath(folder, repository.common) for folder in linked]
        guarded = [f"{name}/{end}" for name in names for end in ("commondir", "gitdir")]
        for name in guarded:
            self._mark(f"{shown}/{name}", _GUARDED)
        if not any(map(self._roots.contain, repository.worktrees)):
            for name in ("HEAD", "index"):
                self._mark(f"{shown}/{name}", _ELSEWHERE)

    def for_asking(self, dot_git: str) -> Repository:
        """The repository behind a `.git`, whether or not it is shown."""
        common = self.files.git_folders(dot_git)[1]
        if repository := self._known.repositories.get(common) or self._unshown.get(common):
            return repository
        repository = Repository(common)
        repository.worktrees = frozenset([os.path.dirname(dot_git)])
        config = read_config(self.git, self.files, [f"{common}/config"])
        repository.hash_name = config.hash_name()
        self._check_alternates(f"{common}/objects")
        return self._unshown.setdefault(common, repository)

    def _check_objects(self, repository: Repository) -> None:
        objects = f"{repository.common}/objects"
        links = [objects, *(each.path for each in self.files.entries(objects) if each.is_symlink())]
        for link in filter(os.path.islink, links):
            folder = self.files.real(link)
            if "/.git/" not in folder and not self._roots.any_within(folder):
                self._mark(folder, Rule(HIDDEN, GIT_SAFE, "it holds git objects"))
            raise Uninspectable(f"a symlink puts its objects in {folder}")
        self._check_alternates(objects)

    def _check_alternates(self, objects: str) -> None:
        """Git follows them, and would wait for this mount while the mount waits for git."""
        stores, mountpoint = [objects], self._roots.mountpoint or "//"
        for store in stores:
            for line in self.files.pointer(store, "info/alternates").splitlines():
                route = self.files.route(store, line)
                if line.startswith('"') or route.link_in([mountpoint]):
                    raise Uninspectable("an alternate is quoted, or leads into the mount")
                if line and line[0] != "#" and route.end not in stores:
                    stores.append(route.end)
            if len(stores) > _MAX_ALTERNATES:
                raise Uninspectable("it has too many alternates")

    def hide(self, repository: Repository, why: str) -> None:
        repository.is_hidden = True
        self._hide([*repository.entrances, *repository.shown_at], why)

    def _hide(self, paths: list[str], why: str) -> None:
        shown = sorted(p for p in paths if self._roots.contain(p) and not self.files.is_closed(p))
        if shown:
            self.tell(f"{shown[0]} is hidden: {why}")
        for path in shown:
            self._mark(path, Rule(HIDDEN, GIT_SAFE, why.partition(";")[0]))

    def _guard(self, paths: Iterable[str], unless_folder: bool = False) -> None:
        for path in paths:
            end, links = self.files.route(path)
            keeps_level = self._roots.any_within(end) or (unless_folder and os.path.isdir(end))
            for each in links if keeps_level else (*links, end):
                self._mark(each, _GUARDED)

    def _mark(self, path: str, rule: Rule) -> None:
        if self._roots.contain(path):
            self.classifier.mark(path, rule)
