"""What is timed on a mount. Each returns milliseconds, and raises if the result is wrong.

Results are checked, and leftovers removed, outside the timed part.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from policyfs.bench.lab import Lab, Timed, Word
from policyfs.bench.project import (
    ARCHIVE,
    C_PROGRAM,
    EXTRAS,
    LARGE_FILE,
    PYTHON,
    PYTHON_PROGRAM,
    Project,
)
from policyfs.bench.results import expect, expect_lines
from policyfs.bench.trees import NEEDLE, Tree

_OUTPUT = f"{EXTRAS}/output"


class Site(NamedTuple):
    lab: Lab
    project: Project
    view: Path  # where the programs work
    root: Path  # where their changes must arrive

    def run(self, *command: Word, inside: str = ".") -> Timed:
        return self.lab.run(*command, cwd=self.view / inside)


class Workload(NamedTuple):
    measure: Callable[[Site], float]
    programs: tuple[str, ...]
    warm_ups: int = 0


def ripgrep(lab: Lab, view: Path, tree: Tree) -> float:
    ms, output = lab.run("rg", "--no-config", "--no-require-git", "-l", NEEDLE, cwd=view)
    expect_lines("rg's output", output.splitlines(), tree.with_needle)
    return ms


def _search(site: Site) -> float:
    return ripgrep(site.lab, site.view, site.project.sources)


def _search_first(site: Site) -> float:
    site.lab.warm(site.project.sources.paths(site.root))
    return _search(site)


def _find(site: Site) -> float:
    pruned = ("(", "-path", "./.git", "-o", "-path", f"./{EXTRAS}", ")", "-prune")
    ms, output = site.run("find", ".", *pruned, "-o", "-type", "f", "-printf", "%P\\n")
    expect_lines("find's output", output.splitlines(), site.project.sources.files)
    return ms


def _git_status(site: Site) -> float:
    ms, output = site.run("git", "status", "--porcelain")
    expect_lines("git's output", output.splitlines(), site.project.git_status)
    return ms


def _untar_and_remove(site: Site) -> float:
    site.run("mkdir", _OUTPUT)
    ms = site.run("tar", "-xf", site.lab.scratch / ARCHIVE, "--no-same-owner", "-C", _OUTPUT).ms
    markers = "--exclude=.wh.*"  # fuse-overlayfs keeps these in its upper folder
    site.run("diff", "-rq", markers, site.project.archived.root, site.root / _OUTPUT)
    ms += site.run("rm", "-rf", _OUTPUT).ms
    # Not `exists`: fuse-overlayfs leaves a device file in its place.
    expect("the removed folder's existence", (site.root / _OUTPUT).is_dir(), False)
    return ms


def _start_python(site: Site) -> float:
    ms, output = site.run(*PYTHON, "main.py", inside=PYTHON_PROGRAM)
    expect("the program's output", output, f"{site.project.python_output}\n")
    return ms


def _build(site: Site) -> float:
    jobs = max(len(os.sched_getaffinity(0)), 2)
    ms = site.run("make", f"-j{jobs}", inside=C_PROGRAM).ms
    output = site.run(site.root / C_PROGRAM / "out/program").output
    expect("the program's output", output, f"{site.project.c_output}\n")
    site.run("rm", "-r", "out", inside=C_PROGRAM)
    return ms


def _read(site: Site) -> float:
    """The first read on this mount. A second would come from the page cache."""
    site.lab.warm([site.root / LARGE_FILE])
    ms = site.run("dd", f"if={LARGE_FILE}", "of=/dev/null", "bs=1M").ms
    site.run("cmp", site.project.sources.root / LARGE_FILE, LARGE_FILE)
    return ms


def _write(site: Site, block: int, total: int) -> float:
    original = site.project.sources.root / LARGE_FILE
    site.lab.warm([original])
    ms = site.run(
        "dd", f"if={original}", f"of={_OUTPUT}", f"bs={block}", f"count={total // block}"
    ).ms
    expect("the written size", (site.root / _OUTPUT).stat().st_size, total)
    site.run("cmp", f"--bytes={total}", original, site.root / _OUTPUT)
    site.run("rm", _OUTPUT)
    return ms


def _write_large_blocks(site: Site) -> float:
    return _write(site, 1 << 20, site.lab.settings.megabytes << 20)


def _write_small_blocks(site: Site) -> float:
    return _write(site, 4096, (site.lab.settings.megabytes << 20) // 8)


# They run in this order on one mount, which is new for the first.
WORKLOADS = {
    "rg-first": Workload(_search_first, ("rg",)),
    "rg-again": Workload(_search, ("rg",), warm_ups=1),
    "find": Workload(_find, ("find",), warm_ups=1),
    "git-status": Workload(_git_status, ("git",), warm_ups=2),  # the first may rewrite the index
    "untar-rm": Workload(_untar_and_remove, ("tar", "diff")),
    "python": Workload(_start_python, (), warm_ups=1),
    "build": Workload(_build, ("make", "cc")),
    "read": Workload(_read, ("cmp",)),
    "write": Workload(_write_large_blocks, ("cmp",)),
    "write-4k": Workload(_write_small_blocks, ("cmp",)),
}
