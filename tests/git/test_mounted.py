"""Real git on real mounts."""

import os
import time

import pytest

from tests.git.support import commit, fails
from tests.plain_user import as_plain_user
from tests.support import eventually, policyfs, run, sh, snapshot, write_levels


def cannot_show(name, cwd):
    done = run("git", "show", name, cwd=cwd)
    return done.returncode != 0 and "content of" not in done.stdout


def test_everyday_git_works(repo, mount):
    script = f"""
    {commit("a")}; git switch -qc side; {commit("b")}; git switch -q main; {commit("c")}
    git merge -q --no-edit side; git branch -d side; git tag v1
    echo more >>a; git stash -q; git stash pop -q; git add -A; git commit -qm more
    git worktree add -q linked; (cd linked; {commit("d")}); git worktree remove linked
    git gc -q; git fsck; git status --short
    """
    assert "??" not in sh(script, mount(repo))
    assert sh("git fsck --no-dangling; git show linked:d", repo) == "content of d\n"


def test_a_repository_made_through_the_mount_is_ordinary(repo, tmp_path, mount):
    sh(f"git init -q up; cd up; {commit('a.pem')}; git rm -q a.pem; git commit -qm rm", tmp_path)
    script = f"""
    git init -q new; (cd new; git config a.b c; echo >.git/hooks/pre-push; {commit("a")})
    git clone -q . copy; git clone -q file://{tmp_path}/up cloned
    mv new moved; git -C moved config a.b d; git -C cloned show HEAD^:a.pem
    rm -rf moved copy cloned
    """
    assert sh(script, mount(repo)) == "content of a.pem\n"
    assert sorted(os.listdir(repo)) == [".git", "src"]


def test_nothing_that_git_runs_can_be_changed(repo, mount):
    sh("git config core.hooksPath tools/hooks; git init -q nested", repo)
    view, before = mount(repo), snapshot(repo)
    for attempt in (
        "echo x >.git/hooks/pre-commit",
        "git config core.fsmonitor x",
        "echo x >>.git/config",
        "mv src/app.py .git/config",
        "ln .git/config alias",
        "echo .. >.git/commondir",
        "echo x >.git/config.worktree",
        "echo / >.git/objects/info/alternates",
        "echo x >HEAD",
        "mv .git old",
        "mv .git/hooks .git/old",
        "ln -s src tools",
        "mv nested other",
        "echo x >nested/.git/hooks/pre-commit",
    ):
        assert fails(attempt, view), attempt
    assert snapshot(repo) == before
    sh("mkdir -p mine/hooks; touch mine/hooks/pre-commit", view)
    assert fails("mv mine tools", view)
    assert fails("mkdir -p tools/hooks", view)


def test_the_owner_is_told_in_one_line(repo, tmp_path):
    sh(commit(".env"), repo)
    done = policyfs("mount", repo, tmp_path / "view")
    try:
        assert os.listdir(tmp_path / "view") == ["src"]
    finally:
        policyfs("unmount", tmp_path / "view")
    (line,) = done.stderr.splitlines()
    assert f"{repo}/.git is hidden" in line
    assert f"{repo}/.env" in line
    assert "--git visible" in line


def test_a_hidden_git_folder_cannot_be_adopted(repo, mount):
    sh(f"git init -q sub; cd sub; {commit('.env')}", repo)
    view = mount(repo)
    for attempt in (
        "mkdir sub/.git",
        "git init sub",
        "mv sub other",
        "mkdir a; ln -s ../sub/.git a/.git; cat a/.git/HEAD",
        "mkdir b; echo 'gitdir: ../sub/.git' >b/.git; git -C b show HEAD:.env",
        "git init c; echo ../../../sub/.git/objects >c/.git/objects/info/alternates; ls sub/.git",
    ):
        assert fails(attempt, view), attempt


def test_a_separate_git_folder_is_hidden_when_it_is_reached_first(root, mount):
    sh(f"git init -q --separate-git-dir store tree; cd tree; {commit('.env')}", root)
    assert fails("cat store/HEAD", mount(root))
    assert fails("ls store/objects", mount(root, "--git", "hidden"))


def test_a_secret_committed_on_the_host_hides_the_repository(repo, mount):
    view = mount(repo)
    sh(commit("mine"), view)
    sh(commit("harmless"), repo)
    eventually(lambda: not cannot_show("HEAD:harmless", view))
    sh(commit(".env"), repo)
    assert cannot_show(sh("git rev-parse HEAD:.env", repo).strip(), view)
    eventually(lambda: not (view / ".git").exists())


