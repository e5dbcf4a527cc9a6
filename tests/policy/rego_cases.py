"""Generates small policies and inputs, on which local Rego is held against OPA.

A case is (the rules of a module, a list of inputs). Its rule `result` is what is compared.
"""

import json
import re

LETTERS = "aaabbB//..-_1 *\n\v\xa0éİΣßᾳ\u212a😀\ufffd٣"
REGEX_PIECES = r"""
    a a b B / . é k Σ \. \w \W \d \D \s \S \b \B \A \z \- \< \_ ^ $ | ? * + *? (a) (a|b) (?:a/)
    (?P<n>b) (?<m>.) (a*) (?i) (?s) (?m) (?U) (?i:k) [a-c] [^/] [\w-.] [\w.-] [^\W1] [a&&b] []a]
    [a[b] [--/] [a~~b] [[:alpha:]] [[:^space:]] [é-ü] [^\d\s] \pL \p{Lu} \PL \p{^Greek} [\pN_] {2}
    {1,} {0,2} {,2} {01} { } ] - & \x61 \x{e9} \141 \0 \n \v \Qa.\E #
"""
REGEX_FAULTS = r"""
    ( ) [ \ \1 \e \Z \u0061 (?x) (?=a) [a-\w] [b-a] \p{Emoji} {1001} {2,1} [[:x:]]
"""
GLOB_PIECES = r"""
    a a ab b / / / . é * * * ** ** ** /**/ {a,b} {a,ab} {a,} {,.*} {*.a,*.b} {a*,b*} {*a,b} {a,*b}
    {a/**,b} {é,b} {é,ab} [ab] [a-c] [.] \* , }
"""
GLOB_FAULTS = r"""
    ? [!a] [a-c0-9] [é] { [ ] \ {a} - ! {a,a} {a,{b,/}} {*,a} {a*,a} {a**a,b}
"""


def text(chance, most=5):
    return "".join(chance.choices(LETTERS, k=chance.randint(0, most)))


def short(chance):
    return "".join(chance.choices("aab/é", k=chance.randint(0, 2)))


def whole(chance):
    return chance.randint(-3, 9)


def number(chance):
    return chance.choice([whole(chance), whole(chance) / 2 + 0.25, whole(chance) + 0.5])


def anything(chance):
    return chance.choice([short, whole, texts, mapping, one_of(None, True, False)])(chance)


def many(item):
    return lambda chance: [item(chance) for _ in range(chance.randint(0, 3))]


def one_of(*values):
    return lambda chance: chance.choice(values)


def joined(*pieces, most=4):
    return lambda chance: "".join(chance.choices(pieces, k=chance.randint(1, most)))


def mapping(chance):
    return {short(chance): anything(chance) for _ in range(chance.randint(0, 2))}


def _pattern(pieces, faults):
    def pattern(chance):
        chosen = chance.choices(pieces.split(), k=chance.randint(1, 6))
        if chance.random() < 0.15:
            chosen.insert(chance.randint(0, len(chosen)), chance.choice(faults.split()))
        return "".join(chosen)

    return pattern


def path(chance):
    return "".join(chance.choices([*"aab//.", "ab", "é", "\n"], k=chance.randint(0, 6)))


def pair(chance):
    return [text(chance), chance.choice([whole, anything])(chance)]


def patch(chance):
    return {"op": chance.choice(["add", "remove"]), "path": "/a", "value": 1}


def graph(chance):
    return {name: chance.sample("abcd", chance.randint(0, 2)) for name in "abc"}


def instant(chance):
    nanoseconds = chance.randrange(2_000_000_000) * 10**9
    return chance.choice([nanoseconds, [nanoseconds, chance.choice(["UTC", "", "Europe/Berlin"])]])


texts, regex, glob = (
    many(short),
    _pattern(REGEX_PIECES, REGEX_FAULTS),
    _pattern(GLOB_PIECES, GLOB_FAULTS),
)
numeral = joined("1", "2", "7", "0", "-", "+", ".5", "e", " ", "_", most=3)
version = one_of("1.2.3", "1.10.0", "1.2.3-a", "1.2.3-1", "1.2.3+b", "v1.2.3", "1.2")
network = one_of(
    "10.0.0.0/30", "10.0.0.1/30", "10.0.0.2", "10.0.1.0/31", "::1/127", "::1", "10.0.0/8"
)
encoded = joined("YQ==", "YWI=", "YWJj", "w6k=", "YQ", "Pz8_", "Pz8/", "\n", "YR==", most=2)
json_text = joined("{", "}", "[", "]", '"a"', '"é"', "1", ":", ",", "null", " ", '{"a":1}', most=3)
moment = one_of(
    "2024-02-29T10:00:00Z",
    "2024-01-01T00:00:00.5+01:00",
    "2024-01-01",
    "2024-01-01 10:00:00Z",
    "2024-01-01t10:00:00z",
)
amount = joined("1", "0", ".5", "K", "Mi", "b", "m", "G", " ", most=3)

