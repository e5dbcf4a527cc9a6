"""The sandbox's file tree, as arguments for bubblewrap.

Nothing is hidden by mounting over it. Such a cover falls off when the owner saves the file anew,
and needs a placeholder where the file does not exist yet. Instead, a read-only folder that holds
something hidden is rebuilt from its other entries, and a writable one is refused.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from stat import S_IFDIR, S_IFLNK, S_IFREG

from policyfs.client import PrivateMount
from policyfs.linux.mount_table import POLICYFS, MountTable
from policyfs.linux.paths import below, entries, follow, inside
from policyfs.sandbox import SandboxError, system
from policyfs.sandbox.home import Home
from policyfs.sandbox.scratch import Data, Scratch
from policyfs.sandbox.toolchains import Toolchains
from policyfs.sandbox.tree import OWN, Kind, Tree

_MAX_REBUILT_ENTRIES = 1000  # bubblewrap takes 9,000 arguments, and slows with each mount
_MAX_COPIES = 400  # each takes a descriptor


class Layout:
    """All that can be worked out while the daemon is still starting."""

    def __init__(
        self,
        roots: Sequence[str],
        read: Sequence[str],
        write: Sequence[str],
        environment: Mapping[str, str],
        home: Home,
    ) -> None:
        self._table = MountTable()
        self._tree = tree = Tree()
        self._roots = [os.path.realpath(root) for root in roots]
        self._root_spellings = self._spellings(self._roots)
        self.writable = [*self._root_spellings, *map(os.path.realpath, write)]
        self._kernel_folders = system.kernel_folders()

        toolchains = Toolchains(environment, self.writable)
        self._secrets = {*system.privileged_files(), *toolchains.credentials}
        for route in map(follow, [*system.needed(environment), *toolchains.paths]):
            if os.path.exists(route.end) and not route.link_in(self.writable):
                tree.add(route, Kind.SYSTEM)
        self.scratch = Scratch(tree, environment, home)
        for kind, paths in ((Kind.WRITE, write), (Kind.READ, read)):
            for path in paths:
                self._add_unfiltered(kind, path)
        for spelling in (*roots, environment.get("PWD", "/")):
            if inside((route := follow(spelling)).end, self._roots):
                tree.links |= route.links
        tree.kinds |= dict.fromkeys(self._roots, Kind.ROOT)
        tree.drop_covered()
        self.scratch.close_ways()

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
        self._tree.add(route, kind)

    def working_folder(self) -> str:
        here = os.getcwd()
        shown = self._tree.kind_at(here) in (Kind.ROOT, Kind.READ, Kind.WRITE)
        return here if shown else self._roots[0]

    def arguments(self, mount: PrivateMount, data: Data) -> list[str]:
        tree, scratch = self._tree, self.scratch
        trashes = [f"{path}/.Trash{end}" for path in tree.kinds for end in ("", f"-{os.getuid()}")]
        # Other policies' views, and the host's processes, may show any host file.
        windows = {each.mountpoint for each in self._table.of_kind("proc", POLICYFS)}
        private = self._spellings(mount.private_paths) | windows
        private |= {*filter(os.path.lexists, trashes)}
        hidden = {*private, *self._root_spellings, *self._secrets}
        words: list[str] = []
        rebuilt = ["/"]
        for path, kind in tree.kinds.items():
            if kind in (Kind.READ, Kind.WRITE):
                _refuse_private(kind, path, private)
            elif kind is Kind.SYSTEM and inside(path, hidden):
                continue
            scratch.reserve(path, S_IFDIR if kind in OWN or os.path.isdir(path) else S_IFREG)
            if kind is Kind.ROOT:
                words += _root(path, f"{mount.mountpoint}/{mount.relative(path)}")
            elif kind is Kind.FRESH:
                words += ["--perms", "1777" if path.endswith("/tmp") else "0700", "--tmpfs", path]
            elif kind is Kind.KEPT:
                words += ["--bind", scratch.source(path), path]
            elif kind is Kind.WAY:
                words += ["--tmpfs", path]
                rebuilt.append(path)
            elif kind is Kind.WRITE:
                words += ["--bind", path, path]
            elif left_out := below(path, [*hidden, *tree.paths(*OWN)]):
                words += ["--tmpfs", path, *_rebuild(path, left_out, data)]
                rebuilt.append(path)
            else:
                words += ["--ro-bind", path, path]
        scratch.make_inner_folders()
        for link, text in tree.links.items():
            vacant = tree.kind_at(link) in (None, *OWN) and not inside(link, ["/dev", *hidden])
            if vacant and not scratch.reserve(link, S_IFLNK, text):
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


def _rebuild(folder: str, left_out: list[str], data: Data) -> Iterator[str]:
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
            yield from ("--dir", entry.path, *_rebuild(entry.path, deeper, data))
        elif len(kept) <= _MAX_COPIES and (copy := system.small_setting(entry)):
            yield from ("--perms", f"{copy.mode:04o}", "--file", data(copy.content), entry.path)
        else:
            yield from ("--ro-bind-try", entry.path, entry.path)
