"""The log's format: one record to a line, as a CRC-32 and a JSON array (docs/undo.md).

A record that changes names is written before its system call, and is followed by `failed` if that
call fails. So only a log's last record can be in doubt after a kill.
"""

import json
import os
from json.encoder import encode_basestring_ascii
from stat import S_IFMT, S_ISDIR, S_ISREG
from typing import Any, NamedTuple
from zlib import crc32

VERSION = 1
FAILED = '["failed"]'
SHELF_SIZE = 64
Record = list[Any]
quoted = encode_basestring_ascii


class State(NamedTuple):
    """A file, folder or link at one moment, without its content."""

    key: int  # device and inode
    mode: int
    uid: int
    gid: int
    size: int
    mtime: int
    atime: int
    links: int
    detail: str | int = 0  # a symlink's text, or a device's number

    @classmethod
    def of(cls, found: os.stat_result, link_text: str | None = None) -> "State":
        owner, times = (found.st_uid, found.st_gid), (found.st_mtime_ns, found.st_atime_ns)
        detail = link_text or found.st_rdev
        return cls(
            key_of(found), found.st_mode, *owner, found.st_size, *times, found.st_nlink, detail
        )

    def looks_like(self, other: "State") -> bool:
        """The inode does not count, since an undo makes new ones. A folder's time is its names'."""
        if S_ISDIR(self.mode):
            return self[1:4] == other[1:4]
        return self[1:6] == other[1:6] and self.detail == other.detail

    def is_same_kind(self, other: "State") -> bool:
        return S_IFMT(self.mode) == S_IFMT(other.mode)

    @property
    def is_folder(self) -> bool:
        return S_ISDIR(self.mode)

    @property
    def is_file(self) -> bool:
        return S_ISREG(self.mode)


def key_of(found: os.stat_result) -> int:
    return found.st_dev << 64 | found.st_ino


def state_text(found: os.stat_result, link: str | None = None) -> str:
    """A `State`, without the cost of making one."""
    return (
        f"[{found.st_dev << 64 | found.st_ino},{found.st_mode},{found.st_uid},{found.st_gid},"
        f"{found.st_size},{found.st_mtime_ns},{found.st_atime_ns},{found.st_nlink},"
        f"{quoted(link) if link else found.st_rdev}]"
    )


def kept_path(run_folder: str, number: int) -> str:
    """Of a removed file. A rename into a folder with few names takes half the time."""
    return f"{run_folder}/files/{number // SHELF_SIZE}/{number}"


def line(record: str) -> bytes:
    text = record.encode()
    return b"%08x %b\n" % (crc32(text), text)


class Appender:
    """A file that only grows, and never by part of a write."""

    def __init__(self, path: str) -> None:
        self.fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self.size = os.fstat(self.fd).st_size

    def append(self, data: bytes) -> None:
        written = os.write(self.fd, data)
        try:
            while written < len(data):  # the next write says why
                written += os.write(self.fd, data[written:])
        except OSError:
            os.ftruncate(self.fd, self.size)
            raise
        self.size += written


def read(content: bytes) -> list[Record]:
    """Each damaged line becomes ["damaged"]. An unfinished last line was never acted on."""
    texts = [
        text if b"%08x " % crc32(text := each[9:]) == each[:9] else b'["damaged"]'
        for each in content.split(b"\n")[:-1]
    ]
    records: list[Record] = json.loads(b"[%b]" % b",".join(texts))
    return records
