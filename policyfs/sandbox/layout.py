"""The sandbox's file tree, as arguments for bubblewrap.

Nothing is hidden by mounting over it. Such a cover falls off when the owner saves the file anew,
and needs a placeholder where the file does not exist yet. Instead, a read-only folder that holds
something hidden is rebuilt from its other entries, and a writable one is refused.
"""

import enum
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from stat import S_IFDIR, S_IFLNK, S_IFREG

from policyfs.client import PrivateMount
from policyfs.linux.mount_table import POLICYFS, MountTable
from policyfs.linux.paths import below, entries, follow, inside
from policyfs.sandbox import SandboxError, system
from policyfs.sandbox.home import Home
from policyfs.sandbox.toolchains import Toolchains

_MAX_REBUILT_ENTRIES = 1000  # bubblewrap takes 9,000 arguments, and slows with each mount


class Kind(enum.Enum):
    SYSTEM = "a system folder or toolchain"
    FRESH = "empty and writable"
    KEPT = "a folder of the private home"
    WAY = "empty and read-only, on the way to a root"
    READ = "--read"
    WRITE = "--write"
    ROOT = "a root"


_OWN = (Kind.FRESH, Kind.KEPT, Kind.WAY)  # the sandbox's own: they show nothing of the host


class Layout:
    """All that can be worked out while the daemon is still starting."""

    def __init__(
        self,
        roots: Sequence[str],
        read: Sequence[str],
        write: Sequence[str],
        environment: Mapping[str, str],
        home: Home,
        fresh_home: bool,
    ) -> None:
        self._home = home
        self._home_path = os.path.realpath(environment["HOME"])
        self._names: dict[str, str] = {}  # what each scratch folder is called in the private home
        self._open_parents: set[str] = set()
        self._table = MountTable()
        self._kinds: dict[str, Kind] = {}
        self._links: dict[str, str] = {}
        self._roots = [os.path.realpath(root) for root in roots]
        self._root_spellings = self._spellings(self._roots)
        self.writable = [*self._root_spellings, *map(os.path.realpath, write)]
        self._kernel_folders = system.kernel_folders()

        toolchains = Toolchains(environment, self.writable)
        self._secrets = {*system.privileged_files(), *toolchains.credentials}
        for route in map(follow, [*system.needed(environment), *toolchains.paths]):
            if os.path.exists(route.end) and not route.link_in(self.writable):
                self._kinds[route.end] = Kind.SYSTEM
                self._links |= route.links
        self._add_scratch(Kind.FRESH, system.temporary_folders(environment))
        self._add_scratch(
            Kind.FRESH if fresh_home else Kind.KEPT, system.lasting_folders(environment)
        )
        for kind, paths in ((Kind.WRITE, write), (Kind.READ, read)):
            for path in paths:
                self._add_unfiltered(kind, path)
        for spelling in (*roots, environment.get("PWD", "/")):
            if inside((route := follow(spelling)).end, self._roots):
                self._links |= route.links
        self._kinds |= dict.fromkeys(self._roots, Kind.ROOT)
        self._drop_covered()
        self._close_ways()

    def _add_scratch(self, kind: Kind, folders: Mapping[str, str]) -> None:
        for name, path in folders.items():
            route = follow(path)
            if route.end not in ("/", *system.FOLDERS) and not inside(route.end, ["/dev", "/proc"]):
                self._kinds[route.end] = kind
                self._names[route.end] = name
                self._links |= route.links

    def _spellings(self, paths: Iterable[str]) -> set[str]:
        return {spelling for path in paths for spelling in self._table.spellings(path)}

    def _add_unfiltered(self, kind: Kind, path: str) -> None:
        route = follow(path)
        try:
            os.stat(path)
        except OSError as error:
            raise SandboxError(f"{kind.value} {path}: {error.strerror}") from None
        if inside(route.end, self._root_spellings) or below(route.end, self._root_spellings):
            raise SandboxError(
                f"{kind.value} {path} overlaps a root and would show it unfiltered; "
                "name a folder beside the root, or make this one a root"
            )
        if link := route.link_in(self.writable):
            raise SandboxError(
                f"{kind.value} {path} goes through the symlink {link}, which a command can change; "
                f"name {route.end} if that is what you mean"
            )
        self._kinds[route.end] = kind
        self._links |= route.links

    def _drop_covered(self) -> None:
        """Keeps only what changes something, parents first."""
        wanted, self._kinds = self._kinds, {}
        for path, kind in sorted(wanted.items()):
            holder = self.kind_at(path)
            if kind is Kind.SYSTEM:
                keep = holder in (None, *_OWN)
            elif kind is Kind.FRESH:
                keep = holder in (None, Kind.SYSTEM, *_OWN)
            elif kind is Kind.KEPT:
                keep = holder in (None, Kind.SYSTEM, Kind.FRESH)
            else:
                keep = holder is not Kind.ROOT
            if keep:
                self._kinds[path] = kind

    def _close_ways(self) -> None:
        """Sees to it that `mv a ../a` fails. Where programs must be able to write, it is kept."""
        for root in [path for path, kind in self._kinds.items() if kind is Kind.ROOT]:
            holder = self._holder(parent := os.path.dirname(root))
            if not holder or self._kinds[holder] not in (Kind.FRESH, Kind.KEPT):
                continue
            way = holder
            for name in filter(None, parent.removeprefix(holder).split("/")):
                if not self._takes_settings(way := f"{way}/{name}"):
                    self._kinds = dict(sorted({**self._kinds, way: Kind.WAY}.items()))
                    break
            else:
                self._kinds[holder] = Kind.KEPT
                self._open_parents.add(parent)
        for path in self._names:
            if self.kind_at(path) is Kind.WAY:
                self._kinds = dict(sorted({**self._kinds, path: Kind.KEPT}.items()))

    def _takes_settings(self, folder: str) -> bool:
        above, name = os.path.split(folder)
        if above == f"{self._home_path}/.local" and name in ("share", "state"):
            return True
        return folder in self._names or (above == self._home_path and name.startswith("."))

    def _holder(self, path: str) -> str | None:
        return inside(path, reversed(self._kinds))

    def kind_at(self, path: str) -> Kind | None:
        holder = self._holder(path)
        return self._kinds[holder] if holder else None

    def _in_home(self, path: str) -> str | None:
        """Where the private home has a path of the sandbox, if it does."""
        holder = self._holder(path)
        if holder and self._kinds[holder] is Kind.KEPT:
            return self._names[holder] + path.removeprefix(holder)
        return None

    def _reserve(self, path: str, kind: int, link_text: str = "") -> bool:
        above, name = os.path.split(path)
        if kept := self._in_home(above):
            self._home.reserve(f"{kept}/{name}", kind, link_text)
        return bool(kept)

    def writable_above_roots(self) -> dict[str, str]:
        """Such folders, each with its path in the private home."""
        folders = {*self._open_parents}
        if below(self._home_path, self._roots):
            folders.add(self._home_path)
        return {path: kept for path in sorted(folders) if (kept := self._in_home(path))}

    def moved_variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """A temporary folder that holds a root is kept, so programs are sent to another."""
        if os.path.realpath(environment.get("TMPDIR") or "/tmp") in self._open_parents:
            for other in ("/tmp", "/var/tmp"):
                if self.kind_at(other) is Kind.FRESH:
                    return {"TMPDIR": other}
        return {}

    def is_vacant(self, path: str) -> bool:
        """Whether a file made there would be the sandbox's own, and not one of the host's."""
        own = self.kind_at(path) in (Kind.FRESH, Kind.KEPT)
        return own and not inside(path, self._links)

    def fixed_file(self, path: str, content: bytes, data: Callable[[bytes], str]) -> list[str]:
        """Arguments for a read-only file of ours at a vacant path."""
        self._reserve(path, S_IFREG)
        return ["--ro-bind-data", data(content), path]

    def own_file(self, path: str, data: Callable[[bytes], str]) -> list[str]:
        """Arguments for a file of the command's at a vacant path, which starts empty."""
        if kept := self._in_home(path):
            self._home.reserve(kept, S_IFREG, lasting=True)
            return []
        return ["--perms", "0600", "--file", data(b""), path]

    def working_folder(self) -> str:
        here = os.getcwd()
        shown = self.kind_at(here) in (Kind.ROOT, Kind.READ, Kind.WRITE)
        return here if shown else self._roots[0]

    def arguments(self, mount: PrivateMount) -> list[str]:
        trashes = [f"{path}/.Trash{end}" for path in self._kinds for end in ("", f"-{os.getuid()}")]
        # Other policies' views, and the host's processes, may show any host file.
        windows = {each.mountpoint for each in self._table.of_kind("proc", POLICYFS)}
        private = self._spellings(mount.private_paths) | windows
        private |= {*filter(os.path.lexists, trashes)}
        own = [path for path, kind in self._kinds.items() if kind in _OWN]
        hidden = {*private, *self._root_spellings, *self._secrets}
        words: list[str] = []
        rebuilt = ["/"]
        for path, kind in self._kinds.items():
            if kind in (Kind.READ, Kind.WRITE):
                _refuse_private(kind, path, private)
            elif kind is Kind.SYSTEM and inside(path, hidden):
                continue
            self._reserve(path, S_IFDIR if kind in _OWN or os.path.isdir(path) else S_IFREG)
            if kind is Kind.ROOT:
                words += _root(path, f"{mount.mountpoint}/{mount.relative(path)}")
            elif kind is Kind.FRESH:
                words += ["--perms", "1777" if path.endswith("/tmp") else "0700", "--tmpfs", path]
            elif kind is Kind.KEPT:
                words += ["--bind", self._home.folder(self._names[path]), path]
            elif kind is Kind.WAY:
                words += ["--tmpfs", path]
                rebuilt.append(path)
            elif kind is Kind.WRITE:
                words += ["--bind", path, path]
            elif left_out := below(path, [*hidden, *own]):
                words += ["--tmpfs", path, *_rebuild(path, left_out)]
                rebuilt.append(path)
            else:
                words += ["--ro-bind", path, path]
        for path in self._names.keys() - self._kinds.keys():
            self._reserve(path, S_IFDIR)  # such as an $XDG_CACHE_HOME in the home
        for link, text in self._links.items():
            vacant = self.kind_at(link) in (None, *_OWN) and not inside(link, ["/dev", *hidden])
            if vacant and not self._reserve(link, S_IFLNK, text):
                words += ["--symlink", text, link]
        read_only = [word for path in rebuilt for word in ("--remount-ro", path)]
        return [*self._kernel_folders, *words, *read_only]


