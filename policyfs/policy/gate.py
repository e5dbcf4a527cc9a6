"""The one place where a request becomes a decision.

Each public method is one kind of request. It raises `Denied`, or returns, with a permit if the
store is to do something. All of them end in `_check_level` and then `_check_chain` (checks.py).
"""

import errno
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from stat import S_IRUSR, S_ISDIR, S_ISGID, S_ISLNK, S_ISREG, S_ISUID, S_IXUSR

from policyfs.policy.checks import GRANTS, READ, STAT, Checks
from policyfs.policy.classifier import Classifier, Place
from policyfs.policy.decision import Decision, Denied, StatDetail, Verdict
from policyfs.policy.disk import MAX_PATH_BYTES
from policyfs.policy.levels import HIDDEN, NORMAL, PROTECTED, READ_ONLY, REDACTED, Level, Rule
from policyfs.policy.links import Route
from policyfs.policy.permits import (
    ChangePermit,
    CreatePermit,
    Crossing,
    FolderPermit,
    InspectPermit,
    LinkPermit,
    ListPermit,
    MovePermit,
    OpenPermit,
    RemovePermit,
    RestorePermit,
    SymlinkPermit,
    UsePermit,
)
from policyfs.policy.policy import Policy
from policyfs.policy.rules.builtin import GIT_FOLDER
from policyfs.policy.seal import SEAL
from policyfs.policy.secrets.judge import Judge
from policyfs.policy.waiting import for_each, wait_for

Crossings = list[Crossing]
Places = list[Place]

_WRITING = os.O_WRONLY | os.O_RDWR
_SEARCHABLE = S_IRUSR | S_IXUSR
_FULL = StatDetail.FULL
_STAT_GRANT, _READ_GRANT = GRANTS[STAT], GRANTS[READ]
_LEAST_DETAIL_LAST = list(StatDetail).index


def _readable_up_to(place: Place) -> Level:
    return READ_ONLY if place.masked is None else REDACTED


