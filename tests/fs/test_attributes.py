"""Modes, times and extended attributes behave as on a plain folder."""

import os

import pytest

from tests.fs.calls import outcome
from tests.support import sh


def test_the_umask_and_chmod_set_modes(folder):
    script = "umask 027; touch f; mkdir d; mkfifo p; stat -c %a f d p; chmod 4711 f; stat -c %a f"
    assert sh(script, folder).split() == ["640", "750", "640", "4711"]


@pytest.mark.parametrize("when", [0, 1_234_567_890_123_456_789, -1_500_000_000, 2**32 * 10**9])
def test_times_are_kept_to_the_nanosecond(folder, when):
    (folder / "f").touch()
    os.utime(folder / "f", ns=(when + 1, when))
    found = (folder / "f").stat()
    assert (found.st_atime_ns, found.st_mtime_ns) == (when + 1, when)


def test_each_time_can_be_set_alone_and_on_a_link(folder):
    sh("touch -d @1 f; ln -s f l; touch -ad @2 f; touch -md @3 f; touch -hd @4 l", folder)
    assert sh("stat -c '%X %Y' f; stat -c %Y l", folder) == "2 3\n4\n"


def test_looking_at_a_link_leaves_the_access_time_that_it_was_given(sides):
    sh("ln -s f l; touch -hd @4 l; stat --cached=never l", sides.view)
    assert (sides.host / "l").lstat().st_atime == 4


def test_a_new_link_in_an_old_ones_inode_has_its_own_text(sides):
    for number in range(20):
        (sides.host / "l").symlink_to(f"to{number:02}")
        assert os.readlink(sides.view / "l") == f"to{number:02}"
        (sides.view / "l").unlink()


@pytest.mark.parametrize(
    "change", ["echo >>d/f", ": >d/f", "touch d/g", "rm d/f", "mv d/f g", "mkdir d/e", "ln d/f d/g"]
)
def test_a_change_moves_the_modification_time(folder, change):
    changed = "d/f" if ">" in change else "d"
    script = f"mkdir d; echo >d/f; touch -d @1 d/f d; ls -lR >/dev/null; {change}"
    assert int(sh(f"{script}; stat -c %Y {changed}", folder)) > 1


def test_extended_attributes(folder):
    path = folder / "f"
    path.touch()
    os.setxattr(path, "user.a", b"\0\xff" * 500)
    os.setxattr(path, "user.empty", b"")
    assert outcome(os.setxattr, path, "user.a", b"", os.XATTR_CREATE) == "EEXIST"
    assert outcome(os.setxattr, path, "user.b", b"", os.XATTR_REPLACE) == "ENODATA"
    assert os.getxattr(path, "user.a") == b"\0\xff" * 500
    os.removexattr(path, "user.a")
    assert outcome(os.getxattr, path, "user.a") == "ENODATA"
    assert [name for name in os.listxattr(path) if name.startswith("user.")] == ["user.empty"]


def test_an_acl_is_kept_and_changes_the_mode(folder):
    script = "touch f; chmod 600 f; setfacl -m u:12345:rw f; stat -c %a f; getfacl -cn f"
    assert {"660", "user:12345:rw-"} <= set(sh(script, folder).split())


def test_access_follows_the_mode(folder):
    (folder / "f").touch(0o644)
    assert os.access(folder / "f", os.R_OK | os.W_OK)
    assert not os.access(folder / "f", os.X_OK)
    (folder / "f").chmod(0o755)
    assert os.access(folder / "f", os.X_OK)


def test_statfs_describes_the_real_disk(folder, tmp_path):
    shown, real = os.statvfs(folder), os.statvfs(tmp_path)
    assert (shown.f_blocks, shown.f_frsize, shown.f_namemax) == (real.f_blocks, real.f_frsize, 255)
