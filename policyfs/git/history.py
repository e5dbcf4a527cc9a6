"""Decides which of a repository's blobs are withheld."""

import os
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from policyfs.git import direct
from policyfs.git.catalog import Catalog, CatalogError, Name
from policyfs.git.direct import Uninspectable
from policyfs.git.index import Entry, Index
from policyfs.git.object_store import Id, ObjectStore, as_lines
from policyfs.git.storage import trim_cache
from policyfs.git.verdicts import Verdicts
from policyfs.policy.levels import REDACTED, Level
from policyfs.policy.secrets import content

RECORD, _RECORD_VERSION = "policyfs-withheld", b"version 1"
_QUIET_SECONDS, _PROGRESS_SECONDS = 1, 4


def recorded_blobs(common: str) -> set[Id]:
    return set(direct.read(f"{common}/{RECORD}").split())


class Judges(NamedTuple):
    """The work trees whose rules decide what is withheld, and all that need verdicts."""

    deciding: Sequence[Verdicts]
    all: Sequence[Verdicts]


class History:
    def __init__(self, store: ObjectStore, tell: Callable[[str], None]) -> None:
        self.store = store
        self.cache = store.git.storage.cache_for(f"{store.hash_name} {store.path}")
        self.made: set[Id] = set()  # through this mount, so their content is no secret to it
        self.withheld: set[Id] = set()
        self.unnamed: set[Id] = set()
        self.paths: set[bytes] = set()
        self.awaits_trees = False
        self._tell = tell
        self._folder = os.path.dirname(store.path)
        self._taken: set[Id] = set()
        self._verified: set[Id] = set()
        self._freed: set[Id] = {store.blob_id(b"")}
        self._is_secret: dict[tuple[bytes, Id, bool], bool] = {}
        self._entries_seen: dict[Index, set[Entry]] = {}
        self._tell_at = 0.0
        try:
            self.catalog = Catalog(store, self.cache and f"{self.cache}/catalog.sqlite")
        except CatalogError:
            direct.remove(f"{self.cache}/catalog.sqlite")
            self.catalog = Catalog(store, None)

    @property
    def unserved(self) -> set[Id]:
        return self.withheld | self.unnamed

    def start_over(self) -> None:
        """Without the cache, which may be damaged, be full, or name what has been pruned since."""
        self.catalog.discard()
        self.catalog, self.paths, self._entries_seen = Catalog(self.store, None), set(), {}

    def update(self, indexes: Sequence[Index] = (), judges: Sequence[Verdicts] = ()) -> None:
        try:
            self._update(indexes, judges)
        except CatalogError:
            self.start_over()
            self._update(indexes, judges)

    def _update(self, indexes: Sequence[Index], judges: Sequence[Verdicts]) -> None:
        catalog, packs = self.catalog, self.catalog.packs
        self._tell_at = time.monotonic() + _QUIET_SECONDS
        with catalog.changing():
            self.keep_withheld(catalog.update(self.made, self.unserved, self._progress))
            # After the objects: git stores a file's content before it writes the name.
            for index in indexes:
                index.read()
            self.paths.update(catalog.new_paths())
            for index in indexes:
                if (seen := self._entries_seen.get(index, set())) is not index.entries:
                    self.paths.update(map(index.path, index.entries - seen))
            for verdicts in judges:
                verdicts.judge(self.paths)
            questionable = {path for each in judges for path in each.closed | each.by_content}
            catalog.settle(self.made)
            unnamed = catalog.unnamed()
            for index in indexes:
                catalog.add_names(index.names([*index.at(questionable), *index.naming(unnamed)]))
            catalog.settle(self.made)
        self._entries_seen = {index: index.entries for index in indexes}
        self.awaits_trees = catalog.awaits_trees()
        self._taken.update(recorded_blobs(self._folder))
        if catalog.packs != packs:
            trim_cache()

    def _progress(self, done: int, total: int) -> None:
        if time.monotonic() >= self._tell_at:
            self._tell(f"reading the history of {self._folder}: {done:,} of {total:,} commits")
            self._tell_at = time.monotonic() + _PROGRESS_SECONDS

    def keep_withheld(self, blobs: Collection[Id]) -> None:
        """For blobs that a user of the mount names without having shown their content.

        That name must not free them later, when the cache or the trees that denied them are gone.
        """
        if new := set(blobs) - self._taken:
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK
            with open(direct.open_path(f"{self._folder}/{RECORD}", flags, 0o600), "wb") as file:
                is_new = not os.fstat(file.fileno()).st_size
                file.write(as_lines([_RECORD_VERSION if is_new else b"", *new]))
            self._taken |= new

    def note_staged(self, names: Iterable[Name]) -> None:
        unserved = self.unserved
        suspects = ((path, blob) for path, blob in names if blob in unserved)
        self.keep_withheld([b for path, b in suspects if b not in self.catalog.blobs_at(path)])

    def never_committed(self, names: Iterable[Name]) -> set[Name]:
        """Of those whose blobs came through this mount."""
        made = ((path, blob) for path, blob in names if blob in self.made)
        return {(path, blob) for path, blob in made if blob not in self.catalog.blobs_at(path)}

    def is_committed(self, path: bytes, data: bytes) -> bool:
        blobs = self.catalog.blobs_at(path)
        ids = self.store.blob_ids(data)
        committed = {each for each in ids if blobs.get(each) and each not in self._taken}
        # An id alone is no proof: whoever has seen it in an index can build a repository round it.
        for blob, stored in self.store.read(committed - self._verified):
            self._verify(blob, stored)
        return not committed.isdisjoint(self._verified)

    def _verify(self, blob: Id, stored: bytes) -> None:
        if self.store.blob_id(stored) == blob:
            self._verified.add(blob)

    def denied_names(self, judges: Sequence[Verdicts]) -> set[Name]:
        closed = {path for each in judges for path in each.closed}
        denied = {(path, blob) for path in closed for blob in self.catalog.blobs_at(path)}
        asked = [
            (path, blob, bool(committed) and blob not in self._taken)
            for path in {path for each in judges for path in each.by_content} - closed
            for blob, committed in self.catalog.blobs_at(path).items()
        ]
        self._judge_content([each for each in asked if each not in self._is_secret])
        return denied | {each[:2] for each in asked if self._is_secret.get(each, True)}

    def _judge_content(self, asked: list[tuple[bytes, Id, bool]]) -> None:
        by_blob: dict[Id, list[tuple[bytes, Id, bool]]] = {}
        for each in asked:
            if self.catalog.has(each[1]):  # a partial clone may get it later
                by_blob.setdefault(each[1], []).append(each)
                self._is_secret[each] = True
        for blob, data in self.store.read_small(by_blob, content.MAX_BYTES):
            self._verify(blob, data)
            for path, _, committed in by_blob[blob]:
                finding = content.judge(os.fsdecode(path), data, committed.__bool__)
                self._is_secret[path, blob, committed] = not finding.is_ordinary

    def withhold(
        self, judges: Judges, indexes: Sequence[Index], level_now: Callable[[str], Level]
    ) -> set[Name]:
        """Sets `withheld` and `unnamed`, and returns every name of a withheld blob."""
        blobs = {blob for _, blob in self.denied_names(judges.deciding)} | self._taken
        blobs = {blob for blob in blobs - self._freed - self.made if self.catalog.has(blob)}
        names = {(path, blob) for blob in blobs for path in self.catalog.paths_of(blob)}
        names.update(name for index in indexes for name in index.names(index.naming(blobs)))
        for path in {path for path, _ in names}:
            for verdicts in judges.all:
                if path not in verdicts.closed:
                    self._freed.update(self._readable_blobs(verdicts.real(path), level_now))
        self.withheld = blobs - self._freed
        self.unnamed = self.catalog.unnamed() - self.made
        return {name for name in names if name[1] in self.withheld}

    def _readable_blobs(self, path: str, level_now: Callable[[str], Level]) -> list[Id]:
        """What anyone can read in the work tree is no secret."""
        try:
            stamp = direct.stamp(path) if os.path.normpath(path) == path else None
            if stamp is None or level_now(path) >= REDACTED:
                return []
            data, found = direct.read_with_stat(path, 64 << 20)
        except (OSError, Uninspectable):
            return []
        return [self.store.blob_id(data)] if direct.stamp_of(found) == stamp else []
