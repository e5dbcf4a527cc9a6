"""The paths that decide which programs the owner's git will run. They need not exist."""

import os
from collections.abc import Collection, Iterator

from policyfs.git.config import Config
from policyfs.git.files import Files

# A lock file becomes the file itself when the owner's git has finished with it.
_OF_ANY_FOLDER = ("commondir", "gitdir", "config.worktree", "config.worktree.lock")
_OF_THE_COMMON = ("config", "config.lock", "objects/info/alternates")
_HOOK_NAMES = (
    "applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit prepare-commit-msg "
    "commit-msg post-commit pre-rebase post-checkout post-merge pre-push pre-receive update "
    "proc-receive post-receive post-update reference-transaction push-to-checkout pre-auto-gc "
    "post-rewrite sendemail-validate post-index-change"
)


def in_git_folders(files: Files, common: str, linked: Collection[str]) -> Iterator[str]:
    yield from (f"{folder}/{name}" for folder in (common, *linked) for name in _OF_ANY_FOLDER)
    yield from (f"{common}/{name}" for name in _OF_THE_COMMON)
    yield from _hooks(files, f"{common}/hooks", "/")


def named_by(files: Files, config: Config, worktrees: Collection[str]) -> Iterator[str]:
    yield from config.files
    for worktree in worktrees:
        for path in config.values("core.hookspath"):
            if path:
                yield from _hooks(files, os.path.join(worktree, os.path.expanduser(path)), worktree)
        for command in config.commands():
            yield from _scripts(files, command, worktree)


def _hooks(files: Files, folder: str, worktree: str) -> Iterator[str]:
    if os.path.commonpath([real := files.real(folder), worktree]) == real:
        yield from (f"{folder}/{name}" for name in _HOOK_NAMES.split())  # not the whole project
        return
    yield folder
    yield from (entry.path for entry in files.entries(folder) if entry.is_symlink())
    if real.endswith("/.husky/_"):  # its hooks only call those one folder up
        yield from _hooks(files, os.path.dirname(real), worktree)


def _scripts(files: Files, command: str, worktree: str) -> Iterator[str]:
    """The program, if it is given by its path, and a script that is handed to it."""
    words = [word.strip("'\";") for word in command.removeprefix("!").split()]
    for position, word in enumerate(words):
        path = os.path.join(worktree, os.path.expanduser(word))
        if position == 0:
            if "/" in word and not os.path.isdir(files.real(path)):
                yield path
        elif not word.startswith("-") and os.path.isfile(real := files.real(path)):
            is_first_argument = all(each.startswith("-") for each in words[1:position])
            if is_first_argument or os.access(real, os.X_OK):
                yield path
