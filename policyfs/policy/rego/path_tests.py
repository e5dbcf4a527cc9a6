"""The tests that a chain's policies have put to paths, repeated here to tell which paths are alike.

Paths with equal outcomes take the same course through the policies. Nothing is decided here: where
an outcome is not certain, the path is like no other and the engine is asked.
"""

import math
import re
import threading
from collections.abc import Callable
from operator import methodcaller

_Test = Callable[[str], bool | None]  # None: only the engine can tell

MAX_TESTS = 1000
_MAX_REGEX_STEPS = 200_000  # Python backtracks; the engine does not

# What Python and the engine read alike, on printable ASCII. A group is never repeated.
_MEMBER = r"(?:[a-z]-[a-z]|[A-Z]-[A-Z]|[0-9]-[0-9]|[\w/.@]|\\[.dw])"
_ATOM = rf"(?:[\w/@ ,:=.-]|\\[./*+?()|$^dws-]|\[\^?{_MEMBER}+-?\])"
_PLAIN_REGEX = rf"(?a)(?:\(\?i\))?(?:{_ATOM}[*+?]?|[|^$]|\((?:\?:)?|\)\??)*+"
_PLAIN_GLOB = r"(?a)(?:[\w/.*?-]|\{[\w,]*\})*"


class PathTests:
    def __init__(self) -> None:
        self.usable = True
        self.lowers = False
        self._known: set[tuple[str, ...]] = set()
        self._tests: tuple[_Test, ...] = ()  # only grows, so earlier outcomes keep their meaning
        self._lock = threading.Lock()

    def note(self, kind: str, operands: list[str]) -> bool:
        """Called by a policy's twin, just before it tests a path."""
        with self._lock:
            if operands and (identity := (kind, *operands)) not in self._known:
                test = _test(kind, operands) if len(self._tests) < MAX_TESTS else None
                if test is None:
                    self.usable = False
                else:
                    self._tests += (test,)
                    self._known.add(identity)
        return True

    def outcomes(self, path: str) -> tuple[bool | None, ...] | None:
        """None if the path is like no other."""
        if not (self.usable and path.isprintable()):
            return None
        tests = self._tests
        found = [test(path) for test in tests]
        if self.lowers:
            if not path.isascii():
                return None
            path = path.lower()
            found += [test(path) for test in tests]
        return None if None in found else tuple(found)


def _test(kind: str, operands: list[str]) -> _Test | None:
    match kind:
        case "startswith" | "endswith":
            return methodcaller(kind, *operands)
        case "contains":
            return methodcaller("__contains__", *operands)
        case "==" | "in":
            return frozenset(operands).__contains__
        case "regex.match":
            return _regex_test(*operands)
        case "glob.match":
            return _glob_test(*operands)
    return None


def _regex_test(pattern: str) -> _Test | None:
    if not re.fullmatch(_PLAIN_REGEX, pattern):
        return None
    pattern = re.sub(r"^(\(\?i\))?\.\*", r"\1", pattern)  # a search starts anywhere as it is
    try:
        search = re.compile(pattern).search
    except (re.error, RecursionError):
        return None
    branches = math.prod(part.count("|") + 1 for part in re.split("[()]", pattern))
    choices = branches << len(re.findall(r"(?<!\()\?|\\\(\?", pattern))
    longest = (_MAX_REGEX_STEPS // choices) ** (1 / (1 + len(re.findall("[*+]", pattern))))
    return lambda path: (
        search(path) is not None if len(path) <= longest and path.isascii() else None
    )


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
