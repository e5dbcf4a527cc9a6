"""The only way to the real files.

Every path is opened from its root's descriptor with openat2, following no symlink, and anew for
each request: a kept descriptor would follow a folder that the host has moved out of reach.
What comes after is one `*at` call on a single name, or a call on the descriptor itself.
"""

import codecs
import errno
import os
import time
from collections.abc import Iterator
from stat import S_ISDIR, S_ISREG

from policyfs.fs.disk.own_mounts import OwnMounts
from policyfs.fs.disk.volumes import Volumes
from policyfs.linux import syscalls
from policyfs.linux.syscalls import open_beneath
from policyfs.policy.disk import MAX_PATH_BYTES
from policyfs.policy.levels import PolicyError
from policyfs.policy.names import fold
from policyfs.policy.roots import Roots

_PATH_MAX = 4096
_PIN = os.O_PATH | os.O_NOFOLLOW
_PIN_FOLDER = os.O_PATH | os.O_DIRECTORY
READ_FOLDER = os.O_RDONLY | os.O_DIRECTORY
# If the host has put a FIFO or a terminal in a file's place, opening it must do nothing.
HARMLESS = os.O_NONBLOCK | os.O_NOCTTY
# ELOOP: the host has put a symlink in a folder's place.
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class Descriptor:
    """Closes at the end of a `with` block."""

    __slots__ = ("fd",)

    def __init__(self, fd: int) -> None:
        self.fd = fd

    def __enter__(self) -> int:
        return self.fd

    def __exit__(self, *_: object) -> None:
        os.close(self.fd)


