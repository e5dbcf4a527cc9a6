import contextlib
import os
import stat
from collections.abc import Generator, Iterator
from typing import Annotated

from pydantic import Field

from policyfs.linux.paths import is_within
from policyfs.mcp import globs, limits, ripgrep
from policyfs.mcp.errors import ToolError, Truncated, shown
from policyfs.mcp.folders import UNLISTABLE, Folder, asked_folder, mark, too_many_entries
from policyfs.mcp.registry import READS, Path, Pattern, Patterns, tool
from policyfs.mcp.workspace import Workspace

_NOTHING = "No matches found"


@tool("Search Files", READS)
def search_files(
    space: Workspace,
    path: Path,
    pattern: Annotated[Pattern, Field(description="A glob, matched against paths below path")],
    excludePatterns: Annotated[
        Patterns, Field(description="Globs to leave out, such as **/node_modules")
    ] = (),
) -> str:
    """Find files and directories by name, and return their full paths. `*.py` matches only directly
    in path; `**/*.py` matches at any depth. Symlinks are not followed. To search inside files use
    grep_files."""
    wanted, deepest = globs.any_of([pattern]), globs.deepest_match(pattern)
    excluded = globs.any_of(excludePatterns) if excludePatterns else None
    lines: list[str] = []

    def visit(folder: Folder, relative: str) -> None:
        for entry in folder.entries():
            below_path = relative + entry.name
            if excluded and excluded(below_path):
                continue
            if wanted(below_path):
                if len(lines) == limits.RESULT_ENTRIES:
                    raise too_many_entries()
                lines.append(shown(folder.prefix + entry.name) + mark(folder.level(entry)))
            descends = entry.is_dir(follow_symlinks=False) and folder.depth < deepest
            if descends and (below := folder.enter_if_listable(entry, folder.level(entry))):
                # The kernel may open a folder without asking, and deny only its listing.
                with below, contextlib.suppress(*UNLISTABLE):
                    visit(below, below_path + "/")

    with asked_folder(space, path) as top:
        try:
            visit(top, "")
        except Truncated as truncated:
            lines.append(truncated.note())
    return "\n".join(lines) or _NOTHING


@tool("Grep Files", READS)
def grep_files(
    space: Workspace,
    path: Annotated[str, Field(description="A directory to search recursively, or one file")],
    pattern: Annotated[Pattern, Field(description="A regular expression in ripgrep's syntax")],
    glob: Annotated[
        Pattern | None, Field(description="Search only files that match this, such as *.py")
    ] = None,
    excludePatterns: Annotated[
        Patterns, Field(description="Globs to leave out. One without / matches at any depth")
    ] = (),
    ignoreCase: bool = False,
    literal: Annotated[bool, Field(description="Take the pattern as plain text")] = False,
    context: Annotated[int, Field(ge=0, le=20, description="Lines around each match")] = 0,
    maxResults: Annotated[int, Field(ge=1, le=limits.GREP_MATCHES)] = 1000,
) -> str:
    """Search the content of files, and return each matching line as path:line:text. Binary files,
    symlinks and .git directories are skipped; .gitignore is not applied. Patterns match within one
    line, without look-around or backreferences."""
    options = [f"--regexp={pattern}", f"--context={context}"]
    options += ["--ignore-case"] * ignoreCase + ["--fixed-strings"] * literal
    options += [f"--glob={glob}"] * bool(glob)
    options += [f"--glob=!{each}" for each in (".git", *excludePatterns) if each]
    with space.attempt("open", path) as (path,), _opened(space, path) as (real, fd, is_folder):
        lines, notes = _collect(
            space, ripgrep.search(space.call, fd, is_folder, options), maxResults
        )
    found = [_printed(real, line) for line in sorted(lines)]
    return "\n".join((found or [_NOTHING]) + notes)


@contextlib.contextmanager
def _opened(space: Workspace, path: str) -> Iterator[tuple[str, int, bool]]:
    is_folder = _is_folder(space, path)
    asked = (
        space.ask("readdir", path) if is_folder else space.ask("readFile", path, encoding="utf8")
    )
    # ripgrep walks by path, so it would follow a link that takes a folder's place meanwhile.
    if is_folder and space.mount.info["symlinks"] != "inside":
        raise ToolError("This mount has --outside-symlinks, so grep_files takes only single files")
    with space.open(asked.path, os.O_RDONLY) as fd:
        if not is_folder:
            os.pread(fd, 1, 0)  # fails for all but a regular file
        yield asked.path, fd, is_folder


def _is_folder(space: Workspace, path: str) -> bool:
    """Only to choose the question, which then reports any fault."""
    with contextlib.suppress(OSError):
        if is_within(path, *space.roots) and not stat.S_ISLNK(mode := space.lstat(path).st_mode):
            return stat.S_ISDIR(mode)
    with contextlib.suppress(OSError):
        return stat.S_ISDIR(space.lstat(space.ask("stat", path).path).st_mode)
    return False


def _collect(
    space: Workspace, search: Generator[ripgrep.Line, None, None], room: int
) -> tuple[list[ripgrep.Line], list[str]]:
    lines: list[ripgrep.Line] = []
    limit = room
    try:
        with contextlib.closing(search):
            for line in search:
                if (room := room - line.is_match) < 0:
                    raise Truncated(f"more than {limit} matches; narrow the search")
                if len(lines) == limits.RESULT_ENTRIES:
                    raise too_many_entries()
                lines.append(line)
    except Truncated as truncated:
        return lines, [truncated.note()]
    except ripgrep.SomeUnreadable:
        os.statvfs(space.mount.top)  # fails if the reason is that the daemon has died
        return lines, ["[some files or directories could not be read and were skipped]"]
    return lines, []


def _printed(top: str, line: ripgrep.Line) -> str:
    separator = ":" if line.is_match else "-"
    path = os.path.join(top, line.file) if line.file else top
    return f"{shown(path)}{separator}{line.number}{separator}{line.text}"
