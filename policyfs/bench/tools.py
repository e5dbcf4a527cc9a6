"""The real tools. Each yields the name of a row right after the command that is timed for it.

Results are checked afterwards, on the real files wherever that is possible.
"""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from policyfs.bench import packages
from policyfs.bench import tools_project as layout
from policyfs.bench.lab import Lab, Timed, Word
from policyfs.bench.project import C_PROGRAM, GIT
from policyfs.bench.results import expect, expect_lines
from policyfs.bench.shell import Shell
from policyfs.bench.tools_project import INSTALLED, ToolsProject

Rows = Iterator[tuple[str, Timed]]
_TIMES = ("first", "again")
_TESTS = ("toolz/tests/test_itertoolz.py", "toolz/tests/test_dicttoolz.py")
_TEST_COUNT = 97


class Site(NamedTuple):
    lab: Lab
    project: ToolsProject
    shell: Shell
    root: Path  # where the changes must arrive

    def expect_copy(self, original: Path, copy: str, *but: str) -> None:
        # fuse-overlayfs keeps `.wh.` markers in its upper folder.
        left_out = (f"--exclude={pattern}" for pattern in (".wh.*", *but))
        self.lab.run(
            "diff", "-rq", "--no-dereference", *left_out, original, (self.root / copy).resolve()
        )


class Tool(NamedTuple):
    rows: Callable[[Site], Rows]
    programs: tuple[str, ...] = ()
    fetches: packages.Packages | None = None
    after: str | None = None  # the workload whose files it uses


def _git_status(site: Site) -> Rows:
    for time in _TIMES:
        yield f"git status, {time}", (done := site.shell.run(*GIT, "status", "--porcelain"))
        expect("git's output", done.output, f"?? {layout.UNTRACKED}/\n")


def _git_checkout(site: Site) -> Rows:
    changed = site.project.changed_on_branch
    for time, branch, wanted in (("first", "other", changed), ("back", "main", [])):
        yield f"git checkout, {time}", site.shell.run(*GIT, "checkout", "-q", branch)
        found = [n for n in changed if (site.root / n).read_text().endswith(layout.BRANCH_TEXT)]
        expect_lines("the other branch's files", found, wanted)


def _git_add(site: Site) -> Rows:
    both = '"$@" add -A && "$@" commit -qm Add'
    yield "git add and commit", site.shell.run("sh", "-c", both, "sh", *GIT)
    new = [f"{layout.UNTRACKED}/{name}" for name in site.project.untracked.files]
    # `--numstat` reads every new object.
    shown = site.lab.run(*GIT, "show", "--numstat", "--format=", cwd=site.root).output
    expect_lines("the commit", [line.split("\t")[2] for line in shown.splitlines()], new)


def _git_clone(site: Site) -> Rows:
    yield "git clone", site.shell.run(*GIT, "clone", "-q", layout.BUNDLE, f"{INSTALLED}/clone")
    others = (".git", layout.UNTRACKED, Path(INSTALLED).parts[0])
    site.expect_copy(site.project.tracked.root, f"{INSTALLED}/clone", *others)


def _npm(site: Site) -> Rows:
    folder, app = packages.FOR_NPM.folder(site.lab), f"{INSTALLED}/npm"
    options = ("--offline", "--logs-max=0", "--cache", folder / "cache")
    yield "npm ci", site.shell.run(*packages.NPM, "ci", *options, inside=app)
    site.expect_copy(folder / "app/node_modules", f"{app}/node_modules", ".package-lock.json")


def _tsc(site: Site) -> Rows:
    app = f"{INSTALLED}/npm"
    for time in _TIMES:
        yield f"tsc, {time}", site.shell.run("node_modules/.bin/tsc", inside=app)
        output = site.lab.run("node", site.root / app / "out/main.js").output
        expect("the program's output", output, layout.TYPESCRIPT_OUTPUT)


