"""The paths that decide which programs the owner's git will run. They need not exist."""

import os
from collections.abc import Collection, Iterator

from policyfs.git.config import Config
from policyfs.git.files import Files
from policyfs.linux.paths import is_within

_HOOK_NAMES = (
    "applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit prepare-commit-msg "
    "commit-msg post-commit pre-rebase post-checkout post-merge pre-push pre-receive update "
    "proc-receive post-receive post-update reference-transaction push-to-checkout pre-auto-gc "
    "post-rewrite sendemail-validate post-index-change"
)


class Guards:
    def __init__(self, files: Files) -> None:
        self._files = files
        self.read_only: list[str] = []
        self.copied: set[str] = set()  # folders that a tool makes anew at each install

    def add_git_folder(self, common: str, linked: Collection[str]) -> None:
        pointers = ("commondir", "gitdir")
        self.read_only += (f"{folder}/{name}" for folder in (common, *linked) for name in pointers)
        self.read_only.append(f"{common}/objects/info/alternates")
        self._add_hooks(f"{common}/hooks", "/")

    def add_config(self, config: Config, worktrees: Collection[str]) -> None:
        self.read_only += config.files
        for worktree in worktrees:
            for path in filter(None, config.values("core.hookspath")):
                self._add_hooks(os.path.join(worktree, os.path.expanduser(path)), worktree)
            for command in config.commands():
                self.read_only += _scripts(self._files, command, worktree)

    def _add_hooks(self, folder: str, worktree: str) -> None:
        real = self._files.real(folder)
        husky = real.removesuffix("/_")  # the hooks in `_` only call those one folder up
        if is_within(worktree, real):  # not the whole project
            self.read_only += (f"{folder}/{name}" for name in _HOOK_NAMES.split())
        elif husky.endswith("/.husky") and os.path.isdir(husky) and real == folder.rstrip("/"):
            self.copied.add(f"{husky}/_")
            names = {*_HOOK_NAMES.split(), *(each.name for each in self._files.entries(husky))}
            self.read_only += (f"{husky}/{name}" for name in names - {"_"})
        else:
            self.read_only.append(folder)
            if husky.endswith("/.husky"):
                self.read_only.append(husky)
        self.read_only += (each.path for each in self._files.entries(folder) if each.is_symlink())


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
