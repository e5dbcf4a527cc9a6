"""The built-in functions of local policies: those that regorus gets right, and stand-ins.

tests/policy/test_rego_opa.py holds every one of them against OPA. A stand-in raises where OPA's
function fails or where its result is not certain, and that denies the request.
"""

import base64
import math
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote_plus, unquote_plus

from policyfs.policy.rego import globs, regexes
from policyfs.policy.rego.regexes import PatternError

CHANGING = {"time.now_ns", "rand.intn", "uuid.rfc4122"}

_AS_THEY_ARE = """
    abs array.concat array.reverse array.slice base64.encode base64url.encode
    base64url.encode_no_pad bits.and bits.lsh bits.negate bits.or bits.rsh bits.xor concat contains
    endswith graph.reachable hex.decode hex.encode intersection is_array is_boolean is_null
    is_number is_object is_set is_string json.is_valid json.patch json.unmarshal max min
    net.cidr_contains net.cidr_expand net.cidr_is_valid numbers.range numbers.range_step
    object.filter object.get object.keys object.remove object.union object.union_n
    print product round semver.compare sort split startswith strings.any_prefix_match
    strings.any_suffix_match strings.reverse sum time.clock time.date time.format
    time.parse_duration_ns time.weekday trim trim_left trim_prefix trim_right trim_space
    trim_suffix type_name union units.parse walk
"""

# Where the regular expression stands among the arguments.
REGEX_AT = {
    "regex.match": 0,
    "regex.find_n": 0,
    "regex.find_all_string_submatch_n": 0,
    "regex.split": 0,
    "regex.replace": 1,
}

# Stand-ins that are better written in Rego. In regorus, `count` takes an emoji for two characters,
# and `in` is false where OPA's is undefined.
PACKAGE = "policyfs_functions"
IN_REGO = {
    name: f"data.{PACKAGE}.opa_{name.replace('.', '_')}"
    for name in ("count", "regex.split", "json.marshal", "time.parse_rfc3339_ns")
}
MODULE = r"""package policyfs_functions
has(value, collection) := value in collection
has_pair(key, value, collection) := (key, value in collection)
opa_count(x) := count(split(x, "")) if is_string(x) else := count(x)
opa_regex_split(pattern, text) := regex.split(pattern, text) if {
    matches := regex.find_n(pattern, text, -1)
    policyfs_require(count([1 | "" in matches]) == 0, "regex.split cannot split at an empty match")
}
opa_json_marshal(x) := strings.replace_n(
    {"<": `\u003c`, ">": `\u003e`, "&": `\u0026`, "\u2028": `\u2028`, "\u2029": `\u2029`},
    json.marshal(x),
)
opa_time_parse_rfc3339_ns(text) := time.parse_rfc3339_ns(text) if {
    plain := regex.match(`^[0-9-]+T[0-9:]+:[0-5][0-9](\.[0-9]+)?(Z|[-+][0-9:]+)$`, text)
    policyfs_require(plain, "expects a time such as 2030-01-31T12:00:00Z")
}
"""

INSTEAD = {
    "regex.template_match": "regex.match",
    "json.filter": "object.filter",
    "json.remove": "object.remove",
    "object.subset": "`every`",
    "time.parse_ns": "time.parse_rfc3339_ns",
    "time.diff": "the difference of the nanoseconds",
    "time.add_date": "a sum of nanoseconds",
    "units.parse_bytes": "units.parse",
}

_VERB = re.compile(r"%(?:%|[sv]|(?:0?[1-9][0-9]?)?d)")
_SHOWN_BY: dict[str, list[type]] = {"s": [str], "d": [int], "v": [str, int]}


def _require(condition: Any, complaint: str) -> bool:
    if not condition:
        raise ValueError(complaint)
    return True


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"expects a string, not {value!r:.40}")
    return value


def _regex(pattern: Any) -> str:
    return regexes.translate(_text(pattern))


def _glob(pattern: Any, delimiters: Any) -> str:
    if delimiters is None:
        return globs.translate(_text(pattern), "")
    if not isinstance(delimiters, list) or any(len(_text(each)) != 1 for each in delimiters):
        raise PatternError('the delimiters must be null or a list of characters, such as ["/"]')
    return globs.translate(_text(pattern), "".join(delimiters) or ".")


def _format(template: Any) -> str:
    if "%" in _VERB.sub("", _text(template)):
        raise PatternError(f"the format {template!r} may only use %s, %v, %d and %%")
    return str(template)


def _sprintf(template: Any, values: Any) -> str:
    verbs = [verb for verb in _VERB.findall(_format(template)) if verb != "%%"]
    if not isinstance(values, list) or len(values) != len(verbs):
        raise ValueError(f"expects a list of {len(verbs)} values")
    for verb, value in zip(verbs, values, strict=True):
        if type(value) not in _SHOWN_BY[verb[-1]]:
            raise ValueError(f"{verb} cannot show {value!r:.40}; %s takes text, %d a whole number")
    return _VERB.sub(lambda verb: verb[0].replace("v", "s"), template) % tuple(values)


