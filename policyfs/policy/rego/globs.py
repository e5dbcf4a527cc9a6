"""Turns a pattern of `glob.match` into a regular expression, since regorus's globs are not OPA's.

OPA's matcher (gobwas/glob 0.2.3) has faults of its own. One is in daily use and is kept: the texts
around a `**` may overlap, so that `/a/**/b` matches `/a/b`. A pattern that meets another is
refused, with the regular expression that says what it means.
"""

import functools
import itertools
import re
from typing import NamedTuple

from policyfs.policy.rego.regexes import PatternError, compilable, literal

_TOKEN = re.compile(r"\*\*?|\[(?:!?[^!]-.|!.-.|(?:\\.|[^\]\\])*)\]|\\?.", re.DOTALL)
_MAX_TOKENS = 500
_ANYTHING = ".*"


class _Part(NamedTuple):
    regex: str
    length: int | None = None  # in characters, if that is fixed
    text: str | None = None  # if it matches nothing else
    choices: tuple[tuple["_Part", ...], ...] = ()


@functools.lru_cache(maxsize=4096)
def translate(pattern: str, delimiters: str) -> str:
    try:
        reader = _Reader(pattern, delimiters)
        parts = reader.sequence()
        regex = reader.joined(parts)
        if reader.fault:
            meant = "".join(part.regex for part in parts)
            raise PatternError(
                f"{reader.fault}; write regex.match(`(?s)^{meant}$`, …) in place of glob.match"
            )
        return compilable(f"(?s)^{regex}$")
    except PatternError as error:
        raise PatternError(f"the glob {pattern!r} {error}") from None


class _Reader:
    def __init__(self, pattern: str, delimiters: str) -> None:
        self._tokens: list[str] = _TOKEN.findall(pattern)[::-1]
        if len(self._tokens) > _MAX_TOKENS or self._tokens.count("{") > 50:
            raise PatternError("is too long; split it")
        self._delimiters = delimiters
        self._one = f"[^{literal(delimiters)}]" if delimiters else "."
        self.fault = ""
        if re.search("[\0\ufffd]", pattern):
            self.fault = "has a character that OPA cannot read"

    def sequence(self, in_braces: bool = False) -> list[_Part]:
        parts: list[_Part] = []
        text = ""
        while self._tokens and not (in_braces and self._tokens[-1] in ",}"):
            token = self._tokens.pop()
            if token in ("\\", "["):
                raise PatternError(f"has a lone {token}; write \\{token} for the character")
            if token[0] in "*?[{":
                parts += [*_text(text), self._wildcard(token)]
                text = ""
            else:
                text += token[-1]
        return parts + _text(text)

    def _wildcard(self, token: str) -> _Part:
        if token == "{":
            return self._braces()
        if token == "?":
            self.fault = "has a ?, which OPA gets wrong on names that are not ASCII"
            return _Part(self._one, 1)
        if token[0] == "[":
            return self._brackets(token[1:-1])
        return _Part(_ANYTHING if token == "**" else f"{self._one}*")

    def _brackets(self, inside: str) -> _Part:
        listed = inside.removeprefix("!")
        is_range = len(listed) == 3 and listed[1] == "-"
        if not listed or (is_range and listed[0] > listed[2]):
            raise PatternError(f"has [{inside}], which holds no character")
        if listed != inside or not listed.isascii():
            self.fault = f"has [{inside}], which OPA gets wrong on names that are not ASCII"
        elif not is_range and "-" in listed[1:]:
            self.fault = f"has [{inside}], but OPA takes either one range or a list"
        characters = listed if is_range else re.sub(r"(?s)\\(.)", r"\1", listed)
        if listed == inside and len(characters) == 1:
            return _text(characters)[0]
        members = re.sub(
            r"(?s)(.)(?:-(.))?",
            lambda m: "-".join(map(literal, filter(None, m.groups()))),
            characters,
        )
        return _Part(f"[{'^' * (listed != inside)}{members}]", 1)

    def _braces(self) -> _Part:
        choices = []
        while True:
            choices.append(tuple(self.sequence(in_braces=True)))
            if not self._tokens:
                raise PatternError("has a lone {; write \\{ for the character")
            if self._tokens.pop() == "}":
                break
        spelt = ["".join(part.regex for part in choice) for choice in choices]
        lengths = {sum(part.length or 0 for part in choice) for choice in choices}
        if len(set(spelt)) < max(len(spelt), 2):
            self.fault = "has braces with one choice, or with one twice"
        elif not all(map(_is_text, choices)):
            lengths = set()
            if not _are_sound(choices):
                self.fault = "has a mix of choices in braces that OPA gets wrong"
        length = lengths.pop() if len(lengths) == 1 else None
        return _Part(f"(?:{'|'.join(spelt)})", length, None, tuple(choices))

    def joined(self, parts: list[_Part]) -> str:
        glued: list[_Part] = []
        for is_fixed, grouped in itertools.groupby(parts, lambda part: part.length is not None):
            run = list(grouped)
            regex = "".join(part.regex for part in run)
            if len(run) == 1:
                glued += run
            elif is_fixed:
                if not regex.isascii():
                    self.fault = "has [ or { beside text that is not ASCII, which OPA gets wrong"
                glued.append(_Part(regex, sum(part.length or 0 for part in run)))
            else:
                if not self._may_adjoin(run):
                    self.fault = "has wildcards side by side, which OPA gets wrong"
                glued.append(_Part(regex))
        return _split(glued)

    def _may_adjoin(self, run: list[_Part]) -> bool:
        """Only a star and braces that hold texts, such as `*{.pem,.pkcs12}`."""
        texts = [c for part in run for c in part.choices if c and _is_text(c)]
        return (
            len(run) == 2
            and len(self._delimiters) < 2
            and len(texts) == sum(len(part.choices) for part in run) > 0
        )


def _text(text: str) -> list[_Part]:
    return [_Part(literal(text), len(text), text)] if text else []


def _is_text(choice: tuple[_Part, ...]) -> bool:
    return len(choice) < 2 and all(part.text for part in choice)


def _are_sound(choices: list[tuple[_Part, ...]]) -> bool:
    """Whether OPA is right on braces that hold wildcards. It factors out what all choices share."""
    shapes = [tuple(part.text is None for part in choice) for choice in choices]
    stars = [part for choice in choices for part in choice if part.text is None]
    if any(part.choices or part.length for part in stars):
        return False
    if not set(shapes) <= {(), (False,), (True, False), (False, True)}:
        return False
    if len(set(shapes)) == 1:
        return True
    if all(choices) and any(len({choice[end] for choice in choices}) == 1 for end in (0, -1)):
        return False
    # It takes the length of the later choices for that of all, if only the first have stars.
    later = list(itertools.dropwhile(lambda choice: not _is_text(choice), choices))
    return len({c[0].length if c else 0 for c in later if _is_text(c)}) != 1 or not all(
        map(_is_text, later)
    )


def _split(parts: list[_Part]) -> str:
    """OPA splits at the last of the longest fixed parts, and that decides where texts overlap."""
    regex = "".join(part.regex for part in parts)
    if len(parts) < 3:
        return regex
    if len(parts) == 3 and parts[1].regex == _ANYTHING and parts[0].text and parts[2].text:
        start, end = parts[0].text, parts[2].text
        shared = [n for n in range(1, len(end) + 1) if start.endswith(end[:n])]
        return f"(?:{'|'.join([regex, *(literal(start + end[n:]) for n in shared)])})"
    middle = max(range(len(parts)), key=lambda n: (parts[n].length or 0, n))
    return _split(parts[:middle]) + parts[middle].regex + _split(parts[middle + 1 :])
