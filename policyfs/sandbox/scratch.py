"""Where a command may write outside the roots, and which of that is kept."""

import os
from collections.abc import Callable, Iterable, Mapping
from stat import S_IFDIR, S_IFREG

from policyfs.linux.paths import below, follow, inside
from policyfs.sandbox import system
from policyfs.sandbox.home import Home
from policyfs.sandbox.tree import Kind, Tree

Data = Callable[[bytes], str]  # gives bubblewrap a descriptor with that content


class Scratch:
    def __init__(self, tree: Tree, environment: Mapping[str, str], home: Home) -> None:
        self._tree, self._home = tree, home
        self._home_path = os.path.realpath(environment["HOME"])
        self._names: dict[str, str] = {}  # what each folder is called in the private home
        self._open_parents: set[str] = set()  # of roots
        self._add(Kind.FRESH, system.temporary_folders(environment))
        self._add(Kind.FRESH if home.fresh else Kind.KEPT, system.lasting_folders(environment))

    def _add(self, kind: Kind, folders: Mapping[str, str]) -> None:
        for name, path in folders.items():
            route = follow(path)
            if route.end not in ("/", *system.FOLDERS) and not inside(route.end, ["/dev", "/proc"]):
                self._tree.add(route, kind)
                self._names[route.end] = name

    def close_ways(self) -> None:
        """Sees to it that `mv a ../a` fails. Where programs must be able to write, it is kept."""
        tree = self._tree
        for parent in map(os.path.dirname, tree.paths(Kind.ROOT)):
            holder = tree.holder(parent)
            if not holder or tree.kinds[holder] not in (Kind.FRESH, Kind.KEPT):
                continue
            way = holder
            for name in filter(None, parent.removeprefix(holder).split("/")):
                if not self._takes_settings(way := f"{way}/{name}"):
                    tree.insert(way, Kind.WAY)
                    break
            else:
                tree.insert(holder, Kind.KEPT)
                self._open_parents.add(parent)
        for path in self._names:
            if tree.kind_at(path) is Kind.WAY:
                tree.insert(path, Kind.KEPT)

    def _takes_settings(self, folder: str) -> bool:
        above, name = os.path.split(folder)
        if above == f"{self._home_path}/.local" and name in ("share", "state"):
            return True
        return folder in self._names or (above == self._home_path and name.startswith("."))

    def open_above(self, roots: Iterable[str]) -> dict[str, str]:
        """The writable folders above the roots, each with its path in the private home."""
        folders = {*self._open_parents}
        if below(self._home_path, map(os.path.realpath, roots)):
            folders.add(self._home_path)
        return {path: kept for path in sorted(folders) if (kept := self._in_home(path))}

    def moved_variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """A temporary folder that holds a root is kept, so programs are sent to another."""
        if os.path.realpath(environment.get("TMPDIR") or "/tmp") in self._open_parents:
            for other in ("/tmp", "/var/tmp"):
                if self._tree.kind_at(other) is Kind.FRESH:
                    return {"TMPDIR": other}
        return {}

    def _in_home(self, path: str) -> str | None:
        holder = self._tree.holder(path)
        if holder and self._tree.kinds[holder] is Kind.KEPT:
            return self._names[holder] + path.removeprefix(holder)
        return None

    def source(self, path: str) -> str:
        """The host's folder behind a kept one."""
        return self._home.folder(self._names[path])

    def reserve(self, path: str, kind: int, link_text: str = "") -> bool:
        """Makes a mountpoint or a link, if it lies in the private home."""
        above, name = os.path.split(path)
        if kept := self._in_home(above):
            self._home.reserve(f"{kept}/{name}", kind, link_text)
        return bool(kept)

    def make_inner_folders(self) -> None:
        """Such as an $XDG_CACHE_HOME in the home, which needs no mount."""
        for path in self._names.keys() - self._tree.kinds.keys():
            self.reserve(path, S_IFDIR)

    def vacancy(self, path: str) -> str | None:
        """Where the path leads, if a file there would be the sandbox's own and not the host's."""
        end = self._tree.resolve(path)
        return end if self._tree.kind_at(end) in (Kind.FRESH, Kind.KEPT) else None

    def fixed_file(self, vacancy: str, content: bytes, data: Data) -> list[str]:
        """Arguments for a read-only file of ours."""
        self.reserve(vacancy, S_IFREG)
        return ["--ro-bind-data", data(content), vacancy]

    def own_file(self, vacancy: str, data: Data) -> list[str]:
        """Arguments for a file of the command's, which starts empty."""
        if kept := self._in_home(vacancy):
            self._home.reserve(kept, S_IFREG, lasting=True)
            return []
        return ["--perms", "0600", "--file", data(b""), vacancy]
