"""The daemon's life: check everything, mount, serve, and unmount."""

import contextlib
import errno
import logging
import os
import resource
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator
from urllib.parse import quote

import pyfuse3
import trio

from policyfs.audit import AuditLog
from policyfs.fs.assemble import assemble
from policyfs.fs.handlers.base import NOTHING_AWAITED
from policyfs.fs.handlers.filesystem import Filesystem
from policyfs.fs.tree.view import View
from policyfs.linux import mounts, syscalls
from policyfs.policy import waiting
from policyfs.policy.levels import PolicyError
from policyfs.policy.options import Options

_MAX_WAITING_REQUESTS = 1024


class Daemon:
    """Raises PolicyError, with nothing mounted, if it cannot start."""

    def __init__(self, options: Options, mountpoint: str, tell: Callable[[str], None]) -> None:
        self.mountpoint = mountpoint
        self.guarded = assemble(options, tell, mountpoint)
        self.audit = AuditLog(options, mountpoint)
        self.on_live: Callable[[], None] = lambda: None
        self._options = options
        self._view = View(self.guarded)
        self._filesystem = Filesystem(self._view, self.audit, self._report_live)

    def _report_live(self) -> None:
        self.on_live()

    def mount(self) -> None:
        source = quote(os.fsencode(self._view.classifier.roots.paths[0]))[:200]
        options = {f"fsname={source}", "subtype=policyfs", "nosuid", "nodev"}
        if self._options.allow_other:
            options |= {"allow_other", "default_permissions"}
            syscalls.keep_capabilities_as_other_users()
        with _captured_stderr() as complaints:
            try:
                pyfuse3.init(self._filesystem, self.mountpoint, options)
            except RuntimeError:
                raise PolicyError(
                    f"cannot mount on {self.mountpoint}: {complaints()} (try `policyfs doctor`)"
                ) from None
        self._entry = mounts.find_mount(self.mountpoint)
        self.guarded.store.own_mounts.refresh()

    def serve(self, until: Callable[[], Awaitable[object]] = trio.sleep_forever) -> None:
        """Returns when the mount has gone, on a signal, or when `until` does."""
        os.chdir("/")
        signal.signal(signal.SIGIO, lambda *_: None)  # sent if the host breaks a lease
        os.umask(0o077)
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        syscalls.obey_quotas()
        sys.setswitchinterval(0.0005)  # a busy thread must not hold up requests for long
        logging.getLogger("pyfuse3").addFilter(_is_worth_logging)
        pyfuse3.trio = self._filesystem.dispatcher  # type: ignore[attr-defined]
        waiting.request.results = NOTHING_AWAITED
        try:
            trio.run(self._serve, until)
        finally:
            self._detach()
            self.audit.close()

    async def _serve(self, until: Callable[[], Awaitable[object]]) -> None:
        async def stop_after(event: Callable[[], Awaitable[object]]) -> None:
            await event()
            await trio.to_thread.run_sync(self._detach)
            # A notification may be waiting in the kernel for a request that only we can answer.
            with trio.move_on_after(6):
                while not self._view.notifier.idle:  # noqa: ASYNC110
                    await trio.sleep(0.01)
            nursery.cancel_scope.cancel()

        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._filesystem.watcher.run)
                nursery.start_soon(stop_after, signals.__anext__)
                nursery.start_soon(stop_after, until)
                await pyfuse3.main(2, _MAX_WAITING_REQUESTS)
                self._entry = None  # its device number may be another mount's by now
                nursery.cancel_scope.cancel()

    def _detach(self) -> None:
        if self._entry and mounts.find_mount(self.mountpoint) == self._entry:
            with contextlib.suppress(OSError):
                mounts.unmount(self.mountpoint, lazy=True)


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """An answer fails with ENOENT when the mount has gone, and nobody waits for it."""
    return record.args != (os.strerror(errno.ENOENT),)


@contextlib.contextmanager
def _captured_stderr() -> Iterator[Callable[[], str]]:
    """libfuse and fusermount3 explain a failure only there."""
    saved, capture = os.dup(2), os.memfd_create("stderr")
    os.dup2(capture, 2)
    try:
        yield lambda: " ".join(os.fsdecode(os.pread(capture, 4096, 0)).split())
    finally:
        os.dup2(saved, 2)
        os.close(saved)
        os.close(capture)
