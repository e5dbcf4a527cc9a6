"""Remembers what symlinks say.

Each stat of a link is decided by where it leads, and reading a link moves its access time. A link's
text never changes, so it is kept under the file handle, which tells a reused inode from the old.
"""

import os
from stat import S_ISLNK

from policyfs.fs.disk.volumes import Volumes
from policyfs.linux import syscalls

_MAX_KEPT = 1024


class LinkTexts:
    def __init__(self, volumes: Volumes) -> None:
        self._volumes = volumes
        self._texts: dict[tuple[int, bytes], str] = {}

    def of(self, pin: int) -> str | None:
        """None for all but a symlink."""
        found = os.fstat(pin)
        if not S_ISLNK(found.st_mode):
            return None
        # A FUSE or network filesystem may give an old handle to a new file.
        handle = syscalls.file_handle(pin) if self._volumes.is_local(pin, found.st_dev) else None
        if handle is None:
            return os.readlink("", dir_fd=pin)
        if (text := self._texts.get((found.st_dev, handle))) is None:
            if len(self._texts) >= _MAX_KEPT:
                self._texts.clear()
            text = self._texts[found.st_dev, handle] = os.readlink("", dir_fd=pin)
        return text
