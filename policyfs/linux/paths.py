"""Which folder holds a path, and where a path really leads."""

import os
from collections.abc import Collection, Iterable
from typing import NamedTuple

MAX_HOPS = 40  # the kernel's own limit


def is_within(path: str, *folders: str) -> bool:
    """Whether one of the folders is the path or holds it."""
    return inside(path, folders) is not None


def inside(path: str, folders: Iterable[str]) -> str | None:
    """The first of the folders that is the path or holds it."""
    path += "/"
    for folder in folders:
        if path.startswith(folder.rstrip("/") + "/"):
            return folder
    return None


def below(folder: str, paths: Iterable[str]) -> list[str]:
    prefix = folder.rstrip("/") + "/"
    return [path for path in paths if path.startswith(prefix)]


def through(fd: int) -> str:
    """A path that means exactly this descriptor's file, for calls that refuse O_PATH ones."""
    return f"/proc/self/fd/{fd}"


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
        if hops < MAX_HOPS and os.path.islink(step):
            hops += 1
            text = links[step] = os.readlink(step)
            names += text.split("/")[::-1]
            step = "/" if text.startswith("/") else end
        end = step
    return Route(end, links)
