"""Puts a gate on the real files. It needs no mount, so `check` and `explain` use it too."""

from collections.abc import Callable
from typing import NamedTuple

from policyfs.fs.aliases import Aliases
from policyfs.fs.mounts import list_mounts
from policyfs.fs.store import Store
from policyfs.policy.atlas import Atlas
from policyfs.policy.gate import Gate
from policyfs.policy.git import Repositories
from policyfs.policy.levels import HIDDEN, PROTECTED, PolicyError, Rule
from policyfs.policy.locations import private_mounts_folder
from policyfs.policy.options import Options
from policyfs.policy.policy import Policy


class Guarded(NamedTuple):
    gate: Gate
    store: Store
    off_limits: frozenset[str]  # hidden folders that even the owner's walks must not enter


def assemble(
    options: Options, tell: Callable[[str], None], mountpoint: str | None = None
) -> Guarded:
    """`tell` receives one-line notices for the owner."""
    policy = Policy(options, mountpoint)
    roots = policy.roots
    store = Store(roots)
    atlas = Atlas(policy, store)

    # Two daemons that each serve the other's mountpoint would wait for one another.
    mounts = [each.mountpoint for each in list_mounts()]
    inner = [path for path in mounts if roots.contain(path) and not roots.any_within(path)]
    off_limits = dict.fromkeys([*inner, *filter(None, [mountpoint])], "a mountpoint")
    off_limits[private_mounts_folder()] = "its private mounts"
    if options.insecure_open:
        off_limits |= dict.fromkeys(("/proc", "/sys", "/dev"), "a folder of the kernel's")
    for path, what in off_limits.items():
        atlas.mark(path, Rule(HIDDEN, "policyfs", what))

    for root in roots.paths:
        place = atlas.locate(root)
        if place.level >= PROTECTED:
            raise PolicyError(f"the root {root} is itself {place.level.label} ({place.rule})")
    if policy.git != "visible":
        atlas.repositories = Repositories(policy, atlas, tell)
        atlas.repositories.judge_roots()
    gate = Gate(policy, atlas, Aliases(atlas, store, off_limits).strictest_name)
    return Guarded(gate, store, frozenset(off_limits))
