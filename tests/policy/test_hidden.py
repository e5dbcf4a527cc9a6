"""A hidden name gives the same answers whether or not its file exists."""

import ctypes
import os
import struct

import pytest

from policyfs.client import Mount
from policyfs.policy.decision import OPERATIONS
from tests.policy.calls import append, exchange, level, names, opening, outcome
from tests.support import eventually, sh, write_tree

RULES = {"h-*": "hidden"}
PRESENT = ("h-file", "h-folder", "h-folder/inside", "h-link", "h-fifo", "h-locked", "h-locked/a")
ABSENT = dict.fromkeys(PRESENT, "h-absent") | dict.fromkeys(PRESENT[2::4], "h-absent/inside")


@pytest.fixture
def scene(root):
    write_tree(root, {"h-file": "x", "h-folder/inside": "x", "h-locked/": "", "open": "x"})
    sh("ln -s h-file h-link; mkfifo h-fifo; chmod 0 h-locked", root)
    return root


def probes(path, other):
    looking = {
        "stat": os.stat,
        "lstat": os.lstat,
        "statvfs": os.statvfs,
        "open": opening(os.O_RDONLY | os.O_NONBLOCK),
        "open a folder": opening(os.O_DIRECTORY),
        "pin": opening(os.O_PATH | os.O_NOFOLLOW),
        "readlink": os.readlink,
        "below": lambda path: os.stat(path / "x"),
        "and back": lambda path: os.stat(f"{path}/../open"),
        "listxattr": os.listxattr,
        "unlink": os.unlink,
        "rmdir": os.rmdir,
        "rename": lambda path: os.rename(path, other),
        "exchange": lambda path: exchange(other, path),
    }
    creating = {
        "create": append,
        "create exclusively": opening(os.O_CREAT | os.O_EXCL),
        "mkdir": os.mkdir,
        "mkfifo": os.mkfifo,
        "symlink": lambda path: os.symlink("open", path),
        "symlink to": lambda path: os.symlink(path, other.with_name("new")),
        "link": lambda path: os.link(other, path),
        "rename over": lambda path: os.rename(other, path),
    }
    return [
        {name: outcome(call, path) for name, call in each.items()} for each in (looking, creating)
    ]


@pytest.mark.parametrize("options", [(), ("--readonly",)])
def test_system_calls_answer_alike(mount, scene, options):
    view = mount(scene, *options, levels=RULES)
    missing = probes(view / "no-rule" / "absent", view / "open")[0]
    for name in PRESENT:
        answers = probes(view / name, view / "open")
        assert answers == probes(view / ABSENT[name], view / "open"), name
        assert answers[0] == missing, name


def answer(call, *arguments, **options):
    try:
        return call(*arguments, **options)
    except OSError as error:
        return (type(error), error.args, vars(error))


@pytest.mark.parametrize("options", [(), ("--readonly",)])
def test_questions_answer_alike(mount, scene, options):
    def answers(name):
        path, other = str(scene / name), str(scene / "open")
        found = {"trash": answer(client.trash, path), "restore": answer(client.restore, path)}
        for operation in OPERATIONS:
            found[operation] = answer(client.ask, operation, path, other, recursive=True)
        for operation in ("rename", "copyFile", "symlink"):
            found[f"{operation} to"] = answer(client.ask, operation, str(scene / "new"), path)
        return found

    with Mount(mount(scene, *options, levels=RULES)) as client:
        for name in PRESENT:
            assert answers(name) == answers(ABSENT[name]), name
            assert answer(client.level, name) == answer(client.level, "no-rule")
        assert answers("h-file")["readFile"] == (FileNotFoundError, (2, os.strerror(2)), {})


def test_no_answer_names_a_pattern_or_a_policy(mount, root, tmp_path):
    write_tree(root, {"closed": "x", "denied": "x"})
    rego = 'allow if not endswith(input.path, "denied")'
    view = mount(root, levels={"cl?sed": "protected"}, rego=rego)
    with Mount(view) as client:
        said = [client.info, *(answer(client.ask, "readFile", str(root / n)) for n in names(root))]
    assert [each[2]["cause"] for each in said[1:]] == ["level", "chain"]
    assert not [word for word in ("cl?sed", ".json", ".rego") if word in repr(said)]
    assert os.listxattr(view) == []


def offsets(folder):
    """Each entry's d_off, as getdents64 gives it."""
    fd, buffer = os.open(folder, os.O_DIRECTORY), ctypes.create_string_buffer(1 << 16)
    found = []
    while (size := ctypes.CDLL(None).getdents64(fd, buffer, len(buffer))) > 0:
        at = 0
        while at < size:
            _, offset, length = struct.unpack_from("QqH", buffer, at)
            found.append(offset)
            at += length
    os.close(fd)
    return found


def test_directory_offsets_have_no_gaps(mount, root):
    shown = {f"file{number}": "" for number in range(300)}
    write_tree(root / "without", shown)
    write_tree(root / "with", shown | {f"h-{number}": "" for number in range(300)})
    view = mount(root, levels=RULES)
    assert offsets(view / "with") == offsets(view / "without")
    assert len(set(offsets(view / "with"))) == 302


@pytest.mark.parametrize("hidden", ["h-folder", ".ssh", ".git"])
def test_link_counts_leave_out_hidden_folders(mount, root, hidden):
    write_tree(
        root, {"without/sub/": "", "with/sub/": "", f"with/{hidden}/a": "x", "later/sub/": ""}
    )
    view = mount(root, levels=RULES)
    expected = (view / "without").stat().st_nlink
    assert (view / "with").stat().st_nlink == (view / "later").stat().st_nlink == expected
    write_tree(root / "later", {f"{hidden}/a": "x"})
    changed = (root / "later").stat().st_mtime_ns
    eventually(lambda: (view / "later").stat().st_mtime_ns == changed)
    assert (view / "later").stat().st_nlink == expected


def test_a_link_to_a_hidden_name_is_hidden_even_if_it_dangles(mount, scene):
    sh("ln -s h-file to-present; ln -s h-absent to-absent", scene)
    view = mount(scene, levels=RULES)
    assert level(view / "to-present") == level(view / "to-absent") == "hidden"
    assert names(view) == ["open"]
