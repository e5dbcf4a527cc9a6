"""Inspecting runs nothing of a repository's, and whatever goes wrong hides it."""

import os
import shutil

import pytest

from policyfs.git import catalog, storage
from policyfs.git import process as git_process
from tests.git.support import STAND_IN, commit, is_usable, secret, why_hidden
from tests.support import POLICYFS, sh

COMMANDS = "core.fsmonitor core.pager diff.external gpg.program core.alternateRefsCommand"
DAMAGE = {
    "config": "echo '[' >.git/config",
    "index": "seq 99 >.git/index",
    "pack": "git gc -q; chmod u+w .git/objects/pack/*; truncate -s 40 .git/objects/pack/*.idx",
    "FIFO as config": "rm .git/config; mkfifo .git/config",
    "FIFO as index": "rm .git/index; mkfifo .git/index",
    "FIFO as alternates": "mkfifo .git/objects/info/alternates",
    "huge config": "truncate -s 1G .git/config",
}


def logging_git(folder, log):
    folder.mkdir()
    (folder / "git").write_text(f'#!/bin/sh\necho "$*" >>{log}\nexec {shutil.which("git")} "$@"\n')
    (folder / "git").chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"


def test_no_program_that_the_repository_names_is_run(repo, tmp_path):
    script = f"""
    printf '#!/bin/sh\\ntouch {tmp_path}/ran\\n' >trap; chmod +x trap
    for key in {COMMANDS} remote.origin.uploadpack; do git config $key $PWD/trap; done
    git config remote.origin.url $PWD; git config remote.origin.promisor true
    rm -f .git/objects/$(git rev-parse HEAD:src | sed 's|..|&/|')
    """
    sh(script, repo)
    assert is_usable(repo)
    assert not (tmp_path / "ran").exists()
    sh("git status || true", repo)
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_repository_that_cannot_be_read_is_hidden(repo, damage):
    sh(DAMAGE[damage], repo)
    assert "cannot be inspected" in why_hidden(repo)


def test_a_tree_that_names_endless_paths_is_hidden(repo, monkeypatch):
    monkeypatch.setattr(catalog, "MAX_PATHS", 500)
    script = """
    tree=$(git rev-parse HEAD:src)
    for depth in {1..3}; do
        tree=$(for n in {0..9}; do printf '040000 tree %s\\t%s\\n' $tree $n; done | git mktree)
    done
    git commit-tree -m endless $tree
    """
    sh(script, repo)
    assert "too many" in why_hidden(repo)


def test_a_git_that_hangs_is_ended(repo, tmp_path, monkeypatch):
    sh(f"mkdir bin; printf '#!/bin/sh\\nexec {shutil.which('sleep')} 50' >bin/git", tmp_path)
    (tmp_path / "bin/git").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(git_process, "TIME_LIMIT_SECONDS", 0.2)
    assert "takes longer" in why_hidden(repo)


def test_a_git_inside_a_root_is_never_run(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", logging_git(repo / "bin", tmp_path / "log"))
    assert is_usable(repo)
    monkeypatch.setenv("PATH", str(repo / "bin"))
    assert "no git on PATH" in why_hidden(repo)
    assert not (tmp_path / "log").exists()


def test_only_what_is_new_is_read_again(repo, tmp_path, monkeypatch):
    read = []
    compare = catalog.Catalog._names_in
    monkeypatch.setattr(
        catalog.Catalog,
        "_names_in",
        lambda s, new, *rest: read.extend(new) or compare(s, new, *rest),
    )
    for change, commits in ((commit("a"), 2), ("true", 0), (commit("b"), 1), ("git gc -q", 0)):
        sh(change, repo)
        read.clear()
        assert is_usable(repo)
        assert len(read) == commits


def test_a_clean_pack_is_never_copied_and_a_copy_is_made_once(repo, own_state):
    sh("git gc -q", repo)
    assert is_usable(repo)
    assert not list(own_state.rglob("*.pack"))
    sh(f"{secret('x')}; git add .env; git commit -qm add; git gc -q", repo)
    assert is_usable(repo)
    (copy,) = own_state.rglob("*.pack")
    made = copy.stat().st_mtime_ns
    assert is_usable(repo)
    assert {each: each.stat().st_mtime_ns for each in own_state.rglob("*.pack")} == {copy: made}


def test_the_cache_is_bounded_but_what_is_in_use_stays(monkeypatch):
    monkeypatch.setattr(storage, "MAX_CACHE_BYTES", 250)
    in_use, done = storage.Storage(), storage.Storage()
    folders = [each.cache_for(str(at)) for at, each in enumerate([in_use, done, done, done])]
    for age, folder in enumerate(reversed(folders)):
        sh(f"truncate -s 100 file; touch -d '{age} hours ago' .", folder)
    done.close()
    storage.trim_cache()
    assert list(map(os.path.exists, folders)) == [True, False, True, True]


def test_a_damaged_cache_is_made_anew(repo, own_state, mount):
    sh(f"{secret('x')}; git add .env; git commit -qm add", repo)
    assert is_usable(repo)
    sh("find policyfs/git/ -maxdepth 2 -type f -exec truncate -s 900 {} +", own_state)
    assert STAND_IN in sh("git show HEAD:.env", mount(repo))


@pytest.mark.root
def test_a_full_state_folder_costs_only_time(repo, tmp_path, monkeypatch):
    sh(f"{secret('x')}; git add .env; git commit -qm add; git gc -q; mkdir ../full", repo)
    monkeypatch.setenv("XDG_STATE_HOME", f"{tmp_path}/full")
    script = f"""
    mount -t tmpfs -o size=64k full ../full; cat /dev/zero >../full/x || true
    {POLICYFS} mount . ../view --audit off; trap 'cd /; {POLICYFS} unmount {tmp_path}/view' EXIT
    cd ../view; {commit("a")}; git show HEAD:.env
    """
    assert STAND_IN in sh('unshare -m bash -ec "$S"', repo, env=os.environ | {"S": script})
    assert sh("git show HEAD:a", repo) == "content of a\n"


@pytest.mark.root
def test_another_users_repository_is_read(repo):
    sh("chown -R nobody .", repo)
    assert is_usable(repo)
