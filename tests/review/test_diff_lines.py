"""Colouring changes no character, and cannot hang the page."""

import random

import pytest
from pygments.lexer import RegexLexer
from pygments.token import Keyword

from policyfs.review import highlight
from policyfs.review.diff_lines import page_of


def plain(page):
    return [(*x[:3], "".join(text for _, text in x[3])) for x in page["lines"] if x[0] != "@"]


def test_lines_keep_their_numbers_across_pages_and_can_look_like_headers():
    patch = b"--- a/f\n+++ b/f\n@@ -7,2 +9,2 @@\n same\n--- a/f\n+@@ -1 +1 @@\n"
    assert plain(page_of(patch, "f", 2, 9)) == [
        ("-", 8, None, "-- a/f"),
        ("+", None, 10, "@@ -1 +1 @@"),
    ]
    assert page_of(patch, "f", 0, 3)["more"] and not page_of(patch, "f", 0, 4)["more"]


@pytest.mark.parametrize("name", ["a.py", "a.md", "a.html", "a.json", "a.yml", "a.rb", "Makefile"])
def test_the_text_is_exactly_the_files(name):
    chosen = random.Random(name)
    pieces = [*"\"'`#<>{}:\\\t\r\f\ufeff\u2028 a1", "```", "def ", "<<E", "/*"]
    lines = [(chosen.choice(" +-"), "".join(chosen.choices(pieces, k=9))) for _ in range(200)]
    patch = "@@ -1 +1 @@\n" + "".join(f"{mark}{text}\n" for mark, text in lines)
    assert [(x[0], x[3]) for x in plain(page_of(patch.encode(), name, 0, 999))] == lines


def test_a_runaway_lexer_leaves_the_text_plain(monkeypatch):
    class Runaway(RegexLexer):
        tokens = {"root": [("(a+)+b", Keyword)]}  # noqa: RUF012

    monkeypatch.setattr(highlight, "_lexer", lambda _: Runaway())
    assert highlight.highlighted("file", [["a" * 90]]) == [[("", "a" * 90)]]
