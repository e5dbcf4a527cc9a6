"""Respells OPA's regular expressions (Go's RE2 syntax) for regorus (Rust's `regex`).

The two look alike and differ: to Rust `\\w` takes accents, `\\<` is an anchor and `[a&&b]` is an
intersection. So each piece is read as Go reads it, and written in a form with one meaning.
"""

import functools
import json
import re
from collections.abc import Iterator

import regorus

_MAX_REPEAT = 1000  # Go's, for nested counts multiplied
_CLASSES = {"d": "0-9", "w": "0-9A-Za-z_", "s": r"\t\n\f\r\x20"}
_ANCHORS = {r"\A": r"\A", r"\z": r"\z", r"\b": r"(?-u:\b)", r"\B": r"(?-u:\B)", "^": "^", "$": "$"}
_CONTROLS = dict(zip("afnrtv", "\a\f\n\r\t\v", strict=True))
_POSIX = "alnum|alpha|ascii|blank|cntrl|digit|graph|lower|print|punct|space|upper|word|xdigit"

_CLASS = r"\\[dDwWsS]|\\[pP](?:\{[^}]*\}|.)"
_CHARACTER = r"\\x\{[0-9A-Fa-f]+\}|\\x[0-9A-Fa-f]{2}|\\0[0-7]{0,2}|\\[1-7][0-7]{1,2}|\\?."
_COUNT = "0|[1-9][0-9]*"
_PIECE = re.compile(
    rf"""(?P<repeat>(?:[*+?]|\{{(?P<least>{_COUNT})(?:,(?P<most>{_COUNT})?)?\}})\??)
    |(?P<flags>\(\?(?=[imsU-])[imsU]*(?:-[imsU]+)?\))
    |(?P<open>\((?:\?P?<\w+>|\?[imsU]*(?:-[imsU]+)?:|(?!\?)))
    |\\Q(?P<quoted>.*?)(?:\\E|\Z)|(?P<set>\[\^?)|(?P<named>{_CLASS})|{_CHARACTER}""",
    re.ASCII | re.DOTALL | re.VERBOSE,
)
_MEMBER = re.compile(
    rf"(?P<posix>\[:.*?:\])|(?P<named>{_CLASS})"
    rf"|(?P<low>{_CHARACTER})(?:-(?!\])(?P<high>{_CHARACTER}))?",
    re.DOTALL,
)


class PatternError(ValueError):
    """A pattern that is not valid, or that regorus cannot match as OPA does."""


def literal(text: str) -> str:
    """Text that stands for itself to Go and to Rust, inside brackets or outside."""
    return re.sub(r"[\\.+*?()|\[\]{}^$&~-]", r"\\\g<0>", text)


@functools.lru_cache(maxsize=4096)
def translate(pattern: str) -> str:
    try:
        return compilable("".join(_pieces(pattern)))
    except PatternError as error:
        raise PatternError(f"the regular expression {pattern!r} {error}") from None


def compilable(regex: str) -> str:
    engine = regorus.Engine()
    engine.set_input_json(json.dumps(regex))
    try:
        engine.eval_query('regex.match(input, "")')
    except RuntimeError as error:
        if "invalid regex" in str(error):
            raise PatternError("is not valid; put a backslash before a plain ( ) or [") from None
        raise PatternError("is too large for a local policy; split it, or repeat less") from None
    return regex


def _pieces(pattern: str) -> Iterator[str]:
    counts = [1]  # for each open group, the most copies that anything in it makes
    last = 0  # the same for what a repeat would apply to; 0 if it may not be repeated
    at = 0
    while piece := _PIECE.match(pattern, at):
        text, at, before, last = piece[0], piece.end(), last, 1
        if piece["repeat"]:
            if not before:
                raise PatternError(f"has nothing for {text} to repeat; put a backslash before it")
            digits = piece["most"] or piece["least"] or "1"
            counts[-1], last = max(counts[-1], before * int(digits[:5])), 0
            if counts[-1] > _MAX_REPEAT:
                raise PatternError(f"repeats more than {_MAX_REPEAT} times")
        elif piece["flags"] or text == "|":
            last = 0
        elif piece["open"]:
            counts.append(1)
            last = 0
        elif text == ")" and len(counts) > 1:
            last = counts.pop()
            counts[-1] = max(counts[-1], last)
        elif piece["quoted"] is not None:
            text, last = literal(piece["quoted"]), 1 if piece["quoted"] else 0
        elif piece["set"]:
            members, at = _members(pattern, at)
            text += f"{members}]"
        elif piece["named"]:
            text = _named_class(text)
        elif text == "(":
            raise PatternError("has a (? that RE2 lacks; for a lookaround, use a second test")
        elif text not in (".", ")"):
            text = _ANCHORS.get(text) or literal(_character(text))
        yield text


def _members(pattern: str, at: int) -> tuple[str, int]:
    """What stands between brackets, and where they end."""
    members = ""
    while not (members and pattern.startswith("]", at)):
        if not (member := _MEMBER.match(pattern, at)):
            raise PatternError(r"has a [ that is not closed; write \[ for the character")
        at = member.end()
        if member["posix"]:
            if not re.fullmatch(rf"\[:\^?({_POSIX}):\]", member[0]):
                raise PatternError(f"has the unknown class {member[0]}")
            members += member[0]
        elif member["named"]:
            members += _named_class(member[0])
        else:
            ends = filter(None, member.group("low", "high"))
            members += "-".join(f"\\x{{{ord(_character(end)):x}}}" for end in ends)
    return members, at + 1


def _named_class(text: str) -> str:
    negated, name = text[1].isupper(), text[2:].removeprefix("{").removesuffix("}")
    if text[1] not in "pP":
        return f"[{'^' * negated}{_CLASSES[text[1].lower()]}]"
    sign = "P" if negated != name.startswith("^") else "p"
    name = name.removeprefix("^")
    if re.fullmatch("[CLMNPSZ][a-z]?", name):
        return f"\\{sign}{{gc={name}}}"
    # Rust also knows each script by four letters, which Go does not.
    if re.fullmatch("[A-Z][a-z]+", name) and (len(name) != 4 or name == "Thai"):
        return f"\\{sign}{{sc={name}}}"
    raise PatternError(rf"has the class {text}; write it like \p{{Lu}} or \p{{Greek}}")


def _character(text: str) -> str:
    escaped = text[1:]
    if not text.startswith("\\"):
        return text
    if re.fullmatch("x.+|0|[0-7]{2,}", escaped):
        code = int(escaped.strip("x{}"), 16 if escaped[0] == "x" else 8)
        if code <= 0x10FFFF and not 0xD800 <= code <= 0xDFFF:
            return chr(code)
    elif escaped in _CONTROLS:
        return _CONTROLS[escaped]
    elif escaped and escaped.isascii() and not escaped.isalnum():
        return escaped
    raise PatternError(rf"has the unknown escape {text}; write \\ for a backslash")
