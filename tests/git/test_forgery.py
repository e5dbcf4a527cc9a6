"""A program on the mount that prepares a git folder, or passes its own off as the host's."""

import os
import time

import pytest

from policyfs.git import record as git_record
from tests.git.support import Start, commit, fails
from tests.support import daemon_pid, run, sh, write_levels

STAGE_SECRET = "echo TOKEN=hunter2 >.env; git add .env"
ALL_OBJECTS = "git cat-file --batch-all-objects --batch"


def shows_secret(script, cwd):
    return b"hunter2" in run("bash", "-c", script, cwd=cwd, text=False).stdout


def test_no_symlink_can_be_put_in_a_git_folder(repo, mount):
    sh("git init -q --separate-git-dir apart tree", repo)
    view = mount(repo)
    sh("mkdir store sub box; ln -s ../store box/link; git init -q own; ls tree", view)
    for attempt in (
        "ln -s ../../store .git/objects/zz",
        "ln -s ../store .git/modules",
        "ln -s ../../store apart/objects/zz",
        "ln -s ../../../store own/.git/objects/zz",
        "ln -s ../store sub/.git",
        "mv box/link .git/lfs",
        "ln -P box/link .git/lfs",
        "mv box .git/objects/zz",
        "mv box sub/.git",
    ):
        assert fails(attempt, view), attempt
    assert sh("find . -type l", repo) == "./box/link\n"


def test_a_new_repository_still_has_symlinks(root, mount):
    script = """
    git init -q a; cd a; ln -s ../../check .git/hooks/pre-push; cd ..; mv a b
    git -C b config --default true core.symlinks
    """
    assert sh(script, mount(root)) == "true\n"


@pytest.mark.parametrize("part", ["objects", "objects/pack"])
def test_objects_that_a_symlink_already_puts_in_an_open_folder_are_hidden(repo, mount, part):
    sh(f"mv .git/{part} store; ln -s $PWD/store .git/{part}", repo)
    assert os.listdir(mount(repo)) == ["src"]


@pytest.mark.parametrize("freed_by", ["mount", "host"])
def test_the_hosts_index_does_not_pass_for_one_written_through_the_mount(repo, mount, freed_by):
    view = mount(repo)
    sh("for i in {1..60}; do : >.git/index.lock; mv .git/index.lock .git/k$i; done", view)
    sh("rm .git/k*", view if freed_by == "mount" else repo)
    sh(STAGE_SECRET, repo)
    assert not shows_secret(f"rm .git/index; {ALL_OBJECTS}", view)


def test_a_staged_secrets_object_name_does_not_show(repo, mount):
    listed, probed = mount(repo), mount(repo)
    sh("ls -R .git/objects", listed)
    blob = sh(f"{STAGE_SECRET}; git rev-parse :.env", repo).strip()
    assert blob[2:] not in run("find", listed / ".git/objects").stdout
    assert not (probed / ".git/objects" / blob[:2] / blob[2:]).exists()


@pytest.mark.parametrize("name", ["levels.json", "rules/a.rego", "rules/other"])
def test_a_forged_index_does_not_show_the_policy(repo, mount, name):
    sh("mkdir rules; printf 'package mcp.filesystem\nallow := true' >rules/a.rego", repo)
    levels = write_levels(repo / "levels.json", {})
    options = ("-c", levels, "--rego", repo / "rules", "--git", "safe")
    forge = f"git update-index --add --cacheinfo 100644,$(git hash-object -w /dev/null),{name}"
    sh(forge, mount(repo, *options))
    assert os.listdir(mount(repo, *options)) == ["src"]


def test_an_edited_policy_file_must_be_staged(repo):
    levels = write_levels(repo / "levels.json", {})
    sh("git add levels.json; echo >>levels.json", repo)
    start = Start(repo, level_file=str(levels), git="safe")
    assert start.level("levels.json") == "hidden"
    assert "stage its changes" in start.told[0]


@pytest.mark.parametrize(
    "arrival",
    [
        "mv g x/.git",
        "echo 'gitdir: ../g' >f; mv f x/.git",
        "echo 'gitdir: ../g' >f; ln f x/.git",
        "mkdir m; mv g m; mv m .git/modules",
        "mkdir w; mv g/config g/config.worktree; mv g w; mv w .git/worktrees",
    ],
)
def test_a_git_folder_that_is_moved_into_place_sets_no_marks(repo, mount, arrival):
    view = mount(repo)
    prepare = f"mkdir x; git init -q y; git -C y config include.path {repo}/src/app.py"
    sh(": >src/app.py", repo)
    sh(f"{prepare}; cp -r y/.git g; {arrival}; ls -lR x .git", view)
    sh(commit("later"), repo)
    sh("git status; ls -lR x .git; echo more >>src/app.py", view)


@pytest.mark.parametrize("target", [".env", "../outside"])
@pytest.mark.parametrize("content", ["A_B=1", "[github]\ntoken = hunter2"])
def test_an_include_tells_nothing_about_a_closed_file(repo, mount, target, content):
    (repo / target).write_text(content)
    view = mount(repo)
    script = f"git init -q y; git -C y config include.path {repo}/{target}"
    sh(f"{script}; cp -r y/.git g; mkdir x; mv g x/.git; cat x/.git/HEAD", view)
    sh("cat x/.git/HEAD", mount(repo))


def test_git_folders_made_through_the_mount_hold_no_descriptors(root, mount):
    view = mount(root)
    sh("git init -q first; mkdir -p d{1..300}/.git", view)
    assert len(os.listdir(f"/proc/{daemon_pid(view)}/fd")) < 100
    sh("git -C first config a.b c; rm -r first d*", view)


def test_without_birth_times_only_the_newest_git_folders_are_held(root, monkeypatch):
    monkeypatch.setattr(git_record, "_birth", lambda fd: 0)
    records = git_record.Records(Start(root).gate.classifier.disk)
    sh("mkdir {1..100}", root)
    before = len(os.listdir("/proc/self/fd"))
    for number in range(1, 101):
        records.note_own(f"{root}/{number}")
    assert len(os.listdir("/proc/self/fd")) <= before + 64
    assert (records.is_own(f"{root}/1"), records.is_own(f"{root}/100")) == (False, True)


def test_the_hosts_repository_in_the_place_of_a_new_one_is_guarded(root, mount):
    view = mount(root)
    sh("git init -q a", view)
    time.sleep(0.02)
    sh("rm -rf a; git init -q b", root)
    sh("cat b/.git/HEAD", view)
    assert fails("echo x >b/.git/hooks/pre-commit", view)


@pytest.mark.parametrize(
    "later",
    [
        "git remote add origin https://u:hunter2@example.invalid/x",
        f"{STAGE_SECRET}; git commit -qm add; git rm -q .env; git commit -qm remove",
    ],
)
@pytest.mark.parametrize("prepared", ["true", "mkfifo .git/sharedindex.x"])
def test_a_new_repository_does_not_show_the_owners_later_secrets(root, mount, later, prepared):
    view = mount(root)
    sh(f"git init -q; {commit('a')}; {prepared}", view)
    sh(later, root)
    assert not shows_secret(f"cat .git/config; {ALL_OBJECTS}", view)


def test_a_new_repository_survives_a_harmless_change_on_the_host(root, mount):
    view = mount(root)
    sh(f"git init -q; {commit('a')}", view)
    sh(commit("b"), root)
    assert sh("git config a.b c; git show HEAD:b; rm -rf .git", view) == "content of b\n"
