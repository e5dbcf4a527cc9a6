"""One work tree's part of the view: its index, its config and its sparse checkout."""

import contextlib
import os
import re
from collections.abc import Callable, Iterable

from policyfs.git import direct
from policyfs.git.catalog import Name
from policyfs.git.direct import Stamp
from policyfs.git.index import Entry, Index
from policyfs.git.object_store import Id
from policyfs.git.settings import Settings
from policyfs.git.verdicts import Verdicts
from policyfs.linux.paths import below
from policyfs.policy.levels import Level

SPARSE_CHECKOUT = "info/sparse-checkout"


def as_patterns(paths: Iterable[bytes], start: bytes) -> bytes:
    """A pattern cannot hold a line break, so `?` stands for one."""
    escaped = (re.sub(rb"[\\*?\[ ]", rb"\\\g<0>", path) for path in sorted(paths))
    return b"".join(b"%s/%s\n" % (start, re.sub(rb"[\r\n]", b"?", path)) for path in escaped)


class Worktree:
    def __init__(self, real: str, private: str, index: Index, configs: list[Settings]) -> None:
        self._real, self._private = real, private
        self.index = index
        self.configs = configs
        self.is_owners = True  # False if it was made through a mount
        self.verdicts: Verdicts | None = None  # None if its files lie outside the roots
        self.excluded: set[bytes] = set()
        self.untracked: set[bytes] | None = None  # and unreadable, so git is to ignore them
        self.checked_out: dict[bytes, Id | None] = {}  # excluded paths, before the first change
        self._watched: dict[str, Stamp] = {}  # tracked files whose level goes by what they are now
        self._patterns: bytes | None = None
        self._refused: set[bytes] = set()

    def files_have_changed(self) -> bool:
        return any(_stamp(path) != stamp for path, stamp in self._watched.items())

    def exclude(self, withheld: set[Name], level_now: Callable[[str], Level]) -> None:
        """Chooses the paths that git must leave alone."""
        index, had_secret = self.index, {path for path, _ in withheld}
        if (verdicts := self.verdicts) is None:
            self.excluded = set() if self.is_owners else had_secret
            return
        unsettled = (verdicts.by_content | had_secret | index.symlinks()) - verdicts.restricted
        watched, usable, unusable = {}, set[bytes](), set[bytes]()
        for name in index.names(index.at(unsettled)):
            path = verdicts.real(name[0])
            watched[path] = _stamp(path)
            is_unusable = name in withheld or level_now(path) or self.is_emptied(name[0])
            (unusable if is_unusable else usable).add(name[0])
        self.excluded = verdicts.restricted | unusable | (had_secret - usable)
        self._watched = watched

    def find_untracked(self, level_now: Callable[[str], Level], mountpoint: str | None) -> None:
        """Once. `git add -A` would fail on a protected file, and stage a masked copy."""
        if (verdicts := self.verdicts) is None or self.untracked is not None:
            return
        top, self.untracked = verdicts.worktree, set()
        ours = [os.fsencode(each[len(top) + 1 :]) for each in below(top, [mountpoint or ""])]
        with contextlib.suppress(*direct.FAILURES):  # the work tree may have gone
            paths = self.index.untracked(top, as_patterns(ours, b"").splitlines())
            self.untracked = verdicts.unreadable_among(paths, level_now)

    def masked_among(self, names: set[Name], level_now: Callable[[str], Level]) -> set[bytes]:
        """Checked out by the owner, a masked copy would take the place of the secret."""
        if (verdicts := self.verdicts) is None:
            return set()
        paths = {path for path, _ in names}
        starts = tuple(path + b"/" for path in verdicts.unreadable_among(paths, level_now))
        masked = {path for path in paths if (path + b"/").startswith(starts)}
        self.untracked = masked.union(self.untracked or ())
        return masked

    def serve(self, is_sparse: bool) -> None:
        """`is_sparse` says whether the owner's own checkout is."""
        owners = direct.read(f"{self._real}/{SPARSE_CHECKOUT}") if is_sparse else b""
        # In a sparse checkout git would clear the marks that the owner has set by hand.
        by_hand = set() if owners else self.index.skipped_by_owner()
        patterns = (owners or b"/*") + b"\n" + as_patterns(self.grouped() | by_hand, b"!")
        private = f"{self._private}/{SPARSE_CHECKOUT}"
        if patterns != self._patterns or not os.path.exists(private):
            direct.write(private, patterns)
            self._patterns = patterns
        self.index.serve(self.excluded)

    def grouped(self) -> set[bytes]:
        return self.verdicts.grouped(self.excluded) if self.verdicts else self.excluded

    def ignored(self) -> set[bytes]:
        """No tracked file: git would go on seeing it, but search tools such as rg would not."""
        if self.verdicts is None:
            return set()
        tracked = map(self.index.path, self.index.at(self.excluded))
        return self.verdicts.grouped(self.excluded.difference(tracked)).union(self.untracked or ())

    def note_changes(self, entries: set[Entry], withheld: set[Id]) -> None:
        """Before an index with these entries replaces the present one."""
        index = self.index
        refused = {path for path, blob in index.names(entries - index.entries) if blob in withheld}
        self._refused |= refused - self.excluded
        paths = self.excluded | refused
        before = dict(index.names(index.at(paths)))
        after = dict(index.names(index.at(paths, entries)))
        for path in before | after:
            if before.get(path) != after.get(path):
                self.checked_out.setdefault(path, before.get(path))

    def is_emptied(self, path: bytes) -> bool:
        """By git, which made room for a withheld version and then could not write it."""
        stamp = _stamp(self.verdicts.real(path)) if self.verdicts else None
        return path in self._refused and stamp is not None and not stamp[1]


def _stamp(path: str) -> Stamp:
    try:
        return direct.stamp(path)
    except OSError:  # a tree may name anything
        return None
