"""Finds and reads the level files that apply: each `policyfs.json`, and the one given with -c."""

import os
from collections.abc import Iterable, Iterator

from policyfs.linux.paths import is_within
from policyfs.policy.documents import named, read_text
from policyfs.policy.levels import PolicyError
from policyfs.policy.options import Options
from policyfs.policy.rules.builtin import PROJECT_FILE
from policyfs.policy.rules.level_file import LevelFile, Loosening, parse_level_file


class LevelFiles:
    def __init__(self, options: Options) -> None:
        self.given: LevelFile | None = None
        self.projects: list[LevelFile] = []  # without the keys that are not trusted
        self.notices: list[str] = []
        if options.level_file is not None:
            self.given = parse_level_file(read_text(options.level_file), options.level_file)
        roots = {os.path.realpath(root) for root in (*options.roots, *options.anchors)}
        for path in dict.fromkeys(path for root in sorted(roots) for path in project_files(root)):
            is_given = self.given and os.path.realpath(self.given.path) == os.path.realpath(path)
            # Given with -c, its patterns start at the roots. They must start at its folder too.
            if not (is_given and os.path.dirname(path) in roots):
                self.projects.append(self._load(path, bool(is_given)))

    def __iter__(self) -> Iterator[LevelFile]:
        return iter([self.given, *self.projects] if self.given else self.projects)

    def redact(self, roots: Iterable[str]) -> bool:
        """One project's trust must not show another's secrets, so every root needs it."""
        folders = [os.path.dirname(file.path) for file in self.projects if file.loosening.redact]
        is_given = self.given is not None and self.given.loosening.redact
        return is_given or all(is_within(root, *folders) for root in roots)

    def ignore_files(
        self, more: Iterable[str], roots: list[str], without: LevelFile | None = None
    ) -> Iterator[tuple[str, list[str]]]:
        """Each applies from its own folder, and the owner's from elsewhere at each root too."""
        projects = (file for file in self.projects if file is not without)
        for path in (path for file in projects for path in file.ignore_files):
            yield os.path.normpath(path), [os.path.dirname(os.path.normpath(path))]
        for path in (*(self.given.ignore_files if self.given else ()), *more):
            folder = os.path.realpath(os.path.dirname(named(path)))
            yield os.path.abspath(path), [folder] if is_within(folder, *roots) else [folder, *roots]

    def _load(self, path: str, is_given: bool) -> LevelFile:
        text, file = read_project_file(path)
        keys = file.loosening.keys_in_use()
        if keys and not is_given:
            from policyfs.policy.trust import is_trusted  # most starts need no hash

            if not is_trusted(path, text):
                advice = "read it, then run `policyfs trust` there"
                self.notices.append(f"{path} is not trusted, so {_unused(keys)}; {advice}")
                return file._replace(loosening=Loosening())
        return file


def project_files(folder: str) -> list[str]:
    """In a real folder and in those above it, the nearest first."""
    found = []
    while True:
        if _may_exist(path := os.path.join(folder, PROJECT_FILE.text)):
            found.append(path)
        if folder == "/":
            return found
        folder = os.path.dirname(folder)


def read_project_file(path: str) -> tuple[str, LevelFile]:
    if os.path.exists(path) and not os.path.isfile(path):  # a link to a terminal would hang
        raise PolicyError(f"{path}: is not a regular file")
    text = read_text(path)
    file = parse_level_file(text, path, anchor=os.path.dirname(path))
    keep_to_project(file, (*file.rego, *file.ignore_files))
    return text, file


def _may_exist(path: str) -> bool:
    """Any other error is for the reader to report: it must not switch the rules off."""
    try:
        os.lstat(path)
    except OSError as error:
        return not isinstance(error, FileNotFoundError | NotADirectoryError)
    return True


def keep_to_project(file: LevelFile, paths: Iterable[str]) -> None:
    """A cloned repository's policy could give away, by its answers, any file that it loads."""
    for path in paths:
        real = os.path.realpath(path)
        if real != os.path.normpath(path) or not is_within(real, os.path.dirname(file.path)):
            raise PolicyError(f"{file.path}: {path} must be in the project, and not be a symlink")


def _unused(keys: list[str]) -> str:
    return f"its {', '.join(keys)} {'is' if len(keys) == 1 else 'are'} not used"
