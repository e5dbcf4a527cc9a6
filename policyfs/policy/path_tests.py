"""The tests that a chain's policies have put to paths, repeated here to tell which paths are alike.

Paths with equal outcomes take the same course through the policies. Nothing is decided here: where
an outcome is not certain, the path is like no other and the engine is asked.
"""

import re
import threading
from collections.abc import Callable, Hashable
from operator import methodcaller
from typing import Any

_Test = Callable[[str], bool | None]  # None: only the engine can tell

_MAX_TESTS = 1000
_MAX_CHARACTERS = 1024  # bounds the backtracking of a regular expression

# What Python and the engine read alike, on printable ASCII. A group is never repeated.
_MEMBER = r"(?:[a-z]-[a-z]|[A-Z]-[A-Z]|[0-9]-[0-9]|[\w/.@]|\\[.dw])"
_ATOM = rf"(?:[\w/@ ,:=.-]|\\[./*+?()|$^dws-]|\[\^?{_MEMBER}+-?\])"
_PLAIN_REGEX = rf"(?a)(?:\(\?i\))?(?:{_ATOM}[*+?]?|[|^$]|\((?:\?:)?|\)\??)*+"
_MAX_REPEATS, _MAX_CHOICES = 1, 6
_PLAIN_GLOB = r"(?a)(?:[\w/.*?-]|\{[\w,]*\})*"


class PathTests:
    def __init__(self) -> None:
        self.usable = True
        self.lowers = False
        self._known: set[tuple[str, Hashable]] = set()
        self._tests: tuple[_Test, ...] = ()  # only grows, so earlier outcomes keep their meaning
        self._lock = threading.Lock()

    def note(self, kind: str, operand: Any) -> bool:
        """Called by a policy, just before it tests a path."""
        if kind == "in" and isinstance(operand, dict | list | set | frozenset):
            members = operand.values() if isinstance(operand, dict) else operand
            operand = frozenset(each for each in members if isinstance(each, str))
        elif kind == "in" or not isinstance(operand, str):
            return True  # the same for every path
        with self._lock:
            if (kind, operand) not in self._known:
                test = _test(kind, operand) if len(self._tests) < _MAX_TESTS else None
                if test is None:
                    self.usable = False
                else:
                    self._tests += (test,)
                    self._known.add((kind, operand))
        return True

    def outcomes(self, path: str) -> tuple[bool | None, ...] | None:
        """None if the path is like no other."""
        if not (self.usable and path.isprintable() and len(path) <= _MAX_CHARACTERS):
            return None
        tests = self._tests
        found = [test(path) for test in tests]
        if self.lowers:
            if not path.isascii():
                return None
            path = path.lower()
            found += [test(path) for test in tests]
        return None if None in found else tuple(found)


def _test(kind: str, operand: Any) -> _Test | None:
    match kind:
        case "startswith" | "endswith":
            return methodcaller(kind, operand)
        case "contains":
            return methodcaller("__contains__", operand)
        case "==":
            return methodcaller("__eq__", operand)
        case "in":
            return lambda path: path in operand
        case "regex.match":
            return _regex_test(operand)
        case "glob.match":
            return _glob_test(operand)
    return None


def _regex_test(pattern: str) -> _Test | None:
    repeats, choices = len(re.findall("[*+]", pattern)), len(re.findall("[(?]", pattern))
    if repeats > _MAX_REPEATS or choices > _MAX_CHOICES or not re.fullmatch(_PLAIN_REGEX, pattern):
        return None
    try:
        search = re.compile(pattern).search
    except re.error:
        return None
    return lambda path: search(path) is not None if path.isascii() else None


def _glob_test(pattern: str) -> _Test | None:
    """Certain only that a path which lacks one of the pattern's words does not match."""
    if not re.fullmatch(_PLAIN_GLOB, pattern):
        return None
    words = re.findall(r"\{.*?\}|\w+", pattern)
    searches = [re.compile(word.strip("{}").replace(",", "|")).search for word in words]

    def test(path: str) -> bool | None:
        for search in searches:
            if not search(path):
                return False
        return None

    return test
