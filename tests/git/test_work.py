"""Everyday git in a view, and what the owner finds afterwards."""

import json
import os
import re
import tempfile

import pytest

from tests.fs.calls import outcome, repeating
from tests.git.support import (
    STAND_IN,
    assert_sound,
    commit,
    fails,
    object_ids,
    secret,
    secrets_in,
)
from tests.plain_user import as_plain_user
from tests.support import eventually, policyfs, run, sh, write_levels

WORKFLOW = ".github/ci.yml"
SWITCHES = f"""
git config core.hooksPath .githooks; {commit(WORKFLOW)}; {commit(".githooks/pre-push")}
git switch -qc side; echo new | tee {WORKFLOW} .githooks/pre-push .github/more.yml
git add -A; git commit -qm differ; git switch -q main
"""


@pytest.fixture
def with_secret(repo):
    sh(f"{secret('now')}; git add .env; git commit -qm add", repo)
    return repo


def sandboxed(script, cwd, *options):
    done = policyfs("run", *options, "--", "bash", "-euc", script, cwd=cwd, input="")
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.mark.parametrize(
    "index",
    ["true", "git update-index --index-version 4", "git config core.splitIndex true; git reset -q"],
)
def test_everyday_git_works(with_secret, mount, index):
    sh(f"git config core.untrackedCache true; {index}; git status", with_secret)
    script = f"""
    {commit("a")}; git switch -qc side; {commit("b")}; git switch -q main; {commit("c")}
    git merge -q --no-edit side; git branch -qd side; git tag v1; git checkout -q HEAD~2
    git switch -q main; echo more >>a; git stash -qu; git stash pop -q; git commit -qam more
    git worktree add -q linked; (cd linked; {commit("d")}; ls -A); git worktree remove linked
    git reset -q --hard; git clean -qfdx; git gc -q; git status --short
    """
    before = object_ids(with_secret)
    assert sh(f"exec 2>&1; {script}", mount(with_secret)).split() == [".git", *"abcd", "src"]
    assert_sound(with_secret, before)
    names = sh("git status --short; git ls-tree --name-only linked; ls -A", with_secret)
    assert names.split() == [".env", *"abcd", "src", ".env", ".git", *"abc", "src"]


def test_a_switch_and_a_commit_revert_no_restricted_file(repo, tmp_path):
    sh(SWITCHES, repo)
    levels = write_levels(tmp_path / "levels.json", {".github": "read_only"})
    script = "git switch -q side; echo x >>src/app.py; git add -A; git commit -qam edit"
    (line,) = [
        line
        for line in sandboxed(script, repo, "-c", levels).stderr.splitlines()
        if "in line with the branch" in line
    ]
    assert sh("git diff --name-only HEAD^ HEAD", repo) == "src/app.py\n"
    assert sh(f"{line.partition('run: ')[2]}; git status --short; cat {WORKFLOW}", repo) == "new\n"

    script = "git switch -q main; git add -A; git status --short"
    done = sandboxed(script, repo, "-c", levels)
    assert done.stdout == ""
    (mend,) = [x.partition("run: ")[2] for x in done.stderr.splitlines() if "the branch" in x]
    assert sh(f"{mend} >/dev/null; git status --short", repo) == ""


def test_a_conflict_in_a_read_only_file_is_never_committed_as_merged(repo, mount):
    sh(f"{SWITCHES}\necho other >{WORKFLOW}; git commit -qam other", repo)
    view = mount(repo, "--git", "safe", levels={".github": "read_only"})
    assert fails("git merge side", view)
    assert not (repo / ".git/MERGE_HEAD").exists()
    assert fails("git merge side", repo)
    assert fails("git add -A; git commit -qam merged", view)
    assert f"UU {WORKFLOW}" in sh("git status -s", repo)


