"""Finding one's way in a git folder that nobody vouches for, as the owner's git would.

Symlinks are followed, even out of the roots. None of this content is served: it only sets levels.
"""

import os

from policyfs.git import direct
from policyfs.linux.paths import Route, follow
from policyfs.policy.classifier import Classifier, Place
from policyfs.policy.levels import REDACTED


def place_by_name(classifier: Classifier, path: str) -> Place:
    """Unlike `Classifier.locate`, it looks at no file."""
    place = Place(None, "/", classifier.matcher.start)
    for name in filter(None, path.split("/")):
        place = classifier.by_name_alone(place, name)
    return place


def is_git_folder(path: str) -> bool:
    return os.path.lexists(f"{path}/HEAD")


class Files:
    def __init__(self, classifier: Classifier) -> None:
        self._classifier = classifier
        self._roots = classifier.roots

    def is_closed(self, path: str) -> bool:
        return place_by_name(self._classifier, path).level >= REDACTED

    def is_out_of_reach(self, path: str) -> bool:
        return not self._roots.contain(path) or self.is_closed(path)

    def _link_text(self, path: str) -> str | None:
        if root := self._roots.mirrored_at(path):  # our own mount is never looked into
            return root
        if self._roots.contain(path):
            return direct.link_text(path)  # the real one, where the disk would show the view's
        return self._classifier.disk.link_text(path)

    def route(self, *parts: str) -> Route:
        return follow(os.path.join(*parts), self._link_text)

    def real(self, *parts: str) -> str:
        return self.route(*parts).end

    def read(self, *parts: str, limit: int = direct.MAX_FILE_BYTES) -> bytes:
        """Empty if there is no such file."""
        path = self.real(*parts)
        return b"" if path == os.devnull else direct.read(path, limit)

    def pointer(self, *parts: str) -> str:
        """The path that a one-line file holds."""
        return os.fsdecode(self.read(*parts, limit=1 << 20).partition(b"\0")[0].rstrip(b"\r\n"))

    def entries(self, *parts: str) -> list[os.DirEntry[str]]:
        try:
            return list(os.scandir(self.real(*parts)))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def git_folders(self, dot_git: str) -> tuple[str, str]:
        """The work tree's own git folder, and the one that it shares with linked work trees."""
        own = self.real(dot_git)
        if os.path.isfile(own) and (text := self.pointer(own)).startswith("gitdir: "):
            own = self.real(os.path.dirname(dot_git), text.removeprefix("gitdir: "))
        return own, self.real(own, self.pointer(own, "commondir"))

    def worktree_of(self, linked: str) -> str | None:
        dot_git = self.pointer(linked, "gitdir")
        return self.real(linked, os.path.dirname(dot_git)) if dot_git else None
