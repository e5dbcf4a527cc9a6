"""What the owner does to the same files, during a run and after it."""

import os

import pytest

from policyfs.journal import runs
from tests.journal.conftest import end
from tests.journal.test_commands import GIT
from tests.support import daemon_pid, sh, write_tree


@pytest.mark.parametrize("script", ["rm data", "echo new > draft; mv draft data"])
def test_a_removed_file_that_the_host_still_writes_comes_back_as_it_was(root, agent, owner, script):
    write_tree(root, {"data": "earlier\n"})
    with open(root / "data", "r+b", buffering=0) as held:
        agent(script)
        held.write(b"LATER")
    owner("undo", "--yes")
    assert (root / "data").read_text() == "earlier\n"


@pytest.mark.parametrize("killed", [False, True])
def test_an_edit_of_a_file_that_the_run_holds_open_is_left_alone(root, mount, owner, killed):
    names = ["edited", "untouched"]
    mounted = mount("--undo", write_tree(root, dict.fromkeys(names, "first\n")))
    held = [os.open(mounted / name, os.O_WRONLY | os.O_APPEND) for name in names]
    try:
        for fd in held * 2:
            os.write(fd, b"agent\n")
        if killed:
            end(mounted, daemon_pid(mounted))
        sh("echo owner >> edited", root)
        assert "owner" not in owner("diff").stdout
        assert "edited is left alone" in owner("undo", "--yes", status=1).stderr
        assert sh("cat edited untouched", root) == "first\nagent\nagent\nowner\nfirst\n"
        owner("undo", "--yes", "--force")
        assert (root / "edited").read_text() == "first\n"
        owner("undo", "--yes", "--run", runs.of_project(root)[0].id)
        assert (root / "edited").read_text() == "first\nagent\nagent\nowner\n"
    finally:
        for fd in held:
            os.closerange(fd, fd + 1)  # it ignores the error of a dead mount


def test_an_unnoticed_edit_of_a_new_open_file_comes_back_with_a_second_undo(root, mount, owner):
    with open(mount("--undo", root) / "new", "wb", buffering=0) as held:
        held.write(b"agent\n")
        sh("echo owner >> new", root)
        owner("undo", "--yes")
        assert not (root / "new").exists()
        owner("undo", "--yes")
        assert (root / "new").read_text() == "agent\nowner\n"


def test_a_branch_that_the_owner_has_moved_and_packed_stays(root, agent, owner):
    commit = f"{GIT} commit -q --allow-empty -m"
    sh(f"git init -qb main; {commit} first; git branch deleted", root)
    agent("git branch -D deleted; git pack-refs --all")
    sh(f"{commit} owners; git pack-refs --all", root)
    assert "refs/heads/main is left alone" in owner("undo", "--yes", status=1).stderr
    assert sh("git log --format=%s; git branch", root) == "owners\nfirst\n  deleted\n* main\n"
