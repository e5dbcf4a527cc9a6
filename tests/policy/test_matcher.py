"""The matcher against a naive model of the rules."""

import json
import random
import unicodedata

import pytest

from policyfs.policy.levels import NORMAL, PROTECTED, Level
from policyfs.policy.rules.level_file import parse_level_file
from policyfs.policy.rules.matcher import Matcher

LETTERS = ["a", "a", "b", "B", ".", "\n", "\udcff", "é", "É", "!", "#", " ", "ab", "abab"]


def glob(pattern, name):
    if not pattern:
        return not name
    if pattern[0] == "*":
        return any(glob(pattern[1:], name[cut:]) for cut in range(len(name) + 1))
    return bool(name) and pattern[0] in ("?", name[0]) and glob(pattern[1:], name[1:])


def spans(segments, path):
    if not segments:
        return not path
    if segments[0] == "**":
        return any(spans(segments[1:], path[cut:]) for cut in range(len(path) + 1))
    return bool(path) and glob(segments[0], path[0]) and spans(segments[1:], path[1:])


def depths(pattern, path, roots):
    """The lengths of the path's beginnings that the pattern matches."""
    segments = pattern.strip().replace("\\", "/").removesuffix("/").split("/")
    anchored = len(segments) > 1
    while segments and segments[-1] == "**":
        segments.pop()
    segments = segments or ["*"]
    if not anchored:
        return [end for end, name in enumerate(path, 1) if glob(segments[0], name)]
    return [
        end
        for root in roots
        for end in range(len(root) + 1, len(path) + 1)
        if path[: len(root)] == root and spans(segments, path[len(root) : end])
    ]


def holds(rule, path, roots):
    """An exception lifts a match only if it reaches into the root that the match lies in."""
    tops = [len(root) for root in roots if path[: len(root)] == root]
    excepted = [end for each in rule["except"] for end in depths(each, path, roots)]
    return any(
        max(excepted, default=0) <= max((top for top in tops if top < end), default=0)
        for end in depths(rule["pattern"], path, roots)
    )


def model(rules, path, roots):
    levels = [Level[rule["level"].upper()] for rule in rules if holds(rule, path, roots)]
    # No exception reaches into a folder that cannot be entered.
    above = model(rules, path[:-1], roots) if path else NORMAL
    return max([*levels, above if above >= PROTECTED else NORMAL])


class Chance(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.names = [self.name() for _ in range(5)]

    def name(self):
        name = "".join(self.choices(LETTERS, k=self.randint(1, 3)))
        return name if name.strip().strip(".") else self.name()

    def path(self, longest):
        return self.choices(self.names, k=self.randint(1, longest))

    def segment(self):
        if self.random() < 0.15:
            return "**"
        marks = [self.choice([c, c, c, c, "?", "*", f"{c}*"]) for c in self.choice(self.names)]
        text = "".join(marks).replace("\n", "?").replace(" ", "?")
        return self.segment() if "**" in text or not text.strip().strip(".") else text

    def pattern(self):
        segments = [self.segment() for _ in range(self.choice([1, 1, 2, 2, 3, 4]))]
        return self.choice("//\\").join(segments) + self.choice(["", "", "/"])

    def rule(self):
        exceptions = [self.pattern() for _ in range(self.choice([0, 0, 1, 2]))]
        level = self.choice(list(Level)).label
        return {"pattern": self.pattern(), "level": level, "except": exceptions}


def matcher_of(rules, roots):
    parsed = parse_level_file(json.dumps({"version": 2, "rules": rules}), "levels.json")
    return Matcher(parsed.rules, ["/" + "/".join(root) for root in roots], ())


def level_of(matcher, path, folds=False):
    state = matcher.start
    for name in path:
        state = matcher.step(state, name, folds)
    return state.level


@pytest.mark.parametrize("folds", [False, True])
def test_the_matcher_agrees_with_the_model(folds):
    spell = str.lower if folds else str
    seen = dict.fromkeys(Level, 0)
    for seed in range(300):
        chance = Chance(seed)
        rules = [chance.rule() for _ in range(chance.randint(1, 4))]
        first = ["top", *chance.path(1)]
        roots = [first, chance.choice([first, first + chance.path(1), ["other"]])]
        matcher = matcher_of(rules, roots)
        plain_rules = json.loads(spell(json.dumps(rules, ensure_ascii=False)))
        plain_roots = [list(map(spell, root)) for root in roots]
        for _ in range(25):
            path = chance.choice(roots) + chance.path(4)
            expected = model(plain_rules, list(map(spell, path)), plain_roots)
            assert level_of(matcher, path, folds) == expected, (seed, rules, roots, path)
            seen[expected] += 1
    assert min(seen.values()) > 300


@pytest.mark.parametrize(
    ("pattern", "path", "matches"),
    [
        ("!a", "!a", True),
        ("#a", "#a", True),
        ("./a", "a", True),
        ("./a", "b/a", False),
        ("./a/**", "a/b", True),
        ("Track #1/a", "Track #1/a", True),
        ("dir/**", "dir", True),
        ("secrets/", "deep/secrets", True),
        ("x", "a\nb/x", True),
        ("**/x", "a\nb/x", True),
        ("**/x", "x", True),
        ("a/**/x", "a/x", True),
        ("*", ".dotted", True),
        ("config\\*.yml", "config/a.yml", True),
        ("config/*.yml", "sub/config/a.yml", False),
        ("config/*.yml", "config/sub/a.yml", False),
        ("a?", "a", False),
        ("a", "a\n", False),
        ("*a" * 30 + "*b", "a" * 255, False),
    ],
)
def test_pattern_syntax(pattern, path, matches):
    matcher = matcher_of([{"pattern": pattern, "level": "hidden"}], [["root"]])
    assert bool(level_of(matcher, ["root", *path.split("/")])) == matches


def test_composed_and_decomposed_accents_are_one_name_where_case_is_folded():
    matcher = matcher_of([{"pattern": "caf?-é*", "level": "hidden"}], [["root"]])
    assert level_of(matcher, ["root", unicodedata.normalize("NFD", "CAFÉ-Éx")], folds=True)
