"""Opening, reading and writing behave as on a plain folder."""

import fcntl
import mmap
import os
import random
import socket
import stat
import time

import pytest

from tests.fs.calls import opened, outcome, repeating, replace
from tests.support import run, sh

CREATE = os.O_RDWR | os.O_CREAT


def test_appending_after_writing_gives_both_lines(folder):
    assert sh("echo a >f; echo b >>f; cat f", folder) == "a\nb\n"


@pytest.mark.parametrize("size", [0, 1, 4097, 128 * 1024, 128 * 1024 + 1, 3_000_001])
def test_content_comes_back_whole(folder, size):
    content = random.Random(size).randbytes(size)
    (folder / "f").write_bytes(content)
    assert (folder / "f").read_bytes() == content
    assert (folder / "f").stat().st_size == size


def test_parallel_appenders_lose_no_line(folder):
    sh("for w in a b c d; do (for i in {1..50}; do echo $w$i >>log; done) & done; wait", folder)
    expected = [f"{writer}{number}" for writer in "abcd" for number in range(1, 51)]
    assert sorted((folder / "log").read_text().split()) == sorted(expected)


def test_an_open_reader_sees_another_handles_writes(folder):
    (folder / "f").write_text("aaaa")
    with opened(folder / "f") as reader, opened(folder / "f", os.O_WRONLY) as writer:
        for number in range(1000, 1050):
            os.pwrite(writer, b"%d" % number, 0)
            assert os.pread(reader, 9, 0) == b"%d" % number


def test_truncating_cuts_and_pads(folder):
    (folder / "f").write_text("abcdef")
    os.truncate(folder / "f", 2)
    with opened(folder / "f", os.O_RDWR) as fd:
        os.ftruncate(fd, 4)
        assert os.read(fd, 9) == b"ab\0\0"
    with opened(folder / "f", os.O_WRONLY | os.O_TRUNC):
        assert (folder / "f").read_bytes() == b""


def test_a_file_past_four_gigabytes_stays_sparse(folder):
    with opened(folder / "f", CREATE) as fd:
        os.pwrite(fd, b"end", 5 << 30)
        assert os.pread(fd, 9, (5 << 30) - 1) == b"\0end"
        assert os.fstat(fd).st_blocks < 1000
        os.ftruncate(fd, 0)


def test_space_can_be_reserved_and_synced(folder):
    with opened(folder / "f", CREATE) as fd, opened(folder) as above:
        os.posix_fallocate(fd, 0, 20_000)
        os.fdatasync(fd)
        os.fsync(fd)
        os.fsync(above)
        assert os.fstat(fd).st_size == 20_000


def test_open_flags_are_honoured(folder):
    (folder / "f").touch()
    (folder / "link").symlink_to("f")
    assert outcome(os.open, folder / "f", CREATE | os.O_EXCL) == "EEXIST"
    assert outcome(os.open, folder / "f", os.O_DIRECTORY) == "ENOTDIR"
    assert outcome(os.open, folder / "link", os.O_NOFOLLOW) == "ELOOP"
    assert outcome(os.open, folder, os.O_WRONLY) == "EISDIR"


def test_a_file_created_without_write_permission_is_writable_by_its_handle(folder):
    with opened(folder / "f", CREATE, 0o444) as fd:
        os.write(fd, b"abc")
        os.ftruncate(fd, 2)
    assert (folder / "f").read_text() == "ab"


def test_a_shared_mapping_reads_and_writes(folder):
    (folder / "f").write_bytes(bytes(10_000))
    with opened(folder / "f", os.O_RDWR) as fd, mmap.mmap(fd, 0) as mapped:
        mapped[5000:5003] = b"map"
        with opened(folder / "f", os.O_WRONLY) as writer:
            os.pwrite(writer, b"write", 5003)
        assert mapped[5000:5008] == b"mapwrite"
        mapped[9999] = 1
    assert (folder / "f").read_bytes().strip(b"\0") == b"mapwrite" + bytes(4991) + b"\1"


def test_an_appending_handle_cannot_be_mapped(sides):
    """Unlike on a plain folder: a mapping would let it do more than append."""
    (sides.view / "f").write_text("abc")
    with (sides.view / "f").open("a+b") as log:
        assert outcome(mmap.mmap, log.fileno(), 0) == "ENODEV"


def test_an_unlinked_file_works_until_closed(folder):
    with opened(folder / "f", CREATE) as fd:
        os.write(fd, b"old")
        os.unlink(folder / "f")
        assert os.listdir(folder) == []
        (folder / "f").write_text("new")
        os.write(fd, b"er!")
        os.ftruncate(fd, 5)
        os.fchmod(fd, 0o600)
        os.setxattr(fd, "user.a", b"1")
        found = os.fstat(fd)
        assert (found.st_nlink, found.st_size, stat.S_IMODE(found.st_mode)) == (0, 5, 0o600)
        with opened(f"/proc/self/fd/{fd}") as again:
            assert os.read(again, 9) == b"older"
    assert (folder / "f").read_text() == "new"


def test_a_replaced_file_keeps_its_content_for_its_reader(folder):
    (folder / "f").write_text("old")
    with opened(folder / "f") as fd:
        replace(folder / "f", "newer")
        assert (os.read(fd, 9), (folder / "f").read_text()) == (b"old", "newer")


def test_a_file_that_is_being_replaced_always_opens(folder):
    path = folder / "f"
    path.write_text("whole")

    def read():
        assert (path.read_text(), path.stat().st_size) == ("whole", 5)

    with repeating(lambda: replace(path, "whole"), read, read, read):
        time.sleep(0.5)


def test_an_unlinked_fifo_works_until_closed(folder):
    assert sh(
        "mkfifo p; exec 3<>p; rm p; echo hi >&3; head -1 <&3; stat -Lc %h.%.0Z /dev/fd/3", folder
    ).startswith("hi\n0.")


def test_a_socket_can_be_bound_and_reached(folder):
    with (
        opened(folder) as at,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as server,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as client,
    ):
        server.bind(f"/proc/self/fd/{at}/s")
        client.sendto(b"hi", f"/proc/self/fd/{at}/s")
        assert server.recv(9) == b"hi"
    assert (folder / "s").is_socket()


def test_locks_exclude_other_processes(folder):
    with opened(folder / "lock", CREATE) as fd:
        fcntl.flock(fd, fcntl.LOCK_EX)
        assert run("flock", "-n", folder / "lock", "true").returncode == 1
    assert run("flock", "-n", folder / "lock", "true").returncode == 0
