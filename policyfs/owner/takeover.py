"""Chooses which of another tool's denials become rules.

Such lists mix secrets with clutter that merely wastes an agent's attention. Here a rule binds every
program, so one on `node_modules` or on a source file would break the build.
"""

import fnmatch
import os
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from policyfs.owner import file_kinds as kinds
from policyfs.owner.denials import Denial, spelt
from policyfs.owner.survey import Entry
from policyfs.policy.levels import NORMAL, PROTECTED, READ_ONLY, REDACTED, Level, Rule
from policyfs.policy.rules.builtin import PACKAGES
from policyfs.policy.rules.matcher import Matcher
from policyfs.policy.rules.patterns import PatternRule, parse_pattern
from policyfs.policy.secrets.credentials import has_secret_shape, names_credential
from policyfs.policy.secrets.names import ENV_TEMPLATES, SECRET_NAMES

_NOT_THE_PROJECTS = (".git", "node_modules", "site-packages")
_COMPILED = {"*.ts": ("*.js", "*.map"), "*.tsx": ("*.ts", "*.js", "*.map"), "*.py": ("*.pyc",)}


class Suggestion(NamedTuple):
    pattern: str
    level: Level
    why: str
    exceptions: tuple[str, ...] = ()


class Takeover:
    def __init__(self, root: Entry, denials: list[Denial], read: Callable[[Entry], str]) -> None:
        self._root = root
        self._denials = denials
        self._read = read
        self._matches = _matches(root, {each.pattern for each in denials})
        self.left_out: list[Denial] = []

    def suggestions(self) -> Iterator[Suggestion]:
        for at, denial in enumerate(self._denials):
            if denial.negated or _is_built_in(denial.pattern):
                continue
            rules = list(self._rules(denial, self._denials[at:])) if self._counts(denial) else []
            self.left_out += [] if rules else [denial]
            yield from rules

    def _counts(self, denial: Denial) -> bool:
        names = denial.pattern.split("/")
        if not denial.pattern.strip("./*?"):
            return False
        if kinds.sounds_secret(denial.pattern) and not kinds.CLUTTER.fullmatch(names[-1]):
            return True
        if any(map(kinds.CLUTTER.fullmatch, names)):
            return False
        if denial.said_secret or denial.is_explicit:
            return True
        files = [file for each in self._matches[denial.pattern] for file in _files(each)]
        return bool(files) and all(map(self._is_private_data, files))

    def _is_private_data(self, file: Entry) -> bool:
        if _is_needed(file):
            return self._holds_credential(file)
        return file.place.name.startswith(".") or bool(kinds.DATA.search(file.place.name))

    def _rules(self, denial: Denial, later: list[Denial]) -> Iterator[Suggestion]:
        pattern, why = denial.pattern, f"from {denial.file}"
        is_wide = bool(re.search(r"[*?]", pattern)) or "/" not in pattern
        exceptions = [*_NOT_THE_PROJECTS] if "**" in pattern or "/" not in pattern else []
        exceptions += [each.pattern for each in later if self._lifts(each, denial)]
        if denial.only_changes:
            yield Suggestion(pattern, READ_ONLY, why, tuple(exceptions))
            return
        if ".env" in pattern and "*" in pattern:
            exceptions += ("*.example", "*.sample", "*.template")
        needed = [each for each in self._matches[pattern] if self._breaks_build(each, denial)]
        for entry in needed:
            if entry.is_folder:
                exceptions.append(spelt(self._relative(entry)))
            else:
                kind = f"*{os.path.splitext(entry.place.name)[1]}"
                exceptions += (kind, *_COMPILED.get(kind, ()))
            for file in _files(entry):
                is_plain = _is_needed(file) or not kinds.sounds_secret(pattern)
                if not is_plain or self._holds_credential(file):
                    yield Suggestion(spelt(self._relative(file)), PROTECTED, why)
        if is_wide or not needed:
            yield Suggestion(pattern, level_for(pattern), why, tuple(dict.fromkeys(exceptions)))

    def _lifts(self, negation: Denial, denial: Denial) -> bool:
        if not negation.negated or negation.file != denial.file:
            return False
        both = {*self._matches[negation.pattern]} & {*self._matches[denial.pattern]}
        return bool(both) or fnmatch.fnmatchcase(negation.pattern, denial.pattern)

    def _breaks_build(self, entry: Entry, denial: Denial) -> bool:
        if entry.is_folder:
            return holds_source(entry)
        is_named = denial.pattern.endswith(entry.place.name)
        return _is_needed(entry) and not (is_named and self._is_meant(entry, denial))

    def _is_meant(self, file: Entry, denial: Denial) -> bool:
        """For a file that a build reads, and that the list names in full."""
        is_source = kinds.SOURCE.search(file.place.name)
        said_so = denial.said_secret or denial.is_explicit or kinds.sounds_secret(denial.pattern)
        return bool(is_source and said_so) or self._holds_credential(file)

    def _holds_credential(self, file: Entry) -> bool:
        text = self._read(file)
        names = re.findall(r"(?m)^([\w.]+) *= *\S", text) if ".prop" in file.place.name else []
        return has_secret_shape(text) or any(map(names_credential, names))

    def _relative(self, entry: Entry) -> str:
        return os.path.relpath(entry.place.path, self._root.place.path)


def level_for(pattern: str) -> Level:
    """Never `hidden`, which would cost the agent git if the file is tracked."""
    can_be_masked = re.search(r"(?i)\.(env[^/]*|npmrc|json|ya?ml|toml|ini|cfg|cnf)\Z", pattern)
    return REDACTED if can_be_masked and kinds.sounds_secret(pattern) else PROTECTED


def holds_source(folder: Entry) -> bool:
    return any(kinds.SOURCE.search(file.place.name) for file in _files(folder))


def _files(top: Entry) -> list[Entry]:
    below = [top]
    for entry in below:
        below += entry.children
    return [entry for entry in below if not entry.is_folder]


def _is_needed(file: Entry) -> bool:
    name = file.place.name
    return bool(kinds.SOURCE.search(name) or kinds.BUILD_INPUT.search(name))


def _is_built_in(pattern: str) -> bool:
    name = pattern.rpartition("/")[2]
    if "*" in name:
        return name in SECRET_NAMES
    return any(fnmatch.fnmatchcase(name, each) for each in (*SECRET_NAMES, *ENV_TEMPLATES))


def _matches(root: Entry, patterns: set[str]) -> dict[str, list[Entry]]:
    """What each pattern matches today, outside installed packages."""
    folder = root.place.path
    rules = [PatternRule(Rule(NORMAL, "", each), (parse_pattern(each, "/"),)) for each in patterns]
    matcher, found = Matcher(rules, [folder]), {each: list[Entry]() for each in patterns}
    pending = [(entry, matcher.start) for entry in root.children if patterns]
    while pending:
        entry, above = pending.pop()
        if PACKAGES not in entry.place.state.exempt:
            state = matcher.step(above, entry.place.name)
            for rule in matcher.rules_ending_at(state):
                found[rule.text].append(entry)
            pending += ((child, state) for child in entry.children)
    return found
