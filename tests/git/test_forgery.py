"""A program on the mount that prepares a git folder, or passes its own off as the host's."""

import os

import pytest

from policyfs.git.made import MAX_HELD
from tests.git.support import (
    STAND_IN,
    assert_sound,
    commit,
    fails,
    object_ids,
    secret,
    secrets_in,
)
from tests.support import daemon_pid, eventually, run, sh, write_levels

STAGE_SECRET = f"{secret('x')}; git add .env"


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


def test_no_real_object_is_lost_or_replaced(repo, mount):
    sh(f"{STAGE_SECRET}; git commit -qm add; git gc -q; {commit('a')}", repo)
    withheld, plain = (
        f".git/objects/{each[:2]}/{each[2:]}"
        for each in sh("git rev-parse HEAD:.env HEAD:a", repo).split()
    )
    before, view = object_ids(repo), mount(repo)
    for attempt in (
        f"cp {withheld} .git/objects/x; mv .git/objects/x {plain}",
        f"cp {withheld} .git/objects/x; mv .git/objects/x {withheld[:-4]}0000",
        f"cp -f {withheld} {plain}",
        f"truncate -s 1 {plain} .git/objects/pack/*.pack",
        "git pack-objects -q --all --stdout </dev/null | git unpack-objects",
        "git show HEAD:.env | git -c core.bigFileThreshold=1 hash-object -w --stdin",
        "git show HEAD:.env | (echo blob; echo 'data <<E'; cat; echo E) | "
        "git -c fastimport.unpackLimit=0 fast-import",
        "git pack-objects -q --all .git/objects/pack/x </dev/null",
        "mv .git/objects/pack/* .; mv .git/objects away; rm -rf .git/objects",
    ):
        run("bash", "-c", attempt, cwd=view)
        assert_sound(repo, before)
    sh(f"chmod 777 {plain}", view)
    assert (repo / plain).stat().st_mode & 0o777 == 0o444
    assert STAND_IN in sh("git show HEAD:.env", view)
    run("rm", "-rf", ".git", cwd=view)
    assert before <= object_ids(sh("git init -q; pwd", repo).strip())


def test_a_git_file_cannot_bring_another_repository_along(repo, tmp_path, mount):
    sh("git worktree add -q ../linked; mkdir -p ../other/{a,b}", repo)
    sh(f"echo gitdir: {repo}/.git >a/.git; cp ../linked/.git b", tmp_path / "other")
    view = mount(tmp_path / "other")
    assert fails("ls a/.git-outside || ls b/.git-outside", view)


def test_no_file_outside_is_copied_into_the_view(root, tmp_path, mount):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/file").write_text("[a]\nb = hunter2-outside-end\n")
    links = {"config": "/file", "hooks": "", "hooks/x": "/file", "info": "", "description": "/file"}
    for at, (name, target) in enumerate(links.items()):
        link = f"r{at}/.git/{name}"
        sh(f"git init -q r{at}; rm -rf {link}; ln -s {tmp_path}/outside{target} {link}", root)
    view = mount(root)
    assert secrets_in(view) == set()
    assert (view / "r2/.git/hooks/x").is_symlink()


def test_the_name_of_an_unnamed_object_does_not_show(repo, mount):
    listed, probed = mount(repo), mount(repo)
    sh("ls -R .git/objects", listed)
    blob = sh(f"{STAGE_SECRET}; git rev-parse :.env; git reset -q", repo).strip()
    assert blob[2:] not in run("find", listed / ".git/objects").stdout
    assert not (probed / ".git/objects" / blob[:2] / blob[2:]).exists()


def test_a_forged_index_does_not_show_the_policy(repo, mount):
    options = ("-c", write_levels(repo / "levels.json", {}), "--git", "safe")
    forge = "git update-index --add --cacheinfo 100644,$(git hash-object -w /dev/null),levels.json"
    sh(forge, mount(repo, *options))
    assert sorted(os.listdir(mount(repo, *options))) == [".git", "src"]


@pytest.mark.parametrize("target", [".env", "../outside"])
@pytest.mark.parametrize("content", ["A_B=1", "[github]\ntoken = hunter2"])
def test_an_include_tells_nothing_about_a_closed_file(repo, mount, target, content):
    (repo / target).write_text(content)
    view = mount(repo)
    script = f"git init -q y; git -C y config include.path {repo}/{target}"
    sh(f"{script}; cp -r y/.git g; mkdir x; mv g x/.git; cat x/.git/HEAD", view)
    sh("cat x/.git/HEAD", mount(repo))


def test_only_the_newest_git_folders_made_through_the_mount_are_held(root, mount):
    view = mount(root)
    sh(f"mkdir -p d{{1..{MAX_HELD + 100}}}/.git; git init -q last", view)
    assert len(os.listdir(f"/proc/{daemon_pid(view)}/fd")) < MAX_HELD + 60
    sh("git -C last config a.b c; rm -r last", view)


def test_the_hosts_repository_in_the_place_of_a_new_one_has_a_view(root, mount):
    view = mount(root)
    sh("git init -q a", view)
    sh("rm -rf a; git init -q a", root)
    eventually(lambda: not fails("echo x >a/.git/hooks/pre-commit", view))
    assert not (root / "a/.git/hooks/pre-commit").exists()


@pytest.mark.parametrize(
    "later",
    [
        "git remote add origin https://u:hunter2-x-end@example.invalid/x",
        f"{STAGE_SECRET}; GIT_EDITOR='sed -i 1iadd' git commit -qv; git gc -q",
    ],
)
def test_a_new_repository_does_not_show_the_owners_later_secrets(root, mount, later):
    view = mount(root)
    sh(f"git init -q; {commit('a')}", view)
    sh(later, root)
    assert "hunter2" not in run("cat", ".git/COMMIT_EDITMSG", ".git/config", cwd=view).stdout
    assert secrets_in(view) == set()
    assert sh(f"{commit('b')}; git show HEAD:a", view) == "content of a\n"


def test_a_new_repository_stays_ordinary_when_the_host_only_looks(root, mount):
    view = mount(root)
    sh(f"git init -q; {commit('a')}", view)
    sh("touch a; git status; git branch b", root)
    sh("git config a.b c; git status; rm -rf .git", view)