def test_an_old_secret_is_not_checked_out_as_its_stand_in(repo, mount):
    token = "echo //r.example/:_authToken=abc123 >.npmrc"
    sh(f"{secret('x')}; {token}; git add -A; git commit -qm add; git tag old", repo)
    sh("git rm -q .env; echo save-exact=true >.npmrc; git commit -qam clean", repo)
    view = mount(repo)
    assert sh("echo fund=false >>.npmrc; git commit -qam edit; git status -s", view) == ""
    assert "fund" in sh("git show HEAD:.npmrc", repo)
    sh("git switch -qc side old; echo //r.example/:_password=abc >>.npmrc; git commit -qam b", repo)
    sh("git switch -q main", repo)
    assert fails("git merge side", view)
    assert sh("git status -s; cat .npmrc", repo) == "save-exact=true\nfund=false\n"
    assert_sound(repo)

    script = "git switch -q side || true; git switch -q main; git commit -qam x --allow-empty"
    lines = sandboxed(script, repo).stderr.splitlines()
    assert not (repo / ".env").exists()
    (mend,) = [line.partition("run: ")[2] for line in lines if "the branch;" in line]
    assert sh(f"{mend}; git status -s; cat .npmrc", repo) == "save-exact=true\nfund=false\n"


def test_the_owner_is_never_advised_to_delete_a_secret(with_secret):
    sh(f"{secret('a', 'a/.env')}; {secret('newer')}; git add -A", with_secret)
    assert "run: git" not in sandboxed("git reset -q", with_secret).stderr
    untrack = "git rm -q --sparse --cached .env; git commit -qm untrack"
    sh("git restore .env", with_secret)
    assert "run: git" not in sandboxed(untrack, with_secret).stderr


def test_a_tracked_file_that_gets_a_secret_does_not_look_deleted(repo, mount):
    sh("echo PORT=1 >.env; ln -s .env link; git add -A; git commit -qm add", repo)
    view = mount(repo)
    assert sh("git status --short; cat .env", view) == "PORT=1\n"
    sh(secret("later"), repo)
    assert sh("git status --short; git commit -qam x --allow-empty", view) == ""
    assert sh("git show HEAD:.env HEAD:link", repo) == "PORT=1\n.env"


def test_an_untracked_file_that_cannot_be_read_is_not_added(repo, mount):
    sh(f"{secret('x')}; {commit('a')}; mkdir vault; touch vault/plan unseen", repo)
    levels = {"vault": "protected", "unseen": "hidden"}
    view = mount(repo, "--git", "safe", "--redact", levels=levels)
    script = "exec 2>&1; echo x >>a; git add -A; git commit -qm add; git status -s"
    assert sh(script, view) == ""
    assert not re.search("plan|unseen", (view / ".git/info/exclude").read_text())
    sh(secret("later", "later/.env"), repo)
    assert sh(script, view) == ""
    assert sh("git ls-tree -r --name-only HEAD", repo) == "a\nsrc/app.py\n"


def test_search_tools_find_tracked_files_that_are_read_only(repo, mount):
    sh(f"git branch without; {commit('vendor/a')}", repo)
    view = mount(repo, "--git", "safe", levels={"vendor": "read_only"})
    search = "git add -A; git status -s; rg --files --sort path"
    assert sh(search, view) == "src/app.py\nvendor/a\n"
    assert sh("git switch -q without; git add -A; git status -s", view) == ""
    assert sh(f"git switch -q main; {search}", view) == "src/app.py\nvendor/a\n"


def test_the_owners_own_sparse_checkout_and_marks_stay(with_secret, mount):
    sh(f"{commit('far/a')}; {commit('b')}; git update-index --skip-worktree b", with_secret)
    view, work = mount(with_secret), f"git switch -qC side; {commit('src/c')}; git status -s"
    assert sh(work, view) == ""
    assert sh("git ls-files -t | grep ^S", with_secret) == "S b\n"
    sh("git sparse-checkout set src", with_secret)
    assert sh(f"git switch -q main; {work}; ls", view) == "b\nsrc\n"
    assert sh("git ls-files -t | grep ^S", with_secret) == "S far/a\n"


