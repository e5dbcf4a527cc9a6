"""Keeps the daemon out of policyfs mounts. In its own it would wait for itself, for good.

A mountpoint's path changes when the host renames a folder above it, but its last name cannot. So
only a path with one of those names needs a closer look.
"""

import io
import os
import re
import select
from collections.abc import Collection

from policyfs.linux import syscalls
from policyfs.linux.mount_table import POLICYFS, TABLE, MountEntry, parse


class OwnMounts:
    def __init__(self, root_fds: Collection[int]) -> None:
        self.names: frozenset[bytes] = frozenset()
        self.others: frozenset[MountEntry] = frozenset()  # a new object after each change
        self._devices: frozenset[str] = frozenset()
        self._beneath_roots = {syscalls.device_of(fd) for fd in root_fds}  # a mount of a mount
        self._changes = select.poll()
        self._table = io.FileIO(TABLE)  # kept, so that it can be read with no descriptor to spare
        self._changes.register(self._table, select.POLLPRI)
        self._read()

    def refresh(self) -> None:
        if self._changes.poll(0):
            self._read()

    def _read(self) -> None:
        self._table.seek(0)
        table = parse(self._table.readall())
        listed = (each for each in table if each.kind == POLICYFS)
        mounts = [each for each in listed if each.device not in self._beneath_roots]
        self._devices = frozenset(each.device for each in mounts)
        self.names = frozenset(os.fsencode(os.path.basename(each.mountpoint)) for each in mounts)
        self.occurs_in = re.compile(b"|".join(map(re.escape, self.names)) or b"\0").search
        self.others = frozenset(each for each in table if each.kind != POLICYFS)

    def crossed(self, start_fd: int, names: list[bytes]) -> bool:
        for count, name in enumerate(names, 1):
            if name in self.names:
                try:
                    fd = syscalls.open_beneath(start_fd, b"/".join(names[:count]), os.O_PATH)
                except OSError:
                    return False
                device = syscalls.device_of(fd)
                os.close(fd)
                if device in self._devices:
                    return True
        return False