def _lower(text: Any) -> str:
    """Go maps each character by itself to one character."""
    return _text(text).replace("İ", "i").replace("Σ", "\N{GREEK SMALL LETTER SIGMA}").lower()


def _upper(text: Any) -> str:
    if len(whole := _text(text).upper()) == len(text):
        return whole
    return "".join(next(s for s in (c.upper(), c.title(), c) if len(s) == 1) for c in text)


def _indexes(text: Any, part: Any) -> list[int]:
    _require(_text(part), "cannot look for an empty string")
    return [at for at in range(len(_text(text))) if text.startswith(part, at)]


def _replace_n(pairs: Any, text: Any) -> str:
    """In one pass, so that nothing is replaced twice."""
    if not isinstance(pairs, dict) or not all(map(_text, pairs)):
        raise ValueError("expects an object whose keys are not empty")
    new = {old: _text(pairs[old]) for old in sorted(pairs)}
    return re.sub("|".join(map(re.escape, new)) or "(?!)", lambda old: new[old[0]], _text(text))


def _replace(text: Any, old: Any, new: Any) -> str:
    _require(old != "" or _text(text).isascii(), "cannot replace an empty string")
    return _text(text).replace(_text(old), _text(new))


def _substring(text: Any, start: Any, length: Any) -> str:
    _require(type(start) is type(length) is int and start >= 0, "expects whole numbers from 0")
    return _text(text)[start : None if length < 0 else start + length]


def _rounded(number: Any, rounding: Callable[[float], int]) -> int:
    is_safe = type(number) in (int, float) and not -1 < number < 0  # where OPA rounds wrongly
    _require(is_safe, "expects a number that is not between -1 and 0")
    return rounding(number)


def _format_int(number: Any, base: Any) -> str:
    return format(_rounded(number, math.trunc), {2: "b", 8: "o", 10: "d", 16: "x"}[base])


def _to_number(value: Any) -> Any:
    if isinstance(value, str):
        _require(re.fullmatch(r"-?[0-9]{1,15}(\.[0-9]+)?", value), "expects a decimal number")
        return float(value) if "." in value else int(value)
    return (value or 0) + 0 if value is None or isinstance(value, int | float) else _text(value)


def _decode_base64(text: Any, extra: str) -> str:
    """Only the one spelling that an encoder gives."""
    decoded = base64.b64decode(_text(text), extra)
    _require(base64.b64encode(decoded, extra.encode()).decode() == text, "expects plain base64")
    return decoded.decode()


def _decode_base64url(text: Any) -> str:
    return _decode_base64(text if "=" in _text(text) else text + "=" * (-len(text) % 4), "-_")


def _decode_query(text: Any) -> str:
    _require(not re.search("%(?![0-9A-Fa-f]{2})", _text(text)), "has a % without two digits")
    return unquote_plus(text, errors="strict")


# What prepares an argument. On a constant, that is done once, at load.
PREPARERS: dict[str, Callable[..., str]] = {
    "policyfs_regex": _regex,
    "policyfs_glob": _glob,
    "policyfs_format": _format,
}

# An extension takes the place of a built-in function of the same name.
_STAND_INS: dict[str, Callable[..., Any]] = {
    "replace": _replace,
    "substring": _substring,
    "ceil": lambda number: _rounded(number, math.ceil),
    "floor": lambda number: _rounded(number, math.floor),
    "format_int": _format_int,
    "to_number": _to_number,
    "trace": lambda note: _text(note) is not None,
    "base64.decode": lambda text: _decode_base64(text, "+/"),
    "base64url.decode": _decode_base64url,
    "urlquery.decode": _decode_query,
    "urlquery.encode": lambda text: quote_plus(_text(text)),
    "lower": _lower,
    "upper": _upper,
    "sprintf": _sprintf,
    "indexof": lambda text, part: [*_indexes(text, part), -1][0],
    "indexof_n": _indexes,
    "strings.count": lambda text, part: _text(text).count(_text(part)),
    "strings.replace_n": _replace_n,
    "glob.quote_meta": lambda text: re.sub(r"[*?\\\[\]{}]", r"\\\g<0>", _text(text)),
    "regex.is_valid": lambda pattern: isinstance(pattern, str) and _regex(pattern) is not None,
}
EXTENSIONS = _STAND_INS | PREPARERS | {"policyfs_require": _require}

REWRITTEN = {"glob.match", *REGEX_AT, *IN_REGO}
AVAILABLE = {*CHANGING, *_AS_THEY_ARE.split(), *REWRITTEN, *_STAND_INS}
