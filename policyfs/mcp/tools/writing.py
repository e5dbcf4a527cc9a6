import errno
import os
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from policyfs.mcp import contents, limits, saving
from policyfs.mcp.diffs import fenced_diff
from policyfs.mcp.edits import Draft
from policyfs.mcp.errors import ToolError, Truncated, shown
from policyfs.mcp.registry import Path, changes, tool
from policyfs.mcp.workspace import Workspace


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
        missing = _missing_folders(space, space.ask("mkdir", absolute, recursive=True).path)
        for folder in missing:
            space.ask("mkdir", folder, recursive=False)  # all of them, before any is made
        for folder in missing:
            with space.parent(folder) as (at, name):
                try:
                    os.mkdir(name, dir_fd=at)
                except FileExistsError:
                    if _missing_folders(space, folder):  # else a parallel call has made it
                        raise
    return f"Successfully created directory {path}"


def _missing_folders(space: Workspace, path: str) -> list[str]:
    """Outermost first."""
    missing: list[str] = []
    while True:
        try:
            with space.open(path, os.O_PATH | os.O_DIRECTORY):
                return missing
        except FileNotFoundError:
            if path in space.roots:
                raise
            if len(os.fsencode(os.path.basename(path))) > limits.NAME_BYTES:
                raise OSError(errno.ENAMETOOLONG, "name too long") from None
            missing.insert(0, path)
            path = os.path.dirname(path)