def test_only_upstreams_flow_back_from_the_config(with_secret, tmp_path, mount):
    sh(
        "git init -q --bare ../up; git remote add origin ../up; git push -q origin main",
        with_secret,
    )
    before, view = sh("git config --local -l", with_secret), mount(with_secret)
    script = f"""
    git config core.fsmonitor 'touch ran'; git config user.name Agent; git switch -qc a
    {commit("a")}; git push -qu origin a; git branch -m b; git remote add evil 'ext::touch ran'
    git config branch.main.remote evil; git config branch.main.merge refs/heads/main
    git config branch.b.mergeOptions -sours
    """
    sh(script, view)
    upstream = "branch.b.remote=origin\nbranch.b.merge=refs/heads/a\n"
    assert sh("git config --local -l", with_secret) == before + upstream
    sh("git config core.abbrev 9", with_secret)
    assert sh("git config core.abbrev; git config user.name", view) == "9\nAgent\n"
    sh("git switch -q main; git branch -qD b", view)
    assert "branch." not in sh("git config --local -l", with_secret)


def test_a_setting_of_the_hosts_shows_while_another_request_updates_the_view(repo, mount):
    view = mount(repo)
    with repeating(lambda: outcome((view / ".git/config").stat)):
        for number in range(8, 28):
            sh(f"git config core.abbrev {number}", repo)
            assert f"abbrev = {number}\n" in (view / ".git/config").read_text()


def test_hooks_run_inside_and_never_reach_the_host(repo, mount):
    hook = "printf '#!/bin/sh\\necho %s >&2\\n' {0} >{1}; chmod +x {1}".format
    sh(hook("owner", ".git/hooks/post-commit"), repo)
    script = f"{hook('agent', '.git/hooks/pre-commit')}; {commit('a')} 2>&1"
    assert sh(script, mount(repo)) == "agent\nowner\n"
    assert sh(f"{commit('b')} 2>&1", repo) == "owner\n"

    sh(f"git config core.hooksPath .husky/_; {commit('.husky/pre-commit')}; mkdir .husky/_", repo)
    sh(hook("owner", ".husky/_/post-commit"), repo)
    view = mount(repo)
    assert (
        sh(f"{hook('agent', '.husky/_/pre-commit')}; {commit('c')} 2>&1", view) == "agent\nowner\n"
    )
    for attempt in ("echo >.husky/pre-commit", "echo >.husky/pre-push", "mv .husky x"):
        assert fails(attempt, view), attempt
    assert sh(f"{commit('d')} 2>&1", repo) == "owner\n"


def test_fetched_objects_reach_the_real_store(with_secret, tmp_path, mount):
    many = "for n in {1..120}; do echo $n >f$n; done; git add -A; git commit -qm many"
    sh(f"git clone -q root up; cd up; {commit('few')}; git switch -qc many; {many}", tmp_path)
    script = f"git pull -q {tmp_path}/up main; git pull -q {tmp_path}/up many; git gc -q; cat f7"
    assert sh(script, mount(with_secret)) == "7\n"
    assert sh("git show HEAD:few HEAD:f120", with_secret) == "content of few\n120\n"
    assert_sound(with_secret)


def test_a_tagged_blob_is_served_unless_it_was_tagged_through_the_mount(repo, mount):
    sh("git tag -a -m m key $(echo public | git hash-object -w --stdin)", repo)
    blob = sh(f"{secret('x')}; git hash-object -w .env", repo).strip()
    tag = f"object {blob}\\ntype blob\\ntag x\\ntagger a <a> 1 +0000\\n\\n"
    script = f"git log --all >/dev/null; printf '{tag}' | git hash-object -w -t tag --stdin"
    assert sh(f"{script} >/dev/null; git cat-file blob key", mount(repo)) == "public\n"
    assert secrets_in(mount(repo)) == set()


