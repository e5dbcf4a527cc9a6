"""The system calls of an undo. Each goes through a recorder, so an undo is a run like any other."""

import contextlib
import errno
import os
from collections.abc import Iterator
from stat import S_IFDIR, S_IFLNK, S_IFMT, S_IMODE, S_IRUSR, S_ISLNK, S_IWUSR

from policyfs.journal import content
from policyfs.journal.content import Piece, Recipe
from policyfs.journal.disk import PIN, open_path, parent_of, state_at, xattrs_of
from policyfs.journal.history import Item
from policyfs.journal.recorder import Recorder
from policyfs.journal.writers import TO_THE_END, Writer
from policyfs.linux import syscalls
from policyfs.linux.descriptor import Descriptor
from policyfs.linux.paths import through


class Editor:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    @contextlib.contextmanager
    def changing(self, path: str, flags: int = PIN) -> Iterator[tuple[int, Writer]]:
        with Descriptor(open_path(path, flags)) as fd:
            writer = self._recorder.writer(path, os.fstat(fd))
            with contextlib.closing(writer):
                try:
                    yield fd, writer
                finally:
                    writer.after(fd)

    def chmod(self, path: str, mode: int) -> None:
        with self.changing(path) as (fd, writer):
            writer.before(fd)
            os.chmod(through(fd), S_IMODE(mode))

    def remove(self, path: str, is_folder: bool) -> None:
        with parent_of(path) as (at, name):
            (self._recorder.rmdir if is_folder else self._recorder.unlink)(at, name, path)

    def rename(self, old: str, new: str) -> None:
        def act() -> None:
            try:
                syscalls.rename(old_at, old_name, at, name, syscalls.RENAME_NOREPLACE)
            except OSError as error:
                if error.errno != errno.EINVAL:  # NFS lacks the flag
                    raise
                os.rename(old_name, name, src_dir_fd=old_at, dst_dir_fd=at)

        with parent_of(old) as (old_at, old_name), parent_of(new) as (at, name):
            self._recorder.rename(old, new, syscalls.RENAME_NOREPLACE, act)

    def link(self, old: str, new: str) -> None:
        with parent_of(old) as (old_at, old_name), parent_of(new) as (at, name):
            self._recorder.link(
                old,
                new,
                lambda: os.link(
                    old_name, name, src_dir_fd=old_at, dst_dir_fd=at, follow_symlinks=False
                ),
            )

    def make(self, path: str, mode: int, detail: str | int = 0) -> None:
        def act() -> None:
            if S_IFMT(mode) == S_IFDIR:
                os.mkdir(name, 0o700, dir_fd=at)
            elif S_IFMT(mode) == S_IFLNK:
                os.symlink(str(detail), name, dir_fd=at)
            else:
                os.mknod(name, S_IFMT(mode) | 0o600, int(detail), dir_fd=at)

        with parent_of(path) as (at, name):
            self._recorder.make(path, S_IFMT(mode), act, detail)

    def create(self, path: str, item: Item, recipe: Recipe) -> None:
        flags = os.O_RDWR | os.O_CREAT | os.O_EXCL
        with parent_of(path) as (at, name):
            fd, writer = self._recorder.create(path, lambda: os.open(name, flags, 0o600, dir_fd=at))
        with Descriptor(fd), contextlib.closing(writer):
            try:
                _write(fd, writer, recipe)
                _set_attributes(fd, writer, item, _xattrs_for_a_copy(item, recipe))
            finally:
                writer.after(fd)

    def revert(self, path: str, item: Item, recipe: Recipe | None) -> None:
        """In place, so that a large file is not copied and all its hard links follow."""
        found = state_at(path)
        rewrites = found and recipe and (recipe.pieces or recipe.base or recipe.size != found.size)
        if found and (rewrites or item.edited) and found.is_file and ~found.mode & 0o600:
            with contextlib.suppress(PermissionError):
                self.chmod(path, found.mode | S_IRUSR | S_IWUSR)
        with self.changing(path, os.O_RDWR | os.O_NONBLOCK if rewrites else PIN) as (fd, writer):
            if recipe and rewrites:
                _write(fd, writer, recipe)
            _set_attributes(fd, writer, item, item.xattrs)

    def revert_folder(self, path: str, item: Item) -> None:
        with self.changing(path) as (fd, writer):
            _set_attributes(fd, writer, item, item.xattrs or {})


def _write(fd: int, writer: Writer, recipe: Recipe) -> None:
    base = [Piece(0, min(recipe.base.end, recipe.size), recipe.base)] if recipe.base else []
    writer.before(fd, recipe.size, TO_THE_END)
    os.ftruncate(fd, recipe.size)
    writer.after(fd)
    for piece in (*base, *recipe.pieces):
        if piece.end:
            writer.before(fd, piece.start, piece.end)
            content.write_piece(piece, fd)
            writer.after(fd)


def _xattrs_for_a_copy(item: Item, recipe: Recipe) -> dict[str, str]:
    if item.xattrs is not None:
        return item.xattrs
    base = recipe.base.file if recipe.base else ""
    with contextlib.suppress(OSError):
        if item.kept or base.startswith("//"):
            with Descriptor(os.open(item.kept or base, PIN)) as fd:
                return xattrs_of(fd)
    return {}


def _set_attributes(fd: int, writer: Writer, item: Item, xattrs: dict[str, str] | None) -> None:
    """The time comes last: a file that has it back is done."""
    first, file = item.first, through(fd)
    writer.before(fd, TO_THE_END, 0 if xattrs is None else TO_THE_END)
    found = os.fstat(fd)
    if (found.st_uid, found.st_gid) != (first.uid, first.gid):
        with contextlib.suppress(PermissionError):  # only root can give a file away
            os.chown(file, first.uid, first.gid)
    if not S_ISLNK(first.mode):
        now = xattrs_of(fd) if xattrs is not None else {}
        for name in {*now, *(xattrs or ())}:
            try:
                if not xattrs or name not in xattrs:
                    os.removexattr(file, name)
                elif now.get(name) != xattrs[name]:
                    os.setxattr(file, name, bytes.fromhex(xattrs[name]))
            except OSError:
                if not name.startswith("security."):  # those are the system's
                    raise
        if os.fstat(fd).st_mode != first.mode:
            os.chmod(file, S_IMODE(first.mode))
    if first.mtime or not first.is_folder:
        with contextlib.suppress(PermissionError):  # only a file's owner can choose its time
            os.utime(file, ns=(first.atime, first.mtime))
