"""The files that decide what the owner's git runs, and the settings that the view keeps."""

import pytest

from tests.git.support import Start, commit, fails
from tests.support import sh, snapshot


def test_the_private_config_keeps_every_harmless_setting(repo, mount):
    script = r"""
    git remote add a git@example.com:me/r.git
    git remote add b ssh://git@example.com:2222/r.git
    git config credential.helper '!f() { echo "password=$TOKEN"; }; f'
    git config user.signingKey 0123456789ABCDEF
    git config 'odd.a "b".c\d.name' $' tab\t# ;"\\ \n\xff '
    git config --add a.list 1; git config --add a.list 2; git config a.empty ''
    """
    sh(script, repo)
    listing = "git config --local -z -l | grep -azv ^include.path"
    assert sh(listing, mount(repo), text=False) == sh(listing, repo, text=False)


def test_an_included_credential_in_the_work_tree_is_hidden_too(repo):
    sh("git config -f local.cfg github.token hunter2; git config include.path ../local.cfg", repo)
    assert Start(repo).level("local.cfg") == "hidden"


REDIRECTIONS = {
    "hooks path": ("git config core.hooksPath tools/hooks", "tools/hooks/pre-commit"),
    "optional": ("git config core.hooksPath ':(optional).githooks'", ".githooks/pre-push"),
    "absolute hooks path": ("git config core.hooksPath $PWD/h", "h/pre-push"),
    "owner's hooks path": ("git config --global core.hooksPath .githooks", ".githooks/pre-push"),
    "hooks in the work tree's top": ("git config core.hooksPath .", "pre-commit"),
    "husky": ("git config core.hooksPath .husky/_", ".husky/pre-commit"),
    "linked hook": ("ln -s ../../src/check .git/hooks/pre-commit", "src/check"),
    "link on the way": ("ln -s src via; ln -s ../../via/check .git/hooks/pre-commit", "via"),
    "linked hooks folder": ("rm -rf .git/hooks; ln -s ../h .git/hooks", "h/pre-commit"),
    "include": ("git config include.path ../shared.cfg", "shared.cfg"),
    "include in an include": (
        "git config include.path ../a.cfg; git config -f a.cfg include.path src/b.cfg",
        "src/b.cfg",
    ),
    "fsmonitor": ("git config core.fsmonitor src/watch", "src/watch"),
    "filter": ("touch clean.py; git config filter.x.clean 'python3 -u clean.py %f'", "clean.py"),
}


@pytest.mark.parametrize("way", REDIRECTIONS)
def test_what_the_config_makes_git_run_is_read_only(repo, way):
    script, path = REDIRECTIONS[way]
    assert Start(repo).level(path) == "normal"
    sh(script, repo)
    start = Start(repo)
    assert [start.level(each) for each in (path, "src/app.py")] == ["read_only", "normal"]


def test_hooks_of_a_repository_above_the_root_are_read_only(repo):
    sh("git config core.hooksPath src/hooks", repo)
    assert Start(repo / "src").level("hooks/pre-commit") == "read_only"


def test_hooks_stay_read_only_when_the_repository_is_hidden(repo):
    sh("git config core.hooksPath h; seq 99 >.git/index", repo)
    start = Start(repo)
    assert (start.level(), start.level("h/pre-commit")) == ("hidden", "read_only")


def test_nothing_that_the_owners_git_runs_is_changed(repo, mount):
    sh(f"git config core.hooksPath tools/hooks; git init -q nested; {commit('a')}", repo)
    view = mount(repo)
    sh("git status", view)
    before = snapshot(repo)
    for private in (
        "echo x >.git/hooks/pre-commit",
        "git config core.fsmonitor x",
        "echo '#' >>.git/config",
        "echo / >.git/objects/info/alternates; rm .git/objects/info/alternates",
        ": >.git/config.lock; : >.git/config.worktree",
        "echo .. >.git/commondir",
        "mv .git/hooks .git/old",
        "echo x >nested/.git/hooks/pre-commit",
    ):
        sh(private, view)
    for refused in (
        "ln .git/config alias",
        "echo x >HEAD",
        "mv .git old",
        "ln -s src tools",
        "mv nested other",
    ):
        assert fails(refused, view), refused
    assert snapshot(repo) == before
    sh("mkdir -p mine/hooks; touch mine/hooks/pre-commit", view)
    assert fails("mv mine tools", view)
    assert fails("mkdir -p tools/hooks", view)
