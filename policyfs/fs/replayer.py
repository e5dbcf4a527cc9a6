"""The process that repeats the host's changes on the mount, as calls that change nothing.

The kernel raises inotify events only for calls made through the mount. The daemon knows this
process by its pid, and answers its calls without touching a file (handlers/replay.py). It is no
thread of the daemon's, because a killed daemon could not end while one of its threads waited for
its answer.
"""

import contextlib
import marshal
import os
import sys
from stat import S_IFREG

from policyfs.linux import syscalls
from policyfs.linux.descriptor import Descriptor
from policyfs.linux.paths import through
from policyfs.linux.syscalls import NOW, UNCHANGED

MAX_CALL_BYTES = 2 * 4096
NEXT_CALL = b"system.policyfs.replay"  # only our own daemon answers it
_KIND_AND_EXECUTE = 0o170111
_WRITE = os.O_WRONLY | os.O_NONBLOCK
_FOLDER = os.O_PATH | os.O_DIRECTORY


def main() -> None:
    """Each byte of input says that calls are due. In between, the mount is not kept busy."""
    while os.read(0, 4096):
        with contextlib.suppress(OSError), Descriptor(os.open(sys.argv[1], _FOLDER)) as top:
            while True:
                if call := syscalls.get_xattr(through(top), NEXT_CALL, MAX_CALL_BYTES):
                    with contextlib.suppress(OSError):
                        _make(top, *marshal.loads(call))


def _make(top: int, call: str, folder: bytes, name: bytes, *target: bytes) -> None:
    with _folder(top, folder) as at:
        match call:
            case "modify" | "attrib":
                pin = syscalls.open_beneath(at, name, os.O_PATH | os.O_NOFOLLOW, same_mount=True)
                with Descriptor(pin):
                    os.fstat(pin)  # so that the kernel drops the old content
                    syscalls.set_times(through(pin), NOW if call == "attrib" else UNCHANGED, NOW)
            case "close":
                # A program cannot be started while it is open for writing.
                if os.lstat(name, dir_fd=at).st_mode & _KIND_AND_EXECUTE == S_IFREG:
                    os.close(syscalls.open_beneath(at, name, _WRITE, same_mount=True))
            case "create":
                os.mknod(name, S_IFREG, dir_fd=at)
            case "mkdir":
                os.mkdir(name, dir_fd=at)
            case "unlink":
                os.unlink(name, dir_fd=at)
            case "rmdir":
                os.rmdir(name, dir_fd=at)
            case "rename":
                with _folder(top, target[0]) as other:
                    os.rename(name, target[1], src_dir_fd=at, dst_dir_fd=other)


def _folder(top: int, path: bytes) -> Descriptor:
    """It cannot lie outside the mount, where these calls would be real."""
    return Descriptor(syscalls.open_beneath(top, path, _FOLDER, same_mount=True))
