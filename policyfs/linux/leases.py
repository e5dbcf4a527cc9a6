"""Whether any program has a file open for writing."""

import errno
import fcntl


def has_writers(fd: int) -> bool:
    """A lease is refused while one has. False for another user's file.

    `fd` is open for reading. If a writer opens the file meanwhile, this process gets SIGIO.
    """
    try:
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return error.errno == errno.EAGAIN
    return False
