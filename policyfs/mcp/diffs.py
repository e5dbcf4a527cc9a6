"""The diff that edit_file returns. Only touched lines are compared, so file size costs little."""

import difflib
import re
from collections.abc import Iterator

from policyfs.mcp.edits import Draft, with_lf
from policyfs.mcp.lines import Lines

_CONTEXT = 4
_MAX_COMPARED_LINES = 2000  # difflib is quadratic; a larger piece is shown as wholly replaced


class _KnownMatches(difflib.SequenceMatcher[str]):
    def __init__(self, blocks: list[difflib.Match]) -> None:
        super().__init__()
        self._blocks = blocks

    def get_matching_blocks(self) -> list[difflib.Match]:
        return self._blocks


def fenced_diff(path: str, original: str, draft: Draft) -> str:
    old, new = Lines(with_lf(original), "\n"), Lines(with_lf(draft.text), "\n")
    parts = [f"Index: {path}\n{'=' * 67}\n--- {path}\toriginal\n+++ {path}\tmodified\n"]
    blocks = [
        *_joined(_equal_runs(old, new, draft.untouched)),
        difflib.Match(len(old), len(new), 0),
    ]
    for hunk in _KnownMatches(blocks).get_grouped_opcodes(_CONTEXT):
        (_, old_from, _, new_from, _), (_, _, old_to, _, new_to) = hunk[0], hunk[-1]
        parts.append(f"@@ -{_span(old_from, old_to)} +{_span(new_from, new_to)} @@\n")
        for kind, old_start, old_end, new_start, new_end in hunk:
            parts += _marked(" " if kind == "equal" else "-", _lines(old, old_start, old_end))
            if kind != "equal":
                parts += _marked("+", _lines(new, new_start, new_end))
    diff = "".join(parts)
    fence = max(re.findall("```+", diff), key=len, default="``") + "`"
    return f"{fence}diff\n{diff}{fence}\n\n"


def _lines(text: Lines[str], first: int, end: int) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text.between(first, end))


def _equal_runs(
    old: Lines[str], new: Lines[str], untouched: list[difflib.Match]
) -> Iterator[difflib.Match]:
    """The untouched lines, and the equal ones between them."""
    old_at = new_at = 0
    real = [run._replace(size=min(run.size, len(new) - run.b)) for run in untouched]
    for run in [*(run for run in real if run.size > 0), difflib.Match(len(old), len(new), 0)]:
        was, now, size = run
        if 0 < was - old_at <= _MAX_COMPARED_LINES and 0 < now - new_at <= _MAX_COMPARED_LINES:
            sides = _lines(old, old_at, was), _lines(new, new_at, now)
            for a, b, equal in difflib.SequenceMatcher(None, *sides).get_matching_blocks():
                yield difflib.Match(old_at + a, new_at + b, equal)
        yield run
        old_at, new_at = was + size, now + size


def _joined(runs: Iterator[difflib.Match]) -> list[difflib.Match]:
    joined: list[difflib.Match] = []
    for run in runs:
        if joined and run.a - joined[-1].a == run.b - joined[-1].b == joined[-1].size:
            joined[-1] = joined[-1]._replace(size=joined[-1].size + run.size)
        elif run.size:
            joined.append(run)
    return joined


def _span(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"


def _marked(mark: str, lines: list[str]) -> Iterator[str]:
    for line in lines:
        yield mark + line + ("" if line.endswith("\n") else "\n\\ No newline at end of file\n")
