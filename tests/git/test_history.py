"""Which histories and indexes hide a repository."""

import pytest

from policyfs.git.repositories import denied_history
from tests.git.support import Start, commit, is_usable, why_hidden
from tests.support import sh, write_levels, write_rego

SECRET = commit("deep/er/.env")
REMOVED = f"{SECRET}; git rm -q deep/er/.env; git commit -qm remove"
STAGED = "mkdir -p deep/er; echo s >deep/er/.env; git add deep"
FORGET = "git reflog expire --expire=now --all"
WAYS = {
    "staged": STAGED,
    "index v4": f"{STAGED}; git update-index --index-version 4",
    "split index": f"{STAGED}; git update-index --split-index",
    "extended flags": f"{STAGED}; git update-index --skip-worktree deep/er/.env",
    "removed": REMOVED,
    "packed": f"{REMOVED}; git gc -q",
    "other branch": f"git switch -qc side; {SECRET}; git switch -q main",
    "reflog": f"{SECRET}; git reset -q --hard HEAD^",
    "unreachable": f"{SECRET}; git reset -q --hard HEAD^; {FORGET}",
    "untracked in a stash": "mkdir -p deep/er; echo s >deep/er/.env; git stash -qu",
    "only in a merge": f"git switch -qc side; {commit('b')}; git switch -q main; {commit('c')};"
    f"git merge -q --no-commit side; {SECRET}; git rm -q deep/er/.env; git commit -qm remove",
    "tree with no commit": f"{STAGED}; git tag snapshot $(git write-tree); git reset -q",
    "replaced": f"{REMOVED}; git replace --graft HEAD HEAD~2",
    "behind a shallow end": f"{REMOVED}; git rev-parse HEAD >.git/shallow",
    "copy of an open file": "mkdir -p deep/er; cp src/app.py deep/er/.env; git add deep;"
    "git commit -qm copy; git rm -q deep/er/.env; git commit -qm remove",
    "linked index": "git worktree add -q ../linked; cd ../linked;" + STAGED,
    "alternates": f"git init -q ../lender; (cd ../lender; {SECRET});"
    "echo ../../../lender/.git/objects >.git/objects/info/alternates",
}


@pytest.mark.parametrize("way", WAYS)
def test_a_secret_hides_a_repository_that_was_clean_when_last_seen(repo, way):
    assert is_usable(repo)
    sh(WAYS[way], repo)
    assert f"names {repo}/deep/er/.env" in why_hidden(repo)


def test_sha256_repositories_are_read(root):
    sh(f"git init -q --object-format=sha256; {commit('a')}", root)
    assert is_usable(root)
    sh(REMOVED, root)
    assert "history names" in why_hidden(root)


def test_purging_the_secret_brings_the_repository_back(repo):
    sh(SECRET, repo)
    why_hidden(repo)
    sh(f"git reset -q --hard HEAD^; {FORGET}; git gc -q --prune=now", repo)
    assert is_usable(repo)


def test_what_the_policy_allows_hides_nothing(repo):
    sh(f"{commit('.env.example')}; {commit('node_modules/x/ca.pem')}; echo s >.env", repo)
    assert is_usable(repo)
    sh(commit("fixtures/test.pem"), repo)
    why_hidden(repo)
    assert is_usable(repo, not_secret=["fixtures/*.pem"])
    assert is_usable(repo, allow_secrets=True)


@pytest.mark.parametrize("kind", ["--depth=1", "--filter=blob:none", "--filter=tree:0"])
def test_incomplete_clones_are_usable_until_the_secret_arrives(repo, tmp_path, kind):
    sh(f"git config uploadpack.allowFilter true; {REMOVED}", repo)
    sh(f"env -u GIT_NO_LAZY_FETCH git clone -q {kind} file://{repo} clone", tmp_path)
    clone = tmp_path / "clone"
    assert is_usable(clone) == (kind != "--filter=blob:none")
    sh(f"git -C {repo} pack-objects -q --all --stdout </dev/null | git unpack-objects -q", clone)
    why_hidden(clone)


@pytest.mark.parametrize(
    ("level", "usable"), [("read_only", True), ("protected", False), ("hidden", False)]
)
def test_levels_that_deny_reading_count(repo, tmp_path, level, usable):
    levels = str(write_levels(tmp_path / "levels.json", {"src/*.py": level}))
    assert is_usable(repo, level_file=levels, git="safe") == usable


def test_the_rego_chain_counts(repo, tmp_path):
    rego = [str(write_rego(tmp_path / "p.rego", 'allow if not endswith(input.path, ".csv")'))]
    assert is_usable(repo, rego=rego, git="safe")
    sh(f"{commit('pay.csv')}; git rm -q pay.csv; git commit -qm remove", repo)
    assert f"history names {repo}/pay.csv" in why_hidden(repo, rego=rego, git="safe")


def test_only_a_tracked_policy_file_is_shown(repo):
    options = {"level_file": str(write_levels(repo / "levels.json", {})), "git": "safe"}
    assert Start(repo, **options).level("levels.json") == "hidden"
    sh("git add levels.json; git commit -qm policy", repo)
    start = Start(repo, **options)
    assert (start.level(), start.level("levels.json")) == ("normal", "read_only")


def test_a_tracked_policy_file_that_hides_itself_stays_hidden(repo):
    levels = str(write_levels(repo / "levels.json", {"levels.json": "hidden"}))
    sh("git add levels.json", repo)
    start = Start(repo, level_file=levels, git="safe")
    assert (start.level(), start.level("levels.json")) == ("hidden", "hidden")


def test_a_tracked_policy_folder_shows_only_its_tracked_files(repo):
    (repo / "rules").mkdir()
    write_rego(repo / "rules/team.rego", "allow := true")
    (repo / "rules/mine.rego").write_text("package mine\n")
    sh("git add rules/team.rego", repo)
    start = Start(repo, rego=[str(repo / "rules")], git="safe")
    levels = [start.level(path) for path in (".git", "rules/team.rego", "rules/mine.rego")]
    assert levels == ["normal", "read_only", "hidden"]


@pytest.mark.parametrize("mode", ["hidden", "safe", "visible"])
def test_denied_history_lists_every_path_in_any_mode(repo, mode):
    sh(f"{REMOVED}; {commit('a.key')}", repo)
    gate = Start(repo, git=mode).gate
    denied = denied_history(gate.policy, gate.classifier, str(repo))
    assert denied == [f"{repo}/a.key", f"{repo}/deep/er/.env"]
