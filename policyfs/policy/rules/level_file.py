"""The level file, which is also the format of a project's `policyfs.json`."""

import os
from typing import Any, NamedTuple

from policyfs.policy.documents import Located, array, fields, named, parse_json, string
from policyfs.policy.levels import REDACTED, Level, PolicyError, Rule
from policyfs.policy.rules.patterns import Pattern, PatternRule, parse_pattern

VERSION = 2
_LEVELS = {level.label: level for level in Level}


class Loosening(NamedTuple):
    """The keys that let more through. A project file's count only once it is trusted."""

    redact: bool = False
    not_secret: tuple[Pattern, ...] = ()
    env: tuple[str, ...] = ()
    ports: tuple[int, ...] = ()
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()

    def keys_in_use(self) -> list[str]:
        return [key for key, value in self._asdict().items() if value]


class LevelFile(NamedTuple):
    """All its paths are absolute."""

    path: str
    rules: list[PatternRule]
    rego: tuple[str, ...] = ()
    ignore_files: tuple[str, ...] = ()
    allow_hosts: tuple[str, ...] | None = None  # None: any host
    loosening: Loosening = Loosening()


_KEYS = ("rules", "rego", "ignore_files", "allow_hosts", *Loosening._fields)


def parse_level_file(text: str, path: str, anchor: str | None = None) -> LevelFile:
    """The patterns start at `anchor`, or else at each root."""
    with Located(path):
        document = fields(parse_json(text), ("version",), _KEYS)
        version = document["version"]
        if type(version) is not int or not 1 <= version <= VERSION:
            raise PolicyError(f"version {version!r:.40} is not supported; it must be 1 or 2")
        if version == 1:
            if newer := next((key for key in _KEYS[1:] if key in document), None):
                raise PolicyError(f'the key {newer!r} needs "version": 2')
            fields(document, ("version", "rules"))
        label = f"{path}, rule" if anchor else "rule"
        rules = []
        for number, entry in enumerate(array(document.get("rules", []), "rules"), 1):
            with Located(f"rule {number}"):
                rules.append(_parse_rule(entry, f"{label} {number}", version, anchor))
        folder = os.path.dirname(os.path.abspath(path))
        return LevelFile(
            os.path.abspath(path),
            rules,
            _paths(document, "rego", folder),
            _paths(document, "ignore_files", folder),
            _texts(document, "allow_hosts") if "allow_hosts" in document else None,
            _parse_loosening(document, folder, anchor),
        )


def _parse_rule(entry: Any, source: str, version: int, anchor: str | None) -> PatternRule:
    rule = fields(entry, ("pattern", "level"), ("except",))
    text = string(rule["pattern"], "pattern")
    level = _LEVELS.get(string(rule["level"], "level").strip().lower())
    if level is None:
        known = ", ".join(_LEVELS)
        raise PolicyError(f"unknown level {rule['level']!r:.40}; the levels are {known}")
    if level is REDACTED and version == 1:
        raise PolicyError('the level redacted needs "version": 2')
    return PatternRule(
        Rule(level, source, text.strip()),
        (parse_pattern(text, anchor),),
        tuple(parse_pattern(each, anchor) for each in _texts(rule, "except")),
    )


def _parse_loosening(document: dict[str, Any], folder: str, anchor: str | None) -> Loosening:
    if not isinstance(redact := document.get("redact", False), bool):
        raise PolicyError("'redact' must be true or false")
    with Located("not_secret"):
        not_secret = tuple(parse_pattern(each, anchor) for each in _texts(document, "not_secret"))
    env = _texts(document, "env")
    if any(not name or "=" in name for name in env):
        raise PolicyError("'env' takes only the names of variables")
    ports = tuple(array(document.get("ports", []), "ports"))
    if any(type(port) is not int or not 0 < port <= 0xFFFF for port in ports):
        raise PolicyError("'ports' takes numbers from 1 to 65535")
    read, write = _paths(document, "read", folder), _paths(document, "write", folder)
    return Loosening(redact, not_secret, env, ports, read, write)


def _texts(document: dict[str, Any], key: str) -> tuple[str, ...]:
    return tuple(string(each, key).strip() for each in array(document.get(key, []), key))


def _paths(document: dict[str, Any], key: str, folder: str) -> tuple[str, ...]:
    given = _texts(document, key)
    with Located(key):
        return tuple(os.path.join(folder, os.path.expanduser(named(each))) for each in given)
