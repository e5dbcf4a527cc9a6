"""The daemon's life: check everything, mount, serve, and unmount."""

import contextlib
import os
import resource
import signal
import sys
import threading
from collections.abc import Awaitable, Callable
from functools import partial
from urllib.parse import quote

import trio

from policyfs.audit import AuditLog
from policyfs.fs.assemble import assemble
from policyfs.fs.handlers import routes
from policyfs.fs.handlers.context import Context
from policyfs.fs.handlers.operations import Operations
from policyfs.fs.handlers.questions import Questions
from policyfs.fs.handlers.replay import Replay
from policyfs.fs.kernel.device import Device
from policyfs.fs.kernel.dispatch import Dispatcher
from policyfs.fs.kernel.wire import Wire
from policyfs.journal.start import start_recording
from policyfs.linux import file_locks, mounts, syscalls
from policyfs.linux.mount_table import MountEntry
from policyfs.policy.levels import PolicyError
from policyfs.policy.options import Options

_PATIENCE_SECONDS = 6  # at the end, for the request under way
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Daemon:
    """Raises PolicyError, with nothing mounted, if it cannot start."""

    def __init__(self, options: Options, mountpoint: str, tell: Callable[[str], None]) -> None:
        self.mountpoint = mountpoint
        self.guarded = assemble(options, tell, mountpoint)
        self.audit = AuditLog(options, mountpoint)
        self.journal = None
        if options.undo is not None:
            roots, opener = self.guarded.gate.policy.roots, self.guarded.probe.beneath.open_real
            self.journal = start_recording(options, roots, mountpoint, opener, tell)
        self.on_live: Callable[[], None] = lambda: None
        self._options = options
        self._ended = threading.Event()
        self._entry: MountEntry | None = None
        self._device = device = Device()
        self._wire = Wire(device)
        self._fs = Context(self.guarded, device, self.journal)
        self._dispatcher = Dispatcher(device, self._wire, self.audit)
        self._replay = Replay(self._fs, self._dispatcher, mountpoint)
        self._connect()

    def _connect(self) -> None:
        fs, dispatcher = self._fs, self._dispatcher
        questions = Questions(fs, self.audit, self._replay.rest)
        dispatcher.routes |= Operations(fs, questions, lambda: self.on_live()).routes()  # noqa: PLW0108
        dispatcher.routes |= routes.direct_routes(fs)
        dispatcher.own_routes = self._replay.routes(dispatcher.routes)
        dispatcher.first_check = partial(routes.refuse_if_misdirected, fs)
        dispatcher.needs_check = fs.watcher.moves.recent
        if self.audit.wants_allowed:
            fs.gate.allowed = dispatcher.allowed
        fs.gate.classifier.on_new_edition = self._wire.end_round
        if fs.watches.inotify.fd is not None:
            self._wire.listen(fs.watches.inotify.fd, fs.watcher.catch_up)

    def mount(self) -> None:
        source = quote(os.fsencode(self._fs.gate.policy.roots.paths[0]))[:200]
        options = [f"fsname={source}", "subtype=policyfs", "nosuid", "nodev"]
        if self._options.allow_other:
            options += ["allow_other", "default_permissions"]
            syscalls.keep_capabilities_as_other_users()
        try:
            self._device.fd = mounts.mount(self.mountpoint, options)
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}" if error.filename else error
            raise PolicyError(
                f"cannot mount on {self.mountpoint}: {cause} (try `policyfs doctor`)"
            ) from None
        self._entry = mounts.find_mount(self.mountpoint)
        self.guarded.probe.own_mounts.refresh()

    def outlive_mountpoint(self, has_watchers: bool) -> None:
        """For a mount that will be taken out of the file tree, and used by descriptor."""
        if has_watchers:
            self._replay.mount_fd = os.open(self.mountpoint, os.O_PATH)
        else:
            self._fs.changes.on_queued = None

    def serve(self, until: Callable[[], Awaitable[object]] = trio.sleep_forever) -> None:
        """Returns when the mount has gone, on a signal, or when `until` does."""
        os.chdir("/")
        signal.signal(signal.SIGIO, lambda *_: None)  # sent if the host breaks a lease
        file_locks.allow_interruptions()
        os.umask(0o077)
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        # Quotas then hold, and libfuse cannot splice, which slows small requests.
        syscalls.drop_capability(syscalls.CAP_SYS_RESOURCE)
        if not self._options.set_id:
            syscalls.drop_capability(syscalls.CAP_FSETID)  # a write then clears those bits
        sys.setswitchinterval(0.0005)  # a busy thread must not hold up requests for long
        self._fs.notifier.start()
        self._fs.search.start()
        # The main thread serves: a Rego engine works only on the thread that made it.
        supervise = partial(trio.run, self._stop_after, _stop_signal(), until)
        threading.Thread(target=supervise, daemon=True).start()
        try:
            self._dispatcher.run(self._fs.watcher.tidy)
            self._entry = None  # its device number may be another mount's by now
        finally:
            self._ended.set()
            self._detach()
            self.audit.close()
            if self.journal:
                self.journal.close()
            self.guarded.repositories.close()

    async def _stop_after(self, *events: Callable[[], Awaitable[object]]) -> None:
        async def stop_after(event: Callable[[], Awaitable[object]]) -> None:
            await event()
            nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            for event in events:
                nursery.start_soon(stop_after, event)
        self._detach()
        # A notification may be waiting in the kernel for a request that only we can answer.
        with trio.move_on_after(_PATIENCE_SECONDS):
            while not self._fs.notifier.idle:  # noqa: ASYNC110
                await trio.sleep(0.01)
        self._wire.stop()
        if not self._ended.wait(_PATIENCE_SECONDS):  # a root has stopped answering
            os._exit(1)

    def _detach(self) -> None:
        if self._entry and mounts.find_mount(self.mountpoint) == self._entry:
            with contextlib.suppress(OSError):
                mounts.unmount(self.mountpoint, lazy=True)


def _stop_signal() -> Callable[[], Awaitable[None]]:
    """Waits for one, on any thread, whatever the main thread is doing."""
    numbers, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: None)

    async def wait() -> None:
        while True:
            await trio.lowlevel.wait_readable(numbers)
            if not set(os.read(numbers, 4096)).isdisjoint(_STOP_SIGNALS):
                return

    return wait
