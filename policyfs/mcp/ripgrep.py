"""Runs ripgrep on a descriptor of the mount, so the mount judges every file that it opens."""

import base64
import json
import os
import select
import shutil
import subprocess
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

from policyfs.mcp import limits
from policyfs.mcp.call import Call
from policyfs.mcp.errors import ToolError, Truncated

_OPTIONS = (
    "--json",
    "--no-config",
    "--no-ignore",
    "--hidden",
    "--no-messages",
    "--no-mmap",
    "--crlf",
)
_ERROR_STATUS = 2
_POLL_MS = 50


class Line(NamedTuple):
    file: str  # below the folder searched; empty when one file is searched
    number: int
    is_match: bool
    text: str


class SomeUnreadable(Exception):
    """Raised after the last line."""


def search(call: Call, fd: int, is_folder: bool, options: list[str]) -> Generator[Line, None, None]:
    program = shutil.which("rg")
    if program is None:
        raise ToolError("grep_files needs ripgrep: install rg outside the allowed directories")
    with subprocess.Popen(
        [os.path.abspath(program), *_OPTIONS, *options, "--", "./" if is_folder else "-"],
        cwd=f"/proc/self/fd/{fd}" if is_folder else "/",
        env={"PWD": "/"},  # a detached mount has no path, and rg wants one for its folder
        stdin=subprocess.DEVNULL if is_folder else fd,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        assert process.stdout and process.stderr
        try:
            for record in _records(call, process.stdout.fileno()):
                if record["type"] in ("match", "context"):
                    yield _line(record, is_folder)
            complaint = process.stderr.read().decode(errors="replace").strip()
            status = process.wait()
        finally:
            process.kill()
    if status == _ERROR_STATUS and not complaint:
        raise SomeUnreadable
    if status not in (0, 1) and not complaint.startswith(("No files were", "rg: No files were")):
        raise ToolError(f"The search failed: {complaint or f'rg ended with status {status}'}")


def _records(call: Call, fd: int) -> Iterator[dict[str, Any]]:
    poller, pending = select.poll(), bytearray()
    poller.register(fd, select.POLLIN)
    call.progress_unit = "steps of the search"
    while True:
        call.advance_in_time(1)
        if not poller.poll(_POLL_MS):
            continue
        if not (chunk := os.read(fd, limits.MIB)):
            return
        pending += chunk
        if b"\n" in chunk:
            *lines, pending = pending.split(b"\n")
            yield from map(json.loads, lines)
        elif len(pending) > limits.MESSAGE_BYTES:
            raise Truncated("a matching line is too long; exclude its file")


def _line(record: dict[str, Any], is_folder: bool) -> Line:
    data = record["data"]
    file = os.fsdecode(_bytes(data["path"])).removeprefix("./") if is_folder else ""
    whole, width = _bytes(data["lines"]).rstrip(b"\r\n"), limits.GREP_LINE_CHARACTERS
    text = whole.decode(errors="replace")
    if len(text) > width:
        before = whole[: data["submatches"][0]["start"]] if data["submatches"] else b""
        start = max(0, len(before.decode(errors="replace")) - width // 2)
        text = f"{text[start : start + width]} [line truncated]"
    return Line(file, data["line_number"], record["type"] == "match", text)


def _bytes(value: dict[str, str]) -> bytes:
    return value["text"].encode() if "text" in value else base64.b64decode(value["bytes"])
