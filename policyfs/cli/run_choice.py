"""Which run and paths `diff` and `undo` are about."""

import argparse
import gc
import os
from typing import TYPE_CHECKING

from policyfs.cli.terminal import tell
from policyfs.policy.levels import PolicyError

if TYPE_CHECKING:
    from policyfs.owner.changes import Report


def add_choice_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="only this file or folder")
    add("--run", dest="run_id", metavar="ID", help="default: the latest that changed something")


def chosen(arguments: argparse.Namespace) -> "tuple[Report | None, list[str]]":
    """Says so if there is none."""
    from policyfs.journal import runs
    from policyfs.owner.changes import Report, latest_with_changes

    gc.disable()  # a large run is many objects, and none becomes garbage
    paths = [form for path in arguments.paths for form in _forms(path)]
    if arguments.run_id is not None:
        report: Report | None = Report(runs.find(arguments.run_id))
    else:
        faults: list[str] = []
        report = latest_with_changes(runs.of_project(".", faults), paths)
        if faults:  # it may be the latest
            raise PolicyError(f"{faults[0]}, or choose a run with --run")
    if report is None and not paths:
        tell("no run has changed anything in this project")
        return None, paths
    changes = report.below(paths) if report else []
    for given in arguments.paths:
        forms = _forms(given)
        if not any(change.concerns(forms) for change in changes):
            who = f"the run {report.run.id} did not change" if report else "no run has changed"
            raise PolicyError(f"{who} {given}")
    return report, paths


def _forms(given: str) -> list[str]:
    """As written too, since the run may have put a link where a folder was."""
    written = os.path.abspath(given)
    folder, name = os.path.split(written)
    last = os.path.realpath(given) if given.endswith(("/", ".")) else written
    return sorted({written, os.path.join(os.path.realpath(folder), name), last})
