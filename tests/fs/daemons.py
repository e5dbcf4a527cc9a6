"""Daemons that outlive one test or need a namespace, and what /proc says about them."""

import contextlib
import os
import re
import signal
import subprocess
import threading
from pathlib import Path
from typing import NamedTuple

from tests.support import POLICYFS, eventually, run

# Root inside it may mount a tmpfs and lower the inotify limits, for this namespace alone.
PRIVATE_NAMESPACE = ("unshare", "--user", "--map-root-user", "--mount")


class Served(NamedTuple):
    process: subprocess.Popen
    view: Path
    base: Path  # the working folder, as the daemon sees it


@contextlib.contextmanager
def serving(base, *arguments, setup=":", prefix=()):
    """Runs `setup`, then `policyfs mount -f ARGUMENTS view`, in `base`. Its log must stay clean."""
    script = f'{setup}\nexec "$0" mount -f "$@" view'
    state = str(base / "state")
    environment = {**os.environ, "XDG_STATE_HOME": state, "XDG_DATA_HOME": state}
    log = base / "stderr"
    with log.open("w") as stderr:
        command = [*prefix, "bash", "-ec", script, POLICYFS, *arguments]
        process = subprocess.Popen(command, cwd=base, env=environment, stderr=stderr)

    def mounted():
        assert process.poll() is None, log.read_text()
        return f" {base}/view " in Path(f"/proc/{process.pid}/mountinfo").read_text()

    try:
        eventually(mounted, within=30)
        seen = Path(f"/proc/{process.pid}/root{base}") if prefix else base
        with killed_after(10, process.pid):
            os.statvfs(seen / "view")  # returns once the daemon answers
        yield Served(process, seen / "view", seen)
    finally:
        process.terminate()
        with killed_after(10, process.pid):
            process.wait()
        run("fusermount3", "-quz", base / "view")
    assert all(line.startswith("policyfs: ") for line in log.read_text().splitlines()), (
        log.read_text()
    )


@contextlib.contextmanager
def killed_after(seconds, pid):
    """A call that a stuck daemon has taken ends only with the daemon."""
    watchdog = threading.Timer(seconds, os.kill, [pid, signal.SIGKILL])
    watchdog.start()
    try:
        yield
    finally:
        watchdog.cancel()


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        eventually(lambda: _status(pid, "State") == "T")
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def has_ended(pid):
    try:
        return _status(pid, "State") == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def memory_kib(pid):
    return int(_status(pid, "VmRSS"))


def times_scheduled(pid):
    kinds = ("voluntary_ctxt_switches", "nonvoluntary_ctxt_switches")
    return _status(pid, "State"), [_status(pid, kind) for kind in kinds]


def descriptors(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


def watches(pid):
    count = 0
    for info in Path(f"/proc/{pid}/fdinfo").iterdir():
        with contextlib.suppress(FileNotFoundError):
            count += info.read_text().count("inotify wd:")
    return count


def _status(pid, field):
    return re.search(rf"^{field}:\s+(\S+)", Path(f"/proc/{pid}/status").read_text(), re.M)[1]
