"""How policyfs starts, idles and grows with the size of the tree."""

import re
import time
from pathlib import Path

from policyfs.bench import rules
from policyfs.bench.lab import POLICYFS, Lab
from policyfs.bench.project import EXTRAS, write_project
from policyfs.bench.results import Table, expect, expect_lines
from policyfs.bench.targets import mounted, policyfs_target
from policyfs.bench.trees import Tree, write_sources

_IDLE_SECONDS = 1


def measure(lab: Lab) -> list[Table]:
    chosen, count = set(lab.settings.chosen("scale")), lab.settings.files
    small, large = f"{count:,}", f"{10 * count:,}"
    shapes = {
        small: (count, False),
        large: (10 * count, False),
        f"{large} flat": (10 * count, True),
    }
    if lab.settings.million:
        shapes[f"{100 * count:,}"] = (100 * count, False)
    ratios = [(name, small) for name in shapes if name != small]
    title = "Scale: each tree on a new mount, by its number of files (flat: all in one folder)"
    growth = Table("scale", title, list(shapes), ratios)
    fixed = Table("commands", "Commands, and the daemon at rest", ["policyfs"])

    grows = bool(chosen & {"mount-time", "walk", "memory"})
    trees = {
        name: _write_tree(lab, *shape)
        for name, shape in shapes.items()
        if grows or (name == large and chosen & {"idle", "check"})
    }
    with lab.step("generating a repository"):
        repository = write_project(lab, ["git-status"] if lab.has("git", "git") else []).sources
    can_run = "run" in chosen and lab.has("run", "bwrap")
    lab.let_files_age()

    for order in lab.rounds(list(shapes)):
        for name in order if grows else ():
            with lab.step(f"the tree of {name}"):
                _measure_growth(lab, trees[name], growth, name)
        if "mount-time" in chosen:
            target = policyfs_target(lab, "policyfs", repository.root)
            with lab.step("mount-time"), mounted(lab, target) as mount:
                fixed.add(f"mount-time, repository of {small}", "policyfs", mount.ms)
        if can_run:
            with lab.step("run"):
                fixed.add(f"run -- true, repository of {small}", "policyfs", _run(lab, repository))
        if "check" in chosen:
            with lab.step("check"):
                fixed.add(f"check, {large}", "policyfs", _check(lab, trees[large]))
        if "idle" in chosen:
            with lab.step("idle"):
                row = f"idle CPU after walking {large}"
                fixed.add(row, "policyfs", _idle(lab, trees[large]), "ms/s")
    return [growth, fixed]


def _write_tree(lab: Lab, count: int, flat: bool) -> Tree:
    """The files are empty: nothing here reads them."""
    with lab.step(f"generating {count:,} files"):
        root = lab.scratch / f"{'flat' if flat else 'tree'}{count}"
        tree = write_sources(root, count, median_bytes=0, flat=flat)
        rules.plant_restricted_files(root)
    return tree


def _measure_growth(lab: Lab, tree: Tree, table: Table, column: str) -> None:
    chosen = lab.settings.chosen("scale")
    with mounted(lab, policyfs_target(lab, "policyfs", tree.root)) as mount:
        if "mount-time" in chosen:
            table.add("mount-time", column, mount.ms)
        if "walk" in chosen or "memory" in chosen:
            ms = _walk(lab, mount.view, tree)
        if "walk" in chosen:
            table.add("walk, per file", column, 1000 * ms / len(tree.files), "µs")
        if "memory" in chosen:
            table.add("memory after it", column, _resident_megabytes(mount.pid), "MB")


def _walk(lab: Lab, view: Path, tree: Tree) -> float:
    """Lists every folder and takes the attributes of every file."""
    command = ("find", ".", "-path", f"./{EXTRAS}", "-prune", "-o", "-type", "f", "-links", "1")
    ms, output = lab.run(*command, "-printf", "%P\\n", cwd=view)
    expect_lines("find's output", output.splitlines(), tree.files)
    return ms


def _resident_megabytes(pid: int) -> float:
    kibibytes = re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]
    return int(kibibytes) * 1024 / 1e6


def _idle(lab: Lab, tree: Tree) -> float:
    with mounted(lab, policyfs_target(lab, "policyfs", tree.root)) as mount:
        _walk(lab, mount.view, tree)
        time.sleep(0.2)  # the kernel releases the last handles after the program has ended
        cpu_clock = ~mount.pid << 3 | 2  # as clock_getcpuclockid(3) gives it: all threads, in ns
        before = time.clock_gettime(cpu_clock)
        time.sleep(_IDLE_SECONDS)
        return 1000 * (time.clock_gettime(cpu_clock) - before) / _IDLE_SECONDS


def _run(lab: Lab, tree: Tree) -> float:
    command = (*POLICYFS, "run", *rules.write_policy(lab.scratch), "--")
    probe = f"test -f {tree.files[0]} && ! test -e {rules.HIDDEN_FILE}"
    lab.run(*command, "sh", "-c", probe, cwd=tree.root)
    return lab.run(*command, "true", cwd=tree.root).ms


def _check(lab: Lab, tree: Tree) -> float:
    ms, output = lab.run(*POLICYFS, "check", *rules.write_policy(lab.scratch), tree.root)
    hidden_folder = Path(rules.HIDDEN_FILE).parent.name
    expect("whether check names the hidden folder", hidden_folder in output, True)
    return ms
