"""Decides what a mount shows of each git repository."""

import os
from collections.abc import Callable

from policyfs.policy.atlas import Atlas
from policyfs.policy.builtin import GIT_FOLDER
from policyfs.policy.policy import Policy


class Repositories:
    def __init__(self, policy: Policy, atlas: Atlas, tell: Callable[[str], None]) -> None:
        self._atlas = atlas

    def judge_roots(self) -> None:
        """Once, before the mount starts."""

    def enter(self, folder: str) -> None:
        """Before the first name in a visible folder is judged."""

    def judge(self, path: str) -> None:
        """Whenever a `.git` that no rule hides is met. It may not exist."""
        self._atlas.mark(path, GIT_FOLDER)

    def made(self, path: str) -> None:
        """After any name is made through the mount."""

    def may_have_changed(self, path: str, flags: int, found: os.stat_result) -> bool:
        """On every open. True makes the gate judge the path anew."""
        return False
