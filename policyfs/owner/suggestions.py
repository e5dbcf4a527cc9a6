"""Guesses which parts of a project need a rule, for `init`."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from stat import S_IFREG
from typing import NamedTuple

from policyfs.fs.assemble import Guarded
from policyfs.linux.paths import is_within
from policyfs.owner.survey import Entry, Survey
from policyfs.policy.levels import HIDDEN, NORMAL, READ_ONLY, Level
from policyfs.policy.rules.builtin import DOT_ENV
from policyfs.policy.rules.level_file import VERSION

_RUNS_CODE = {
    "CI runs it": (
        ".github/workflows .github/actions .gitea/workflows .forgejo/workflows .gitlab-ci.yml "
        ".circleci .buildkite .travis.yml .drone.yml .woodpecker .woodpecker.yml Jenkinsfile "
        "azure-pipelines.yml bitbucket-pipelines.yml cloudbuild.yaml"
    ),
    "an agent runs it": (
        ".claude .mcp.json .cursor .codex .gemini .windsurf .continue .roo .kiro .opencode "
        "opencode.json .aider.conf.yml"
    ),
    "an editor runs it": (
        ".vscode .idea .zed .devcontainer .devcontainer.json .dir-locals.el .exrc .nvim.lua"
    ),
    "a git or shell hook runs it": (
        ".husky .githooks .pre-commit-config.yaml lefthook.yml .envrc mise.toml .mise.toml"
    ),
}
_CONFIGS = {path: why for why, paths in _RUNS_CODE.items() for path in paths.split()}
_CONFIG = re.compile(f"/({'|'.join(map(re.escape, _CONFIGS))})\\Z")

_DATA = r"\.(json|ya?ml|toml|ini|cfg|conf|properties|txt|xml|csv|env)"
_SECRET_FILE = re.compile(
    rf"""(
        (.*[._-])?(secrets?|credentials?|passwords?|api[._-]?keys?)([._-].*)?{_DATA}
      | \.?(secrets?|credentials|passwords?|token|kubeconfig|htpasswd|pgpass|s3cfg|boto)
      | \.(vault[._-]pass(word)?(\.txt)?|vault-token|my\.cnf|dockercfg|terraformrc|dev\.vars)
      | .+\.(env|tfvars|tfvars\.json|tfstate|jks|keystore|kdbx|ppk|p8|ovpn|keytab|kubeconfig)
      | (.*[._-])?service[._-]?account.*\.json | token\.(json|txt) | wp-config\.php | id_dsa
    )(~|\.bak|\.backup|\.old|\.orig)?""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_SECRET_FOLDER = re.compile(r"(?i)\.?(secrets?|credentials)|\.(kube|azure|gcloud)")
_TEMPLATE = re.compile(r"(?i)(^|[._-])(example|sample|template|schema|dist)([._-]|$)")
_SOURCE = re.compile(r"\.(py|[cm]?[jt]sx?|go|rs|java|kt|rb|php|cs|c|h|cc|cpp|swift|ex|scala)\Z")
_WORTH_READING = re.compile(rf"(?is)\.?[^.]+|.*{_DATA}")
_SECRET_TEXT = re.compile(
    rb"-----BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----|AKIA(?![0-9A-Z]{9}EXAMPLE)[0-9A-Z]{16}"
    rb"|gh[pousr]_[0-9A-Za-z]{36}|github_pat_\w{40}|glpat-[\w-]{20}|xox[abp]-[0-9]+-[\w-]{20}"
    rb"|sk-(?:ant|proj)-[\w-]{30}|sk_live_\w{20}"
)
_BYTES_READ = 16_384


class Suggestion(NamedTuple):
    pattern: str
    level: Level
    why: str


def suggest(guarded: Guarded, found: Survey, absent: bool) -> list[Suggestion]:
    """For a survey of one root. `absent` adds the known configs that do not exist yet."""
    root = found.roots[0].place.path
    chosen: dict[str, tuple[Level, str]] = {}
    for path, level, why in _findings(guarded, found.roots[0]):
        # A rule on a symlink would leave its target open under the target's own name.
        for name in {path, os.path.realpath(path)}:
            if is_within(name, root) and name != root:
                relative = os.path.relpath(name, root)
                chosen[relative] = max((level, why), chosen.get(relative, (NORMAL, "")))
    if absent:
        chosen = {path: (READ_ONLY, why) for path, why in _CONFIGS.items()} | chosen
    suggestions = {Suggestion(_pattern(path), *rest) for path, rest in chosen.items()}
    return sorted(suggestions, key=lambda each: (-each.level, each.pattern))


def level_file_text(suggestions: list[Suggestion]) -> str:
    """One rule a line, to be easy to edit."""
    rules = (
        json.dumps({"pattern": each.pattern, "level": each.level.label}, ensure_ascii=False)
        for each in suggestions
    )
    lines = ",".join(f"\n    {rule}" for rule in rules)
    return f'{{\n  "version": {VERSION},\n  "rules": [{lines}\n  ]\n}}\n'


def _findings(guarded: Guarded, root: Entry) -> Iterator[tuple[str, Level, str]]:
    pending = list(root.children)
    while pending:
        entry = pending.pop()
        place = entry.place
        # Installed packages are where the built-in rules step back, and so do these.
        if place.level is HIDDEN or DOT_ENV in place.state.exempt:
            continue
        if why := _why_secret(guarded, entry):
            yield place.path, HIDDEN, why
            continue
        if config := _CONFIG.search(place.path, len(root.place.path)):
            yield place.path, READ_ONLY, _CONFIGS[config[1]]
        pending += entry.children


def _why_secret(guarded: Guarded, entry: Entry) -> str | None:
    name = entry.place.name
    if entry.is_folder:
        named = _SECRET_FOLDER.fullmatch(name)
        return "named like a secret" if named and not _holds_source(entry) else None
    if _TEMPLATE.search(name):
        return None
    if _SECRET_FILE.fullmatch(name):
        return "named like a secret"
    if entry.kind == S_IFREG and _WORTH_READING.fullmatch(name):
        with contextlib.suppress(OSError):
            if _SECRET_TEXT.search(guarded.probe.read_start(entry.place.path, _BYTES_READ)):
                return "holds a key or token"
    return None


def _holds_source(folder: Entry) -> bool:
    """Then it is a module that deals with secrets, and its files are judged one by one."""
    below = list(folder.children)
    for entry in below:
        below += entry.children
    return any(_SOURCE.search(entry.place.name) for entry in below)


def _pattern(relative: str) -> str:
    """Patterns have no escapes, so ? stands in for what they cannot spell."""
    text = "".join(each if each.isprintable() else "?" for each in relative)
    text = re.sub(r"[$\[\]{}*\\:]|^ | $|(?<![^/])~(?![^/])", "?", text)
    # A bare name would match at any depth, and then `npm install` could not unpack one.
    return text if "/" in text else f"{text}/**"
