"""Coloured output for the owner's commands: plain in a pipe, and never wrapped or cut.

Text reaches rich only as escaped segments, so no file name is read as markup or as an escape.
"""

import contextlib
import itertools
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.live import Live
from rich.segment import Segment, Segments
from rich.spinner import Spinner
from rich.style import Style

from policyfs.cli.terminal import printable

Span = tuple[str, str]  # a text and its rich style
Line = Sequence[Span]

_COLOURS = {
    "green": "normal allow ok",
    "yellow": "read_only redact warning",
    "magenta": "protected missing",
    "cyan": "redacted",
    "red": "hidden deny failed",
}
_STYLES = {word: colour for colour, words in _COLOURS.items() for word in words.split()}
_LINES_AT_ONCE = 500
_PATIENCE_SECONDS = 0.3


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError


def show(lines: Iterable[Line]) -> None:
    console, remaining = _Console(), iter(lines)
    while batch := list(itertools.islice(remaining, _LINES_AT_ONCE)):
        console.print(Segments(_segments(batch)), end="", crop=False)


def _segments(lines: Iterable[Line]) -> Iterator[Segment]:
    for line in lines:
        for text, style in line:
            yield Segment(printable(text), Style.parse(style) if style else None)
        yield Segment.line()


def coloured(word: str, width: int = 0) -> Span:
    """A level, a verdict or a status, in its colour."""
    return word.ljust(width), _STYLES.get(word, "")


def heading(text: str) -> list[Line]:
    return [[], [(text, "bold")]]


def columns(rows: Sequence[Line], indent: str = "  ") -> Iterator[Line]:
    """Each span is a cell."""
    widths = [
        max(cell_len(printable(text)) for text, _ in column)
        for column in itertools.zip_longest(*rows, fillvalue=("", ""))
    ]
    for row in rows:
        line, gap = [], indent
        for (text, style), width in zip(row, widths, strict=False):
            if text:
                line += [(gap, ""), (text, style)]
                gap = ""
            gap += " " * (width - cell_len(printable(text)) + 2 * bool(width))
        yield line


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def nearby(path: str) -> str:
    """Relative to the current folder, if it lies there."""
    relative = os.path.relpath(path)
    return path if relative.split("/")[0] == ".." or os.getcwd() == "/" else relative


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """A passing line on the terminal, once the work has taken long enough to wonder."""
    spinner, on_terminal = Spinner("dots"), sys.stderr.isatty()
    # No thread redraws it, since the caller may fork.
    live = Live(spinner, console=Console(stderr=True), auto_refresh=False, transient=True)
    due = time.monotonic() + _PATIENCE_SECONDS

    def report(text: str) -> None:
        nonlocal due
        if on_terminal and time.monotonic() > due:
            due = time.monotonic() + 0.1
            spinner.update(text=text)
            live.start()
            live.refresh()

    try:
        yield report
    finally:
        live.stop()
