"""Keeps the view of one repository in step with the host. It is slow, so it runs in a thread.

Nothing rests on its being up to date: what it has not yet judged is absent.
"""

import contextlib
import os
import threading
from collections.abc import Callable
from functools import cached_property

from policyfs.git import direct
from policyfs.git.catalog import CatalogError
from policyfs.git.config import Setting
from policyfs.git.direct import FAILURES, Stamp, Uninspectable
from policyfs.git.discovery import Discovery
from policyfs.git.files import Files
from policyfs.git.head import Head
from policyfs.git.history import History, Judges
from policyfs.git.index import Index
from policyfs.git.left_behind import advice
from policyfs.git.lfs import LargeFiles
from policyfs.git.object_store import ObjectStore
from policyfs.git.objects import Objects
from policyfs.git.repository import MADE_THROUGH_A_MOUNT, Repository
from policyfs.git.settings import Settings, render
from policyfs.git.verdicts import Verdicts
from policyfs.git.worktree import Worktree, as_patterns
from policyfs.policy.levels import Level

_OUR_CONFIG = "config.policyfs"
_ALWAYS = {
    "core.createObject": "rename",  # a link from the private folder cannot be made
    "core.fsmonitor": "false",
    "core.splitIndex": "false",
    "core.untrackedCache": "false",
    "index.sparse": "false",
    "gc.auto": "0",  # no real object goes away, so git would try again after each command
    "maintenance.auto": "false",
}
_WITH_EXCLUSIONS = {
    "core.sparseCheckout": "true",
    "core.sparseCheckoutCone": "false",
    "sparse.expectFilesOutsideOfPatterns": "true",
}
_TRUE = ("true", "yes", "on", "1")


class HiddenByRule(Exception):
    """Trees show names, so one that the owner hides cannot be withheld."""


