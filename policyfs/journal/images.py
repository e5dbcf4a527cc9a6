"""Saves a file's bytes in a run's folder."""

import contextlib
import itertools
import os
from zlib import crc32

from policyfs.journal.disk import READ, copy_range
from policyfs.journal.log import Appender, key_of
from policyfs.linux.descriptor import Descriptor
from policyfs.linux.paths import through
from policyfs.policy.waiting import wait_for

SMALL_BYTES = 256 << 10  # a file up to this size is saved whole
LARGE_BYTES = 2 << 20  # a longer range is copied by a thread, into a file of its own


class Images:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._pack = Appender(f"{folder}/images")
        self._numbers = itertools.count()
        self._copied = 0

    @property
    def size(self) -> int:
        return self._pack.size + self._copied

    def close(self) -> None:
        os.close(self._pack.fd)

    def save(self, fd: int, found: os.stat_result, start: int, end: int) -> str:
        """Returns the record. A restart of the handler, for a long range, is harmless."""
        if end - start > LARGE_BYTES:
            where = f'"files/{self.copy(fd, found, start, end)}",{start},null'
        else:
            with Descriptor(os.open(through(fd), READ)) as source:
                data = os.pread(source, end - start, start)
            where, end = f'"images",{self._pack.size},{crc32(data)}', start + len(data)
            self._pack.append(data)
        return f'["image",{key_of(found)},{start},{end},{where}]'

    def copy(self, fd: int, found: os.stat_result, start: int, end: int) -> str:
        # A file object, so that it is closed even if the request ends before the job begins.
        source = open(os.open(through(fd), READ), "rb", buffering=0)  # noqa: SIM115

        wanted = found.st_mtime_ns, end

        def job() -> str | OSError:
            name = f"copy-{next(self._numbers)}"
            path = f"{self._folder}/files/{name}"
            try:
                with source, Descriptor(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)) as target:
                    copy_range(source.fileno(), target, start, end)
                    os.ftruncate(target, end)
                    self._copied += os.fstat(target).st_blocks * 512
            except OSError as error:
                with contextlib.suppress(OSError):
                    os.unlink(path)
                return error
            return name

        stamp, result = wait_for(("image", key_of(found), start), lambda: (wanted, job()))
        if stamp != wanted:  # it changed meanwhile; a second wait could end the same way
            if isinstance(result, str):
                with contextlib.suppress(OSError):
                    os.unlink(f"{self._folder}/files/{result}")
            result = job()
        source.close()
        if isinstance(result, OSError):
            raise result
        return result
