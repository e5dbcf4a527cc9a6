"""Descriptors, watches, memory and wake-ups stay bounded."""

import contextlib
import os
import time

import pytest

from tests.fs.calls import outcome
from tests.fs.daemons import descriptors, memory_kib, serving, times_scheduled, watches
from tests.plain_user import as_plain_user
from tests.support import daemon_pid, eventually, sh, write_tree


def test_five_thousand_files_are_listed_and_read_within_1024_descriptors(root, tmp_path):
    write_tree(root, {f"{number}": "x" for number in range(5000)})
    with serving(tmp_path, root, setup="ulimit -n 1024") as (daemon, view, _):
        before = descriptors(daemon.pid)
        assert sh("ulimit -n 1024; ls -l | grep -c ^-; cat * | wc -c", view) == "5000\n5000\n"
        eventually(lambda: descriptors(daemon.pid) <= before)  # the search may have had one open


def test_a_daemon_sleeps_undisturbed_once_both_sides_are_quiet(mount, root):
    view = mount(root)
    pid = daemon_pid(view)
    write_tree(view, {f"ours/{number}": "x" for number in range(50)})
    write_tree(root, {f"ours/{number}": "the host's" for number in range(50)})

    def sleeps_through():
        before = times_scheduled(pid)
        time.sleep(0.5)
        return before[0] == "S" and times_scheduled(pid) == before

    eventually(sleeps_through)


def test_a_daemon_out_of_descriptors_says_so_and_recovers(root, tmp_path):
    write_tree(root, {"d/f": "text", "d/g": "", "late/f": "late"})
    with serving(tmp_path, root, setup="ulimit -n 64") as (_, view, _):
        with contextlib.ExitStack() as files:
            results = [outcome(lambda: files.enter_context(open(view / "d/f"))) for _ in range(64)]
            assert results[-1] == "EMFILE"
            assert outcome((view / "late/f").read_text) == "EMFILE"
            (root / "d/g").write_text("changed")
        eventually(lambda: outcome((view / "late/f").read_text) == "late")
        assert sh("cat d/f d/g", view) == "textchanged"


def test_a_daemon_that_can_start_no_thread_goes_on(root):
    script = """policyfs mount p m; trap 'fusermount3 -uz m' EXIT
        info=$(getfattr --only-values -n system.policyfs.info m)
        prlimit --nproc=1 --pid $(echo "$info" | grep -oP 'pid": \\K\\d+')
        flock m/f sh -c 'flock -w 5 m/f true; sync m/f; cat m/f'
        echo new >p/g; mv p/g p/f; sleep 0.2; cat m/f"""
    done = as_plain_user(script, write_tree(root, {"p/f": "old\n"}))
    assert done.stdout == "old\nnew\n"
    assert "No locks available" in done.stderr


def test_churn_and_refusals_leave_nothing_behind(mount, root):
    view = mount(write_tree(root, {".env": "A=b", "ro": ""}), levels={"ro": "read_only"})
    pid = daemon_pid(view)

    def churn(numbers):
        for number in numbers:
            folder = write_tree(view / f"d{number}", {"f": "text"})
            (folder / "f").rename(folder / "g")
            assert os.listdir(folder) == ["g"]
            assert outcome(os.open, view / "ro", os.O_RDWR) == "EACCES"
            assert outcome(os.open, view / ".env", os.O_RDONLY) == "ENOENT"
            (folder / "g").unlink()
            folder.rmdir()

    os.listdir(view)  # which waits for the search for links
    held = (descriptors(pid), watches(pid))
    churn(range(300))
    warm = memory_kib(pid)
    churn(range(300, 1800))
    eventually(lambda: descriptors(pid) <= held[0] + 1)  # the audit log
    eventually(lambda: watches(pid) == held[1])
    assert memory_kib(pid) - warm < 1024  # keeping these nodes would take twice that


@pytest.mark.root
def test_what_the_kernel_forgets_is_released_and_found_again(mount, root):
    view = mount(write_tree(root, {f"d{number}/e/f": "x" for number in range(100)}))
    pid = daemon_pid(view)
    searched = 201  # the search for links watches every folder for good
    for _ in range(2):
        assert sh("cat */e/f", view) == "x" * 100
        assert watches(pid) == 201 + searched
        sh(f"mount -i -o remount {view}", "/")  # empties this mount's name cache
        eventually(lambda: watches(pid) == 1 + searched)
