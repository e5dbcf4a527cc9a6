"""What the git repositories in a survey hold that the policy denies reading."""

import os
from collections.abc import Callable

from policyfs.owner.survey import Survey
from policyfs.policy.gate import Gate
from policyfs.policy.levels import PolicyError


def secrets_in_history(
    gate: Gate, found: Survey, tell: Callable[[str], None]
) -> dict[str, list[str]]:
    """Real paths, by work tree. `tell` hears of each repository that cannot be inspected."""
    paths = (entry.place.path for entry in found.entries)
    held, repositories = {}, gate.classifier.repositories
    for worktree in sorted(os.path.dirname(path) for path in paths if path.endswith("/.git")):
        try:
            if denied := repositories and repositories.denied_history(worktree):
                held[worktree] = denied
        except PolicyError as error:
            tell(str(error))
    return held