@pytest.mark.parametrize("ending", ["true", "rm -rf .git"])
def test_undo_brings_back_the_refs_and_the_index(with_secret, ending):
    state = "git for-each-ref; git ls-files -ts; git status -sb; git worktree list"
    sh("echo staged >>src/app.py; git add -A", with_secret)
    before = sh(state, with_secret)
    script = f"git switch -qc side; {commit('a')}; echo b >b; git stash -qu; git worktree add -q w"
    sandboxed(f"{script}; git gc -q; {ending}", with_secret)
    done = policyfs("undo", "--yes", cwd=with_secret)
    assert done.returncode == 0, done.stdout + done.stderr
    assert sh(state, with_secret) == before
    assert_sound(with_secret)


def test_a_rebase_can_be_finished_on_the_other_side(with_secret, mount):
    conflict = f"git switch -qc side; {commit('a')}; git switch -q main; echo b >a; git add a"
    sh(f"{conflict}; git commit -qm b; git rebase side || test -d .git/rebase-merge", with_secret)
    finish = "echo both >a; git add a; GIT_EDITOR=true git rebase --continue"
    view = mount(with_secret)
    sh(f"test ! -e .git/rebase-merge/patch; {finish}", view)
    assert not (with_secret / ".git/rebase-merge").exists()
    sh("git switch -q side; echo c >a; git commit -qam c; git rebase main || true", view)
    sh(finish, with_secret)
    assert sh("git status --short --branch", view) == "## side\n"


def test_a_work_tree_of_an_earlier_run_can_be_removed_and_the_owners_cannot(with_secret):
    sh("git worktree add -q owners; git worktree add -q ../outside", with_secret)
    script = "git worktree add -q mine; git worktree add -q /tmp/w; ls -A /tmp/w"
    assert sandboxed(f"{script}; git worktree remove /tmp/w", with_secret).stdout == ".git\nsrc\n"
    sh(f"cd mine; git checkout .env; {commit('a')}", with_secret)
    script = "git worktree prune; ! echo x >owners/.git; git worktree remove -f mine || ls -A mine"
    assert sandboxed(script, with_secret).stdout == ""
    assert sorted(os.listdir(with_secret / ".git/worktrees")) == ["outside", "owners"]
    assert (with_secret / "owners/.git").read_text().startswith("gitdir")


@pytest.mark.parametrize(
    "make",
    [
        "git worktree add -q ../tree",
        "git init -q ../top; cd ../top; git submodule -q add ../root tree",
    ],
    ids=["linked", "submodule"],
)
def test_a_root_whose_git_folder_lies_outside_has_git(with_secret, tmp_path, mount, make):
    sh(make, with_secret)
    (tree,) = [*tmp_path.glob("tree"), *tmp_path.glob("top/tree")]
    sh("echo staged >main-only; git add main-only", with_secret)
    script = f"git status -s; {commit('a')}; git gc -q; ls -A; git show HEAD:.env"
    listed, _, shown = sandboxed(script, tree).stdout.partition("src\n")
    assert (listed.split(), STAND_IN in shown) == ([".git", "a"], True)
    view = mount(tree)
    assert secrets_in(view) == secrets_in(view / ".git-outside") == set()
    assert sh("git status --short; git show HEAD:a", tree) == "content of a\n"
    assert sh("git status --short", with_secret) == "A  main-only\n"
    assert_sound(tree)


