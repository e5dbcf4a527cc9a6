"""Which paths of a history are denied, and which hide the repository."""

import pytest

from tests.git.support import STAND_IN, Start, commit, is_usable, secret, secrets_in, why_hidden
from tests.support import sh, write_levels

SECRET = commit("deep/er/.env")
REMOVED = f"{SECRET}; git rm -q deep/er/.env; git commit -qm remove"
STAGED = "mkdir -p deep/er; echo TOKEN=s3cret >deep/er/.env; git add deep"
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
    "untracked in a stash": "mkdir -p deep/er; echo TOKEN=s3cret >deep/er/.env; git stash -qu",
    "only in a merge": f"git switch -qc side; {commit('b')}; git switch -q main; {commit('c')};"
    f"git merge -q --no-commit side; {SECRET}; git rm -q deep/er/.env; git commit -qm remove",
    "replaced": f"{REMOVED}; git replace --graft HEAD HEAD~2",
    "behind a shallow end": f"{REMOVED}; git rev-parse HEAD >.git/shallow",
}


def denied(repo, **options):
    names = Start(repo, **options).gate.classifier.repositories.denied_history(str(repo))
    return [name.removeprefix(f"{repo}/") for name in names]


@pytest.mark.parametrize("way", WAYS)
def test_a_secret_is_found_in_a_repository_that_was_clean_when_last_seen(repo, way):
    assert denied(repo) == []
    sh(WAYS[way], repo)
    assert denied(repo) == ["deep/er/.env"]


@pytest.mark.parametrize("mode", ["hidden", "safe", "visible"])
def test_the_denied_paths_are_listed_in_any_mode(repo, mode):
    sh(f"{REMOVED}; {commit('a.key')}", repo)
    assert denied(repo, git=mode) == ["a.key", "deep/er/.env"]


def test_what_the_policy_allows_is_not_denied(repo):
    sh(
        f"{commit('.env.example')}; {commit('node_modules/x/ca.pem')}; {commit('tests/a.key')}",
        repo,
    )
    sh(f"echo save-exact=true >.npmrc; git add .npmrc; {commit('a.pem')}; {secret('x')}", repo)
    assert denied(repo) == ["a.pem"]
    assert denied(repo, not_secret=["*.pem"]) == denied(repo, allow_secrets=True) == []


def test_a_name_that_the_owner_hides_hides_the_repository_until_it_is_purged(repo, tmp_path):
    options = {
        "level_file": str(write_levels(tmp_path / "l.json", {"plan": "hidden"})),
        "git": "safe",
    }
    sh(commit("plan"), repo)
    line = why_hidden(repo, **options)
    assert f"{repo}/plan" in line
    assert "`protected`" in line
    sh(f"git reset -q --hard HEAD^; {FORGET}; git gc -q --prune=now", repo)
    assert is_usable(repo, **options)


def test_a_hidden_name_in_a_tree_outside_all_commits_hides_the_repository(repo, tmp_path):
    levels = write_levels(tmp_path / "l.json", {"src/plan": "hidden"})
    options = {"level_file": str(levels), "git": "safe"}
    checkpoint = "git add -A; git write-tree; git reset -q"
    sh(f"mkdir -p lib/src; echo a >lib/src/other; {checkpoint}", repo)
    assert is_usable(repo, **options)
    sh(f"echo b >src/plan; {checkpoint}", repo)
    assert f"{repo}/src/plan" in why_hidden(repo, **options)


def test_a_hidden_name_that_the_host_commits_hides_the_repository_at_once(repo, mount):
    view = mount(repo, "--git", "safe", levels={"plan": "hidden"})
    sh("git status", view)
    sh(commit("plan"), repo)
    assert "plan" not in sh("git log --stat 2>&1 || cat .git/index 2>&1 || true", view)
    assert not (view / ".git").exists()


@pytest.mark.parametrize("kind", ["--depth=1", "--filter=blob:none", "--filter=tree:0"])
def test_incomplete_clones_have_a_view(repo, tmp_path, mount, kind):
    sh(f"{secret('x')}; git add .env; git commit -qm a; git rm -q .env; {commit('a')}", repo)
    sh("git config uploadpack.allowFilter true", repo)
    sh(f"env -u GIT_NO_LAZY_FETCH git clone -q {kind} file://{repo} clone", tmp_path)
    clone, view = tmp_path / "clone", mount(tmp_path / "clone")
    assert sh(f"{commit('b')}; git show HEAD:a; git status -s", view) == "content of a\n"
    sh(f"git -C {repo} pack-objects -q --all --stdout </dev/null | git unpack-objects -q", clone)
    assert secrets_in(clone / ".git") == {"x"}
    assert secrets_in(view / ".git") == set()


def test_the_rego_chain_counts_and_is_asked_again_when_it_changes(repo, mount):
    sh(f"{commit('pay.csv')}; {commit('fixed')}", repo)
    view = mount(repo, "--git", "safe", rego="allow := true")
    assert sh("git show HEAD:pay.csv", view) == "content of pay.csv\n"
    denial = """
    deny if endswith(input.path, ".csv")
    deny if { endswith(input.path, "/fixed"); not input.operation in {"stat", "readFile"} }
    allow if not deny
    """
    view = mount(repo, "--git", "safe", rego=denial)
    assert STAND_IN in sh("git show HEAD:pay.csv", view)
    assert sh("git ls-files -t; git status -s", view) == "S fixed\nS pay.csv\nH src/app.py\n"
