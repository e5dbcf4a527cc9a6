"""Says which file stands behind a path in a git folder, and what a change to its name does there.

The store asks before each of its calls. A path outside git folders stands for itself.
"""

import contextlib
import errno
import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from policyfs.git import direct
from policyfs.git.made import part_in_made
from policyfs.git.parts import Part, part_of, split_work_tree
from policyfs.git.repositories import Repositories
from policyfs.git.repository import MADE_THROUGH_A_MOUNT

if TYPE_CHECKING:
    from policyfs.git.served import Served

_is_permanent = re.compile("refs|logs|objects(/[^/]+)?").fullmatch
_is_loose = re.compile("objects/[0-9a-f]{2}/[^/]+").fullmatch


def _refuse(code: int) -> OSError:
    return OSError(code, os.strerror(code))


class Overlay:
    def __init__(self, repositories: Repositories) -> None:
        self._repositories = repositories
        self._known = repositories.known
        self.area_of = repositories.area_of
        self._submodules_at = self._known.new_submodules_at
        self._pointers: dict[str, str] = {}
        self._new_folder: str | None = None

    def _viewed(self, path: str) -> "tuple[Served, str] | None":
        area = self.area_of(path)
        if area is None or area[0] in self._known.made.by_path:
            return None
        repository = self._known.areas.get(area[0])
        return (self._repositories.served(repository), area[1]) if repository else None

    def backing(self, path: str, to_change: bool = False) -> str:
        if (area := self.area_of(path)) is None:
            return path
        (folder, name), known = area, self._known
        if made := known.made.by_path.get(folder):
            if made.submodules:
                return made.submodules.backing(path, to_change, path == self._new_folder)
            return path
        if repository := known.areas.get(folder):
            if not name:
                return repository.common
            return self._repositories.served(repository).backing(name, to_change)
        if folder in known.copied:
            copy = known.copied[folder]
            return f"{copy.private}/{name}".rstrip("/") if copy else direct.NOWHERE
        if name:
            return direct.NOWHERE  # in a `.git` that has yet to be met
        return self._pointer(path) if path in known.pointers else path

    def _pointer(self, path: str) -> str:
        if path not in self._pointers:
            file = f"{self._repositories.discovery.git.storage.new_folder()}/pointer"
            direct.write(file, os.fsencode(self._known.pointers[path]))
            self._pointers[path] = file
        return self._pointers[path]

    def is_real(self, path: str) -> bool:
        """Whether a change to it is a change to the file at that very path."""
        if self.area_of(path) is None:
            return True
        viewed = self._viewed(path)
        if viewed and part_of(viewed[1]) in (Part.PRIVATE, Part.OBJECTS, Part.LFS):
            return False
        return self.backing(path, to_change=True) == path

    def is_real_elsewhere(self, path: str) -> bool:
        """Whether a change to it goes to the owner's git folder of a linked work tree's root."""
        area = self.area_of(path)
        repository = self._known.areas.get(area[0]) if area else None
        if not area or not repository or part_of(area[1]) in (Part.PRIVATE, Part.OBJECTS, Part.LFS):
            return False
        return self.backing(path, to_change=True) == f"{repository.common}/{area[1]}"

    def is_hosts_object(self, path: str) -> bool:
        viewed = self._viewed(path)
        return bool(viewed and viewed[0].is_hosts_object(viewed[1]))

    def is_log(self, path: str) -> bool:
        area = self.area_of(path)
        return bool(
            area and area[0] not in self._known.copied and part_in_made(area[1]) is Part.LOG
        )

    def is_mixed(self, folder: str) -> bool:
        """Whether what a folder shows can change with no change to one folder on the disk."""
        area = self.area_of(folder)
        if area is None:
            return False
        if self._submodules_at(folder):
            return True
        return part_in_made(area[1]) not in (Part.SHARED, Part.LOG) or not self.is_real(folder)

    def is_permanent(self, folder: str) -> bool:
        area = self.area_of(folder)
        return area is not None and bool(_is_permanent(area[1]))

    def is_loose_object(self, path: str) -> bool:
        """Or the draft of one."""
        area = self.area_of(path)
        return area is not None and bool(_is_loose(area[1]))

    def reaches_into(self, folder: str) -> bool:
        known = self._known
        is_beside = f"{folder}/_" in known.copied or f"{folder}/.git" in known.pointers
        return is_beside or self.is_mixed(folder)

    def names(self, folder: str, real: list[str]) -> list[str]:
        """Those that may exist, given those in the folder that stands behind it."""
        if f"{folder}/_" in self._known.copied:
            return [*{*real, "_"}]
        if submodules := self._submodules_at(folder):
            return [*{*real, *submodules.private_names(folder)}]
        viewed = self._viewed(folder) if self.is_mixed(folder) else None
        return sorted(viewed[0].names(viewed[1])) if viewed else real

    # Changing

    def check_link(self, old: str, new: str) -> None:
        """Git copies where it cannot link. Only a repository of the mount's own shares objects."""
        for path in (old, new):
            if (area := self.area_of(path)) and area[0] not in self._known.copied:
                is_made = area[0] in self._known.made.by_path
                if not is_made or "objects/" not in area[1] or not self.is_real(path):
                    raise _refuse(errno.EXDEV)

    def check_trash(self, path: str) -> None:
        """A later mount would restore a new submodule's private file as a real one."""
        if self._submodules_at(path) and not self.is_real(path):
            raise _refuse(errno.EXDEV)

    @contextlib.contextmanager
    def making_folder(self, path: str) -> Iterator[None]:
        """A new submodule may be named `app/config`, which as a file would be private."""
        self._new_folder = path
        try:
            yield
        finally:
            self._new_folder = None

    def remove(self, path: str, files: direct.RealFiles) -> bool:
        """True if the store has nothing left to do."""
        if self.area_of(path) is None:
            return False
        if submodules := self._submodules_at(path):
            submodules.before_removal(path, files)
        viewed = self._viewed(path)
        return viewed[0].remove(viewed[1]) if viewed else False

    def rename(self, old: str, new: str, flags: int, files: direct.RealFiles) -> bool:
        """True if the store has nothing left to do. It may wait, so it comes first."""
        source, target = self._viewed(old), self._viewed(new)
        if source and target and source[0] is target[0]:
            if flags & ~1:  # all but RENAME_NOREPLACE
                raise _refuse(errno.EINVAL)
            return source[0].rename(source[1], target[1], files)
        if source or target or self.is_real(old) != self.is_real(new):
            raise _refuse(errno.EXDEV)
        if flags & ~1 and (self.area_of(old) or self.area_of(new)):
            raise _refuse(errno.EINVAL)
        submodules = self._submodules_at(new)
        if (submodules or self._submodules_at(old)) and direct.is_folder(self.backing(old)):
            raise _refuse(errno.EXDEV)  # `mv` then copies, and each file is judged by its new name
        if submodules:
            submodules.before_rename(self.backing(old), new, files)
        return False

    def made(self, path: str) -> None:
        """After any name is made through the mount."""
        if (area := self.area_of(path)) is None:
            if path.endswith(("/HEAD", "/HEAD.lock")):
                self._known.with_made_head.add(os.path.dirname(path))
            return
        (folder, name), known = area, self._known
        with contextlib.suppress(OSError):  # then it counts as the host's
            if not name and folder.endswith("/.git"):
                known.forget(folder)
                known.made.add(folder)
            elif made := known.made.by_path.get(folder):
                made.note(folder, name)
            elif viewed := self._viewed(path):
                viewed[0].made(name)

    def made_file(self, path: str, files: direct.RealFiles) -> None:
        self.made(path)
        if self._known.made.by_path and (submodules := self._submodules_at(path)):
            submodules.created(path, files)

    def made_folder(self, path: str, files: direct.RealFiles) -> None:
        self.made(path)
        if (viewed := self._viewed(path)) is None or part_of(name := viewed[1]) is not Part.FOLDER:
            return
        if split_work_tree(name)[1].startswith("modules/"):
            from policyfs.git.new_submodules import NewSubmodules

            discovery, common = self._repositories.discovery, viewed[0].view.real
            self._known.made.add(path, NewSubmodules(discovery, common, path))
        elif os.path.dirname(name) == "worktrees":
            files.write(f"{self.backing(path)}/{MADE_THROUGH_A_MOUNT}", b"")

    def removed(self, path: str) -> None:
        self._known.made.forget(path)

    def renamed(self, old: str, new: str) -> None:
        if self._known.made.by_path:
            self._known.made.moved(old, new)
        if (area := self.area_of(new)) and area[1]:
            self.made(new)
