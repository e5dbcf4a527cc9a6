"""Glob patterns as the reference server reads them: `**`, braces, extglobs and a leading `!`."""

import functools
from collections.abc import Callable, Sequence

from policyfs.mcp.errors import ToolError

Matcher = Callable[[str], object]

_MATCH_SECONDS = 1


@functools.lru_cache(maxsize=64)
def _compiled(pattern: str) -> Matcher:
    # Imported late to keep the start short. Unlike `re`, `regex` can be stopped when a pattern
    # runs away, and lets other threads work meanwhile.
    import regex
    from wcmatch import glob

    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.EXTGLOB | glob.FORCEUNIX
    wanted = pattern.lstrip("!")
    negated = (len(pattern) - len(wanted)) % 2
    try:
        choices = "|".join(glob.translate(wanted, flags=flags)[0]) or "(?!)"
        expression = regex.compile(f"(?!{choices})" if negated else choices)
    except Exception as error:  # wcmatch's own errors have no public base class
        raise ToolError(f"Invalid glob pattern {pattern!r}: {error}") from None

    def matches(path: str) -> object:
        try:
            return expression.match(path, timeout=_MATCH_SECONDS)
        except TimeoutError:
            raise ToolError(f"The glob pattern {pattern!r} is too slow; simplify it") from None

    return matches


def any_of(patterns: Sequence[str]) -> Matcher:
    matchers = [_compiled(pattern) for pattern in patterns]
    if len(matchers) == 1:
        return matchers[0]
    return lambda path: any(matches(path) for matches in matchers)


def deepest_match(pattern: str) -> float:
    """How many folders down a match can lie."""
    return float("inf") if "**" in pattern or pattern.startswith("!") else pattern.count("/")
