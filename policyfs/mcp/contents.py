"""Reading a file, or one end of it, within the size limit."""

import os

from policyfs.mcp import limits
from policyfs.mcp.errors import ToolError
from policyfs.mcp.lines import Lines

_FIRST_WINDOW = 16 * 1024
LIMIT_IN_WORDS = f"the limit of {limits.CONTENT_BYTES // limits.MIB} MiB"


def _size(fd: int) -> int:
    # Unlike fstat, this needs no request after an earlier read, and it fails for a FIFO.
    return os.lseek(fd, 0, os.SEEK_END)


def read_all(fd: int) -> bytes:
    size = _size(fd)
    if size > limits.CONTENT_BYTES:
        advice = "Read part of it with head or tail, or search it with grep_files."
        raise ToolError(f"The file has {size} bytes, over {LIMIT_IN_WORDS}. {advice}")
    return os.pread(fd, size or 1, 0)  # reading nothing would not show that it is a folder


def read_lines(fd: int, count: int, from_end: bool) -> bytes:
    """The first or last lines, without the final line break."""
    size, window = _size(fd), _FIRST_WINDOW
    while window <= limits.CONTENT_BYTES:
        data = os.pread(fd, window, max(0, size - window) if from_end else 0)
        whole = window >= size
        if from_end:
            data = data.replace(b"\r\n", b"\n")
        if from_end or whole:
            data = data.removesuffix(b"\n")
        if whole or data.count(b"\n") >= count:
            lines = Lines(data + b"\n", b"\n")
            first = len(lines) - count if from_end else 0
            return lines.between(first, first + count).removesuffix(b"\n")
        window *= 4
    raise ToolError(f"Those lines are over {LIMIT_IN_WORDS}. Ask for fewer.")


def as_text(data: bytes, path: str) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise ToolError(f"Invalid UTF-8 in {path}. read_media_file returns its bytes.") from None
