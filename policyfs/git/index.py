"""A work tree's index. The view gets a copy in which restricted paths are marked skip-worktree."""

import os
from collections.abc import Callable, Collection, Hashable, Iterable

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
        self._added: set[Entry] = set()
        self._answers: dict[Hashable, set[Entry]] = {}
        self._earlier_answers: dict[Hashable, set[Entry]] = {}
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

    def at(self, paths: Collection[bytes], entries: set[Entry] | None = None) -> set[Entry]:
        """Among the present entries, or among others that differ little from them."""
        start = self._path_at
        if not paths:
            return set()
        found = self._select(("at", frozenset(paths)), lambda entry: entry[start:] in paths)
        if entries is None:
            return found
        return (found & entries) | {e for e in entries - self.entries if e[start:] in paths}

    def naming(self, blobs: Collection[Id]) -> set[Entry]:
        if not blobs:
            return set()
        return self._select(("naming", frozenset(blobs)), lambda entry: self.blob(entry) in blobs)

    def symlinks(self) -> set[bytes]:
        return set(map(self.path, self._select("links", lambda entry: entry[2:8] == _SYMLINK)))

    def skipped_by_owner(self) -> set[bytes]:
        return set(map(self.path, self._select("skipped", lambda entry: entry[:1] == _SKIPPED)))

    def _select(self, question: Hashable, test: Callable[[Entry], bool]) -> set[Entry]:
        """If the index before this one was asked the same, only the new entries are tested."""
        if question not in self._answers:
            before = self._earlier_answers.get(question)
            found = set(filter(test, self.entries if before is None else self._added))
            self._answers[question] = found | (self.entries & before if before else set())
        return self._answers[question]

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
        if content != self._content:
            is_known = content == self._handed_in[0]
            entries = (
                self._handed_in[1] if is_known else list_entries(self._store, self._folder, content)
            )
            self._added, self.entries = entries - self.entries, entries
            self._earlier_answers, self._answers = self._answers, {}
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
