import contextlib
import errno
import os
import stat
import unicodedata
from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from policyfs.client import Allowed, Refused
from policyfs.linux.paths import is_within
from policyfs.mcp.errors import ToolError, Truncated
from policyfs.mcp.folders import Folder, open_folder
from policyfs.mcp.registry import Path, changes, tool
from policyfs.mcp.workspace import Workspace

Destination = Annotated[str, Field(description="The full new path, which must not exist yet")]


@contextlib.contextmanager
def never_overwriting(destination: str) -> Iterator[None]:
    try:
        yield
    except FileExistsError:
        raise ToolError(f"Destination already exists: {destination}") from None


def ask_for_both(space: Workspace, operation: str, old: str, new: str) -> tuple[Allowed, str]:
    try:
        allowed = space.ask(operation, old, new)
    except Refused as refused:
        # A hidden source is reported before a bad destination, so a missing one must be too.
        if refused.cause != "chain" and is_within(old, *space.roots):
            with contextlib.suppress(PermissionError):
                space.lstat(old)
        raise
    assert allowed.destination
    return allowed, allowed.destination


@tool("Move File", changes(idempotent=False, destructive=True))
def move_file(space: Workspace, source: Path, destination: Destination) -> str:
    """Move or rename a file or directory. It never overwrites, and the destination's directory
    must exist. A symlink is moved itself."""
    with space.attempt("rename", source, destination) as (old, new), never_overwriting(new):
        allowed, target = ask_for_both(space, "rename", old, new)
        space.move_to_free_name(allowed.path, target)
    return f"Successfully moved {source} to {destination}"


@tool("Delete File", changes(idempotent=False, destructive=True))
def delete_file(
    space: Workspace,
    path: Path,
    recursive: Annotated[bool, Field(description="Needed for a directory with content")] = False,
    permanent: Annotated[bool, Field(description="Skip the trash")] = False,
) -> str:
    """Move a file or directory to the trash, from where restore_file brings it back. A symlink is
    deleted itself. If anything inside a directory may not be deleted, nothing is."""
    with space.attempt("rm", path) as (absolute,):
        real = space.ask("rm", absolute, recursive=recursive).path
        if permanent:
            _delete_for_good(space, real, recursive)
            return f"Successfully deleted {path}"
        space.mount.trash(real, recursive)
    return f"Successfully moved {path} to the trash"


def _delete_for_good(space: Workspace, path: str, recursive: bool) -> None:
    is_folder = stat.S_ISDIR(space.lstat(path).st_mode)
    with space.parent(path) as (at, name):
        if is_folder and recursive:
            space.ask("rm", path, recursive=False)  # the last step, as the mount will see it
            _require_changeable(at)
            try:
                with open_folder(space, path) as folder:
                    _rehearse(folder)
            except Truncated as reason:
                raise ToolError(f"Nothing was deleted: {reason}") from None
            with open_folder(space, path) as folder:
                _empty(folder)
        (os.rmdir if is_folder else os.unlink)(name, dir_fd=at)


def _require_changeable(folder_fd: int) -> None:
    if not os.access(".", os.W_OK | os.X_OK, dir_fd=folder_fd):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))


def _rehearse(folder: Folder) -> None:
    """Fails where emptying would stop part-way: at a folder that cannot be listed or changed."""
    if entries := folder.entries():
        _require_changeable(folder.fd)
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            with folder.enter(entry) as below:
                _rehearse(below)


def _empty(folder: Folder) -> None:
    """Neither the time limit nor a cancellation stops this half-way."""
    for entry in list(os.scandir(folder.fd)):
        if entry.is_dir(follow_symlinks=False):
            with folder.enter(entry) as below:
                _empty(below)
            os.rmdir(entry.name, dir_fd=folder.fd)
        else:
            os.unlink(entry.name, dir_fd=folder.fd)


@tool("Restore File", changes(idempotent=False, destructive=False))
def restore_file(
    space: Workspace, path: Annotated[str, Field(description="Where it was before it was deleted")]
) -> str:
    """Bring back what delete_file last moved to the trash from this path. It never overwrites, and
    the directory that held it must exist."""
    with space.attempt("restore", path) as (absolute,), never_overwriting(absolute):
        if space.narrowed:  # the mount itself would follow a link out of the client's roots
            space.require_inside("writeFile", absolute)
            space.lstat(os.path.join(os.path.dirname(absolute), "."))
        try:
            space.mount.restore(absolute)
        except FileNotFoundError:
            # No listing shows how a deleted name was stored.
            folder, name = os.path.split(absolute)
            if unicodedata.is_normalized("NFD", name):
                raise
            space.mount.restore(os.path.join(folder, unicodedata.normalize("NFD", name)))
    return f"Successfully restored {path}"
