"""Tells the owner which restricted files a switch could not bring along, and how to mend that."""

import os
import shlex
from collections.abc import Iterable

from policyfs.git.history import History
from policyfs.git.worktree import Worktree


def advice(worktree: Worktree, history: History) -> str | None:
    """No command in it throws away content that a commit does not have."""
    index, verdicts, checked_out = worktree.index, worktree.verdicts, worktree.checked_out
    if verdicts is None or not checked_out:
        return None
    index.read()
    now = dict(index.names(index.at(checked_out)))
    steps: dict[str, list[bytes]] = {"restore": [], "clean -f": [], "diff HEAD": []}
    for path, before in sorted(checked_out.items()):
        real, blob = verdicts.real(path), now.get(path)
        if index.holds(blob, real):
            continue
        if blob and worktree.is_emptied(path):
            steps["restore"].append(path)
        elif blob == before or (before and not history.catalog.blobs_at(path).get(before)):
            continue  # it was only unstaged
        elif blob is None and (before in history.withheld or path in verdicts.closed):
            continue  # a secret that git no longer tracks is still needed
        elif not index.holds(before, real):
            steps["diff HEAD"].append(path)
        else:
            steps["restore" if blob else "clean -f"].append(path)
    if not (count := sum(map(len, steps.values()))):
        return None
    git = f"git -C {_quoted([verdicts.worktree])}"
    commands = [f"{git} {verb} -- {_quoted(paths)}" for verb, paths in steps.items() if paths]
    files = "a restricted file" if count == 1 else f"{count} restricted files"
    return f"git could not bring {files} in line with the branch; run: {' && '.join(commands)}"


def _quoted(paths: Iterable[str | bytes]) -> str:
    return shlex.join(map(os.fsdecode, paths))
