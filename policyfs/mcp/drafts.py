"""Remembers each draft while it exists, so that the next server can clear what a killed one left.

A record is a file in the state folder that holds the draft's path. It is locked for as long as its
writer lives. A write does not depend on it.
"""

import contextlib
import fcntl
import os
import weakref
from collections.abc import Iterator

from policyfs.client import Mount
from policyfs.linux.paths import entries
from policyfs.mcp.opening import open_in


class Drafts:
    def __init__(self, records_folder: str) -> None:
        self._records = records_folder
        self._cleared = weakref.WeakSet[Mount]()

    @contextlib.contextmanager
    def name_in(self, folder: str) -> Iterator[str]:
        """A path for a draft, which the block must move or remove."""
        token = os.urandom(8).hex()
        with contextlib.ExitStack() as held:
            with contextlib.suppress(OSError):
                record = held.enter_context(open(self._new_record(token), "wb", buffering=0))
                held.callback(_forget, os.path.join(self._records, token))
                fcntl.flock(record, fcntl.LOCK_EX)
                record.write(os.fsencode(folder))
            yield os.path.join(folder, _name(token))

    def _new_record(self, token: str) -> int:
        if not os.path.isdir(self._records):
            os.makedirs(os.path.dirname(self._records), 0o700, exist_ok=True)
            os.makedirs(self._records, 0o700, exist_ok=True)
        return os.open(os.path.join(self._records, token), os.O_WRONLY | os.O_CREAT, 0o600)

    def clear_abandoned(self, mount: Mount) -> None:
        """Once for each mount. A draft that is out of its reach waits for another."""
        if mount in self._cleared or mount.info["readonly"]:
            return
        self._cleared.add(mount)
        for entry in entries(self._records):
            with contextlib.suppress(OSError), open(entry, "rb") as record:
                fcntl.flock(record, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if folder := os.fsdecode(record.read()):
                    _remove(mount, folder, _name(entry.name))
                _forget(entry.path)


def _name(token: str) -> str:
    return f".policyfs-{token}.tmp"


def _remove(mount: Mount, folder: str, name: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        at = open_in(mount, folder, os.O_PATH | os.O_DIRECTORY)
        try:
            os.unlink(name, dir_fd=at)
        finally:
            os.close(at)


def _forget(record: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(record)
