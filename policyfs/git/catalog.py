"""Which paths name which blobs, in all of a repository's commits. It knows no policy.

All stored commits count, not only those that refs lead to: `git fsck` finds a dropped stash too. So
refs, reflogs, grafts and shallow ends need no reading, and can hide nothing. Each commit is
compared with its first parent once, and the result is kept in SQLite, so an update costs time in
proportion to what is new.
"""

import contextlib
import os
import re
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from policyfs.git.direct import Uninspectable
from policyfs.git.object_store import Id, ObjectStore, as_lines, batches
from policyfs.git.process import TIME_LIMIT_SECONDS, GitFailed

MAX_PATHS = 2_000_000
_COMMITS_AT_ONCE, _OBJECTS_AT_ONCE = 5000, 200_000
_SCHEMA = (
    "objects (id BLOB PRIMARY KEY, state INT) WITHOUT ROWID",
    "packs (name TEXT PRIMARY KEY)",
    "paths (id INTEGER PRIMARY KEY, path BLOB UNIQUE)",
    "names (path INT, blob BLOB, committed INT, PRIMARY KEY (path, blob)) WITHOUT ROWID",
)
_INDEXES = ("by_state ON objects (state) WHERE state > 0", "by_blob ON names (blob)")
# A blob that nothing names; one that only a tree outside all commits names; a commit
# whose trees are not all there; such a commit that was made through a mount.
_SETTLED, _UNNAMED, _STRAY, _INCOMPLETE, _INCOMPLETE_MADE = range(5)
_CHANGES = re.compile(rb":\d+ (\d+) \w+ (\w+) \w\0([^\0]*)\0|(\w+ \w+)\n")
_BLOB_MODES = (b"10", b"12")  # how those of files and symlinks start
_is_top_of_stash = re.compile(rb"(?:WIP on|On) [^\n:]+: ").match
_is_part_of_stash = re.compile(rb"(?:index|untracked files) on [^\n:]+: ").match

Name = tuple[bytes, Id]  # a path, and the blob there
Progress = Callable[[int, int], None]
CatalogError = sqlite3.Error


def is_stash(commit: bytes) -> bool:
    """What a stash holds was never committed."""
    header, _, message = commit.partition(b"\n\n")
    is_merge = header.count(b"\nparent ") > 1
    return bool(_is_top_of_stash(message) if is_merge else _is_part_of_stash(message))


