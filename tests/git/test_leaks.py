"""No byte of a secret comes out of a git folder, however it got in."""

import os
import signal

import pytest

from tests.fs.daemons import has_ended
from tests.git.support import (
    CANARY,
    STAND_IN,
    assert_sound,
    commit,
    fails,
    object_ids,
    secret,
    secrets_in,
)
from tests.support import daemon_pid, eventually, run, sh

URL = f"https://me:{CANARY}-%s-end@example.com/r.git"
DROP = "git rm -q .env; git commit -qm remove"
UNDO = "git reset -q --hard HEAD^"
WAYS = {
    "once": f"git add .env; git commit -qm add; {DROP}",
    "branch": "git switch -qc side; git add .env; git commit -qm add; git switch -q main",
    "reflog": f"git add .env; git commit -qm add; {UNDO}",
    "reset": "git add .env; git reset -q",
    "hashed": "git hash-object -w .env",
    "stash": "git stash -qu",
    "merge": f"git switch -qc b; {commit('b')}; git switch -q main; {commit('c')};"
    f"git merge -q --no-commit b; git add .env; git commit -qm merge; {DROP}",
    "tree": "git add .env; git tag snapshot $(git write-tree); git reset -q",
    "renamed": "mv .env plain; git add plain; git commit -qm a; git mv plain .env;"
    f"git commit -qm b; {DROP}",
    "linked": "git worktree add -q ../linked; mv .env ../linked; git -C ../linked add .env",
    "verbose": f"git add .env; GIT_EDITOR='sed -i 1iadd' git commit -qv; {DROP};"
    "cp .git/COMMIT_EDITMSG .git/x; cat .git/x >/dev/null",
}
KEPT_BESIDE = {
    "rr-cache": ".git/rr-cache/0123/preimage",
    "lost-found": ".git/lost-found/other/0123",
    "git-crypt": ".git/git-crypt/keys/default",
    "rebase": ".git/rebase-apply/0001",
    "editor": ".git/COMMIT_EDITMSG",
    "half-written": ".git/objects/pack/tmp_pack_x",
    "unknown": ".git/credentials",
}
CREDENTIALS = {
    "url": f"git remote add origin {URL}",
    "user": f"git remote add a https://{CANARY}-%s-end@example.com/r",
    "query": f"git remote add b 'https://example.com/r?private_token={CANARY}-%s-end'",
    "instead": f"git config url.{URL}.insteadOf short:",
    "header": f"git config http.https://example.com/.extraHeader 'X-Key: {CANARY}-%s-end'",
    "mail": f"git config sendemail.smtpPass {CANARY}-%s-end",
    "proxy": f"git config http.proxy me:{CANARY}-%s-end@example.com:80",
    "helper": f"git config credential.helper '!echo password={CANARY}-%s-end'",
    "comment": f"echo '# was {CANARY}-%s-end' >>.git/config",
    "per-tree": f"git config -f .git/config.worktree github.token {CANARY}-%s-end",
    "included": f"git config -f local.cfg github.token {CANARY}-%s-end;"
    "git config includeIf.onbranch:later.path ../local.cfg",
    "fetched": f"echo 'branch main of {URL}' >.git/FETCH_HEAD",
    "pulled": f"GIT_REFLOG_ACTION='pull {URL}' git commit -q --allow-empty -m merge",
    "hook": f"echo 'curl {URL}' >.git/hooks/post-update",
}
# Long and alike, so that git stores each of the three as a delta of another.
DELTAS = (
    f"seq -f 'A%g=b' 400 >big.txt; (cat big.txt; echo T={CANARY}-delta-end) >big.pem;"
    "(cat big.txt; seq 50) >bigger.txt; git add big*; git commit -qm big"
)
WORK = f"""
git log -p --all; git log -S TOKEN; git grep TOKEN $(git rev-list --all) || true; git archive HEAD
echo more >>src/app.py; git add -A; git commit -qm edit; echo again >>src/app.py; git stash -q
git stash pop -q; git commit -qam again; git rebase -q --force-rebase HEAD~2
git gc -q --prune=now; git repack -qad --pack-kept-objects; {commit("after")}; git status --short
""".replace("git archive HEAD", "git archive HEAD | wc -c")


def plant_everything(repo):
    for label, script in WAYS.items():
        sh(f"{secret(label)}; {script}; rm -f .env", repo)
    sh(f"{DELTAS}; {secret('now')}; git add .env; git commit -qm now", repo)
    sh(f"{secret('staged', 'a/.env')}; git add a; git commit -q --allow-empty -om none", repo)
    for label, script in CREDENTIALS.items():
        sh(script % label, repo)
    return {*WAYS, *CREDENTIALS, *KEPT_BESIDE, "delta", "now", "staged"}


