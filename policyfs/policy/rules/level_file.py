"""The level file: `{"version": 1, "rules": [{"pattern", "level", "except"}]}`."""

from typing import Any

from policyfs.policy.documents import Located, array, fields, parse_json, read_text, string
from policyfs.policy.levels import Level, PolicyError, Rule
from policyfs.policy.rules.patterns import PatternRule, parse_pattern

VERSION = 1
_LEVELS = {level.label: level for level in Level}


def load_level_file(path: str) -> list[PatternRule]:
    return parse_level_file(read_text(path), path)


def parse_level_file(text: str, path: str) -> list[PatternRule]:
    with Located(path):
        document = fields(parse_json(text), ("version", "rules"))
        version = document["version"]
        if type(version) is not int or version != VERSION:
            raise PolicyError(f"version {version!r:.40} is not supported; it must be {VERSION}")
        entries = array(document["rules"], "rules")
        return [_parse_rule(entry, f"rule {number}") for number, entry in enumerate(entries, 1)]


def _parse_rule(entry: Any, source: str) -> PatternRule:
    with Located(source):
        rule = fields(entry, ("pattern", "level"), ("except",))
        text = string(rule["pattern"], "pattern")
        level = _LEVELS.get(string(rule["level"], "level").strip().lower())
        if level is None:
            known = ", ".join(_LEVELS)
            raise PolicyError(f"unknown level {rule['level']!r:.40}; the levels are {known}")
        exceptions = [string(each, "except") for each in array(rule.get("except", []), "except")]
        return PatternRule(
            Rule(level, source, text.strip()),
            (parse_pattern(text),),
            tuple(map(parse_pattern, exceptions)),
        )
