"""Git folders that were made through this mount. They are ordinary until the host adds to them.

All that such a folder holds came through the mount, so there is nothing to withhold, and its maker
may configure, move and delete it. Each is held open, so that no other can get its inode number.
For those inside a git folder of the owner's, see also new_submodules.py.
"""

import os
import re
from collections.abc import Callable
from stat import S_ISDIR
from typing import TYPE_CHECKING

from policyfs.git import direct
from policyfs.git.direct import Stamp
from policyfs.git.parts import Part, part_of
from policyfs.linux.paths import is_within
from policyfs.policy.secrets.credentials import has_secret_shape

if TYPE_CHECKING:
    from policyfs.git.new_submodules import NewSubmodules

MAX_HELD = 512
_HARMLESS = (Part.SHARED, Part.LOG, Part.INDEX, Part.INDEX_LOCK)
_in_submodule = re.compile(r"(?s).*?/((?:refs|logs|objects|lfs|reftable)/.*|[^/]*)").fullmatch


def part_in_made(name: str) -> Part:
    """A submodule's git folder inside is not known as one, but has the same parts."""
    part = part_of(name)
    found = _in_submodule(name) if part is Part.FOLDER else None
    return part_of(found[1]) if found else part


class Made:
    def __init__(self, path: str, submodules: "NewSubmodules | None") -> None:
        self.submodules = submodules
        self.fd = direct.open_path(path, os.O_PATH | os.O_NOFOLLOW)
        self._identity = os.fstat(self.fd)
        self.names: set[str] = set()  # of what was made in it, through the mount
        self._checked: dict[str, Stamp] = {}

    def is_at(self, path: str) -> bool:
        found = direct.stat(path)
        return found is not None and os.path.samestat(found, self._identity)

    def note(self, path: str, name: str) -> None:
        self.names.add(name)
        if name.endswith("config"):
            self._checked[name] = direct.stamp(f"{path}/{name}")

    def is_untouched(self, path: str, name: str) -> bool:
        """As far as one name in it goes. The host may have changed refs and the index."""
        found = direct.stat(f"{path}/{name}")
        if found is None or S_ISDIR(found.st_mode):
            return True
        if self.submodules and self.submodules.is_private(f"{path}/{name}"):
            return self.submodules.is_ours(f"{path}/{name}", found)
        if (part := part_in_made(name)) in _HARMLESS:
            return True
        if name not in self.names:
            return False
        stamp = direct.stamp_of(found)
        if part is not Part.PRIVATE or "objects/" in name or self._checked.get(name) == stamp:
            return True
        # The host may have written over it: a credential, or the diff of what it has staged.
        if "config" in name and _holds_credential(f"{path}/{name}"):
            return False
        self._checked[name] = stamp
        above = name.removesuffix("/patch").rpartition("/")[0]
        stores = {"objects", os.path.join(above, "objects")}
        return all(
            f"{store}/{each}" in self.names or each.startswith("info/")
            for store in stores
            for each in direct.files_below(f"{path}/{store}")
        )


def _holds_credential(path: str) -> bool:
    text = os.fsdecode(direct.read(path))
    return has_secret_shape(text) or bool(re.search(r"(?i)(pass\w*|token|secret|header)\s*=", text))


class MadeFolders:
    """`.git` files count too."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self.by_path: dict[str, Made] = {}

    def add(self, path: str, submodules: "NewSubmodules | None" = None) -> None:
        self.forget(path)
        if len(self.by_path) >= MAX_HELD:
            self.forget(next(iter(self.by_path)))
        self.by_path[path] = Made(path, submodules)
        self._on_change()

    def forget(self, path: str) -> None:
        if made := self.by_path.pop(path, None):
            os.close(made.fd)
            self._on_change()

    def holds(self, path: str) -> bool:
        """Whether the path is, or lies in, one that is still where it was made or moved to."""
        while self.by_path and path:
            if (made := self.by_path.get(path)) and made.is_at(path):
                return True
            path = path.rpartition("/")[0]
        return False

    def moved(self, old: str, new: str) -> None:
        self.forget(new)
        for path in [each for each in list(self.by_path) if is_within(each, old)]:
            self.forget(new + path[len(old) :])
            self.by_path[new + path[len(old) :]] = self.by_path.pop(path)
            self._on_change()
