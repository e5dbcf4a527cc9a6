"""What HEAD has at a path. A program that reads a test's key must not wait for all of history."""

import re
from functools import lru_cache

from policyfs.git import direct
from policyfs.git.catalog import is_stash
from policyfs.git.history import recorded_blobs
from policyfs.git.object_store import Id, ObjectStore
from policyfs.git.process import GitFailed

_MAX_REMEMBERED = 1000


class Head:
    def __init__(self, store: ObjectStore, common: str) -> None:
        self._store = store
        self._common = common
        self._is_stash = lru_cache(_MAX_REMEMBERED)(self._read_is_stash)
        self._blob_at = lru_cache(_MAX_REMEMBERED)(self._read_blob_at)

    def commit(self, own: str) -> Id | None:
        """`own` is the work tree's git folder. None for a reftable, or before the first commit."""
        text = direct.read(f"{own}/HEAD").strip()
        if ref := re.fullmatch(rb"ref: (refs/heads/(?!.*\.\.).+)", text):
            text = direct.read(f"{self._common}/{ref[1].decode()}").strip()
            if not text:
                line = rb"(?m)^(\w+) %s$" % re.escape(ref[1])
                packed = re.search(line, direct.read(f"{self._common}/packed-refs"))
                text = packed[1] if packed else b""
        return text if re.fullmatch(rb"[0-9a-f]{40,64}", text) else None

    def has(self, commit: Id, path: bytes, data: bytes) -> bool:
        blob = None if self._is_stash(commit) else self._blob_at(commit, path)
        return blob in self._store.blob_ids(data) - recorded_blobs(self._common)

    def _read_is_stash(self, commit: Id) -> bool:
        return is_stash(self._store.run(["cat-file", "commit", commit.decode()]))

    def _read_blob_at(self, commit: Id, path: bytes) -> Id | None:
        """Hashed anew, since a repository may store anything under any id."""
        name = (commit + b":" + path).decode("utf-8", "surrogateescape")
        try:
            return self._store.blob_id(self._store.run(["cat-file", "blob", name]))
        except GitFailed:
            return None
