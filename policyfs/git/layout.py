"""Where the parts of one repository lie (gitrepository-layout(5))."""

import hashlib
import os
import re
from collections.abc import Iterator
from functools import cached_property

from policyfs.git.config import Config, has_url_with_secret, read_config
from policyfs.git.files import Files, Uninspectable
from policyfs.git.index import index_entries
from policyfs.git.objects import ID_BYTES, stored_paths
from policyfs.git.process import Git

_TRANSFER_IN_REFLOG = rb"\t(?:pull|fetch|clone|push)\b[^\n]*://[^\n]*"
_HOLDS_NO_URL = ("index", "sharedindex.", "packed-refs", "config.lock")
_MAX_VERSIONS = 16  # of one path in all indexes, or they could be guesses at its content


def git_folders(files: Files, dot_git: str) -> tuple[str, str]:
    """The work tree's own git folder, and the one that it shares with linked work trees."""
    own = files.real(dot_git)
    if os.path.isfile(own) and (text := files.pointer(own)).startswith("gitdir: "):
        own = files.real(os.path.dirname(dot_git), text.removeprefix("gitdir: "))
    return own, files.real(own, files.pointer(own, "commondir"))


def is_git_folder(path: str) -> bool:
    return os.path.lexists(f"{path}/HEAD")


class Layout:
    """As it is now. The host may change it, so each inspection makes its own."""

    def __init__(self, git: Git, files: Files, common: str) -> None:
        self._git = git
        self._files = files
        self.common = common
        linked = files.entries(common, "worktrees")
        self.linked = [files.real(entry.path) for entry in linked]
        self.folders = [common, *self.linked]

    @cached_property
    def config(self) -> Config:
        return self.config_with(self.linked)

    def config_with(self, linked: list[str]) -> Config:
        folders = [self.common, *linked]
        paths = [f"{self.common}/config", *(f"{each}/config.worktree" for each in folders)]
        return read_config(self._git, self._files, paths)

    def worktrees(self) -> set[str]:
        """Those that the git folder knows of."""
        files, common = self._files, self.common
        found = {files.real(common, path) for path in self.config.values("core.worktree")}
        if os.path.basename(common) == ".git":
            found.add(os.path.dirname(common))
        for folder in self.linked:
            if dot_git := files.pointer(folder, "gitdir"):
                found.add(files.real(folder, os.path.dirname(dot_git)))
        return found

    def submodules(self) -> Iterator[tuple[str, str]]:
        """Each one's name, which may hold slashes, and its git folder."""
        for folder in self.folders:
            pending = [("", entry) for entry in self._files.entries(folder, "modules")]
            for above, entry in pending:
                path = self._files.real(entry.path)
                if is_git_folder(path):
                    yield above + entry.name, path
                elif entry.is_dir(follow_symlinks=False):
                    pending += [(f"{above}{entry.name}/", e) for e in self._files.entries(path)]

    @cached_property
    def _indexed(self) -> list[tuple[bytes, bytes]]:
        entries, id_bytes = [], ID_BYTES[self._hash_name()]
        for entry in (each for folder in self.folders for each in self._files.entries(folder)):
            if entry.name == "index" or entry.name.startswith("sharedindex."):
                entries += index_entries(self._files.read(entry.path), id_bytes)
        return entries

    def indexed_paths(self) -> set[bytes]:
        return {path for path, _ in self._indexed if path}

    def is_staged(self, worktree: str, path: str) -> bool:
        """With its present content. Any program can put a mere name into an index."""
        name = os.fsencode(os.path.relpath(path, worktree))
        ids = {blob for each, blob in self._indexed if each == name}
        if not 0 < len(ids) <= _MAX_VERSIONS or os.path.isdir(path):
            return False
        content = os.fsencode(os.readlink(path)) if os.path.islink(path) else self._files.read(path)
        return any(
            hashlib.new(self._hash_name(), b"blob %d\0%s" % (len(text), text)).digest() in ids
            for text in (content, content.replace(b"\r\n", b"\n"))
        )

    def object_folders(self) -> set[str]:
        """Where new objects really land."""
        files = self._files
        links = (
            entry.path for entry in files.entries(self.common, "objects") if entry.is_symlink()
        )
        return {files.real(self.common, "objects"), *map(files.real, links)}

    def stored_paths(self) -> set[bytes]:
        return stored_paths(self._git, self._files, f"{self.common}/objects", self._hash_name())

    def _hash_name(self) -> str:
        name = ["sha1", *self.config.values("extensions.objectformat")][-1]
        if name not in ID_BYTES:
            raise Uninspectable("its object format is unknown")
        return name

    def leftover_credential(self) -> str | None:
        """A file other than the config that has kept a URL, as a reflog does after a pull."""
        files = self._files
        for folder in self.folders:
            beside = [
                entry.path
                for entry in files.entries(folder)
                if entry.is_file(follow_symlinks=False)
                and not entry.name.startswith(_HOLDS_NO_URL)
                and not entry.name.endswith("MSG")
            ]
            for path in (
                *beside,
                *files.below(folder, "remotes"),
                *files.below(folder, "branches"),
            ):
                if has_url_with_secret(files.read(path)):
                    return path
            for path in files.below(folder, "logs"):
                log = files.read(path)
                transfers = re.findall(_TRANSFER_IN_REFLOG, log) if b"://" in log else ()
                if any(map(has_url_with_secret, transfers)):
                    return path
        return None
