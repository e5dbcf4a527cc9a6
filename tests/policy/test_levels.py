"""Every level against every system call, with the real files checked afterwards."""

import mmap
import os
import socket
import stat

import pytest

from tests.policy.calls import append, content, exchange, level, names, opening, outcome
from tests.support import policyfs, run, sh, snapshot, write_levels, write_tree

LEVELS = ("normal", "read_only", "protected", "hidden")
REFUSAL = {"read_only": "EACCES", "protected": "EACCES", "hidden": "ENOENT"}


def map_file(path, flags, protection):
    with open(os.open(path, flags), "rb") as file:
        mmap.mmap(file.fileno(), 1, prot=protection).close()


def bind(path):
    folder = os.open(path.parent, os.O_PATH)
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(f"/proc/self/fd/{folder}/{path.name}")
        finally:
            os.close(folder)


def enter(path):
    run("true", cwd=path)


def free(path):
    """A name that no rule covers, in the same scene."""
    return next(above for above in path.parents if above.name.startswith("scene")) / "free"


def spare(path):
    return free(path).with_name("spare")


READS = {
    "file": {
        "open": opening(os.O_RDONLY),
        "mmap": lambda path: map_file(path, os.O_RDONLY, mmap.PROT_READ),
        "execve": run,
        "getxattr": lambda path: os.getxattr(path, "user.note"),
        "listxattr": os.listxattr,
    },
    "folder": {"opendir": os.listdir, "chdir": enter, "folder listxattr": os.listxattr},
    "link": {"readlink": os.readlink, "follow": opening(os.O_RDONLY)},
}
CHANGES = {
    "file": {
        "open to write": opening(os.O_WRONLY),
        "open to update": opening(os.O_RDWR),
        "open to append": opening(os.O_WRONLY | os.O_APPEND),
        "open to read, truncating": opening(os.O_RDONLY | os.O_TRUNC),
        "mmap to write": lambda path: map_file(path, os.O_RDWR, mmap.PROT_WRITE),
        "truncate": lambda path: os.truncate(path, 0),
        "chmod": lambda path: os.chmod(path, 0o777),
        "chown": lambda path: os.chown(path, os.geteuid(), os.getegid()),
        "utime": lambda path: os.utime(path, (1, 1)),
        "touch": os.utime,
        "setxattr": lambda path: os.setxattr(path, "user.new", b"1"),
        "removexattr": lambda path: os.removexattr(path, "user.note"),
        "unlink": os.unlink,
        "rename": lambda path: os.rename(path, free(path)),
        "exchange": lambda path: exchange(path, spare(path)),
        "exchange backwards": lambda path: exchange(spare(path), path),
        "link": lambda path: os.link(path, free(path)),
    },
    "folder": {
        "rmdir": os.rmdir,
        "folder chmod": lambda path: os.chmod(path, 0o700),
        "folder rename": lambda path: os.rename(path, free(path)),
        "create inside": lambda path: append(path / "inside"),
        "mkdir inside": lambda path: os.mkdir(path / "inside"),
    },
    "link": {
        "link unlink": os.unlink,
        "link rename": lambda path: os.rename(path, free(path)),
        "lchown": lambda path: os.lchown(path, os.geteuid(), os.getegid()),
        "lutimes": lambda path: os.utime(path, (1, 1), follow_symlinks=False),
    },
}
CREATIONS = {
    "absent": {
        "create": opening(os.O_WRONLY | os.O_CREAT),
        "create exclusively": opening(os.O_WRONLY | os.O_CREAT | os.O_EXCL),
        "create to read": opening(os.O_RDONLY | os.O_CREAT),
        "mkdir": os.mkdir,
        "mkfifo": os.mkfifo,
        "mknod": os.mknod,
        "bind": bind,
        "symlink": lambda path: os.symlink(os.path.relpath(spare(path), path.parent), path),
        "link to": lambda path: os.link(spare(path), path),
        "rename to": lambda path: os.rename(spare(path), path),
    },
    "file": {
        "create over": opening(os.O_WRONLY | os.O_CREAT | os.O_TRUNC),
        "rename over": lambda path: os.rename(spare(path), path),
    },
}


def stage(root, calls, subject):
    """One scene for each call, so that none sees another's result: {call's name: (call, path)}."""
    scenes = {}
    for kind, group in calls.items():
        for name, call in group.items():
            scene = write_tree(root / f"scene {name}", {"spare": "spare"})
            path = scene / subject
            path.parent.mkdir(exist_ok=True)
            if kind == "file":
                path.write_text("#!/bin/sh\n")
                path.chmod(0o755)
                os.setxattr(path, "user.note", b"private")
            elif kind == "folder":
                path.mkdir()
            elif kind == "link":
                path.symlink_to(scene / "spare")
            scenes[name] = (call, path.relative_to(root))
    return scenes


def play(view, scenes):
    return {name: outcome(call, view / path) for name, (call, path) in scenes.items()}


@pytest.fixture(params=["ruled", "ruled/below"], ids=["matched", "inherited"])
def subject(request):
    return request.param


@pytest.mark.parametrize("ruled", LEVELS)
def test_reading_calls(mount, root, subject, ruled):
    scenes = stage(root, READS, subject)
    expected = "ok" if ruled in ("normal", "read_only") else REFUSAL[ruled]
    assert play(mount(root, levels={"ruled": ruled}), scenes) == dict.fromkeys(scenes, expected)


