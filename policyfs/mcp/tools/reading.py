import base64
import os
import pathlib
import stat
import time
from typing import Annotated

from pydantic import Field, WithJsonSchema

from policyfs.client import Refused
from policyfs.mcp import contents, limits
from policyfs.mcp.errors import ToolError, Truncated, shown
from policyfs.mcp.folders import NORMAL, PROTECTED
from policyfs.mcp.registry import READS, STRING, Json, Path, Result, object_of, tool
from policyfs.mcp.workspace import Workspace

_Count = Annotated[int, Field(ge=0), WithJsonSchema({"type": "number"})]
_Head = Annotated[_Count | None, Field(description="Return only this many lines from the start")]
_Tail = Annotated[_Count | None, Field(description="Return only this many lines from the end")]

_MEDIA_TYPES = {
    **{f".{kind}": f"image/{kind}" for kind in ("png", "jpeg", "gif", "webp", "bmp")},
    **{f".{kind}": f"audio/{kind}" for kind in ("wav", "ogg", "flac")},
    ".jpg": "image/jpeg",
    ".svg": "image/svg+xml",
    ".mp3": "audio/mpeg",
}
_MEDIA_BLOCKS = [
    object_of(type={"enum": ["image", "audio"]}, data=STRING, mimeType=STRING),
    object_of(
        type={"const": "resource"}, resource=object_of(uri=STRING, mimeType=STRING, blob=STRING)
    ),
]


@tool("Read File (Deprecated)", READS)
def read_file(space: Workspace, path: Path, tail: _Tail = None, head: _Head = None) -> str:
    """An older name for read_text_file. Call that instead."""
    return read_text_file(space, path, tail, head)


@tool("Read Text File", READS)
def read_text_file(space: Workspace, path: Path, tail: _Tail = None, head: _Head = None) -> str:
    """Return the text of a UTF-8 file of up to 16 MiB. Give head or tail, not both, for the first
    or last lines of a file of any size. For images and other binary files use read_media_file."""
    if head and tail:
        raise ToolError("Cannot specify both head and tail parameters simultaneously")
    with space.attempt("open", path) as (path,):
        real = space.ask("readFile", path, encoding="utf8").path
        with space.open(real, os.O_RDONLY) as fd:
            count = head or tail
            data = contents.read_lines(fd, count, bool(tail)) if count else contents.read_all(fd)
    return contents.as_text(data, path)


@tool(
    "Read Media File",
    READS,
    object_of(content={"type": "array", "items": {"anyOf": _MEDIA_BLOCKS}}),
)
def read_media_file(space: Workspace, path: Path) -> Result:
    """Return a file of up to 16 MiB in base64: as an image or audio if its extension says so, and
    otherwise as an embedded resource."""
    with space.attempt("open", path) as (path,):
        real = pathlib.PurePath(space.ask("readFile", path, encoding="buffer").path)
        with space.open(str(real), os.O_RDONLY) as fd:
            data = base64.b64encode(contents.read_all(fd)).decode()
    block: Json
    if media_type := _MEDIA_TYPES.get(real.suffix.lower()):
        block = {"type": media_type.partition("/")[0], "data": data, "mimeType": media_type}
    else:
        resource = {"uri": real.as_uri(), "mimeType": "application/octet-stream", "blob": data}
        block = {"type": "resource", "resource": resource}
    return Result([block], {"content": [block]})


@tool("Read Multiple Files", READS)
def read_multiple_files(
    space: Workspace,
    paths: Annotated[list[Path], Field(min_length=1, max_length=limits.LIST_ITEMS)],
) -> str:
    """Return the text of several UTF-8 files, each under its path, up to 16 MiB in all. A file that
    cannot be read gets an error line, and the others are still returned."""
    parts, room = [], limits.CONTENT_BYTES
    space.call.progress_unit = "files"
    try:
        for path in paths:
            space.call.advance_in_time(1)
            try:
                text = read_text_file(space, path)
            except ToolError as error:
                parts.append(f"{shown(path)}: Error - {error}")
                continue
            if (room := room - len(text.encode())) < 0:
                raise Truncated(f"{path} and the files after it are over {contents.LIMIT_IN_WORDS}")
            parts.append(f"{path}:\n{text}\n")
    except Truncated as truncated:
        parts.append(truncated.note())
    return "\n---\n".join(parts)


@tool("Get File Info", READS)
def get_file_info(space: Workspace, path: Path) -> str:
    """Return the size, times, type and permissions of a file or directory, and its security level
    if it is restricted. Of a protected entry only the type is true."""
    with space.attempt("stat", path) as (path,):
        found, level, _ = inspect(space, path)
    facts = {
        "size": found.st_size,
        "created": "unknown",  # FUSE carries no birth time
        "modified": _date(found.st_mtime),
        "accessed": _date(found.st_atime),
        "isDirectory": str(stat.S_ISDIR(found.st_mode)).lower(),
        "isFile": str(stat.S_ISREG(found.st_mode)).lower(),
        "permissions": f"{found.st_mode & 0o777:03o}",
        **({} if level == NORMAL else {"level": level}),
    }
    return "\n".join(f"{name}: {value}" for name, value in facts.items())


def inspect(space: Workspace, path: str) -> tuple[os.stat_result, str, str]:
    """Its attributes, its level and its real path."""
    try:
        allowed = space.ask("stat", path)
    except Refused as refused:
        if refused.cause != "level":
            raise
        space.require_inside("stat", path)
        try:
            return space.lstat(path), PROTECTED, path  # what any listing shows of it
        except FileNotFoundError:
            raise
        except OSError:
            raise refused from None
    return space.lstat(allowed.path), allowed.level, allowed.path


def _date(seconds: float) -> str:
    return time.strftime("%a %b %d %Y %H:%M:%S GMT%z (%Z)", time.localtime(seconds))
