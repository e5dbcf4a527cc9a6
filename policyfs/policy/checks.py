"""The checks that the gate makes its decisions from. Each returns, or raises `Denied`."""

import os
from stat import S_ISLNK, S_ISREG
from typing import NoReturn

from policyfs.policy.classifier import Classifier, Place
from policyfs.policy.decision import Decision, Denied, Verdict
from policyfs.policy.levels import HIDDEN, NORMAL, Level
from policyfs.policy.links import Links, Route, follow
from policyfs.policy.names import fold, is_deceptive, is_windows_alias
from policyfs.policy.policy import Policy
from policyfs.policy.rego.chain import Refusal

Question = tuple[str, bool | None, str | None]  # operation, recursive, encoding

STAT: Question = ("stat", None, None)
READ: Question = ("readFile", None, "buffer")
# The questions that a path is asked again and again.
_REMEMBERED: list[Question] = [STAT, READ, ("readFile", None, "utf8"), ("rm", False, None)]
_REMEMBERED += [(operation, None, None) for operation in ("readdir", "writeFile", "appendFile")]
GRANTS = {each: 1 << n for n, each in enumerate(_REMEMBERED)}  # their bits in Place.granted


class Checks:
    def __init__(self, policy: Policy, classifier: Classifier) -> None:
        self.policy = policy
        self.classifier = classifier
        self.allowed: list[Decision] | None = None  # set to a list to collect what is allowed
        self.links = Links(classifier)
        self._disk = classifier.disk
        self._chain = policy.chain
        self._fixed = policy.fixed_paths()
        self._remembers = policy.chain is None or policy.chain.stable
        self._readonly = policy.options.readonly

    def reach(self, place: Place) -> None:
        """May the name be looked for at all?"""
        if place.level is HIDDEN or place.state.barrier:
            self._refuse_level("stat", place)

    def _require(
        self,
        operation: str,
        place: Place,
        at_most: Level,
        creating: bool = False,
        recursive: bool | None = None,
        encoding: str | None = None,
    ) -> None:
        self._check_level(operation, place, at_most, creating=creating)
        self._check_chain(operation, place, None, recursive, encoding)

    def _check_level(
        self,
        operation: str,
        place: Place,
        at_most: Level,
        destination: Place | None = None,
        creating: bool = False,
        inside_request: bool = False,
    ) -> None:
        if at_most is NORMAL or operation == "readdir":
            current = self.classifier.current(place)
            place = current if current.level > place.level else place
        # With --readonly a hidden name must fail as a missing one does.
        if self._readonly and at_most is NORMAL and (creating or place.level is not HIDDEN):
            self.reach(place.parent or place)
            self._deny(operation, place, "readonly", "--readonly")
        if place.level > at_most:
            self._refuse_level(operation, place, destination, creating or inside_request)
        if creating:
            name = place.name
            if is_deceptive(name) and self._disk.stat(place.path) is None:
                self._deny(operation, place, "name", "a control, bidi or zero-width character")
            folds = place.parent and place.parent.folds
            if folds and is_windows_alias(name) and self._disk.stat(place.path) is None:
                self._deny(operation, place, "name", "a reserved name on this filesystem")

    def _refuse_level(
        self,
        operation: str,
        place: Place,
        destination: Place | None = None,
        never_missing: bool = False,
    ) -> NoReturn:
        barrier = place.state.barrier
        missing = barrier is HIDDEN or (not barrier and place.level is HIDDEN and not never_missing)
        raise Denied(
            Decision(
                Verdict.MISSING if missing else Verdict.DENY,
                operation,
                place.path,
                destination.path if destination else None,
                "level",
                f"{place.level.label} ({place.rule})",
            )
        )

    def _check_chain(
        self,
        operation: str,
        place: Place,
        destination: Place | None = None,
        recursive: bool | None = None,
        encoding: str | None = None,
    ) -> None:
        target = destination.path if destination else None
        if self._chain and (
            refusal := self._refusal(operation, place, target, recursive, encoding)
        ):
            raise Denied(
                Decision(Verdict.DENY, operation, place.path, target, "chain", refusal.reason)
            )
        if self.allowed is not None:
            self.allowed.append(Decision(Verdict.ALLOW, operation, place.path, target))

    def _refusal(
        self,
        operation: str,
        place: Place,
        target: str | None = None,
        recursive: bool | None = None,
        encoding: str | None = None,
    ) -> Refusal | None:
        bit = GRANTS.get((operation, recursive, encoding), 0)
        if self._chain is None or place.granted & bit:
            return None
        refusal = self._chain.refusal(operation, place.path, target, recursive, encoding)
        if refusal is None and self._remembers:
            place.granted |= bit
        return refusal

    def _check_not_fixed(self, operation: str, place: Place) -> None:
        folds = place.parent and place.parent.folds is not False
        if place.path in self._fixed or (folds and fold(place.path) in map(fold, self._fixed)):
            if self.classifier.roots.any_within(place.path):
                self._deny(operation, place, "root", "a root cannot be moved or deleted")
            self._deny(operation, place, "level", "it is on the way to a file of policyfs's own")

    def _check_git_folder(self, operation: str, place: Place, creating: bool) -> None:
        repositories = self.classifier.repositories
        if why := repositories and repositories.refusal(place.path, creating, operation == "mkdir"):
            self._deny(operation, place, "level", f"--git safe: {why}")

    def _check_holds_no_view(self, operation: str, folder: Place) -> None:
        repositories = self.classifier.repositories
        if repositories and repositories.is_fixed(folder.path):
            self._deny(operation, folder, "level", "--git safe: it holds the owner's repository")

    def _check_inside_roots(self, operation: str, place: Place, end: Place) -> None:
        if not self.classifier.roots.contain(end.path):
            self._deny(operation, place, "outside", "it leads outside the roots")

    def _check_link_target(self, operation: str, link: Place, text: str) -> Place:
        route = follow(self.classifier, link.parent, text)
        if route.place.level > NORMAL:
            self._refuse_level(operation, link.at_least(route.place, "leads to"), route.end, True)
        self._check_no_secret_name(operation, link, route.end, *route.links)
        # With `config -> x`, the owner's next config/secret.yml would land in the open x.
        # Outside the roots, as with a virtualenv's python, no rule could follow it anyway.
        is_outside = not self.classifier.roots.contain(route.end.path)
        if self._leads_round(link, route.end, to_file=is_outside or self._is_file(route.end)):
            self._deny(operation, link, "level", "a symlink here would lead round a rule")
        return route.end

    def _check_no_secret_name(self, operation: str, place: Place, *others: Place) -> None:
        """For a link or a special file, through which a secret saved later would get away."""
        for each in (place, *others):
            if rule := each.state.suspect:
                reason = f"a secret name is for a file or folder with no other name ({rule})"
                self._deny(operation, place, "level", reason)

    def _is_file(self, place: Place) -> bool:
        try:
            found = self._disk.stat(place.path)
        except OSError:  # a link's text may be anything: too long, unsearchable
            return False
        return found is not None and S_ISREG(found.st_mode)

    def _leads_round(self, link: Place, end: Place, to_file: bool = False) -> bool:
        """A rule such as docs/**/*.md does not forbid links to files: it names no place for one."""
        repositories = self.classifier.repositories
        return (
            bool(repositories and repositories.refuses_symlink(link.path))
            or self.classifier.has_marks_below(link)
            or link.state.restricts_more_below(end.state, at_any_depth=not to_file)
        )

    def _check_links_passed(self, route: Route) -> None:
        """Following a link reveals where it leads."""
        for link in route.links:
            if self.classifier.roots.contain(link.path):
                self._check_chain("readlink", link)

    def _check_moved_link(
        self, operation: str, source: Place, found: os.stat_result | None, target: Place
    ) -> None:
        if found and S_ISLNK(found.st_mode) and (text := self._disk.link_text(source.path)):
            self._check_link_target(operation, target, text)

    def _has_use(self, place: Place) -> bool:
        """Whether the chain allows anything at all on the path."""
        assert self._chain
        path, ask = place.path, self._chain.refusal
        return not (
            ask("readFile", path, encoding="buffer")
            and ask("readFile", path, encoding="utf8")
            and all(ask(operation, path) for operation in ("writeFile", "appendFile", "readlink"))
            and all(
                ask(each, path, None, deep) for each in ("rm", "mkdir") for deep in (False, True)
            )
            and all(ask(operation, path, path) for operation in ("rename", "copyFile", "symlink"))
        )

    @staticmethod
    def _deny(operation: str, place: Place, cause: str, reason: str) -> NoReturn:
        raise Denied(Decision(Verdict.DENY, operation, place.path, None, cause, reason))