class View:
    def __init__(
        self, repository: Repository, discovery: Discovery, level_now: Callable[[str], Level]
    ) -> None:
        self.repository = repository
        self.real = repository.common
        self.private = f"{discovery.git.storage.new_folder()}/git"
        direct.make_folder(self.private, like=self.real)
        self.lock = threading.RLock()
        self.objects = Objects(self.real, self.private)
        self.large_files = LargeFiles(self.real, self.private)
        self.worktrees: dict[str, Worktree] = {}  # by folder: "" or "worktrees/NAME/"
        self.excluded_patterns = b""
        self.updates = 0
        self._discovery = discovery
        self.level_now = level_now
        self._history: History | None = None
        self._verdicts: dict[str, Verdicts] = {}
        self._layout: object = None
        self._fetched: Stamp = None
        self._our_config = b""
        self._edition = -1
        self._is_closed = False
        self._updater: int | None = None  # the thread

    @cached_property
    def _store(self) -> ObjectStore:
        return ObjectStore(self._discovery.git, f"{self.real}/objects", self.repository.hash_name)

    @cached_property
    def _head(self) -> Head:
        return Head(self._store, self.real)

    @property
    def history(self) -> History:
        if self._history is None:
            self._history = History(self._store, self._discovery.tell)
        return self._history

    def _layout_now(self) -> dict[str, Stamp]:
        """Of the files that say where the work trees are and what the owner's git runs."""
        folders = ["", *(f"worktrees/{each}/" for each in direct.names(f"{self.real}/worktrees"))]
        names = ("config", "config.worktree", "gitdir", "info/sparse-checkout")
        return {f + name: direct.stamp(f"{self.real}/{f}{name}") for f in folders for name in names}

    def is_stale(self) -> bool:
        """Quick, so it may miss a loose object. Looking that one up sets off an update."""
        return (
            not self.updates
            or self._edition != self._discovery.classifier.edition
            or any(each.index.has_changed() for each in list(self.worktrees.values()))
            or self._fetched != direct.stamp(f"{self.real}/FETCH_HEAD")
            or self.history.store.has_changed("pack")
            or self._layout != self._layout_now()
            # Asked last: an update takes note of those before it has served what follows from them.
            or self._updater not in (None, threading.get_ident())
        )

    def update(self) -> None:
        """A first update that fails hides the repository. A later one fails only its request."""
        with self.lock:
            if self._updater or self.repository.is_hidden:
                return None
            self._updater = threading.get_ident()
            try:
                self._update_or_retry()
            except HiddenByRule as error:
                self._discovery.hide(self.repository, str(error))
            except FAILURES as error:
                if self._is_closed:  # its private folder was removed under it
                    raise OSError(error) from None
                if not self.updates:
                    return self._discovery.hide(
                        self.repository, f"it cannot be inspected ({error})"
                    )
                self._edition = -1
                self._discovery.tell(f"{self.real} cannot be inspected ({error})")
                raise OSError(error) from None
            finally:
                self._updater = None

    def _update_or_retry(self) -> None:
        try:
            self._update()
        except HiddenByRule:
            if self.updates or self.history.catalog.is_fresh:
                raise
            self.history.start_over()  # the owner may have purged that path since
            self._verdicts, self._layout = {}, None
            self._update()
        except FAILURES:  # the host's git may have been moving files
            self._update()

    def _update(self) -> None:
        discovery, self._fetched = self._discovery, direct.stamp(f"{self.real}/FETCH_HEAD")
        if (layout := self._layout_now()) != self._layout:
            discovery.guard(self.repository)
            self._find_worktrees([name[:-6] for name in layout if name.endswith("gitdir")], layout)
            self._layout = layout
        if search := discovery.classifier.search:
            search.catch_up(None)  # a rule for a symlink covers the tracked file behind it
        edition, history, judges = discovery.classifier.edition, self.history, self.judges()
        worktrees = list(self.worktrees.values())
        indexes = [each.index for each in worktrees]
        history.update(indexes, judges.all)
        for verdicts in judges.deciding:
            if verdicts.hidden_by_owner:
                raise HiddenByRule(
                    f"git tracks or once tracked {verdicts.real(min(verdicts.hidden_by_owner))}, "
                    "which a rule hides; make that rule `protected` to keep git"
                )
        withheld = history.withhold(judges, indexes, self.level_now)
        self.objects.serve(history)
        self.large_files.serve(history)
        for worktree in worktrees:
            worktree.exclude(withheld, self.level_now)
            worktree.find_untracked(self.level_now, discovery.classifier.roots.mountpoint)
        self._serve_settings(worktrees)
        self._edition = edition
        self.updates += 1

    def _find_worktrees(self, folders: list[str], layout: dict[str, Stamp]) -> None:
        files, roots = self._discovery.files, self._discovery.classifier.roots
        if os.path.islink(f"{self.real}/config"):
            raise Uninspectable("its config is a symlink")
        worktrees = {}
        for folder in (each for each in folders if not each or layout[f"{each}gitdir"]):
            real, private = (f"{top}/{folder}".rstrip("/") for top in (self.real, self.private))
            worktree = self.worktrees.get(folder) or self._new_worktree(folder, real, private)
            paths = [files.worktree_of(real)] if folder else sorted(self.repository.worktrees)
            path = next((each for each in paths if each and roots.contain(each)), None)
            worktree.verdicts = self._verdicts_for(path) if path else None
            worktree.is_owners = not direct.is_file(f"{real}/{MADE_THROUGH_A_MOUNT}")
            worktrees[folder] = worktree
        self.worktrees = worktrees

    def _new_worktree(self, folder: str, real: str, private: str) -> Worktree:
        name, include = ("config.worktree", "../../") if folder else ("config", "")
        is_brought_along = self.real not in self.repository.shown_at
        replaced = {"core.worktree": ".."} if is_brought_along else {}

        def settings(name: str) -> Settings:
            paths = f"{real}/{name}", f"{private}/{name}"
            return Settings(self._discovery.git, *paths, include + _OUR_CONFIG, replaced)

        configs = [settings(name), *([] if folder else [settings("config.worktree")])]
        return Worktree(real, private, Index(self.history.store, real, private), configs)

    def _verdicts_for(self, path: str) -> Verdicts:
        if path not in self._verdicts:
            discovery = self._discovery
            self._verdicts[path] = Verdicts(discovery.policy, discovery.classifier, path)
        return self._verdicts[path]

    def judges(self) -> Judges:
        """A work tree made through a mount has no say: it could be put where all is denied."""
        repository, files = self.repository, self._discovery.files
        served = [each for each in self.worktrees.values() if each.verdicts]
        paths = {each.verdicts.worktree for each in served if each.verdicts and each.is_owners}
        paths |= set(filter(self._discovery.classifier.roots.contain, repository.worktrees))
        paths = paths or {each.verdicts.worktree for each in served if each.verdicts}
        paths = paths or set(repository.presumed) or {self.real}
        paths = {path for path in paths if not files.is_closed(path)} or paths
        deciding = [self._verdicts_for(path) for path in sorted(paths)]
        others = [w.verdicts for w in served if w.verdicts and w.verdicts not in deciding]
        return Judges(deciding, deciding + others)

    def _serve_settings(self, worktrees: list[Worktree]) -> None:
        for worktree in worktrees:
            for config in worktree.configs:
                config.refresh()
        shared = worktrees[0].configs[0].value("core.sparsecheckout")
        for worktree in worktrees:
            setting = worktree.configs[-1].value("core.sparsecheckout") or shared or ""
            worktree.serve(is_sparse=setting.lower() in _TRUE)
        ignored = {path for worktree in worktrees for path in worktree.ignored()}
        self.excluded_patterns = as_patterns(ignored, b"")
        ours = _ALWAYS | (_WITH_EXCLUSIONS if any(each.excluded for each in worktrees) else {})
        text, path = (
            render(Setting(*each) for each in ours.items()),
            f"{self.private}/{_OUR_CONFIG}",
        )
        if text != self._our_config or not os.path.exists(path):
            direct.write(path, text)
            self._our_config = text

    def is_committed(self, own: str, path: bytes, data: bytes) -> bool:
        """`own` is the work tree's git folder. Until the history has been read, HEAD answers."""
        has_read = self.updates or self._updater == threading.get_ident()
        if not has_read and (commit := self._head.commit(own)):
            return self._head.has(commit, path, data)
        with self.lock:
            if self.repository.shown_at and (self.is_stale() or self._store.has_changed()):
                self.update()
            if not self.updates and not self._updater and self.history.store.has_changed():
                self.history.update()
            return self.history.is_committed(path, data)

    def denied_paths(self, worktree: str, files: Files) -> set[str]:
        own, verdicts = files.git_folders(f"{worktree}/.git")[0], self._verdicts_for(worktree)
        with self.lock:
            history, indexes = self.history, [Index(self.history.store, own, self.private)]
            self._edition = -1
            history.update(indexes, [verdicts])
            withheld = history.withhold(Judges([verdicts], [verdicts]), indexes, self.level_now)
            return {
                verdicts.real(path) for path in {path for path, _ in withheld} | verdicts.closed
            }

    def left_behind(self) -> list[str]:
        """A line for each work tree. An update that is still under way is not waited for."""
        lines = []
        if self.updates and self.lock.acquire(timeout=1):
            with contextlib.suppress(CatalogError, *FAILURES):
                lines = [advice(each, self.history) for each in self.worktrees.values()]
            self.lock.release()
        return list(filter(None, lines))

    def close(self) -> None:
        """So that a later mount knows the unnamed objects that were made through this one."""
        self._is_closed = True
        if self._history and self._history.made and self.lock.acquire(blocking=False):
            try:
                self._history.update()
            except FAILURES:
                pass  # they are then absent until something names them
            finally:
                self.lock.release()
