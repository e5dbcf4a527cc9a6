"""Ways round a rule, and wrong refusals, that take several steps."""

import contextlib
import errno
import os
import resource

import pytest

from policyfs.client import Mount, Refused
from tests.support import daemon_pid, eventually, run, sh, write_tree


def test_a_link_to_a_file_cannot_stand_where_a_rule_expects_a_folder(root, mount):
    write_tree(root, {"f": "", "docs/": ""})
    view = mount(root, levels={"config/*.yml": "hidden", "docs/**/*.md": "read_only"})
    with pytest.raises(PermissionError):
        (view / "config").symlink_to("f")
    (view / "docs/logo").symlink_to("../f")
    assert sorted(os.listdir(root)) == ["docs", "f"]
    assert os.readlink(root / "docs/logo") == "../f"


def test_a_second_link_does_not_reveal_one_that_the_chain_denies(root, mount):
    write_tree(root, {"pub/deal": "", "priv/": ""})
    (root / "priv/link").symlink_to(root / "pub/deal")
    (root / "pub/second").symlink_to(root / "priv/link")
    view = mount(root, rego=f'allow if startswith(input.path, "{root}/pub")')
    with pytest.raises(PermissionError):
        os.readlink(view / "pub/second")
    with Mount(view) as asked, pytest.raises(Refused) as refused:
        asked.ask("stat", f"{root}/pub/second")
    assert (refused.value.cause, refused.value.operation) == ("chain", "readlink")


def test_a_virtualenv_named_env_can_be_deleted_whole(root, mount):
    write_tree(root, {".env/pyvenv.cfg": "", ".env/lib/a.py": ""})
    sh("rm -r .env", mount(root))
    assert os.listdir(root) == []


def test_trashing_one_name_leaves_the_others_open(root, mount, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(root / "data"))
    write_tree(root, {"a": "text"})
    os.link(root / "a", root / "b")
    view = mount(root)
    with Mount(view) as asked:
        asked.trash(f"{root}/a")
    assert len(os.listdir(root / "data/Trash/files")) == 1
    assert (view / "b").read_text() == "text"


def test_a_trash_entry_of_the_first_release_is_restored(root, mount, own_state):
    no_headers = "4f53cda18c2baa0c0354bb5f9a3ecbe5ed12ab4d8e11ba873c2f11161202b945"
    record = (
        f"[Trash Info]\nPath={root}/a%20b\nDeletionDate=2027-01-02T10:00:00\n"
        f"X-Policyfs-Identity={no_headers}\n"
    )
    name = "a b.1798884000000000000"
    write_tree(
        own_state / "data/Trash", {f"files/{name}": "kept", f"info/{name}.trashinfo": record}
    )
    with Mount(mount(root)) as asked:
        asked.restore(f"{root}/a b")
    assert (root / "a b").read_text() == "kept"


def test_a_move_cannot_make_a_path_too_long_to_judge(root, mount):
    view = mount(root)
    (view / "deep").mkdir()
    fd = os.open(view / "deep", os.O_PATH)
    for _ in range((32_700 - len(str(root))) // 256):
        os.mkdir("x" * 255, dir_fd=fd)
        fd, above = os.open("x" * 255, os.O_PATH, dir_fd=fd), fd
        os.close(above)
    os.close(fd)
    (far := view / ("y" * 255) / ("y" * 255)).mkdir(parents=True)
    with pytest.raises(OSError) as refused:
        (view / "deep").rename(far / "deep")
    assert refused.value.errno == errno.ENAMETOOLONG
    sh("rm -r deep", view)


def test_a_panic_in_the_rego_engine_is_a_denial(root, mount, own_state):
    write_tree(root, {"1é": "kept", "1s": "gone"})
    policy = """allow if input.operation != "rm"
    allow if {
        input.operation == "rm"
        names := split(input.path, "/")
        time.parse_duration_ns(names[count(names) - 1]) > 0
    }"""
    view = mount(root, rego=policy)
    with pytest.raises(PermissionError):
        (view / "1é").unlink()
    (view / "1s").unlink()
    assert os.listdir(root) == ["1é"]
    log = own_state / "policyfs/daemon.log"
    assert "panicked" in log.read_text()
    log.unlink()


def test_a_daemon_out_of_descriptors_outlives_other_mounts(root, mount):
    write_tree(root, {"f": "text"})
    view = mount(root)
    resource.prlimit(daemon_pid(view), resource.RLIMIT_NOFILE, (64, 64))
    with contextlib.ExitStack() as held:
        with pytest.raises(OSError, match="Too many open files"):
            for _ in range(64):
                held.enter_context((view / "f").open())
        mount(root)
        with pytest.raises(OSError, match="Too many open files"):
            held.enter_context((view / "f").open())
    assert eventually(lambda: run("cat", view / "f").stdout) == "text"


def test_only_restricted_entries_need_a_high_inode_number(root, mount):
    write_tree(root, {"open": "", "fixed": "", "closed": ""})
    view = mount(root, levels={"fixed": "read_only", "closed": "protected"})
    listed = {entry.name: entry.inode() for entry in os.scandir(view)}
    assert listed["open"] == (root / "open").stat().st_ino
    assert listed["fixed"] == (root / "fixed").stat().st_ino | 1 << 63
    assert listed["closed"] >> 63