class Catalog:
    def __init__(self, store: ObjectStore, file: str | None) -> None:
        """Without a file it is kept in memory."""
        self._store = store
        self._file = file
        self._db = sqlite3.connect(
            file or ":memory:", TIME_LIMIT_SECONDS, isolation_level=None, check_same_thread=False
        )
        self._db.execute("PRAGMA cache_size = -65536")
        self._db.execute("PRAGMA temp_store = MEMORY")
        self._db.execute("PRAGMA synchronous = NORMAL")
        with self.changing():
            for table in _SCHEMA:
                self._db.execute(f"CREATE TABLE IF NOT EXISTS {table}")
            for index in _INDEXES:
                self._db.execute(f"CREATE INDEX IF NOT EXISTS {index}")
        self.is_fresh = not self._db.execute("SELECT 1 FROM objects LIMIT 1").fetchone()
        self.loose: set[Id] = set()  # of the last update, as far as git could read them
        self.packs: set[str] = set()
        self._paths_told = 0

    def discard(self) -> None:
        self._db.close()
        if self._file:
            with contextlib.suppress(OSError):
                os.unlink(self._file)

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            yield

    # Asking

    def new_paths(self) -> list[bytes]:
        """Since the last call."""
        query = "SELECT id, path FROM paths WHERE id > ? ORDER BY id"
        rows = self._db.execute(query, [self._paths_told]).fetchall()
        self._paths_told = rows[-1][0] if rows else self._paths_told
        if self._paths_told > MAX_PATHS:
            raise Uninspectable("its history names too many paths")
        return [path for _, path in rows]

    def blobs_at(self, path: bytes) -> dict[Id, bool]:
        """Each with whether a commit has it there, and not only an index or a stash."""
        query = "SELECT blob, committed FROM names JOIN paths ON names.path = id WHERE paths.path=?"
        return dict(self._db.execute(query, [path]))

    def paths_of(self, blob: Id) -> list[bytes]:
        query = "SELECT paths.path FROM names JOIN paths ON names.path = id WHERE blob = ?"
        return [path for (path,) in self._db.execute(query, [blob])]

    def named_blobs(self) -> set[Id]:
        return {blob for (blob,) in self._db.execute("SELECT blob FROM names")}

    def has(self, object_id: Id) -> bool:
        return bool(self._db.execute("SELECT 1 FROM objects WHERE id = ?", [object_id]).fetchone())

    def unnamed(self) -> set[Id]:
        return self._in_state(_UNNAMED, _STRAY)

    def awaits_trees(self) -> bool:
        """For a commit that was made through a mount."""
        return bool(self._in_state(_INCOMPLETE_MADE))

    def strays(self) -> set[Id]:
        return self._in_state(_STRAY)

    def _in_state(self, *states: int) -> set[Id]:
        rows = self._db.execute("SELECT id, state FROM objects WHERE state > 0")
        return {each for each, state in rows if state in states}

    # Learning

    def add_names(self, names: Collection[Name], committed: bool = False) -> None:
        self._add_paths({path for path, _ in names})
        self._db.executemany(
            f"INSERT INTO names SELECT id, ?2, {int(committed)} FROM paths WHERE path = ?1 "
            f"ON CONFLICT DO {'UPDATE SET committed = 1' if committed else 'NOTHING'}",
            sorted(names),
        )

    def _add_paths(self, paths: set[bytes]) -> None:
        self._db.executemany("INSERT OR IGNORE INTO paths (path) VALUES (?)", zip(sorted(paths)))

    def settle(self, made: Collection[Id]) -> None:
        """Blobs that now have a name, or that were made through the mount, are unnamed no more."""
        self._db.execute(
            f"UPDATE objects SET state = {_SETTLED} WHERE state > 0 AND state <= {_STRAY} "
            "AND EXISTS (SELECT 1 FROM names WHERE blob = objects.id)"
        )
        self._set_state([each for each in self.unnamed() if each in made], _SETTLED)

    def _set_state(self, ids: Iterable[Id], state: int) -> None:
        self._db.executemany(f"UPDATE objects SET state = {state} WHERE id = ?", zip(ids))

    def update(self, made: Collection[Id], unserved: Collection[Id], progress: Progress) -> set[Id]:
        """Returns the blobs of `unserved` that commits made through a mount have given a name."""
        loose, packs = self._store.take_stock()
        new = self._add_objects(loose, packs)
        self._set_state([each for each in new[b"commit"] if each in made], _INCOMPLETE_MADE)
        if not new[b"commit"] and not new[b"tree"] and not new[b"tag"]:
            return set()
        strays, taken = set(new[b"tree"]), set[Id]()
        ours = self._in_state(_INCOMPLETE_MADE)
        # Neighbours in time are neighbours in a pack, which spares git much unpacking.
        parents, stashes = self._read_commits(self._in_state(_INCOMPLETE) | ours)
        # A commit on top of a stash gives all of the stash's files their first real name.
        below_ours = self._read_commits({p for each in ours if (p := parents.get(each))})[1]
        parents |= {each: None for each in ours if parents.get(each) in below_ours}
        theirs = [each for each in parents if each not in ours]
        groups = (
            [each for each in theirs if each not in stashes],
            [each for each in theirs if each in stashes],
            [each for each in parents if each in ours],
        )
        done = 0
        for commits in groups:
            for batch in batches(commits, _COMMITS_AT_ONCE):
                progress(done, len(parents))
                names = self._names_in(batch, parents, strays)
                if commits is groups[2]:
                    self.settle(made)
                    taken |= self._newly_named(names, {*unserved, *self.unnamed()}) - set(made)
                self.add_names(names, committed=commits is not groups[1])
                done += len(batch)
        self.settle(made)
        self._find_strays(strays, made)
        return taken | self._follow_tags(new[b"tag"], made)

    def _add_objects(self, loose: set[Id], packs: set[str]) -> dict[bytes | None, list[Id]]:
        known_packs = {name for (name,) in self._db.execute("SELECT name FROM packs")}
        ids = list(loose - self.loose)
        for name in packs - known_packs:
            ids += self._store.ids_in(self._store.pack(name))
        if self._db.execute("SELECT 1 FROM objects LIMIT 1").fetchone():
            ids = [each for each in ids if not self.has(each)]
        new: dict[bytes | None, list[Id]] = defaultdict(list)
        for batch in batches(ids, _OBJECTS_AT_ONCE):
            for each, kind in zip(batch, self._store.check(batch, "objecttype"), strict=True):
                new[kind].append(each)
        unreadable = set(new.pop(None, ()))
        if unreadable - loose:
            raise Uninspectable("a pack is damaged")
        states = {b"blob": _UNNAMED, b"commit": _INCOMPLETE}
        for kind, found in new.items():
            state = states.get(kind or b"", _SETTLED)
            self._db.executemany(f"INSERT OR IGNORE INTO objects VALUES (?, {state})", zip(found))
        self._db.executemany("INSERT INTO packs VALUES (?)", zip(packs - known_packs))
        self.loose, self.packs = loose - unreadable, packs
        return new

    def _read_commits(self, commits: set[Id]) -> tuple[dict[Id, Id | None], set[Id]]:
        """Each one's first parent, newest first; and which of them belong to a stash."""
        rows, stashes = [], set()
        for commit, content in self._store.read(commits):
            header = content.partition(b"\n\n")[0]
            parent = re.match(rb"tree \w+\nparent (\w+)\n", header)
            time = re.search(rb"\ncommitter .*> (\d{1,18}) ", header)
            rows.append((-int(time[1]) if time else 0, commit, parent[1] if parent else None))
            if is_stash(content):
                stashes.add(commit)
        return {commit: parent for _, commit, parent in sorted(rows)}, stashes

    def _names_in(
        self, commits: Sequence[Id], parents: dict[Id, Id | None], strays: set[Id]
    ) -> set[Name]:
        """What these have and their parents lack. Takes the trees that it meets from `strays`."""
        asked = list({each for commit in commits for each in (commit, parents[commit]) if each})
        found = self._store.check([each + b"^{tree}" for each in asked], "objectname")
        trees, names = dict(zip(asked, found, strict=True)), set[Name]()
        empty = self._store.empty_tree

        def compare(pairs: list[tuple[Id, Id, Id]]) -> None:
            options = ["--stdin", "-r", "-t", "-z", "--raw", "--no-renames", "--diff-filter=d"]
            lines = as_lines(b"%s %s" % pair[1:] for pair in pairs)
            try:
                changes = _CHANGES.findall(self._store.run(["diff-tree", *options], lines))
            except GitFailed:  # a tree is missing, as in a fetch under way
                if len(pairs) > 1:
                    compare(pairs[: len(pairs) // 2])
                    compare(pairs[len(pairs) // 2 :])
                elif pairs[0][1] != empty:
                    compare([(pairs[0][0], empty, pairs[0][2])])
                return
            names.update((path, blob) for mode, blob, path, _ in changes if mode[:2] in _BLOB_MODES)
            strays.difference_update(change[1] for change in changes)
            strays.difference_update(pair[2] for pair in pairs)
            self._set_state((pair[0] for pair in pairs), _SETTLED)

        complete = ((commit, tree) for commit in commits if (tree := trees[commit]))
        if pairs := [(c, trees.get(parents[c] or b"") or empty, tree) for c, tree in complete]:
            compare(pairs)
        return names

    def _newly_named(self, names: set[Name], unserved: Collection[Id]) -> set[Id]:
        suspects = ((path, blob) for path, blob in names if blob in unserved)
        return {blob for path, blob in suspects if not self.blobs_at(path).get(blob)}

    def _follow_tags(self, tags: list[Id], made: Collection[Id]) -> set[Id]:
        """The owner's tag names its blob. Returns the unnamed blobs that others have tagged."""
        unnamed = self.unnamed()
        tagged = {
            tag: blob
            for tag, content in self._store.read(tags if unnamed else ())
            if (blob := content.partition(b"\n")[0].removeprefix(b"object ")) in unnamed
        }
        self._set_state((blob for tag, blob in tagged.items() if tag not in made), _SETTLED)
        return {blob for tag, blob in tagged.items() if tag in made}

    def _find_strays(self, trees: set[Id], made: Collection[Id]) -> None:
        """Such a tree may be any folder, so its paths free no blob. They may be hidden, though."""
        in_tree = re.compile(rb"(?s)\d+ ([^\0]+)\0(.{%d})" % self._store.id_bytes).findall
        unnamed, hosts = self._in_state(_UNNAMED), {}
        for tree, content in self._store.read([t for t in trees if unnamed or t not in made]):
            entries = [(name, each.hex().encode()) for name, each in in_tree(content)]
            self._set_state({each for _, each in entries} & unnamed, _STRAY)
            if tree not in made:
                hosts[tree] = entries
        self._add_paths(_paths_in(hosts))


def _paths_in(trees: dict[Id, list[Name]]) -> set[bytes]:
    """One that is in none of the others counts as the top, as `git write-tree` leaves it."""
    inner = {each for entries in trees.values() for _, each in entries}
    folders = [(b"", top) for top in trees.keys() - inner]
    seen, paths = set(folders), set[bytes]()
    for folder, tree in folders:
        for name, each in trees[tree]:
            if each not in trees:
                paths.add(folder + name)
            elif (below := (folder + name + b"/", each)) not in seen:
                seen.add(below)
                folders.append(below)
        if len(seen) + len(paths) > MAX_PATHS:
            raise Uninspectable("its trees name too many paths")
    return paths