# How to make each function's arguments. The last is the one that varies within a case.
ARGUMENTS = {
    "contains endswith startswith indexof indexof_n split strings.count": (text, short),
    "trim trim_left trim_right trim_prefix trim_suffix": (text, short),
    "lower upper trim_space strings.reverse base64.encode hex.encode urlquery.encode": (text,),
    "base64url.encode base64url.encode_no_pad trace": (text,),
    "count": (lambda chance: chance.choice([text, text, texts, mapping])(chance),),
    "concat": (short, texts),
    "replace": (text, short, short),
    "substring": (text, whole, lambda chance: chance.choice([whole, whole, number])(chance)),
    "strings.any_prefix_match strings.any_suffix_match": (texts, texts),
    "strings.replace_n": (lambda c: {short(c) or "b": short(c) for _ in range(3)}, path),
    "sprintf": (one_of("%s/%v", "%v%%%d", "%s%03d", "v%v%3d", "%q%s"), pair),
    "format_int": (number, one_of(2, 8, 10, 16, 3)),
    "to_number": (lambda c: c.choice([numeral, numeral, anything])(c),),
    "glob.match": (glob, one_of(["/"], ["/"], ["/"], [], None, ["/", "."]), path),
    "glob.quote_meta": (glob,),
    "regex.match regex.split": (regex, text),
    "regex.is_valid": (regex,),
    "regex.find_n regex.find_all_string_submatch_n": (regex, text, one_of(-1, 0, 1, 2)),
    "regex.replace": (text, regex, joined("x", "$1", "${1}", "$n", "$0", "$$", "$", "{", most=2)),
    "abs ceil floor round": (number,),
    "max min sort array.reverse": (many(lambda c: c.choice([text, whole])(c)),),
    "sum product": (many(number),),
    "array.concat": (texts, texts),
    "array.slice": (texts, whole, whole),
    "numbers.range": (whole, whole),
    "numbers.range_step": (whole, whole, whole),
    "bits.and bits.or bits.xor": (whole, whole),
    "bits.lsh bits.rsh": (whole, one_of(0, 1, 5)),
    "bits.negate": (whole,),
    "is_array is_boolean is_null is_number is_object is_set is_string type_name": (anything,),
    "json.marshal": (lambda chance: chance.choice([anything, text, joined("<", "&")])(chance),),
    "object.get": (mapping, lambda c: c.choice([short, texts])(c), anything),
    "object.keys": (mapping,),
    "object.filter object.remove": (mapping, texts),
    "object.union": (mapping, mapping),
    "object.union_n": (many(mapping),),
    "json.patch": (mapping, many(patch)),
    "json.is_valid json.unmarshal": (json_text,),
    "graph.reachable": (graph, many(one_of(*"abcd"))),
    "base64.decode base64url.decode": (encoded,),
    "hex.decode": (joined("61", "C3A9", "6", "g"),),
    "urlquery.decode": (joined("a", "+", "%20", "%C3%A9", "%", "&", "=", "/"),),
    "semver.compare": (version, version),
    "net.cidr_contains": (network, network),
    "net.cidr_expand net.cidr_is_valid": (network,),
    "units.parse": (amount,),
    "time.clock time.date time.weekday time.format": (instant,),
    "time.parse_duration_ns": (joined("1", "0", ".5", "h", "ms", "s", "-", "d"),),
    "time.parse_rfc3339_ns": (moment,),
}  # fmt: skip
ARGUMENTS = {name: makers for names, makers in ARGUMENTS.items() for name in names.split()}
# These take sets, which no input holds, bind their result, or give one that OPA cannot print.
OTHER_CALLS = {
    "union": "union({{x | some x in each} | some each in input.a})",
    "intersection": "intersection({{x | some x in each} | some each in input.a})",
    "to_number": "to_number(input.a) + 0",
    "walk": "{[where, value] | walk(input.a, [where, value])}",
}


def calls(chance, name, count):
    """One case with every argument from the input."""
    makers = ARGUMENTS.get(name, [many(texts)])
    fields = "abcd"[: len(makers)]
    call = OTHER_CALLS.get(name) or f"{name}({', '.join(f'input.{field}' for field in fields)})"
    inputs = [
        dict(zip(fields, [make(chance) for make in makers], strict=True)) for _ in range(count)
    ]
    return f"result := {call}", inputs