def _refuse_private(kind: Kind, path: str, private: set[str]) -> None:
    if closed := inside(path, private):
        raise SandboxError(f"{kind.value} {path}: no sandbox may see {closed}")
    if kind is Kind.WRITE and (held := below(path, private)):
        raise SandboxError(
            f"--write {path} holds {min(held)}, which cannot be kept hidden in a writable folder; "
            "name a folder further down, or use --read"
        )


def _root(path: str, view: str) -> Iterator[str]:
    if path != "/":
        yield from ("--bind", view, path)
        return
    for entry in entries(view):  # one by one, which leaves room for /dev and /proc
        if entry.is_symlink():
            yield from ("--symlink", os.readlink(entry), f"/{entry.name}")
        elif os.access(entry, os.R_OK):
            yield from ("--bind", entry.path, f"/{entry.name}")


def _rebuild(folder: str, left_out: list[str]) -> Iterator[str]:
    kept = [entry for entry in entries(folder) if entry.path not in left_out]
    if len(kept) > _MAX_REBUILT_ENTRIES:
        raise SandboxError(
            f"cannot hide {min(left_out)}: {folder} has over {_MAX_REBUILT_ENTRIES} other entries; "
            "move it, or show a folder that does not hold it"
        )
    for entry in kept:
        if entry.is_symlink():
            yield from ("--symlink", os.readlink(entry), entry.path)
        elif entry.is_dir() and (deeper := below(entry.path, left_out)):
            yield from ("--dir", entry.path, *_rebuild(entry.path, deeper))
        else:
            yield from ("--ro-bind-try", entry.path, entry.path)
