"""Finds what a command put above a root where that could not be forbidden, as in the home."""

import os
from collections.abc import Iterable, Iterator, Mapping

from policyfs.linux.paths import entries
from policyfs.sandbox.home import Home


class Strays:
    """`folders` maps paths in the sandbox to paths in the private home."""

    def __init__(self, home: Home, folders: Mapping[str, str], roots: Iterable[str]) -> None:
        self._home, self._folders = home, folders
        self._before = {path: home.listing(kept) for path, kept in folders.items()}
        tops = [entry for root in roots for entry in entries(root)] if folders else []
        self._dot_files = [entry.path for entry in tops if entry.name.startswith(".")]

    def notices(self) -> Iterator[str]:
        # Other new dot files are programs' settings, which belong here.
        moved = {os.path.basename(path) for path in self._dot_files if not os.path.lexists(path)}
        for path, kept in self._folders.items():
            changed = self._home.listing(kept).items() - self._before[path].items()
            names = sorted(name for name, _ in changed if name[0] != "." or name in moved)
            if names:
                more = f" and {len(names) - 3} more" if len(names) > 3 else ""
                yield (
                    f"what the command put in {path} ({', '.join(names[:3])}{more}) "
                    f"is in {self._home.path}/{kept}"
                )
