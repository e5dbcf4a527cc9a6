"""Finds the pattern segments that match one file name, in a time that does not grow with the rules.

Each glob is filed under a piece of literal text that a matching name must start with, end with or
contain. Only the few globs found that way are tried.
"""

import fnmatch
import re
import unicodedata
from functools import cached_property, lru_cache, partial
from typing import Any

from policyfs.policy.names import fold

_Trie = dict[str, Any]  # a character leads to a subtrie; "" holds the segments filed here
_NAMES_REMEMBERED = 2048


class Segment:
    def __init__(self, text: str, is_glob: bool, any_case: bool) -> None:
        self.text = text
        self.is_glob = is_glob
        self.any_case = any_case
        self.identity: tuple[object, ...] = (text, is_glob, any_case)

    def matches(self, name: str, folds: bool) -> bool:
        """For a name under which the index has filed this segment."""
        if not self.is_glob:
            return folds or self.any_case or _composed(name) == _composed(self.text)
        if (folds or self.any_case) and self._folded.match(_composed(fold(name))):
            return True
        return bool(self._exact.match(name) or self._any_accents.match(_composed(name)))

    @cached_property
    def _exact(self) -> re.Pattern[str]:
        return re.compile(fnmatch.translate(self.text))

    @cached_property
    def _any_accents(self) -> re.Pattern[str]:
        return re.compile(fnmatch.translate(_composed(self.text)))

    @cached_property
    def _folded(self) -> re.Pattern[str]:
        return re.compile(fnmatch.translate(_composed(fold(self.text))))


# An accented letter as one character, the one that `?` stands for. A Mac often saves it as two.
_composed = partial(unicodedata.normalize, "NFC")


# Splits a folded glob into its runs of literal ASCII, which folding a name cannot disturb.
_literal_runs = re.compile(r"[*?]|[^\x00-\x7f]").split


class SegmentIndex:
    def __init__(self) -> None:
        self._segments: dict[tuple[object, ...], Segment] = {}
        self._whole: dict[str, tuple[Segment, ...]] = {}
        self._heads: _Trie = {}
        self._tails: _Trie = {}
        self._middles: _Trie = {}
        self._unfiled: tuple[Segment, ...] = ()
        self._always: tuple[Segment, ...] = ()
        self.matching = lru_cache(_NAMES_REMEMBERED)(self._matching)

    def add(self, text: str, *, literal: bool = False, any_case: bool = False) -> Segment:
        return self.adopt(Segment(text, not literal and ("*" in text or "?" in text), any_case))

    def adopt(self, segment: Segment) -> Segment:
        """Returns the one segment of its kind that the index reports."""
        known = self._segments.setdefault(segment.identity, segment)
        if known is segment:
            self._file(segment)
            self.matching.cache_clear()
        return known

    def _file(self, segment: Segment) -> None:
        key = fold(segment.text)
        if not segment.is_glob:
            self._whole[key] = (*self._whole.get(key, ()), segment)
            return
        if segment.text == "*":
            self._always += (segment,)
            return
        runs = _literal_runs(key)
        longest = max(runs, key=len)
        if not longest:
            self._unfiled += (segment,)
            return
        if longest == runs[0]:
            trie = self._heads
        elif longest == runs[-1]:
            trie, longest = self._tails, longest[::-1]
        elif segment.any_case and runs[-1]:
            trie, longest = self._tails, runs[-1][::-1]  # built-in rules spare names the scan
        elif segment.any_case and runs[0]:
            trie, longest = self._heads, runs[0]
        else:
            trie = self._middles
        for character in longest:
            trie = trie.setdefault(character, {})
        trie[""] = (*trie.get("", ()), segment)

    def _matching(self, name: str, folds: bool) -> tuple[Segment, ...]:
        key = name.lower() if name.isascii() else fold(name)
        found = self._whole.get(key, ()) + self._unfiled
        if key[:1] in self._heads:
            found += _along(self._heads, key)
        if key[-1:] in self._tails:
            found += _along(self._tails, key[::-1])
        at = 0
        while self._middles and (opening := self._middle_openings.search(key, at)):
            found += _along(self._middles, key[opening.start() :])
            at = opening.start() + 1
        if not found:
            return self._always
        return self._always + tuple([each for each in found if each.matches(name, folds)])

    @cached_property
    def _middle_openings(self) -> re.Pattern[str]:
        return re.compile(_openings(self._middles, 4))


def _along(trie: _Trie, text: str) -> tuple[Segment, ...]:
    found: tuple[Segment, ...] = ()
    for character in text:
        if character not in trie:
            break
        trie = trie[character]
        if "" in trie:
            found += trie[""]
    return found


def _openings(trie: _Trie, depth: int) -> str:
    """A regular expression for the first characters of every text in the trie."""
    if not depth or "" in trie:
        return ""
    branches = (re.escape(key) + _openings(rest, depth - 1) for key, rest in trie.items())
    return f"(?:{'|'.join(branches)})"