class Store:
    def __init__(self, roots: Roots) -> None:
        self.volumes = Volumes()
        self._roots = roots
        self._by_prefix: list[tuple[str, int]] = []
        self._spellings: tuple[str, float, dict[str, str]] = ("", 0, {})
        for path in sorted(roots.paths, key=len, reverse=True):
            try:
                self._by_prefix.append((path.rstrip("/") + "/", os.open(path, _PIN_FOLDER)))
                os.close(open_beneath(self._by_prefix[-1][1], b".", _PIN))
            except OSError as error:
                needs = "; Linux 5.6 or later is needed" if error.errno == errno.ENOSYS else ""
                raise PolicyError(f"the root {path}: {error.strerror}{needs}") from None
        self._slash = os.open("/", _PIN_FOLDER)
        self.own_mounts = OwnMounts([fd for _, fd in self._by_prefix])

    def open(self, path: str, flags: int, mode: int = 0, expected: tuple[int, ...] = ()) -> int:
        for prefix, root in self._by_prefix:
            if path.startswith(prefix) or path == prefix[:-1]:
                relative = path[len(prefix) :].encode("utf-8", "surrogateescape") or b"."
                mounts = self.own_mounts
                if mounts.names and not mounts.names.isdisjoint(names := relative.split(b"/")):  # noqa: SIM102
                    if mounts.crossed(root, names):
                        relative = b""  # names no file
                if len(relative) < _PATH_MAX:
                    return open_beneath(root, relative, flags, mode, expected)
                return _open_long(root, relative, flags, mode, expected)
        raise OSError(errno.EXDEV, "outside the roots")

    def pinned(self, path: str) -> Descriptor:
        return Descriptor(self.open(path, _PIN))

    def folder(self, path: str, flags: int = _PIN_FOLDER) -> Descriptor:
        return Descriptor(self.open(path, flags))

    # Reading

    def stat(self, path: str) -> os.stat_result | None:
        fd = self.open(path, _PIN, 0, _ABSENT)
        if fd < 0:
            return None
        try:
            return os.fstat(fd)
        finally:
            os.close(fd)

    def link_text(self, path: str) -> str | None:
        try:
            if self._roots.contain(path):
                with self.pinned(path) as fd:
                    return os.readlink("", dir_fd=fd)
            # A link may leave the roots and come back. Those in /proc would mean the daemon's own.
            names = os.fsencode(path).split(b"/")[1:]
            if path.startswith("/proc/") or self.own_mounts.crossed(self._slash, names):
                return None
            return os.readlink(path)
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
                raise
            return None

    def names(self, folder: str) -> list[str]:
        with self.folder(folder, READ_FOLDER) as fd:
            return os.listdir(fd)

    def kinds(self, folder: str) -> list[tuple[str, bool]]:
        """Each name, and whether it is a folder."""
        with self.folder(folder, READ_FOLDER) as fd, os.scandir(fd) as entries:
            return [(entry.name, entry.is_dir(follow_symlinks=False)) for entry in entries]

    def entries(self, folder: str) -> Iterator[tuple[str, os.stat_result]]:
        with self.folder(folder, READ_FOLDER) as fd:
            for name in os.listdir(fd):
                if found := self.stat_in(fd, os.fsencode(name)):
                    yield name, found

    def stat_in(self, folder_fd: int, name: bytes) -> os.stat_result | None:
        if name in self.own_mounts.names and self.own_mounts.crossed(folder_fd, [name]):
            return None
        try:
            return os.lstat(name, dir_fd=folder_fd)
        except FileNotFoundError:
            return None

    def read_start(self, path: str, size: int) -> bytes:
        with Descriptor(self.open(path, os.O_RDONLY | HARMLESS)) as fd:
            return os.read(fd, size)

    def is_utf8(self, path: str) -> bool:
        decoder = codecs.getincrementaldecoder("utf-8")()
        try:
            with Descriptor(self.open(path, os.O_RDONLY | HARMLESS)) as fd:
                while S_ISREG(os.fstat(fd).st_mode) and (chunk := os.read(fd, 1 << 18)):
                    decoder.decode(chunk)
            decoder.decode(b"", final=True)
        except FileNotFoundError:
            return True  # about to be created, empty
        except (OSError, UnicodeDecodeError):
            return False
        return True

    def folds(self, folder: str) -> bool | None:
        if not self._roots.contain(folder):
            return False
        try:
            with self.folder(folder, READ_FOLDER) as fd:
                folds = self.volumes.folds(fd, os.fstat(fd).st_dev, self.own_mounts.names)
        except OSError as error:
            if error.errno not in (*_ABSENT, errno.EACCES, errno.ENAMETOOLONG):
                raise
            folds = None
        # With no evidence even in the root, folding is the guess that restricts more.
        return True if folds is None and folder in self._roots.paths else folds

    def spelling(self, folder: str, name: str) -> str | None:
        if self.stat(os.path.join(folder, name)) is None:
            return name
        known, until, spellings = self._spellings
        if known == folder and time.monotonic() < until and name in spellings:
            return name
        listed = self.names(folder)
        spellings = {each: fold(each) for each in listed}
        self._spellings = (folder, time.monotonic() + 1, spellings)
        if name in spellings:
            return name
        folded = fold(name)
        return next((each for each in listed if spellings[each] == folded), None)

    def statfs(self) -> os.statvfs_result:
        with self.pinned(self._roots.paths[0]) as fd:
            return os.statvfs(fd)

    # Changing

    def make_folder(self, path: str, mode: int) -> None:
        folder, name = _split(path)
        with self.folder(folder) as at:
            os.mkdir(name, mode, dir_fd=at)

    def make_node(self, path: str, mode: int, device: int) -> None:
        folder, name = _split(path)
        with self.folder(folder) as at:
            os.mknod(name, mode, device, dir_fd=at)

    def make_symlink(self, path: str, text: str) -> None:
        folder, name = _split(path)
        with self.folder(folder) as at:
            os.symlink(text, name, dir_fd=at)

    def make_link(self, source: str, path: str) -> None:
        (old_folder, old), (new_folder, new) = _split(source), _split(path)
        with self.folder(old_folder) as old_at, self.folder(new_folder) as new_at:
            os.link(old, new, src_dir_fd=old_at, dst_dir_fd=new_at, follow_symlinks=False)

    def remove(self, path: str, is_folder: bool) -> None:
        folder, name = _split(path)
        with self.folder(folder) as at:
            (os.rmdir if is_folder else os.unlink)(name, dir_fd=at)

    def rename(self, source: str, path: str, flags: int) -> None:
        folder, name = _split(path)
        with self.folder(folder) as at:
            self.move_out(source, at, name, flags)

    def move_out(self, source: str, new_at: int, new_name: str, flags: int) -> None:
        folder, name = _split(source)
        with self.folder(folder) as at:
            syscalls.rename(at, name, new_at, new_name, flags)

    def move_in(self, old_at: int, old_name: str, path: str) -> None:
        folder, name = _split(path)
        with self.folder(folder) as at:
            syscalls.rename(old_at, old_name, at, name, syscalls.RENAME_NOREPLACE)


def is_folder(found: os.stat_result | None) -> bool:
    return found is not None and S_ISDIR(found.st_mode)


def _split(path: str) -> tuple[str, str]:
    folder, _, name = path.rpartition("/")
    return folder or "/", name


def _open_long(at: int, relative: bytes, flags: int, mode: int, expected: tuple[int, ...]) -> int:
    """A path that is too long for one call, as happens when a program descends step by step."""
    if len(relative) > MAX_PATH_BYTES:
        raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
    cut = relative.rfind(b"/", 0, _PATH_MAX)
    if len(relative) < _PATH_MAX or cut < 0:
        return open_beneath(at, relative, flags, mode, expected)
    part = open_beneath(at, relative[:cut], _PIN_FOLDER, 0, expected)
    if part < 0:
        return part
    with Descriptor(part):
        return _open_long(part, relative[cut + 1 :], flags, mode, expected)
