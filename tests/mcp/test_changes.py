"""Nothing is lost."""

import os
import random
import resource

import pytest

from tests.support import daemon_pid, run, snapshot, write_tree


def edit(old, new):
    return {"oldText": old, "newText": new}


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        ("a\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", "x\r\ny\r\nz\r\nc\r\n"),
        ("a\r\nb\nc\r\nd", "b", "x\r\ny", "a\r\nx\ny\nc\r\nd"),
        ("a\r\nb", "b", "b\nc", "a\r\nb\r\nc"),
        ("a\r\nb\r\n", "\nb", "", "a\r\n"),
        ("\ufeffa\n", "a", "b", "\ufeffb\n"),
        ("\ufeffa\n", "\ufeffa", "b", "\ufeffb\n"),
        ("a\n", "a", r"$& $1 \1 \g<0> \n", "$& $1 \\1 \\g<0> \\n\n"),
        ("a\x0cb\u2028c\rd", "c", "x", "a\x0cb\u2028x\rd"),
        ("", "", "first", "first"),
        (
            "\tif a:\r\n\t\tb\r\nc",
            "if a:\n  b\n",
            "if a:\n  b\n  d\n",
            "\tif a:\r\n\t\tb\r\n\t\td\r\nc",
        ),
    ],
)
def test_an_edit_changes_only_its_piece(server, here, before, old, new, after):
    write_tree(here, {"file": before})
    server.ok("edit_file", path=here / "file", edits=[edit(old, new)])
    assert (here / "file").read_bytes() == after.encode()


@pytest.mark.parametrize(
    ("content", "old", "fault"),
    [
        ("one x x", "x", "more than one match"),
        ("one aaa", "aa", "more than one match"),
        ("one\n x\n\tx\n", "x ", "more than one match"),
        ("one", "", "more than one match"),
        ("one", "absent", "Could not find exact match"),
        ("one\nif a:\n  b\n", "if a:\nb", "Could not find exact match"),
        (b"one \xe9", "1", "Invalid UTF-8"),
    ],
)
def test_when_one_edit_fails_none_is_made(server, here, content, old, fault):
    before = snapshot(write_tree(here, {"file": content}))
    edits = [edit("one", "1"), edit(old, "new")]
    assert fault in server.error("edit_file", path=here / "file", edits=edits)
    assert snapshot(here) == before


def test_the_diff_of_random_edits_applies_and_gives_the_new_file(server, here):
    chance = random.Random(1)
    for _ in range(40):
        text = "\n".join(f"<{number}>" for number in range(30)) + chance.choice(["", "\n"])
        write_tree(here, {"file": text, "patched": text})
        edits = []
        for step in range(chance.randint(1, 4)):
            start = chance.choice([0, max(0, len(text) - 9), chance.randrange(len(text))])
            old = text[start : start + chance.randint(9, 20)]
            new = chance.choice(["", f"[{step}]", f"\n[{step}]\n", f"{old}\n[{step}]"])
            if text.find(old) == text.rfind(old):
                text = text.replace(old, new)
                edits.append(edit(old, new))
        diff = server.ok("edit_file", path=here / "file", edits=edits)
        patch = "--- a/patched\n+++ b/patched\n" + diff.partition("\tmodified\n")[2][:-5]
        assert run("git", "apply", input=patch, cwd=here).stderr == ""
        assert (here / "file").read_text() == (here / "patched").read_text() == text


def test_parallel_edits_of_one_file_all_arrive(server, here):
    write_tree(here, {"file": "".join(f"<{number}>\n" for number in range(20))})
    edits = [[edit(f"<{number}>", f"[{number}]")] for number in range(20)]
    for call in [server.start("edit_file", path=here / "file", edits=each) for each in edits]:
        assert not call.result().is_error
    assert "<" not in (here / "file").read_text()


def test_a_misspelt_option_stops_a_change(server, here):
    write_tree(here, {"file": "a"})
    fault = server.error("edit_file", path=here / "file", edits=[edit("a", "b")], dry_run=True)
    assert "dry_run" in fault
    assert (here / "file").read_text() == "a"


@pytest.mark.parametrize("content", ["", "new", "longer than it was before"])
def test_writing_keeps_mode_links_and_attributes(server, here, content):
    names = ["script", "linked", "target", "tagged"]
    write_tree(here, dict.fromkeys(names, "old content"))
    (here / "script").chmod(0o776)
    os.link(here / "linked", here / "twin")
    (here / "symlink").symlink_to("target")
    os.setxattr(here / "tagged", "user.tag", b"kept")
    for name in ("script", "linked", "symlink", "tagged"):
        server.ok("write_file", path=here / name, content=content)
    expected = dict.fromkeys([*names, "twin", "symlink"], content)
    assert {path.name: path.read_text() for path in here.iterdir()} == expected
    assert (here / "script").stat().st_mode & 0o777 == 0o776
    assert (here / "symlink").is_symlink()
    assert os.getxattr(here / "tagged", "user.tag") == b"kept"


@pytest.mark.root
@pytest.mark.parametrize("owner", [(1234, 1234), (0, 1234)])
def test_writing_keeps_the_owner(server, here, owner):
    os.chown(write_tree(here, {"file": "old"}) / "file", *owner)
    server.ok("write_file", path=here / "file", content="new")
    assert ((here / "file").stat().st_uid, (here / "file").stat().st_gid) == owner


