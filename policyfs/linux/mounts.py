"""The policyfs mounts that this process can see, and how to make and end one."""

import errno
import os
import socket
import subprocess
from collections.abc import Iterable

from policyfs.linux.mount_table import POLICYFS, MountEntry, MountTable

# The caller's PATH may lead into a root, where anyone could have put a fusermount3.
_SYSTEM = {"PATH": "/run/wrappers/bin:/usr/local/bin:/usr/bin:/bin"}


def list_mounts() -> list[MountEntry]:
    return MountTable().of_kind(POLICYFS)


def find_mount(mountpoint: str) -> MountEntry | None:
    return next((each for each in reversed(list_mounts()) if each.mountpoint == mountpoint), None)


def locate(path: str) -> str:
    """The real path. It asks nothing of a mount there, whose daemon may be stuck."""
    folder, name = os.path.split(os.path.abspath(path))
    direct = os.path.join(os.path.realpath(folder), name)
    return direct if find_mount(direct) else os.path.realpath(path)


def is_dead(mountpoint: str) -> bool:
    """Whether the mount has lost its daemon. The kernel never answers statfs from its cache."""
    try:
        os.statvfs(mountpoint)
    except OSError as error:
        return error.errno in (errno.ENOTCONN, errno.ECONNABORTED)
    return False


def mount(mountpoint: str, options: Iterable[str]) -> int:
    """Returns the mount's descriptor of /dev/fuse. Raises OSError with fusermount3's own words."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        _fusermount(["-o", ",".join(options)], mountpoint, theirs.fileno())
        fd = socket.recv_fds(ours, 1, 1)[1][0]
    os.set_inheritable(fd, False)
    return fd


def unmount(mountpoint: str, lazy: bool) -> None:
    """Raises OSError with fusermount3's own words."""
    _fusermount(["-uz" if lazy else "-u"], mountpoint)


def _fusermount(options: list[str], mountpoint: str, *channel: int) -> None:
    done = subprocess.run(
        ["fusermount3", *options, "--", mountpoint],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        env=_SYSTEM | {"_FUSE_COMMFD": str(channel[0])} if channel else _SYSTEM,
        pass_fds=channel,
        check=False,
    )
    if done.returncode:
        complaint = " ".join(done.stderr.split()).removeprefix("fusermount3: ")
        raise OSError(complaint.removeprefix(f"failed to unmount {mountpoint}: "))