def constant_pattern(chance, name, count):
    """One pattern, written in the policy, and many subjects."""
    *constants, subject = ARGUMENTS[name]
    values = [make(chance) for make in constants]
    subjects = [subject(chance) for _ in range(count)]
    if name == "glob.match":
        subjects[::2] = [_near(chance, values[0]) for _ in subjects[::2]]
    written = ", ".join(map(json.dumps, values))
    return f"result := {name}({written}, input.a)", [{"a": each} for each in subjects]


def _near(chance, pattern):
    """A text that the glob matches, or nearly."""
    near = re.sub(r"[{]([^{}]*)[}]", lambda found: chance.choice(found[1].split(",")), pattern)
    near = re.sub(r"\[.*?\]|\?", lambda _: chance.choice("ab.é"), near)
    near = re.sub(r"\*+", lambda _: path(chance)[: chance.randint(0, 3)], near)
    at = chance.randint(0, 2 * len(near))
    return near[:at] + near[at + 1 :]


HELPERS = """
import input.o as imported
maybe := input.s
listed contains each if some each in input.l
short(x) if count(x) < 2
same(x) := x
fallback(x) := input.t if x != "" else := "b"
first := input.t if input.s else := "b"
"""
TEXTS = [
    *(
        '"a"',
        '"b"',
        "input.s",
        "input.t",
        "input.o.a",
        "imported.a",
        "maybe",
        "first",
        "input.l[0]",
    ),
    *("lower(TEXT)", "same(TEXT)", "fallback(TEXT)", "input.o[TEXT]", 'split(TEXT, "b")[1]'),
    *('concat("", [TEXT, TEXT])', 'object.get(input, "s", TEXT)', "[TEXT][0]"),
]
LISTS = ["input.l", '["a", TEXT]', "{TEXT}", "listed", "[x | x := TEXT]", "input.o", '{"k": TEXT}']
TESTS = [
    *("TEXT", "TEXT == TEXT", "TEXT != TEXT", "TEXT = TEXT", "TEXT < TEXT", "TEXT in LIST"),
    *(
        "(0, TEXT in LIST)",
        "startswith(TEXT, TEXT)",
        "short(TEXT)",
        "listed[TEXT]",
        "input.o[TEXT]",
    ),
    *("count(LIST) > 1", "count(TEXT) + 1 == 2", "[TEXT] == input.l", "(TEXT in LIST) == false"),
    *("(TEXT == TEXT) == false", "regex.match(TEXT, TEXT)", 'glob.match("a*", ["/"], TEXT)'),
    *("glob.match(TEXT, null, TEXT)", "is_string(TEXT)", "lower(TEXT, TEXT)", "input.flag"),
    *(
        "input.flag == false",
        "data.absent[TEXT]",
        "TEXT in data.absent",
        "{TEXT} & listed == set()",
    ),
]
STATEMENTS = [
    *("TEST", "not TEST", "not TEST", "not TEST", "not TEST", 'not TEST with input.s as "a"'),
    *("not TEST with input.t as input.s", "count([1 | not TEST]) == 1"),
    *("every VAR in LIST { not startswith(VAR, TEXT) }", "some VAR in LIST; not VAR == TEXT"),
    *("VAR := TEXT; not VAR in LIST", "VAR := TEXT in LIST; not VAR"),
]
RULES = [
    *("result if { STATEMENT }", "result if { STATEMENT; STATEMENT }"),
    "result := TEXT if { STATEMENT } else := TEXT if { STATEMENT } else := false",
    "deny if { STATEMENT }\nresult if not deny",
    "deny contains TEXT if { STATEMENT }\nresult := count(deny)",
    "group.member if { STATEMENT }\nresult := group",
    "group[key].member if { key := TEXT; STATEMENT }\nresult := group",
    "f(_) := TEXT if { STATEMENT } else := TEXT\nresult := f(1)",
]


def _expand(chance, form, depth=0):
    form = form.replace("VAR", f"v{chance.randrange(10**9)}")
    for word, forms in {
        "STATEMENT": STATEMENTS,
        "TEST": TESTS,
        "LIST": LISTS,
        "TEXT": TEXTS,
    }.items():
        while word in form:
            choices = TEXTS[:9] if word == "TEXT" and depth > 3 else forms
            form = form.replace(word, _expand(chance, chance.choice(choices), depth + 1), 1)
    return form


def negation(chance, count):
    """One policy full of `not`, on inputs from which any field may be absent."""
    values = {
        "s": one_of("a", "b", "ab"),
        "t": one_of("a", "b"),
        "l": one_of([], ["a"], ["a", "b"]),
        "o": one_of({}, {"a": "a"}, {"a": "b", "b": "a"}),
        "flag": one_of(True, False),
    }
    inputs = [
        {name: make(chance) for name, make in values.items() if chance.random() < 0.65}
        for _ in range(count)
    ]
    return HELPERS + _expand(chance, chance.choice(RULES)), inputs
