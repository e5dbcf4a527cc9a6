"""What we say to the kernel that pyfuse3 has no words for.

pyfuse3 cannot set some flags of a reply. For such a reply its descriptor points at a pipe for a
moment, and we pass the reply on with the flags added. The layouts are those of <linux/fuse.h>.
"""

import contextlib
import os
import select
import struct

# In the reply to INIT.
DONT_MASK = 1 << 6  # we apply the umask, so that a default ACL can override it
PARALLEL_DIROPS = 1 << 18  # a waiting lookup does not hold up others in its folder
HANDLE_KILLPRIV_V2 = 1 << 28  # the real filesystem clears set-id bits: no request before a write
# In the reply to OPENDIR.
KEEP_CACHE, CACHE_DIR = 1 << 1, 1 << 3

_INIT_FLAGS_AT, _OPEN_FLAGS_AT = 28, 24
_FLAGS = struct.Struct("I")
_HEADER = struct.Struct("IiQ")
_INVAL_INODE, _INVAL_ENTRY = 2, 3


class Device:
    def __init__(self) -> None:
        self.amendment: tuple[int, int] | None = None  # where in the coming reply, and which flags
        self._shared = self._own = -1
        self._replies, self._detour = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)

    def adopt(self, fd: int) -> None:
        self._shared, self._own = fd, os.dup(fd)

    def amend_init(self, flags: int) -> None:
        self._amend(_INIT_FLAGS_AT, flags)

    def amend_open(self, flags: int) -> None:
        """The last thing that a handler does."""
        self._amend(_OPEN_FLAGS_AT, flags)

    def _amend(self, offset: int, flags: int) -> None:
        os.dup2(self._detour, self._shared, inheritable=False)
        self.amendment = (offset, flags)

    def send_amended(self) -> None:
        """Before anything else uses pyfuse3's descriptor."""
        assert self.amendment
        (offset, flags), self.amendment = self.amendment, None
        os.dup2(self._own, self._shared, inheritable=False)
        reply = bytearray(os.read(self._replies, 256))
        if len(reply) > offset:  # not an error
            _FLAGS.pack_into(reply, offset, _FLAGS.unpack_from(reply, offset)[0] | flags)
        with contextlib.suppress(OSError):  # the mount has gone
            os.write(self._own, reply)

    # pyfuse3's own notifications could land in the pipe, and complain aloud after an unmount.

    def invalidate_entry(self, folder: int, name: bytes) -> None:
        self._notify(_INVAL_ENTRY, struct.pack("QII", folder, len(name), 0) + name + b"\0")

    def invalidate_attributes(self, node: int) -> bool:
        """False if the kernel does not have the node."""
        return self._notify(_INVAL_INODE, struct.pack("Qqq", node, -1, 0))

    def invalidate_pages(self, node: int, offset: int = 0, size: int = 0) -> None:
        """All of them by default. For a file it waits for reads under way, so not in a handler."""
        self._notify(_INVAL_INODE, struct.pack("Qqq", node, offset, size))

    def _notify(self, code: int, body: bytes) -> bool:
        try:
            os.write(self._own, _HEADER.pack(_HEADER.size + len(body), code, 0) + body)
        except OSError:
            return False
        return True

    def is_connected(self) -> bool:
        poll = select.poll()
        poll.register(self._own, 0)
        return not poll.poll(0)
