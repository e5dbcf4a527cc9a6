"""Carries the rules that match a symlink over to what it leads to.

The kernel follows links itself, so a request never says which name was used. With
`.env -> env/prod` the real file must therefore have the level of both names. What a link has
covered stays covered until the mount ends.
"""

import contextlib
import os
from collections import defaultdict
from stat import S_ISDIR

from policyfs.linux import paths
from policyfs.policy.classifier import Classifier, Place
from policyfs.policy.levels import NORMAL, READ_ONLY
from policyfs.policy.rules.builtin import DOT_ENV, GIT_SAFE, PACKAGES, SECRET_SOURCE
from policyfs.policy.rules.matcher import parts_of


class LinkedRules:
    def __init__(self, classifier: Classifier) -> None:
        self._classifier = classifier
        self.narrower: Classifier | None = None  # of a client's roots, if these are the owner's
        # For each path on the way to and from a link with rules: those links.
        self._passing: dict[str, set[str]] = defaultdict(set)
        self._ends: dict[str, str] = {}  # of the links whose rules were carried over

    def passing(self, path: str) -> list[str]:
        """The links with rules that may lead elsewhere once this path has changed."""
        return list(self._passing.get(path, ()))

    def covered_through(self, path: str) -> list[str]:
        """What would lose a link's rules at the next start if this path were gone."""
        if path not in self._passing:
            return []
        ends = {link: end for link in self.passing(path) if (end := self._ends.get(link))}
        return [end for link, end in ends.items() if self._classifier.disk.link_text(link)]

    def meet(self, link: Place, text: str) -> list[str]:
        """Returns the paths that are new on the ways of links with rules."""
        classifier, steps = self._classifier, [link.path]
        if link.parent is None or PACKAGES in link.state.exempt:
            return []  # a workspace's links would give its sources the level of node_modules

        def link_text(step: str) -> str | None:
            steps.append(step)
            try:
                return classifier.roots.mirrored_at(step) or classifier.disk.link_text(step)
            except PermissionError:
                return None  # it is followed again when that folder opens

        path = paths.follow(text, link_text, link.parent.path).end
        end = _by_own_name(classifier.locate(path, inspects_git=False))
        is_on_the_way = link.rule.source == GIT_SAFE  # to a hook, which has a mark of its own
        if link.level is READ_ONLY and (is_on_the_way or PACKAGES in end.state.exempt):
            # As from .claude/skills into site-packages, which must still install.
            link = Place(link.parent, link.path, classifier.matcher.unrestricted(link.state))
        if link.level is NORMAL and not _restricts_more_below(link, end):
            self._ends.pop(link.path, None)
            return []
        if self._covers(link, end):
            classifier.join(end.path, link.state)
            if self.narrower:
                state = self.narrower.locate(link.path, inspects_git=False).state
                lifted = self.narrower.matcher.unrestricted(state)
                self.narrower.join(end.path, state if link.level else lifted)
            self._ends[link.path] = end.path
        else:
            self._ends.pop(link.path, None)
        return self._note_way(link.path, steps)

    def _note_way(self, link: str, steps: list[str]) -> list[str]:
        new = []
        while steps:
            step = steps.pop()
            if self._classifier.roots.contain(step) and link not in self._passing[step]:
                new += [] if self._passing[step] else [step]
                self._passing[step].add(link)
                steps.append(os.path.dirname(step))
        return new

    def _covers(self, link: Place, end: Place) -> bool:
        classifier, roots = self._classifier, self._classifier.roots
        if not roots.contain(end.path):
            # Outside lies what all links share, such as the Python of every virtualenv.
            return link.level is NORMAL and roots.any_within(end.path)
        if link.level > NORMAL and paths.is_within(link.path, end.path):
            return False  # a link back to the top would take the whole project with it
        if link.rule is DOT_ENV and classifier.is_virtualenv(end.path):
            return False
        found = None
        with contextlib.suppress(PermissionError):
            found = classifier.disk.stat(end.path)
        if found is None or S_ISDIR(found.st_mode):
            return link.level > NORMAL or _restricts_more_below(link, end)
        is_excepted_by_name = (
            end.parent and end.state.exempt - _by_own_name(end.parent).state.exempt
        )
        if link.rule.source == SECRET_SOURCE and is_excepted_by_name:
            return False  # .env -> .env.example
        return link.level > NORMAL


def _by_own_name(place: Place) -> Place:
    """Without what links have passed on to it already."""
    return Place(place.parent, place.path, parts_of(place.state)[0])


def _restricts_more_below(link: Place, end: Place) -> bool:
    return link.state.restricts_more_below(end.state) or not end.state.exempt <= link.state.exempt
