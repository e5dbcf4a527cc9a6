"""Which kind of mount holds each path of the sandbox."""

import enum
import os

from policyfs.linux.paths import Route, inside


class Kind(enum.Enum):
    SYSTEM = "a system folder or toolchain"
    FRESH = "empty and writable"
    KEPT = "a folder of the private home"
    WAY = "empty and read-only, on the way to a root"
    READ = "--read"
    WRITE = "--write"
    ROOT = "a root"


OWN = (Kind.FRESH, Kind.KEPT, Kind.WAY)  # the sandbox's own: they show nothing of the host


class Tree:
    def __init__(self) -> None:
        self.kinds: dict[str, Kind] = {}
        self.links: dict[str, str] = {}  # the host's symlinks on the way to those, and their texts

    def add(self, route: Route, kind: Kind) -> None:
        self.kinds[route.end] = kind
        self.links |= route.links

    def drop_covered(self) -> None:
        """Keeps only what changes something, parents first. The methods below need that order."""
        wanted, self.kinds = self.kinds, {}
        for path, kind in sorted(wanted.items()):
            holder = self.kind_at(path)
            if kind is Kind.SYSTEM:
                keep = holder in (None, *OWN)
            elif kind is Kind.FRESH:
                keep = holder in (None, Kind.SYSTEM, *OWN)
            elif kind is Kind.KEPT:
                keep = holder in (None, Kind.SYSTEM, Kind.FRESH)
            else:
                keep = holder is not Kind.ROOT
            if keep:
                self.kinds[path] = kind

    def insert(self, path: str, kind: Kind) -> None:
        self.kinds = dict(sorted({**self.kinds, path: kind}.items()))

    def paths(self, *kinds: Kind) -> list[str]:
        return [path for path, kind in self.kinds.items() if kind in kinds]

    def holder(self, path: str) -> str | None:
        return inside(path, reversed(self.kinds))

    def kind_at(self, path: str) -> Kind | None:
        holder = self.holder(path)
        return self.kinds[holder] if holder else None

    def resolve(self, path: str) -> str:
        """Like realpath, with only those of the host's links that the sandbox has too."""
        end = "/"
        for name in path.split("/"):
            end = os.path.normpath(os.path.join(end, name))
            if end in self.links:
                end = os.path.realpath(end)
        return end
