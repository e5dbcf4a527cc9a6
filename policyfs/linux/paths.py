"""Which folder holds a path, and where a path really leads."""

import os
from collections.abc import Callable, Collection, Iterable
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


def read_link(path: str) -> str | None:
    return os.readlink(path) if os.path.islink(path) else None


def follow(path: str, link_text: Callable[[str], str | None] = read_link, start: str = "") -> Route:
    """Like realpath, but it also reports the symlinks. A loop ends at one of its links.

    `link_text` is asked about each step, in order, and answers None for all but a symlink.
    A relative path begins at `start`, a real folder, or else at the working folder.
    """
    end = "/" if path.startswith("/") else start or os.getcwd()
    names, links, hops = path.split("/")[::-1], {}, 0
    unfinished: dict[str, int] = {}  # links being resolved, and how many names follow each
    while names:
        name = names.pop()
        if name == "..":
            end = os.path.dirname(end)
        elif name not in ("", "."):
            folder, end = end, f"{end.rstrip('/')}/{name}"
            if (text := link_text(end)) is not None and hops < MAX_HOPS:
                unfinished = {link: rest for link, rest in unfinished.items() if rest <= len(names)}
                if end in unfinished:
                    hops = MAX_HOPS
                    continue
                unfinished[end] = len(names)
                hops += 1
                links[end] = text
                names += text.split("/")[::-1]
                end = "/" if text.startswith("/") else folder
    return Route(end, links)
