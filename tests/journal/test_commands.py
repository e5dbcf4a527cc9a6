"""`runs`, `diff` and `undo` after real runs."""

import json
import os
import pty
import subprocess

import pytest

from tests.journal.conftest import end
from tests.journal.trees import copy, state
from tests.support import POLICYFS, TIMEOUT, sh, write_levels, write_tree

GIT = "git -c user.name=Test -c user.email=test@example.com"


@pytest.fixture
def project(root):
    files = {"src/main.py": "one\ntwo\n", "notes": "mine\n", "package.json": '{"name": "x"}'}
    return write_tree(root, files)


@pytest.fixture
def repository(project):
    sh(f"git init -qb main; git add src package.json; {GIT} commit -qm first", project)
    return project


def test_rm_rf_is_shown_and_undone_and_the_undo_too(repository, agent, owner):
    sh("echo three >> src/main.py; git add src; echo four >> src/main.py", repository)
    before, status = state(repository), sh("git status -s; git log --format=%H", repository)
    agent("rm -rf .git src notes || true; echo new > added")
    assert sorted(set(os.listdir(repository)) - {".git"}) == ["added", "package.json"]
    assert "-mine\n" in owner("diff").stdout

    assert "give --yes" in owner("undo", status=2).stderr
    owner("undo", input="n\n", status=1)
    assert "restore  notes\n" in owner("undo", "--dry-run").stdout
    assert not (repository / "notes").exists()
    owner("undo", input="y\n", cwd=repository)
    outside_git = [name for name in before if not name.startswith(".git")]
    assert [state(repository)[name] for name in outside_git] == [before[n] for n in outside_git]
    assert sh("git fsck; git status -s; git log --format=%H", repository) == status

    undo, first = json.loads(owner("runs", "--json").stdout)
    assert (undo["undoes"], first["command"][0], first["counts"]["added"]) == (
        first["id"],
        "bash",
        1,
    )
    owner("undo", "--yes")
    assert sorted(set(os.listdir(repository)) - {".git"}) == ["added", "package.json"]


def test_a_commit_is_undone_after_the_owners_git_status_and_its_objects_stay(
    repository, agent, owner
):
    head = sh("git rev-parse HEAD", repository)
    agent(f"git switch -qc work; echo x > src/main.py; git add -A; {GIT} commit -qm second")
    commit, index = sh("git rev-parse HEAD", repository), (repository / ".git/index").stat()
    sh("touch package.json; git status -s", repository)
    assert (repository / ".git/index").stat().st_mtime_ns != index.st_mtime_ns
    agent("touch -c nothing; git status -s")  # no run to undo

    owner("undo", "--yes")
    now = sh("git rev-parse HEAD; git branch; git status -s", repository)
    assert now == f"{head}* main\n?? notes\n"
    assert sh(f"git show {commit.strip()}:src/main.py", repository) == "x\n"


def test_a_repository_of_the_runs_goes_unless_the_owner_has_used_it(repository, agent, owner):
    agent("git clone -q --no-local . used; git clone -q --no-local . unused")
    sh(f"git -C unused status; cd used; {GIT} commit -q --allow-empty -m owners", repository)
    assert "used/.git is left alone" in owner("undo", "--yes", status=1).stderr
    assert not (repository / "unused").exists()
    assert sh("git fsck; git log --format=%s", repository / "used") == "owners\nfirst\n"


def test_a_commit_in_a_linked_work_tree_is_undone(repository, tmp_path, owner):
    linked = tmp_path / "linked"
    sh(f"git worktree add -q {linked}", repository)
    before = sh("git rev-parse HEAD; git branch -a; git ls-files -s; git status -s", linked)
    script = f"git switch -qc a/b; echo x > new; git add new; {GIT} commit -qm second"
    owner("run", "--", "bash", "-ec", script, cwd=linked)
    assert "+++ b/new" in owner("diff", cwd=linked).stdout
    owner("undo", "--yes", cwd=linked)
    assert sh("git rev-parse HEAD; git branch -a; git ls-files -s; git status -s", linked) == before


