"""Keeps what a run wrote to small text files, so that its diff survives the owner's next edit.

Undo does not depend on it. So a thread does it a moment later, when temporary files have gone.
"""

import contextlib
import os
import threading
from zlib import crc32

from policyfs.journal.disk import READ, Opener
from policyfs.journal.folders import fold_of, is_git_index
from policyfs.journal.images import SMALL_BYTES
from policyfs.journal.log import Appender, key_of, line
from policyfs.linux.descriptor import Descriptor
from policyfs.linux.paths import through

_DELAY_SECONDS = 0.5
_MAX_WAITING = 500
_MAX_BYTES = 64 << 20


class Results:
    def __init__(self, folder: str, opener: Opener, prefix: str) -> None:
        self._opener = opener
        self._prefix = prefix
        self._log = Appender(f"{folder}/results.log")
        self._pack = Appender(f"{folder}/results")
        self._waiting: dict[str, tuple[os.stat_result, int | None]] = {}
        self._lock = threading.Lock()
        self._saving = threading.Lock()
        self._timer: threading.Timer | None = None

    @property
    def size(self) -> int:
        return self._log.size + self._pack.size

    def note(self, path: str, found: os.stat_result) -> None:
        held = None
        if is_git_index(path):  # an editor's `git status` replaces it at once
            with contextlib.suppress(OSError):
                held = self._opener(path, READ)
        elif (
            found.st_size > SMALL_BYTES
            or len(self._waiting) >= _MAX_WAITING
            or fold_of(path.removeprefix(self._prefix))
            or self._pack.size > _MAX_BYTES
        ):
            return
        with self._lock:
            # An index that someone else replaced in between is still needed.
            self._waiting[path if held is None else f"{path}\0{held}"] = found, held
            if self._timer is None:
                self._timer = threading.Timer(_DELAY_SECONDS, self._save_all)
                self._timer.daemon = True
                self._timer.start()

    def close(self) -> None:
        if timer := self._timer:
            timer.cancel()
        self._save_all()
        os.close(self._log.fd)
        os.close(self._pack.fd)

    def _save_all(self) -> None:
        with self._saving:
            with self._lock:
                waiting, self._waiting, self._timer = self._waiting, {}, None
            for path, (written, held) in waiting.items():
                with contextlib.suppress(OSError):
                    if held is None:
                        with Descriptor(self._opener(path, os.O_PATH)) as pinned:
                            self._save_text(pinned, written)
                    else:
                        with Descriptor(held):
                            self._save_index(held, written)

    def _save_text(self, pinned: int, written: os.stat_result) -> None:
        if os.path.samestat(os.fstat(pinned), written):
            with Descriptor(os.open(through(pinned), READ)) as fd:
                data = os.pread(fd, written.st_size, 0)
                if b"\0" not in data and os.fstat(fd).st_mtime_ns == written.st_mtime_ns:
                    self._save("text", written, data)

    def _save_index(self, fd: int, written: os.stat_result) -> None:
        from policyfs.journal.git_index import digest_of

        if digest := digest_of(os.pread(fd, written.st_size, 0)):
            self._save("index", written, digest)

    def _save(self, kind: str, written: os.stat_result, data: bytes) -> None:
        stamp = f"{key_of(written)},{written.st_size},{written.st_mtime_ns}"
        record = f'["{kind}",{stamp},{self._pack.size},{len(data)},{crc32(data)}]'
        self._pack.append(data)
        self._log.append(line(record))
