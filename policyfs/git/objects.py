"""Every path that a repository's commits and trees name.

All stored objects count, not only those that refs lead to: `git fsck` finds a dropped stash or an
amended commit too. So refs, reflogs, grafts and shallow ends need no reading, and can hide nothing.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

from policyfs.git.files import Files, Uninspectable, recall, remember
from policyfs.git.process import Git

ID_BYTES = {"sha1": 20, "sha256": 32}
MAX_PATHS = 2_000_000
_MAX_PATH_BYTES = 32_768
_MAX_OBJECT_BYTES = 64 << 20
_MAX_STORES = 32
_IDS_AT_ONCE = 60  # they fit the smallest pipe, so neither side can block the other

Trees = set[tuple[bytes, bytes]]  # the folder's path with its trailing /, and the tree's id


class _Stock(NamedTuple):
    packs: set[str]
    loose: set[str]


class _Progress(NamedTuple):
    done: set[bytes]  # commits, and the trees that they lead to
    paths: set[bytes]  # named by those
    missing: Trees  # of a partial clone, or of a fetch under way
    strays: set[bytes]  # trees that no commit leads to, yet


def stores(files: Files, objects: str) -> list[str]:
    """The object folder and those that it borrows from."""
    found = [files.real(objects)]
    for store in found:
        for line in files.pointer(store, "info/alternates").splitlines():
            if line.startswith('"') or len(found) > _MAX_STORES:
                raise Uninspectable("its alternates are quoted or too many")
            if line and line[0] != "#" and (other := files.real(store, line)) not in found:
                found.append(other)
    return found


def stored_paths(git: Git, files: Files, objects: str, hash_name: str) -> set[bytes]:
    folders = stores(files, objects)
    stock = _take_stock(files, folders)
    if not any(stock):
        return set()
    key = os.fsencode(f"{hash_name} {folders[0]}")
    known, paths = recall(b"paths " + key) or (None, set())
    if known != tuple(stock):
        known, *progress = recall(b"progress " + key) or (None, set(), set(), set(), set())
        packs, loose = known or (None, set())
        only_added = packs == stock.packs and loose <= stock.loose
        scan = _Scan(git, folders[0], hash_name, _Progress(*progress))
        paths = scan.update(stock.loose - loose if only_added else None)
        remember(b"progress " + key, (tuple(stock), *scan.progress))
        remember(b"paths " + key, (tuple(stock), paths))
    return set(paths)


def _take_stock(files: Files, folders: list[str]) -> _Stock:
    """Objects never change, so their files' names say whether anything has."""
    stock = _Stock(set(), set())
    for part in (entry for store in folders for entry in files.entries(store)):
        if part.name != "pack" and len(part.name) != 2:
            continue
        for entry in files.entries(part.path):
            if not entry.is_file(follow_symlinks=False):
                if entry.is_dir(follow_symlinks=False):
                    continue
                raise Uninspectable(f"{entry.path} is not a regular file")
            if entry.name.endswith((".pack", ".idx")):
                stock.packs.add(entry.path)
            elif part.name != "pack" and not entry.name.startswith("tmp"):
                stock.loose.add(part.name + entry.name)
    return stock


class _Scan:
    def __init__(self, git: Git, objects: str, hash_name: str, progress: _Progress) -> None:
        self.progress = progress
        self._git = git
        self._objects = objects
        self._hash_name = hash_name
        self._entries = re.compile(rb"(?s)[^\0]+\0.{%d}" % ID_BYTES[hash_name]).findall

    def update(self, added: set[str] | None) -> set[bytes]:
        """`added` holds the new objects' ids, if nothing else has happened to the store."""
        commits, trees = self._list(added)
        if added is not None:
            trees |= self.progress.strays
        elif not self.progress.done <= commits | trees:  # pruned, perhaps to be rid of a secret
            self.progress = _Progress(set(), set(), set(), set())
        done, paths, missing, _ = self.progress
        stray_paths = set[bytes]()
        with self._git.running(["cat-file", "--batch"], None, self._objects, self._hash_name) as io:
            for commit, content in _read(io, commits - done):
                if content:
                    missing.add((b"", content[5 : 5 + len(commit)]))
                    done.add(commit)
            missing = self._walk(io, missing, paths, done)
            strays = trees - done
            inner = {tree for _, text in _read(io, strays) for _, tree in self._split(text) if tree}
            self._walk(io, {(b"", tree) for tree in strays - inner}, stray_paths, set())
            self.progress = _Progress(done, paths, missing, strays)
        return paths | stray_paths

    def _list(self, ids: set[str] | None) -> tuple[set[bytes], set[bytes]]:
        arguments = ["cat-file", "--buffer", "--batch-check=%(objecttype) %(objectname)"]
        arguments += ["--batch-all-objects", "--unordered"] if ids is None else []
        given = os.fsencode("".join(f"{each}\n" for each in ids or () if each.isalnum()))
        by_kind: dict[bytes, set[bytes]] = {b"commit": set(), b"tree": set()}
        with self._git.running(arguments, given, self._objects, self._hash_name) as (_, output):
            for line in output:
                kind, _, name = line.rstrip().partition(b" ")
                if kind in by_kind:
                    by_kind[kind].add(name)
        return by_kind[b"commit"], by_kind[b"tree"]

    def _walk(
        self, io: tuple[IO[bytes], IO[bytes]], trees: Trees, paths: set[bytes], done: set[bytes]
    ) -> Trees:
        """Adds to `paths` and `done`, one depth at a time. Returns the trees that are not there."""
        missing: Trees = set()
        while trees:
            folders, seen = defaultdict(list), defaultdict[bytes, set[bytes]](set)
            for folder, tree in trees:
                folders[tree].append(folder)
            trees = set()
            for tree, content in _read(io, folders):
                if content is None:
                    missing.update((folder, tree) for folder in folders[tree])
                    continue
                done.add(tree)
                entries = set(self._entries(content))
                for folder in folders[tree]:
                    new = entries - seen[folder]
                    seen[folder] |= new
                    for name, subtree in self._split(b"".join(new)):
                        if subtree:
                            trees.add((folder + name + b"/", subtree))
                        else:
                            paths.add(folder + name)
                    if max(len(paths), len(trees)) > MAX_PATHS or len(folder) > _MAX_PATH_BYTES:
                        raise Uninspectable("its history names too many or too long paths")
        return missing

    def _split(self, content: bytes | None) -> Iterator[tuple[bytes, bytes | None]]:
        """Each name in a tree, with its id if it is a folder."""
        for entry in self._entries(content or b""):
            label, _, raw_id = entry.partition(b"\0")
            mode, _, name = label.partition(b" ")
            yield name, raw_id.hex().encode() if mode.lstrip(b"0") == b"40000" else None


def _read(
    io: tuple[IO[bytes], IO[bytes]], ids: Iterable[bytes]
) -> Iterator[tuple[bytes, bytes | None]]:
    requests, answers = io
    wanted = list(ids)
    for at in range(0, len(wanted), _IDS_AT_ONCE):
        batch = wanted[at : at + _IDS_AT_ONCE]
        if not b"".join(batch).isalnum():
            raise Uninspectable("a commit is damaged")
        requests.write(b"\n".join(batch) + b"\n")
        requests.flush()
        for each in batch:
            header = answers.readline().split()
            if not header:
                raise EOFError
            size = int(header[2]) if len(header) == 3 else None
            if size and size > _MAX_OBJECT_BYTES:
                raise Uninspectable(f"a commit or tree is over {_MAX_OBJECT_BYTES >> 20} MiB")
            yield each, None if size is None else answers.read(size + 1)[:-1]
