"""Submodules' git folders that were made through this mount, in a git folder of the owner's.

The owner's `git status` enters them, so their hooks and config are private files, and the real
config gets only settings that are known to run nothing.

A submodule's name may hold slashes, so any folder here may turn out to be a git folder. Hence all
folders are real, and a file is judged by the end of its path.
"""

import contextlib
import errno
import hashlib
import os
import re

from policyfs.git import direct
from policyfs.git.config import MAX_CONFIG_BYTES, Setting, parse
from policyfs.git.direct import FAILURES, RealFiles, Stamp
from policyfs.git.discovery import Discovery
from policyfs.git.parts import Part, part_of
from policyfs.git.settings import render
from policyfs.policy.waiting import wait_for

_is_among_refs = re.compile(r"/refs/(heads|tags|remotes|notes|prefetch|rewritten)/").search
# The last is the symlink that `git init` makes to learn whether it can.
_is_private_name = re.compile(
    r"(?i)config(\.worktree)?(\.lock)?|commondir|hooks|t[a-z0-9]{6}"
).fullmatch
_PRIVATE_FOLDERS = ("hooks", "remotes", "branches")  # the last two are an old way to give URLs
_CONFIGS = ("config", "config.worktree")
_MAKES_A_GIT_FOLDER_WITH = {"refs": "objects", "objects": "refs"}

_NAME = r"\w[\w./-]*"
_HOST = r"(\w[\w.+-]*@)?\w[\w.-]*"
# Not `NAME::ADDRESS` or another scheme, which run git-remote-NAME, nor what ssh takes for options.
_URL = (
    rf"https?://\S+|(ssh|git)://{_HOST}(:\d+)?/.*|{_HOST}:(?![:-]|//).+|(file://)?/.*|[\w.][^:\n]*"
)
_HARMLESS = {
    r"core\.(repositoryformatversion|bare|filemode|symlinks|ignorecase|precomposeunicode"
    r"|logallrefupdates|sharedrepository|autocrlf|eol|sparsecheckout(cone)?)|index\.sparse"
    r"|extensions\.((compat)?objectformat|refstorage|worktreeconfig|relativeworktrees)"
    rf"|remote\.{_NAME}\.promisor|submodule\..+\.active": r"\w+",
    rf"(remote\.{_NAME}|submodule\..+)\.url": _URL,
    rf"remote\.{_NAME}\.(fetch|partialclonefilter)|branch\..+\.merge": r"[\w+^]\S*",
    rf"remote\.{_NAME}\.tagopt": "--(no-)?tags",
    r"branch\..+\.(push)?remote|extensions\.partialclone": rf"\.|{_NAME}",
    r"branch\..+\.rebase": "true|false|merges",
    r"submodule\..+\.update": "checkout|rebase|merge|none",
    r"submodule\.active": ".+",
}


def is_harmless(setting: Setting) -> bool:
    return any(
        re.fullmatch(key, setting.key) and re.fullmatch(value, setting.value)
        for key, value in _HARMLESS.items()
    )


class NewSubmodules:
    """Those at or below one new folder. Paths are absolute, since none of them can be moved."""

    def __init__(self, discovery: Discovery, common: str, folder: str) -> None:
        self._discovery = discovery
        self._common = common
        self._private = f"{discovery.git.storage.new_folder()}/git"
        direct.make_folder(self._private, like=folder)
        self._written: dict[str, Stamp] = {}  # the real files that stand beside private ones

    def is_private(self, path: str) -> bool:
        """Unless it is a folder."""
        above, name = os.path.split(path)
        is_named_so = _is_private_name(name) or (
            os.path.basename(above).lower() in _PRIVATE_FOLDERS and part_of(name) is Part.PRIVATE
        )
        return bool(is_named_so) and not _is_among_refs(path, len(self._common))

    def _private_folder(self, folder: str) -> str:
        return f"{self._private}/{hashlib.sha256(os.fsencode(folder)).hexdigest()}"

    def backing(self, path: str, to_change: bool, is_new_folder: bool) -> str:
        above, name = os.path.split(path)
        other = _MAKES_A_GIT_FOLDER_WITH.get(name.lower())
        if other and _is_among_refs(path, len(self._common)) and direct.stat(f"{above}/{other}"):
            return direct.NOWHERE  # its config would pass for a branch
        if is_new_folder or not self.is_private(path) or direct.is_folder(path):
            return path
        if to_change:
            direct.make_folder(self._private_folder(above))
        return f"{self._private_folder(above)}/{name}"

    def private_names(self, folder: str) -> list[str]:
        return direct.names(self._private_folder(folder))

    def is_ours(self, path: str, found: os.stat_result) -> bool:
        """Whether the real file under a private name is as it was written here."""
        return self._written.get(path) == direct.stamp_of(found)

    # Changing

    def created(self, path: str, files: RealFiles) -> None:
        if re.search(r"/worktrees/[^/]+/commondir\Z", path) and self.is_private(path):
            self._write(path, b"../..\n", files)

    def before_removal(self, path: str, files: RealFiles) -> None:
        if self.private_names(path):
            raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY))
        if (found := direct.stat(path)) and self.is_ours(path, found):
            files.remove(path)

    def before_rename(self, draft: str, path: str, files: RealFiles) -> None:
        """`draft` is the private file that is about to get this path. It may wait."""
        folder, name = os.path.split(path)
        if name in _CONFIGS and self.is_private(path) and not direct.is_folder(path):
            content = wait_for(("git", draft, path), lambda: self._harmless_part(draft, folder))
            if content is not None and content != direct.read(path):
                self._write(path, content, files)

    def _write(self, path: str, content: bytes, files: RealFiles) -> None:
        files.write(path, content)
        self._written[path] = direct.stamp(path)

    def _harmless_part(self, draft: str, folder: str) -> bytes | None:
        """None if it is no config. The real one then stays as it is."""
        with contextlib.suppress(*FAILURES):
            return render(
                each
                for each in parse(self._discovery.git, direct.read(draft, MAX_CONFIG_BYTES))
                if is_harmless(each)
                or (each.key == "core.worktree" and self._may_be_work_tree(folder, each.value))
            )
        return None

    def _may_be_work_tree(self, folder: str, value: str) -> bool:
        """Elsewhere, the owner's checkout could write hooks or start-up files."""
        path = self._discovery.files.real(folder, value)
        return self._discovery.classifier.roots.contain(path) and "/.git/" not in f"{path.lower()}/"