@pytest.mark.parametrize(
    ("init", "pack"),
    [("", "true"), ("", "git repack -qadk"), ("--object-format=sha256", "git repack -qadk")],
    ids=["loose", "packed", "sha256"],
)
def test_no_secret_is_served_and_the_host_loses_nothing(root, mount, init, pack):
    sh(f"git init -q {init}; {commit('src/app.py')}", root)
    planted = plant_everything(root)
    sh(pack, root)
    for label, path in KEPT_BESIDE.items():
        sh(secret(label, path), root)
    assert secrets_in(root) >= planted - {"delta"}
    before, view = object_ids(root), mount(root)

    assert secrets_in(view) == set()
    assert sh("git show HEAD:bigger.txt", view) == (root / "bigger.txt").read_text()
    assert STAND_IN in sh("git show HEAD:.env", view)
    assert sh("git remote get-url origin", view) == "https://example.com/r.git\n"
    sh("rm -r .git/rebase-apply; git reset -q", root)
    assert CANARY not in sh(WORK, view)
    assert secrets_in(view) == set()

    assert_sound(root, before)
    assert sh("git diff --name-only HEAD~3 HEAD", root).split() == ["after", "src/app.py"]
    assert f"{CANARY}-now" in (root / ".env").read_text()


def test_what_the_host_adds_during_the_mount_is_withheld_too(repo, mount):
    view = mount(repo)
    sh(f"{commit('mine')}; git log -p", view)
    with open(view / ".git/logs/HEAD", "rb", buffering=0) as held:
        sh(f"{secret('staged')}; git add .env; git reset -q", repo)
        sh(f"{secret('now')}; git add .env; {commit('harmless')}", repo)
        for label in ("url", "pulled"):
            sh(CREDENTIALS[label] % label, repo)
        log = held.read()
    assert b"pull https://example.com/r.git" in log
    assert CANARY.encode() not in log
    assert sh("git status --short; git show HEAD:harmless", view) == "content of harmless\n"
    assert secrets_in(view) == set()
    sh("git gc -q", repo)
    assert secrets_in(view) == set()
    assert sh("git show HEAD:harmless HEAD:mine", view).count("content of") == 2


def test_a_log_cannot_be_cut_or_moved_to_show_a_credential(repo, mount):
    sh(CREDENTIALS["pulled"] % "pulled", repo)
    view = mount(repo)
    at = (repo / ".git/logs/HEAD").read_bytes().index(b"@example.com/r")
    for attempt in (
        f"truncate -s {at} .git/logs/HEAD",
        f"printf ' ' | dd of=.git/logs/HEAD bs=1 seek={at} conv=notrunc",
        f"fallocate -p -o {at} -l 1 .git/logs/HEAD",
        "ln .git/logs/HEAD linked",
        "cp .git/logs/HEAD copied",
        "mv .git/logs/HEAD .git/refs/x",
        "mv .git/logs moved",
    ):
        run("bash", "-c", attempt, cwd=view)
        assert secrets_in(view) == set(), attempt


@pytest.mark.parametrize("host", ["git commit -qm add", "true", "git reset -q"])
@pytest.mark.parametrize("naming", ["index", "commit"])
def test_a_second_name_frees_a_blob_neither_now_nor_later(repo, mount, own_state, host, naming):
    blob = sh(f"{secret('x')}; git add .env; git rev-parse :.env; {host}", repo).strip()
    view = mount(repo)
    tree = f"printf '100644 blob {blob}\\tplain\\n' | git mktree --missing"
    script = {
        "index": f"git update-index --add --cacheinfo 100644,{blob},plain",
        "commit": f"git branch named $(git commit-tree -m m $({tree}))",
    }
    sh(script[naming], view)
    assert fails("git checkout-index plain || git checkout named -- plain; test -s plain", view)
    assert secrets_in(view) == set()
    sh(
        "git update-index --force-remove .env; git update-ref HEAD $(git rev-list HEAD | tail -1)",
        repo,
    )
    sh("git reflog expire --expire=now --all; git gc -q --prune=now", repo)
    daemon = daemon_pid(view)
    os.kill(daemon, signal.SIGTERM)  # it may be refilling the cache
    eventually(lambda: has_ended(daemon))
    sh("rm -r policyfs/git/cache-*", own_state)
    assert secrets_in(mount(repo)) == set()
    assert f"{CANARY}-x" in sh(f"git cat-file blob {blob}", repo)


def test_a_stored_record_of_withheld_blobs_still_counts(repo, mount):
    sh("echo a >a; git add a; git commit -qm a; rm a", repo)
    sh(f"cp {os.path.dirname(__file__)}/withheld-v1 .git/policyfs-withheld", repo)
    assert STAND_IN in sh("git show HEAD:a", mount(repo))


