"""Credentials in a git folder, and the files that decide what git runs."""

import pytest

from tests.git.support import Start, is_usable, why_hidden
from tests.support import sh

URL = "https://me:hunter2@example.com/r.git"
CREDENTIALS = {
    "password in a URL": f"git remote add origin {URL}",
    "token as the user": "git remote add o https://hunter2_0123456789abcdefghij@example.com/r",
    "token in a query": "git remote add o 'https://example.com/r?private_token=hunter2'",
    "insteadOf": f"git config url.{URL}.insteadOf short:",
    "header": "git config http.https://example.com/.extraHeader 'X-Key: hunter2'",
    "mail password": "git config sendemail.smtpPass hunter2",
    "inline helper": "git config credential.helper '!echo password=hunter2'",
    "comment": f"echo '# was {URL}' >>.git/config",
    "BOM and CRLF": r"printf '\xef\xbb\xbf[GitHub]\r\n Token = hunter2\r\n' >.git/config",
    "work tree config": "git config -f .git/config.worktree github.token hunter2",
    "include": "git config -f .git/more github.token hunter2; git config include.path more",
    "conditional include": "git config -f .git/more github.token hunter2;"
    "git config includeIf.onbranch:later.path more",
    "FETCH_HEAD": f"echo 'branch main of {URL}' >.git/FETCH_HEAD",
    "credential store": f"echo {URL} >.git/credentials",
    "reflog": f"GIT_REFLOG_ACTION='pull {URL}' git commit -q --allow-empty -m merge",
}


@pytest.mark.parametrize("way", CREDENTIALS)
def test_a_credential_hides_the_repository_and_is_not_repeated(repo, own_state, way):
    assert is_usable(repo)
    sh(CREDENTIALS[way], repo)
    line = why_hidden(repo)
    assert "holds a credential" in line
    assert "hunter2" not in line
    assert not [p for p in own_state.rglob("*") if p.is_file() and b"hunter2" in p.read_bytes()]


def test_user_names_and_helpers_are_no_credentials(repo, owners_config):
    script = f"""
    git remote add a git@example.com:me/r.git
    git remote add b ssh://git@example.com:2222/r.git
    git remote add c https://me@example.com:8443/r.git
    git config credential.helper '!f() {{ echo "password=$TOKEN"; }}; f'
    git config user.signingKey 0123456789ABCDEF
    git config -f {owners_config} github.token hunter2
    git commit -q --allow-empty -m 'Accept postgres://user:password@localhost'
    """
    sh(script, repo)
    assert is_usable(repo)


def test_an_included_credential_in_the_work_tree_is_hidden_too(repo):
    sh("git config -f local.cfg github.token hunter2; git config include.path ../local.cfg", repo)
    assert Start(repo).level("local.cfg") == "hidden"


REDIRECTIONS = {
    "hooks path": ("git config core.hooksPath tools/hooks", "tools/hooks/pre-commit"),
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
    sh(f"git config core.hooksPath h; git remote add origin {URL}", repo)
    start = Start(repo)
    assert (start.level(), start.level("h/pre-commit")) == ("hidden", "read_only")
