"""`policyfs mount`: a daemon on a mountpoint that the owner names."""

import contextlib
import logging
import os
from collections.abc import Callable

from policyfs.fs.daemon import Daemon
from policyfs.linux import mounts
from policyfs.policy.levels import PolicyError
from policyfs.policy.locations import state_folder
from policyfs.policy.options import Options

_MAX_LOG_BYTES = 1 << 20


def mount(options: Options, mountpoint: str, foreground: bool, tell: Callable[[str], None]) -> None:
    mountpoint = os.path.realpath(mountpoint)
    if mounts.find_mount(mountpoint):
        if not mounts.is_dead(mountpoint):
            raise PolicyError(f"{mountpoint} is a policyfs mount already")
        mounts.unmount(mountpoint, lazy=True)
    daemon = Daemon(options, mountpoint, tell)
    _prepare(mountpoint)
    daemon.mount()
    logging.basicConfig(format="%(asctime)s %(process)d %(message)s")
    if not foreground:
        live = _go_to_background(mountpoint)
        daemon.on_live = lambda: _report_live(live)
    daemon.serve()


def _prepare(mountpoint: str) -> None:
    try:
        with contextlib.suppress(FileExistsError):
            os.mkdir(mountpoint)
        if os.listdir(mountpoint):
            raise PolicyError(f"the mountpoint {mountpoint} is not empty")
    except OSError as error:
        raise PolicyError(f"the mountpoint {mountpoint}: {error.strerror}") from None


def _go_to_background(mountpoint: str) -> int:
    """The parent exits once the child has written to the returned pipe."""
    waiting, live = os.pipe()
    if os.fork():
        os.close(live)
        if os.read(waiting, 1):
            os._exit(0)
        mounts.unmount(mountpoint, lazy=True)
        raise PolicyError("the daemon ended before the mount was live")
    os.close(waiting)
    os.setsid()
    return live


def _report_live(live: int) -> None:
    null = log = os.open(os.devnull, os.O_RDWR)
    with contextlib.suppress(OSError):
        os.makedirs(state_folder(), 0o700, exist_ok=True)
        path = os.path.join(state_folder(), "daemon.log")
        log = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        if os.fstat(log).st_size > _MAX_LOG_BYTES:
            os.truncate(log, 0)
    for source, target in ((null, 0), (null, 1), (log, 2)):
        os.dup2(source, target)
    os.write(live, b"1")
    for fd in {live, null, log}:
        os.close(fd)
