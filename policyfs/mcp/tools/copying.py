"""A folder's copy is planned, and each step put to the mount, before anything is made."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from policyfs.linux.paths import is_within
from policyfs.mcp import limits, saving
from policyfs.mcp.errors import ToolError, Truncated, shown
from policyfs.mcp.folders import NORMAL, open_folder, too_many_entries
from policyfs.mcp.registry import Path, changes, tool
from policyfs.mcp.tools.moving import Destination, ask_for_both, never_overwriting
from policyfs.mcp.workspace import Workspace


class _Step(NamedTuple):
    source: str
    target: str
    mode: int
    link_text: str = ""


@tool("Copy File", changes(idempotent=False, destructive=False))
def copy_file(space: Workspace, source: Path, destination: Destination) -> str:
    """Copy a file, or a directory with all that is in it. It never overwrites, and the
    destination's parent must exist. If any part may not be copied, nothing is."""
    with space.attempt("copyfile", source, destination) as (old, new), never_overwriting(new):
        allowed, target = ask_for_both(space, "copyFile", old, new)
        top = _step(space, allowed.path, target, allowed.level)
        steps = _plan(space, top) if stat.S_ISDIR(top.mode) else [top]
        space.call.progress_unit = "bytes"
        with contextlib.ExitStack() as undo:
            for step in steps:
                _make(space, step)
                undo.callback(_take_back, space, step)
            undo.pop_all()
    return f"Successfully copied {source} to {destination}"


def _step(space: Workspace, source: str, target: str, level: str) -> _Step:
    mode = space.lstat(source).st_mode
    if stat.S_ISDIR(mode):
        return _Step(source, target, mode | stat.S_IRWXU)
    # A level takes the write bits from the source, and it does not apply to the copy.
    return _Step(source, target, mode if level == NORMAL else mode | stat.S_IWUSR)


def _plan(space: Workspace, top: _Step) -> list[_Step]:
    """Folders come before what they hold."""
    if is_within(top.target, top.source):
        raise ToolError("A directory cannot be copied into itself")
    with contextlib.suppress(FileNotFoundError):
        space.lstat(top.target)
        raise FileExistsError
    steps = [top]
    try:
        for step in steps:  # grows meanwhile
            if len(steps) > limits.RESULT_ENTRIES:
                raise too_many_entries()
            if stat.S_ISDIR(step.mode):
                steps += _steps_inside(space, step, top)
    except Truncated as reason:
        raise ToolError(f"Nothing was copied: {reason}") from None
    return steps


def _steps_inside(space: Workspace, folder: _Step, top: _Step) -> Iterator[_Step]:
    with space.explaining("mkdir", folder.target):
        space.ask("mkdir", folder.target, recursive=False)
    with (
        space.explaining("scandir", folder.source),
        _naming_the_denial(space, "readdir", folder.source),
        open_folder(space, folder.source) as listed,
    ):
        entries = [(entry.name, entry.is_symlink()) for entry in listed.entries()]
    for name, is_link in entries:
        space.call.advance_in_time(0)
        source, target = os.path.join(folder.source, name), os.path.join(folder.target, name)
        with space.explaining("copyfile", source, target):
            if is_link:
                step = _link_step(space, source, target, top)
            else:
                step = _step(space, source, target, space.ask("copyFile", source, target).level)
        if stat.S_ISREG(step.mode):
            with space.explaining("open", target):
                space.ask("writeFile", target)
            with _opened(space, source):
                pass
        elif not is_link and not stat.S_ISDIR(step.mode):
            raise ToolError(f"Not a regular file: {shown(source)}")
        yield step


def _link_step(space: Workspace, source: str, target: str, top: _Step) -> _Step:
    """The new link leads to the same file, or to that file's copy."""
    end = space.ask("stat", source).path
    if is_within(end, top.source):
        end = top.target + end.removeprefix(top.source)
    text = os.path.relpath(end, os.path.dirname(target))
    space.mount.ask("symlink", target, text)
    return _Step(source, target, stat.S_IFLNK, text)


@contextlib.contextmanager
def _opened(space: Workspace, source: str) -> Iterator[int]:
    with contextlib.ExitStack() as held:
        with _naming_the_denial(space, "readFile", source, "buffer"):
            fd = held.enter_context(space.open(source, os.O_RDONLY))
        yield fd


@contextlib.contextmanager
def _naming_the_denial(
    space: Workspace, operation: str, path: str, encoding: str | None = None
) -> Iterator[None]:
    """The mount judges the calls beneath a copy too, but says only EACCES."""
    try:
        yield
    except PermissionError:
        with space.explaining("open", path):
            space.ask(operation, path, encoding=encoding)
        raise


def _make(space: Workspace, step: _Step) -> None:
    space.call.advance(0)
    if stat.S_ISREG(step.mode):
        _copy_content(space, step)
        return
    with space.parent(step.target) as (at, name):
        if stat.S_ISDIR(step.mode):
            os.mkdir(name, step.mode & 0o777, dir_fd=at)
        elif step.link_text:
            os.symlink(step.link_text, name, dir_fd=at)
        else:
            raise OSError(errno.ESPIPE, "not a regular file")


def _copy_content(space: Workspace, step: _Step) -> None:
    with (
        _opened(space, step.source) as old,
        _naming_the_denial(space, "writeFile", step.target),
        saving.new_file(space, step.target, step.mode & 0o777) as new,
    ):
        offset = 0
        while chunk := os.pread(old, limits.MIB, offset):
            saving.write_at(new, chunk, offset)
            space.call.advance(len(chunk))
            offset += len(chunk)


def _take_back(space: Workspace, step: _Step) -> None:
    with contextlib.suppress(OSError), space.parent(step.target) as (at, name):
        (os.rmdir if stat.S_ISDIR(step.mode) else os.unlink)(name, dir_fd=at)
