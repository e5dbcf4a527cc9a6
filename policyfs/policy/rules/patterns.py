"""The pattern syntax of level rules."""

import json
import re
from typing import NamedTuple

from policyfs.policy.levels import PolicyError, Rule

ANY_DEPTH = "**"
MAX_PATTERN_LENGTH = 4096
# What JSON makes of a single backslash in a Windows path.
_ESCAPED = {"\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}


class Pattern(NamedTuple):
    segments: tuple[str, ...]
    anchored: bool  # starts at each root; otherwise it starts anywhere in the absolute path
    any_case: bool = False
    folder: str | None = None  # where it starts instead, and outside which it matches nothing


class PatternRule(NamedTuple):
    """Gives the rule's level to what a pattern matches and no exception does, and to all below."""

    rule: Rule
    patterns: tuple[Pattern, ...]
    exceptions: tuple[Pattern, ...] = ()


def parse_pattern(text: str, folder: str | None = None) -> Pattern:
    path = text.strip().replace("\\", "/")
    if fault := _find_slip(text.strip()) or _find_fault(path):
        raise PolicyError(f"pattern {text[:200]!r} {fault}")
    segments = path.removesuffix("/").split("/")
    anchored = len(segments) > 1
    if segments[0] == ".":
        del segments[0]
    # Descendants inherit, so a final ** adds nothing to the folder it follows.
    while segments and segments[-1] == ANY_DEPTH:
        segments.pop()
    return Pattern(tuple(segments or ["*"]), anchored, folder=folder)


def _write(pattern: str) -> str:
    return f"write {json.dumps(pattern[:200], ensure_ascii=False)}"


def _find_slip(text: str) -> str | None:
    """Habits from other formats, which would make a valid pattern that matches nothing."""
    if found := re.search("[\b\f\n\r\t]", text):
        meant = re.sub("[\b\f\n\r\t]", lambda each: "/" + _ESCAPED[each[0]], text)
        cause = f"has a control character, which is what JSON reads \\{_ESCAPED[found[0]]} as"
        return f"{cause}; {_write(meant)}, or ? for the character itself"
    if re.search(r"\\ |^\\[#!]", text):
        meant = re.sub(r"\\(?= )|^\\", "", text)
        return f"has an escape, but \\ separates folders; {_write(meant)}"
    if found := re.search(r"(^|\s+)#\s|\s+#[^/]*$", text):
        meant = _write(text[: found.start()]) if found.start() else "remove the rule"
        return f"has a comment, which would be part of the name; {meant}, or ? for the #"
    return None


def _find_fault(path: str) -> str | None:
    if not path:
        return "is empty"
    if len(path) > MAX_PATTERN_LENGTH:
        return f"is longer than {MAX_PATTERN_LENGTH} characters"
    if found := re.match(r"(/|[A-Za-z]:|~/)/*", path):
        rest = path[found.end() :] or "*"
        kind = "starts with a '~' segment" if found[1] == "~/" else "is absolute"
        return f"{kind}; give the path from the top of the root: if it is {rest[:200]}, " + _write(
            f"./{rest}"
        )
    if found := re.search(r"[$\[\]{}\0]", path):
        return f"has {found[0]!r}; the only syntax is *, ? and **"
    for segment in (path.removeprefix("./") or ".").removesuffix("/").split("/"):
        if not segment:
            return "has an empty segment"
        if segment in (".", "..", "~"):
            return f"has a {segment!r} segment"
        if ANY_DEPTH in segment and segment != ANY_DEPTH:
            return "has ** inside a segment; ** stands alone between slashes"
    return None
