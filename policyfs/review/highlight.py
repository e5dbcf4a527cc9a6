"""Colours code. The result is text with class names, never markup."""

import contextlib
import functools
import signal
from collections.abc import Iterator
from typing import Any, NoReturn

from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_for_filename
from pygments.token import Comment, Generic, Keyword, Name, Number, Operator, String

Span = tuple[str, str]  # a class, and text

_CPU_SECONDS = 0.5
_CLASSES: tuple[tuple[Any, str], ...] = (
    (Comment, "comment"),
    (String, "string"),
    (Number, "constant"),
    (Keyword.Constant, "constant"),
    (Keyword, "keyword"),
    (Operator.Word, "keyword"),
    (Name.Function, "name"),
    (Name.Class, "name"),
    (Name.Decorator, "name"),
    (Name.Tag, "constant"),
    (Name.Attribute, "constant"),
    (Name.Builtin, "constant"),
    (Name.Variable, "constant"),
    (Generic.Heading, "constant"),
    (Generic.Subheading, "constant"),
)


class _TooSlow(Exception):
    pass


@functools.lru_cache(256)
def _lexer(file_name: str) -> Lexer | None:
    found = find_lexer_class_for_filename(file_name)
    return found() if found else None


@contextlib.contextmanager
def _time_limit() -> Iterator[None]:
    """Only a signal stops a runaway regular expression, so this needs the main thread."""

    def stop(*_: object) -> NoReturn:
        raise _TooSlow

    signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def highlighted(file_name: str, pieces: list[list[str]]) -> list[list[Span]]:
    """The spans of each line. Each piece is a run of lines that follow each other in the file."""
    lines = [line for piece in pieces for line in piece]
    spans: list[list[Span]] = []
    if lexer := _lexer(file_name):
        with contextlib.suppress(_TooSlow), _time_limit():
            for piece in pieces:
                spans += _lexed(lexer, piece)
    # A lexer may drop or alter text, and what is reviewed must be what is in the file.
    return [
        spans[at] if at < len(spans) and "".join(t for _, t in spans[at]) == line else [("", line)]
        for at, line in enumerate(lines)
    ]


def _lexed(lexer: Lexer, lines: list[str]) -> list[list[Span]]:
    spans: list[list[Span]] = [[]]
    for _, token, text in lexer.get_tokens_unprocessed("\n".join(lines) + "\n"):
        name = next((name for kind, name in _CLASSES if token in kind), "")
        for at, part in enumerate(text.split("\n")):
            if at:
                spans.append([])
            if spans[-1] and spans[-1][-1][0] == name:
                part = spans[-1].pop()[1] + part  # noqa: PLW2901
            spans[-1].append((name, part))
    return spans[: len(lines)]
