"""The command leaves no program in the project that would run with the caller's rights."""

import shlex
import stat
import sys

import pytest

from tests.plain_user import as_plain_user
from tests.sandbox.helpers import output
from tests.support import run

ATTEMPTS = """
import mmap, os, stat
open("by-chmod", "w").close(); os.chmod("by-chmod", 0o6755)
os.fchmod(os.open("by-fchmod", os.O_CREAT | os.O_WRONLY), 0o6755)
os.close(os.open("by-open", os.O_CREAT | os.O_WRONLY, 0o6755))
os.mknod("by-mknod", stat.S_IFREG | 0o6755)
unnamed = os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o6755)
os.link(str(unnamed), "by-link", src_dir_fd=os.open("/proc/self/fd", os.O_PATH))
os.write(os.open("written", os.O_WRONLY), b"x")
os.write(os.open("appended", os.O_WRONLY | os.O_APPEND), b"x")
os.close(os.open("emptied", os.O_WRONLY | os.O_TRUNC))
os.truncate("cut", 1)
os.posix_fallocate(os.open("grown", os.O_WRONLY), 0, 9000)
os.copy_file_range(os.open("untouched", os.O_RDONLY), os.open("copied", os.O_WRONLY), 2)
with mmap.mmap(os.open("mapped", os.O_RDWR), 0) as pages:
    pages[:1] = b"x"
    pages.flush()
os.mkdir("shared"); os.chmod("shared", 0o2775)
"""
EXISTING = "written appended emptied cut grown copied mapped untouched"


def as_caller(script, cwd):
    return run("bash", "-c", script, cwd=cwd)


@pytest.mark.parametrize("start", [as_caller, as_plain_user])
def test_no_new_or_changed_file_has_a_set_id_bit(root, start):
    script = f"""set -e; umask 022
        for each in {EXISTING}; do echo old >$each; chmod 6755 $each; done
        policyfs run -- {shlex.join([sys.executable, "-c", ATTEMPTS])}"""
    output(start(script, root))
    modes = {each.name: stat.S_IMODE(each.stat().st_mode) for each in root.iterdir()}
    assert len(modes) == 14
    assert {name: mode for name, mode in modes.items() if mode != 0o755} == {
        "untouched": 0o6755,
        "shared": 0o2775,
    }
