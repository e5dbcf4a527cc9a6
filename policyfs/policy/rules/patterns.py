"""The pattern syntax of level rules."""

import re
from typing import NamedTuple

from policyfs.policy.levels import PolicyError, Rule

ANY_DEPTH = "**"
MAX_PATTERN_LENGTH = 4096


class Pattern(NamedTuple):
    segments: tuple[str, ...]
    anchored: bool  # starts at each root; otherwise it starts anywhere in the absolute path
    any_case: bool = False


class PatternRule(NamedTuple):
    """Gives the rule's level to what a pattern matches and no exception does, and to all below."""

    rule: Rule
    patterns: tuple[Pattern, ...]
    exceptions: tuple[Pattern, ...] = ()


def parse_pattern(text: str) -> Pattern:
    path = text.strip().replace("\\", "/")
    if fault := _find_fault(path):
        raise PolicyError(f"pattern {text[:200]!r} {fault}")
    segments = path.removesuffix("/").split("/")
    anchored = len(segments) > 1
    # Descendants inherit, so a final ** adds nothing to the folder it follows.
    while segments and segments[-1] == ANY_DEPTH:
        segments.pop()
    return Pattern(tuple(segments or ["*"]), anchored)


def _find_fault(path: str) -> str | None:
    if not path:
        return "is empty"
    if len(path) > MAX_PATTERN_LENGTH:
        return f"is longer than {MAX_PATTERN_LENGTH} characters"
    if re.match(r"/|[A-Za-z]:", path):
        return "is absolute; write it relative to the root"
    if found := re.search(r"[$\[\]{}\0]", path):
        return f"has {found[0]!r}; the only syntax is *, ? and **"
    for segment in path.removesuffix("/").split("/"):
        if not segment:
            return "has an empty segment"
        if segment in (".", "..", "~"):
            return f"has a {segment!r} segment"
        if ANY_DEPTH in segment and segment != ANY_DEPTH:
            return "has ** inside a segment; ** stands alone between slashes"
    return None