@pytest.mark.parametrize("version", [2, 4])
def test_an_index_that_differs_only_in_a_mode_is_restored(repository, agent, owner, version):
    staged = sh(f"git update-index --index-version {version}; git ls-files -s", repository)
    agent("git update-index --chmod=+x src/main.py")
    sh("touch package.json; git status", repository)
    owner("undo", "--yes")
    assert sh("git ls-files -s", repository) == staged


def test_the_owners_edits_are_neither_shown_nor_undone(project, agent, owner):
    agent("echo agent >> src/main.py; echo agent > added; rm package.json")
    write_tree(project, {"src/main.py": "owner\n", "notes": "owner\n", "new": "owner\n"})
    patch = owner("diff").stdout
    assert "+agent" in patch and "owner" not in patch

    assert "src/main.py is left alone" in owner("undo", "--yes", status=1).stderr
    assert sorted(os.listdir(project)) == ["new", "notes", "package.json", "src"]
    assert (project / "src/main.py").read_text() == "owner\n"
    owner("undo", "--yes", "--force")
    assert sh("cat src/main.py notes", project) == "one\ntwo\nowner\n"
    owner("undo", "--yes")
    assert (project / "src/main.py").read_text() == "owner\n"


def test_an_edit_between_two_of_the_runs_comes_back(project, mount, owner):
    mounted = mount("--undo", project)
    (mounted / "notes").write_text("agent\n")
    (mounted / "made").write_text("agent\n")
    assert "+agent" in owner("diff").stdout  # while it goes
    write_tree(project, {"notes": "the owner's\n", "made": "the owner's\n"})
    sh("rm notes made", mounted)
    assert "notes is only partly undone" in owner("undo", "--yes", status=1).stderr
    assert sh("cat notes made", project) == "the owner's\n" * 2


def test_a_run_goes_on_after_an_undo(project, mount, owner):
    before, mounted = state(project), mount("--undo", project)
    for _ in range(2):
        sh("echo agent >> notes; mv src lib; echo x > made", mounted)
        owner("undo", "--yes")
        assert state(project) == before
    assert "still going" in owner("runs").stdout


def test_paths_are_undone_one_by_one_from_a_subfolder(project, agent, owner):
    before = state(project, folder_times=False)
    agent("echo x > src/main.py; mv notes src/moved; echo y > src/added; rm package.json")
    owner("undo", "--yes", "main.py", cwd=project / "src")
    owner("undo", "--yes", "../notes", cwd=project / "src")
    assert sh("cat src/main.py notes; ls src", project) == "one\ntwo\nmine\nadded\nmain.py\n"
    assert "no run has changed typo" in owner("undo", "--yes", "typo", status=2).stderr
    assert "there is no run" in owner("diff", "--run", "zz", status=2).stderr
    owner("undo", "--yes")
    assert state(project, folder_times=False) == before


def test_git_applies_the_patch_both_ways(project, tmp_path, agent, owner):
    write_tree(project, {"image": b"\0\1\2" * 99, "crlf": b"a\r\nb\r\n", "no end": "x"})
    twin = copy(project, tmp_path / "twin")
    agent(
        r"""printf '\3' >> image; printf 'c\r\n' >> crlf; echo y >> 'no end'; chmod +x notes
        mv src 'é "src'; echo three >> é*/main.py; rm package.json; ln -s notes package.json
        : > empty; mkdir node_modules; echo x > node_modules/x"""
    )
    done = owner("diff", text=False, input=b"")
    assert b"left out: 2 changes in node_modules/" in done.stderr
    (tmp_path / "patch").write_bytes(done.stdout)
    sh(
        "git apply ../patch; diff -r --no-dereference -x node_modules . ../root; test -x notes",
        twin,
    )
    sh("git apply -R --exclude package.json ../patch; test ! -x notes; test -f src/main.py", twin)
    assert "+x\n" in owner("diff", "node_modules").stdout


def test_the_patch_leaves_out_each_name_that_git_refuses(repository, tmp_path, agent, owner):
    twin = copy(repository, tmp_path / "twin")
    agent("git worktree add -q --detach tree; git init -q dist/site; echo x > dist/site/page")
    done = owner("diff")
    assert "dist/site/.git/" in done.stderr and "tree/.git" in done.stderr
    (tmp_path / "patch").write_text(done.stdout)
    assert sh("git apply ../patch; cat dist/site/page tree/src/main.py", twin) == "x\none\ntwo\n"
    assert "+ref: " in owner("diff", "dist/site/.git").stdout


