"""Remembers, for later mounts too, what was written through a mount under a secret name.

Version 1 is one file for each, `written/1/INODE-SIZE` in the state folder, with the content's
fingerprint in hex. A device's number can change at a reboot, so it plays no part. A record that is
missing or damaged only leaves the file to be judged by its content.
"""

import contextlib
import os

from policyfs.policy.locations import state_folder

VERSION = 1


def _path(inode: int, size: int) -> str:
    return f"{state_folder()}/written/{VERSION}/{inode}-{size}"


def recall(inode: int, size: int) -> int | None:
    """The fingerprint of what was written."""
    try:
        with open(_path(inode, size), "rb", buffering=0) as record:
            return int(record.read(64), 16)
    except (OSError, ValueError):
        return None


def remember(inode: int, size: int, fingerprint: int, size_before: int) -> None:
    path = _path(inode, size)
    with contextlib.suppress(OSError):
        os.rename(_path(inode, size_before), path)
    with contextlib.suppress(OSError):
        if not os.path.exists(path):
            os.makedirs(state_folder(), 0o700, exist_ok=True)
            os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb", buffering=0) as record:
            record.write(b"%064x" % fingerprint)


def forget(inode: int, size: int) -> None:
    with contextlib.suppress(OSError):
        os.remove(_path(inode, size))
