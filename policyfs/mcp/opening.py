"""Host paths on a mount.

Every open starts at the mount's descriptor and follows no symlink, so it can neither leave the
mount nor land on the bare folder under it.
"""

import errno
import os

from policyfs.client import Mount
from policyfs.linux import syscalls
from policyfs.linux.paths import is_within


def open_in(mount: Mount, real_path: str, flags: int, mode: int = 0) -> int:
    relative = mount.relative(real_path)
    if relative is None:
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    # Opening a FIFO would wait for its other end. openat2 takes no such flag beside O_PATH.
    flags |= 0 if flags & os.O_PATH else os.O_NONBLOCK
    fd = syscalls.open_beneath(mount.fd, os.fsencode(relative), flags, mode, (errno.ELOOP,))
    if fd < 0:  # the mount resolves every link in a path but one that loops
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
    return fd


def host_path(mount: Mount, path: str) -> str:
    """The host's name for a path, which may be written as one under the mountpoint."""
    if is_within(path, mount.mountpoint):
        for root in mount.roots:
            if is_within(path, seen_at := os.path.join(mount.mountpoint, root.name)):
                return os.path.normpath(os.path.join(root.path, os.path.relpath(path, seen_at)))
    return path
