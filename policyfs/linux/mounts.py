"""The policyfs mounts that this process can see, and how to take one away."""

import errno
import os
import subprocess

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


def unmount(mountpoint: str, lazy: bool) -> None:
    """Raises OSError with fusermount3's own words."""
    command = ["fusermount3", "-uz" if lazy else "-u", "--", mountpoint]
    done = subprocess.run(
        command, capture_output=True, text=True, errors="replace", env=_SYSTEM, check=False
    )
    if done.returncode:
        complaint = done.stderr.strip().removeprefix("fusermount3: ")
        raise OSError(complaint.removeprefix(f"failed to unmount {mountpoint}: "))
