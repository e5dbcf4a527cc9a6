"""Locks hold between the host and every mount."""

import contextlib
import fcntl
import mmap
import os
import signal
import sqlite3
import struct
import subprocess
import sys
import threading

import pytest

from tests.fs.calls import opened, outcome, repeating
from tests.fs.daemons import descriptors
from tests.support import POLICYFS, REPO, TIMEOUT, daemon_pid, eventually, write_tree

KINDS = ["flock", "posix", "ofd"]
WRITE, READ, UNLOCK = fcntl.F_WRLCK, fcntl.F_RDLCK, fcntl.F_UNLCK
FLOCK = struct.Struct("hhqqi4x")


def lock(fd, kind, mode=WRITE, waits=False, start=0, length=0):
    if kind == "flock":
        operation = {WRITE: fcntl.LOCK_EX, READ: fcntl.LOCK_SH, UNLOCK: fcntl.LOCK_UN}[mode]
        fcntl.flock(fd, operation | (0 if waits else fcntl.LOCK_NB))
    else:
        command = (fcntl.F_SETLK if kind == "posix" else fcntl.F_OFD_SETLK) + waits
        fcntl.fcntl(fd, command, FLOCK.pack(mode, 0, start, length, 0))


def is_free(path, kind, mode=WRITE, **span):
    """Asked as an owner of its own."""
    with opened(path, os.O_RDWR) as fd:
        free = outcome(lock, fd, "flock" if kind == "flock" else "ofd", mode, **span) is None
        lock(fd, "flock" if kind == "flock" else "ofd", UNLOCK)
        return free


@contextlib.contextmanager
def process(script, *arguments, **options):
    start = "import os, sys, signal; from tests.fs.test_locks import *; a = sys.argv[1:]\n"
    command = [sys.executable, "-c", start + script, *map(str, arguments)]
    with subprocess.Popen(command, cwd=REPO, stdout=subprocess.PIPE, text=True, **options) as child:
        try:
            yield child
        finally:
            child.kill()


def waiters(path):
    inode = f":{path.stat().st_ino} "
    with open("/proc/locks") as table:
        return sum("->" in line and inode in line for line in table)


def count(path, kind, times):
    with opened(path, os.O_RDWR) as fd:
        for _ in range(times):
            lock(fd, kind, waits=True)
            value = int(os.pread(fd, 99, 0))
            os.pwrite(fd, b"%d" % (value + 1), 0)
            lock(fd, kind, UNLOCK)


@pytest.fixture
def both(shared_folder):
    with shared_folder("default") as sides:
        yield sides


@pytest.fixture
def file(both):
    (both.host / "f").write_text("0")
    return both.host / "f", both.view / "f"


@pytest.mark.parametrize("kind", KINDS)
def test_a_counter_shared_by_the_host_and_two_mounts_is_exact(both, file, mount, kind):
    paths = [*file, mount(both.host) / "f"]
    threads = [threading.Thread(target=count, args=(path, kind, 400)) for path in paths]
    [thread.start() for thread in threads]
    [thread.join(TIMEOUT) for thread in threads]
    assert file[0].read_text() == "1200"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("holder", [0, 1])
def test_each_side_keeps_the_other_out_until_it_closes(file, kind, holder):
    other = file[1 - holder]
    with opened(file[holder], os.O_RDWR) as fd:
        lock(fd, kind, READ)
        assert is_free(other, kind, READ)
        assert not is_free(other, kind)
        lock(fd, kind)
        assert not is_free(other, kind, READ)
    eventually(lambda: is_free(other, kind))


def test_ranges_are_kept_apart_and_their_holder_is_named(file):
    host, view = file
    with opened(view, os.O_RDWR) as fd, opened(view, os.O_RDWR) as asker:
        lock(fd, "ofd", start=10, length=5)
        assert is_free(host, "ofd", start=0, length=10)
        assert is_free(host, "ofd", start=15)
        assert not is_free(host, "ofd", start=14, length=1)
        answer = fcntl.fcntl(asker, fcntl.F_GETLK, FLOCK.pack(READ, 0, 0, 0, 0))
        assert FLOCK.unpack(answer) == (WRITE, 0, 10, 5, os.getpid())


def test_a_process_is_one_owner_and_any_close_ends_its_locks(file):
    host, view = file
    with opened(view) as reader, opened(view, os.O_RDWR) as writer:
        lock(reader, "posix", READ, start=0, length=4)
        lock(writer, "posix", start=2, length=4)
        assert not is_free(host, "ofd", start=0, length=1)
        assert not is_free(host, "ofd", READ, start=5, length=1)
        os.close(os.open(view, os.O_RDONLY))
        assert is_free(host, "ofd")


@pytest.mark.parametrize("kind", KINDS)
def test_a_waiter_holds_up_nobody_and_a_killed_holder_frees_it(file, kind):
    host, view = file
    take = "fd = os.open(a[0], os.O_RDWR); lock(fd, a[1], waits=True); print(flush=True)\n"
    with process(take + "signal.pause()", view, kind) as holder:
        holder.stdout.readline()
        with process(take, view, kind) as waiter:
            eventually(lambda: waiters(host) == 1)
            assert view.read_text() == "0"
            holder.kill()
            assert waiter.wait(TIMEOUT) == 0


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_ends_a_wait_and_leaves_nothing_behind(both, file, kind, sent):
    host, view = file
    script = """fd = os.open(a[0], os.O_RDWR)
signal.signal(signal.SIGINT, lambda *_: os._exit(7))
lock(fd, a[1], waits=True)"""
    daemon = daemon_pid(both.view.parent)
    with opened(host, os.O_RDWR) as fd:
        lock(fd, kind)
        with process(script, view, kind) as waiter:
            eventually(lambda: waiters(host) == 1)
            while_waiting = descriptors(daemon)
            waiter.send_signal(sent)
            assert waiter.wait(10) == (7 if sent == signal.SIGINT else -sent)
        assert waiters(host) == 0
    eventually(lambda: descriptors(daemon) < while_waiting)
    assert is_free(host, kind)


