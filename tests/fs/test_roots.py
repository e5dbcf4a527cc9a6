"""Several roots, roots that go away, and mountpoints inside roots."""

import os

import pytest

from tests.fs.calls import outcome
from tests.fs.daemons import PRIVATE_NAMESPACE, killed_after, serving
from tests.support import daemon_pid, eventually, policyfs, run, sh, write_tree

# Each new tmpfs hands out the same inode numbers.
THREE_DEVICES = """
    for d in a/app b/app b/app/inner; do
        mkdir -p $d; mount -t tmpfs none $d; echo $d >$d/f; mkdir $d/sub
    done"""


def test_roots_on_different_devices_stay_apart(tmp_path):
    both = serving(tmp_path, "a/app", "b/app", setup=THREE_DEVICES, prefix=PRIVATE_NAMESPACE)
    with both as (_, view, base):
        assert (base / "a/app/f").stat().st_ino == (base / "b/app/f").stat().st_ino
        assert sh("cat app/f app-2/f app-2/inner/f", view) == "a/app\nb/app\nb/app/inner\n"
        numbers = sh("find . -printf '%i\n'", view).split()
        assert len(set(numbers)) == len(numbers) == 10
        assert outcome(os.link, view / "app/f", view / "app-2/g") == "EXDEV"
        sh("mv app/f app-2/moved", view)
        assert sh("ls a/app; cat b/app/moved", base) == "sub\na/app\n"


def test_a_volume_inside_a_root_can_go_and_come(tmp_path):
    write_tree(tmp_path / "root", {"f": "text\n", "volume/prod": "API_KEY=hunter2hunter2\n"})
    (tmp_path / "root/later").mkdir()
    (tmp_path / "root/volume/.env").symlink_to("prod")
    setup = "mount -t tmpfs none root/volume"
    with serving(tmp_path, "root", setup=setup, prefix=PRIVATE_NAMESPACE) as (daemon, view, _):
        assert os.listdir(view / "volume") == []
        enter = f"nsenter -t {daemon.pid} --user --mount --preserve-credentials"
        sh(f"{enter} umount {tmp_path}/root/volume", "/")
        assert sh("echo more >>f; cat f", view) == "text\nmore\n"
        assert outcome((view / "volume/prod").read_text) == "ENOENT"
        sh(f"{enter} mount --bind {tmp_path}/root/volume {tmp_path}/root/later", "/")
        assert outcome((view / "later/prod").read_text) == "ENOENT"


@pytest.mark.parametrize(("covered", "other"), ["de", "ed"])
def test_a_new_volume_parts_two_names_of_one_file(tmp_path, covered, other):
    root = write_tree(tmp_path / "root", {"d/f": "shared", "e/": ""})
    os.link(root / "d/f", root / "e/f")
    with serving(tmp_path, "root", prefix=PRIVATE_NAMESPACE) as (daemon, view, base):
        assert sh("cat d/f e/f", view) == "sharedshared"
        enter = f"nsenter -t {daemon.pid} --user --mount --preserve-credentials"
        sh(f"{enter} mount -t tmpfs none {root}/{covered}; echo new >root/{covered}/f", base)
        sh(f"echo 1 >>{covered}/f; echo 2 >>{other}/f", view)
        assert sh(f"cat {covered}/f {other}/f", base / "root") == "new\n1\nshared2\n"


def test_the_folder_above_several_roots_cannot_be_changed(mount, tmp_path):
    write_tree(tmp_path, {"a/f": "", "b/": ""})
    view = mount(tmp_path / "a", tmp_path / "b")
    for change in (
        "touch x",
        "mkdir x",
        "rmdir b",
        "mv a x",
        "mv a/f x",
        "ln a/f x",
        "chmod 777 .",
    ):
        assert "Permission denied" in run("sh", "-c", change, cwd=view).stderr, change
    assert sh("find . | sort", view).split() == [".", "./a", "./a/f", "./b"]


def test_a_removed_root_takes_no_writes_and_spares_the_others(mount, tmp_path):
    write_tree(tmp_path, {"a/d/f": "gone", "b/f": "kept"})
    view = mount(tmp_path / "a", tmp_path / "b")
    assert sh("cat a/d/f b/f", view) == "gonekept"
    sh("rm -r a", tmp_path)
    assert outcome((view / "a/d/f").read_text) == "ENOENT"
    assert outcome((view / "a/new").write_text, "lost") == "ENOENT"
    assert "b" in os.listdir(view)
    assert (view / "b/f").read_text() == "kept"


def test_a_mount_whose_only_root_is_removed_is_empty_and_unmounts(mount, root):
    view = mount(write_tree(root, {"d/f": "gone"}))
    assert sh("ls d", view) == "f\n"
    sh("rm -r root", root.parent)
    eventually(lambda: not (view / "d").exists())
    assert outcome(os.listdir, view) in ([], "ENOENT")
    assert outcome((view / "new").write_text, "lost") == "ENOENT"
    assert policyfs("unmount", view).returncode == 0


def test_a_renamed_root_keeps_its_rules_and_its_impostor_stays_out(mount, root, tmp_path):
    write_tree(tmp_path, {"root/f": "real", "root/conf/s": "SECRET", "outside/f": "SECRET"})
    view = mount(root, levels={"conf/s": "hidden"})
    sh("mv root moved; ln -s outside root", tmp_path)
    assert sh("echo ! >>f; cat f; ls conf", view) == "real!\n"
    assert outcome((view / "conf/s").read_text) == "ENOENT"
    assert sh("cat moved/f outside/f", tmp_path) == "real!\nSECRET"


@pytest.fixture
def inner_view(mount, root):
    write_tree(root, {"f": "text", "sub/": ""})
    view = mount(root, at=root / "sub/view")
    with killed_after(10, daemon_pid(view)):
        yield view


def test_a_mountpoint_inside_its_root_is_left_out(inner_view, root):
    sh(f"ln f same; ln -s sub/view/f relative; ln -s {inner_view}/f absolute", root)
    assert sh("find -L sub; cat relative absolute same", inner_view) == "sub\ntexttexttext"
    assert outcome(os.stat, inner_view / "sub/view") == "ENOENT"
    assert outcome(os.rename, inner_view / "sub", inner_view / "moved") == "EACCES"
    assert sh("grep -rl text . | wc -l", root) == "4\n"


def test_a_mountpoint_that_the_host_moves_inside_its_root_does_not_hang(inner_view, root):
    (root / "sub").rename(root / "moved")
    try:
        assert sh("ls moved; cat f", root / "moved/view") == "text"
    finally:
        (root / "moved").rename(root / "sub")


def test_two_mounts_directly_inside_one_root_do_not_hang(tmp_path):
    write_tree(tmp_path, {"f": "text", "sub/": ""})
    with (
        serving(tmp_path / "sub", tmp_path) as first,
        serving(tmp_path, tmp_path) as second,
        killed_after(10, first.process.pid),
    ):
        script = "find sub/view -name f >/dev/null & find view -name f; wait $!"
        assert sh(script, tmp_path) == "view/f\n"
        assert (second.view / "f").read_text() == "text"
