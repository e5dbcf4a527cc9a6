"""Reading a git folder that nobody vouches for, and remembering what was learnt from it.

These files may lie outside the roots, so the store cannot reach them. None of their content is
served: it only decides levels.
"""

import contextlib
import hashlib
import marshal
import os
import time
from collections.abc import Iterator
from stat import S_ISREG
from typing import Any

from policyfs.policy.classifier import Classifier, Place
from policyfs.policy.levels import REDACTED
from policyfs.policy.locations import state_folder

MAX_FILE_BYTES = 256 << 20
_MAX_HOPS = 40
_CACHE_FORMAT = 1
_CACHE_DAYS = 60


class Uninspectable(Exception):
    """The message says why, for the owner."""


def place_by_name(classifier: Classifier, path: str) -> Place:
    """Unlike `Classifier.locate`, it sets off no inspection."""
    place = Place(None, "/", classifier.matcher.start)
    for name in filter(None, path.split("/")):
        place = classifier.by_name_alone(place, name)
    return place


class Files:
    def __init__(self, classifier: Classifier) -> None:
        self._classifier = classifier
        self._disk = classifier.disk
        self._roots = classifier.roots

    def is_closed(self, path: str) -> bool:
        return place_by_name(self._classifier, path).level >= REDACTED

    def is_out_of_reach(self, path: str) -> bool:
        return not self._roots.contain(path) or self.is_closed(path)

    def route(self, *parts: str) -> list[str]:
        """Each symlink on the way, then the real path. Never looks into our own mount."""
        path, links = "/", list[str]()
        names = os.path.join(*parts).split("/")[::-1]
        while names:
            above, path = path, os.path.normpath(os.path.join(path, names.pop()))
            if path == self._roots.mountpoint:
                by_name = self._roots.by_name
                path = by_name.get("") or by_name.get(names.pop() if names else "", "/dev/null")
            elif path != above and (text := self._disk.link_text(path)) is not None:
                links.append(path)
                if len(links) > _MAX_HOPS:
                    return [*links, "/dev/null"]
                names += text.split("/")[::-1]
                path = "/" if text.startswith("/") else above
        return [*links, path]

    def real(self, *parts: str) -> str:
        return self.route(*parts)[-1]

    def read(self, *parts: str, limit: int = MAX_FILE_BYTES) -> bytes:
        """Empty if there is no such file."""
        path = self.real(*parts)
        try:
            found = os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            return b""
        if path == os.devnull:
            return b""
        if not S_ISREG(found.st_mode):
            raise Uninspectable(f"{path} is not a regular file")
        if found.st_size > limit:
            raise Uninspectable(f"{path} is larger than {limit >> 20} MiB")
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
            return file.read(found.st_size) or b""

    def pointer(self, *parts: str) -> str:
        """The path that a one-line file holds."""
        return os.fsdecode(self.read(*parts, limit=1 << 20).partition(b"\0")[0].rstrip(b"\r\n"))

    def entries(self, *parts: str) -> list[os.DirEntry[str]]:
        try:
            return list(os.scandir(self.real(*parts)))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def below(self, *parts: str) -> Iterator[str]:
        """The regular files at any depth."""
        entries = self.entries(*parts)
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                entries += self.entries(entry.path)
            elif entry.is_file(follow_symlinks=False):
                yield entry.path


def cache_folder() -> str:
    return os.path.join(state_folder(), "git")


def _cache_file(key: bytes) -> str:
    return os.path.join(cache_folder(), f"{hashlib.sha256(key).hexdigest()}.{_CACHE_FORMAT}")


def recall(key: bytes) -> Any:
    try:
        with open(_cache_file(key), "rb") as file:
            return marshal.loads(file.read())
    except (OSError, EOFError, ValueError, TypeError):
        return None


def remember(key: bytes, value: Any) -> None:
    """A cache that cannot be written costs only time."""
    path = _cache_file(key)
    draft = f"{path}.{os.urandom(4).hex()}"
    with contextlib.suppress(OSError):
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(marshal.dumps(value))
        os.replace(draft, path)
        oldest = time.time() - _CACHE_DAYS * 86400
        for entry in list(os.scandir(cache_folder())):
            if entry.is_file() and max(entry.stat().st_atime, entry.stat().st_mtime) < oldest:
                os.unlink(entry.path)
