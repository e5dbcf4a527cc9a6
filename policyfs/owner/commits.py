"""Commits of a run that touch paths which it could not have changed in the work tree."""

import os
import re
from collections.abc import Iterator, Sequence

from policyfs.journal import content
from policyfs.journal.changes import Change
from policyfs.journal.content import Contents, Recipe, Unavailable
from policyfs.journal.history import Item
from policyfs.journal.runs import Run
from policyfs.linux.paths import is_within
from policyfs.policy.levels import NORMAL, PolicyError

_ref_of = re.compile(r"(.*)/\.git/(?:HEAD|packed-refs|refs/(?:heads|tags)/.+)").fullmatch
_ids_in = re.compile(rb"(?m)^(?:[0-9a-f]{64}|[0-9a-f]{40})\b").findall
_MAX_COMMITS = 1000
_MAX_REF_BYTES = 64 << 20


def touching_restricted_paths(
    run: Run, changes: Sequence[Change], contents: Contents
) -> list[tuple[str, str]]:
    by_worktree: dict[str, list[Change]] = {}
    for change in changes:
        if change.fold and not change.is_folder and (found := _ref_of(change.path)):
            by_worktree.setdefault(found[1], []).append(change)
    touched = []
    for worktree, refs in by_worktree.items():
        old = {tip for each in refs for tip in _tips(each, each.spans[0].before, contents, True)}
        new = {tip for each in refs for tip in _tips(each, each.spans[-1].after, contents, False)}
        old.update(_other_tips(worktree, {each.path for each in refs}))
        if old and new - old:
            touched += _restricted(run, worktree, new - old, old)
    return touched


def _tips(change: Change, item: Item | None, contents: Contents, earlier: bool) -> list[bytes]:
    try:
        if item is None or max(item.first.size, item.last.size) > _MAX_REF_BYTES:
            return []
        if earlier:
            return _ids_in(content.read(contents.earlier(item, change.path)))
        image = contents.as_left(item, change.path)
        return _ids_in(content.read(Recipe(image.end, [], image)))
    except (Unavailable, OSError):
        return []


def _other_tips(worktree: str, changed: set[str]) -> Iterator[bytes]:
    loose = os.walk(f"{worktree}/.git/refs")
    paths = [f"{folder}/{name}" for folder, _, names in loose for name in names]
    for path in {f"{worktree}/.git/packed-refs", *paths} - changed:
        try:
            size = os.lstat(path).st_size
            if 0 < size <= _MAX_REF_BYTES:
                yield from _ids_in(
                    content.read(Recipe(size, [], content.in_the_project(path, size)))
                )
        except (Unavailable, OSError):
            continue


def _restricted(run: Run, worktree: str, new: set[bytes], old: set[bytes]) -> list[tuple[str, str]]:
    from policyfs.git.direct import Uninspectable
    from policyfs.git.process import Git
    from policyfs.owner.withheld import gate_for

    arguments = ["log", "-z", "-c", "--format=/%h", "--name-only", "--no-renames"]
    arguments += [f"-{_MAX_COMMITS}", "--ignore-missing", "--stdin"]
    given = b"\n".join([*new, *(b"^" + tip for tip in old), b""])
    hash_name = "sha256" if len(min(new)) == 64 else "sha1"
    try:
        gate = gate_for(run.options)
        listing = Git(gate.policy).run(arguments, given, f"{worktree}/.git/objects", hash_name)
    except (Uninspectable, PolicyError):
        return [(run.name_of(f"{worktree}/.git"), "its new commits could not be inspected")]
    commit = ""
    top = worktree if is_within(worktree, *run.roots) else run.roots[0]  # a linked work tree
    commits: dict[str, str] = {}
    for word in os.fsdecode(listing).split("\0"):
        if (name := word.removeprefix("\n")).startswith("/"):
            commit = name[1:]
        elif name and {"", ".", ".."}.isdisjoint(name.split("/")):
            commits.setdefault(f"{top}/{name}", commit)

    def is_restricted(path: str) -> bool:
        try:
            return gate.existing(gate.classifier.locate(path))[0].level > NORMAL
        except OSError:
            return False

    return [
        (run.name_of(path), f"restricted, and changed by commit {commit}")
        for path, commit in sorted(commits.items())
        if is_restricted(path)
    ]
