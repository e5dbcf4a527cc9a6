"""The diff that edit_file returns. Only touched lines are compared, so file size costs little."""

import difflib
import re
from collections.abc import Iterator

from policyfs.mcp.edits import Draft, with_lf

_CONTEXT = 4
_MAX_COMPARED_LINES = 2000  # difflib is quadratic; a larger piece is shown as wholly replaced


class _KnownMatches(difflib.SequenceMatcher[str]):
    def __init__(self, blocks: list[difflib.Match]) -> None:
        super().__init__()
        self._blocks = blocks

    def get_matching_blocks(self) -> list[difflib.Match]:
        return self._blocks


def fenced_diff(path: str, original: str, draft: Draft) -> str:
    old, new = _lines(original), _lines(draft.text)
    parts = [f"Index: {path}\n{'=' * 67}\n--- {path}\toriginal\n+++ {path}\tmodified\n"]
    blocks = _blocks(_equal_lines(old, new, draft.origins), len(old), len(new))
    for hunk in _KnownMatches(blocks).get_grouped_opcodes(_CONTEXT):
        (_, old_from, _, new_from, _), (_, _, old_to, _, new_to) = hunk[0], hunk[-1]
        parts.append(f"@@ -{_span(old_from, old_to)} +{_span(new_from, new_to)} @@\n")
        for kind, old_start, old_end, new_start, new_end in hunk:
            parts += _marked(" " if kind == "equal" else "-", old[old_start:old_end])
            if kind != "equal":
                parts += _marked("+", new[new_start:new_end])
    diff = "".join(parts)
    fence = max(re.findall("```+", diff), key=len, default="``") + "`"
    return f"{fence}diff\n{diff}{fence}\n\n"


def _lines(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", with_lf(text))


def _equal_lines(
    old: list[str], new: list[str], origins: list[int | None]
) -> Iterator[tuple[int, int]]:
    """Pairs of line numbers: the untouched lines, and the equal ones between them."""
    untouched = [(was, now) for now, was in enumerate(origins[: len(new)]) if was is not None]
    old_at = new_at = 0
    for was, now in [*untouched, (len(old), len(new))]:
        if 0 < was - old_at <= _MAX_COMPARED_LINES and 0 < now - new_at <= _MAX_COMPARED_LINES:
            matcher = difflib.SequenceMatcher(None, old[old_at:was], new[new_at:now])
            for a, b, size in matcher.get_matching_blocks():
                yield from ((old_at + a + step, new_at + b + step) for step in range(size))
        if now < len(new):
            yield was, now
        old_at, new_at = was + 1, now + 1


def _blocks(
    pairs: Iterator[tuple[int, int]], old_count: int, new_count: int
) -> list[difflib.Match]:
    runs: list[list[int]] = []
    for was, now in pairs:
        if runs and was - runs[-1][0] == now - runs[-1][1] == runs[-1][2]:
            runs[-1][2] += 1
        else:
            runs.append([was, now, 1])
    return [difflib.Match(*run) for run in [*runs, [old_count, new_count, 0]]]


def _span(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"


def _marked(mark: str, lines: list[str]) -> Iterator[str]:
    for line in lines:
        yield mark + line + ("" if line.endswith("\n") else "\n\\ No newline at end of file\n")
