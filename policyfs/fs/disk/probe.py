"""What can be learnt of the real files without a permit, because decisions are made from it.

It changes nothing, and what it finds reaches a caller only through the gate.
"""

import codecs
import errno
import os
import time
from collections.abc import Iterable, Iterator
from functools import partial
from stat import S_ISDIR, S_ISREG

from policyfs.fs.disk.beneath import HARMLESS, PIN, PIN_FOLDER, READ_FOLDER, Beneath
from policyfs.fs.disk.handles import Pin, Reader
from policyfs.fs.disk.link_texts import LinkTexts
from policyfs.fs.disk.volumes import Volumes
from policyfs.linux import syscalls
from policyfs.linux.descriptor import Descriptor
from policyfs.linux.paths import through
from policyfs.policy.names import fold
from policyfs.policy.roots import Roots

# ELOOP: the host has put a symlink in a folder's place.
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
_exists = partial(os.access, mode=os.F_OK, effective_ids=True, follow_symlinks=False)


class _OverlaidFolder(Pin):
    __slots__ = ("path",)
    path: str


class Probe:
    def __init__(self, roots: Roots) -> None:
        self.beneath = beneath = Beneath(roots)
        self.own_mounts = beneath.own_mounts
        self.walking = beneath.trail
        self._open, self._folder = beneath.open, beneath.folder
        self._roots = roots
        self._volumes = Volumes()
        self._link_texts = LinkTexts(self._volumes)
        self._spellings: tuple[str, float, dict[str, str]] = ("", 0, {})
        self._slash = os.open("/", PIN_FOLDER)

    def pin(self, path: str) -> Pin:
        return Pin(self._open(path, PIN))

    def pin_folder(self, path: str) -> Pin:
        if not self.beneath.is_overlaid(path):
            return Pin(self._open(path, PIN_FOLDER))
        folder = _OverlaidFolder(self._open(path, PIN_FOLDER))
        folder.path = path
        return folder

    def reader(self, path: str) -> Reader:
        return Reader(self._open(path, os.O_RDONLY | HARMLESS))

    def watch(self, inotify: int, folder: str, mask: int) -> tuple[int, os.stat_result] | None:
        """With the folder as it is from then on. None where changes bypass this kernel."""
        if not self.beneath.is_real(folder):
            return None
        fd = self._open(folder, PIN_FOLDER)
        try:
            if not self._volumes.is_local(fd, os.fstat(fd).st_dev):
                return None
            return syscalls.inotify_add_watch(inotify, through(fd), mask), os.fstat(fd)
        finally:
            os.close(fd)

    def stat(self, path: str) -> os.stat_result | None:
        fd = self._open(path, PIN, 0, _ABSENT)
        if fd < 0:
            return None
        try:
            return os.fstat(fd)
        finally:
            os.close(fd)

    def link_text(self, path: str) -> str | None:
        is_inside = self._roots.contain(path)
        try:
            if is_inside:
                with Descriptor(self._open(path, PIN)) as fd:
                    return self._link_texts.of(fd)
            # A link may leave the roots and come back. Those in /proc would mean the daemon's own.
            names = os.fsencode(path).split(b"/")[1:]
            if path.startswith("/proc/") or self.own_mounts.crossed(self._slash, names):
                return None
            return os.readlink(path)
        except OSError as error:
            if error.errno in (*_ABSENT, errno.EINVAL, errno.ENAMETOOLONG):
                return None
            if is_inside or error.errno in SHORTAGES:
                raise
            return None  # it ends outside the roots, where no request can change what is closed

    def kinds(self, folder: str) -> list[tuple[str, bool]]:
        """Each name, and whether it is a folder."""
        if self.beneath.is_overlaid(folder):
            return [(name, is_folder(found)) for name, found in self.entries(folder)]
        with self._folder(folder, READ_FOLDER) as fd, os.scandir(fd) as entries:
            return [(entry.name, entry.is_dir(follow_symlinks=False)) for entry in entries]

    def entries(self, folder: str) -> Iterator[tuple[str, os.stat_result]]:
        with self.pin_folder(folder) as at:
            for name in self.beneath.names(folder):
                if found := self.stat_in(at, os.fsencode(name)):
                    yield name, found

    def stat_in(self, folder: Pin, name: bytes) -> os.stat_result | None:
        if type(folder) is _OverlaidFolder:
            return self.stat(f"{folder.path}/{os.fsdecode(name)}")
        if name in self.own_mounts.names and self.own_mounts.crossed(folder.fd, [name]):
            return None
        try:
            return os.lstat(name, dir_fd=folder.fd)
        except FileNotFoundError:
            return None

    def read_start(self, path: str, size: int) -> bytes:
        with Descriptor(self._open(path, os.O_RDONLY | HARMLESS)) as fd:
            return os.read(fd, size)

    def is_utf8(self, path: str) -> bool:
        decoder = codecs.getincrementaldecoder("utf-8")()
        try:
            with Descriptor(self._open(path, os.O_RDONLY | HARMLESS)) as fd:
                while S_ISREG(os.fstat(fd).st_mode) and (chunk := os.read(fd, 1 << 18)):
                    decoder.decode(chunk)
            decoder.decode(b"", final=True)
        except FileNotFoundError:
            return True  # about to be created, empty
        except (OSError, UnicodeDecodeError):
            return False
        return True

    def look_into(self, folder: str, names: Iterable[bytes] = ()) -> tuple[bool | None, bool]:
        if not self._roots.contain(folder):
            return False, True
        folds, has_one, own = None, True, self.own_mounts.names
        try:
            with self._folder(folder, READ_FOLDER) as fd:
                folds = self._volumes.folds(fd, os.fstat(fd).st_dev, own)
                has_one = any(name in own or _exists(name, dir_fd=fd) for name in names)
        except OSError as error:
            if error.errno not in (*_ABSENT, errno.ENAMETOOLONG):
                raise
        # With no evidence even in the root, folding is the guess that restricts more.
        return True if folds is None and folder in self._roots.paths else folds, has_one

    def spelling(self, folder: str, name: str) -> str | None:
        known, until, spellings = self._spellings
        try:
            if self.stat(os.path.join(folder, name)) is None:
                return name
            if known == folder and time.monotonic() < until and name in spellings:
                return name
            listed = self.beneath.names(folder)
        except PermissionError:
            with self._folder(folder) as fd:
                if not self._volumes.is_local(fd, os.fstat(fd).st_dev):
                    raise  # a Windows volume has aliases that no folding foresees
            return name
        spellings = {each: fold(each) for each in listed}
        self._spellings = (folder, time.monotonic() + 1, spellings)
        if name in spellings:
            return name
        folded = fold(name)
        return next((each for each in listed if spellings[each] == folded), None)

    def statfs(self) -> os.statvfs_result:
        with self._folder(self._roots.paths[0]) as fd:
            return os.statvfs(fd)


def is_folder(found: os.stat_result | None) -> bool:
    return found is not None and S_ISDIR(found.st_mode)
