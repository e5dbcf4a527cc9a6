"""Files in gitignore's syntax, whose matches are `protected`.

pathspec reads the wildcards, one run between stars at a time, and the matcher follows the folders.
A whole line as one regular expression would miss a folder with a newline in its name, and could
backtrack for minutes on a cloned repository's file.
"""

import os
import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from policyfs.policy.documents import Located
from policyfs.policy.levels import NORMAL, PROTECTED, PolicyError, Rule
from policyfs.policy.names import fold
from policyfs.policy.rules.patterns import MAX_PATTERN_LENGTH
from policyfs.policy.rules.segments import Segment

KNOWN_NAMES = (".aiexclude", ".aiignore", ".cursorignore", ".geminiignore", ".codeiumignore")

# An escaped character, a bracket expression, or any other character.
_TOKEN = re.compile(r"(?s)\\.|\[[!^]?+\]?+(?:\[:[a-z]+:\]|\\.|[^]])*+\]|.")
_CLASSES = {
    "[:alnum:]": "0-9A-Za-z",
    "[:alpha:]": "A-Za-z",
    "[:blank:]": " \t",
    "[:digit:]": "0-9",
    "[:lower:]": "a-z",
    "[:space:]": " \t\n\r",
    "[:upper:]": "A-Z",
    "[:xdigit:]": "0-9A-Fa-f",
}


class IgnoreLine(NamedTuple):
    segments: tuple[Segment | None, ...]  # None: any number of folders
    rule: Rule  # normal, for a line that starts with !
    folders_only: bool


class IgnoreFile(NamedTuple):
    folder: str
    lines: list[IgnoreLine]


def parse_ignore_file(text: str, path: str) -> list[IgnoreLine]:
    lines: list[IgnoreLine] = []
    for number, line in enumerate(text.split("\n"), 1):
        with Located(source := f"{path}:{number}"):
            lines += _parse_line(line, source)
    return lines


def _parse_line(line: str, source: str) -> Iterator[IgnoreLine]:
    if line.startswith("#"):
        return
    if len(line) > MAX_PATTERN_LENGTH:
        raise PolicyError(f"the line is longer than {MAX_PATTERN_LENGTH} characters")
    rule = Rule(NORMAL if line.startswith("!") else PROTECTED, source, line.strip())
    tokens = _TOKEN.findall(line.removeprefix("!"))
    while tokens and tokens[-1] == " ":
        tokens.pop()
    if folders_only := tokens[-1:] == ["/"]:
        tokens.pop()
    names: list[list[str]] = [[]]
    for token in tokens:
        if token in ("/", "\\/"):
            names.append([])
        else:
            names[-1].append(token)
    any_depth = ["*", "*"]
    names = [any_depth, *names] if len(names) == 1 else names[0 if names[0] else 1 :]
    if not all(names) or "\\" in tokens or "[" in tokens:
        return  # git matches nothing with an empty name, a last backslash or an open bracket
    segments = [None if len(name) > 1 and {*name} == {"*"} else _Glob(name) for name in names]
    if segments[-1] is None:
        segments.append(_Glob(["*"]))
    yield IgnoreLine(tuple(segments), rule, folders_only)


class _Glob(Segment):
    """Matches bytes, as git does. The index files it under a looser glob."""

    def __init__(self, tokens: list[str]) -> None:
        looser = "".join(token if len(token) == 1 else "?" for token in tokens)
        super().__init__(looser, "*" in looser or "?" in looser, any_case=False)
        self.identity = ("".join(tokens),)
        self._runs = _runs("".join(tokens))
        self._folded_runs: list[_Run] | None = None

    def matches(self, name: str, folds: bool) -> bool:
        if folds and self._folded_runs is None:
            self._folded_runs = _runs(fold(str(self.identity[0])))
        return _fits(self._runs, _as_bytes(name)) or (
            folds and _fits(self._folded_runs or [], _as_bytes(fold(name)))
        )


class _Run:
    """A part of a glob without a star, which therefore matches text of one length."""

    def __init__(self, tokens: list[str]) -> None:
        self.length = len(tokens)
        self._text = "".join(tokens)
        self._pattern = None
        if re.search(r"[?\[\\]", self._text):
            # Only such a run pays for the import.
            from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

            # The x keeps a space or a dot at either end from meaning anything.
            glob = f"/x{''.join(map(_for_pathspec, tokens))}x"
            try:
                with warnings.catch_warnings(action="ignore"):
                    self._pattern = GitIgnoreSpecPattern(glob)
            except re.error:
                raise PolicyError("a range in brackets runs backwards") from None

    def fits(self, name: str, at: int) -> bool:
        if self._pattern is None:
            return name.startswith(self._text, at)
        return self._pattern.match_file(f"x{name[at : at + self.length]}x") is not None


def _for_pathspec(token: str) -> str:
    """It knows neither named classes nor escapes in brackets."""
    if not token.startswith("["):
        return token
    inside = re.sub(r"\[:[a-z]+:\]", lambda found: _CLASSES.get(found[0], "\\"), token[1:])
    if "\\" in inside or "/" in inside:
        raise PolicyError(
            f"{token} has a slash, an escape or a class that is not supported; list the characters"
        )
    return f"[{inside}"


def _as_bytes(text: str) -> str:
    return text if text.isascii() else os.fsencode(text).decode("latin-1")


def _runs(glob: str) -> list[_Run]:
    runs: list[list[str]] = [[]]
    for token in _TOKEN.findall(_as_bytes(glob)):
        if token == "*":
            runs.append([])
        else:
            runs[-1].append(token)
    return [_Run(run) for run in runs]


def _fits(runs: list[_Run], name: str) -> bool:
    """Each run in the middle takes its earliest place, so nothing is tried twice."""
    first, last = runs[0], runs[-1]
    if len(runs) == 1:
        return len(name) == first.length and first.fits(name, 0)
    at, end = first.length, len(name) - last.length
    if at > end or not first.fits(name, 0) or not last.fits(name, end):
        return False
    for run in runs[1:-1]:
        while at + run.length <= end and not run.fits(name, at):
            at += 1
        at += run.length
    return at <= end
