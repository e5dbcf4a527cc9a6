"""A work tree's index. The view gets a copy in which restricted paths are marked skip-worktree."""

import os
from collections.abc import Collection, Iterable

from policyfs.git import direct
from policyfs.git.catalog import Name
from policyfs.git.direct import Stamp
from policyfs.git.object_store import Id, ObjectStore

Entry = bytes  # as `git ls-files -t -s` prints it: "H 100644 <id> 0\t<path>"
_ID_AT = len("H 100644 ")
_SKIPPED, _SYMLINK, _SUBMODULE = b"S", b"120000", b"160000"


def list_entries(store: ObjectStore, folder: str, content: bytes) -> set[Entry]:
    """`folder` is the git folder, which holds the other half of a split index."""
    return set(_run(store, folder, content, ["ls-files", "-t", "-s", "-z"])[0].split(b"\0")) - {b""}


def _run(
    store: ObjectStore,
    folder: str,
    content: bytes,
    arguments: list[str],
    given: bytes = b"",
    worktree: str | None = None,
) -> tuple[bytes, bytes]:
    """Git's output, and the index afterwards."""
    if not content and not worktree:
        return b"", b""
    ours = store.git.folder(store.hash_name)
    for name in _shared_indexes(folder):
        if not os.path.exists(f"{ours}/{name}"):
            direct.write(f"{ours}/{name}", direct.read(f"{folder}/{name}"))
    with store.git.storage.temporary_folder() as place:
        copy = f"{place}/index"
        if content:
            direct.write(copy, content)
        output = store.git.run(arguments, given, store.path, store.hash_name, copy, None, worktree)
        return output, direct.read(copy) if arguments[0] == "update-index" else content


def _shared_indexes(folder: str) -> list[str]:
    return [name for name in direct.names(folder) if name.startswith("sharedindex.")]


class Index:
    def __init__(self, store: ObjectStore, folder: str, private: str) -> None:
        self._store = store
        self._folder = folder
        self._real, self._private = f"{folder}/index", f"{private}/index"
        self._id_end = _ID_AT + 2 * store.id_bytes
        self._path_at = self._id_end + len(" 0\t")
        self.entries: set[Entry] = set()
        self.marked: set[bytes] = set()  # by us
        self._content, self._mtime = b"", 0
        self._stamp: Stamp = None
        self._served: tuple[Stamp, set[bytes]] = (None, set())
        self._handed_in: tuple[bytes, set[Entry]] = (b"", set())

    def path(self, entry: Entry) -> bytes:
        return entry[self._path_at :]

    def blob(self, entry: Entry) -> Id:
        return entry[_ID_AT : self._id_end]

    def names(self, entries: Iterable[Entry]) -> set[Name]:
        return {(self.path(e), self.blob(e)) for e in entries if e[2:8] != _SUBMODULE}

    def at(self, paths: Collection[bytes], entries: set[Entry] | None = None) -> list[Entry]:
        start, entries = self._path_at, self.entries if entries is None else entries
        return [entry for entry in entries if entry[start:] in paths] if paths else []

    def naming(self, blobs: Collection[Id]) -> list[Entry]:
        end = self._id_end
        return [entry for entry in self.entries if entry[_ID_AT:end] in blobs] if blobs else []

    def symlinks(self) -> set[bytes]:
        return {self.path(entry) for entry in self.entries if entry.startswith(_SYMLINK, 2)}

    def skipped_by_owner(self) -> set[bytes]:
        return {self.path(entry) for entry in self.entries if entry.startswith(_SKIPPED)}

    def holds(self, blob: Id | None, path: str) -> bool:
        """Whether the file has this content. No blob stands for no file."""
        try:
            content, found = direct.read_with_stat(path)
        except direct.FAILURES:
            return False
        return blob == (self._store.blob_id(content) if found else None)

    def has_changed(self) -> bool:
        return direct.stamp(self._real) != self._served[0]

    def read(self) -> None:
        if direct.stamp(self._real) == self._stamp:
            return
        content, found = direct.read_with_stat(self._real)
        if content == self._handed_in[0]:
            self.entries = self._handed_in[1]
        elif content != self._content:
            self.entries = list_entries(self._store, self._folder, content)
        self._content, self._stamp = content, direct.stamp_of(found)
        self._mtime = found.st_mtime_ns if found else 0

    def untracked(self, worktree: str, ignored: Iterable[bytes]) -> list[bytes]:
        arguments = ["ls-files", "-z", "--others", "--exclude-standard"]
        arguments += (f"--exclude={os.fsdecode(each)}" for each in ignored)
        listing = _run(self._store, self._folder, self._content, arguments, worktree=worktree)[0]
        return [path.rstrip(b"/") for path in listing.split(b"\0") if path]

    def without(self, content: bytes, paths: Collection[bytes]) -> bytes:
        return self._rewritten(content, "--force-remove", paths) if paths else content

    def serve(self, excluded: Collection[bytes]) -> None:
        marked = {self.path(entry) for entry in self.at(excluded) if entry.startswith(b"H")}
        if self._served == (self._stamp, marked):
            return
        if self._stamp is None:
            direct.remove(self._private)
        else:
            content = self._content
            # Git drops the untracked cache, which lists hidden names, and joins a split index.
            if marked or b"UNTR" in content or _shared_indexes(self._folder):
                content = self._rewritten(content, "--skip-worktree", marked)
            # Git trusts no entry that is as new as the index, so the copy must not look newer.
            direct.write(self._private, content, mtime_ns=self._mtime)
        self._served, self.marked = (self._stamp, marked), marked

    def without_marks(
        self, content: bytes, excluded: Collection[bytes]
    ) -> tuple[bytes, set[Entry]]:
        """An index that was written through the mount, as the owner is to get it."""
        entries = list_entries(self._store, self._folder, content)
        ours = {*excluded, *self.marked} - self.skipped_by_owner()
        if marked := {entry for entry in self.at(ours, entries) if entry.startswith(_SKIPPED)}:
            content = self._rewritten(content, "--no-skip-worktree", map(self.path, marked))
            entries = (entries - marked) | {b"H" + entry[1:] for entry in marked}
        self._handed_in = (content, entries)
        return content, entries

    def _rewritten(self, content: bytes, option: str, paths: Iterable[bytes]) -> bytes:
        arguments = ["update-index", "--force-write-index", option, "-z", "--stdin"]
        given = b"".join(path + b"\0" for path in paths)
        return _run(self._store, self._folder, content, arguments, given)[1]
