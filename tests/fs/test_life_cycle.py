"""Mounting, status and unmounting."""

import json
import os
import signal

import pytest

from tests.fs.calls import opened, outcome
from tests.fs.daemons import PRIVATE_NAMESPACE, has_ended, serving, stopped
from tests.plain_user import as_plain_user
from tests.support import POLICYFS, daemon_pid, eventually, is_mounted, policyfs, run, write_tree


def status_of(view):
    listed = json.loads(policyfs("status", "--json").stdout)
    return next((each for each in listed if each["mountpoint"] == str(view)), None)


def test_a_mount_is_live_on_return_and_its_daemon_ends_with_it(mount, root):
    view = mount(write_tree(root, {"f": "text"}))
    assert (view / "f").read_text() == "text"
    pid = daemon_pid(view)
    assert {"state": "live", "roots": [str(root)], "pid": pid}.items() <= status_of(view).items()
    assert f"{view}  {root}" in policyfs("status").stdout

    assert policyfs("unmount", view).returncode == 0
    assert (os.listdir(view), status_of(view)) == ([], None)
    eventually(lambda: has_ended(pid))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("view", "root"),
        ("missing view", "missing"),
        ("root/f view", "root/f"),
        ("root root", "mountpoint"),
        ("full/inner full", "mountpoint"),
        ("root full", "not empty"),
        ("root root/f", "Not a directory"),
        ("root missing/view", "No such file"),
        ("-c root/f root view", "root/f"),
    ],
)
def test_a_mount_that_cannot_start_says_why_in_one_line(tmp_path, arguments, cause):
    write_tree(tmp_path, {"root/f": "{", "full/inner/": ""})
    done = policyfs("mount", *arguments.split(), cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert cause in done.stderr
    assert not is_mounted(tmp_path / arguments.split()[-1])


def test_the_kernels_refusal_is_passed_on(root, tmp_path):
    script = 'mount -t tmpfs none /dev; exec "$@"'
    command = [POLICYFS, "mount", root, tmp_path / "view"]
    done = run(*PRIVATE_NAMESPACE, "sh", "-ec", script, "sh", *command)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "device not found" in done.stderr


def test_a_mountpoint_in_use_is_left_alone(mount, root):
    view = mount(root)
    pid = daemon_pid(view)
    done = policyfs("mount", root, view)
    assert (done.returncode, daemon_pid(view)) == (2, pid)
    assert "already" in done.stderr


def test_unmounting_a_plain_folder_is_refused(root):
    done = policyfs("unmount", root)
    assert done.returncode == 2
    assert "not a policyfs mountpoint" in done.stderr


def test_odd_characters_in_the_paths_stay_text(mount, tmp_path):
    root = write_tree(tmp_path / "a,allow_other \\ é", {"f": "text"})
    view = mount(root, at=tmp_path / "b,c \\040")
    try:
        assert (view / "f").read_text() == "text"
        assert status_of(view)["roots"] == [str(root)]
    finally:
        assert policyfs("unmount", view).returncode == 0


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP], ids=str)
def test_a_signal_unmounts_even_while_busy(root, tmp_path, sent):
    with serving(tmp_path, root) as (daemon, view, _):
        assert daemon_pid(view) == daemon.pid
        fd = os.open(view / "f", os.O_WRONLY | os.O_CREAT)
        os.write(fd, b"kept")
        daemon.send_signal(sent)
        assert daemon.wait(20) == 0
        assert not is_mounted(view)
        assert outcome(os.write, fd, b"refused") == "ENOTCONN"
        outcome(os.close, fd)
    assert (root / "f").read_text() == "kept"


def test_a_busy_mount_stays_until_asked_lazily_and_then_serves_its_users(root, tmp_path):
    with serving(tmp_path, root) as (daemon, view, _):
        with opened(view / "f", os.O_WRONLY | os.O_CREAT) as fd:
            done = policyfs("unmount", view)
            assert (done.returncode, is_mounted(view)) == (1, True)
            assert "busy" in done.stderr and "--lazy" in done.stderr
            assert policyfs("unmount", "--lazy", view).returncode == 0
            assert not is_mounted(view)
            os.write(fd, b"kept")
        assert daemon.wait(20) == 0
    assert (root / "f").read_text() == "kept"


def test_a_dead_mount_is_reported_takes_no_writes_and_can_be_unmounted(mount, root):
    view = mount(root)
    pid = daemon_pid(view)
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: has_ended(pid))
    assert outcome((view / "f").write_text, "lost") in ("ENOTCONN", "ECONNABORTED")
    assert status_of(view)["state"] == "dead"
    assert policyfs("unmount", view).returncode == 0
    assert os.listdir(view) == []


def test_status_is_not_held_up_by_a_stopped_daemon(root, tmp_path):
    with serving(tmp_path, root) as (daemon, view, _), stopped(daemon.pid):
        assert str(view) in policyfs("status", timeout=10).stdout


def test_a_stopped_daemons_mount_can_be_unmounted_lazily(root, tmp_path):
    with serving(tmp_path, root) as (daemon, view, _), stopped(daemon.pid):
        assert policyfs("unmount", "--lazy", view, timeout=10).returncode == 0
        assert not is_mounted(view)


def test_the_whole_life_cycle_as_a_plain_user(tmp_path):
    script = """
        trap 'cd /; fusermount3 -quz $OLDPWD/view || true' EXIT
        pid() { policyfs status | grep -F "$PWD/view" | grep -oP 'pid \\K[0-9]+'; }
        mkdir root; policyfs mount root view
        echo kept >view/f; chmod 400 view/f
        (echo no >view/f) 2>/dev/null || echo read-only
        (exec 3<view/f; policyfs unmount view 2>/dev/null) || echo busy
        kill -KILL $(pid); while stat -f view &>/dev/null; do sleep 0.02; done
        policyfs mount root view; cat view/f
        kill -TERM $(pid); while grep -qF " $PWD/view " /proc/self/mounts; do sleep 0.02; done
        policyfs mount root view; policyfs unmount view; ls -A view"""
    done = as_plain_user(script, tmp_path)
    assert (done.returncode, done.stdout) == (0, "read-only\nbusy\nkept\n"), done.stderr
