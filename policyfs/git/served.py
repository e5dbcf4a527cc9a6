"""A repository's view, name by name: which file stands behind each, and what changing it does.

Names are paths below the git folder. All of this runs inside requests, so slow work waits.
"""

import errno
import io
import os
from collections.abc import Callable
from stat import S_ISDIR
from typing import TypeVar

from policyfs.git import direct, logs, objects
from policyfs.git.copies import Copy
from policyfs.git.direct import FAILURES, Stamp
from policyfs.git.history import History
from policyfs.git.parts import Part, part_of, split_work_tree
from policyfs.git.storage import remove_tree
from policyfs.git.view import View
from policyfs.git.worktree import SPARSE_CHECKOUT
from policyfs.linux.paths import is_within
from policyfs.policy.waiting import wait_for

T = TypeVar("T")

_COPIED = ("hooks", "description", "info/attributes", "info/grafts", "objects/info/alternates")
_EXCLUDE = "info/exclude"
_MOVABLE = (Part.SHARED, Part.LOG, Part.INDEX_LOCK, Part.REFTABLE, Part.PRIVATE)


def _is_table(name: str) -> bool:
    return name.endswith((".ref", ".log")) and part_of(name) is Part.REFTABLE


class Served:
    def __init__(self, view: View, waits_for_verdict: bool) -> None:
        """`waits_for_verdict`: the history may yet hide the repository, so nothing shows before."""
        self.view = view
        self._waits_for_verdict = waits_for_verdict
        self._real, self._private = view.real, view.private
        self._copies = [Copy(f"{view.real}/{name}", f"{view.private}/{name}") for name in _COPIED]
        self._exclude: tuple[Stamp, bytes] | None = None
        self._tables: dict[str, str] = {}  # the reftable files that may be read, and from where

    def _wait(self, what: object, job: Callable[[], T]) -> T:
        def locked() -> T:
            with self.view.lock:
                try:
                    return job()
                except direct.Uninspectable as error:
                    raise OSError(errno.EIO, str(error)) from None

        return wait_for(("git", self._real, what), locked)

    # Looking

    def prepare(self, name: str, listing: bool) -> None:
        """Before a name is looked up, listed or opened."""
        view, part = self.view, part_of(name)
        if self._needs_update(name, part, listing):
            self._wait("update", view.update)
        if part is Part.PRIVATE or name in ("", "objects/info"):
            path = f"{self._real}/{name}".rstrip("/")
            for copy in self._copies:
                is_concerned = is_within(path, copy.real) or is_within(copy.real, path)
                if is_concerned and copy.has_changed():
                    wait_for(("git", copy.real), copy.refresh)
            if name in ("", "info", _EXCLUDE):
                self._serve_exclude()
        elif part is Part.REFTABLE:
            self._prepare_table(name)
        elif listing and part is Part.FOLDER and name.endswith("reftable"):
            for each in direct.names(f"{self._real}/{name}"):
                self._prepare_table(f"{name}/{each}")

    def _needs_update(self, name: str, part: Part, listing: bool) -> bool:
        view = self.view
        if part is Part.OBJECTS:
            if object_id := objects.id_in(name):
                if view.objects.serves(object_id):
                    return False
                if view.updates and not direct.stat(f"{self._real}/{name}"):
                    return False
                history = view.history
                is_new = not view.updates or object_id not in history.catalog.loose
                return is_new or view.is_stale() or history.store.has_changed()
            if not view.updates:
                return listing or name != "objects"
            below = name.partition("/")[2]
            return listing and below != "info" and view.history.store.has_changed(below)
        folder, rest = split_work_tree(name)
        if part is Part.INDEX:
            worktree = view.worktrees.get(folder)
            return view.is_stale() or bool(worktree and worktree.files_have_changed())
        if rest in ("config", "locked") or (listing and not rest) or part is Part.LFS:
            return view.is_stale()
        if name.startswith("lfs") and "tmp" not in name:
            return view.is_stale()
        return self._waits_for_verdict and not view.updates and bool(name)

    def _serve_exclude(self) -> None:
        """A switch can leave an excluded file untracked, and `git add -A` would fail on it."""
        state = direct.stamp(f"{self._real}/{_EXCLUDE}"), self.view.excluded_patterns
        if state != self._exclude:
            try:
                owners = direct.read(f"{self._real}/{_EXCLUDE}")
            except FAILURES:
                owners = b""
            direct.write(f"{self._private}/{_EXCLUDE}", owners + (state[1] and b"\n" + state[1]))
            self._exclude = state

    def _prepare_table(self, name: str) -> None:
        def judge() -> None:
            table = direct.read(real := f"{self._real}/{name}")
            clean = logs.scrubbed_reftable(table) if table else table
            if clean is not table:
                direct.write(real := f"{self._private}.tables/{name}", clean)
            self._tables[name] = real

        if _is_table(name) and name not in self._tables and direct.is_file(f"{self._real}/{name}"):
            wait_for(("git", self._real, name), judge)

    def backing(self, name: str, to_change: bool = False) -> str:
        """The file behind a name, which need not exist."""
        view, part = self.view, part_of(name)
        real, private = f"{self._real}/{name}".rstrip("/"), f"{self._private}/{name}"
        if view.repository.is_hidden:
            return direct.NOWHERE
        if to_change and self.is_hosts_object(name):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        if part is Part.OBJECTS:
            return view.objects.backing(name)
        if part is Part.PRIVATE:
            if to_change and part_of(above := os.path.dirname(name)) is Part.FOLDER:
                direct.make_folder(f"{self._private}/{above}".rstrip("/"))
            return private
        if part is Part.INDEX:
            return real if to_change else private
        if part is Part.LFS:
            return real if name in view.large_files.served and direct.stat(real) else private
        if part is Part.FOLDER:
            found = direct.stat(real)
            return direct.NOWHERE if found and not S_ISDIR(found.st_mode) and name else real
        if part is Part.REFTABLE and not name.endswith(".lock") and direct.stat(real):
            return (
                real
                if to_change and name in self._tables
                else self._tables.get(name, direct.NOWHERE)
            )
        if name.endswith("/locked") and self._lies_outside(name) and not direct.stat(real):
            if not os.path.exists(private):
                direct.write(private, b"it lies outside the mount\n")
            return private
        return real

    def is_hosts_object(self, name: str) -> bool:
        if (part := part_of(name)) is Part.LFS:
            return self.backing(name) != f"{self._private}/{name}"
        return part is Part.OBJECTS and self.view.objects.is_hosts(name)

    def _lies_outside(self, name: str) -> bool:
        """Git would find such a work tree missing, and prune it."""
        folder, rest = split_work_tree(name)
        worktree = self.view.worktrees.get(folder) if folder and rest == "locked" else None
        return bool(worktree and worktree.is_owners and not worktree.verdicts)

    def names(self, folder: str) -> set[str]:
        """Those that may exist in a folder."""
        part = part_of(folder)
        names = set(direct.names(f"{self._private}/{folder}"))
        if part is Part.OBJECTS:
            names.update(self.view.objects.names(folder))
        elif part is not Part.PRIVATE:
            names.update(direct.names(f"{self._real}/{folder}"), ("objects", "locked"))
        elif folder.startswith("lfs/objects/"):
            names.update(self.view.large_files.names(folder))
        return names

    # Changing

    def refusal(self, name: str, creating: bool, is_folder: bool) -> str | None:
        """Why nothing may be made or written under this very name."""
        part = part_of(name)
        if part is Part.INDEX:
            return "the index is replaced through index.lock"
        if objects.is_final(name) or part is Part.LFS or self.is_hosts_object(name):
            return "an object arrives by a rename, and is never changed"
        if part is Part.FOLDER and not is_folder:
            return "only a folder belongs here"
        if name.endswith(f"{SPARSE_CHECKOUT}.lock"):
            return "the sparse checkout keeps git away from restricted files"
        return "a reftable is never changed" if _is_table(name) and not creating else None

    def made(self, name: str) -> None:
        if part_of(name) is Part.REFTABLE:
            self._tables[name] = f"{self._real}/{name}"

    def remove(self, name: str) -> bool:
        """True if the store has nothing left to do."""
        part = part_of(name)
        if self.is_hosts_object(name):
            return True
        if not name:  # what is left of it is never removed, but `rm -rf .git` need not fail
            return not direct.stat(f"{self._real}/HEAD")
        if part is Part.FOLDER:
            self._clear_leftovers(name)
        return False

    def _clear_leftovers(self, folder: str) -> None:
        """What the view leaves out must not keep a finished rebase or a removed work tree alive."""
        real = f"{self._real}/{folder}"
        if all(part_of(f"{folder}/{each}") is Part.PRIVATE for each in direct.names(real)):
            for each in direct.names(real):
                remove_tree(f"{real}/{each}")
            remove_tree(f"{self._private}/{folder}")
            self.view.worktrees.pop(f"{folder}/", None)

    def rename(self, old: str, new: str, files: direct.RealFiles) -> bool:
        """True if the store has nothing left to do. Raises EXDEV between parts of two kinds."""
        was, part = part_of(old), part_of(new)
        is_draft = was in (Part.PRIVATE, Part.OBJECTS) and not self.is_hosts_object(old)
        if part is Part.INDEX and was is Part.INDEX_LOCK:
            self._take_index(old, new, files)
        elif was is Part.INDEX_LOCK and part is Part.PRIVATE:  # as `git stash` makes its own index
            content, found = direct.read_with_stat(f"{self._real}/{old}")
            direct.write(self.backing(new), content, mtime_ns=found and found.st_mtime_ns)
            files.remove(f"{self._real}/{old}")
            return True
        elif part is Part.OBJECTS and is_draft and direct.is_file(f"{self._private}/{old}"):
            return self._take_object(f"{self._private}/{old}", new)
        elif part is Part.LFS and is_draft:
            self._wait(new, lambda: self.view.large_files.take(f"{self._private}/{old}", new))
            return self._drop_draft(f"{self._private}/{old}", new)
        elif was is not part or part not in _MOVABLE or _is_table(old):
            raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
        elif new == "config" and self.view.worktrees:
            config = self.view.worktrees[""].configs[0]
            self._wait(new, lambda: config.pass_on_upstreams(f"{self._private}/{old}"))
        return False

    def _take_object(self, draft: str, name: str) -> bool:
        view, history = self.view, self.view.history

        def take_slowly(take: Callable[[History, str, str], bool]) -> None:
            # A commit may name a blob that its maker cannot read, and must be seen to do so.
            if self._wait(name, lambda: take(history, draft, name)):
                self._wait("taken", view.update)

        if objects.id_in(name):
            if not history.awaits_trees and (packed := objects.small_content(draft)):
                view.objects.take_loose_from(history, io.BytesIO(packed), name, is_small=True)
            else:
                take_slowly(view.objects.take_loose)
        elif objects.is_final(name) and not view.objects.is_hosts(name):
            take_slowly(view.objects.take_pack)
        elif name == "objects/info/commit-graph":
            os.replace(draft, f"{self._private}/{name}")
            return True
        elif objects.is_folder(name):
            return False
        return self._drop_draft(draft, name)

    def _drop_draft(self, draft: str, name: str) -> bool:
        """If the name is taken by a file of the same content."""
        if self.backing(name) == f"{self._private}/{name}":
            return False
        direct.remove(draft)
        return True

    def _take_index(self, lock: str, name: str, files: direct.RealFiles) -> None:
        """Leaves the real lock file ready to become the real index."""
        view, path = self.view, f"{self._real}/{lock}"

        def unmark() -> tuple[bytes, os.stat_result]:
            if view.is_stale():
                view.update()
            content, found = direct.read_with_stat(path)
            worktree = view.worktrees.get(split_work_tree(name)[0])
            if found is None or worktree is None:
                raise OSError(errno.ENOENT, os.strerror(errno.ENOENT))
            index = worktree.index
            content, entries = index.without_marks(content, worktree.excluded)
            history, staged = view.history, index.names(entries - index.entries)
            history.note_staged(staged)
            worktree.note_changes(entries, history.withheld)
            masked = worktree.masked_among(history.never_committed(staged), view.level_now)
            return index.without(content, masked), found

        content, found = self._wait(lock, unmark)
        # Under a new inode, so that no descriptor of the writer's can change it afterwards.
        files.write(path, content, found)
