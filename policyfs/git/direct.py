"""Files whose content a view serves or changes, by absolute path and through no symlink.

Whoever prepared a git folder could otherwise have us copy any file of the owner's into the view.
"""

import contextlib
import errno
import io
import os
from collections.abc import Iterator
from stat import S_ISDIR, S_ISREG
from typing import BinaryIO

from policyfs.linux.syscalls import open_beneath

MAX_FILE_BYTES = 256 << 20
NOWHERE = "/dev/null/absent"  # neither there nor to be made
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
_SLASH = os.open("/", os.O_PATH | os.O_DIRECTORY)

Stamp = tuple[int, int, int, int] | None


class Uninspectable(Exception):
    """The message says why, for the owner."""


FAILURES = (Uninspectable, OSError, ValueError)


def open_path(path: str, flags: int, mode: int = 0, expected: tuple[int, ...] = ()) -> int:
    return open_beneath(_SLASH, path[1:].encode("utf-8", "surrogateescape"), flags, mode, expected)


def stat(path: str) -> os.stat_result | None:
    if (fd := open_path(path, os.O_PATH | os.O_NOFOLLOW, 0, _ABSENT)) < 0:
        return None
    try:
        return os.fstat(fd)
    finally:
        os.close(fd)


def stamp_of(found: os.stat_result | None) -> Stamp:
    return found and (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)


def stamp(path: str) -> Stamp:
    return stamp_of(stat(path))


def is_file(path: str) -> bool:
    return (found := stat(path)) is not None and S_ISREG(found.st_mode)


def is_folder(path: str) -> bool:
    return (found := stat(path)) is not None and S_ISDIR(found.st_mode)


def open_regular(path: str) -> int:
    fd = open_path(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    if not S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise Uninspectable(f"{path} is not a regular file")
    return fd


def open_file(path: str) -> BinaryIO:
    return open(open_regular(path), "rb")


def read_with_stat(path: str, limit: int = MAX_FILE_BYTES) -> tuple[bytes, os.stat_result | None]:
    try:
        with open_file(path) as file:
            if (found := os.fstat(file.fileno())).st_size > limit:
                raise Uninspectable(f"{path} is larger than {limit >> 20} MiB")
            return file.read(found.st_size), found
    except (FileNotFoundError, NotADirectoryError):
        return b"", None


def read(path: str, limit: int = MAX_FILE_BYTES) -> bytes:
    """Empty if there is no such file."""
    return read_with_stat(path, limit)[0]


def listing(folder: str) -> list[os.DirEntry[str]]:
    """Only the entries' names and kinds may be used."""
    if (fd := open_path(folder, os.O_RDONLY | os.O_DIRECTORY, 0, _ABSENT)) < 0:
        return []
    try:
        return list(os.scandir(fd))
    finally:
        os.close(fd)


def names(folder: str) -> list[str]:
    return [entry.name for entry in listing(folder)]


def stamps(folder: str) -> dict[str, Stamp]:
    if (fd := open_path(folder, os.O_RDONLY | os.O_DIRECTORY, 0, _ABSENT)) < 0:
        return {}
    try:
        found = {}
        for name in os.listdir(fd):
            with contextlib.suppress(FileNotFoundError):
                found[name] = stamp_of(os.lstat(name, dir_fd=fd))
        return found
    finally:
        os.close(fd)


def files_below(folder: str) -> Iterator[str]:
    """Relative paths of all but folders."""
    pending = [""]
    for above in pending:
        for entry in listing(f"{folder}/{above}"):
            if entry.is_dir(follow_symlinks=False):
                pending.append(f"{above}{entry.name}/")
            else:
                yield above + entry.name


def _open_folder(path: str) -> int:
    """Missing folders are made like the one above, as a shared repository needs."""
    flags = os.O_RDONLY | os.O_DIRECTORY
    if (fd := open_path(path, flags, 0, (errno.ENOENT,))) >= 0:
        return fd
    above, name = os.path.split(path)
    at = _open_folder(above)
    try:
        with contextlib.suppress(FileExistsError):
            os.mkdir(name, 0o700, dir_fd=at)
        fd = open_path(path, flags)
        _take_after(fd, model := os.fstat(at), model.st_mode & 0o7777)
        return fd
    finally:
        os.close(at)


def _take_after(fd: int, model: os.stat_result, mode: int) -> None:
    with contextlib.suppress(PermissionError):  # not every filesystem keeps modes and owners
        os.fchmod(fd, mode)
        if os.geteuid() == 0 and model.st_uid:
            os.fchown(fd, model.st_uid, model.st_gid)


def make_folder(path: str, like: str | None = None) -> None:
    fd = _open_folder(path)
    try:
        if model := like and stat(like):
            _take_after(fd, model, model.st_mode & 0o7777 | 0o700)
    finally:
        os.close(fd)


@contextlib.contextmanager
def replacing(path: str, mode: int = 0o644, draft_prefix: str = "tmp_") -> Iterator[BinaryIO]:
    """The file appears whole, under a new inode, unless the block raises."""
    folder, name = os.path.split(path)
    at, draft = _open_folder(folder), draft_prefix + os.urandom(6).hex()
    try:
        fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=at)
        try:
            with open(fd, "wb", io.DEFAULT_BUFFER_SIZE) as file:
                _take_after(fd, os.fstat(at), mode)
                yield file
            os.replace(draft, name, src_dir_fd=at, dst_dir_fd=at)
        except BaseException:
            os.unlink(draft, dir_fd=at)
            raise
    finally:
        os.close(at)


def write(path: str, content: bytes, mode: int = 0o644, mtime_ns: int | None = None) -> None:
    with replacing(path, mode) as file:
        file.write(content)
        if mtime_ns is not None:
            file.flush()
            os.utime(file.fileno(), ns=(mtime_ns, mtime_ns))


def remove(path: str) -> None:
    folder, name = os.path.split(path)
    if (at := open_path(folder, os.O_PATH | os.O_DIRECTORY, 0, _ABSENT)) >= 0:
        try:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(name, dir_fd=at)
        finally:
            os.close(at)


def make_link(path: str, text: str) -> None:
    folder, name = os.path.split(path)
    at, draft = _open_folder(folder), f"tmp_{os.urandom(6).hex()}"
    try:
        os.symlink(text, draft, dir_fd=at)
        os.replace(draft, name, src_dir_fd=at, dst_dir_fd=at)
    finally:
        os.close(at)


def link_text(path: str) -> str | None:
    with contextlib.suppress(OSError):
        fd = open_path(path, os.O_PATH | os.O_NOFOLLOW)
        try:
            return os.readlink("", dir_fd=fd)
        finally:
            os.close(fd)
    return None


def rename(old: str, new: str) -> None:
    """Within one folder."""
    at = open_path(os.path.dirname(old), os.O_PATH | os.O_DIRECTORY)
    try:
        os.replace(os.path.basename(old), os.path.basename(new), src_dir_fd=at, dst_dir_fd=at)
    finally:
        os.close(at)


class RealFiles:
    """The view's own changes to files that a request may change too. A journal must see them."""

    def write(self, path: str, content: bytes, like: os.stat_result | None = None) -> None:
        write(path, content, like.st_mode & 0o777 if like else 0o644, like and like.st_mtime_ns)

    def remove(self, path: str) -> None:
        remove(path)
