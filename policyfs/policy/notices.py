"""What the owner is told at a start, about rules that do other than they seem to."""

import contextlib
import os
from collections.abc import Collection, Iterator
from stat import S_ISDIR

from policyfs.policy.classifier import Classifier
from policyfs.policy.levels import Rule
from policyfs.policy.policy import Policy
from policyfs.policy.rules.builtin import OTHER_STORE, OTHER_STORES


def notices(policy: Policy, classifier: Classifier) -> Iterator[str]:
    yield from policy.notices
    paths = (os.path.join(root, name) for root in policy.roots.paths for name in OTHER_STORES)
    stores = [
        path
        for path in filter(os.path.lexists, paths)
        if classifier.locate(path, inspects_git=False).rule is OTHER_STORE
    ]
    if stores:
        reason = "a version-control store can hold old secrets, and runs hooks"
        yield f"hiding {', '.join(stores)}: {reason}"
    negations = [each.rule for each in policy.rules if each.rule.text.startswith("!")]
    if unmatched := _unmatched(classifier, negations):
        first = unmatched[0]
        advice = 'to leave something out of a rule, put it in that rule\'s "except"'
        yield f"{first.source}: {first.text!r} matches nothing, since ! negates nothing; {advice}"


def other_git_default(policy: Policy) -> list[str]:
    """For `check` and `explain`, whose answers are a mount's, where those of `run` differ."""
    has_git = any(os.path.lexists(f"{root}/.git") for root in policy.roots.paths)
    if policy.options.git or policy.git != "hidden" or not has_git:
        return []
    return ["this is with --git hidden, as for `mount` and `mcp`; for `run`, add --git safe"]


def _unmatched(classifier: Classifier, rules: Collection[Rule]) -> list[Rule]:
    left = list(rules)
    folders = [classifier.locate(root, inspects_git=False) for root in classifier.roots.paths]
    while left and folders:
        folder = folders.pop()
        with contextlib.suppress(OSError):
            for name, found in classifier.disk.entries(folder.path):
                place = classifier.child(folder, name, inspects_git=False)
                if name.startswith("!") or "/!" in folder.path:
                    matching = classifier.matcher.rules_ending_at(place.state)
                    left = [rule for rule in left if rule not in matching]
                if S_ISDIR(found.st_mode) and place.rule.source != "policyfs":
                    folders.append(place)
    return left
