"""The three forms of `policyfs diff`."""

import json
import os
import re
import shlex
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence

from policyfs.cli.screen import Line, Span, columns, counted, heading, show
from policyfs.cli.terminal import printable, tell
from policyfs.journal.changes import Change, Counts
from policyfs.journal.folders import fold_of, is_installed
from policyfs.journal.runs import Run
from policyfs.owner.changes import Report

KIND_STYLES = {"added": "green", "modified": "yellow", "deleted": "red", "moved": "cyan"}
_ESCAPES = {"+": "32", "-": "31", "@": "36", " ": "0", "\\": "2"}
_MAX_LISTED = 1000  # above that, --stat gives a line to each folder at the top
_MAX_ATTENTION = 30
_FEW = 20
_MAX_COMMAND_CHARACTERS = 50
# For one such name, `git apply` refuses the whole patch.
_git_part = re.compile(r"(?:[^/]*/)*?\.git(?:/|\Z)", re.IGNORECASE).match


def command_of(run: Run) -> str:
    command = " ".join(shlex.join(run.command).split())
    fits = len(command) <= _MAX_COMMAND_CHARACTERS
    return command if fits else command[: _MAX_COMMAND_CHARACTERS - 1] + "…"


def title_of(run: Run) -> Line:
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(run.started))
    going = ", still going" * run.going
    return [(f"Run {run.id}", "bold"), (f" ({when}{going}): {command_of(run)}", "")]


def _unfolded(run: Run, paths: Sequence[str]) -> set[str | None]:
    """A folded folder is shown in full if a path in it is asked for."""
    return {None, *(fold_of(run.name_of(path) + "/") for path in paths)}


def show_patch(report: Report, paths: Sequence[str]) -> None:
    unfolded, left_out = _unfolded(report.run, paths), Counter[str]()
    on_terminal = sys.stdout.isatty()
    asks_for_git = any(map(_git_part, map(report.run.name_of, paths)))
    for change in report.below(paths):
        fold = change.fold
        if fold and fold not in unfolded and (fold.endswith(".git") or is_installed(fold + "/")):
            left_out[f"{fold}/"] += 1
            continue
        origin = report.run.name_of(change.origin or change.path) + "/" * change.is_folder
        if ((git := _git_part(origin)) or _git_part(change.name)) and not asks_for_git:
            left_out[git[0] if git else origin] += 1
            continue
        if not (paths or on_terminal) and "/" in (origin[0], change.name[0]):  # git refuses it
            left_out["further roots"] += 1
            continue
        diff = report.diff(change, binary=not on_terminal)
        sys.stdout.buffer.write(_for_a_terminal(diff.patch) if on_terminal else diff.patch)
        if diff.note and not diff.patch:
            sys.stdout.flush()
            tell(f"{change.name} is left out: {diff.note}")
    if left_out:
        sys.stdout.flush()
        folders = ", ".join(name for name, _ in left_out.most_common(3))
        more = " and others" * (len(left_out) > 3)
        tell(f"left out: {counted(left_out.total(), 'change')} in {folders}{more}")


def _for_a_terminal(patch: bytes) -> bytes:
    lines = []
    for line in os.fsdecode(patch).split("\n")[:-1]:
        text = "\t".join(map(printable, line.split("\t")))
        escape = "1" if line.startswith(("--- ", "+++ ")) else _ESCAPES.get(line[:1], "1")
        lines.append(f"{text}\n" if os.getenv("NO_COLOR") else f"\x1b[{escape}m{text}\x1b[0m\n")
    return "".join(lines).encode()


def show_stat(report: Report, paths: Sequence[str]) -> None:
    show(_stat_lines(report, paths))


def _stat_lines(report: Report, paths: Sequence[str]) -> Iterator[Line]:
    summary, unfolded = report.summary(paths), _unfolded(report.run, paths)
    yield title_of(report.run)
    if attention := summary.attention:
        yield from heading("Can run outside the sandbox")
        shown = attention if paths else attention[:_MAX_ATTENTION]
        yield from columns([[(name, "bold red"), (why, "")] for name, why in shown])
        if more := len(attention) - len(shown):
            yield [(f"  and {more:,} more; `policyfs diff --stat .` lists all", "")]
    listed = [change for change in report.below(paths) if change.fold in unfolded]
    folded = {name: counts for name, counts in summary.folded.items() if name not in unfolded}
    yield from heading(f"Changes: {Counts.of(listed)}" if listed or not folded else "Changes")
    moved = {(change.origin, change.path) for change in listed if change.origin}
    listed = [change for change in listed if not _only_went_along(change, moved)]
    if not paths:
        listed, deleted = _without_deleted_folders(listed)
        folded = deleted | folded
    if len(listed) > _MAX_LISTED and not paths:
        listed, crowded = _without_crowded_folders(listed)
        folded |= crowded
    counts_lines = len(listed) <= _MAX_LISTED
    yield from columns([_row(report, change, counts_lines) for change in listed])
    yield from columns([[(f"{name}/", ""), (str(each), "dim")] for name, each in folded.items()])


def _only_went_along(change: Change, moved: set[tuple[str, str]]) -> bool:
    """With its folder, whose line stands for it."""
    item = change.spans[-1].after
    if not change.origin or not item or item.edited or not item.first.looks_like(item.last):
        return False
    (old_folder, old), (new_folder, new) = map(os.path.split, (change.origin, change.path))
    return old == new and (old_folder, new_folder) in moved and len(change.spans) == 1


def _without_deleted_folders(changes: list[Change]) -> tuple[list[Change], dict[str, Counts]]:
    tops: dict[str, str] = {}
    for change in changes:
        if change.kind == "deleted":
            tops[change.name] = tops.get(os.path.dirname(change.name), change.name)
    sizes = {top: size for top, size in Counter(tops.values()).items() if size > _FEW}
    rest = [change for change in changes if tops.get(change.name) not in sizes]
    return rest, {top: Counts(deleted=size) for top, size in sizes.items()}


def _without_crowded_folders(changes: list[Change]) -> tuple[list[Change], dict[str, Counts]]:
    groups: dict[str, list[Change]] = {}
    for change in changes:
        groups.setdefault(change.name.partition("/")[0] or change.name, []).append(change)
    crowded = {name: Counts.of(group) for name, group in groups.items() if len(group) > _FEW}
    rest = [change for name, group in groups.items() if name not in crowded for change in group]
    return rest, crowded


def _row(report: Report, change: Change, counts_lines: bool) -> Line:
    name = change.name + "/" * change.is_folder
    if change.origin:
        name = f"{report.run.name_of(change.origin)} -> {name}"
    row: list[Span] = [(change.kind, KIND_STYLES[change.kind]), (name, "")]
    if counts_lines and not change.is_folder:
        diff = report.diff(change)
        numbers = f"+{diff.added}" * bool(diff.added), f"-{diff.removed}" * bool(diff.removed)
        row.append((diff.note or " ".join(filter(None, numbers)), "dim"))
    return row


def show_json(report: Report | None, paths: Sequence[str]) -> None:
    summary = report.summary(paths) if report else None
    changes = report.below(paths) if report else []
    answer = {
        "run": report and report.run.facts(),
        "attention": [{"name": n, "why": why} for n, why in summary.attention] if summary else [],
        "counts": Counts.of(changes)._asdict(),
        "changes": [
            {
                "path": change.path,
                "name": change.name,
                "kind": change.kind,
                "origin": change.origin,
                "is_folder": change.is_folder,
                "fold": change.fold,
            }
            for change in changes
        ],
    }
    print(json.dumps(answer))
