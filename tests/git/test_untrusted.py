"""Inspecting runs nothing of a repository's, and whatever goes wrong hides it."""

import os
import shutil

import pytest

from policyfs.git import objects as git_objects
from policyfs.git import process as git_process
from tests.git.support import commit, is_usable, why_hidden
from tests.support import sh

COMMANDS = "core.fsmonitor core.pager diff.external gpg.program core.alternateRefsCommand"
DAMAGE = {
    "config": "echo '[' >.git/config",
    "index": "truncate -s 40 .git/index",
    "empty index": "truncate -s 0 .git/index",
    "pack": "git gc -q; chmod u+w .git/objects/pack/*; truncate -s 40 .git/objects/pack/*.idx",
    "FIFO as config": "rm .git/config; mkfifo .git/config",
    "FIFO as index": "rm .git/index; mkfifo .git/index",
    "FIFO as object": f"mkdir -p .git/objects/00; mkfifo .git/objects/00/{'0' * 38}",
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
    monkeypatch.setattr(git_objects, "MAX_PATHS", 10_000)
    script = """
    tree=$(git rev-parse HEAD:src)
    for depth in {1..12}; do
        tree=$(for n in {0..9}; do printf '040000 tree %s\\t%s\\n' $tree $n; done | git mktree)
    done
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
    log = tmp_path / "log"
    monkeypatch.setenv("PATH", logging_git(tmp_path / "bin", log))
    assert is_usable(repo)
    assert "--batch-all-objects" in log.read_text()
    log.unlink()
    assert is_usable(repo)
    assert not log.exists()
    sh(commit("new"), repo)
    assert is_usable(repo)
    assert "cat-file" in log.read_text()
    assert "--batch-all-objects" not in log.read_text()


def test_a_damaged_cache_is_made_anew(repo, own_state):
    sh(f"{commit('.env')}; git rm -q .env; git commit -qm remove", repo)
    why_hidden(repo)
    sh("truncate -s 9 policyfs/git/*.*", own_state)
    assert "history names" in why_hidden(repo)


@pytest.mark.root
def test_another_users_repository_is_read(repo):
    sh("chown -R nobody .", repo)
    assert is_usable(repo)
