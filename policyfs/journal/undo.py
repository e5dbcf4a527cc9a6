"""Takes a run back, or some of its paths."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from policyfs.journal import runs
from policyfs.journal.disk import open_path
from policyfs.journal.editor import Editor
from policyfs.journal.history import History
from policyfs.journal.plan import Plan
from policyfs.journal.recorder import Recorder
from policyfs.journal.restore import Progress, Restoration
from policyfs.journal.runs import Run
from policyfs.policy.levels import PolicyError


class Busy(PolicyError):
    """Another undo of the same run is going on."""


class Outcome(NamedTuple):
    steps: list[tuple[str, str]]  # restore, revert or remove, and the path
    left: list[tuple[str, str]]  # the path, and why
    damage: list[str]
    occupied: Sequence[str] = ()  # folders that stay, since they hold what the run did not make
    run: str | None = None  # the id under which this undo was recorded


def preview(run: Run, paths: Sequence[str] = (), force: bool = False) -> Outcome:
    return _outcome(Plan(History(run, with_undos=True), paths, force), {})


def undo(
    run: Run,
    paths: Sequence[str] = (),
    force: bool = False,
    progress: Progress | None = None,
    permitted: Collection[str] | None = None,
) -> Outcome:
    with run.claimed() as alone:
        if not alone:
            raise Busy(f"another undo of the run {run.id} is going on")
        run = Run(run.folder)
        history = History(run, with_undos=True)
        plan = Plan(history, paths, force, permitted)
        undos = run.undos()
        was_killed = undos and "complete" not in undos[-1][0].end  # perhaps before folders' times
        if not plan.steps and not was_killed:
            return _outcome(plan, {})
        complaints: list[str] = []
        recorder = Recorder(_describe(run, paths), open_path, complaints.append)
        try:
            restoration = Restoration(Editor(recorder), recorder.id, progress or (lambda *_: None))
            if restoration.open_folders(plan):
                plan = Plan(History(run, with_undos=True), paths, force, permitted)
            restoration.carry_out(plan)
        except BaseException:
            recorder.abandon()
            raise
        outcome = _outcome(plan, restoration.failed, restoration.occupied)
        recorder.close(complete=not (outcome.left or plan.unchosen))
        recorded = recorder.id if recorder.has_recorded else None
        return outcome._replace(run=recorded, damage=[*outcome.damage, *complaints])


def _describe(run: Run, paths: Sequence[str]) -> dict[str, object]:
    """`lengths` says where in the log of a run that goes on this undo belongs."""
    known, lengths = {each.id: each for each in runs.all_runs()}, {}
    ancestor: Run | None = run
    while ancestor:
        lengths[ancestor.id] = ancestor.length if ancestor.going else 1 << 62
        ancestor = known.get(ancestor.undoes or "")
    command = ["policyfs", "undo", "--run", run.id, *map(run.name_of, paths)]
    policy = run.about.get("policy")
    return runs.describe(run.roots, command, undoes=run.id, lengths=lengths, policy=policy)


def _outcome(plan: Plan, failed: dict[str, str], occupied: Sequence[str] = ()) -> Outcome:
    skipped = {*failed, *occupied}
    steps = [(plan.steps[path].verb, path) for path in sorted(plan.steps) if path not in skipped]
    return Outcome(steps, sorted((plan.left | failed).items()), plan.history.damage, occupied)