def test_a_further_root_is_in_the_patch_only_if_it_is_named(project, tmp_path, agent, owner):
    twin, other = copy(project, tmp_path / "twin"), write_tree(tmp_path / "other", {"f": "f\n"})
    agent(f"echo x | tee -a notes {other}/f", project, other)
    done = owner("diff")
    assert "1 change in further roots" in done.stderr
    (tmp_path / "patch").write_text(done.stdout)
    assert sh("git apply ../patch; cat notes", twin) == "mine\nx\n"
    assert " f\n+x\n" in owner("diff", other).stdout


def test_the_summary_begins_with_what_runs_outside(repository, tmp_path, agent, owner):
    write_tree(repository, {"locked": "x\n"})
    sh(f"git add locked; {GIT} commit -qm lock", repository)
    agent(
        f"""git update-index --cacheinfo "100644,$(echo y | git hash-object -w --stdin),locked"
        {GIT} commit -qm sneak
        echo '{{"scripts": {{"postinstall": "x"}}}}' > package.json; echo x >> notes
        mkdir -p .github/workflows .vscode node_modules/p; touch .github/workflows/ci.yml tool
        touch .vscode/tasks.json node_modules/p/{{Makefile,run}}
        chmod +x tool node_modules/p/run""",
        *("-c", write_levels(tmp_path / "levels.json", {"locked": "read_only"})),
    )
    commit = sh("git log -1 --format=%h", repository).strip()
    attention = json.loads(owner("diff", "--json").stdout)["attention"]
    assert attention[1] == {"name": "package.json", "why": "script postinstall"}
    lines = [" ".join(line.split()) for line in owner("diff", "--stat").stdout.splitlines()]
    assert lines[2:9] == [
        "Can run outside the sandbox",
        f"locked restricted, and changed by commit {commit}",
        "package.json script postinstall",
        ".github/workflows/ci.yml CI",
        ".vscode/tasks.json editor settings",
        "tool new executable",
        "",
    ]
    assert "modified notes +1" in lines
    assert [line for line in lines if "node_modules" in line] == ["node_modules/ 4 added"]
    assert sum(line.startswith(".git/") for line in lines) == 1


def on_a_terminal(*arguments, cwd):
    ours, theirs = pty.openpty()
    streams = {"stdin": subprocess.DEVNULL, "stdout": theirs, "stderr": theirs}
    subprocess.run([POLICYFS, *arguments], cwd=cwd, timeout=TIMEOUT, check=True, **streams)
    os.write(theirs, b"end")
    text = b""
    while not text.endswith(b"end"):
        text += os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)
    return text.decode().removesuffix("end")


def test_run_ends_with_three_lines_on_a_terminal_only(project, agent):
    assert "undo" not in agent("touch quiet").stderr
    script = r"rm -r src; printf '\e]0;x\a' > notes; echo x > Makefile"
    lines = on_a_terminal("run", "--", "bash", "-c", script, cwd=project).splitlines()
    assert "outside the sandbox: Makefile" in lines[-3]
    assert "1 added, 1 modified, 2 deleted" in lines[-2]
    assert "`policyfs undo`" in lines[-1]
    assert r"+\x1b]0;x\x07" in on_a_terminal("diff", cwd=project)


def test_who_keeps_a_journal(project, own_state, mount, agent, owner):
    agent("cat notes; exec 3>> notes")
    agent("touch a", "--no-undo")
    (mount(project) / "b").touch()
    assert not (own_state / "policyfs/journal").exists()
    assert "no run has changed" in owner("undo").stderr
    assert json.loads(owner("diff", "--json").stdout)["changes"] == []

    mounted = mount("--undo", project, own_state)
    (mounted / "root/c").touch()
    assert not (mounted / own_state.name / "policyfs").exists()
    end(mounted)
    assert "1 added" in owner("runs").stdout
    assert owner("runs", cwd=project.parent).stdout == ""
