"""The repository on which the real tools work. Every target gets a new copy for each round."""

import shutil
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from policyfs.bench import packages, trees
from policyfs.bench.lab import Lab
from policyfs.bench.project import C_PROGRAM, EXTRAS, GIT

INSTALLED = f"{EXTRAS}/installed"
BUNDLE = f"{EXTRAS}/origin.bundle"
STORE = f"{EXTRAS}/{packages.PNPM_STORE}"  # hard links cannot cross a mount's edge
UNTRACKED = "new"
BRANCH_TEXT = "on the other branch\n"
TYPESCRIPT_OUTPUT = "30\n"
_TYPESCRIPT = {
    "tsconfig.json": """{
        "compilerOptions": {
            "outDir": "out", "module": "commonjs", "target": "es2020", "lib": ["es2020"],
            "strict": true, "skipLibCheck": true, "types": []
        },
        "files": ["main.ts"]
    }""",
    "main.ts": """\
import { map, range, reduce } from "rxjs";
declare const console: { log(value: number): void };
range(1, 4).pipe(map(n => n * n), reduce((sum, n) => sum + n)).subscribe(n => console.log(n));
""",
}


class ToolsProject(NamedTuple):
    tracked: trees.Tree
    untracked: trees.Tree
    changed_on_branch: list[str]
    c_output: int


def write_tools_project(lab: Lab, fetched: Collection[packages.Packages]) -> ToolsProject:
    root, count = lab.scratch / "original", max(lab.settings.files // 5, 1)
    tracked = trees.write_sources(root, count)
    trees.write_files(root, {".gitignore": f"/{EXTRAS}/\n"})
    tracked.files.append(".gitignore")
    (root / INSTALLED).mkdir(parents=True)
    changed = tracked.files[:-1:4]
    _commit_two_branches(lab, root, changed)
    untracked = trees.write_sources(root / UNTRACKED, count, seed=2)
    c_output = trees.write_c_program(root / C_PROGRAM, max(lab.settings.files // 400, 2))
    for source in (each for each in (packages.FOR_NPM, packages.FOR_PNPM) if each in fetched):
        app, copy = source.folder(lab) / "app", root / INSTALLED / source.name
        shutil.copytree(app, copy, ignore=shutil.ignore_patterns("node_modules"))
    if packages.FOR_NPM in fetched:
        trees.write_files(root / INSTALLED / "npm", _TYPESCRIPT)
    if packages.FOR_PNPM in fetched:
        shutil.copytree(packages.FOR_PNPM.folder(lab) / packages.PNPM_STORE, root / STORE)
    return ToolsProject(tracked, untracked, changed, c_output)


def _commit_two_branches(lab: Lab, root: Path, changed: list[str]) -> None:
    git = (*GIT, "-C", str(root))
    lab.run(*git, "init", "-b", "main")
    lab.run(*git, "add", ".")
    lab.run(*git, "commit", "-qm", "Start")
    lab.run(*git, "checkout", "-b", "other")
    for name in changed:
        with (root / name).open("a") as file:
            file.write(BRANCH_TEXT)
    lab.run(*git, "commit", "-qam", "Change")
    lab.run(*git, "checkout", "main")
    lab.run(*git, "clean", "-fdq")  # empty folders, which a clone will not have
    lab.run(*git, "repack", "-adq")  # as after a clone
    lab.run(*git, "bundle", "create", BUNDLE, "HEAD", "main", "other")
