"""Writing a file so that a failure leaves what was there.

A new file beside it, renamed over it, survives even a killed server. That is not possible where the
policy allows only the one name, and it would part a file from its other names, owner or extended
attributes. Such a file is overwritten in place, once the space for the new content is secured.
"""

import contextlib
import errno
import os
import stat
import threading
import weakref
from collections.abc import Iterator

from policyfs.client import Mount, Refused
from policyfs.mcp import limits
from policyfs.mcp.contents import LIMIT_IN_WORDS
from policyfs.mcp.errors import ToolError
from policyfs.mcp.workspace import Workspace

_CANNOT_REPLACE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY, errno.EXDEV)
_SET_BY_THE_SYSTEM = {"security.selinux"}

_turns: weakref.WeakValueDictionary[str, threading.Lock] = weakref.WeakValueDictionary()
_turns_lock = threading.Lock()
# Each refusal goes into the audit log, so a folder is tried only once.
_in_place_folders: weakref.WeakKeyDictionary[Mount, set[str]] = weakref.WeakKeyDictionary()


def turn_to_change(path: str) -> threading.Lock:
    """Models send several edits of one file at once, and each must see the one before."""
    with _turns_lock:
        return _turns.setdefault(path, threading.Lock())


def encoded(text: str) -> bytes:
    data = text.encode()
    if len(data) > limits.CONTENT_BYTES:
        raise ToolError(f"The content has {len(data)} bytes, over {LIMIT_IN_WORDS}.")
    return data


def write_at(fd: int, data: bytes, offset: int) -> None:
    rest = memoryview(data)
    while rest:
        written = os.pwrite(fd, rest, offset)
        rest, offset = rest[written:], offset + written


@contextlib.contextmanager
def new_file(space: Workspace, path: str, mode: int) -> Iterator[int]:
    """A file under a name that was free. It is taken back if the block fails."""
    with space.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode) as fd:
        try:
            yield fd
        except BaseException:
            with contextlib.suppress(OSError):
                os.ftruncate(fd, 0)  # all that can be done if the policy denies rm
            with contextlib.suppress(OSError), space.parent(path) as (folder, name):
                os.unlink(name, dir_fd=folder)
            raise


def save(space: Workspace, path: str, data: bytes) -> None:
    with contextlib.ExitStack() as held:
        try:
            fd = held.enter_context(space.open(path, os.O_WRONLY))
        except FileNotFoundError:
            write_at(held.enter_context(new_file(space, path, 0o666)), data, 0)
            return
        old = os.fstat(fd)
        if not stat.S_ISREG(old.st_mode):
            raise OSError(errno.ESPIPE, "not a regular file")
        if not _replaced(space, path, fd, old, data):
            _overwrite(fd, old.st_size, _old_start(space, path, len(data)), data)


def _replaced(space: Workspace, path: str, fd: int, old: os.stat_result, data: bytes) -> bool:
    folder = os.path.dirname(path)
    in_place = _in_place_folders.setdefault(space.mount, set())
    if old.st_nlink > 1 or old.st_uid != os.geteuid() or folder in in_place:
        return False
    try:
        with space.drafts.name_in(folder) as draft:
            if space.mount.info["chain"]:  # it might allow the draft but not its removal
                space.ask("rename", draft, path)
            if _has_attributes(fd):
                return False
            with new_file(space, draft, old.st_mode & 0o777) as new:
                _match_permissions(new, old)
                write_at(new, data, 0)
                with space.parent(path) as (at, name):
                    os.rename(os.path.basename(draft), name, src_dir_fd=at, dst_dir_fd=at)
    except OSError as error:
        if error.errno not in _CANNOT_REPLACE:
            raise
        if isinstance(error, Refused) or error.errno == errno.EACCES:
            in_place.add(folder)
        return False
    return True


def _has_attributes(fd: int) -> bool:
    try:
        return not _SET_BY_THE_SYSTEM.issuperset(os.listxattr(fd))
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return False


def _match_permissions(fd: int, old: os.stat_result) -> None:
    made = os.fstat(fd)
    if made.st_gid != old.st_gid:
        os.fchown(fd, -1, old.st_gid)
    if made.st_mode != old.st_mode:
        os.fchmod(fd, stat.S_IMODE(old.st_mode))


def _old_start(space: Workspace, path: str, size: int) -> bytes:
    """Empty if the file may only be written. Unlike an open, a refused access() is not logged."""
    with space.parent(path) as (folder, name):
        if not os.access(name, os.R_OK, dir_fd=folder):
            return b""
    with space.open(path, os.O_RDONLY) as fd:
        return os.pread(fd, size, 0)


def _overwrite(fd: int, old_size: int, old_start: bytes, data: bytes) -> None:
    """The part that needs new space goes first, since that is the part most likely to fail."""
    with contextlib.ExitStack() as undo:
        undo.callback(os.ftruncate, fd, old_size)
        write_at(fd, data[old_size:], old_size)
        undo.callback(write_at, fd, old_start, 0)
        write_at(fd, data[:old_size], 0)
        if len(data) < old_size:
            os.ftruncate(fd, len(data))
        undo.pop_all()