def test_a_staged_secret_does_not_become_a_fixture_by_being_committed(repo, mount):
    sh(f"{secret('fixture', 'tests/a/.env')}; git add tests; git commit -qm add", repo)
    sh(f"{secret('stashed', 'tests/b/.env')}; git stash -qu; git stash apply -q", repo)
    sh(f"{secret('staged', 'tests/.env')}; git add tests/.env", repo)
    view = mount(repo)
    sh("git commit -qm add", view)
    assert secrets_in(view) == {"fixture"}
    for head in ("HEAD", "stash^3", "$(git commit-tree -m m -p stash^3 stash^3^{tree})"):
        sh(f"git update-ref --no-deref HEAD {head}", view)
        later = mount(repo)
        assert fails("cat tests/.env || cat tests/b/.env", later)
    assert secrets_in(later) == {"fixture"}


def test_a_fixture_is_read_without_waiting_for_the_history(repo, mount, own_state):
    sh(f"{secret('fixture', 'tests/.env')}; git add tests; git commit -qm add; git gc -q", repo)
    assert CANARY in sh("cat tests/.env", mount(repo))
    assert not list(own_state.rglob("catalog.sqlite"))


def test_a_copy_of_a_readable_file_is_no_secret(repo, mount):
    sh(f"{secret('sample')}; cp .env .env.example; git add -A; git commit -qm add", repo)
    script = "git show HEAD:.env.example; echo A=1 >>.env.example; git status --short"
    assert sh(script, mount(repo)).endswith("sample-end\n M .env.example\n")


def test_large_files_of_denied_paths_are_absent(repo, mount):
    sh("git lfs install --local; git lfs track '*.bin' '*.p12'", repo)
    sh(f"{secret('lfs', 'a.p12')}; echo open >a.bin; git add -A; git commit -qm add", repo)
    sh(f"{secret('unnamed', 'b.p12')}; git add b.p12; git reset -q; rm b.p12 a.bin", repo)
    assert secrets_in(repo / ".git/lfs") >= {"lfs", "unnamed"}
    view = mount(repo)
    sh("git checkout a.bin; echo new >b.bin; git add -A; git commit -qm new", view)
    assert secrets_in(view) == set()
    script = "rm b.bin; git checkout -q b.bin; git lfs fsck --objects >/dev/null; cat a.bin b.bin"
    assert sh(script, repo) == "open\nnew\n"


def test_a_submodule_has_a_view_of_its_own(repo, tmp_path, mount):
    sh(f"git init -q lib; cd lib; {secret('lib')}; git add .env; {commit('a')}", tmp_path)
    sh("git submodule -q add ../lib deps/lib; git commit -qm add", repo)
    sh(CREDENTIALS["mail"] % "mail", repo / "deps/lib")
    assert secrets_in(mount(repo) / ".git") == set()  # reached before its work tree
    view = mount(repo)
    assert sh("git status --short", view) == ""
    sh(f"cd deps/lib; {commit('b')}; cd ../..; git commit -qam newer", view)
    assert secrets_in(view) == secrets_in(view / "deps/lib") == set()
    assert sh("git status --short; git -C deps/lib show HEAD:b", repo) == "content of b\n"
    assert_sound(repo / "deps/lib")


def test_reftables_are_served_without_credentials(root, mount, newer_git):
    sh(f"git init -q --ref-format=reftable; {secret('now')}; git add .env; {commit('a')}", root)
    sh(f"echo x >>a; git stash -q; {CREDENTIALS['pulled'] % 'pulled'}; git pack-refs", root)
    assert secrets_in(root / ".git/reftable") >= {"pulled"}
    view = mount(root)
    assert secrets_in(view) == set()
    assert "pull https://example.com/r.git" in sh("git reflog", view)
    sh(f"git switch -qc side; {commit('b')}; git gc -q; git stash pop -q", view)
    sh(CREDENTIALS["pulled"] % "later", root)
    assert secrets_in(view) == set()
    assert sh("git branch --show-current; git status --short", root) == "side\n M a\n"
    assert_sound(root)


def test_a_kill_leaves_nothing_of_ours(repo, mount, own_state):
    sh(f"{secret('now')}; git add .env; git commit -qm add", repo)
    view = mount(repo)
    kill = f"kill -{signal.SIGKILL:d} {daemon_pid(view)} #"
    sh("git config a.b c; echo x >>src/app.py; git add -A; echo y >>src/app.py", view)
    run("git", "commit", "-a", cwd=view, env=os.environ | {"GIT_EDITOR": kill})
    assert_sound(repo)
    (left,) = own_state.glob("policyfs/git/private-*")
    sh("rm .git/index.lock", repo)
    sh("git status", mount(repo))
    assert not left.exists()
