"""The allowlisted folders, and where each appears in a mount."""

import os
import stat
from collections.abc import Sequence

from policyfs.linux.paths import is_within
from policyfs.policy.levels import PolicyError


class Roots:
    def __init__(self, given: Sequence[str], insecure_open: bool, mountpoint: str | None) -> None:
        if insecure_open and given and {os.path.realpath(path) for path in given} != {"/"}:
            raise PolicyError("--insecure-open takes no root: it opens the whole disk")
        if not given and not insecure_open:
            raise PolicyError("no root given; name at least one folder to allow")
        self.mountpoint = mountpoint
        self.paths = list(dict.fromkeys(map(_real_folder, given or ["/"])))
        if "/" in self.paths and not insecure_open:
            raise PolicyError("the root / is the whole disk; that needs --insecure-open")
        for path in self.paths:
            if mountpoint and is_within(path, mountpoint):
                raise PolicyError(f"the root {path} is inside the mountpoint {mountpoint}")
        # A single root is the mount itself, and has the empty name.
        self.by_name = {"": self.paths[0]} if len(self.paths) == 1 else _named(self.paths)
        self._prefixes = tuple(path.rstrip("/") + "/" for path in self.paths)

    def contain(self, path: str) -> bool:
        return (path + "/").startswith(self._prefixes)

    def any_within(self, folder: str) -> bool:
        return any(is_within(root, folder) for root in self.paths)

    def mirrored_at(self, path: str) -> str | None:
        """The root that the mount shows at this path.

        A walk takes that as a link to the root, since looking into the mount would deadlock it.
        """
        folder, _, name = path.rpartition("/")
        if path == self.mountpoint:
            return self.by_name.get("")
        return self.by_name.get(name) if folder == self.mountpoint else None

    def in_mount(self, path: str) -> str:
        """Where a path inside a root appears, with the mountpoint as /."""
        holders = ((root, name) for name, root in self.by_name.items() if is_within(path, root))
        root, name = max(holders)
        return os.path.normpath(os.path.join("/", name, os.path.relpath(path, root)))


def _real_folder(path: str) -> str:
    try:
        if not stat.S_ISDIR(os.stat(path).st_mode):
            raise PolicyError(f"the root {path} is not a folder")
    except (OSError, ValueError) as error:
        raise PolicyError(f"the root {path}: {getattr(error, 'strerror', error)}") from None
    return os.path.realpath(path)


def _named(paths: list[str]) -> dict[str, str]:
    named: dict[str, str] = {}
    for path in paths:
        name = base = os.path.basename(path)
        count = 1
        while name in named:
            count += 1
            name = f"{base}-{count}"
        named[name] = path
    return named
