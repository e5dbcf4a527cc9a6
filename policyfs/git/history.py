"""Puts the paths that a repository names to the policy, as if they were in a work tree."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator

from policyfs.git.files import place_by_name, recall, remember
from policyfs.git.layout import Layout
from policyfs.linux.paths import is_within
from policyfs.policy.classifier import Classifier, Place
from policyfs.policy.levels import REDACTED
from policyfs.policy.policy import Policy, spellings


def tracked_policy_files(policy: Policy, worktree: str, layout: Layout) -> set[str]:
    """Also the policy's folders that hold such a file."""
    paths = [path for file in policy.files() for path in spellings(file)]
    inside = [path for path in paths if is_within(path, worktree)]
    staged = [path for path in inside if layout.is_staged(worktree, path)]
    return {path for path in inside if any(is_within(each, path) for each in staged)}


def denied_paths(
    policy: Policy,
    classifier: Classifier,
    worktree: str,
    names: Iterable[bytes],
    unmarked: Collection[str],
    check_time: Callable[[], None],
) -> Iterator[str]:
    """Real paths. Those in `unmarked` are judged by the rules alone."""
    top = place_by_name(classifier, worktree)
    folds = top.folds = classifier.disk.folds(worktree) is not False
    folders = {"": top}

    def child(parent: Place, name: str) -> Place:
        place = classifier.by_name_alone(parent, name)
        if place.path in unmarked:
            return Place(parent, place.path, classifier.matcher.step(parent.state, name, folds))
        return place

    # Asking the chain about every path would be most of each start.
    chain = policy.chain
    key = os.fsencode(f"readable {worktree} {chain.identity()}") if chain and chain.stable else b""
    readable: set[str] = (key and recall(key)) or set()
    known = len(readable)
    for path in map(os.fsdecode, names):
        above, _, name = path.rpartition("/")
        if (folder := folders.get(above)) is None:
            check_time()
            folder = top
            for each in above.split("/"):
                folder = child(folder, each)
            folders[above] = folder
        place = child(folder, name)
        if place.level >= REDACTED:
            yield place.path
        elif chain and path not in readable and classifier.roots.contain(place.path):
            check_time()
            if chain.refusal("readFile", place.path, encoding="buffer"):
                yield place.path
            else:
                readable.add(path)
    if key and len(readable) > known:
        remember(key, readable)
