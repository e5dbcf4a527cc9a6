"""System calls that the standard library does not wrap."""

import ctypes
import errno
import os
import struct
from typing import NoReturn

_libc = ctypes.CDLL(None, use_errno=True)
_syscall = _libc.syscall

_SYS_OPENAT2 = 437  # the same on every architecture
_RESOLVE_NO_XDEV, _RESOLVE_NO_SYMLINKS, _RESOLVE_BENEATH = 0x01, 0x04, 0x08
_BENEATH = _RESOLVE_NO_SYMLINKS | _RESOLVE_BENEATH
_OPEN_HOW = struct.Struct("QQQ")
_OPEN_HOW_SIZE = ctypes.c_size_t(_OPEN_HOW.size)
_pack_open_how = _OPEN_HOW.pack
_AT_EMPTY_PATH, _AT_STATX_DONT_SYNC, _STATX_DEVICE_AT = 0x1000, 0x4000, 136
_CAPABILITY_VERSION_3, _AT_FDCWD = 0x20080522, -100
_TIMES = struct.Struct("qqqq")
_PR_SET_SECUREBITS, _SECBIT_NO_SETUID_FIXUP = 28, 1 << 2
_PR_SET_PDEATHSIG, _PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE = 1, 47, 2
_MAX_HANDLE_BYTES = 128
_FILE_HANDLE = struct.Struct(f"Ii{_MAX_HANDLE_BYTES}s")
_CLONE_NEWNET = 0x40000000

RENAME_NOREPLACE, RENAME_EXCHANGE = 1, 2
CAP_FSETID, CAP_SYS_RESOURCE = 4, 24

Time = tuple[int, int]  # seconds and nanoseconds
NOW, UNCHANGED = (0, (1 << 30) - 1), (0, (1 << 30) - 2)


def _fail() -> NoReturn:
    code = ctypes.get_errno()
    if code == errno.ELOOP:  # a symlink stands where a folder or file was
        code = errno.ENOTDIR
    raise OSError(code, os.strerror(code))


def open_beneath(
    folder_fd: int,
    path: bytes,
    flags: int,
    mode: int = 0,
    expected: tuple[int, ...] = (),
    same_mount: bool = False,
) -> int:
    """openat2, refusing any symlink and any way out of the folder. -1 for an expected error."""
    how = _pack_open_how(
        flags | os.O_CLOEXEC, mode, _BENEATH | _RESOLVE_NO_XDEV if same_mount else _BENEATH
    )
    fd: int = _syscall(_SYS_OPENAT2, folder_fd, path, how, _OPEN_HOW_SIZE)
    if fd < 0 and ctypes.get_errno() not in expected:
        _fail()
    return fd


def rename(old_folder: int, old: str, new_folder: int, new: str, flags: int) -> None:
    if _libc.renameat2(old_folder, os.fsencode(old), new_folder, os.fsencode(new), flags):
        _fail()


def set_times(path: str, accessed: Time, modified: Time) -> None:
    """Unlike os.utime, it can set one time alone, and to the kernel's own "now"."""
    if _libc.utimensat(_AT_FDCWD, os.fsencode(path), _TIMES.pack(*accessed, *modified), 0):
        _fail()


def get_xattr(path: str, name: bytes, most: int) -> bytes:
    """os.getxattr would ask twice when its first, small buffer does not suffice."""
    answer = ctypes.create_string_buffer(most)
    size = _libc.getxattr(os.fsencode(path), name, answer, ctypes.c_size_t(most))
    if size < 0:
        _fail()
    return ctypes.string_at(answer, size)


def allocate(fd: int, mode: int, offset: int, length: int) -> None:
    if _libc.fallocate(fd, mode, ctypes.c_int64(offset), ctypes.c_int64(length)):
        _fail()


def filesystem_type(fd: int) -> int:
    statfs = ctypes.create_string_buffer(256)
    if _libc.fstatfs(fd, statfs):
        _fail()
    return ctypes.c_ulong.from_buffer(statfs).value & 0xFFFFFFFF


def device_of(fd: int) -> str:
    """As "major:minor". Unlike fstat, it sends no request to a FUSE daemon."""
    statx = ctypes.create_string_buffer(256)
    if _libc.statx(fd, b"", _AT_EMPTY_PATH | _AT_STATX_DONT_SYNC, 0, statx):
        _fail()
    return "{}:{}".format(*struct.unpack_from("II", statx, _STATX_DEVICE_AT))


def file_handle(fd: int) -> bytes | None:
    """Names the inode and its generation. None where the filesystem has no handles."""
    handle = ctypes.create_string_buffer(_FILE_HANDLE.pack(_MAX_HANDLE_BYTES, 0, b""))
    if _libc.name_to_handle_at(fd, b"", handle, ctypes.byref(ctypes.c_int()), _AT_EMPTY_PATH):
        return None
    return handle.raw


def inotify_init() -> int:
    fd: int = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
    if fd < 0:
        _fail()
    return fd


def inotify_add_watch(fd: int, path: str, mask: int) -> int:
    watch: int = _libc.inotify_add_watch(fd, os.fsencode(path), mask)
    if watch < 0:
        _fail()
    return watch


def inotify_rm_watch(fd: int, watch: int) -> None:
    _libc.inotify_rm_watch(fd, watch)  # fails only if the kernel has dropped it already


def signal_at_parents_end(number: int) -> None:
    """The kernel sends it when the thread that started this process ends, however it does."""
    _libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(number), 0, 0, 0)


def enter_new_network() -> None:
    """Applies to the calling thread."""
    if _libc.unshare(_CLONE_NEWNET):
        _fail()


def join_namespace(fd: int) -> None:
    if _libc.setns(fd, 0):
        _fail()


def keep_capabilities_across_exec() -> None:
    """For a plain user in a user namespace. Best effort: the program will say what it lacks."""
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)()
    _libc.capget(header, sets)
    sets[2] = sets[1]  # of the first 32, the permitted ones become inheritable
    _libc.capset(header, sets)
    for number in range(32):
        _libc.prctl(_PR_CAP_AMBIENT, *map(ctypes.c_ulong, (_PR_CAP_AMBIENT_RAISE, number, 0, 0)))


def keep_capabilities_as_other_users() -> None:
    """Best effort: without it, `own_new_files_as` only gives the daemon fewer rights."""
    _libc.prctl(_PR_SET_SECUREBITS, ctypes.c_ulong(_SECBIT_NO_SETUID_FIXUP), 0, 0, 0)


def drop_capability(number: int) -> None:
    """For this thread, and those that it starts."""
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)()
    if _libc.capget(header, sets) == 0:
        sets[0] &= ~(1 << number)
        _libc.capset(header, sets)


def own_new_files_as(uid: int, gid: int) -> bool:
    """Applies to the calling thread. False if it is not permitted."""
    _libc.setfsgid(gid)
    _libc.setfsuid(uid)
    return bool(_libc.setfsuid(-1) & 0xFFFFFFFF == uid)