def test_a_repository_made_through_the_mount_is_ordinary(with_secret, tmp_path, mount):
    sh(f"git init -q up; cd up; {commit('a.pem')}; git rm -q a.pem; git commit -qm rm", tmp_path)
    script = f"""
    git init -q new; (cd new; git config a.b c; echo >.git/hooks/pre-push; {commit("a")}; git gc -q)
    git clone -q . copy; git clone -q new twin; git clone -q file://{tmp_path}/up cloned
    mv new moved; git -C moved config a.b d; cp -r moved kept; git -C cloned show HEAD^:a.pem
    rm -rf moved copy cloned twin; git submodule -q add {tmp_path}/up lib; git commit -qm lib
    """
    assert sh(script, mount(with_secret)) == "content of a.pem\n"
    assert sorted(os.listdir(with_secret)) == [".env", ".git", ".gitmodules", "kept", "lib", "src"]
    script = "git -C kept config a.b; git -C lib status --short; git status --short"
    assert sh(script, with_secret) == "d\n?? kept/\n"


def test_a_repository_that_the_host_moves_keeps_its_view(root, mount):
    sh(f"git init -q old; cd old; {secret('x')}; git add .env; {commit('a')}", root)
    view = mount(root)
    sh("git -C old status; ls -lR old/.git", view)
    (root / "old").rename(root / "new")
    eventually((view / "new").exists)
    sh("cd new; echo x >.git/hooks/pre-commit; git config a.b c; git log -p", view)
    assert secrets_in(view / "new") == set()
    assert fails("test -e .git/hooks/pre-commit || git config a.b", root / "new")


def test_a_tracked_policy_file_does_not_look_deleted(repo, mount):
    levels = write_levels(repo / "levels.json", {"private": "hidden"})
    sh("git add -A; git commit -qm policy", repo)
    view = mount(repo, "-c", levels, "--git", "safe")
    assert sh("git status --short", view) == ""
    assert STAND_IN in sh("git show HEAD:levels.json", view)


def test_the_default_is_hidden_with_a_policy_and_visible_is_ordinary(with_secret, mount):
    assert not (mount(with_secret, levels={}) / ".git").exists()
    sh("git config a.b c", view := mount(with_secret, "--git", "visible"))
    assert (secrets_in(view), sh("git config a.b", with_secret)) == ({"now"}, "c\n")


def test_the_mcp_server_has_the_view(with_secret):
    sh("git remote add origin https://me:hunter2@example.com/r", with_secret)
    arguments = {"path": f"{with_secret}/.git/config"}
    call = {"name": "read_text_file", "arguments": arguments}
    start = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "t", "version": "1"},
    }
    requests = [("initialize", start), ("tools/call", call)]
    lines = (
        json.dumps({"jsonrpc": "2.0", "id": at, "method": method, "params": params}) + "\n"
        for at, (method, params) in enumerate(requests)
    )
    answer = policyfs("mcp", with_secret, input="".join(lines)).stdout
    assert "url = https://example.com/r" in answer
    assert "hunter2" not in answer


@pytest.mark.root
def test_another_user_commits_on_a_shared_mount(with_secret, mount):
    sh("git config user.name a; git config user.email a@b.c; chown -R nobody: .", with_secret)
    script = f"{commit('a')}; git config a.b c; git gc -q; git show HEAD:.env"
    as_nobody = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
    with tempfile.TemporaryDirectory() as reachable:
        view = mount(with_secret, "--allow-other", at=reachable)
        done = run(*as_nobody, "env", "HOME=/", "bash", "-ec", script, cwd=view)
        policyfs("unmount", "--lazy", view)
    assert STAND_IN in done.stdout, done.stderr
    assert sh("find .git ! -user nobody", with_secret) == ""


def test_a_plain_user_has_the_view(tmp_path, root):
    script = f"""
    export GIT_CONFIG_GLOBAL=$PWD/home/.gitconfig
    set -e; cd root; git init -q; {secret("x")}; git add .env; {commit("a")}; git gc -q
    mkdir ../view; policyfs mount . ../view; trap 'cd /; policyfs unmount {tmp_path}/view' EXIT
    cd ../view; {commit("b")}; git gc -q; git show HEAD:.env; git -C ../root show HEAD:b
    """
    done = as_plain_user(script, tmp_path)
    assert STAND_IN in done.stdout, done.stderr
    assert done.stdout.endswith("content of b\n")