def test_a_signal_that_comes_while_a_mapping_is_written_back_ends_the_wait(file):
    host, view = file
    script = """fd = os.open(a[0], os.O_RDWR); os.ftruncate(fd, 16 << 20)
memory = mmap.mmap(fd, 0); memory.write(b"x" * (16 << 20))
signal.signal(signal.SIGALRM, lambda *_: os._exit(7)); signal.setitimer(signal.ITIMER_REAL, 0.01)
lock(fd, "flock", READ, waits=True)"""
    with opened(host, os.O_RDWR) as fd:
        lock(fd, "flock")
        with process(script, view) as waiter:
            try:
                assert waiter.wait(20) == 7
            finally:
                lock(fd, "flock", UNLOCK)


def test_a_mapping_is_current_under_a_lock_and_written_before_its_end(file):
    host, view = file
    with opened(view, os.O_RDWR) as fd, mmap.mmap(fd, 1) as memory:
        for digit in b"123":
            assert memory[0] == host.read_bytes()[0]
            with opened(host, os.O_WRONLY) as real:
                os.write(real, b"h")
            lock(fd, "ofd")
            assert memory[:] == b"h"
            memory[0] = digit
            lock(fd, "ofd", UNLOCK)
            assert host.read_bytes() == bytes([digit])


def test_a_read_only_sqlite_reader_never_sees_half_a_transaction(both):
    with contextlib.closing(sqlite3.connect(both.host / "db", check_same_thread=False)) as writer:
        writer.executescript("""pragma synchronous=off; create table a(n); create table b(n);
            insert into a values(0); insert into b values(0)""")

        def move():
            with writer:
                writer.execute("update a set n = n + 1")
                writer.execute("update b set n = n - 1")
            threading.Event().wait(0.001)

        reader = sqlite3.connect(f"file:{both.view}/db?mode=ro", uri=True, timeout=30)
        rows = []

        def has_met_several_transactions():
            rows.extend(reader.execute("select a.n, b.n from a, b").fetchone() for _ in range(200))
            return len(set(rows)) > 5

        with contextlib.closing(reader), repeating(move):
            eventually(has_met_several_transactions, within=60)
    assert [row for row in rows if sum(row)] == []


@pytest.mark.parametrize("first", [0, 1])
def test_the_second_side_cannot_share_lmdbs_lock_file(both, first):
    """These are the locks that mdb_env_open takes before it maps the file."""
    paths = [write_tree(both.host, {"lock.mdb": ""}) / "lock.mdb", both.view / "lock.mdb"]
    with opened(paths[first], os.O_RDWR) as fd, opened(paths[1 - first], os.O_RDWR) as second:
        lock(fd, "ofd", length=1)
        lock(fd, "ofd", READ, length=1)
        assert is_free(paths[first], "ofd", READ, length=1)
        refusal = outcome(lock, second, "ofd", READ, waits=first == 0, length=1)
        assert refusal == ("EBUSY" if first == 0 else "EAGAIN")


def test_a_second_run_waits_for_the_first_ones_empty_lock_file(root):
    def locked(script):
        command = [POLICYFS, "run", "--no-network", "--", "sh", "-c"]
        command.append(f"exec 3<>build.lock; flock 3; {script}")
        return subprocess.Popen(command, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    with locked("echo; read line; echo first >>log") as first:
        first.stdout.readline()
        with locked("echo second >>log") as second:
            eventually(lambda: waiters(root / "build.lock") == 1, within=30)
            first.stdin.close()
            assert second.wait(TIMEOUT) == 0
    assert (root / "log").read_text() == "first\nsecond\n"


def test_a_record_that_the_host_appended_under_the_lock_is_always_read(file):
    """Each append also sends an event, which crosses with the reader's question for the size."""
    host, view = file
    with opened(host, os.O_WRONLY | os.O_APPEND) as writer, opened(view) as reader:

        def append():
            lock(writer, "ofd", waits=True)
            os.write(writer, b"x")
            os.utime(host)
            lock(writer, "ofd", UNLOCK)
            threading.Event().wait(0.0002)

        with repeating(append):
            for _ in range(1500):
                lock(reader, "ofd", READ, waits=True)
                try:
                    assert len(os.pread(reader, 1 << 20, 0)) == host.stat().st_size
                finally:
                    lock(reader, "ofd", UNLOCK)


def test_a_killed_holders_posix_lock_ends_though_its_child_has_the_descriptor(file):
    host, view = file
    with opened(view, os.O_WRONLY) as fd:
        script = f"lock({fd}, 'posix'); print(flush=True); signal.pause()"
        with process(script, pass_fds=[fd]) as holder:
            holder.stdout.readline()
            assert not is_free(host, "ofd")
        assert is_free(host, "ofd")
