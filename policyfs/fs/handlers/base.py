"""What all handlers share: errors, waiting, the audit trail, and reaching a node's real file."""

import errno
import functools
import logging
import os
import time
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Concatenate, ParamSpec, TypeVar

import pyfuse3
import trio
from pyfuse3 import FUSEError, RequestContext

from policyfs.audit import AuditLog
from policyfs.fs.disk.store import Descriptor
from policyfs.fs.kernel.dispatch import Dispatcher
from policyfs.fs.tree.nodes import Node
from policyfs.fs.tree.retries import Retries
from policyfs.fs.tree.view import View
from policyfs.fs.tree.watcher import Watcher
from policyfs.linux.paths import is_within, through
from policyfs.policy import links, waiting
from policyfs.policy.classifier import Place
from policyfs.policy.decision import Decision, Denied
from policyfs.policy.waiting import Jobs, Pending

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S", bound="Handlers")

Pinned = tuple[Descriptor, os.stat_result, list[Place]]

log = logging.getLogger("policyfs")
NOTHING_AWAITED: dict[Hashable, Any] = {}
_NODES_OF_PATH_REQUESTS = {
    **dict.fromkeys(("open", "opendir", "readlink", "setattr"), (0,)),
    **dict.fromkeys(("create", "mkdir", "mknod", "symlink", "unlink", "rmdir"), (0,)),
    "rename": (0, 2),
    "link": (0, 1),
}
_JOBS_AT_ONCE = 8
_MAX_LOGGED_FAULTS = 100
_FOLLOWING_SECONDS = 0.5


def handler(
    method: Callable[Concatenate[S, P], R],
) -> Callable[Concatenate[S, P], Coroutine[Any, Any, R]]:
    """Makes a handler of a plain function, which therefore runs without interruption."""

    @functools.wraps(method)
    async def run(self: S, /, *args: Any) -> R:
        try:
            if self.moves:
                self.check_direction(method.__name__, args)
            result = method(self, *args)  # type: ignore[call-arg]
        except Pending as pending:
            jobs = pending.jobs
        except Exception as error:
            raise self.to_fuse_error(error, args) from None
        else:
            if self.allowed:
                self.record_allowed(args)
            return result
        with self.dispatcher.waiting():
            return await self.retry(jobs, method, args)

    return run  # type: ignore[return-value]


