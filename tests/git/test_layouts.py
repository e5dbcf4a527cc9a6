"""Submodules, nested repositories, `.git` files and linked work trees."""

import pytest

from policyfs.policy.levels import PolicyError
from tests.git.support import Start, commit, secret, secrets_in
from tests.support import sh

SUBMODULE = f"git init -q ../lib; (cd ../lib; {commit('a')}); git submodule -q add ../lib deps/lib"
SEPARATE = (
    f"mkdir store; git init -q --separate-git-dir store/x.git far/tree; cd far/tree; {commit('a')}"
)


def test_a_submodules_git_file_is_guarded(repo):
    sh(SUBMODULE, repo)
    assert Start(repo).level("deps/lib/.git") == "read_only"


@pytest.mark.parametrize("then", ["true", "git submodule -q deinit -f deps/lib"])
def test_a_submodules_paths_are_judged_where_it_is_checked_out(repo, mount, then):
    sh(f"{SUBMODULE}; cd deps/lib; {secret('x', 'b')}; git add b; git commit -qm b", repo)
    sh(f"git add -A; {then}", repo)
    assert secrets_in(mount(repo) / ".git") == {"x"}
    assert secrets_in(mount(repo, "--git", "safe", levels={"deps/lib/b": "protected"})) == set()


def test_nested_repositories_have_a_view_each(repo, mount):
    sh(f"git init -q a/inner; cd a/inner; {secret('x')}; git add .env; {commit('a')}", repo)
    view = mount(repo)
    assert secrets_in(view) == set()
    assert sh("git show HEAD:a", view / "a/inner") == "content of a\n"


def test_a_git_folder_under_another_name_has_a_view_however_it_is_reached(root, mount):
    sh(f"{SEPARATE}; {secret('x')}; git add .env; git commit -qm add", root)
    assert secrets_in(root / "store") == {"x"}
    for first in ("store/x.git", "far/tree"):
        view = mount(root)
        assert not (view / first / "lost-found").exists()
        assert secrets_in(view / "store") == set()
        assert sh("git show HEAD:a", view / "store/x.git") == "content of a\n"


@pytest.mark.parametrize("first", ["far/tree/a", "store/x.git/HEAD"])
def test_hidden_mode_hides_a_git_folder_under_another_name(root, first):
    sh(SEPARATE, root)
    start = Start(root, git="hidden")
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
    for name in ("commondir", "gitdir"):
        assert start.level(f".git/worktrees/linked/{name}") == "read_only"
    assert start.level("linked/.git") == "read_only"


@pytest.mark.parametrize("inside", [".git", ".git/objects"])
def test_a_git_folder_cannot_be_a_root(repo, inside):
    with pytest.raises(PolicyError, match="is part of a git folder"):
        Start(repo / inside)
