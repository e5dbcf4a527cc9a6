"""Puts the paths that a repository names to the policy, as if they were in a work tree."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator

from policyfs.policy.atlas import Atlas, Place
from policyfs.policy.levels import PROTECTED
from policyfs.policy.policy import Policy, spellings
from policyfs.policy.roots import is_within


def place_by_name(atlas: Atlas, path: str) -> Place:
    """Unlike `Atlas.locate`, it sets off no inspection."""
    place = Place(None, "/", atlas.matcher.start)
    for name in filter(None, path.split("/")):
        place = atlas.by_name_alone(place, name)
    return place


def tracked_policy_files(policy: Policy, worktree: str, indexed: Collection[bytes]) -> set[str]:
    """Also the policy's folders that hold a tracked file."""
    tracked = set()
    for path in (name for file in policy.files() for name in spellings(file)):
        if is_within(path, worktree):
            name = os.fsencode(os.path.relpath(path, worktree))
            if name in indexed or any(each.startswith(name + b"/") for each in indexed):
                tracked.add(path)
    return tracked


def denied_paths(
    policy: Policy,
    atlas: Atlas,
    worktree: str,
    names: Iterable[bytes],
    unmarked: Collection[str],
    check_time: Callable[[], None],
) -> Iterator[str]:
    """Real paths. Those in `unmarked` are judged by the rules alone."""
    top = place_by_name(atlas, worktree)
    folds = top.folds = atlas.disk.folds(worktree) is not False
    folders = {"": top}

    def child(parent: Place, name: str) -> Place:
        place = atlas.by_name_alone(parent, name)
        if place.path in unmarked:
            return Place(parent, place.path, atlas.matcher.step(parent.state, name, folds))
        return place

    for path in map(os.fsdecode, names):
        above, _, name = path.rpartition("/")
        if (folder := folders.get(above)) is None:
            check_time()
            folder = top
            for each in above.split("/"):
                folder = child(folder, each)
            folders[above] = folder
        place = child(folder, name)
        if place.level >= PROTECTED:
            yield place.path
        elif policy.chain and atlas.roots.contain(place.path):
            check_time()
            if policy.chain.refusal("readFile", place.path, encoding="buffer"):
                yield place.path
