"""A run as its owner sees it: the changes, their summary and their diffs, filtered by policy."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from policyfs.journal import runs
from policyfs.journal.changes import Change, Counts, changes_in, net_spans
from policyfs.journal.content import Contents
from policyfs.journal.history import History
from policyfs.journal.patch import FileDiff, diff_of
from policyfs.journal.runs import Run
from policyfs.journal.summary import Summary, summarise
from policyfs.journal.undo import Outcome, preview, undo
from policyfs.policy.options import Options

if TYPE_CHECKING:
    from policyfs.owner.withheld import Withheld

WITHHELD = "the policy does not allow reading it"


class Report:
    """With `project`, it gives no content that this policy or the run's own denies."""

    def __init__(self, run: Run, project: Options | None = None) -> None:
        self.run = run
        self._project = project
        history = History(run)
        self.damage = history.damage
        self._contents = Contents(history)
        self._made = changes_in(history, net_spans(history, self._contents))

    @functools.cached_property
    def changes(self) -> list[Change]:
        if not self.run.undos():
            return self._made
        history = History(self.run, with_undos=True)
        remaining = net_spans(history, Contents(history))
        return [each._replace(undone=each.path not in remaining) for each in self._made]

    def below(self, paths: Sequence[str]) -> list[Change]:
        """All changes, if no path is given. It spares the time to learn which are undone."""
        if not paths:
            return self._made
        return [change for change in self._made if change.concerns(paths)]

    def summary(self, paths: Sequence[str] = ()) -> Summary:
        from policyfs.owner.commits import touching_restricted_paths

        changes = self.below(paths)
        summary = summarise(changes, self._contents)
        commits = touching_restricted_paths(self.run, changes, self._contents)
        attention = [
            (name, "its scripts may have changed" if self._quotes_withheld(name, why) else why)
            for name, why in summary.attention
        ]
        return summary._replace(attention=[*commits, *attention])

    def _quotes_withheld(self, name: str, why: str) -> bool:
        named = (change for change in self._made if change.name == name)
        return bool(self._project and why.startswith("script") and self.is_withheld(next(named)))

    @functools.cached_property
    def _withheld(self) -> "Withheld":
        from policyfs.owner.withheld import Withheld

        assert self._project
        return Withheld(self.run, self._project)

    def is_withheld(self, change: Change) -> bool:
        if self._project is None:
            return False
        return any(path in self._withheld for path in self._contents.names_of(change.spans))

    def diff(self, change: Change, binary: bool = False) -> FileDiff:
        if self.is_withheld(change):
            return FileDiff(note=WITHHELD)
        origin = change.origin and self.run.name_of(change.origin)
        return diff_of(change, origin, self._contents, binary)

    def undo(
        self,
        paths: Sequence[str] = (),
        force: bool = False,
        dry_run: bool = False,
        progress: Callable[[int, int], None] | None = None,
    ) -> Outcome:
        """It shows no content, so the policy has no say."""
        if dry_run:
            return preview(Run(self.run.folder), paths, force)
        return undo(self.run, paths, force, progress)


def counts_of(run: Run) -> Counts:
    path = f"{run.folder}/counts.json"
    with contextlib.suppress(TypeError):
        if known := runs.read_json(path):
            return Counts(**known)
    counts = Counts.of(Report(run).below(()))
    if not run.going:
        with contextlib.suppress(OSError):
            runs.write_json(path, counts._asdict())
    return counts


def latest_with_changes(candidates: Sequence[Run], paths: Sequence[str]) -> Report | None:
    """An undo that left part of its run is passed over, so that the next one goes on with it."""
    for run in candidates:
        if not run.is_partial_undo:
            report = Report(run)
            if report.below(paths) or report.damage:
                return report
    return None
