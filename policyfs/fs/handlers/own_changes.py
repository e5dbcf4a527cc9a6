"""Lists and undoes the changes of a mount's own identity, as far as the gate allows."""

import contextlib
import json
import os
from collections.abc import Callable, Iterable, Sequence
from stat import S_ISLNK
from typing import Any

from policyfs.fs.handlers.context import Context
from policyfs.journal import runs
from policyfs.journal.changes import Change, Counts, changes_in, net_spans
from policyfs.journal.content import Contents
from policyfs.journal.history import History
from policyfs.journal.plan import Plan
from policyfs.journal.recorder import Recorder
from policyfs.journal.runs import Run
from policyfs.journal.sources import Step
from policyfs.journal.undo import Busy, Outcome, undo
from policyfs.linux.paths import is_within
from policyfs.policy import exact
from policyfs.policy.classifier import Place
from policyfs.policy.decision import Decision, Denied
from policyfs.policy.waiting import for_each, request, wait_for

_MAX_LINES = 500
_MAX_BYTES = 60_000  # of the 64 KiB that an answer can have
_SAME_IN_EARLIER_SESSIONS = ("identity", "policy", "command")


class OwnChanges:
    """`root` is the caller's, which may be narrower than the mount's."""

    def __init__(self, fs: Context, own: Recorder, path: str, root: str) -> None:
        self._fs = fs
        self._gate = fs.gate
        self._own = own
        self._given = path
        self._root = root

    def listing(self) -> dict[str, Any]:
        paths = self._resolved()
        run, changes = wait_for("changes", lambda: self._remaining(paths))
        visible = self._visible(path for c in changes for path in (c.path, c.origin) if path)
        shown = [c for c in changes if c.path in visible and (c.origin or c.path) in visible]
        folded: dict[str, list[Change]] = {}
        lines = []
        for change in shown:
            top = change.path.removesuffix(change.name) + (change.fold or "")
            if change.fold and not any(is_within(path, top) for path in paths):
                folded.setdefault(top, []).append(change)
            else:
                origin = f"{change.origin} -> " if change.origin else ""
                lines.append(f"{change.kind} {origin}{change.path}{'/' * change.is_folder}")
        lines += [f"{top}/: {Counts.of(group)}" for top, group in folded.items()]
        return {"started": run and run.facts()["started"], **_fitting(lines)}

    def undo(self, audit: Callable[[Decision], None]) -> dict[str, Any]:
        # Once it is done, the gate must not be asked about the new state.
        outcome: Outcome | None = (request.results or {}).get("undo") or self._undo(audit)
        if outcome is None:
            return _fitting([])
        visible = self._visible(path for path, _ in outcome.left)
        left = [f"left {path}: {why}" for path, why in outcome.left if path in visible]
        changed = {path for _, path in outcome.steps}
        for path in [path for path in changed if os.path.dirname(path) not in changed][:_MAX_LINES]:
            self._fs.watcher.changed_behind_kernel(path)
        damage = ["the journal is damaged or cannot be written"] * bool(outcome.damage)
        done = [f"{verb} {path}" for verb, path in outcome.steps]
        return {"incomplete": bool(left or damage), **_fitting([*damage, *left, *done])}

    def _undo(self, audit: Callable[[Decision], None]) -> Outcome | None:
        paths = self._resolved()
        run, steps = wait_for("plan", lambda: self._plan(paths))
        if run is None:
            return None
        permitted: set[str] = set()
        denials: list[Decision] = []

        def ask(path: str) -> None:
            try:
                if self._is_callers(path):
                    self._ask(self._place(path), *steps[path])
                    permitted.add(path)
            except Denied as denied:
                denials.append(denied.decision)
            except OSError:
                pass

        def carry_out() -> Outcome:
            try:
                return undo(run, paths, permitted=permitted)
            except Busy as error:
                return Outcome([], [(paths[0], str(error))], [])

        for_each(steps, ask)
        for decision in (*denials, *(self._gate.allowed or ())):
            audit(decision)
        return wait_for("undo", carry_out)

    def _ask(self, place: Place, step: Step | None, is_read: bool) -> None:
        gate = self._gate
        if is_read:
            gate.read_as(place, "buffer")
        if step is None or step.keeps_folder:
            gate.change(place)
            return
        found, target = step
        if found and not (target and target.first.is_file and found.is_file):
            gate.remove(place)
        if target and S_ISLNK(target.first.mode):
            gate.make_symlink(place, str(target.first.detail))
        elif target and target.first.is_folder:
            gate.make_folder(place)
        elif target:
            gate.create(place)

    def _is_callers(self, path: str) -> bool:
        return is_within(path, self._root) and self._gate.classifier.roots.contain(path)

    def _place(self, path: str) -> Place:
        return self._gate.existing(self._gate.classifier.locate(path))[0]

    def _resolved(self) -> Sequence[str]:
        """As written too, since the caller may have put a link where a folder was."""
        real = exact.resolve(self._gate, "rm", self._given).path
        return list(dict.fromkeys([self._given, real]))

    def _visible(self, paths: Iterable[str]) -> set[str]:
        visible = set()

        def look(path: str) -> None:
            with contextlib.suppress(Denied, OSError):
                if self._is_callers(path):
                    self._gate.inspect(self._place(path))
                    visible.add(path)

        for_each(paths, look)
        return visible

    # In a thread

    def _latest(self, paths: Sequence[str]) -> Run | None:
        """This mount's run, or else a finished one of an MCP server that was just like it."""
        own = self._own.about
        candidates = [
            run
            for run in runs.all_runs()
            if run.id == own["id"]
            or (
                own["command"] == ["policyfs", "mcp"]
                and not run.going
                and all(run.about.get(key) == own[key] for key in _SAME_IN_EARLIER_SESSIONS)
            )
        ]
        for run in sorted(candidates, key=lambda run: run.id != own["id"]):
            if _changes(History(run), paths):
                return run
        return None

    def _remaining(self, paths: Sequence[str]) -> tuple[Run | None, Sequence[Change]]:
        run = self._latest(paths)
        return run, _changes(History(run, with_undos=True), paths) if run else []

    def _plan(self, paths: Sequence[str]) -> tuple[Run | None, dict[str, tuple[Step | None, bool]]]:
        run = self._latest(paths)
        return run, Plan(
            History(run, with_undos=True), paths, force=False
        ).involved() if run else {}


def _changes(history: History, paths: Sequence[str]) -> list[Change]:
    changes = changes_in(history, net_spans(history, Contents(history)))
    return [change for change in changes if change.concerns(paths)]


def _fitting(lines: list[str]) -> dict[str, Any]:
    room, fitting = _MAX_BYTES, []
    for line in lines[:_MAX_LINES]:
        room -= len(json.dumps(line)) + 2
        if room < 0:
            break
        fitting.append(line)
    return {"lines": fitting, "more": len(lines) - len(fitting)}
