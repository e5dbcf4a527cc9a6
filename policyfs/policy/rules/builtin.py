"""The rules that need no level file."""

from collections.abc import Iterable

from policyfs.policy.levels import HIDDEN, NORMAL, READ_ONLY, Rule
from policyfs.policy.rules.patterns import Pattern, PatternRule
from policyfs.policy.secrets import names

SECRET_SOURCE = "built-in secret rule"
DOT_ENV = Rule(HIDDEN, SECRET_SOURCE, names.DOT_ENV)
GIT_SAFE = "--git safe"
GIT_FOLDER = Rule(HIDDEN, "--git hidden", ".git")
TRASH = Rule(HIDDEN, "policyfs", "the trash")
PROJECT_FILE = Rule(READ_ONLY, "policyfs", "policyfs.json")
OTHER_STORE = Rule(HIDDEN, "built-in rule", "a version-control store")
# Mercurial, Jujutsu, Sapling, Subversion, Bazaar, Darcs, Pijul and Fossil.
OTHER_STORES = (".hg", ".jj", ".sl", ".svn", ".bzr", "_darcs", ".pijul", ".fslckout", "_FOSSIL_")
PACKAGES = Rule(NORMAL, "policyfs", "installed packages")


def _anywhere(text: str, any_case: bool = True) -> Pattern:
    return Pattern(tuple(text.split("/")), anchored=False, any_case=any_case)


def _with_copies(name: str) -> tuple[Pattern, ...]:
    return tuple(map(_anywhere, names.with_copies(name)))


def secret_rules(not_secret: Iterable[Pattern]) -> list[PatternRule]:
    exceptions = (*packages_rule().exceptions, *not_secret)
    templates = tuple(copy for name in names.ENV_TEMPLATES for copy in _with_copies(name))
    dot_env = tuple(copy for name in names.ENV_NAMES for copy in _with_copies(name))
    return [PatternRule(DOT_ENV, dot_env, exceptions + templates)] + [
        PatternRule(Rule(HIDDEN, SECRET_SOURCE, name), _with_copies(name), exceptions)
        for name in names.SECRET_NAMES
        if name not in names.ENV_NAMES
    ]


def packages_rule() -> PatternRule:
    """Restricts nothing. A path lies among installed packages if it is exempt from this rule."""
    folders = (_anywhere(folder, any_case=False) for folder in names.INSTALLED_PACKAGES)
    return PatternRule(PACKAGES, (), tuple(folders))


def trash_rule() -> PatternRule:
    """Trash folders at the top of a volume. The home trash is marked by its path."""
    folders = (_anywhere(".Trash"), _anywhere(".Trash-*"), _anywhere(".local/share/Trash"))
    return PatternRule(TRASH, folders)


def git_rule() -> PatternRule:
    return PatternRule(GIT_FOLDER, (_anywhere(".git"),))


def other_stores_rule() -> PatternRule:
    """They keep old contents and run hooks as git does, but cannot be inspected."""
    stores = (_anywhere(name, any_case=False) for name in OTHER_STORES)
    return PatternRule(OTHER_STORE, tuple(stores), packages_rule().exceptions)


def project_file_rule() -> PatternRule:
    """At any depth, since a later start in that folder would load it."""
    name = _anywhere(PROJECT_FILE.text, any_case=False)
    return PatternRule(PROJECT_FILE, (name,), packages_rule().exceptions)
