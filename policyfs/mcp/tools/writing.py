import contextlib
import errno
import os
from bisect import bisect_left
from itertools import accumulate
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from policyfs.linux.paths import inside
from policyfs.mcp import contents, limits, saving
from policyfs.mcp.diffs import fenced_diff
from policyfs.mcp.edits import Draft
from policyfs.mcp.errors import ToolError, Truncated, shown
from policyfs.mcp.opening import open_in
from policyfs.mcp.registry import Path, changes, tool
from policyfs.mcp.workspace import Workspace

_FOLDER = os.O_PATH | os.O_DIRECTORY


class Edit(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    oldText: str = Field(description="The text to replace. It must occur exactly once")
    newText: str = Field(description="What to put in its place, taken literally")


@tool("Write File", changes(idempotent=True, destructive=True))
def write_file(space: Workspace, path: Path, content: str) -> str:
    """Create a file, or replace all of its content, with UTF-8 text. Its directory must exist. To
    change part of a file use edit_file."""
    data = saving.encoded(content)
    with space.attempt("open", path) as (absolute,):
        real = space.ask("writeFile", absolute).path
        with saving.turn_to_change(real):
            saving.save(space, real, data)
    return f"Successfully wrote to {path}"


@tool("Edit File", changes(idempotent=False, destructive=True))
def edit_file(
    space: Workspace,
    path: Path,
    edits: Annotated[list[Edit], Field(max_length=limits.LIST_ITEMS)],
    dryRun: Annotated[bool, Field(description="Return the diff, and change nothing")] = False,
) -> str:
    """Replace pieces of a text file, in order, and return a unified diff. Each oldText must match
    exactly one place; if none matches, whole lines that differ only in indentation do. If any edit
    fails, none is made. Line endings are kept, so write them as \\n."""
    with space.attempt("open", path) as (path,):
        real = space.ask("readFile", path, encoding="utf8").path
        with saving.turn_to_change(real):
            with space.open(real, os.O_RDONLY) as fd:
                original = contents.as_text(contents.read_all(fd), path)
            space.ask("writeFile", path)
            draft = _edited(space, original, edits)
            data = saving.encoded(draft.text)
            if not dryRun and draft.text != original:
                saving.save(space, real, data)
    return fenced_diff(shown(real), original, draft)


def _edited(space: Workspace, original: str, edits: list[Edit]) -> Draft:
    if sum(e.oldText.count("\n") + e.newText.count("\n") for e in edits) > limits.EDIT_LINES:
        raise ToolError(f"The edits have over {limits.EDIT_LINES} lines. Use write_file.")
    draft = Draft(original)
    space.call.progress_unit = "edits"
    try:
        for edit in edits:
            space.call.advance_in_time(1)
            draft.replace(edit.oldText, edit.newText)
    except Truncated as reason:
        raise ToolError(f"Nothing was changed: {reason}") from None
    return draft


@tool("Create Directory", changes(idempotent=True, destructive=False))
def create_directory(space: Workspace, path: Path) -> str:
    """Create a directory and any missing parents. It is no error if it exists already."""
    with space.attempt("mkdir", path) as (absolute,):
        real = space.ask("mkdir", absolute, recursive=True).path
        folder, missing = _existing_part(space, real)
        if any(len(os.fsencode(name)) > limits.NAME_BYTES for name in missing):
            raise OSError(errno.ENAMETOOLONG, "name too long")
        if space.mount.info["chain"]:  # a level that allows the last allows those above it
            for each in list(accumulate([folder, *missing], os.path.join))[1:]:
                space.ask("mkdir", each, recursive=False)  # all of them, before any is made
        _make_folders(space, folder, missing)
    return f"Successfully created directory {path}"


def _existing_part(space: Workspace, path: str) -> tuple[str, list[str]]:
    """The deepest folder that exists, and the names below it."""
    root = inside(path, space.roots) or path
    names = [name for name in path[len(root) :].split("/") if name]

    def is_missing(depth: int) -> bool:
        try:
            with space.open(os.path.join(root, *names[:depth]), _FOLDER):
                return False
        except FileNotFoundError:
            return True

    depth = bisect_left(range(1, len(names) + 1), True, key=is_missing)
    return os.path.join(root, *names[:depth]), names[depth:]


def _make_folders(space: Workspace, folder: str, names: list[str]) -> None:
    """Each in the one before, by descriptor. A failure takes back what was made."""
    at = open_in(space.mount, folder, _FOLDER)
    with contextlib.ExitStack() as undo:
        try:
            for name in names:
                folder = os.path.join(folder, name)
                with contextlib.suppress(FileExistsError):  # a parallel call may have made it
                    os.mkdir(name, dir_fd=at)
                    undo.callback(_remove_folder, space, folder)
                above, at = at, os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=at)
                os.close(above)
        finally:
            os.close(at)
        undo.pop_all()


def _remove_folder(space: Workspace, path: str) -> None:
    with contextlib.suppress(OSError), space.parent(path) as (at, name):
        os.rmdir(name, dir_fd=at)