def _pnpm(site: Site) -> Rows:
    folder, app = packages.FOR_PNPM.folder(site.lab), f"{INSTALLED}/pnpm"
    command = (packages.pnpm(folder), *packages.PNPM_INSTALL, "--offline", "--frozen-lockfile")
    store = (
        f"--store-dir={os.path.relpath(layout.STORE, app)}",
        "--package-import-method=hardlink",
    )
    yield "pnpm install", site.shell.run(*command, *store, inside=app)
    for name in packages.APP:  # each is a symlink
        original = (folder / "app/node_modules" / name).resolve()
        site.expect_copy(original, f"{app}/node_modules/{name}", "node_modules")
    linked = site.root / app / "node_modules/rxjs/package.json"
    expect("the number of a file's names", linked.stat().st_nlink, 2)


def _pip(site: Site) -> Rows:
    folder, prefix = packages.FOR_PYTHON.folder(site.lab), f"{INSTALLED}/pip"
    pip = (folder / "tools/bin/pip", "--isolated", "--no-cache-dir", "--disable-pip-version-check")
    options = ("--no-index", "--no-deps", "--ignore-installed", "--no-compile", "--prefix", prefix)
    yield "pip install", site.shell.run(*pip, "install", *options, *packages.wheels(folder))
    found = [str(path) for path in (site.root / prefix).glob("lib/*/site-packages")]
    expect("the number of site-packages folders", len(found), 1)
    site.expect_copy(folder / "installed", found[0], "*.dist-info", "bin", ".lock", "__pycache__")


def _uv(site: Site) -> Rows:
    folder, target = packages.FOR_PYTHON.folder(site.lab), f"{INSTALLED}/uv"
    yield "uv pip install", site.shell.run(*packages.uv_install(folder), "--target", target)
    site.expect_copy(folder / "installed", target, "*.dist-info")


def _pytest(site: Site) -> Rows:
    python = packages.FOR_PYTHON.folder(site.lab) / "tools/bin/python"
    for time in _TIMES:
        done = site.shell.run(python, "-m", "pytest", "-q", *_TESTS, inside=f"{INSTALLED}/uv")
        yield f"pytest, {time}", done
        expect("the tests passed", re.findall(r"(\d+) passed", done.output), [str(_TEST_COUNT)])


def _build(site: Site) -> Rows:
    jobs = max(len(os.sched_getaffinity(0)), 2)
    yield "make", site.shell.run("make", f"-j{jobs}", inside=C_PROGRAM)
    output = site.lab.run(site.root / C_PROGRAM / "out/program").output
    expect("the program's output", output, f"{site.project.c_output}\n")


def _ripgrep(site: Site) -> Rows:
    options = ("--no-config", "--no-ignore", "--hidden", "--glob=!.git")
    command: tuple[Word, ...] = ("rg", *options, "-l", "FIXME|deprecated", INSTALLED)
    for time in _TIMES:
        yield f"rg, {time}", (done := site.shell.run(*command))
        wanted = site.lab.run(*command, cwd=site.root).output
        expect_lines("rg's output", done.output.splitlines(), wanted.splitlines())


def _remove(site: Site) -> Rows:
    yield "rm -rf", site.shell.run("rm", "-rf", INSTALLED)
    # Not `exists`: fuse-overlayfs leaves a device file in its place.
    expect("the removed folder's existence", (site.root / INSTALLED).is_dir(), False)


# They run in this order on one mount, which is new for the first.
TOOLS = {
    "git-status": Tool(_git_status),
    "git-checkout": Tool(_git_checkout),
    "git-add": Tool(_git_add),
    "git-clone": Tool(_git_clone),
    "npm": Tool(_npm, fetches=packages.FOR_NPM),
    "tsc": Tool(_tsc, fetches=packages.FOR_NPM, after="npm"),
    "pnpm": Tool(_pnpm, fetches=packages.FOR_PNPM),
    "pip": Tool(_pip, fetches=packages.FOR_PYTHON),
    "uv": Tool(_uv, fetches=packages.FOR_PYTHON),
    "pytest": Tool(_pytest, fetches=packages.FOR_PYTHON, after="uv"),
    "build": Tool(_build, ("make", "cc")),
    "rg": Tool(_ripgrep, ("rg",), after="git-clone"),
    "remove": Tool(_remove, after="git-clone"),
}