class Gate(Checks):
    def __init__(
        self,
        policy: Policy,
        classifier: Classifier,
        strictest_name: Callable[[os.stat_result], Place | None],
        secrets: Judge,
    ) -> None:
        super().__init__(policy, classifier)
        self.secrets = secrets
        self.strictest_name = strictest_name

    # Looking

    def effective(self, place: Place, found: os.stat_result | None) -> Place:
        """The place at the strictest level of its file's other names and of where it leads."""
        if found is None or place.level is HIDDEN:
            return place
        if place.state.asks_content:
            place = self.secrets.judge_again(place, found)
        if S_ISLNK(found.st_mode) and (link := self.links.read(place)):
            place = place.at_least(link.route.place, "leads to")
        if found.st_nlink > 1 and not S_ISDIR(found.st_mode):
            own, place = place, place.at_least(self.strictest_name(found), "same file as")
            if place is not own and place.level is REDACTED:
                place.level = PROTECTED  # this name does not tell how to mask it
        return place

    def existing(self, place: Place) -> tuple[Place, os.stat_result | None]:
        """The effective place and its file. What the name alone closes is not touched."""
        found = None if place.level >= PROTECTED else self._disk.stat(place.path)
        return (self.current_effective(place, found) if found else place), found

    def current_effective(self, place: Place, found: os.stat_result) -> Place:
        is_link = S_ISLNK(found.st_mode)
        place = self._current(place, is_link)
        if is_link or found.st_nlink > 1 or place.state.asks_content:
            return self.effective(place, found)
        return place

    def _current(self, place: Place, is_link: bool) -> Place:
        """The place judged anew, if the host has made a link to it or changed its git folder."""
        place, repositories = self.classifier.current(place, is_link), self.classifier.repositories
        return self.prepared(place) if repositories and repositories.area_of(place.path) else place

    def prepared(self, place: Place, listing: bool = False) -> Place:
        """The place, once the view of the git folder that it may lie in is up to date."""
        repositories = self.classifier.repositories
        if repositories and place.level < PROTECTED and repositories.prepare(place.path, listing):
            return self.classifier.locate(place.path)
        return place

    def list_of_roots(self) -> Place:
        """The made-up folder above several roots."""
        matcher = self.classifier.matcher
        state = matcher.raised(matcher.start, Rule(READ_ONLY, "policyfs", "the list of roots"))
        return Place(None, self.classifier.roots.mountpoint or "", state)

    def looks_in_vain(self, place: Place) -> bool:
        """Tools look for .git in every folder. Where there is none, that is no attempt."""
        is_git = place.rule is GIT_FOLDER and not place.state.barrier
        return is_git and self._disk.stat(place.path) is None

    def lists(self, place: Place) -> bool:
        """Whether a listing goes on to look at a name. It is still subject to `stat`."""
        return place.level is not HIDDEN

    def may_appear(self, place: Place) -> bool:
        """For a name that is not listed: a change to its content or to git may show it."""
        return place.finding is not None

    def closes(self, place: Place) -> bool:
        """Whether all that lies at and below a place is out of sight, but perhaps for its name."""
        return place.level >= PROTECTED

    def shows_alike(self, old: Place, new: Place) -> bool:
        """Whether an entry that the kernel knows may stay when its place has changed."""
        return new.level == old.level or (new.level is NORMAL and old.level < PROTECTED)

    def stat(self, place: Place, mode: int = 0) -> StatDetail:
        """lookup and getattr, for an effective place."""
        if place.level >= PROTECTED:
            self.reach(place)
            return StatDetail.TYPE_ONLY
        asks = self._chain and not place.granted & _STAT_GRANT
        refusal = self._refusal("stat", place) if asks else None
        if refusal is None:
            if self.allowed is not None:
                self.allowed.append(Decision(Verdict.ALLOW, "stat", place.path))
            return _FULL
        # A denied stat must not end a walk towards something that is allowed.
        if S_ISDIR(mode) or (not refusal.failed and self._has_use(place)):
            return StatDetail.NO_TIMES
        raise Denied(Decision(Verdict.DENY, "stat", place.path, None, "chain", refusal.reason))

    def expect_stats(self, places: Iterable[Place]) -> None:
        """Decides nothing, but lets the places remember what the chain allows."""
        for place in places:
            if place.level < PROTECTED:
                self._refusal("stat", place)

    def stat_all(self, places: Sequence[Place], kind: int, is_open: bool) -> StatDetail:
        """getattr, for the effective places of all of a file's names."""
        try:
            if len(places) == 1:
                return self.stat(places[0], kind)
            return max([self.stat(place, kind) for place in places], key=_LEAST_DETAIL_LAST)
        except Denied as denied:
            if is_open and denied.decision.cause == "chain":
                return StatDetail.NO_TIMES  # the kernel needs the size to serve an open handle
            raise

    def distinct(self, places: Places) -> Places:
        """One for each kind among a file's names, which may be thousands. The first stays."""
        repositories = self.classifier.repositories
        if self._chain or self.allowed is not None or not repositories:
            return places
        kinds: dict[object, Place] = {}
        for place in places:
            is_special = place.state.asks_content or repositories.area_of(place.path)
            kinds.setdefault(place if is_special else place.state, place)
        return list(kinds.values())

    def strictest(self, places: Iterable[Place]) -> Place | None:
        """Among a file's names. None if its level is not to be told."""
        place = max((self.existing(each)[0] for each in places), key=lambda each: each.level)
        return None if place.level is HIDDEN else place

    def announce(self, folder: Place, name: str, was_shown: bool) -> StatDetail | None:
        """How much a watcher may hear of what the host did to a name. It may have gone since."""
        try:
            self.list(folder)
            place = self.classifier.child(folder, name)
            found = None if place.level is HIDDEN else self._disk.stat(place.path)
            if found is not None:
                return self.stat(self.current_effective(place, found), found.st_mode)
            if not was_shown:
                self.stat(self.classifier.by_name_alone(folder, name))
            return StatDetail.TYPE_ONLY
        except Denied:
            return None

    def stat_absent(self, place: Place) -> None:
        """A lookup that finds nothing. That is no secret in a folder that may be listed."""
        folder = place.parent
        listable = self._remembers and folder and not self._refusal("readdir", folder)
        if not listable:
            self.stat(place)

    def stat_new(self, place: Place) -> StatDetail:
        """For a file that the caller is about to make, which shows that it has a use."""
        return StatDetail.NO_TIMES if self._refusal("stat", place) else _FULL

    def inspect(self, place: Place) -> InspectPermit:
        """getxattr and listxattr."""
        self._require("stat", place, REDACTED)
        return InspectPermit(SEAL, place)

    def inspect_permissions(self, place: Place) -> InspectPermit:
        """ACLs and labels, which `ls` reads of every file. They say no more than the mode does."""
        if place.level >= PROTECTED:
            raise OSError(errno.ENODATA, os.strerror(errno.ENODATA))
        return InspectPermit(SEAL, place)

    def access(self, place: Place, mode: int, is_folder: bool) -> InspectPermit:
        """access(2). In a folder, the chain judges each name when it is made or removed."""
        if place.level is HIDDEN or (mode and place.level is PROTECTED):
            self.inspect(place)
        if mode & os.R_OK:
            self.list(place) if is_folder else self.open(place, os.O_RDONLY)
        if mode & os.W_OK:
            self._check_level("writeFile", place, NORMAL)
            if not is_folder and self._refusal("appendFile", place):
                self._check_chain("writeFile", place)
        return InspectPermit(SEAL, place)

    def search_as(self, folder: Place, uid: int, groups: Iterable[int]) -> None:
        """Another user must not learn through us where the links in a private folder lead."""
        inside = self.classifier.roots.contain(folder.path)
        if inside and (found := self.existing(folder)[1]):
            bit = 0o100 if found.st_uid == uid else 0o010 if found.st_gid in groups else 0o001
            if not found.st_mode & bit:
                raise OSError(errno.EACCES, os.strerror(errno.EACCES))

    def list(self, folder: Place) -> ListPermit:
        self.classifier.enter(folder)
        self._require("readdir", self.prepared(folder, listing=True), REDACTED)
        return ListPermit(SEAL, folder)

    def read_link(self, link: Place, route: Route) -> None:
        self._require("readlink", link.at_least(route.place, "leads to"), REDACTED)
        self._check_links_passed(route)
        if self.policy.options.symlinks == "inside":
            self._check_inside_roots("readlink", link, route.end)

    # Opening

    def open(self, place: Place, flags: int) -> OpenPermit:
        if flags & (_WRITING | os.O_TRUNC):
            self._open_to_write(place, flags, creating=False)
        elif (
            place.level > READ_ONLY
            or (self._chain and not place.granted & _READ_GRANT)
            or self.allowed is not None
        ):
            self._read(place)
        return OpenPermit(SEAL, place, flags)

    def opened(self, place: Place, flags: int, found: os.stat_result) -> UsePermit:
        """Asked again with the file in hand, before a byte of it is read or changed."""
        current = self.current_effective(place, found)
        if current is not place:
            self.open(current, flags)
        return UsePermit(SEAL, current, flags)

    def create(self, place: Place, flags: int = os.O_WRONLY) -> CreatePermit:
        """A new file, FIFO or socket."""
        self._open_to_write(place, flags, creating=True)
        return CreatePermit(SEAL, place, flags)

    def create_node(self, place: Place, mode: int) -> CreatePermit:
        permit = self.create(place)
        if not S_ISREG(mode):
            self._check_no_secret_name("writeFile", place)
        return permit

    def create_unnamed(self, folder: Place, flags: int) -> CreatePermit:
        """O_TMPFILE. Refused, a program makes a named file instead, which is judged by its name."""
        try:
            return self.create(self.classifier.by_name_alone(folder, "#tmpfile"), flags)
        except Denied:
            raise OSError(errno.EOPNOTSUPP, os.strerror(errno.EOPNOTSUPP)) from None

    def file_mode(self, mode: int) -> int:
        """The permissions that a file, not a folder, gets when it is given this mode."""
        return mode & 0o7777 & ~(0 if self.policy.options.set_id else S_ISUID | S_ISGID)

    def _open_to_write(self, place: Place, flags: int, creating: bool) -> None:
        appends = flags & os.O_APPEND and flags & _WRITING
        operation = "appendFile" if appends else "writeFile"
        self._require(operation, place, NORMAL, creating=creating)
        self._check_git_folder(operation, place, creating)
        if appends and flags & os.O_TRUNC:
            self._check_chain("writeFile", place)
        if flags & _WRITING != os.O_WRONLY:
            self._read(place)

    def _read(self, place: Place) -> None:
        self._check_level("readFile", place, _readable_up_to(place))
        try:
            self._check_chain("readFile", place, encoding="buffer")
        except Denied:
            if self._refusal("readFile", place, encoding="utf8"):
                raise
            if not wait_for(("utf8", place.path), lambda: self._disk.is_utf8(place.path)):
                raise
            self._check_chain("readFile", place, encoding="utf8")

    # Changing

    def change(self, place: Place) -> ChangePermit:
        """setattr, removexattr, fallocate and copy_file_range, for an effective place."""
        self._require("writeFile", place, NORMAL)
        return ChangePermit(SEAL, place)

    def change_mode(self, place: Place, mode: int) -> ChangePermit:
        permit = self.change(place)
        if mode & _SEARCHABLE != _SEARCHABLE:
            self._check_frees_nothing("writeFile", place)
        return permit

    def truncate(self, place: Place) -> ChangePermit:
        permit, repositories = self.change(place), self.classifier.repositories
        self._check_git_folder("writeFile", place, creating=False)
        if repositories and repositories.refuses_truncation(place.path):
            self._deny("writeFile", place, "level", "--git safe: a log can only be added to")
        return permit

    def write_stand_in(self, place: Place) -> None:
        """For content that git has taken from a stand-in, as when it checks out an old secret."""
        repositories = self.classifier.repositories
        if repositories and repositories.refuses_stand_in(place.path):
            self._deny("writeFile", place, "level", "--git safe: this version of it is withheld")

    def set_xattr(self, place: Place, name: bytes) -> ChangePermit:
        if name == b"security.capability" and not self.policy.options.set_id:
            self._deny("writeFile", place, "name", "it would leave a privileged program")
        if name == b"system.posix_acl_access":
            return self.change_mode(place, 0)  # it can set any mode
        return self.change(place)

    def make_folder(self, place: Place, recursive: bool = False) -> FolderPermit:
        self._require("mkdir", place, NORMAL, creating=True, recursive=recursive)
        self._check_git_folder("mkdir", place, creating=True)
        return FolderPermit(SEAL, place)

    def make_symlink(self, link: Place, text: str) -> SymlinkPermit:
        self._check_level("symlink", link, NORMAL, creating=True)
        self._check_chain("symlink", link, self._check_link_target("symlink", link, text))
        return SymlinkPermit(SEAL, link, text)

    def make_link(self, source: Place, new: Place) -> LinkPermit:
        source, found = self.existing(source)
        self._check_level("copyFile", source, NORMAL, new)
        self._check_level("copyFile", new, NORMAL, creating=True)
        self._check_no_secret_name("copyFile", source, new)
        self._check_moved_link("copyFile", source, found, new)
        self._check_chain("copyFile", source, new)
        for name in (source, new):
            self._check_chain("readFile", name, encoding="buffer")
            self._check_chain("writeFile", name)
        permit = LinkPermit(SEAL, source, new)
        permit.found = found
        return permit

    def remove(self, place: Place, recursive: bool = False) -> RemovePermit:
        place, found = self.existing(place)
        self._check_level("rm", place, NORMAL)
        self._check_not_fixed("rm", place)
        self._check_frees_nothing("rm", place)
        self._check_chain("rm", place, recursive=recursive)

        if recursive and found and S_ISDIR(found.st_mode):
            with self._disk.walking:
                for_each(self._descendants(place, place), self._remove_below)
            self._check_holds_no_view("rm", place)
        return RemovePermit(SEAL, place)

    def _remove_below(self, pair: Crossing) -> None:
        below = self.effective(pair[0], pair[2])
        self._check_level("rm", below, NORMAL, inside_request=True)
        self._check_chain("rm", below, recursive=False)

    def move(self, source: Place, target: Place, exchange: bool = False) -> MovePermit:
        source, found = self.existing(source)
        self._check_level("rename", source, NORMAL, target)
        target, replaced = self.existing(target) if target.level is NORMAL else (target, None)
        self._check_level("rename", target, NORMAL, creating=True)
        for place in (source, target):
            self._check_not_fixed("rename", place)
            self._check_frees_nothing("rename", place)
        crossings: Crossings = []
        self._move_one_way(source, found, target, crossings)
        if exchange:
            self._move_one_way(target, replaced, source, crossings)
        if replaced is not None:
            self._check_chain("writeFile", target)
        if exchange:
            self._check_chain("writeFile", source)
        permit = MovePermit(SEAL, source, target)
        permit.crossings, permit.replaces = crossings, replaced
        return permit

    def _move_one_way(
        self, source: Place, found: os.stat_result | None, target: Place, crossings: Crossings
    ) -> None:
        self._check_moved_link("rename", source, found, target)
        self._check_chain("rename", source, target)
        if found and (source.state.suspect or target.state.suspect):
            self._cross((source, target, found), crossings)

        def move_below(pair: tuple[Place, Place, os.stat_result]) -> None:
            old, new, below = pair
            if len(os.fsencode(new.path)) > MAX_PATH_BYTES:
                raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
            self._check_level(
                "rename", self.effective(old, below), NORMAL, new, inside_request=True
            )
            self._check_level("rename", new, NORMAL, inside_request=True)
            if S_ISLNK(below.st_mode) and self._leads_round(new, old):
                self._deny("rename", new, "level", "a symlink here would lead round a rule")
            self._check_chain("rename", old, new)
            keeps_link = S_ISLNK(below.st_mode) and old.state.suspect and new.state.suspect
            if (old.state.suspect or new.state.suspect) and not keeps_link:
                self._cross(pair, crossings)

        if found and S_ISDIR(found.st_mode):
            with self._disk.walking:
                for_each(self._descendants(source, target), move_below)
            self._check_holds_no_view("rename", source)
            self._check_holds_no_view("rename", target)

    def _cross(self, crossing: Crossing, crossings: Crossings) -> None:
        old, new, found = crossing
        if S_ISREG(found.st_mode) and found.st_nlink == 1:
            crossings.append(crossing)
        elif not S_ISDIR(found.st_mode):
            self._check_no_secret_name("rename", old, new)

    def create_name(self, place: Place) -> None:
        """Before the trash is searched, so that its answer says nothing about a closed name."""
        self._check_level("writeFile", place, NORMAL, creating=True)

    def restore(
        self, top: Place, contents: Iterable[tuple[Place, int, str | None]]
    ) -> RestorePermit:
        """Each trashed entry, with its mode and link text, is a creation like any other."""
        for_each(contents, lambda entry: self._restore_one(*entry))
        return RestorePermit(SEAL, top)

    def _restore_one(self, place: Place, mode: int, link_text: str | None) -> None:
        place = self.classifier.cleared(place)  # its content is judged once it is back
        operation = "symlink" if S_ISLNK(mode) else "mkdir" if S_ISDIR(mode) else "writeFile"
        # Not `creating`: a name that could not be made today was there all the same.
        self._check_level(operation, place, NORMAL, inside_request=True)
        end = None if link_text is None else self._check_link_target(operation, place, link_text)
        self._check_chain(operation, place, end, recursive=False if S_ISDIR(mode) else None)

    # Exact operations, which the kernel cannot know

    def read_as(self, place: Place, encoding: str | None) -> None:
        self._require("readFile", place, _readable_up_to(place), encoding=encoding)

    def copy(self, source: Place, target: Place) -> None:
        self._check_level("copyFile", source, REDACTED, target)
        self._check_level("copyFile", target, NORMAL, creating=True)
        self._check_chain("copyFile", source, target)

    def arrive(self, operation: str, route: Route) -> None:
        """For a path that the asker has us resolve."""
        if route.place.level < PROTECTED:
            self._check_links_passed(route)
        self._check_inside_roots(operation, route.end, route.end)

    def _check_frees_nothing(self, operation: str, place: Place) -> None:
        """What only a link's rules cover would lie open at a start that cannot follow the link."""
        search = self.classifier.search
        for path in search.covered_through(place.path) if search else ():
            if not self.classifier.roots.contain(path):
                continue
            end, found = self.existing(self.classifier.locate(path))
            below = self._descendants(end, end) if found and S_ISDIR(found.st_mode) else ()
            if end.level > NORMAL or any(each.level > NORMAL for each, _, _ in below):
                self._deny(operation, place, "level", f"a rule reaches {path} through it")

    def _descendants(self, old: Place, new: Place) -> Iterator[tuple[Place, Place, os.stat_result]]:
        """All that is below a folder, hidden or not, as it is and as it would be under `new`."""
        classifier, folders = self.classifier, [(old, new)]
        while folders:
            old, new = folders.pop()
            for name, found in self._disk.entries(old.path):
                below = self._current(classifier.child(old, name), S_ISLNK(found.st_mode))
                moved = below if new is old else classifier.moved(new, name, below)
                if moved.state.suspect and new is not old:
                    moved = classifier.cleared(moved)  # only what can be read here may move
                yield below, moved, found
                if S_ISDIR(found.st_mode):
                    folders.append((below, moved))
