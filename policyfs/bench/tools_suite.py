"""Real tools, through `mount` and `run` with their defaults, beside the disk and other mirrors."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence

from policyfs.bench.lab import POLICYFS, Lab
from policyfs.bench.packages import LARGE_TREE, Packages
from policyfs.bench.project import GIT
from policyfs.bench.results import BenchError, Table, expect_lines
from policyfs.bench.shell import RUN, Shell, shell_on
from policyfs.bench.targets import Target, peer_targets
from policyfs.bench.tools import TOOLS, Site
from policyfs.bench.tools_project import ToolsProject, write_tools_project

_MOUNT, _DISK, _BETTER_PEER, _WALK = "mount", "disk", "better peer", "pnpm-walk"
_MIRRORS = ("bindfs", "fuse-overlayfs")
_KINDS_SHOWN = 12


class _Results:
    def __init__(self, targets: Sequence[Target]) -> None:
        names = [target.name for target in targets]
        ours = [name for name in names if name in (_MOUNT, RUN)]
        ratios = [("bindfs", name) for name in ours]
        title = "Real tools: a ratio above 1 means that policyfs is faster"
        self.tools = Table("tools", title, names, ratios)
        self.walk = Table(_WALK, "A walk of a large pnpm tree", names, ratios)
        self._requests: dict[str, dict[str, list[Counter[str]]]] = {name: {} for name in ours}

    def add(self, table: Table, row: str, target: Target, ms: float, shell: Shell) -> None:
        table.add(row, target.name, ms)
        if target.name in self._requests:
            self._requests[target.name].setdefault(row, []).append(shell.requests)

    def tables(self) -> list[Table]:
        return [self.tools, self._totals(), self.walk, *map(self._requests_by_kind, self._requests)]

    def _totals(self) -> Table:
        totals: dict[str, float] = dict.fromkeys(self.tools.columns, 0)
        for row in (rows := self.tools.summary()["rows"]):
            for name, ms in row["medians"].items():
                totals[name] += ms
        ratios = [(name, _BETTER_PEER) for name in self._requests]
        title = "Real tools, the medians added up: a ratio below 1 means that policyfs costs less"
        table = Table("tools-total", title, [*totals, _BETTER_PEER], ratios)
        for name, ms in totals.items() if rows else ():
            table.add("total", name, ms)
        if rows and _DISK in totals:
            above = {name: ms - totals[_DISK] for name, ms in totals.items() if name != _DISK}
            if mirrors := [above[name] for name in _MIRRORS if name in above]:
                above[_BETTER_PEER] = min(mirrors)
            for name, ms in above.items():
                table.add("above the disk", name, ms)
        return table

    def _requests_by_kind(self, name: str) -> Table:
        rows = self._requests[name]
        overall = sum((sample for samples in rows.values() for sample in samples), Counter[str]())
        kinds = [kind for kind, _ in overall.most_common()]
        title = f"Requests to the daemon of `{name}`"
        table = Table(f"requests-{name}", title, ["all", *kinds[:_KINDS_SHOWN]])
        for row, samples in rows.items():
            for sample in samples:
                table.add(row, "all", sample.total(), unit="")
                for kind in kinds:
                    table.add(row, kind, sample[kind], unit="")
        return table


def measure(lab: Lab) -> list[Table]:
    root = lab.scratch / _MOUNT
    targets = [Target(_MOUNT, root, [*POLICYFS, "mount", "-f", root.name])]
    if RUN in lab.settings.peers and lab.has(RUN, "bwrap", "pasta"):
        targets.append(Target(RUN, lab.scratch / RUN))
    targets += peer_targets(lab)
    chosen, results = lab.settings.chosen("tools"), _Results(targets)
    timed = [
        name
        for name, tool in TOOLS.items()
        if name in chosen
        and lab.has(name, "git", *tool.programs)
        and (not tool.fetches or _provide(lab, name, tool.fetches))
    ]
    if timed:
        _measure_tools(lab, targets, timed, results)
    if _WALK in chosen and _provide(lab, _WALK, LARGE_TREE):
        _measure_walk(lab, targets, results)
    return results.tables()


def _provide(lab: Lab, workload: str, packages: Packages) -> bool:
    if not lab.has(workload, *packages.programs):
        return False
    try:
        packages.provide(lab)
    except BenchError as error:
        lab.notes.append(f"left out {workload}: {error}")
        return False
    return True


def _measure_tools(lab: Lab, targets: list[Target], timed: list[str], results: _Results) -> None:
    needed = {*timed, *(TOOLS[name].after for name in timed)}
    with lab.step("generating the project"):
        project = write_tools_project(lab, [p for name in timed if (p := TOOLS[name].fetches)])
    for order in lab.rounds(targets):
        _copy_project(lab, project, targets)
        with _shells(lab, order) as shells:
            for name in filter(needed.__contains__, TOOLS):
                for target, shell in zip(order, shells, strict=True):
                    with lab.step(f"{name} on {target.name}"):
                        lab.flush()
                        for row, done in TOOLS[name].rows(Site(lab, project, shell, target.root)):
                            if name in timed:
                                results.add(results.tools, row, target, done.ms, shell)


def _copy_project(lab: Lab, project: ToolsProject, targets: list[Target]) -> None:
    with lab.step("copying the project"):
        for target in targets:
            lab.run("rm", "-rf", "--one-file-system", target.root)
            lab.run("cp", "-a", "--reflink=never", project.tracked.root, target.root)
        lab.let_files_age()
        for target in targets:  # the index as the owner's git would have left it
            lab.run(*GIT, "update-index", "--refresh", cwd=target.root)


@contextlib.contextmanager
def _shells(lab: Lab, targets: list[Target]) -> Iterator[list[Shell]]:
    with contextlib.ExitStack() as stack:
        with lab.step("starting the targets"):
            shells = [stack.enter_context(shell_on(lab, target)) for target in targets]
        yield shells


def _measure_walk(lab: Lab, targets: list[Target], results: _Results) -> None:
    """One copy takes each target's place in turn. Its files have more names in a store outside."""
    folder, copy = LARGE_TREE.folder(lab), lab.scratch / "pnpm-tree"
    command = ("find", "node_modules", "-printf", "%y %m %p\\n")
    with lab.step("copying the pnpm tree"):
        lab.run("rm", "-rf", "--one-file-system", *(target.root for target in targets))
        same_disk = folder.stat().st_dev == lab.scratch.stat().st_dev
        lab.run("cp", "-al" if same_disk else "-a", folder, copy)
        wanted = lab.run(*command, cwd=copy / "app").output.splitlines()
        lab.let_files_age()
    for order in lab.rounds(targets):
        for target in order:
            (copy / "app").rename(target.root)
            with _shells(lab, [target]) as (shell,), lab.step(f"{_WALK} on {target.name}"):
                for time in ("first", "again"):
                    ms, output = shell.run(*command)
                    expect_lines("find's output", output.splitlines(), wanted)
                    results.add(results.walk, f"{len(wanted):,} entries, {time}", target, ms, shell)
            target.root.rename(copy / "app")