def test_a_secret_staged_on_the_host_cannot_be_read_as_an_object(repo, mount):
    view = mount(repo)
    blob = sh("echo s >.env; git add .env; git rev-parse :.env", repo).strip()
    assert fails(f"cat .git/objects/{blob[:2]}/{blob[2:]}", view)


def test_a_secret_that_the_host_adds_to_a_new_repository_hides_it(root, mount):
    view = mount(root)
    sh(f"git init -q; {commit('a')}", view)
    sh(commit(".env"), root)
    assert cannot_show(sh("git rev-parse HEAD:.env", root).strip(), view)


def test_a_credential_added_on_the_host_is_never_read(repo, mount):
    view = mount(repo)
    sh("cat .git/config", view)
    sh("git config github.token hunter2", repo)
    assert "hunter2" not in run("cat", view / ".git/config").stdout


def test_a_repository_that_the_host_moves_is_still_guarded(root, mount):
    sh(f"git init -q old; cd old; {commit('a')}", root)
    view = mount(root)
    sh("git -C old status; ls -lR old/.git", view)
    (root / "old").rename(root / "new")
    eventually((view / "new").exists)
    assert fails("echo x >new/.git/hooks/pre-commit", view)
    assert fails("echo x >>new/.git/config", view)
    assert fails("mv new/a new/.git/config", view)


def test_a_tracked_policy_file_does_not_look_deleted(repo, mount):
    levels = write_levels(repo / "levels.json", {"private": "hidden"})
    sh("git add -A; git commit -qm policy", repo)
    view = mount(repo, "-c", levels, "--git", "safe")
    assert sh("git status --short", view) == ""
    assert fails("echo >levels.json", view)
    assert fails("rm -f levels.json", view)


def test_the_default_is_hidden_with_a_policy_and_visible_is_ordinary(repo, mount):
    assert not (mount(repo, levels={}) / ".git").exists()
    sh(commit(".env"), repo)
    script = "git config a.b c; git show HEAD:.env"
    assert sh(script, mount(repo, "--git", "visible")) == "content of .env\n"


@pytest.mark.parametrize(
    "way", ["mv {} out", "ln {} out", "mv $(dirname {}) d; mv d/* out", "rm .git/index; cp {} out"]
)
def test_a_secret_staged_on_the_host_cannot_be_carried_out_of_the_git_folder(repo, mount, way):
    view = mount(repo)
    blob = sh("echo s >.env; git add .env; git rev-parse :.env", repo).strip()
    assert fails(way.format(f".git/objects/{blob[:2]}/{blob[2:]}") + "; cat out >/dev/null", view)


def test_work_through_the_mount_sets_off_no_inspection(repo, mount, own_state):
    time.sleep(0.05)  # or the host's last write is as new as the first inspection
    view = mount(repo)
    cache = own_state / "policyfs/git"
    sh("rm *.*", cache)  # any inspection would fill it again
    script = f"""
    git status; {commit("a")}; {commit("b")}; git status; git log -p; git reflog
    cp src/app.py same; git add same; git commit -qm same; git show HEAD:same; ls -lR .git
    git init -q new; (cd new; {commit("a")}; git status); git clone -q . copy; git log -p
    """
    sh(script, view)
    assert not list(cache.glob("*.*"))
    sh("touch .git/HEAD", repo)
    sh("git status", view)
    assert list(cache.glob("*.*"))


def test_a_plain_user_commits_and_is_guarded(tmp_path, root):
    script = f"""
    export GIT_CONFIG_GLOBAL=$PWD/home/.gitconfig
    set -e; cd root; git init -q; {commit("a")}; mkdir ../view; policyfs mount . ../view
    trap 'cd /; policyfs unmount {tmp_path}/view' EXIT
    cd ../view; {commit("b")}; git show HEAD:b; touch .git/hooks/x || echo refused
    """
    done = as_plain_user(script, tmp_path)
    assert done.stdout == "content of b\nrefused\n", done.stderr


def test_a_changed_chain_is_asked_again_about_the_history(root, mount):
    sh("git init -q; echo text >notes; git add notes", root)
    assert (mount(root, "--git", "safe", rego="allow := true") / ".git/HEAD").exists()
    policy = root.parent / "policy1.rego"
    policy.write_text(
        policy.read_text().replace(":= true", 'if not endswith(input.path, "/notes")')
    )
    assert not (mount(root, "--git", "safe", "--rego", policy) / ".git").exists()
