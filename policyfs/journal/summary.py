"""A run at a glance: first what will later run outside the sandbox, then counts."""

import json
import re
from collections.abc import Iterator, Sequence
from stat import S_ISLNK
from typing import NamedTuple

from policyfs.journal import content
from policyfs.journal.changes import Change, Counts
from policyfs.journal.content import Contents, Recipe, Unavailable
from policyfs.journal.folders import is_installed
from policyfs.journal.history import Item

_RUNS_LATER = {
    "CI": r"\.github/(workflows|actions)/.+|\.gitlab-ci\.yml|\.circleci/.+|Jenkinsfile"
    r"|\.travis\.yml"
    r"|azure-pipelines\.ya?ml|bitbucket-pipelines\.yml|\.buildkite/.+|\.woodpecker.*|\.drone\.yml",
    "git hooks": r"\.git/(modules/.+/)?(hooks/(?!.*\.sample$).+|config)|\.(husky|githooks)/.+"
    r"|\.pre-commit-config\.ya?ml|\.?lefthook(-local)?\.ya?ml|\.lintstagedrc.*",
    "loaded by your shell": r"\.envrc|\.?mise(\.local)?\.toml|(flake|shell)\.nix",
    "editor settings": r"\.(vscode|idea|zed|devcontainer)/.+|\.devcontainer\.json"
    r"|[^/]+\.code-workspace|\.exrc|\.nvim\.lua|\.dir-locals\.el",
    "agent settings": r"\.(claude|cursor|gemini|codex|windsurf|continue|opencode|kiro|roo)/.+"
    r"|\.mcp\.json|opencode\.jsonc?|\.aider\.conf\.yml|(AGENTS|CLAUDE|GEMINI)(\.local)?\.md"
    r"|\.(cursor|windsurf|cline)rules|\.github/copilot-instructions\.md",
    "package manager settings": r"\.npmrc|\.yarnrc(\.yml)?|\.pnpmfile\.[cm]js"
    r"|\.cargo/config(\.toml)?",
    "build script": r"setup\.py|build\.rs|binding\.gyp|(GNUm|M|m)akefile|[Jj]ustfile",
}
_REASONS = list(_RUNS_LATER)
_runs_later = re.compile(
    "/(?:" + "|".join(f"(?P<n{n}>{each})" for n, each in enumerate(_RUNS_LATER.values())) + r")\Z",
    re.DOTALL,
).search
_WITH_SCRIPTS = ("/package.json", "/composer.json")
_MAX_MANIFEST_BYTES = 4 << 20


class Summary(NamedTuple):
    attention: list[tuple[str, str]]  # a name, and why
    counts: Counts  # of what is not folded
    folded: dict[str, Counts]


def summarise(changes: Sequence[Change], contents: Contents) -> Summary:
    groups: dict[str | None, list[Change]] = {None: []}
    for change in changes:
        groups.setdefault(change.fold, []).append(change)
    looked_at = [
        change
        for fold, group in groups.items()
        if not (fold and is_installed(fold + "/"))
        for change in group
    ]
    attention = sorted(_attention(looked_at, contents))
    folded = {fold: Counts.of(group) for fold, group in groups.items() if fold}
    return Summary([each[1:] for each in attention], Counts.of(groups[None]), folded)


def _attention(changes: Sequence[Change], contents: Contents) -> Iterator[tuple[int, str, str]]:
    """The number is the rank."""
    for change in changes:
        before, after = change.spans[0].before, change.spans[-1].after
        is_link = after is not None and S_ISLNK(after.last.mode)
        if after is None or change.is_folder:
            continue
        name = "/" + change.name
        if name.endswith(_WITH_SCRIPTS):
            if why := _changed_scripts(change, before, after, contents):
                yield 0, change.name, why
        elif found := _runs_later(name) or (is_link and _runs_later(name + "/x")):
            rank = next(int(key[1:]) for key, text in found.groupdict().items() if text)
            yield 1 + rank, change.name, _REASONS[rank]
        elif not change.fold and after.last.is_file and after.last.mode & 0o111:
            was = before or (after if change.origin else None)
            is_new = not (was and was.first.is_file and was.first.mode & 0o111)
            if is_new or was is not after or after.edited:
                yield 99 - is_new, change.name, "new executable" if is_new else "changed executable"


def _changed_scripts(
    change: Change, before: Item | None, after: Item, contents: Contents
) -> str | None:
    try:
        image = contents.as_left(after, change.path)
        if max(image.end, before.first.size if before else 0) > _MAX_MANIFEST_BYTES:
            raise ValueError
        old = _scripts(contents.earlier(before, change.path)) if before else {}
        new = _scripts(Recipe(image.end, [], image))
    except (Unavailable, OSError, ValueError, TypeError, AttributeError, RecursionError):
        return "its scripts may have changed"
    names = [name for name in new if new[name] != old.get(name)]
    return f"script{'s' * (len(names) > 1)} {', '.join(names)}" if names else None


def _scripts(recipe: Recipe) -> dict[str, object]:
    return dict(json.loads(content.read(recipe)).get("scripts", {}))
