"""The project on which the mount's workloads run. Every target gets a copy of it."""

import sys
from collections.abc import Collection
from typing import NamedTuple

from policyfs.bench import rules, trees
from policyfs.bench.lab import Lab

EXTRAS = "extras"  # ignored by git, and left out of searches
LARGE_FILE = f"{EXTRAS}/large.bin"
PYTHON_PROGRAM = f"{EXTRAS}/python"
C_PROGRAM = f"{EXTRAS}/c"
ARCHIVE = "archive.tar"
PYTHON = (sys.executable, "-E", "-S")
_GIT_SETTINGS = ("gc.auto=0", "maintenance.auto=false", "user.name=bench", "user.email=")
GIT = ("git", *(word for setting in _GIT_SETTINGS for word in ("-c", setting)))


class Project(NamedTuple):
    sources: trees.Tree
    archived: trees.Tree
    python_output: int
    c_output: int
    git_status: list[str]


def write_project(lab: Lab, workloads: Collection[str]) -> Project:
    """Its parts grow with the number of files. Costly ones are made only if they are used."""
    root, count = lab.scratch / "original", lab.settings.files
    sources = trees.write_sources(root, count)
    (root / ".gitignore").write_text(f"/{EXTRAS}/\n")
    sources.files.append(".gitignore")
    rules.plant_restricted_files(root)
    if {"read", "write", "write-4k"} & set(workloads):
        trees.write_large_file(root / LARGE_FILE, lab.settings.megabytes)
    archived = trees.write_sources(lab.scratch / "archived", max(count // 8, 1))
    if "untar-rm" in workloads:
        lab.run("tar", "-cf", ARCHIVE, "-C", archived.root, ".")
    python_output = trees.write_python_program(root / PYTHON_PROGRAM, max(count // 20, 2))
    lab.run(*PYTHON, "main.py", cwd=root / PYTHON_PROGRAM)  # writes the bytecode
    c_output = trees.write_c_program(root / C_PROGRAM, max(count // 400, 2))
    git_status = _commit_then_edit(lab, sources) if "git-status" in workloads else []
    return Project(sources, archived, python_output, c_output, git_status)


def _commit_then_edit(lab: Lab, sources: trees.Tree) -> list[str]:
    """Returns the lines of `git status --porcelain`."""
    git = (*GIT, "-C", str(sources.root))
    lab.run(*git, "init")
    lab.run(*git, "-c", "core.bigFileThreshold=1", "add", ".")  # into one pack, as after a clone
    lab.run(*git, "commit", "-qm", "Start")
    edited, new = sources.files[0], "notes.txt"
    for name in (edited, new):
        with (sources.root / name).open("a") as file:
            file.write("more\n")
    sources.files.append(new)
    return [f" M {edited}", f"?? {new}"]
