"""Gives a level to the places whose name raises a question that only the content can answer."""

import os
from functools import cached_property
from stat import S_ISDIR, S_ISLNK, S_ISREG
from typing import TYPE_CHECKING

from policyfs.linux import paths
from policyfs.policy.classifier import Classifier, JudgedPlace, Place
from policyfs.policy.levels import HIDDEN, NORMAL, PROTECTED, READ_ONLY, REDACTED, Level
from policyfs.policy.secrets import written
from policyfs.policy.secrets.findings import Finding
from policyfs.policy.waiting import for_each

if TYPE_CHECKING:
    from policyfs.policy.secrets.guard import Guard
    from policyfs.policy.secrets.readings import IsCommitted, Readings


class _HoldsSecret(Exception):
    pass


class Judge:
    def __init__(self, classifier: Classifier, redact: bool, is_committed: "IsCommitted") -> None:
        self._is_committed = is_committed
        self._classifier = classifier
        self._disk = classifier.disk
        self._redact = redact

    @cached_property
    def readings(self) -> "Readings":
        from policyfs.policy.secrets.readings import Readings  # many projects have no such file

        return Readings(self._classifier, self._is_committed)

    def guard(self, place: Place) -> "Guard":
        from policyfs.policy.secrets.guard import Guard

        return Guard(place, self.readings)

    def forget(self, found: os.stat_result) -> None:
        """For content that is about to be deleted or replaced."""
        written.forget(found.st_ino, found.st_size)

    def judge(self, place: Place) -> Place:
        if place.parent is None or not self._classifier.roots.contain(place.parent.path):
            return place
        try:
            return self._judged(place, self._disk.stat(place.path))
        except OSError:
            return self._with(place, Finding.UNREADABLE)

    def judge_again(self, place: Place, found: os.stat_result) -> Place:
        """For a place that was kept. Its level can only rise: a lookup is what lowers it."""
        if not S_ISREG(found.st_mode):
            return place
        at_name = self._disk.stat(place.path)
        if at_name is None or not os.path.samestat(found, at_name):
            return place  # held open under a name that it has lost; its guard judges it
        now = self.judge(place)
        return now if now.level >= place.level else place

    def _judged(self, place: Place, found: os.stat_result | None) -> Place:
        if found and S_ISREG(found.st_mode):
            if found.st_nlink > 1 and place.state.suspect:  # nothing would guard the other name
                return self._with(place, Finding.SEVERAL_NAMES)
            try:
                reading = self.readings.of_path(place, found)
            except PermissionError:
                # It stays in sight for a chmod. Nothing is served of it before it has been read.
                if found.st_size and written.recall(found.st_ino, found.st_size) is None:
                    raise
                return self._with(place, Finding.WRITTEN_HERE)
            return self._with(place, reading.finding, reading.masked)
        if found is None:
            return self._with(place, Finding.ABSENT, has_content=False)
        if not (S_ISDIR(found.st_mode) or S_ISLNK(found.st_mode)):
            return self._with(place, Finding.UNPARSABLE)
        if place.state.suspect is None:
            return place
        if S_ISDIR(found.st_mode):
            return self._with(place, self._of_folder(place), has_content=False)
        end = paths.follow(place.path, self._disk.link_text).end
        if self._classifier.roots.contain(end):
            return self._with(place, Finding.LINK, has_content=False)
        return self._with(place, Finding.LEADS_OUTSIDE)

    def _of_folder(self, top: Place) -> Finding:
        """This only keeps the folder out of sight. Each file in it is judged on its own as well."""
        classifier = self._classifier
        folders = [classifier.cleared(top)]

        def look_at(entry: tuple[Place, os.stat_result]) -> None:
            place, found = entry
            if not place.state.asks_content:
                raise _HoldsSecret
            if S_ISDIR(found.st_mode):
                folders.append(classifier.cleared(place))
            elif not ((finding := self._judged(place, found).finding) and finding.is_ordinary):
                raise _HoldsSecret

        try:
            while folders:
                folder = folders.pop()
                entries = self._disk.entries(folder.path)
                for_each(((classifier.child(folder, n, False), f) for n, f in entries), look_at)
        except _HoldsSecret:
            return Finding.SECRET_INSIDE
        return Finding.NO_SECRET_INSIDE

    def _with(
        self, place: Place, finding: Finding, masked: bytes | None = None, has_content: bool = True
    ) -> Place:
        matcher, state = self._classifier.matcher, place.state
        level, rule = state.sure_rule.level, state.sure_rule
        if state.suspect and (by_content := self._level_of(place, finding)) > level:
            level, rule = by_content, state.suspect
        if level is REDACTED and has_content and masked is None:
            level = PROTECTED
        state = matcher.raised(state, rule) if level is HIDDEN else matcher.cleared(state)
        judged = JudgedPlace(place.parent, place.path, state)
        judged.level, judged.rule, judged.finding = level, rule, finding
        judged.masked = masked if level is REDACTED else None
        return judged

    def _level_of(self, place: Place, finding: Finding) -> Level:
        if finding.is_ordinary:
            # Nothing is added to a folder of the owner's secrets, or changed in it.
            above = place.parent
            is_closed = above and above.level and above.rule is place.state.suspect
            return READ_ONLY if is_closed else NORMAL
        if finding in (Finding.SEVERAL_NAMES, Finding.LEADS_OUTSIDE):
            return HIDDEN
        return REDACTED if self._redact or finding is Finding.NPM_CREDENTIAL else HIDDEN
