"""Submodules, nested repositories, `.git` files and linked work trees."""

import pytest

from policyfs.policy.levels import PolicyError
from tests.git.support import Start, commit, why_hidden
from tests.support import sh, write_levels

SUBMODULE = f"git init -q ../lib; (cd ../lib; {commit('a')}); git submodule -q add ../lib deps/lib"
SEPARATE = (
    f"mkdir store; git init -q --separate-git-dir store/x.git far/tree; cd far/tree; {commit('a')}"
)


def test_a_submodule_is_guarded(repo):
    sh(SUBMODULE, repo)
    start = Start(repo)
    assert start.level(".git/modules/deps/lib/HEAD") == "normal"
    for path in (".git/modules/deps/lib/config", ".git/modules/deps/lib/hooks", "deps/lib/.git"):
        assert start.level(path) == "read_only"


@pytest.mark.parametrize("fault", [commit(".env"), "git config github.token hunter2"])
def test_a_submodule_is_hidden_without_its_parent(repo, fault):
    sh(f"{SUBMODULE}; cd deps/lib; {fault}", repo)
    start = Start(repo)
    levels = [start.level(p) for p in (".git", ".git/modules/deps/lib", "deps/lib/.git")]
    assert levels == ["normal", "hidden", "hidden"]
    assert len(start.told) == 1


@pytest.mark.parametrize("then", ["true", "git submodule -q deinit -f deps/lib"])
def test_a_submodules_paths_are_judged_where_it_is_checked_out(repo, tmp_path, then):
    sh(f"{SUBMODULE}; {then}", repo)
    levels = str(write_levels(tmp_path / "levels.json", {"deps/lib/a": "hidden"}))
    assert Start(repo, level_file=levels, git="safe").level(".git/modules/deps/lib") == "hidden"


def test_nested_repositories_are_judged_each_alone(repo):
    sh(f"git init -q good; git init -q a/bad; cd a/bad; {commit('.env')}", repo)
    start = Start(repo)
    levels = [start.level(p) for p in (".git", "good/.git", "good/.git/config", "a/bad/.git")]
    assert levels == ["normal", "normal", "read_only", "hidden"]


@pytest.mark.parametrize("mode", ["safe", "hidden"])
@pytest.mark.parametrize("first", ["far/tree/a", "store/x.git/HEAD"])
def test_a_git_folder_under_another_name_is_hidden_however_it_is_reached(root, mode, first):
    sh(f"{SEPARATE}; {commit('.env')}", root)
    start = Start(root, git=mode)
    assert start.level(first) == ("normal" if first == "far/tree/a" else "hidden")
    assert (start.level("store/x.git"), start.level("far/tree/.git")) == ("hidden", "hidden")


def test_hidden_mode_hides_a_bare_folder_that_a_git_file_names(root):
    sh("git init -q --bare .bare; echo 'gitdir: .bare' >.git", root)
    assert Start(root, git="hidden").level(".bare") == "hidden"


def test_a_git_file_cannot_hide_an_ordinary_folder(root):
    sh("mkdir src; echo 'gitdir: src' >.git", root)
    assert Start(root, git="hidden").level("src") == "normal"


def test_the_target_of_a_dangling_git_file_cannot_be_supplied(root):
    sh("echo 'gitdir: gone' >.git", root)
    assert Start(root).level("gone/config") == "read_only"


def test_a_linked_work_tree_is_guarded(repo):
    sh("git worktree add -q linked", repo)
    start = Start(repo)
    for name in ("commondir", "gitdir", "config.worktree"):
        assert start.level(f".git/worktrees/linked/{name}") == "read_only"
    assert start.level("linked/.git") == "read_only"


def test_a_linked_work_tree_shares_its_repositorys_history(repo, tmp_path):
    sh(f"git worktree add -q ../linked; {commit('.env')}", repo)
    assert f"{tmp_path}/linked/.env" in why_hidden(tmp_path / "linked")


@pytest.mark.parametrize("inside", [".git", ".git/objects"])
def test_a_hidden_git_folder_cannot_be_a_root(repo, inside):
    sh(commit(".env"), repo)
    with pytest.raises(PolicyError, match="is itself hidden"):
        Start(repo / inside)
