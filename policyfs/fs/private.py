"""The daemon behind `client.PrivateMount`. It lives as long as its standard input stays open.

It reads the options as one JSON line. It writes one line when it is live or has failed, and one
more when it ends.
"""

import contextlib
import functools
import json
import os
import signal
from collections.abc import Callable
from stat import S_ISDIR

import trio

from policyfs.fs.daemon import Daemon
from policyfs.linux import mounts, syscalls
from policyfs.policy.levels import PolicyError
from policyfs.policy.locations import private_mounts_folder
from policyfs.policy.options import Options


def serve_private(label: str, tell: Callable[[str], None]) -> None:
    syscalls.signal_at_parents_end(signal.SIGCONT)  # a stopped daemon would not see its input end
    with open(0, "rb", closefd=False) as orders:  # a fork may have no `sys.stdin`
        options = Options(**json.loads(orders.readline()))
    try:
        mountpoint = os.path.join(_own_folder(), f"{label}-{os.getpid()}-{os.urandom(4).hex()}")
        daemon = Daemon(options, mountpoint, tell)
        os.mkdir(mountpoint, 0o700)
    except (PolicyError, OSError) as error:
        return _report({"error": str(error)})
    try:
        daemon.mount()
        daemon.outlive_mountpoint(has_watchers=label == "run")
        start = {"mountpoint": mountpoint, **_start_report(daemon)}
        daemon.on_live = lambda: _report(start)
        daemon.serve(until=functools.partial(trio.lowlevel.wait_readable, 0))
        _report(_end_report(daemon))
    except PolicyError as error:
        _report({"error": str(error)})
    finally:
        with contextlib.suppress(OSError):
            os.rmdir(mountpoint)
    return None


def _start_report(daemon: Daemon) -> dict[str, object]:
    return {"private_paths": sorted(daemon.guarded.gate.policy.private_paths())}


def _end_report(daemon: Daemon) -> dict[str, object]:
    refused = daemon.audit.refused.values()
    run = daemon.journal.id if daemon.journal and daemon.journal.has_recorded else None
    return {
        "run": run,
        "left_behind": daemon.guarded.repositories.left_behind(),
        "refused": [each._asdict() | {"verdict": each.verdict.value} for each in refused],
    }


def _own_folder() -> str:
    folder = private_mounts_folder()
    with contextlib.suppress(FileExistsError):
        os.mkdir(folder, 0o700)
    found = os.lstat(folder)
    if not S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise PolicyError(f"{folder} must be a folder that only you can enter; remove it")
    folder = os.path.realpath(folder)
    for mountpoint in (each.mountpoint for each in mounts.list_mounts()):
        if os.path.dirname(mountpoint) == folder and mounts.is_dead(mountpoint):
            with contextlib.suppress(OSError):
                mounts.unmount(mountpoint, lazy=True)
                os.rmdir(mountpoint)
    return folder


def _report(message: dict[str, object]) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(1, json.dumps(message).encode() + b"\n")
