"""One page of a patch, as numbered lines with their colours."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby, islice, pairwise, takewhile
from typing import Any

from policyfs.review.highlight import Span, highlighted

MAX_LINE_CHARACTERS = 2000
_HUNK = re.compile(rb"@@ -(\d+)(?:,\d+)? \+(\d+)")
_MODES = re.compile(rb"^(old|new|new file|deleted file) mode (\d+)$", re.MULTILINE)


@dataclass(slots=True)
class _Line:
    mark: str  # a space, + or -; @ for a hunk's head; \ for git's remark on the line before
    old: int | None
    new: int | None
    text: str
    left_out: int  # characters
    spans: list[Span] = field(default_factory=list)


def modes(patch: bytes) -> dict[str, str]:
    head = patch[: patch.find(b"\n@@ ")] if b"\n@@ " in patch else patch
    return {which.decode(): mode.decode() for which, mode in _MODES.findall(head)}


def page_of(patch: bytes, file_name: str, first: int, count: int) -> dict[str, Any]:
    lines = [_line(*each) for each in islice(_numbered(patch), first, first + count + 1)]
    lines, more = lines[:count], len(lines) > count
    _colour(lines, file_name)
    _stress_what_differs(lines)
    return {"lines": [(x.mark, x.old, x.new, x.spans, x.left_out) for x in lines], "more": more}


def _numbered(patch: bytes) -> Iterator[tuple[bytes, int, int]]:
    old = new = 0
    in_hunk = False
    for line in io.BytesIO(patch):
        if head := _HUNK.match(line):
            old, new, in_hunk = int(head[1]), int(head[2]), True
        elif line[:1] not in b" +-\\":
            in_hunk = False  # a file that became a link has two patches
        if in_hunk:
            yield line, old, new
            old, new = old + (line[:1] in b" -"), new + (line[:1] in b" +")


def _line(raw: bytes, old: int, new: int) -> _Line:
    whole = raw.removesuffix(b"\n").decode(errors="surrogateescape")
    mark, text = whole[0], whole if whole[0] == "@" else whole[1:]
    shown = text[:MAX_LINE_CHARACTERS]
    numbers = old if mark in " -" else None, new if mark in " +" else None
    return _Line(mark, *numbers, shown, len(text) - len(shown), [("", shown)])


def _colour(lines: list[_Line], file_name: str) -> None:
    hunks = [list(hunk) for _, hunk in groupby(lines, lambda line: line.mark == "@")]
    sides = [[x for x in hunk if x.mark in marks] for marks in (" -", " +") for hunk in hunks]
    sides = [side for side in sides if side]
    spans = highlighted(file_name, [[line.text for line in side] for side in sides])
    for line, coloured in zip((line for side in sides for line in side), spans, strict=True):
        line.spans = coloured


def _stress_what_differs(lines: list[_Line]) -> None:
    """Where lines are replaced one for one, and are more alike than not."""
    runs = [list(run) for _, run in groupby(lines, lambda line: line.mark)]
    for removed, added in pairwise(runs):
        if (removed[0].mark, added[0].mark, len(removed)) != ("-", "+", len(added)):
            continue
        for pair in zip(removed, added, strict=True):
            start = _same_start(*(line.text for line in pair))
            end = _same_start(*(line.text[start:][::-1] for line in pair))
            if 2 * (start + end) >= min(len(line.text) for line in pair):
                for line in pair:
                    line.spans = list(_stressed(line.spans, start, len(line.text) - end))


def _same_start(a: str, b: str) -> int:
    return len([*takewhile(bool, map(str.__eq__, a, b))])


def _stressed(spans: list[Span], start: int, end: int) -> Iterator[Span]:
    for name, text in spans:
        a, b = max(start, 0), max(end, 0)
        parts = (name, text[:a]), (f"{name} differs", text[a:b]), (name, text[b:])
        yield from (part for part in parts if part[1])
        start, end = start - len(text), end - len(text)
