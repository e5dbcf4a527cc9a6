import os
import signal

import pytest

from policyfs.journal import runs
from tests.support import daemon_pid, eventually, policyfs, run


def has_ended(pid):
    try:
        with open(f"/proc/{pid}/stat") as facts:
            return facts.read().rpartition(") ")[2][0] == "Z"
    except OSError:
        return True


def end(mountpoint, pid=None):
    """Unmounts, and waits for the run's end. With the daemon's `pid`, kills it first."""
    if pid:
        os.kill(pid, signal.SIGKILL)
    pid = pid or daemon_pid(mountpoint)
    run("fusermount3", "-uz", mountpoint)
    eventually(
        lambda: (
            has_ended(pid)
            and not any(
                each.going for each in runs.all_runs() if each.mountpoint == str(mountpoint)
            )
        )
    )


@pytest.fixture
def agent(root):
    """agent(SCRIPT, OPTION...) is one `policyfs run` that must succeed."""

    def start(script, *options):
        done = policyfs("run", *options, "--", "bash", "-euc", script, cwd=root, input="")
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    return start


@pytest.fixture
def owner(root):
    """owner(ARGUMENT..., status=0) is a command of policyfs in the project."""

    def start(*arguments, status=0, **options):
        done = policyfs(*arguments, **{"cwd": root, "input": "", **options})
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return start
