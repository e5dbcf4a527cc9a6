import contextlib
import errno
import os
import unicodedata
from json.encoder import encode_basestring
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from policyfs.mcp import globs, limits
from policyfs.mcp.errors import Truncated, shown
from policyfs.mcp.folders import (
    NORMAL,
    PROTECTED,
    UNLISTABLE,
    Entry,
    Folder,
    Listings,
    asked_folder,
    check_depth,
    mark,
    too_many_entries,
)
from policyfs.mcp.registry import READS, Path, Patterns, Result, text_block, tool
from policyfs.mcp.workspace import Workspace

# As in Unicode's collation, which puts all of these before the digits.
_PUNCTUATION_FIRST = {
    ord(each): rank for rank, each in enumerate(" _-,;:!?.'\"()[]{}@*\\&#%`^+<=>|~$")
}


class _Row(NamedTuple):
    name: str
    is_folder: bool
    level: str
    size: int

    @property
    def kind(self) -> str:
        return "[DIR]" if self.is_folder else "[FILE]"


def _rows(space: Workspace, path: str, with_sizes: bool) -> tuple[list[_Row], list[str]]:
    """The entries by name, and a last line if there are more."""
    rows: list[_Row] = []
    with asked_folder(space, path) as folder:
        try:
            for entry in (entry for batch in folder.unsorted() for entry in batch):
                if len(rows) == limits.RESULT_ENTRIES:
                    raise too_many_entries()
                size = _size(space, folder, entry) if with_sizes else 0
                is_folder = entry.is_dir(follow_symlinks=False)
                rows.append(_Row(shown(entry.name), is_folder, folder.level(entry), size))
        except Truncated as truncated:
            return sorted(rows), [truncated.note()]
    return sorted(rows), []


def _size(space: Workspace, folder: Folder, entry: Entry) -> int:
    with contextlib.suppress(OSError):
        if entry.is_symlink():
            return space.lstat(space.ask("stat", folder.prefix + entry.name).path).st_size
        return entry.stat(follow_symlinks=False).st_size
    return 0


@tool("List Directory", READS)
def list_directory(space: Workspace, path: Path) -> str:
    """List a directory, one entry a line, each after [FILE] or [DIR]. An entry that ends in
    [read_only] cannot be changed, and one that ends in [protected] cannot be read either."""
    rows, ending = _rows(space, path, with_sizes=False)
    return "\n".join([f"{row.kind} {row.name}{mark(row.level)}" for row in rows] + ending)


@tool("List Directory with Sizes", READS)
def list_directory_with_sizes(
    space: Workspace,
    path: Path,
    sortBy: Annotated[
        Literal["name", "size"], Field(description="By name, or largest first")
    ] = "name",
) -> str:
    """Like list_directory, with the size of each file and the totals."""
    rows, ending = _rows(space, path, with_sizes=True)
    rows.sort(key=(lambda row: -row.size) if sortBy == "size" else _dictionary_order)
    lines = [
        f"{row.kind} {row.name:<30} {'' if row.is_folder else f'{_in_units(row.size):>10}'}"
        + mark(row.level)
        for row in rows
    ]
    sizes = [row.size for row in rows if not row.is_folder]
    total = f"Total: {len(sizes)} files, {len(rows) - len(sizes)} directories"
    return "\n".join([*lines, "", total, f"Combined size: {_in_units(sum(sizes))}", *ending])


def _dictionary_order(row: _Row) -> tuple[str, str, str]:
    accented = unicodedata.normalize("NFD", row.name.casefold())
    letters = "".join(each for each in accented if not unicodedata.combining(each))
    return letters.translate(_PUNCTUATION_FIRST), accented, row.name.swapcase()


def _in_units(size: int) -> str:
    if size < 1024:
        return f"{size} B"
    power = min((size.bit_length() - 1) // 10, 4)
    hundredths = (size * 200 // 1024**power + 1) // 2  # a half rounds up
    return f"{hundredths / 100:.2f} {'KMGT'[power - 1]}B"


@tool("Directory Tree", READS)
def directory_tree(
    space: Workspace,
    path: Path,
    excludePatterns: Annotated[
        Patterns,
        Field(description="Globs relative to path. One without * leaves out that name anywhere"),
    ] = (),
) -> str | Result:
    """Return all that is below a directory as JSON. Each entry has a name and a type (file or
    directory), a directory has children, and a restricted entry has a level. Symlinks are not
    followed. Exclude large directories such as node_modules."""
    anywhere = [f"**/{pattern}" for pattern in excludePatterns if "*" not in pattern]
    excluded = globs.any_of([*excludePatterns, *anywhere]) if excludePatterns else None
    names = {pattern.strip("*/") for pattern in excludePatterns}
    tree = _Tree(Listings(space, [name for name in names if "/" not in name]), excluded)
    with space.attempt("scandir", path) as (path,):
        top = space.ask("readdir", path)
        text = tree.render(top.path, top.level, "", "\n")
    if tree.truncated is None:
        return text
    note = tree.truncated.note()  # apart from the JSON, which stays valid
    return Result([text_block(text), text_block(note)], {"content": text, "truncated": note})


class _Tree:
    """Writes the JSON as it walks: json.dumps with an indent would take longer than the walk."""

    def __init__(self, listings: Listings, excluded: globs.Matcher | None) -> None:
        self._listings = listings
        self._excluded = excluded
        self._room = limits.RESULT_ENTRIES
        self.truncated: Truncated | None = None

    def render(self, path: str, own_level: str, relative: str, margin: str) -> str:
        items: list[str] = []
        inner, excluded = margin + "    ", self._excluded
        opening, closing = f'{margin}  {{{inner}"name": ', f"{margin}  }}"
        try:
            for row in self._listings.rows(path, own_level):
                name, level = row[0], row[2] if len(row) > 2 else NORMAL
                if excluded and excluded(relative + name):
                    continue
                if not self._room:
                    raise too_many_entries()
                self._room -= 1
                start = opening + encode_basestring(shown(name))
                end = closing if level == NORMAL else f',{inner}"level": "{level}"{closing}'
                if not row[1]:
                    items.append(f'{start},{inner}"type": "file"{end}')
                    continue
                children = self._children(os.path.join(path, name), level, relative + name, inner)
                items.append(
                    f'{start},{inner}"type": "directory",{inner}"children": {children}{end}'
                )
                if self.truncated:
                    break
        except Truncated as truncated:
            self.truncated = truncated
        return f"[{','.join(items)}{margin}]" if items else "[]"

    def _children(self, path: str, level: str, relative: str, margin: str) -> str:
        if level != PROTECTED:
            check_depth(relative.count("/"))
            try:
                return self.render(path, level, f"{relative}/", margin)
            except OSError as error:
                # ELOOP: a symlink has just taken the folder's place.
                if not isinstance(error, UNLISTABLE) and error.errno != errno.ELOOP:
                    raise
        return f'[],{margin}"unreadable": true'
