"""Walks the roots and notes what the gate says of every entry, hidden ones included."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from stat import S_IFDIR, S_IFLNK, S_IFMT, S_IFREG
from typing import TypeVar

from policyfs.fs.assemble import Guarded
from policyfs.linux.paths import is_within
from policyfs.owner.refusals import Refusals, refusals, refusals_of_files
from policyfs.policy.classifier import Place
from policyfs.policy.levels import PROTECTED, Level, PolicyError, Rule
from policyfs.policy.rules.matcher import State

T = TypeVar("T")


@dataclass(slots=True, eq=False)
class Entry:
    """A name that an agent meets, or would if it were not hidden. None lies in a closed folder."""

    place: Place
    kind: int
    parent: "Entry | None"
    link_text: str | None = None
    is_alias: bool = False  # its level is that of another name for the same file
    refusals: Refusals = ()
    children: "list[Entry] | tuple[()]" = ()
    files: int = 0  # at any depth below it
    mixed: bool = False  # something below it stands out

    @property
    def is_folder(self) -> bool:
        return self.kind == S_IFDIR

    @property
    def stands_out(self) -> bool:
        """Whether the policy treats it otherwise than its folder."""
        above = self.parent
        return (
            above is None
            or self.place.level is not above.place.level
            or self.refusals != above.refusals
            or (self.place.finding is not None and above.place.finding is None)
        )


@dataclass
class Survey:
    roots: list[Entry] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)  # each after its folder
    files: Counter[Level] = field(default_factory=Counter)
    folders: Counter[Level] = field(default_factory=Counter)
    unmatched: list[Rule] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)  # by folder: why


def survey(guarded: Guarded, progress: Callable[[str], None] = lambda _: None) -> Survey:
    """`progress` is told often how far the work is."""
    return _Walk(guarded, progress).run()


class _Walk:
    def __init__(self, guarded: Guarded, progress: Callable[[str], None]) -> None:
        self._gate, self._probe, self._off_limits = guarded[:3]
        self._classifier = self._gate.classifier
        self._chain = self._gate.policy.chain
        self._progress = progress
        self._found = Survey()
        self._states: set[State] = set()
        self._plain_files: list[Entry] = []  # the bulk of the chain's work, left for all cores

    def run(self) -> Survey:
        found, paths = self._found, self._classifier.roots.paths
        if self._chain and (refusal := self._chain.refusal("stat", paths[0])) and refusal.failed:
            raise PolicyError(f"the Rego chain cannot decide: {refusal.reason}")
        for path in paths:
            if not any(is_within(path, other) for other in paths if other != path):
                found.roots.append(self._root(path))
        pending = list(found.roots)
        while pending:
            pending += self._open(pending.pop())
        self._judge_plain_files()
        for entry in reversed(found.entries):
            if above := entry.parent:
                above.files += entry.files if entry.is_folder else 1
                above.mixed = above.mixed or entry.mixed or entry.stands_out
        matched = set[Rule]().union(*map(self._classifier.matcher.rules_ending_at, self._states))
        rules = (each.rule for each in self._gate.policy.rules)
        found.unmatched = [rule for rule in rules if rule not in matched]
        return found

    def _judge_plain_files(self) -> None:
        answers = refusals_of_files(self._gate, [entry.place for entry in self._plain_files])
        for done, (entry, refused) in enumerate(zip(self._plain_files, answers, strict=True)):
            entry.refusals = refused
            self._progress(f"{done:,} of {len(self._plain_files):,} files judged")

    def _report_count(self) -> None:
        count = self._found.files.total() + self._found.folders.total()
        self._progress(f"{count:,} files and folders so far")

    def _root(self, path: str) -> Entry:
        root = self._add(self._classifier.locate(path), S_IFDIR, 1, None)
        above = root.place.parent
        while above:  # a pattern without a separator can match above the root
            self._states.add(above.state)
            above = above.parent
        return root

    def _open(self, folder: Entry) -> list[Entry]:
        """Returns its subfolders."""
        if folder.place.level >= PROTECTED:
            folder.files = self._count_closed(folder.place)
            return []
        folder.children = []
        for name, found in self._listed(self._probe.entries, folder.place):
            named = self._classifier.child(folder.place, name)
            place = self._gate.effective(named, found)
            entry = self._add(place, S_IFMT(found.st_mode), found.st_nlink, folder)
            entry.is_alias = place.level > named.level
            folder.children.append(entry)
        return [entry for entry in folder.children if entry.kind == S_IFDIR]

    def _add(self, place: Place, kind: int, links: int, parent: Entry | None) -> Entry:
        entry, found = Entry(place, kind, parent), self._found
        if kind == S_IFLNK:
            entry.link_text = self._probe.link_text(place.path)
        if (self._chain or kind == S_IFLNK) and place.level < PROTECTED:
            if kind == S_IFREG and self._chain and self._chain.stable and links == 1:
                self._plain_files.append(entry)
            else:
                entry.refusals = refusals(self._gate, place, kind == S_IFDIR, entry.link_text)
        self._count(place, kind == S_IFDIR)
        found.entries.append(entry)
        if not len(found.entries) % 64:
            self._report_count()
        return entry

    def _count(self, place: Place, is_folder: bool) -> None:
        self._states.add(place.state)
        (self._found.folders if is_folder else self._found.files)[place.level] += 1

    def _count_closed(self, top: Place) -> int:
        """Only names matter where no agent can go. Returns the number of files."""
        files, pending = 0, [top]
        while pending:
            folder = pending.pop()
            for name, is_folder in self._listed(self._probe.kinds, folder):
                place = self._classifier.child(folder, name)
                self._count(place, is_folder)
                if is_folder:
                    pending.append(place)
                else:
                    files += 1
            self._report_count()
        return files

    def _listed(self, read: Callable[[str], Iterable[T]], folder: Place) -> list[T]:
        if folder.path in self._off_limits:
            return []
        try:
            return list(read(folder.path))
        except OSError as error:
            self._found.unreadable[folder.path] = str(error.strerror)
            return []
