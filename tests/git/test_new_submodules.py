"""A submodule that is set up through a mount works, but gives the owner's git nothing to run."""

import os
import signal

import pytest

from policyfs.git.config import Setting
from policyfs.git.new_submodules import is_harmless
from tests.git.support import commit, fails
from tests.plain_user import as_plain_user
from tests.support import daemon_pid, policyfs, run, sh

PLANT = """
git config core.fsmonitor 'echo planted >&2'; git config include.path planted
git config remote.other.url 'ext::planted'; git config remote.origin.uploadpack planted
hook=$(git rev-parse --git-path hooks/post-commit)
printf '#!/bin/sh\\necho planted hook >&2\\n' >$hook; chmod +x $hook
"""


@pytest.fixture
def lib(tmp_path):
    """A repository with a submodule of its own."""
    script = f"""
    git init -q up/inner; git init -q up/lib; cd up/inner; {commit("i")}; cd ../lib
    git submodule -q add ../inner deep/inner; {commit("a")}
    """
    sh(script, tmp_path)
    return tmp_path / "up/lib"


def planted(repo):
    return run("grep", "-rl", "planted", repo / ".git").stdout


def test_submodules_that_a_run_checks_out_work_on_both_sides(repo, lib, tmp_path):
    sh(f"git submodule -q add {lib} lib; git commit -qm lib; git clone -q . ../clone", repo)
    clone = tmp_path / "clone"
    script = f"""
    git -c protocol.file.allow=always submodule -q update --init --recursive
    for each in lib/deep/inner lib; do (cd $each; {PLANT} git commit -q --allow-empty -m in); done
    """
    done = policyfs("run", "--read", lib.parent, "--", "bash", "-ec", script, cwd=clone, input="")
    assert (done.returncode, done.stderr.count("planted hook")) == (0, 2), done.stderr
    assert planted(clone) == ""
    assert sh("git status --short 2>&1", clone) == " M lib\n"
    for path, origin in (("lib", lib), ("lib/deep/inner", lib.parent / "inner")):
        script = "git fetch -q; git log -1 --format=%s; git remote get-url origin"
        assert sh(f"{script}; git config branch.main.remote", clone / path).split() == [
            "in",
            str(origin),
            "origin",
        ]
        assert sh("git commit -q --allow-empty -m out 2>&1; git fsck 2>&1", clone / path) == ""
    assert policyfs("undo", "--yes", "--force", cwd=clone).returncode == 0
    assert not (clone / ".git/modules/lib/config").exists()


def test_any_name_works_and_a_kill_leaves_nothing_to_run(repo, lib, mount):
    view = mount(repo)
    names = ["config", "app/config", "app/hooks", "app/logs", "app/testing"]
    for name in names:
        sh(f"git submodule -q add {lib} {name}; cd {name}; {PLANT}", view)
        script = "git branch config; git branch hooks/update; git config core.fsmonitor"
        assert "planted" in sh(script, view / name)
        assert planted(repo) == ""
    os.kill(daemon_pid(view), signal.SIGKILL)
    assert planted(repo) == ""
    for name in names:
        script = "git status --short 2>&1; git branch --format='%(refname:short) %(upstream:short)'"
        assert sh(script, repo / name).split() == ["config", "hooks/update", "main", "origin/main"]
        assert fails("git config core.symlinks", repo / name)


def test_no_other_way_of_writing_reaches_the_real_files(repo, lib, mount):
    view, real = mount(repo), repo / ".git/modules/lib"
    sh(f"git submodule -q add {lib} lib; mkdir box; echo '#planted' >box/pre-push", view)
    before = (real / "config").read_text()
    for script in (
        "echo '#planted' >>config; git config a.b planted; ls | grep -x config",
        "echo '#planted' >config.worktree; echo planted >commondir; rm commondir",
        "mkdir -p remotes; echo 'URL: planted::x' >remotes/other",
        "echo '#planted' >draft; mv draft hooks/pre-push; ls hooks | grep pre-push$",
        "rm -r hooks; mv ../../../box hooks; test -f hooks/pre-push; ! rmdir hooks",
        "rm -r hooks; ln -s ../../../src hooks",
        "cp config config.lock; echo '[planted' >>config.lock; cp config ../../../kept",
        "mv config.lock config; cp ../../../kept config",
    ):
        sh(script, view / ".git/modules/lib")
        assert (planted(repo), (real / "config").read_text()) == ("", before), script
    assert not os.path.lexists(real / "hooks")
    for refused in ("ln config objects/x", "mkdir -p refs/heads/x/{refs,objects}"):
        assert fails(refused, view / ".git/modules/lib"), refused
    for outside in ("../../hooks", "/"):
        sh(f"git config -f .git/modules/lib/config core.worktree {outside}", view)
        assert "worktree" not in (real / "config").read_text()
    sh("rm -rf .git/modules/lib", view)
    assert not real.exists()


def test_the_owners_changes_during_the_mount_are_kept(repo, lib, mount):
    view = mount(repo)
    sh(f"git submodule -q add {lib} lib; git -C lib worktree add -q ../linked", view)
    assert (repo / ".git/modules/lib/worktrees/linked/commondir").read_text() == "../..\n"
    sh("git config core.pager owners", repo / "lib")
    assert sh(f"{PLANT} git config core.pager", view / "lib") == "owners\n"
    assert (planted(repo), sh("git config core.pager", repo / "lib")) == ("", "owners\n")


def test_a_url_cannot_name_a_program():
    usual = ["https://example.com/r.git", "ssh://git@example.com:22/r", "git@example.com:me/r.git"]
    usual += ["git://example.com/r", "file:///srv/r", "/srv/my r", "../r"]
    programs = ["ext::sh -c x", "x::y", "x://y", "-x", "ssh://-oProxyCommand=x/r", "ssh://`x`/r"]
    programs += ["ssh://%2dx/r", "example.com:-x", "https://example.com/\nx"]
    kept = [url for url in usual + programs if is_harmless(Setting("remote.origin.url", url))]
    assert kept == usual
    assert not is_harmless(Setting("branch.main.remote", "ext::x"))
    assert not is_harmless(Setting("submodule.lib.update", "!x"))


def test_a_plain_user_can_add_a_submodule(tmp_path, root):
    script = f"""
    export GIT_CONFIG_GLOBAL=$PWD/home/.gitconfig
    set -e; git init -q lib; (cd lib; {commit("a")}); cd root; git init -q; mkdir ../view
    policyfs mount . ../view; trap 'cd /; policyfs unmount {tmp_path}/view' EXIT
    cd ../view; git submodule -q add {tmp_path}/lib; cd lib; {PLANT} git -C ../../root status -s
    """
    done = as_plain_user(script, tmp_path)
    assert (done.returncode, planted(root)) == (0, ""), done.stderr
    assert done.stdout.endswith("A  .gitmodules\nA  lib\n")
