"""Ordinary work needs no options. Nothing here uses the network."""

import json
import os
import zipfile

from tests.plain_user import as_plain_user
from tests.sandbox.helpers import output
from tests.support import sh, write_tree

CALLERS_PATH = os.environ["PATH"]  # node may be a toolchain
GIT_WORK = """
set -e
git status --short
echo more >>notes; git add -A; git commit -qm two
git branch side; git switch -q side; git switch -q -
echo again >>notes; git stash -q; git stash pop -q; git commit -qam three
git clone -q . copy; git -C copy log -1 --format=%s
git init -q fresh; git -C fresh commit -q --allow-empty -m one
git worktree add -q tree side; git -C tree commit -q --allow-empty -m four
git log -1 --format='%s by %an' side
"""


def test_git(project, sandboxed):
    sh("git init -q; git add notes; git commit -qm one", project)
    assert output(sandboxed(GIT_WORK)) == "three\nfour by Test Name\n"
    assert sh("git fsck --no-dangling; git ls-files", project) == "notes\n"


def test_git_switches_to_a_remotes_branch(project, sandboxed):
    sh("git init -q; git add notes; git commit -qm one; git remote add origin ../gone", project)
    sh("git update-ref refs/remotes/origin/topic HEAD", project)
    done = sandboxed("git switch -q topic && git branch --show-current")
    assert (output(done), done.stderr) == ("topic\n", "")


def test_git_commits_what_it_would_outside(home, project, sandboxed):
    write_tree(home, {"ignored": "*.private\n"})
    write_tree(project, {"plans.private": ""})
    (project / "windows").write_bytes(b"a\r\n")
    sh("git config --global core.excludesFile '~/ignored'; git init -q", project)
    sh("git config --global core.autocrlf input", project)
    listed = output(sandboxed("git add -A; git ls-files; git cat-file -s :windows"))
    assert listed == "notes\nwindows\n2\n"


def test_git_as_a_plain_user(project):
    script = """
        git config --global user.name 'Test Name'; git config --global user.email a@example.com
        git init -q; git add notes; git commit -qm one
        policyfs run -- bash -c "$WORK"
    """
    done = as_plain_user(script, project, env={"WORK": GIT_WORK})
    assert output(done) == "three\nfour by Test Name\n"


def test_venv_pip_and_pytest(project, sandboxed):
    with zipfile.ZipFile(project / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "print('installed')")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    write_tree(project, {"test_one.py": "def test_one(): assert open('notes').read()"})
    script = """set -e; python -m venv .venv; .venv/bin/pip install -q --no-index tiny-*.whl
        .venv/bin/python -m tiny; python -m pytest -q test_one.py | grep -o '1 passed'"""
    assert output(sandboxed(script, "--no-network")) == "installed\n1 passed\n"
    assert sh(".venv/bin/python -m tiny", project) == "installed\n"


def test_make_and_gcc(project, sandboxed):
    write_tree(project, {"hello.c": '#include <stdio.h>\nint main(void) { puts("built"); }\n'})
    assert output(sandboxed("make -s hello CC=gcc && ./hello")) == "built\n"


def test_npm_install(project, sandboxed, tmp_path):
    package = {"name": "tiny", "version": "1.0.0", "bin": "cli.js"}
    files = {"package.json": json.dumps(package), "cli.js": "#!/bin/sh\necho installed\n"}
    write_tree(tmp_path / "package", files)
    write_tree(project, {"package.json": "{}"})
    sh("tar czf root/tiny.tgz package", tmp_path)
    script = "npm install --silent --offline --no-audit ./tiny.tgz && node_modules/.bin/tiny"
    done = sandboxed(script, "--no-network", env={**os.environ, "PATH": CALLERS_PATH})
    assert output(done) == "installed\n"
