"""When things go wrong, nothing is lost and nothing leaks."""

import contextlib
import itertools
import os
import random
import signal
import sqlite3
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.fs.calls import EXCHANGE, opened, outcome, rename, repeating
from tests.fs.daemons import PRIVATE_NAMESPACE, has_ended, serving, stopped, watches
from tests.support import daemon_pid, eventually, run, sh, snapshot, write_tree


def test_every_acknowledged_write_survives_sigkill_and_the_mount_starts_again(mount, root):
    view = mount(root)
    pid, acknowledged = daemon_pid(view), {}

    def write_until_refused(name, flags):
        with contextlib.suppress(OSError), opened(view / name, flags | os.O_CREAT) as fd:
            for number in itertools.count():
                line = b"%d\n" % number
                assert os.write(fd, line) == len(line)
                acknowledged.setdefault(name, []).append(line)

    modes = {"w": os.O_WRONLY, "rw": os.O_RDWR, "a": os.O_WRONLY | os.O_APPEND}
    with ThreadPoolExecutor() as pool:
        writers = pool.map(write_until_refused, modes, modes.values())
        try:
            eventually(lambda: all(len(acknowledged.get(name, ())) > 300 for name in modes))
        finally:
            os.kill(pid, signal.SIGKILL)
        list(writers)
    eventually(lambda: has_ended(pid))
    mount(root, at=view)
    for name, lines in acknowledged.items():
        assert (view / name).read_bytes().startswith(b"".join(lines))


def test_a_full_disk_is_reported_and_recovered_from(tmp_path):
    setup = "mkdir root; mount -t tmpfs -o size=1m,nr_inodes=20 none root; echo precious >root/f"
    with serving(tmp_path, "root", setup=setup, prefix=PRIVATE_NAMESPACE) as (_, view, base):
        for flags in (os.O_WRONLY, os.O_RDWR):
            with opened(view / "big", flags | os.O_CREAT | os.O_TRUNC) as fd:
                written = 0
                while isinstance(count := outcome(os.write, fd, b"x" * 300_000), int):
                    written += count
            assert count == "ENOSPC"
            assert (view / "big").read_bytes() == (base / "root/big").read_bytes() == b"x" * written
        assert os.statvfs(view).f_bavail == 0
        assert "No space" in run("sed", "-i", "s/p/P/", "f", cwd=view).stderr
        assert "ENOSPC" in [outcome((view / str(number)).mkdir) for number in range(20)]
        assert sh("rm big; echo again >>f; cp f g; cat g", view) == "precious\nagain\n"


CHANGES = (
    "echo more >>d3/f; rm d4/f; echo new >d5/absent; mv d6 moved; chmod 700 d7; echo S >d8/.env"
)


def assert_follows_the_host(host, view, meanwhile):
    assert snapshot(view) == snapshot(host)
    assert not (view / "d5/absent").exists()
    with meanwhile:
        sh(CHANGES, host)
    assert (view / "d3/f").read_text() == "textmore\n"
    eventually(lambda: (view / "d5/absent").exists() and not (view / "d4/f").exists())
    expected = snapshot(host)
    del expected["d8/.env"]
    eventually(lambda: outcome(snapshot, view) == expected)


@pytest.fixture
def ten_folders(root):
    return write_tree(root, {f"d{number}/f": "text" for number in range(10)})


def test_the_view_recovers_from_an_inotify_overflow(mount, ten_folders):
    view = mount(ten_folders)

    @contextlib.contextmanager
    def queue_overflowing():
        with stopped(daemon_pid(view)):
            for number in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())):
                os.utime(ten_folders / f"d{number % 2}/f")  # equal neighbours would be merged
            os.utime(ten_folders / "d2/f")
            yield

    assert_follows_the_host(ten_folders, view, queue_overflowing())


@pytest.mark.parametrize(("limit", "value"), [("watches", 2), ("instances", 0)])
def test_the_view_follows_the_host_when_inotify_runs_out(ten_folders, tmp_path, limit, value):
    setup = f"echo {value} >/proc/sys/user/max_inotify_{limit}"
    with serving(tmp_path, "root", setup=setup, prefix=PRIVATE_NAMESPACE) as (daemon, view, _):
        assert_follows_the_host(ten_folders, view, contextlib.nullcontext())
        assert watches(daemon.pid) <= value
        sh("ln d8/.env d9/innocent", ten_folders)
        assert outcome((view / "d9/innocent").read_text) == "ENOENT"


