"""Whatever delete_file takes, restore_file brings back, and git sees none of it."""

import os
import sys

import pytest

from tests.plain_user import in_namespaces
from tests.support import POLICYFS, run, sh, snapshot, write_tree

ON_A_VOLUME = """
mount -t tmpfs tmpfs "$PWD"; cd "$PWD"
git init -q; echo text > file; eval "$PREPARE"
"$POLICYFS" mount . ../view; trap 'umount -l ../view' EXIT
act() { "$PYTHON" -c "from policyfs.client import Mount; Mount('$PWD/../view').$1('$PWD/file')"; }
act trash
git add -A; git ls-files; find . -name 'file.*' -path '*/files/*' -printf '%h\\n'
act restore
cat file
"""


@pytest.mark.root
@pytest.mark.parametrize(
    ("prepare", "trash"),
    [
        ("mkdir -m 1777 .Trash", ".Trash/0"),
        ("mkdir -m 777 .Trash", ".Trash-0"),
        ("mkdir -m 1777 .git/x; ln -s .git/x .Trash; echo .Trash >.git/info/exclude", ".Trash-0"),
    ],
)
def test_git_does_not_see_the_trash_of_a_project_that_is_a_volume(root, prepare, trash):
    env = {"PREPARE": prepare, "POLICYFS": POLICYFS, "PYTHON": sys.executable}
    command = ["bash", "-ec", ON_A_VOLUME]
    done = in_namespaces([], command, keep=root, cwd=root, env=os.environ | env)
    assert done.stdout.split() == [f"./{trash}/files", "text"], done.stderr


def test_a_deep_folder_comes_back(server, shared, here):
    half = "d/" * 1050
    down = f"mkdir -p {half}; cd -P {half}; "
    try:
        sh(f"{down * 2} echo text > file", here)
        server.ok("delete_file", path=here / "d", recursive=True)
        assert os.listdir(here) == []
        server.ok("restore_file", path=here / "d")
        assert sh("find . -name file -execdir cat {} +", here) == "text\n"
    finally:
        # pytest's own clean-up is recursive.
        run("rm", "-rf", here, *shared.glob("state/data/Trash/files/d.*"))


@pytest.mark.parametrize(
    "prepare",
    [
        "ln -s /usr/bin/python3 python",
        "ln -s ../../../.. up",
        "ln -s ../hidden link",
        "mkfifo pipe; mkdir -m 500 closed",
        "git init -q",
        "mkdir -p .env/bin; touch .env/pyvenv.cfg",
        "echo PORT=3000 > .env; mkdir .aws; touch empty.pem",
        "touch $'a\\nb' $'\\xe2\\x80\\xaetxt' $'\\xff'",
    ],
)
def test_a_folder_is_restored_or_refused_at_the_start(server, here, prepare):
    sh(prepare, write_tree(here / "folder", {"file": "text"}))
    before = snapshot(here / "folder")
    refused = server.call("delete_file", path=here / "folder", recursive=True).is_error
    assert refused == ("hidden" in prepare or "git" in prepare)
    if not refused:
        server.ok("restore_file", path=here / "folder")
    assert snapshot(here / "folder") == before
