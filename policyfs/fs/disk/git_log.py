"""A reflog, which may note a URL with a credential at any time."""

import errno
import fcntl
import os

from policyfs.fs.disk.handles import Handle
from policyfs.git.logs import read_scrubbed
from policyfs.policy.permits import ChangePermit


class GitLog(Handle):
    """It can only be added to: a change in the middle could take a credential out of its URL."""

    __slots__ = ("_file",)

    bypasses_cache = True

    def __init__(self, file: Handle) -> None:
        fcntl.fcntl(file.fd, fcntl.F_SETFL, os.O_APPEND)
        file.flags |= os.O_APPEND
        super().__init__(file.fd, file.flags)
        self._file = file

    def read(self, size: int, offset: int) -> bytes:
        return read_scrubbed(self.fd, offset, size)

    def write(self, data: bytes | memoryview, offset: int) -> int:
        return self._file.write(data, offset)

    def close(self) -> None:
        self._file.close()

    def allocate(self, _: ChangePermit, mode: int, offset: int, length: int) -> None:
        raise OSError(errno.EOPNOTSUPP, os.strerror(errno.EOPNOTSUPP))

    def copy_from(self, _: ChangePermit, at: int, source: Handle, offset: int, size: int) -> int:
        raise OSError(errno.EOPNOTSUPP, os.strerror(errno.EOPNOTSUPP))
