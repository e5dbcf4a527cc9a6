"""The answers to the page's questions. One thread asks them, one at a time."""

import functools
import json
import math
import os
import shlex
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

from policyfs.journal import runs
from policyfs.journal.runs import Run
from policyfs.linux.paths import is_within
from policyfs.owner.changes import counts_of
from policyfs.policy.levels import PolicyError
from policyfs.policy.options import Options
from policyfs.review import refused
from policyfs.review.agent_view import AgentView
from policyfs.review.open_run import OpenRun

Json = dict[str, Any]
_RUNS_SHOWN = 200


class Project:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._folder = os.path.realpath(options.roots[0])
        self._open: OpenRun | None = None
        self._counts: dict[str, tuple[object, Json]] = {}
        self._logs = functools.cache(refused.RefusalLog)
        self._views: dict[str, AgentView] = {}
        self.progress = ""

    def _find(self, run_id: str) -> Run:
        for run in runs.of_project(self._folder):
            if run.id == run_id:
                return run
        raise PolicyError("This project has no such run any more.")

    def _opened(self, run_id: str) -> OpenRun:
        """As the page last saw it, so that its tree and its diffs agree."""
        if self._open is None or self._open.id != run_id:
            self._open = OpenRun(self._find(run_id), self._options)
        return self._open

    def _current(self, run: Run) -> OpenRun:
        if self._open is None or (self._open.id, self._open.revision) != (run.id, run.revision):
            self._open = None  # frees its memory first
            self._open = OpenRun(run, self._options)
        return self._open

    def runs(self) -> Json:
        faults: list[str] = []
        found = sorted(runs.of_project(self._folder, faults), key=lambda run: -run.started)
        listed = [self._described(run) for run in found[:_RUNS_SHOWN]]
        return {"project": os.path.basename(self._folder), "runs": listed, "faults": faults}

    def _described(self, run: Run) -> Json:
        return {
            "id": run.id,
            "command": shlex.join(run.command),
            "started": run.started,
            "going": run.going,
            "undoes": run.undoes,
            "length": run.length,
            "counts": self._counted(run),
        }

    def _counted(self, run: Run) -> Json:
        if self._counts.get(run.id, (None,))[0] != run.length:
            # The page is about to ask for that run, or for the newest, and reading it is slow.
            is_open = self._open.id == run.id if self._open else not run.undoes
            counts = self._current(run).counts if is_open else counts_of(run)
            self._counts[run.id] = run.length, counts._asdict()
        return self._counts[run.id][1]

    def run(self, run: str) -> Json:
        found = self._find(run)
        opened = self._current(found)
        return {**self._described(found), "top": opened.top, "summary": opened.summary}

    def changes(self, run: str, filter: str, shown: Mapping[str, int]) -> Json:
        return {"rows": self._opened(run).tree(filter).rows(shown)}

    def diffs(self, run: str, filter: str, path: str, first: int, count: int) -> Json:
        opened = self._opened(run)
        changes = list(islice(opened.tree(filter).below(path), first, first + count + 1))
        files = [opened.file(each, alone=each.path == path) for each in changes[:count]]
        return {"files": files, "more": len(changes) > count}

    def lines(self, run: str, path: str, first: int) -> Json:
        return self._opened(run).more_lines(path, first)

    def undo(self, run: str, paths: Sequence[str], force: bool, dryRun: bool) -> Json:
        def note(done: int, total: int) -> None:
            self.progress = f"Undoing: {done:,} of {total:,}"

        try:
            return self._opened(run).undo(paths, force, dryRun, note)
        finally:
            self.progress = ""

    def refused(self, run: str | None) -> Json:
        """Without a run, all of the project's: a run that changed nothing is in no journal."""
        if run is None:
            logged = self._logs(self._options.audit_log).events()
            events = [each for each in logged if is_within(each.path, self._folder)]
            return refused.grouped(events, self._folder, self._options)
        found = self._find(run)
        options = found.options
        same_place = (each for each in runs.all_runs() if each.mountpoint == found.mountpoint)
        end = min((x.started for x in same_place if x.started > found.started), default=math.inf)
        events = [
            each
            for each in self._logs(options.audit_log).events()
            if each.mount == found.mountpoint
            and found.started - 0.001 <= each.time.timestamp() < end
        ]
        return refused.grouped(events, found.roots[0], options)

    def view(self, run: str | None, shown: Mapping[str, int]) -> Json:
        options = self._options if run is None else self._find(run).options
        key = json.dumps(options._replace(headers=dict(options.headers)))
        if key not in self._views or not self._views[key].is_current:
            self._views[key] = AgentView(options)
        return {"rows": self._views[key].rows(shown)}
