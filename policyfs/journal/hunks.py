"""A unified diff's hunks. difflib is quadratic, so it only gets what lies between lines that both
texts have exactly once."""

import bisect
import difflib
import io
from collections import Counter
from collections.abc import Iterator

_CONTEXT = 3
_MAX_COMPARED_PAIRS = 1_000_000  # a larger piece is shown as wholly replaced


class _Matcher(difflib.SequenceMatcher[bytes]):
    def __init__(self, old: list[bytes], new: list[bytes]) -> None:
        super().__init__(None, (), ())
        self._old, self._new = old, new

    def get_matching_blocks(self) -> list[difflib.Match]:
        blocks: list[list[int]] = []
        for a, b, size in _equal_runs(self._old, self._new):
            if blocks and (a - blocks[-1][2], b - blocks[-1][2]) == tuple(blocks[-1][:2]):
                blocks[-1][2] += size
            elif size:
                blocks.append([a, b, size])
        return [difflib.Match(*each) for each in [*blocks, [len(self._old), len(self._new), 0]]]


def hunks(old_text: bytes, new_text: bytes) -> Iterator[bytes]:
    old, new = io.BytesIO(old_text).readlines(), io.BytesIO(new_text).readlines()
    for hunk in _Matcher(old, new).get_grouped_opcodes(_CONTEXT):
        ranges = _range(hunk[0][1], hunk[-1][2]), _range(hunk[0][3], hunk[-1][4])
        yield b"@@ -%b +%b @@\n" % ranges
        for kind, old_start, old_end, new_start, new_end in hunk:
            yield from _marked(b" " if kind == "equal" else b"-", old[old_start:old_end])
            if kind != "equal":
                yield from _marked(b"+", new[new_start:new_end])


def _range(start: int, end: int) -> bytes:
    return b"%d,%d" % (start + (end > start), end - start)


def _marked(mark: bytes, lines: list[bytes]) -> Iterator[bytes]:
    for line in lines:
        yield mark + line + (b"" if line.endswith(b"\n") else b"\n\\ No newline at end of file\n")


def _equal_runs(old: list[bytes], new: list[bytes]) -> Iterator[tuple[int, int, int]]:
    a = b = 0
    for anchor_a, anchor_b in [*_anchors(old, new), (len(old), len(new))]:
        start_a, start_b, end_a, end_b = a, b, anchor_a, anchor_b
        while a < end_a and b < end_b and old[a] == new[b]:
            a, b = a + 1, b + 1
        while a < end_a and b < end_b and old[end_a - 1] == new[end_b - 1]:
            end_a, end_b = end_a - 1, end_b - 1
        yield start_a, start_b, a - start_a
        if 0 < (end_a - a) * (end_b - b) <= _MAX_COMPARED_PAIRS:
            matcher = difflib.SequenceMatcher(None, old[a:end_a], new[b:end_b])
            yield from ((a + i, b + j, size) for i, j, size in matcher.get_matching_blocks())
        yield end_a, end_b, anchor_a - end_a + (anchor_a < len(old))
        a, b = anchor_a + 1, anchor_b + 1


def _anchors(old: list[bytes], new: list[bytes]) -> list[tuple[int, int]]:
    """The longest sequence of unique lines that both have in the same order."""
    if not old or not new:
        return []
    in_old, in_new = Counter(old), Counter(new)
    positions = {line: b for b, line in enumerate(new) if in_new[line] == in_old[line] == 1}
    ends: list[tuple[int, int]] = []  # for each length, the sequence that ends soonest in `new`
    previous: dict[tuple[int, int], tuple[int, int] | None] = {}
    for a, line in enumerate(old):
        if (b := positions.get(line)) is not None:
            length = bisect.bisect(ends, (b, a))
            previous[b, a] = ends[length - 1] if length else None
            ends[length : length + 1] = [(b, a)]
    anchors, step = [], ends[-1] if ends else None
    while step:
        anchors.append(step[::-1])
        step = previous[step]
    return anchors[::-1]
