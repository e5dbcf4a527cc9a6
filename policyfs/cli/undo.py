import argparse
import sys
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from policyfs.cli.run_choice import add_choice_arguments, chosen
from policyfs.cli.terminal import tell
from policyfs.policy.levels import PolicyError

if TYPE_CHECKING:
    from policyfs.journal.runs import Run
    from policyfs.journal.undo import Outcome

EXAMPLES = """\
  policyfs undo
  policyfs undo src/main.py
  policyfs undo --run 3f9c --yes"""

_STYLES = {"restore": "green", "revert": "yellow", "remove": "red"}
_MAX_LISTED = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_choice_arguments(parser)
    add = parser.add_argument
    add("-y", "--yes", action="store_true", help="do not ask")
    add("-n", "--dry-run", action="store_true", help="only show what it would do")
    add("--force", action="store_true", help="also take files that someone has changed since")


def run(arguments: argparse.Namespace) -> int:
    from policyfs.cli.screen import counted, progress

    report, paths = chosen(arguments)
    if report is None:
        return 0
    outcome = report.undo(paths, arguments.force, dry_run=True)
    if not outcome.steps:
        if arguments.yes and not arguments.dry_run:  # a killed undo may have left folders' times
            outcome = report.undo(paths, arguments.force)
        _name_what_is_left(report.run, outcome, arguments.force)
        tell(f"nothing{' else' * bool(outcome.left)} of the run {report.run.id} is left to undo")
        return _status(outcome)
    _show_steps(report.run, outcome, everything=arguments.dry_run)
    if arguments.dry_run or not arguments.yes:
        _name_what_is_left(report.run, outcome, arguments.force)
        if arguments.dry_run:
            return _status(outcome)
        if not _agrees():
            tell("nothing was changed")
            return 1
    with progress() as say:
        outcome = report.undo(
            paths, arguments.force, progress=lambda done, total: say(f"{done:,} of {total:,}")
        )
    _name_what_is_left(report.run, outcome, arguments.force)
    for folder in _innermost(outcome.occupied):
        tell(f"{report.run.name_of(folder)}/ stays, since it is not empty")
    if outcome.run:
        done = counted(len(outcome.steps), "change")
        print(f"Undid {done}. `policyfs undo --run {outcome.run}` takes that back.")
    return _status(outcome)


def _status(outcome: "Outcome") -> int:
    return int(bool(outcome.left or outcome.damage))


def _agrees() -> bool:
    print("Undo this? [y/N] ", end="", flush=True)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not answer:
        print()
        raise PolicyError("there is nobody to ask; give --yes")
    return answer.strip().lower() in ("y", "yes")


def _show_steps(run: "Run", outcome: "Outcome", everything: bool) -> None:
    from policyfs.cli.diff_report import title_of
    from policyfs.cli.screen import columns, counted, show
    from policyfs.journal.folders import fold_of

    groups: Counter[tuple[str, str]] = Counter()
    names = [(verb, run.name_of(path)) for verb, path in outcome.steps]
    folds = [fold_of(name + "/") for _, name in names]
    is_long = not everything and folds.count(None) > _MAX_LISTED
    tops = Counter(name.partition("/")[0] for _, name in names)
    for (verb, name), fold in zip(names, folds, strict=True):
        top = name.partition("/")[0]
        groups[verb, fold or (top if is_long and top and tops[top] > 5 else name)] += 1
    rows = [
        [(verb, _STYLES[verb]), (name + f"/ ({counted(count, 'path')})" * (count > 1), "")]
        for (verb, name), count in groups.items()
    ]
    show([title_of(run), *columns(rows)])


def _name_what_is_left(run: "Run", outcome: "Outcome", force: bool) -> None:
    from policyfs.journal.plan import CHANGED_BETWEEN, CHANGED_SINCE

    sys.stdout.flush()
    for message in outcome.damage:
        tell(message)
    for path, why in outcome.left:
        how = "is only partly undone" if why == CHANGED_BETWEEN else "is left alone"
        tell(f"{run.name_of(path)} {how}: {why}")
    if not force and any(why in (CHANGED_SINCE, CHANGED_BETWEEN) for _, why in outcome.left):
        tell("--force would take their changes too")


def _innermost(folders: Sequence[str]) -> list[str]:
    above = {folder.rpartition("/")[0] for folder in folders}
    return sorted(set(folders) - above)
