"""Folders that tools fill, and that nobody reads file by file."""

import re

_INSTALLED = (
    "node_modules bower_components .venv venv site-packages .pnpm-store .tox .nox .gradle "
    "__pycache__ .mypy_cache .pytest_cache .ruff_cache .hypothesis .cache .parcel-cache .turbo"
)
_BUILT = "build _build dist target .next .nuxt .svelte-kit coverage htmlcov"


def _any_of(names: str) -> "re.Pattern[str]":
    return re.compile(f"/(?:{'|'.join(map(re.escape, names.split()))})/")


_folded = _any_of(f".git {_INSTALLED} {_BUILT}").search
_installed = _any_of(_INSTALLED).search
_git_object = re.compile(
    r"(.*/\.git(?:/modules/.+?)?)(?:/lfs)?/objects/(?:[0-9a-f]{2}(?:/.*)?|pack/pack-.*)", re.DOTALL
).fullmatch


def fold_of(name: str) -> str | None:
    """The outermost such folder on a path from the project's top. A folder's name ends in /."""
    found = _folded("/" + name)
    return name[: found.end() - 2] if found else None


def is_installed(name: str) -> bool:
    """Packages and caches. Not build folders: some projects keep sources in theirs."""
    return bool(_installed("/" + name))


def git_folder_of_object(path: str) -> str | None:
    """None if the path is not one of git's objects."""
    found = _git_object(path) if "/objects/" in path else None
    return found[1] if found else None


def is_git_index(path: str) -> bool:
    return path.endswith("/index") and ".git/" in path
