"""The restricted files by inode, so that a file with several names gets the strictest level.

The search (search.py) reports each restricted name. Names that have gone need no report: a hit is
checked against the disk.
"""

import errno
import os
from stat import S_ISDIR

from policyfs.policy.classifier import Classifier, Place

# ENOTCONN: a dead mount, which is another volume.
GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.ENOTCONN)


class HardLinks:
    def __init__(self, classifier: Classifier) -> None:
        self._classifier = classifier
        self._names: dict[tuple[int, int], dict[str, Place]] = {}
        self._files: dict[str, tuple[int, int]] = {}

    def add(self, place: Place) -> None:
        identity = self._identity(place.path)
        self.discard(place.path)
        if identity:
            self._files[place.path] = identity
            self._names.setdefault(identity, {})[place.path] = place

    def discard(self, path: str) -> None:
        if identity := self._files.pop(path, None):
            del self._names[identity][path]
            if not self._names[identity]:
                del self._names[identity]

    def strictest_name(self, found: os.stat_result) -> Place | None:
        identity = (found.st_dev, found.st_ino)
        if not (by_path := self._names.get(identity)):
            return None
        names = sorted(by_path.values(), key=lambda place: place.level, reverse=True)
        return next((place for place in names if self._may_name(place.path, identity)), None)

    def _may_name(self, path: str, identity: tuple[int, int]) -> bool:
        try:
            return self._identity(path) == identity
        except PermissionError:
            return True

    def _identity(self, path: str) -> tuple[int, int] | None:
        classifier = self._classifier
        try:
            found = classifier.disk.stat(path) if classifier.roots.contain(path) else os.lstat(path)
        except OSError as error:
            if error.errno not in GONE:
                raise
            return None
        return None if found is None or S_ISDIR(found.st_mode) else (found.st_dev, found.st_ino)