class Handlers(pyfuse3.Operations):
    supports_dot_lookup = False

    def __init__(self, view: View, audit: AuditLog) -> None:
        self.view = view
        self.nodes = view.nodes
        self.gate = view.gate
        self.store = view.store
        self.audit = audit
        self.watcher = Watcher(view)
        self.moves = self.watcher.moves
        self.dispatcher = Dispatcher(view.device, self.watcher)
        view.classifier.on_new_edition = self.dispatcher.end_turn
        self.allowed: list[Decision] = []
        if audit.wants_allowed:
            self.gate.allowed = self.allowed
        self.unlinked: dict[int, Place] = {}  # by node: the last name of a file that is still open
        self.followed: dict[int, tuple[Place, str, float]] = {}  # by thread: link, end, when
        self.retries = Retries()
        self._faults = 0

    async def retry(self, jobs: Jobs, method: Callable[..., R], args: tuple[Any, ...]) -> R:
        results: dict[Hashable, Any] = {}
        while True:
            self.allowed.clear()
            try:
                await self._run_jobs(jobs, results)
                waiting.request.results = results
                result = method(self, *args)
            except Pending as pending:
                jobs = pending.jobs
            except Exception as error:
                raise self.to_fuse_error(error, args) from None
            else:
                self.record_allowed(args)
                return result
            finally:
                waiting.request.results = NOTHING_AWAITED

    async def _run_jobs(self, jobs: Jobs, results: dict[Hashable, Any]) -> None:
        queue, failures = iter(jobs.items()), []

        async def work() -> None:
            try:
                for key, job in queue:
                    results[key] = await self.dispatcher.in_thread(job)
            except Exception as error:
                failures.append(error)

        self.dispatcher.hand_over()
        async with trio.open_nursery() as nursery:
            for _ in range(min(len(jobs), _JOBS_AT_ONCE)):
                nursery.start_soon(work)
        self.watcher.tidy()
        if failures:
            raise failures[0]

    def check_direction(self, request: str, args: tuple[Any, ...]) -> None:
        """Only for requests that the kernel repeats after ESTALE: those that came by a path."""
        if (positions := _NODES_OF_PATH_REQUESTS.get(request)) is None:
            return
        if request == "setattr" and (args[3] is not None or self.nodes[args[0]].opens):
            return
        thread = args[-1].pid
        if sum(self.watcher.may_be_misdirected(self.nodes[args[at]], thread) for at in positions):
            raise FUSEError(errno.ESTALE)

    def to_fuse_error(self, error: Exception, args: tuple[Any, ...]) -> FUSEError:
        """Any other exception would end the mount."""
        self.allowed.clear()
        if isinstance(error, FUSEError):
            return error
        if isinstance(error, Denied):
            self.record(error.decision, args)
            return FUSEError(error.decision.errno)
        if isinstance(error, OSError) and error.errno not in (None, 0, errno.ENOSYS):
            return FUSEError(error.errno or errno.EIO)
        self._faults += 1
        if self._faults <= _MAX_LOGGED_FAULTS:
            log.error("a request failed unexpectedly", exc_info=error)
        return FUSEError(errno.EIO)

    def record(self, decision: Decision, args: tuple[Any, ...]) -> None:
        if isinstance(caller := args[-1], RequestContext):
            self.audit.record(decision, caller.pid, caller.uid)

    def record_allowed(self, args: tuple[Any, ...]) -> None:
        for decision in dict.fromkeys(self.allowed):
            self.record(decision, args)
        self.allowed.clear()

    def pin(self, node: Node, ask: Callable[[Place], None], caller: RequestContext) -> Pinned:
        """A node's real file, once `ask` has passed each of its effective places."""
        view, gate = self.view, self.gate
        if node.opens and not node.names:
            places = [self.place_of_nameless(node)]
            pinned = Descriptor(os.dup(node.opens[0]))
        else:
            places = view.places(node)
            if node.key is None and node.names:  # redacted; let the gate say why
                ask(gate.existing(places[0])[0])
                raise FUSEError(errno.EACCES)
            pinned = self.store.pinned(places[0].path)
        try:
            found = os.fstat(pinned.fd)
            if node.names:
                view.expire_if_changed(node, view.confirm(node, found))
            places = [gate.effective(place, found) for place in places]
            for place in places:
                ask(self.as_spelt(place, caller) if self.followed else place)
        except BaseException:
            os.close(pinned.fd)
            raise
        return pinned, found, places

    def place_of_nameless(self, node: Node) -> Place:
        """An open file is judged where it was deleted, or where the host has moved it."""
        if node.id in self.unlinked:
            return self.unlinked[node.id]
        path = os.readlink(through(node.opens[0]))
        if not os.fstat(node.opens[0]).st_nlink:
            path = path.removesuffix(" (deleted)")
        if not self.view.classifier.roots.contain(path):
            raise FUSEError(errno.ESTALE)
        return self.view.classifier.locate(path)

    def as_spelt(self, place: Place, caller: RequestContext, again: bool = False) -> Place:
        """The place at the level of the path through the link that this thread has just followed.

        The kernel follows links itself, so the request after a readlink is all we see of that path.
        `again` keeps it for the request's second name.
        """
        link, end, when = (self.followed.get if again else self.followed.pop)(
            caller.pid, (place, "", 0)
        )
        if (
            not end
            or time.monotonic() > when + _FOLLOWING_SECONDS
            or not is_within(place.path, end)
        ):
            return place
        below = [name for name in place.path[len(end) :].split("/") if name]
        return place.at_least(
            links.as_written_below(self.view.classifier, link, below), "reached as"
        )
