"""The private home, and writes outside the roots."""

import json
import re
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.plain_user import as_plain_user
from tests.sandbox.helpers import SECRET, output, running
from tests.support import TIMEOUT, policyfs, snapshot, write_tree


@pytest.fixture
def homes(own_state):
    return own_state / "policyfs/homes"


def test_each_project_keeps_a_home_of_its_own(tmp_path, home, homes, sandboxed):
    before = snapshot(home)
    output(sandboxed("echo a >~/.login; echo b >$XDG_DATA_HOME/login; echo c >/tmp/login"))
    script = "cat ~/.login $XDG_DATA_HOME/login /tmp/login; echo x >>~/.login"
    assert output(sandboxed(script, "--fresh-home")) == ""
    assert output(sandboxed(script, cwd=write_tree(tmp_path / "other/root", {}))) == ""
    assert output(sandboxed(script)) == "a\nb\n"
    assert snapshot(home) == before
    assert len(list(homes.iterdir())) == 2


def test_a_home_of_version_1_opens(project, homes, sandboxed):
    output(sandboxed("true"))
    (folder,) = homes.iterdir()
    shutil.rmtree(folder)
    about = json.dumps({"version": 1, "roots": [str(project)]})
    stored = {"about.json": about, "mountpoints": "home/.old\0", "home/.old": "", "home/.a": "a"}
    write_tree(folder, stored)
    assert output(sandboxed("cat ~/.a; test ! -e ~/.old")) == "a"
    assert f"{folder}  for {project}" in output(policyfs("status"))


@pytest.mark.parametrize("below", ["root", "home/src/app"])
def test_nothing_can_be_moved_beside_a_root(tmp_path, sandboxed, below):
    root = write_tree(tmp_path / below, {"a": "a"})
    done = sandboxed("mv a ../a || mkdir ../tree", cwd=root)
    assert done.stderr.count("Read-only file system") == 2
    assert (root / "a").read_text() == "a"


@pytest.fixture
def in_tmp():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


@pytest.mark.parametrize("options", [(), ("--fresh-home",)])
@pytest.mark.parametrize("place", ["app", ".config/app", "/tmp"])
def test_where_that_cannot_fail_the_file_is_kept(home, in_tmp, sandboxed, place, options):
    root = write_tree(in_tmp if place == "/tmp" else home / place, {"a": "a", ".b": "b"})
    done = sandboxed("mv a .b ..; touch ~/.setting; mktemp", *options, cwd=root)
    line = rf"policyfs: what the command put in {root.parent} \(\.b, a\) is in (.*)\n"
    kept = Path(re.fullmatch(line, done.stderr)[1])
    assert [(kept / name).read_text() for name in ("a", ".b")] == ["a", "b"]


def test_a_fresh_home_on_disk_is_removed(home, homes, sandboxed):
    root = write_tree(home / "app", {})
    assert sandboxed("echo a >~/.login", "--fresh-home", cwd=root).stderr == ""
    assert not list(homes.iterdir())


def test_links_left_in_the_home_are_not_followed(tmp_path, home, homes, sandboxed):
    outside = write_tree(tmp_path / "outside", {"file": SECRET, "empty": ""})
    write_tree(home, {".shown/deep/file": "shown\n", "plain": "plain\n"})
    shown = ("--read", home / ".shown/deep", "--read", home / "plain")
    output(sandboxed("true", *shown))
    (kept,) = homes.glob("*/home")
    for name in (".shown", ".config"):
        shutil.rmtree(kept / name)
        (kept / name).symlink_to(outside)
    for name in ("plain", ".gitconfig"):
        (kept / name).unlink()
        (kept / name).symlink_to(outside / "file")
    write_tree(outside, {"deep/": "", "git/config": ""})
    before = snapshot(outside)
    done = sandboxed("cat ~/.shown/deep/file ~/plain ~/.gitconfig; git config user.name", *shown)
    assert output(done) == "shown\nplain\nTest Name\n"
    assert snapshot(outside) == before


def test_a_mountpoint_is_not_left_as_an_empty_file(home, project, sandboxed):
    write_tree(home, {".tool.json": "{}"})
    option = ("--read", home / ".tool.json")
    with running("echo ready; read; cat ~/.tool.json", *option, cwd=project) as first:
        output(sandboxed("true"))
        assert first.communicate("\n", TIMEOUT)[0] == "{}"
    output(sandboxed("test ! -e ~/.tool.json"))


def test_status_shows_the_size_and_its_advice_clears_a_home(project):
    script = """
        policyfs run -- sh -c 'cd; mkdir mod; head -c 3000000 /dev/zero >mod/big; ln -s /usr link
            chmod 500 mod; chmod 0 . .config/git'
        policyfs run -- sh -c 'ls ~/mod'
        policyfs status | grep -A2 ^Private | tee listed
        advice=$(sed -n "s/^To clear.*: //p" listed) folder=$(grep -o '/[^ ]*/homes/[^ ]*' listed)
        eval "${advice//FOLDER/$folder}" && policyfs run -- sh -c 'ls ~; echo cleared'
    """
    lines = output(as_plain_user(script, project)).splitlines()
    assert (lines[0], lines[4:]) == ("big", ["cleared"])
    assert re.match(rf" +3\.\d MB  \S+  for {project}$", lines[2])
