"""The parts of <linux/fuse.h> that the wire reads and writes itself."""

from enum import IntEnum
from struct import Struct
from typing import NamedTuple

ROOT_ID = 1


class Opcode(IntEnum):
    LOOKUP = 1
    FORGET = 2
    GETATTR = 3
    SETATTR = 4
    READLINK = 5
    SYMLINK = 6
    MKNOD = 8
    MKDIR = 9
    UNLINK = 10
    RMDIR = 11
    RENAME = 12
    LINK = 13
    OPEN = 14
    READ = 15
    WRITE = 16
    STATFS = 17
    RELEASE = 18
    FSYNC = 20
    SETXATTR = 21
    GETXATTR = 22
    LISTXATTR = 23
    REMOVEXATTR = 24
    FLUSH = 25
    INIT = 26
    OPENDIR = 27
    RELEASEDIR = 29
    FSYNCDIR = 30
    GETLK = 31
    SETLK = 32
    SETLKW = 33
    ACCESS = 34
    CREATE = 35
    INTERRUPT = 36
    BATCH_FORGET = 42
    FALLOCATE = 43
    READDIRPLUS = 44
    RENAME2 = 45
    LSEEK = 46
    COPY_FILE_RANGE = 47
    TMPFILE = 51


class Request(NamedTuple):
    opcode: int
    unique: int
    node: int
    uid: int
    gid: int
    pid: int  # of the calling thread


Message = bytes | memoryview  # a whole request, header and all

IN_HEADER = Struct("4xIQQIII4x")
BODY = IN_HEADER.size
OUT_HEADER = Struct("IiQ")

# INIT
POSIX_LOCKS, FLOCK_LOCKS = 1 << 1, 1 << 10
DONT_MASK = 1 << 6  # we apply the umask, so that a default ACL can override it
PARALLEL_DIROPS = 1 << 18  # a waiting lookup does not hold up others in its folder
HANDLE_KILLPRIV_V2 = 1 << 28  # the real filesystem clears set-id bits: no request before a write
INIT_FLAGS = Struct("12xI")  # in the request and in the reply
INIT_CHOICES, INIT_CHOICES_AT = Struct("IHH"), 12  # the flags, and two limits

# The reply to OPEN, OPENDIR and CREATE
OPENED = Struct("QI4x")
DIRECT_IO, KEEP_CACHE, NO_FLUSH = 1 << 0, 1 << 1, 1 << 5

FROM_PAGE_CACHE = 1  # a WRITE of mapped pages
WRITTEN = Struct("I4x")
LOCK = Struct("QQII")  # first and last byte, type, pid
IS_FLOCK = 1


class AttributeChange(NamedTuple):
    valid: int
    handle: int
    size: int
    atime: int
    mtime: int
    atime_ns: int
    mtime_ns: int
    mode: int
    uid: int
    gid: int


SETATTR_IN = Struct("I4xQQ8xqq8xII4xI4xII")
SET_MODE, SET_UID, SET_GID, SET_SIZE, SET_ATIME, SET_MTIME = (1 << bit for bit in range(6))
BY_HANDLE, ATIME_NOW, MTIME_NOW = 1 << 6, 1 << 7, 1 << 8

Entry = bytes  # a fuse_entry_out: node, lifetimes and attributes
ENTRY = Struct("Q8xQQII QQQqqqIII IIIII I4x")


class EntryFields(NamedTuple):
    node: int
    name_seconds: int = 0
    attribute_seconds: int = 0
    name_ns: int = 0
    attribute_ns: int = 0
    inode: int = 0
    size: int = 0
    blocks: int = 0
    atime: int = 0
    mtime: int = 0
    ctime: int = 0
    atime_ns: int = 0
    mtime_ns: int = 0
    ctime_ns: int = 0
    mode: int = 0
    links: int = 1
    uid: int = 0
    gid: int = 0
    device: int = 0
    block_size: int = 4096

    @classmethod
    def of(cls, entry: Entry) -> "EntryFields":
        return cls._make(ENTRY.unpack(entry))

    def packed(self) -> Entry:
        return ENTRY.pack(*self)

    def uncached(self) -> Entry:
        return self._replace(
            name_seconds=0, name_ns=0, attribute_seconds=0, attribute_ns=0
        ).packed()


def attributes_reply(entry: Entry) -> bytes:
    """A fuse_attr_out."""
    return b"".join((entry[24:32], entry[36:40], b"\0\0\0\0", entry[40:]))


_NAME_SECONDS = Struct("16xQ")
_DIRENT = Struct("QQII")
_PADDING = [bytes(-length % 8) for length in range(8)]
LISTED_SIZE = ENTRY.size + _DIRENT.size  # less the name


def listed(entry: Entry, inode: int, kind: int, name: bytes, next_offset: int) -> bytes:
    """A fuse_direntplus."""
    length = len(name)
    dirent = _DIRENT.pack(inode, next_offset, length, kind >> 12)
    return b"".join((entry, dirent, name, _PADDING[length & 7]))


def keeps_name(entry: Entry) -> bool:
    """Whether the kernel may keep its name for more than a second."""
    return bool(_NAME_SECONDS.unpack_from(entry)[0] > 1)
