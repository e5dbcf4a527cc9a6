"""stress-ng's filesystem stressors, verifying what they read."""

import os

from tests.fs.daemons import descriptors
from tests.support import daemon_pid, eventually, run, sh

STRESSORS = """
    --hdd 1 --hdd-bytes 2m --hdd-opts wr-rnd,rd-rnd --hdd-ops 300
    --readahead 1 --readahead-bytes 2m --readahead-ops 100
    --mmap 1 --mmap-file --mmap-bytes 256k --mmap-ops 3
    --dentry 1 --dentries 64 --dentry-ops 300
    --dir 1 --dir-dirs 64 --dir-ops 300
    --rename 1 --rename-ops 300
    --chmod 1 --chmod-ops 5
    --utime 1 --utime-ops 100
    --lockf 1 --lockf-nonblock --lockf-ops 300
    --xattr 1 --xattr-ops 2
"""


def test_stress_ng_finds_no_fault(mount, root):
    view = mount(root)
    before = descriptors(daemon_pid(view))
    done = run("stress-ng", "--verify", "--timeout=20", "--temp-path", view, *STRESSORS.split())
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skip" not in done.stdout + done.stderr
    assert sorted(os.listdir(view)) == sorted(os.listdir(root))
    assert sh("echo fine >f; cat f", view) == "fine\n"
    eventually(lambda: descriptors(daemon_pid(view)) <= before + 1)  # the audit log
