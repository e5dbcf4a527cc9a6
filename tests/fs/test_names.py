"""Links, renames and listings behave as on a plain folder."""

import os
import shutil
import time

import pytest

from tests.fs.calls import EXCHANGE, NOREPLACE, opened, outcome, rename
from tests.support import sh, write_tree


def test_a_working_folder_survives_its_rename(folder):
    write_tree(folder, {"a/f": "text"})
    assert sh("cd a; mv ../a ../b; cat f; basename $(env pwd -P)", folder) == "textb\n"


def test_a_folder_can_be_made_in_one_that_the_host_has_just_replaced(sides):
    host, view = sides
    (host / "build").mkdir()
    for _ in range(40):
        os.listdir(view / "build")
        time.sleep(0.012)  # the daemon then reads the next event at once
        shutil.rmtree(host / "build")
        (host / "build").mkdir()
        (view / "build/made").mkdir()
        assert os.listdir(host / "build") == ["made"]


def test_a_folder_that_the_host_has_swapped_is_never_listed_as_empty(mount, root):
    files = ["build/old", "unvisited/next/new", "unvisited/next/x.h", "unvisited/next/x.p"]
    write_tree(root, dict.fromkeys(files, ""))
    os.link(root / "unvisited/next/x.h", root / "unvisited/next/alias")
    view = mount(root, levels={"*.h": "hidden", "*.p": "protected"})
    (view / "build").stat()
    rename(root / "unvisited/next", root / "build", EXCHANGE)
    assert sorted(os.listdir(view / "build")) == ["new", "x.p"]


def test_the_second_name_survives_the_first(folder):
    assert sh("echo x >a; ln a b; rm a; cat b; stat -c %h b", folder) == "x\n1\n"


def test_hard_links_are_one_file(folder):
    write_tree(folder, {"a": "one", "d/": ""})
    os.link(folder / "a", folder / "d/b")
    (folder / "d/b").write_text("longer")
    assert (folder / "a").read_text() == "longer"
    assert (folder / "a").samefile(folder / "d/b")
    assert (folder / "a").stat().st_nlink == 2


def test_a_hard_link_opens_after_another_folder_became_a_symlink(folder):
    script = """
        echo x >a; ln a b; mkdir d; ls -l >/dev/null; cat a
        mkdir d/e; mv d g; ln -s g d; ln a c; cat c"""
    assert sh(script, folder) == "x\nx\n"


def test_open_children_follow_a_renamed_folder(folder):
    write_tree(folder, {"a/b/f": "one", "x/": ""})
    with opened(folder / "a/b/f", os.O_RDWR) as fd, opened(folder / "a/b") as below:
        os.rename(folder / "a", folder / "x/y")
        write_tree(folder, {"a/b/f": "other"})
        os.pwrite(fd, b"two", 0)
        os.fchmod(fd, 0o600)
        os.mkdir("new", dir_fd=below)
        assert sorted(os.listdir(below)) == ["f", "new"]
    assert sh("cat a/b/f x/y/b/f; stat -c %a x/y/b/f", folder) == "othertwo600\n"


def test_a_removed_folder_is_empty_for_those_inside(folder):
    (folder / "d").mkdir()
    with opened(folder / "d") as fd:
        (folder / "d").rmdir()
        assert os.fstat(fd).st_nlink == 0
        assert outcome(os.mkdir, "x", dir_fd=fd) == "ENOENT"


def test_rename_flags(folder):
    write_tree(folder, {"f": "file", "d/inner": "below"})
    assert outcome(rename, folder / "f", folder / "d/inner", NOREPLACE) == "EEXIST"
    assert outcome(rename, folder / "f", folder / "none", EXCHANGE) == "ENOENT"
    rename(folder / "f", folder / "d", EXCHANGE)
    rename(folder / "d", folder / "g", NOREPLACE)
    assert sh("cat g f/inner; ls", folder) == "filebelowf\ng\n"


