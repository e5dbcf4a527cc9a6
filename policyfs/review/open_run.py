"""One run, read once. All content comes from a report that withholds what the policy denies."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from policyfs.journal.changes import Change, Counts
from policyfs.journal.patch import FileDiff
from policyfs.journal.runs import Run
from policyfs.owner.changes import Report
from policyfs.policy.levels import PolicyError
from policyfs.policy.options import Options
from policyfs.review import diff_lines
from policyfs.review.change_tree import ChangeTree

Json = dict[str, Any]
_LINES_AMONG_FILES, _LINES_AT_ONCE = 120, 1000
_BYTES_AMONG_FILES = 1 << 20
_LISTED = 200


def _size(change: Change) -> int:
    before, after = change.spans[0].before, change.spans[-1].after
    return max(before.first.size if before else 0, after.last.size if after else 0)


class OpenRun:
    def __init__(self, run: Run, project_options: Options) -> None:
        self.id, self.revision = run.id, run.revision
        self.top = os.path.commonpath(run.roots)
        self._run = run
        self._report = report = Report(run, project_options)
        self._whole = ChangeTree(self.top, report.changes)
        self.counts = Counts.of(report.changes)
        self._filtered = "", self._whole
        summary = report.summary()
        self._attention = dict(summary.attention)
        folded = sorted(summary.folded.items(), key=lambda item: -sum(item[1]))
        self.summary = {
            "changes": len(report.changes),
            "undone": sum(each.undone for each in report.changes),
            "counts": summary.counts._asdict(),
            "attention": [self._link(name, why=why) for name, why in summary.attention[:_LISTED]],
            "moreAttention": len(summary.attention[_LISTED:]),
            "folded": [self._link(name, counts=each._asdict()) for name, each in folded[:12]],
            "damage": report.damage[:_LISTED],
        }

    def _link(self, name: str, **facts: object) -> Json:
        path = os.path.normpath(os.path.join(self._run.roots[0], name))
        return {"name": name, "path": path if path in self._whole else None, **facts}

    def tree(self, wanted: str) -> ChangeTree:
        if not (wanted := wanted.strip().lower()):
            return self._whole
        if self._filtered[0] != wanted:
            matching = (each for each in self._report.changes if wanted in each.name.lower())
            self._filtered = wanted, ChangeTree(self.top, matching)
        return self._filtered[1]

    def file(self, change: Change, alone: bool) -> Json:
        waits = not alone and _size(change) > _BYTES_AMONG_FILES
        diff = (
            FileDiff(note="it is large; select it")
            if waits and not self._report.is_withheld(change)
            else self._report.diff(change)
        )
        count = _LINES_AT_ONCE if alone else _LINES_AMONG_FILES
        return {
            "path": change.path,
            "name": change.name,
            "kind": change.kind,
            "origin": change.origin and self._run.name_of(change.origin),
            "isFolder": change.is_folder,
            "undone": change.undone,
            "attention": self._attention.get(change.name),
            "note": "A binary file."
            if diff.is_binary
            else diff.note and f"Not shown: {diff.note}.",
            "added": diff.added,
            "removed": diff.removed,
            "modes": diff_lines.modes(diff.patch),
            **diff_lines.page_of(diff.patch, os.path.basename(change.path), 0, count),
        }

    def more_lines(self, path: str, first: int) -> Json:
        if (change := self._whole.change_at(path)) is None:
            raise PolicyError("The run has not changed that file.")
        patch = self._report.diff(change).patch
        return diff_lines.page_of(patch, os.path.basename(path), first, _LINES_AT_ONCE)

    def undo(
        self, paths: Sequence[str], force: bool, dry_run: bool, progress: Callable[[int, int], None]
    ) -> Json:
        outcome = self._report.undo(paths, force=force, dry_run=dry_run, progress=progress)
        name_of = self._run.name_of
        folded = {each.path for each in self._report.changes if each.fold}
        in_order = sorted(outcome.steps, key=lambda step: step[1] in folded)
        steps = [(verb, name_of(path)) for verb, path in in_order[:_LISTED]]
        left = [(name_of(path), why) for path, why in outcome.left[:_LISTED]]
        return {
            "steps": {"first": steps, "count": len(outcome.steps)},
            "left": {"first": left, "count": len(outcome.left)},
            "damage": outcome.damage[:_LISTED],
        }
