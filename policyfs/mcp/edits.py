"""Replacing pieces of a text. All that lies outside a piece stays as it was, byte for byte."""

from collections import defaultdict, deque
from difflib import Match

from policyfs.mcp.errors import ToolError
from policyfs.mcp.lines import Lines

_BOM = "\ufeff"


def with_lf(text: str) -> str:
    return text.replace("\r\n", "\n")


class Draft:
    def __init__(self, text: str) -> None:
        self._bom = _BOM if text.startswith(_BOM) else ""
        self._body = text.removeprefix(_BOM)
        # Runs of lines that no edit has touched: where they were, where they are, how many.
        self.untouched = [Match(0, 0, text.count("\n") + 1)]

    @property
    def text(self) -> str:
        return self._bom + self._body

    def replace(self, old_text: str, new_text: str) -> None:
        plain, old, new = with_lf(self._body), with_lf(old_text), with_lf(new_text)
        if self._bom and old.startswith(_BOM):
            old, new = old[1:], new.removeprefix(_BOM)
        start = _only_place(plain, old, old_text)
        if start is not None:
            self._splice(plain, start, start + len(old), new)
        elif loose := _loose_match(plain, old, new, old_text):
            self._splice(plain, *loose)
        else:
            raise ToolError(f"Could not find exact match for edit:\n{old_text}")

    def _splice(self, plain: str, start: int, end: int, new: str) -> None:
        """`start` and `end` count in `plain`, the text without the CR of each CRLF."""
        lines = Lines(self._body, "\n")

        def locate(offset: int) -> tuple[int, int]:
            line, column = plain.count("\n", 0, offset), offset - plain.rfind("\n", 0, offset) - 1
            return line, lines.start(line) + column

        (first, start), (last, end) = locate(start), locate(end)
        self._touch(first, last + 1, new.count("\n") + 1)
        nearest_break = self._body.find("\n", start)
        if nearest_break < 0:
            nearest_break = self._body.rfind("\n")
        crlf = nearest_break > 0 and self._body[nearest_break - 1] == "\r"
        new = _with_endings(new, self._body[start:end], "\r\n" if crlf else "\n")
        self._body = self._body[:start] + new + self._body[end:]

    def _touch(self, first: int, end: int, new_count: int) -> None:
        runs, growth = [], new_count - (end - first)
        for was, now, size in self.untouched:
            skipped = max(0, end - now)
            before = Match(was, now, min(size, first - now))
            after = Match(was + skipped, now + skipped + growth, size - skipped)
            runs += [run for run in (before, after) if run.size > 0]
        self.untouched = runs


def _with_endings(new: str, replaced: str, usual: str) -> str:
    """Where endings are mixed, a line that the edit only repeats keeps its own."""
    known = defaultdict[str, deque[str]](deque)
    for line in replaced.split("\n")[:-1]:
        known[line.removesuffix("\r")].append(line + "\n")
    *whole, rest = new.split("\n")
    return "".join(known[line].popleft() if known[line] else line + usual for line in whole) + rest


def _only_place(text: str, piece: str, old_text: str) -> int | None:
    start = text.find(piece)
    if start >= 0 and text.find(piece, start + 1) >= 0:
        advice = "Add neighbouring lines to oldText until it is unique"
        raise ToolError(f"Found more than one match for edit. {advice}:\n{old_text}")
    return None if start < 0 else start


def _loose_match(plain: str, old: str, new: str, old_text: str) -> tuple[int, int, str] | None:
    """Whole lines that differ only in the space around them, and `new` indented to suit."""
    if not old.strip():
        return None
    lines, wanted = Lines(plain, "\n"), old.removesuffix("\n").split("\n")
    bare = "".join(_stripped(piece.split("\n")) for piece in lines.in_pieces())
    at = _only_place(f"\n{bare}\n", f"\n{_stripped(wanted)}\n", old_text)
    if at is None:
        return None
    first = bare.count("\n", 0, at)
    found = lines.between(first, first + len(wanted)).split("\n")[: len(wanted)]
    indents: dict[str, str] = {}
    for written, real in zip(wanted, found, strict=True):
        if real.strip() and indents.setdefault(_indent(written), _indent(real)) != _indent(real):
            return None  # the nesting differs, and a guess could change what the code means
    start = lines.start(first)
    end = min(start + len("\n".join(found)) + old.endswith("\n"), len(plain))
    return start, end, "\n".join(_reindented(line, indents) for line in new.split("\n"))


def _stripped(lines: list[str]) -> str:
    return "\n".join(map(str.strip, lines))


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def _reindented(line: str, indents: dict[str, str]) -> str:
    known = max(filter(line.startswith, indents), key=len, default=None)
    return line if known is None or not line.strip() else indents[known] + line[len(known) :]
