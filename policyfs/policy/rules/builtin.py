"""The rules that need no level file."""

from collections.abc import Iterable

from policyfs.policy.levels import HIDDEN, Rule
from policyfs.policy.rules.patterns import Pattern, PatternRule

SECRET_SOURCE = "built-in secret rule"
DOT_ENV = Rule(HIDDEN, SECRET_SOURCE, ".env")
GIT_FOLDER = Rule(HIDDEN, "--git hidden", ".git")
TRASH = Rule(HIDDEN, "policyfs", "the trash")

_SECRETS = (
    ".env.* .ssh .aws .gnupg .netrc .npmrc .pypirc .git-credentials credentials.json "
    "id_rsa* id_ecdsa* id_ed25519* *.pem *.key *.p12 *.pfx"
)
_ENV_TEMPLATES = (
    ".env.example .env.sample .env.template .env.*.example .env.*.sample .env.*.template"
)

# Backup, swap, undo and lock copies of vim, emacs, nano, kate, JetBrains, patch and sed.
_EDITOR_COPIES = (
    "{}~ {}.~*~ #{}# .#{} {}.bak {}.backup {}.old {}.orig {}.tmp {}.save {}.save.1 "
    "{}.swp {}.swo {}.swn .{}.swp .{}.swo .{}.swn .{}.un~ .{}.kate-swp "
    "{}___jb_tmp___ {}___jb_old___"
)
_INSTALLED_PACKAGES = (
    "site-packages dist-packages __pypackages__ node_modules .npm/_cacache .npm/_npx .pnpm-store "
    ".yarn/cache .yarn/unplugged .bun/install/cache .cache/pip .cache/uv .uv-cache .cache/pypoetry "
    ".cargo/registry .cargo/git go/pkg/mod .m2/repository .gradle/caches"
)


def _anywhere(text: str, any_case: bool = True) -> Pattern:
    return Pattern(tuple(text.split("/")), anchored=False, any_case=any_case)


def _with_copies(name: str) -> tuple[Pattern, ...]:
    return (_anywhere(name), *(_anywhere(copy.format(name)) for copy in _EDITOR_COPIES.split()))


def secret_rules(not_secret: Iterable[Pattern]) -> list[PatternRule]:
    packages = (_anywhere(folder, any_case=False) for folder in _INSTALLED_PACKAGES.split())
    exceptions = (*packages, *not_secret)
    templates = tuple(copy for name in _ENV_TEMPLATES.split() for copy in _with_copies(name))
    rules = [PatternRule(DOT_ENV, _with_copies(".env"), exceptions)]
    for name in _SECRETS.split():
        own = templates if name == ".env.*" else ()
        rule = Rule(HIDDEN, SECRET_SOURCE, name)
        rules.append(PatternRule(rule, _with_copies(name), exceptions + own))
    return rules


def trash_rule() -> PatternRule:
    """Trash folders at the top of a volume. The home trash is marked by its path."""
    names = (_anywhere(".Trash"), _anywhere(".Trash-*"), _anywhere(".local/share/Trash"))
    return PatternRule(TRASH, names)


def git_rule() -> PatternRule:
    return PatternRule(GIT_FOLDER, (_anywhere(".git"),))
