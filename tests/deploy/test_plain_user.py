"""The other tests' plain user is really unprivileged, and leaves the host as it was."""

import os

import pytest

from tests.plain_user import as_plain_user
from tests.support import run, write_tree


def test_a_plain_user_mounts_and_sandboxes(root):
    write_tree(root, {"project/a.txt": "hello\n", "project/.env": "secret"})
    script = """set -e
        test "$(id -u)" != 0
        grep -q '^CapEff:.0*$' /proc/self/status
        policyfs mount project view
        trap 'policyfs unmount view' EXIT
        ls -A view
        bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev cat view/a.txt
    """
    done = as_plain_user(script, root)
    assert (done.returncode, done.stdout) == (0, "a.txt\nhello\n"), done.stderr


@pytest.mark.root
def test_the_host_keeps_its_modes_and_no_process_is_left(root):
    watched = ["/dev/fuse", root.parent, root.parent.parent]
    before = [os.stat(path).st_mode for path in watched]
    done = as_plain_user("exec 9>lock; flock 9; sleep 100 & exit 7", root)
    assert done.returncode == 7, done.stderr
    assert run("flock", "-n", root / "lock", "true").returncode == 0
    assert [os.stat(path).st_mode for path in watched] == before