@pytest.mark.parametrize("target", ["../outside", "secrets"])
def test_a_folder_swapped_for_a_symlink_leads_nowhere_closed(mount, root, tmp_path, target):
    closed = write_tree(root / target, {"f": "SECRET", "SECRET": ""})
    write_tree(root, {"d/f": "public"})
    (root / "link").symlink_to(target)
    view, before, seen = mount(root, levels={"secrets": "hidden"}), snapshot(closed), Counter()
    actions = [
        (view / "d/f").read_text,
        lambda: " ".join(os.listdir(view / "d")),
        lambda: (view / "d/new").write_text("x") and "written",
        lambda: (view / "d/f").chmod(0o640),
    ]
    with repeating(lambda: rename(root / "d", root / "link", EXCHANGE)):
        deadline = time.monotonic() + 1
        while time.monotonic() < deadline or not (seen["public"] and seen["written"]):
            seen.update(str(outcome(action)) for action in actions)
    assert not [result for result in seen if "SECRET" in result or result == "EIO"]
    assert snapshot(closed) == before


def test_a_file_swapped_for_a_fifo_does_not_stall_the_daemon(sides):
    host, view = sides
    write_tree(host, {"f": "text", "other": "fine"})
    os.mkfifo(host / "fifo")
    with repeating(lambda: rename(host / "f", host / "fifo", EXCHANGE)):
        for flags in [os.O_RDONLY, os.O_WRONLY, os.O_RDWR] * 50:
            with contextlib.suppress(OSError):
                os.close(os.open(view / "f", flags | os.O_NONBLOCK))
    assert (view / "other").read_text() == "fine"


def test_a_stuck_fsync_holds_up_nobody_else(mount, tmp_path):
    write_tree(tmp_path, {"real/": "", "fast/f": "text"})
    slow_disk = mount(tmp_path / "real", at=tmp_path / "slow")
    view = mount(slow_disk, tmp_path / "fast")
    threads = Path(f"/proc/{daemon_pid(view)}/task")
    with opened(view / "slow/f", os.O_WRONLY | os.O_CREAT) as fd:
        syncing = threading.Thread(target=os.fsync, args=[fd])
        with stopped(daemon_pid(slow_disk)):
            syncing.start()
            eventually(lambda: len(os.listdir(threads)) > 1)
            # No child: on Linux 6.1, closing its copy of the descriptor would wait for the fsync.
            assert (view / "fast/f").read_text() == "text"
            assert syncing.is_alive()
        syncing.join()


def test_killed_clients_leave_the_mount_working(sides):
    write_tree(sides.host, {f"d/{number}": "text" for number in range(50)})
    loop = "while :; do echo x >f; : d/*; read -r _ <d/1; done"
    for _ in range(5):
        clients = [subprocess.Popen(["bash", "-c", loop], cwd=sides.view) for _ in range(8)]
        time.sleep(0.03)
        for client in clients:
            client.kill()
            client.wait(10)
    assert (sides.view / "d/1").read_text() == "text"


@pytest.mark.parametrize("journal", ["wal", "delete"])
def test_sqlite_written_from_both_sides_is_busy_but_never_corrupt(sides, journal):
    sh(f"sqlite3 db 'pragma journal_mode={journal}; create table t(side, filler)'", sides.host)
    committed, pauses = Counter(), random.Random(1)

    def write(side):
        try:
            with contextlib.closing(sqlite3.connect(side / "db", timeout=0.02)) as database:
                database.execute("pragma synchronous=off")
                for _ in range(3):
                    with database:
                        database.execute("insert into t values(?, randomblob(3000))", [str(side)])
                    committed[str(side)] += 1
        except sqlite3.OperationalError as error:
            assert error.sqlite_errorname.startswith("SQLITE_BUSY"), error
        time.sleep(pauses.expovariate(100))  # so that neither side starves the other

    with repeating(lambda: write(sides.host), lambda: write(sides.view)):
        eventually(lambda: all(committed[str(side)] > 90 for side in sides), within=30)
    with contextlib.closing(sqlite3.connect(sides.host / "db")) as database:
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
        assert dict(database.execute("select side, count(*) from t group by side")) == committed