def test_impossible_changes_give_the_usual_errors(folder):
    write_tree(folder, {"f": "", "full/x": "", "empty/": ""})
    assert outcome(os.rename, folder / "empty", folder / "full") == "ENOTEMPTY"
    assert outcome(os.rename, folder / "f", folder / "empty") == "EISDIR"
    assert outcome(os.rename, folder / "full", folder / "full/y") == "EINVAL"
    assert outcome(os.rmdir, folder / "full") == "ENOTEMPTY"
    assert outcome(os.link, folder / "full", folder / "y") == "EPERM"
    assert outcome(os.mkdir, folder / ("n" * 256)) == "ENAMETOOLONG"
    assert outcome(os.stat, folder / ("n" * 256)) == "ENAMETOOLONG"


def test_symlinks_keep_their_text(folder):
    write_tree(folder, {"d/f": "text"})
    links = {"file": "d/f", "d/up": "../d", "dangling": "none", "loop": "loop", "far": "x/" * 2000}
    links |= {"overlong": "n" * 300}
    for name, text in links.items():
        (folder / name).symlink_to(text)
        assert (os.readlink(folder / name), (folder / name).lstat().st_size) == (text, len(text))
    assert (folder / "d/up/up/f").read_text() == (folder / "file").read_text() == "text"
    assert outcome(os.stat, folder / "loop") == "ELOOP"
    (folder / "dangling").write_text("made")
    assert (folder / "none").read_text() == "made"
    assert len(os.listdir(folder)) == 7


def test_unusual_names_work(folder):
    names = [
        "n" * 255,
        "a b",
        "-rf",
        "é",
        "e\u0301",
        "back\\slash",
        os.fsdecode(b"\xff\xfe"),
        "...",
    ]
    write_tree(folder, {name: os.fsencode(name) for name in names})
    assert sorted(os.listdir(folder)) == sorted(names)
    assert all((folder / name).read_bytes() == os.fsencode(name) for name in names)


def test_a_tree_deeper_than_the_longest_path(folder):
    name = "d" * 250
    script = f"(for i in {{1..20}}; do mkdir {name}; cd {name}; done; echo deep >f)"
    assert sh(f"{script}; find . -name f -execdir cat {{}} +; rm -r d*; ls", folder) == "deep\n"


def test_a_listing_has_the_dots_types_and_inode_numbers(folder):
    sh("mkdir d; touch f; ln -s f l", folder)
    assert sh("ls -a", folder).split() == [".", "..", "d", "f", "l"]
    for entry in os.scandir(folder):
        assert entry.inode() == os.lstat(entry.path).st_ino
        assert (entry.is_dir(), entry.is_symlink()) == (entry.name == "d", entry.name == "l")


def test_deleting_while_listing_misses_nothing(folder):
    write_tree(folder, {f"{number:0200}": "" for number in range(300)})
    for entry in os.scandir(folder):
        os.unlink(entry.path)
    assert os.listdir(folder) == []


@pytest.mark.parametrize("meanwhile", ["ls", "touch new; ls", "touch new; ls; ls"])
def test_a_listing_under_way_keeps_every_name(folder, meanwhile):
    names = {f"{number:0200}" for number in range(400)}  # more than one getdents call returns
    write_tree(folder, dict.fromkeys(names, ""))
    assert set(os.listdir(folder)) == names
    time.sleep(0.03)  # for the watcher to pass over our own changes
    os.listdir(folder)
    with os.scandir(folder) as entries:
        first = next(entries)
        sh(meanwhile, folder)
        listed = [entry.name for entry in (first, *entries) if entry.name != "new"]
    assert (len(listed), set(listed)) == (len(names), names)


def test_a_rewound_listing_shows_new_names(folder):
    with opened(folder) as fd:
        assert os.listdir(fd) == []
        (folder / "new").touch()
        assert os.listdir(fd) == ["new"]
