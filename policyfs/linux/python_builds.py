"""Supplies the Linux names that some builds of Python lack.

A build has only what the C library and headers of its build machine had, and conda-forge and uv
build on very old ones. The machine that runs policyfs has them all. They are put where the standard
library would have them, so that no module needs to know. The flags of `os.preadv` and `os.pwritev`
cannot be supplied this way: do not use them.
"""

import fcntl
import functools
import os
import resource
import signal
from types import ModuleType
from typing import Any

# These numbers, and the constants below, are the same on x86_64 and aarch64.
_SYS_PIDFD_SEND_SIGNAL, _SYS_PIDFD_OPEN = 424, 434


@functools.cache
def _libc() -> Any:
    import ctypes  # slow to import, and most builds need none of this

    return ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: object) -> int:
    """The kernel moves less than 2 GiB in one call, so every result fits an int."""
    from ctypes import get_errno

    result: int = getattr(_libc(), function)(*arguments)
    if result < 0:
        code = get_errno()
        raise OSError(code, os.strerror(code))
    return result


def _memfd_create(name: str, flags: int = 1) -> int:
    return _call("memfd_create", os.fsencode(name), flags)


def _pidfd_open(pid: int, flags: int = 0) -> int:
    return _call("syscall", _SYS_PIDFD_OPEN, pid, flags)


def _pidfd_send_signal(pidfd: int, number: int, info: None = None, flags: int = 0) -> None:
    _call("syscall", _SYS_PIDFD_SEND_SIGNAL, pidfd, int(number), info, flags)


def _copy_file_range(
    src: int, dst: int, count: int, offset_src: int | None = None, offset_dst: int | None = None
) -> int:
    from ctypes import byref, c_int64, c_size_t

    at_src, at_dst = (None if at is None else byref(c_int64(at)) for at in (offset_src, offset_dst))
    return _call("copy_file_range", src, at_src, dst, at_dst, c_size_t(count), 0)


def _prlimit(pid: int, which: int, limits: tuple[int, int] | None = None) -> tuple[int, int]:
    from ctypes import c_int64

    old = (c_int64 * 2)()
    _call("prlimit", pid, which, limits and (c_int64 * 2)(*limits), old)
    return old[0], old[1]


SUPPLIED: dict[ModuleType, dict[str, Any]] = {
    os: {
        "copy_file_range": _copy_file_range,
        "memfd_create": _memfd_create,
        "pidfd_open": _pidfd_open,
        "MFD_CLOEXEC": 1,
        "MFD_ALLOW_SEALING": 2,
        "O_PATH": 0o10000000,
        "O_TMPFILE": 0o20000000 | os.O_DIRECTORY,
        "P_PIDFD": 3,
        "SEEK_DATA": 3,
        "SEEK_HOLE": 4,
    },
    fcntl: {
        "F_OFD_GETLK": 36,
        "F_OFD_SETLK": 37,
        "F_OFD_SETLKW": 38,
        "F_SETPIPE_SZ": 1031,
        "F_GETPIPE_SZ": 1032,
        "F_ADD_SEALS": 1033,
        "F_SEAL_SEAL": 1,
        "F_SEAL_SHRINK": 2,
        "F_SEAL_GROW": 4,
        "F_SEAL_WRITE": 8,
    },
    resource: {"prlimit": _prlimit},
    signal: {"pidfd_send_signal": _pidfd_send_signal},
}


def supply_missing_names() -> None:
    for module, names in SUPPLIED.items():
        for name, value in names.items():
            vars(module).setdefault(name, value)
