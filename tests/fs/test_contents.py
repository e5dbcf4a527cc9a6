"""Holes, copies, unnamed files and mappings, beside other readers and the host."""

import ctypes
import mmap
import os

import pytest

from tests.fs.calls import opened, outcome, repeating
from tests.support import sh, write_tree

PUNCH_HOLE = 0x03
MIB = 1 << 20
_libc = ctypes.CDLL(None, use_errno=True)


def punch(fd, offset, length):
    if _libc.fallocate(fd, PUNCH_HOLE, ctypes.c_int64(offset), ctypes.c_int64(length)):
        raise OSError(ctypes.get_errno(), "fallocate")


def name(fd, path):
    with opened(path.parent) as folder:
        os.link(f"/proc/self/fd/{fd}", path.name, dst_dir_fd=folder)


def test_appends_beside_a_reader_are_written_once(sides):
    (sides.view / "log").touch()
    with repeating((sides.view / "log").read_bytes):
        for number in range(2000):
            with open(sides.view / "log", "a") as log:
                log.write(f"{number}\n")
    assert (sides.host / "log").read_text().split() == [str(number) for number in range(2000)]


def test_a_hole_is_punched_found_and_seen_by_a_reader(folder):
    (folder / "f").write_bytes(b"x" * 3 * MIB)
    with opened(folder / "f", os.O_RDWR) as fd, opened(folder / "f") as reader:
        assert os.pread(reader, 2, MIB - 1) == b"xx"
        punch(fd, MIB, MIB)
        assert os.pread(reader, 2, MIB - 1) == b"x\0"
        assert os.lseek(reader, 0, os.SEEK_HOLE) == MIB
        assert os.lseek(reader, MIB, os.SEEK_DATA) == 2 * MIB
        assert outcome(os.lseek, reader, 3 * MIB, os.SEEK_DATA) == "ENXIO"


def test_a_range_is_copied(folder):
    write_tree(folder, {"a": "0123456789", "b": "abcd"})
    with opened(folder / "a") as source, opened(folder / "b", os.O_RDWR) as target:
        assert os.pread(target, 9, 0) == b"abcd"
        assert os.copy_file_range(source, target, 99, 5, 2) == 5
        assert os.pread(target, 99, 0) == b"ab56789"


def test_an_unnamed_file_works_and_can_be_given_a_name(folder):
    with opened(folder, os.O_TMPFILE | os.O_RDWR, 0o640) as fd:
        os.write(fd, b"draft")
        os.fchmod(fd, 0o600)
        assert (os.fstat(fd).st_nlink, os.listdir(folder)) == (0, [])
        name(fd, folder / "f")
        os.write(fd, b"!")
        assert os.path.samestat(os.fstat(fd), (folder / "f").stat())
    assert (folder / "f").read_text() == "draft!"
    assert (folder / "f").stat().st_mode & 0o777 == 0o600


def test_statx_is_answered(folder):
    (folder / "f").write_text("abc")
    assert sh("stat -c '%s %W' f", folder).split()[0] == "3"


def test_none_of_them_gets_round_the_policy(mount, root):
    write_tree(root, {"log": "kept", "fixed/": ""})
    rego = 'allow if [input.operation, input.path] != ["writeFile", "%s"]' % (root / "log")
    view = mount(root, levels={"fixed": "read_only", "*.h": "hidden"}, rego=rego)
    with opened(view / "log", os.O_WRONLY | os.O_APPEND) as fd:
        assert outcome(punch, fd, 0, 4) == "EACCES"
    assert outcome(os.open, view / "fixed", os.O_TMPFILE | os.O_RDWR) == "ENOTSUP"
    with opened(view, os.O_TMPFILE | os.O_RDWR) as fd:
        assert outcome(name, fd, view / "fixed/f") == "EACCES"
        assert outcome(name, fd, view / "f.h") in ("EACCES", "ENOENT")
    assert sh("find . -type f; cat log", root) == "./log\nkept"


@pytest.mark.parametrize("earlier", ["read", "written", "truncated"])
def test_a_mapping_keeps_what_the_host_wrote_to_other_bytes(sides, earlier):
    host, view = sides.host / "f", sides.view / "f"
    host.write_bytes(b"." * 6000)
    view.read_bytes()
    with opened(view, os.O_RDWR) as fd, mmap.mmap(fd, 6000) as memory:
        assert memory[:] == b"." * 6000
        if earlier == "written":
            os.pwrite(fd, b"." * 4096, 0)
        elif earlier == "truncated":
            os.ftruncate(fd, 5000)
            os.pwrite(fd, b"." * 1000, 5000)
        memory[0:1], memory[5999:6000] = b"M", b"M"
        with opened(host, os.O_WRONLY) as real:
            os.pwrite(real, b"H", 1)
            os.pwrite(real, b"H", 5998)
        memory.flush()
        assert host.read_bytes() == b"MH" + b"." * 5996 + b"HM"
        memory[0:1] = b"."
    assert host.read_bytes()[:2] == b".H"
