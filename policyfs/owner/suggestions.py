"""Guesses which parts of a project need a rule, for `init`."""

import json
import os
from collections.abc import Iterator
from stat import S_IFREG
from typing import NamedTuple

from policyfs.fs.assemble import Guarded
from policyfs.owner import file_kinds as kinds
from policyfs.owner.denials import Denial, holds_denials, is_safe_to_read, read_denials, spelt
from policyfs.owner.survey import Entry, Survey
from policyfs.owner.takeover import Suggestion, Takeover, holds_source, level_for
from policyfs.policy.levels import HIDDEN, PROTECTED, READ_ONLY, Level
from policyfs.policy.rules.builtin import PACKAGES
from policyfs.policy.rules.level_file import VERSION
from policyfs.policy.secrets.credentials import has_service_token

_BYTES_READ = 16_384


class Suggestions(NamedTuple):
    rules: list[Suggestion]
    left_out: list[Denial]
    unread: list[str]  # links that stand for an ignore file, but lead to none in the root


def suggest(guarded: Guarded, found: Survey, absent: bool) -> Suggestions:
    """For a survey of one root. `absent` adds the known configs that do not exist yet."""
    root = found.roots[0]

    def read(file: Entry) -> str:
        try:
            start = guarded.probe.read_start(file.place.path, _BYTES_READ)
        except OSError:
            return ""
        return start.decode(errors="replace")

    rules = [
        Suggestion(spelt(path), READ_ONLY, why) for path, why in kinds.CONFIGS.items() if absent
    ]
    denials: list[Denial] = []
    unread = []
    pending = list(root.children)
    while pending:
        entry = pending.pop()
        relative = os.path.relpath(entry.place.path, root.place.path)
        # Installed packages are where the built-in rules step back, and so do these.
        if entry.place.level is HIDDEN or PACKAGES in entry.place.state.exempt:
            continue
        if holds_denials(relative) and os.path.isfile(entry.place.path):
            if is_safe_to_read(root.place.path, relative):
                denials += read_denials(root.place.path, relative)
            else:
                unread.append(entry.place.path)
        for level, why in _findings(entry, relative, read(entry) if _worth_reading(entry) else ""):
            rules.append(Suggestion(spelt(relative), level, why))
        if not (entry.is_folder and _is_secret_folder(entry)):
            pending += entry.children
    takeover = Takeover(root, denials, read)
    rules += takeover.suggestions()
    rules.sort(key=lambda each: (-each.level, each.pattern, len(each.exceptions)))
    strictest = {each.pattern: each for each in reversed(rules)}
    return Suggestions(
        [each for each in rules if strictest[each.pattern] is each], takeover.left_out, unread
    )


def level_file_text(suggestions: list[Suggestion]) -> str:
    """One rule a line, to be easy to edit."""
    rules = (
        {"pattern": each.pattern, "level": each.level.label}
        | ({"except": each.exceptions} if each.exceptions else {})
        for each in suggestions
    )
    lines = ",".join(f"\n    {json.dumps(rule, ensure_ascii=False)}" for rule in rules)
    return f'{{\n  "version": {VERSION},\n  "redact": true,\n  "rules": [{lines}\n  ]\n}}\n'


def _findings(entry: Entry, relative: str, start: str) -> Iterator[tuple[Level, str]]:
    name = entry.place.name
    if entry.is_folder:
        if _is_secret_folder(entry):
            yield PROTECTED, "named like a secret"
    elif not kinds.TEMPLATE.search(name):
        if kinds.SECRET_FILE.fullmatch(name):
            yield level_for(name), "named like a secret"
        elif has_service_token(start) or "PRIVATE KEY-----\n" in start.replace("\r", ""):
            yield PROTECTED, "holds a key or token"
    if config := kinds.CONFIG.search(f"/{relative}"):
        yield READ_ONLY, kinds.CONFIGS[config[1]]


def _is_secret_folder(folder: Entry) -> bool:
    """One with source code is a module that deals with secrets. Its files are judged one by one."""
    return bool(kinds.SECRET_FOLDER.fullmatch(folder.place.name)) and not holds_source(folder)


def _worth_reading(entry: Entry) -> bool:
    is_judged = entry.place.state.suspect is not None  # by its content, at every open
    is_text = kinds.WORTH_READING.fullmatch(entry.place.name)
    return entry.kind == S_IFREG and bool(is_text) and not is_judged
