"""A project's private home: the folders that a command writes outside the roots, kept on disk.

All that lies in them was left by a command, so we never read a file or follow a link there. Nor may
bubblewrap, which before 0.12 follows links out of the sandbox when it makes a mountpoint. So we
make the mountpoints first.

    homes/NAME-HASH/about.json    {"version": 1, "roots": [...]}
                    mountpoints   what we made in the folders, each path ended by a NUL
                    home/ ...     the folders, which are all that a command sees
"""

import contextlib
import fcntl
import hashlib
import json
import os
import re
import subprocess
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from stat import S_IFDIR, S_IFLNK, S_IFMT, S_IFREG, S_IMODE, S_IRWXU
from typing import NamedTuple

from policyfs.linux.paths import entries, through
from policyfs.sandbox import SandboxError

VERSION = 1
_FOLDER = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW


class Home:
    """Nothing is made on disk until a folder is asked for."""

    def __init__(
        self, homes: str, roots: Sequence[str], fresh: bool, tell: Callable[[str], None]
    ) -> None:
        self._roots = sorted({*map(os.path.realpath, roots)})
        self.fresh, self._tell = fresh, tell
        identity = os.urandom(16) if fresh else os.fsencode("\0".join(self._roots))
        label = re.sub(r"(?a)\W", "_", os.path.basename(self._roots[0]))[:40]
        name = f"{label}-{hashlib.sha256(identity).hexdigest()[:16]}"
        self.path = os.path.join(os.path.realpath(homes), f"fresh-{name}" if fresh else name)
        self._lock: int | None = None

    def folder(self, name: str) -> str:
        """Its path on the host."""
        self.reserve(name, S_IFDIR)
        return f"{self.path}/{name}"

    def reserve(self, relative: str, kind: int, link_text: str = "", lasting: bool = False) -> None:
        """Sees to it that there is a folder, file or link, with only real folders on the way."""
        try:
            self._open()
            with self._parent(relative, make=True) as parent:
                if self._make(parent, relative, kind, link_text) and not lasting:
                    self._record(relative)
        except OSError as error:
            raise SandboxError(
                f"the private home {self.path}: {relative}: {error.strerror}; "
                "--fresh-home runs without it"
            ) from None

    def listing(self, relative: str) -> dict[str, tuple[int, int]]:
        """Each entry of a folder that we did not make, with what changes when it is replaced."""
        found = {}
        with contextlib.suppress(OSError), self._parent(f"{relative}/.") as folder:
            ours = self._recorded()
            for entry in entries(through(folder)):
                if f"{relative}/{entry.name}" not in ours:
                    is_folder = entry.is_dir(follow_symlinks=False)
                    changed = 0 if is_folder else entry.stat(follow_symlinks=False).st_ctime_ns
                    found[entry.name] = entry.inode(), changed
        return found

    def discard_if_fresh(self) -> None:
        if self.fresh and self._lock is not None:
            for command in removal(self.path):
                subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)

    def _open(self) -> None:
        if self._lock is not None:
            return
        for folder in (os.path.dirname(self.path), self.path):
            os.makedirs(folder, 0o700, exist_ok=True)
        about = Path(self.path, "about.json")
        self._lock = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        # Removing a mountpoint that another run still uses would undo its mount.
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._remove_old_mountpoints()
            if not _roots_of(self.path):
                about.write_text(json.dumps({"version": VERSION, "roots": self._roots}) + "\n")
        fcntl.flock(self._lock, fcntl.LOCK_SH)

    @contextlib.contextmanager
    def _parent(self, relative: str, make: bool = False) -> Iterator[int]:
        names = relative.split("/")
        folder = os.open(self.path, _FOLDER)
        try:
            for depth, name in enumerate(names[:-1], 1):
                if make and self._make(folder, way := "/".join(names[:depth]), S_IFDIR):
                    self._record(way)
                above, folder = folder, os.open(name, _FOLDER, dir_fd=folder)
                os.close(above)
                if make and ~(mode := S_IMODE(os.fstat(folder).st_mode)) & S_IRWXU:
                    os.chmod(through(folder), mode | S_IRWXU)
            yield folder
        finally:
            os.close(folder)

    def _make(self, parent: int, relative: str, kind: int, link_text: str = "") -> bool:
        """Whether it had to be made. What is in the way gets another name."""
        path = f"{through(parent)}/{os.path.basename(relative)}"
        with contextlib.suppress(FileNotFoundError):
            found = S_IFMT(os.lstat(path).st_mode)
            if found == kind and (kind != S_IFLNK or os.readlink(path) == link_text):
                return False
            suffix = f".moved-{os.urandom(3).hex()}"
            os.rename(path, path + suffix)
            self._tell(f"{self.path}/{relative} was in the way, and now ends in {suffix}")
        with contextlib.suppress(FileExistsError):  # another run is starting too
            if kind == S_IFDIR:
                os.mkdir(path, 0o700)
            elif kind == S_IFLNK:
                os.symlink(link_text, path)
            else:
                os.mknod(path, S_IFREG | 0o600)
        return True

    def _record(self, relative: str) -> None:
        if "/" in relative:
            with open(f"{self.path}/mountpoints", "ab") as record:
                record.write(os.fsencode(relative) + b"\0")

    def _recorded(self) -> list[str]:
        try:
            return os.fsdecode(Path(self.path, "mountpoints").read_bytes()).split("\0")[:-1]
        except FileNotFoundError:
            return []

    def _remove_old_mountpoints(self) -> None:
        """An empty file that once stood for `--read ~/.claude.json` would be a broken one now."""
        for relative in reversed(self._recorded()):
            with contextlib.suppress(OSError), self._parent(relative) as parent:
                found = os.lstat(path := f"{through(parent)}/{os.path.basename(relative)}")
                if S_IFMT(found.st_mode) == S_IFDIR:
                    os.rmdir(path)
                elif S_IFMT(found.st_mode) == S_IFLNK or not found.st_size:
                    os.unlink(path)
        Path(self.path, "mountpoints").unlink(missing_ok=True)


class Kept(NamedTuple):
    path: str
    roots: list[str]
    bytes: int


def kept_homes(homes: str) -> Iterator[Kept]:
    for path in sorted(entry.path for entry in entries(homes)):
        # du follows no link, counts a hard link once, and minds no depth.
        counted = subprocess.run(["du", "-sk", "--", path], capture_output=True, check=False)
        yield Kept(path, _roots_of(path), 1024 * int(counted.stdout.partition(b"\t")[0] or 0))


def removal(path: str) -> list[list[str]]:
    """The commands that clear a home. Go's module cache, for one, has read-only folders."""
    return [["chmod", "-R", "u+rwX", path], ["rm", "-rf", path]]


def _roots_of(path: str) -> list[str]:
    try:
        return list(json.loads(Path(path, "about.json").read_bytes())["roots"])
    except (OSError, ValueError, KeyError, TypeError):
        return []