@pytest.mark.parametrize("ruled", REFUSAL)
def test_changing_calls_are_refused(mount, root, subject, ruled):
    changes, creations = stage(root, CHANGES, subject), stage(root, CREATIONS, subject)
    view, before = mount(root, levels={"ruled": ruled}), snapshot(root)
    assert play(view, changes) == dict.fromkeys(changes, REFUSAL[ruled])
    creating = "EACCES" if subject == "ruled" else REFUSAL[ruled]
    assert play(view, creations) == dict.fromkeys(creations, creating)
    assert snapshot(root) == before


def test_changing_calls_reach_normal_files(mount, root, subject):
    scenes = stage(root, CHANGES, subject) | stage(root, CREATIONS, subject)
    assert play(mount(root, levels={"ruled": "normal"}), scenes) == dict.fromkeys(scenes, "ok")
    assert content(root / scenes["truncate"][1]) == ""
    assert content(root / scenes["rename over"][1]) == "spare"
    assert not (root / scenes["unlink"][1]).exists()


def test_readonly_fails_every_change_with_erofs(mount, root):
    reads = stage(root, READS, "any")
    changes = stage(root, CHANGES, "any") | stage(root, CREATIONS, "any")
    view, before = mount(root, "--readonly"), snapshot(root)
    assert play(view, reads) == dict.fromkeys(reads, "ok")
    assert play(view, changes) == dict.fromkeys(changes, "EROFS")
    assert snapshot(root) == before


@pytest.fixture
def view(mount, root):
    write_tree(root, {f"{each}.txt": "content" for each in LEVELS})
    write_tree(root, {f"{each}.d/sub/file": "content" for each in LEVELS})
    return mount(root, levels={f"{each}.*": each for each in LEVELS})


def test_listings_give_names_types_and_levels(view):
    listed = {entry.name: (entry.is_dir(), level(entry.path)) for entry in os.scandir(view)}
    assert listed == {
        f"{each}.{ending}": (ending == "d", each) for each in LEVELS[:3] for ending in ("d", "txt")
    }


@pytest.mark.parametrize("listed_first", [False, True])
def test_stat_shows_what_the_level_allows(view, root, listed_first):
    def facts(path, without=0):
        found = path.stat()
        return (found.st_mode & ~without, found.st_size, found.st_mtime_ns, found.st_ctime_ns)

    if listed_first:
        names(view)
    for ending, kind in (("txt", stat.S_IFREG), ("d", stat.S_IFDIR)):
        assert facts(view / f"normal.{ending}") == facts(root / f"normal.{ending}")
        assert facts(view / f"read_only.{ending}") == facts(root / f"read_only.{ending}", 0o222)
        assert facts(view / f"protected.{ending}") == (kind, 0, 0, 0)
        found = (view / f"protected.{ending}").stat()
        assert (found.st_atime_ns, found.st_blocks, found.st_nlink) == (0, 0, 1)
        assert outcome(os.lstat, view / f"hidden.{ending}") == "ENOENT"
    below = {outcome(os.lstat, view / "protected.d" / name) for name in ("sub", "absent")}
    assert below == {"EACCES"}


def test_access_agrees_with_the_level(view):
    modes = {"f": os.F_OK, "r": os.R_OK, "w": os.W_OK}
    for ending in ("txt", "d"):
        granted = [
            "".join(
                key for key, mode in modes.items() if os.access(view / f"{each}.{ending}", mode)
            )
            for each in LEVELS
        ]
        assert granted == ["frw", "fr", "f", ""]


def test_a_descriptor_opened_for_less_gives_no_more(view, root):
    before = snapshot(root)
    for name, flags in (("read_only.txt", os.O_RDONLY), ("protected.txt", os.O_PATH)):
        fd = os.open(view / name, flags)
        again = f"/proc/self/fd/{fd}"
        assert outcome(opening(os.O_RDWR), again) == "EACCES"
        assert outcome(os.chmod, again, 0o777) == "EACCES"
        assert outcome(opening(os.O_RDONLY), again) == ("EACCES" if flags else "ok")
        os.close(fd)
    assert snapshot(root) == before


def test_copying_out_takes_only_what_is_readable(view, tmp_path):
    sh(f"mkdir copy; tar -C {view} --ignore-failed-read -c . | tar -C copy -x", tmp_path)
    assert sh("grep -rls content . | sort || true", tmp_path / "copy").split() == [
        "./normal.d/sub/file",
        "./normal.txt",
        "./read_only.d/sub/file",
        "./read_only.txt",
    ]


def test_the_strictest_rule_wins_and_no_rule_weakens_another(mount, root):
    expected = {
        "vault/open.txt": "hidden",
        "docs/a.md": "read_only",
        "docs/draft.md": "normal",
        "docs/pinned.md": "read_only",
        "docs/a.secret": "protected",
    }
    rules = [
        {"pattern": "vault", "level": "hidden"},
        {"pattern": "vault/open.txt", "level": "normal"},
        {"pattern": "pinned.md", "level": "read_only"},
        {"pattern": "*.secret", "level": "protected"},
        {"pattern": "docs", "level": "read_only", "except": ["draft.md", "pinned.md"]},
    ]
    view = mount(write_tree(root, dict.fromkeys(expected, "x")), levels=rules)
    assert {name: level(view / name) for name in expected} == expected
    append(view / "docs/draft.md")
    assert content(root / "docs/draft.md") == "xmore"


def test_editing_the_level_file_changes_no_running_mount(mount, root, tmp_path):
    levels = write_levels(tmp_path / "levels.json", {"a": "hidden"})
    view = mount(write_tree(root, {"a": "x"}), "-c", levels)
    write_levels(levels, {})
    assert names(view) == []
    assert policyfs("unmount", view).returncode == 0
    assert names(mount(root, "-c", levels)) == ["a"]
