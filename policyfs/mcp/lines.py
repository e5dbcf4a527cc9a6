"""A text's lines by number. A list of them all could take 50 times the text's memory."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate
from typing import AnyStr, Generic

_BLOCK = 1 << 14


class Lines(Generic[AnyStr]):
    def __init__(self, text: AnyStr, newline: AnyStr) -> None:
        self._text: AnyStr = text
        self._newline: AnyStr = newline
        counts = (text.count(newline, at, at + _BLOCK) for at in range(0, len(text), _BLOCK))
        self._breaks_before = list(accumulate(counts, initial=0))

    def __len__(self) -> int:
        is_unfinished = bool(self._text) and not self._text.endswith(self._newline)
        return self._breaks_before[-1] + is_unfinished

    def start(self, number: int) -> int:
        """The offset of a line, counted from 0. Past the last line, the end of the text."""
        if not 0 < number <= self._breaks_before[-1]:
            return len(self._text) if number > 0 else 0
        block = bisect_left(self._breaks_before, number) - 1
        piece = self._text[block * _BLOCK : (block + 1) * _BLOCK]
        rest = piece.split(self._newline, number - self._breaks_before[block])[-1]
        return block * _BLOCK + len(piece) - len(rest)

    def between(self, first: int, end: int) -> AnyStr:
        return self._text[self.start(first) : self.start(end)]

    def in_pieces(self) -> Iterator[AnyStr]:
        """The whole text, cut between lines."""
        for first in range(0, len(self), _BLOCK):
            yield self.between(first, first + _BLOCK)
