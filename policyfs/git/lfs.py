"""Git LFS objects. One is served if a served pointer names it, and no withheld pointer does."""

import errno
import hashlib
import os
import re

from policyfs.git import direct
from policyfs.git.history import History
from policyfs.git.object_store import Id

_MAX_POINTER_BYTES = 1024
_POINTER = re.compile(rb"version https://\S+\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\n")


class LargeFiles:
    def __init__(self, real: str, private: str) -> None:
        self._real, self._private = real, private
        self._pointers: dict[Id, str | None] = {}
        self.served: set[str] = set()

    def names(self, folder: str) -> list[str]:
        names = direct.names(f"{self._real}/{folder}")
        return [name for name in names if f"{folder}/{name}" in self.served]

    def serve(self, history: History) -> None:
        if not direct.stat(f"{self._real}/lfs/objects"):
            return
        new = history.catalog.named_blobs() - self._pointers.keys()
        self._pointers |= dict.fromkeys(new := set(filter(history.catalog.has, new)))
        for blob, data in history.store.read_small(new, _MAX_POINTER_BYTES):
            if found := _POINTER.match(data):
                oid = found[1].decode()
                self._pointers[blob] = f"lfs/objects/{oid[:2]}/{oid[2:4]}/{oid}"
        withheld = {self._pointers.get(blob) for blob in history.withheld}
        served = {name for name in self._pointers.values() if name and name not in withheld}
        for name in served - self.served:
            direct.make_folder(f"{self._private}/{os.path.dirname(name)}")
        self.served = served

    def take(self, draft: str, name: str) -> None:
        digest = hashlib.sha256()
        with direct.open_file(draft) as source, direct.replacing(f"{self._real}/{name}") as copy:
            while chunk := source.read(1 << 20):
                digest.update(chunk)
                copy.write(chunk)
            if digest.hexdigest() != os.path.basename(name):
                raise OSError(errno.EINVAL, "the object does not match its name")
