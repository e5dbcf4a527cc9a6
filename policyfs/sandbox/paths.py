"""Where host paths really lead, and which other paths lead to the same place."""

import os
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

_MAX_HOPS = 40  # the kernel's own limit
_WINDOWS_ON_THE_HOST = ("proc", "fuse.policyfs")


def inside(path: str, folders: Iterable[str]) -> str | None:
    """The first of the folders that is the path or holds it."""
    return next((each for each in folders if f"{path}/".startswith(each.rstrip("/") + "/")), None)


def below(folder: str, paths: Iterable[str]) -> list[str]:
    prefix = folder.rstrip("/") + "/"
    return [path for path in paths if path.startswith(prefix)]


def entries(folder: str) -> list[os.DirEntry[str]]:
    """Nothing, for a folder that is missing or closed to us."""
    try:
        return list(os.scandir(folder))
    except OSError:
        return []


class Route(NamedTuple):
    end: str
    links: dict[str, str]  # each symlink on the way, and its text

    def link_in(self, folders: Collection[str]) -> str | None:
        return next((link for link in self.links if inside(link, folders)), None)

    def touches(self, folders: Collection[str]) -> bool:
        return bool(inside(self.end, folders) or self.link_in(folders))


def follow(path: str) -> Route:
    """Like realpath, but it also reports the symlinks."""
    names = (path if os.path.isabs(path) else f"{os.getcwd()}/{path}").split("/")[::-1]
    end, links, hops = "/", {}, 0
    while names:
        step = os.path.normpath(os.path.join(end, names.pop()))
        if hops < _MAX_HOPS and os.path.islink(step):
            hops += 1
            text = links[step] = os.readlink(step)
            names += text.split("/")[::-1]
            step = "/" if text.startswith("/") else end
        end = step
    return Route(end, links)


class _Mounted(NamedTuple):
    device: str
    source: str  # the part of the filesystem that is mounted
    at: str
    kind: str


class MountTable:
    def __init__(self) -> None:
        with open("/proc/self/mountinfo", "rb") as table:
            rows = [list(map(_unescape, line.split(b" "))) for line in table]
        self._mounts = [_Mounted._make([*row[2:5], row[row.index("-", 6) + 1]]) for row in rows]

    def windows(self) -> list[str]:
        """Mounts that may show any host file: other policies' views, and the host's processes."""
        return [each.at for each in self._mounts if each.kind in _WINDOWS_ON_THE_HOST]

    def spellings(self, path: str) -> set[str]:
        """The path, and wherever bind mounts show it or a part of it."""
        holders = [each for each in reversed(self._mounts) if inside(path, [each.at])]
        parts = [(each.device, each.source) for each in self._mounts if below(path, [each.at])]
        if holder := max(holders, key=lambda each: len(each.at), default=None):
            parts.append((holder.device, _moved(path, holder.at, holder.source)))
        found = {path}
        for device, part in parts:
            for mount in (each for each in self._mounts if each.device == device):
                if inside(part, [mount.source]):
                    found.add(_moved(part, mount.source, mount.at))
                elif inside(mount.source, [part]):
                    found.add(mount.at)
        return found


def _moved(path: str, old: str, new: str) -> str:
    return os.path.normpath(os.path.join(new, os.path.relpath(path, old)))


def _unescape(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), field))
