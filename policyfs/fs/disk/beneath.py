"""Turns a path into a descriptor, for the store and the probe.

Every path is opened from its root's descriptor with openat2, following no symlink, and anew for
each request: a kept descriptor would follow a folder that the host has moved out of reach.
What comes after is one `*at` call on a single name, or a call on the descriptor itself.
"""

import errno
import os

from policyfs.fs.disk.own_mounts import OwnMounts
from policyfs.fs.disk.trail import DEEP, Trail
from policyfs.git import direct
from policyfs.git.overlay import Overlay
from policyfs.linux.descriptor import Descriptor
from policyfs.linux.syscalls import open_beneath
from policyfs.policy.disk import MAX_PATH_BYTES
from policyfs.policy.levels import PolicyError
from policyfs.policy.roots import Roots

_PATH_MAX = 4096
PIN = os.O_PATH | os.O_NOFOLLOW
PIN_FOLDER = os.O_PATH | os.O_DIRECTORY
READ_FOLDER = os.O_RDONLY | os.O_DIRECTORY
# If the host has put a FIFO or a terminal in a file's place, opening it must do nothing.
HARMLESS = os.O_NONBLOCK | os.O_NOCTTY


class Beneath:
    def __init__(self, roots: Roots) -> None:
        self.roots = roots
        self.trail = Trail()
        self.overlay: Overlay | None = None  # with `--git safe`
        self._by_prefix: list[tuple[str, int]] = []
        for path in sorted(roots.paths, key=len, reverse=True):
            try:
                self._by_prefix.append((path.rstrip("/") + "/", os.open(path, PIN_FOLDER)))
                os.close(open_beneath(self._by_prefix[-1][1], b".", PIN))
            except OSError as error:
                needs = "; Linux 5.6 or later is needed" if error.errno == errno.ENOSYS else ""
                raise PolicyError(f"the root {path}: {error.strerror}{needs}") from None
        self.own_mounts = OwnMounts([fd for _, fd in self._by_prefix])

    def open(self, path: str, flags: int, mode: int = 0, expected: tuple[int, ...] = ()) -> int:
        if (overlay := self.overlay) and overlay.area_of(path):
            backing = overlay.backing(path, to_change=bool(flags & (os.O_CREAT | os.O_ACCMODE)))
            if backing != path:
                return direct.open_path(backing, flags, mode, expected)
        return self.open_real(path, flags, mode, expected)

    def open_real(
        self, path: str, flags: int, mode: int = 0, expected: tuple[int, ...] = ()
    ) -> int:
        """Past the view of a git folder."""
        for prefix, root in self._by_prefix:
            if path.startswith(prefix) or path == prefix[:-1]:
                relative = path[len(prefix) :].encode("utf-8", "surrogateescape") or b"."
                mounts = self.own_mounts
                if mounts.occurs_in(relative) and mounts.crossed(root, relative.split(b"/")):
                    relative = b""  # names no file
                if len(relative) < DEEP:
                    return open_beneath(root, relative, flags, mode, expected)
                if self.trail.walks and len(relative) <= MAX_PATH_BYTES:
                    root, relative = self.trail.near(root, relative)  # noqa: PLW2901
                return _open_long(root, relative, flags, mode, expected)
        raise OSError(errno.EXDEV, "outside the roots")

    def folder(self, path: str, flags: int = PIN_FOLDER) -> Descriptor:
        return Descriptor(self.open(path, flags))

    def above(self, path: str) -> tuple[Descriptor, str]:
        """The folder that holds a path, and the name in it."""
        if self.overlay and (backing := self.overlay.backing(path, True)) != path:
            folder, name = os.path.split(backing)
            return Descriptor(direct.open_path(folder, PIN_FOLDER)), name
        folder, _, name = path.rpartition("/")
        return Descriptor(self.open(folder or "/", PIN_FOLDER)), name

    def names(self, folder: str) -> list[str]:
        """In a git folder, some of them may turn out not to exist."""
        with self.folder(folder, READ_FOLDER) as fd:
            names = os.listdir(fd)
        return self.overlay.names(folder, names) if self.overlay else names

    def is_real(self, path: str) -> bool:
        return self.overlay is None or self.overlay.is_real(path)

    def is_overlaid(self, folder: str) -> bool:
        """Whether a name in it may stand for a file elsewhere."""
        return self.overlay is not None and self.overlay.reaches_into(folder)


def _open_long(at: int, relative: bytes, flags: int, mode: int, expected: tuple[int, ...]) -> int:
    """A path that is too long for one call, as happens when a program descends step by step."""
    if len(relative) > MAX_PATH_BYTES:
        raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
    cut = relative.rfind(b"/", 0, _PATH_MAX)
    if len(relative) < _PATH_MAX or cut < 0:
        return open_beneath(at, relative, flags, mode, expected)
    part = open_beneath(at, relative[:cut], PIN_FOLDER, 0, expected)
    if part < 0:
        return part
    with Descriptor(part):
        return _open_long(part, relative[cut + 1 :], flags, mode, expected)