def test_a_write_that_runs_out_of_space_leaves_the_old_content(mount, serve, root):
    write_tree(root, {"plain": "old", "linked": "old", "large": "x" * 100_000})
    os.link(root / "linked", root / "twin")
    os.link(root / "large", root / "large twin")
    mountpoint = mount(root)
    resource.prlimit(daemon_pid(mountpoint), resource.RLIMIT_FSIZE, (50_000, 50_000))
    session, large = serve("--mount", mountpoint), "y" * 100_000
    failures = [
        session.error("write_file", path=name, content=large)
        for name in ("plain", "linked", "large", "new")
    ]
    failures.append(session.error("edit_file", path="plain", edits=[edit("old", large)]))
    failures.append(session.error("copy_file", source="large", destination="new"))
    write_tree(root, {"tree/a": "small", "tree/b/large": large})
    failures.append(session.error("copy_file", source="tree", destination="new"))
    assert all(failure.startswith("EFBIG") for failure in failures), failures
    assert {path.name: path.read_text() for path in root.iterdir() if path.name != "tree"} == {
        **dict.fromkeys(["plain", "linked", "twin"], "old"),
        **dict.fromkeys(["large", "large twin"], "x" * 100_000),
    }


@pytest.mark.parametrize("tool", ["move_file", "copy_file"])
@pytest.mark.parametrize("taken", ["file", "folder", "dangling", "source"])
def test_moving_and_copying_never_overwrite(server, here, tool, taken):
    write_tree(here, {"source": "new", "file": "old", "folder/": ""})
    (here / "dangling").symlink_to("nothing")
    before = snapshot(here)
    fault = server.error(tool, source=here / "source", destination=here / taken)
    assert fault == f"Destination already exists: {here / taken}"
    assert snapshot(here) == before


def test_a_copy_has_the_content_and_mode_but_not_the_level(server, here):
    content = random.Random(1).randbytes(3_000_000)
    (write_tree(here, {"read_only": content}) / "read_only").chmod(0o750)
    server.ok("copy_file", source=here / "read_only", destination=here / "copy")
    assert (here / "copy").read_bytes() == content
    assert (here / "copy").stat().st_mode & 0o777 == 0o750


def test_a_folder_is_copied_with_all_that_can_be_seen(server, here):
    files = {
        "old/a/file": "text",
        "old/empty/": "",
        "old/.env": "A=b",
        "beside": "",
    }
    write_tree(here, files | {"deep/": ""})
    (here / "old/inner").symlink_to(here / "old/a/file")
    (here / "old/outer").symlink_to("../beside")
    assert "into itself" in server.error(
        "copy_file", source=here / "old", destination=here / "old/a/x"
    )
    assert "already exists" in server.error(
        "copy_file", source=here / "old", destination=here / "deep"
    )
    server.ok("copy_file", source=here / "old", destination=here / "deep/new")
    assert {name: facts[0] for name, facts in snapshot(here / "deep/new").items()} == {
        "a": None,
        "a/file": b"text",
        "empty": None,
        "inner": "a/file",
        "outer": "../../beside",
    }


@pytest.mark.parametrize("obstacle", ["protected", "protected/", "fifo", "link"])
def test_a_folder_that_cannot_be_copied_whole_is_not_copied(server, here, obstacle):
    write_tree(here, {"old/a": "", "old/m/": "", "old/z": ""})
    if obstacle == "fifo":
        os.mkfifo(here / "old/m/fifo")
    elif obstacle == "link":
        (here / "old/m/link").symlink_to("../../../..")
    else:
        write_tree(here / "old/m", {obstacle: ""})
    fault = server.error("copy_file", source=here / "old", destination=here / "new")
    assert f"{here}/old/m/{obstacle.rstrip('/')}" in fault
    assert os.listdir(here) == ["old"]


def test_deleting_goes_to_the_trash_and_restoring_brings_it_back(server, shared, here):
    before = snapshot(write_tree(here, {"folder/a/file": "text"}))
    assert "ENOTEMPTY" in server.error("delete_file", path=here / "folder")
    server.ok("delete_file", path=here / "folder", recursive=True)
    assert os.listdir(here) == []
    assert list((shared / "state/data/Trash/files").glob("folder.*/a/file"))
    (here / "folder").write_text("in the way")
    assert "already exists" in server.error("restore_file", path=here / "folder")
    (here / "folder").unlink()
    server.ok("restore_file", path=here / "folder")
    assert snapshot(here) == before
    assert "trash" in server.error("restore_file", path=here / "never")


def test_a_permanent_delete_follows_no_link_and_cannot_be_undone(server, here):
    write_tree(here, {"folder/a/file": "", "kept/file": ""})
    (here / "folder/link").symlink_to("../kept")
    assert "ENOTEMPTY" in server.error("delete_file", path=here / "folder", permanent=True)
    server.ok("delete_file", path=here / "folder", recursive=True, permanent=True)
    assert sorted(snapshot(here)) == ["kept", "kept/file"]
    server.error("restore_file", path=here / "folder")


def test_a_root_is_neither_moved_nor_deleted(server, here):
    assert "cannot be moved or deleted" in server.error("delete_file", path=".", recursive=True)
    assert "cannot be moved or deleted" in server.error(
        "move_file", source=".", destination=here / "new"
    )


def test_a_trash_inside_a_root_cannot_be_read(serve, root):
    session = serve(write_tree(root, {"file": "needle"}), env={"XDG_DATA_HOME": str(root / "data")})
    session.ok("delete_file", path="file")
    (trashed,) = (root / "data/Trash/files").iterdir()
    assert session.error("read_text_file", path=trashed).startswith("ENOENT")
    assert session.ok("grep_files", path=".", pattern="needle") == "No matches found"


def test_lines_that_an_edit_repeats_keep_their_own_endings(server, here):
    (here / "mixed").write_bytes(b"a\nb\r\nc\n")
    edits = [{"oldText": "a\nb\nc", "newText": "a\nnew\nb\nC"}]
    server.ok("edit_file", path=here / "mixed", edits=edits)
    assert (here / "mixed").read_bytes() == b"a\nnew\nb\r\nC\n"
