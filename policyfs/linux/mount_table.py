"""The mounts that this process can see (proc_pid_mountinfo(5))."""

import os
import re
from typing import NamedTuple

from policyfs.linux.paths import below, is_within

TABLE = "/proc/self/mountinfo"
POLICYFS = "fuse.policyfs"


class MountEntry(NamedTuple):
    device: str  # "major:minor"
    source: str  # the part of the filesystem that is mounted
    mountpoint: str
    kind: str


def parse(table: bytes) -> list[MountEntry]:
    rows = [os.fsdecode(line).split(" ") for line in table.split(b"\n") if line]
    return [
        MountEntry._make(map(_unescape, [*row[2:5], row[row.index("-", 6) + 1]])) for row in rows
    ]


class MountTable:
    def __init__(self) -> None:
        with open(TABLE, "rb") as table:
            self._mounts = parse(table.read())

    def of_kind(self, *kinds: str) -> list[MountEntry]:
        return [each for each in self._mounts if each.kind in kinds]

    def spellings(self, path: str) -> set[str]:
        """The path, and wherever bind mounts show it or a part of it."""
        mounts = self._mounts
        holders = [each for each in reversed(mounts) if is_within(path, each.mountpoint)]
        parts = [(each.device, each.source) for each in mounts if below(path, [each.mountpoint])]
        if holder := max(holders, key=lambda each: len(each.mountpoint), default=None):
            parts.append((holder.device, _moved(path, holder.mountpoint, holder.source)))
        found = {path}
        for device, part in parts:
            for mount in (each for each in mounts if each.device == device):
                if is_within(part, mount.source):
                    found.add(_moved(part, mount.source, mount.mountpoint))
                elif is_within(mount.source, part):
                    found.add(mount.mountpoint)
        return found


def _moved(path: str, old: str, new: str) -> str:
    return os.path.normpath(os.path.join(new, os.path.relpath(path, old)))


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), field)
