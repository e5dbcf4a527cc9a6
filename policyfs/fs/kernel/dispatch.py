"""Takes one request to its handler, and its result or error back to the kernel.

A handler never blocks. Before it has changed anything it may raise `Pending`: the work runs in
threads, and the handler starts again with the results. Once it has changed something it may raise
`Deferred`: the rest runs in a thread, which replies, and the handler is never started again.
"""

import contextlib
import errno
import logging
import sys
import threading
from collections.abc import Callable, Hashable, Mapping, Sized
from functools import partial
from queue import SimpleQueue
from typing import Any

from trio.lowlevel import start_thread_soon

from policyfs.audit import AuditLog
from policyfs.fs.kernel.device import Device
from policyfs.fs.kernel.protocol import BODY, IN_HEADER, Message, Opcode, Request
from policyfs.fs.kernel.request_counts import counted_if_asked
from policyfs.fs.kernel.wire import Wire
from policyfs.policy import waiting
from policyfs.policy.decision import Decision, Denied
from policyfs.policy.waiting import Jobs, Pending

log = logging.getLogger("policyfs")

Route = Callable[[Request, Message], bytes | None]  # returns the reply, if the request takes one
Results = dict[Hashable, Any]

_NOTHING_AWAITED: Results = {}
_INTERRUPTED = object()  # among a request's results, if its caller got a signal meanwhile
_JOBS_AT_ONCE = 8
_MAX_LOGGED_FAULTS = 100
_new, _read_header = tuple.__new__, IN_HEADER.unpack_from


class Deferred(Exception):
    def __init__(self, finish: Callable[[], bytes], interrupt: Callable[[], None] | None = None):
        self.finish = finish
        self.interrupt = interrupt  # makes `finish` end early, when its caller gets a signal


class Unsupported(Exception):
    """The kernel does without this kind of request from now on."""


def _unsupported(_: Request, __: Message) -> bytes:
    raise Unsupported


class Dispatcher:
    def __init__(self, device: Device, wire: Wire, audit: AuditLog) -> None:
        self.routes: dict[int, Route] = {Opcode.INTERRUPT: self._interrupt}
        self.own_routes: Mapping[int, Route] = {}  # for the daemon's own process, `own_pid`
        self.own_pid = -1
        self.first_check: Route | None = None  # for every other request, while `needs_check`
        self.needs_check: Sized = ()
        self.allowed: list[Decision] = []  # by the gate, during the current request
        self._device = device
        self._wire = wire
        self._audit = audit
        self._interruptible: dict[int, Callable[[], None]] = {}
        self._for_spare_thread: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._faults = 0

    def run(self, chores: Callable[[], None]) -> None:
        waiting.request.results = _NOTHING_AWAITED
        threading.Thread(target=self._stand_by, name="spare", daemon=True).start()
        self._wire.run(counted_if_asked(self._serve), chores)

    def _serve(self, message: Message) -> None:
        request: Request = _new(Request, _read_header(message))
        waiting.request.current = request
        routes = self.own_routes if request[5] == self.own_pid else self.routes
        try:
            if self.needs_check and self.first_check and routes is self.routes:
                self.first_check(request, message)
            reply = routes.get(request[0], _unsupported)(request, message)
        except Pending as pending:
            self.allowed.clear()
            results = dict(waiting.request.results or {})
            self._interruptible[request.unique] = partial(results.__setitem__, _INTERRUPTED, True)
            self._start_jobs(pending.jobs, bytes(message), results)
        except Deferred as deferred:
            self._record_allowed(request)
            self._defer(request, deferred)
        except Exception as error:
            self.allowed.clear()
            self._fail(request, error)
        else:
            if self.allowed:
                self._record_allowed(request)
            if reply is not None:
                try:
                    self._device.reply(request[1], reply)
                except OSError as error:  # the kernel has failed the request for us
                    self._log_fault(error)

    def _fail(self, request: Request, error: BaseException) -> None:
        if isinstance(error, Denied):
            self._record(error.decision, request)
            code = error.decision.errno
        elif isinstance(error, Unsupported):
            code = errno.ENOSYS
        elif isinstance(error, OSError) and error.errno and error.errno != errno.ENOSYS:
            code = error.errno
        else:
            self._log_fault(error)
            code = errno.EIO
        try:
            self._device.fail(request.unique, code)
        except OSError as refused:
            self._log_fault(refused)

    def _log_fault(self, error: BaseException) -> None:
        self._faults += 1
        if self._faults <= _MAX_LOGGED_FAULTS:
            log.error("a request failed unexpectedly", exc_info=error)

    def _record(self, decision: Decision, request: Request) -> None:
        if request.pid != self.own_pid:
            self._audit.record(decision, request.pid, request.uid)

    def _record_allowed(self, request: Request) -> None:
        for decision in dict.fromkeys(self.allowed):
            self._record(decision, request)
        self.allowed.clear()

    def _in_thread(self, work: Callable[[], None], then: Callable[[], None] = lambda: None) -> None:
        try:
            start_thread_soon(work, lambda _: then())
        except RuntimeError:  # the programs on the mount can use up the limit on processes
            self._for_spare_thread.put(work)
            self._for_spare_thread.put(then)

    def _stand_by(self) -> None:
        while True:
            self._for_spare_thread.get()()

    # Waiting before any change

    def _start_jobs(self, jobs: Jobs, message: bytes, results: Results) -> None:
        queue, failures = iter(jobs.items()), list[BaseException]()
        working = min(len(jobs), _JOBS_AT_ONCE)

        def work() -> None:
            try:
                for key, job in queue:
                    results[key] = job()
            except Exception as error:
                failures.append(error)

        def finished() -> None:
            nonlocal working
            working -= 1
            if not working:
                self._restart(message, results, failures)

        for _ in range(working):
            self._in_thread(work, partial(self._wire.call_soon, finished))

    def _restart(self, message: bytes, results: Results, failures: list[BaseException]) -> None:
        request = Request._make(_read_header(message))
        del self._interruptible[request.unique]
        if failures:
            return self._fail(request, failures[0])
        waiting.request.results = results
        try:
            return self._serve(message)
        finally:
            waiting.request.results = _NOTHING_AWAITED

    # Waiting after a change

    def _defer(self, request: Request, deferred: Deferred) -> None:
        finish = partial(self._finish, request, deferred.finish)
        if deferred.interrupt is None:
            self._in_thread(finish)
            return
        if _INTERRUPTED in (waiting.request.results or ()):
            deferred.interrupt()
        self._interruptible[request.unique] = deferred.interrupt
        try:
            start_thread_soon(finish, lambda _: None)
        except RuntimeError:  # on the spare thread, a wait for a lock would hold up its holder
            self._interruptible.pop(request.unique)()
            with contextlib.suppress(InterruptedError):
                deferred.finish()
            self._fail(request, OSError(errno.ENOLCK, "no thread to wait in"))

    def _finish(self, request: Request, finish: Callable[[], bytes]) -> None:
        try:
            self._device.reply(request.unique, finish())
        except Exception as error:
            self._fail(request, error)
        finally:
            self._interruptible.pop(request.unique, None)

    def _interrupt(self, _: Request, message: Message) -> None:
        unique = int.from_bytes(message[BODY:], sys.byteorder)
        if interrupt := self._interruptible.get(unique):
            interrupt()
