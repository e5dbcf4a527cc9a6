"""Which mount serves a call: a private one for each set of roots and headers, or a given one."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

from policyfs.client import Launch, Mount, MountError, PrivateMount
from policyfs.mcp.errors import ToolError
from policyfs.mcp.opening import host_path, open_in

Roots = tuple[str, ...]
Headers = Mapping[str, str]
_Key = tuple[Roots, frozenset[tuple[str, str]]]


class Mounts(Protocol):
    roots: Roots  # the command line's
    readonly: bool
    can_widen: bool

    def real(self, path: str) -> str:
        """The canonical host path of a client's root."""

    def lease(self, roots: Roots, headers: Headers) -> contextlib.AbstractContextManager[Mount]:
        """Raises MountError if one of the roots cannot be served."""

    def close(self) -> None: ...


def _check_narrower(mount: Mount, roots: Roots) -> None:
    """For roots that get no mount of their own, so that no daemon has checked them."""
    for root in set(roots).difference(each.path for each in mount.roots):
        try:
            os.close(open_in(mount, root, os.O_PATH | os.O_DIRECTORY))
            if mount.level(mount.relative(root) or ".") == "protected":
                raise MountError(f"the root {root} is protected")
        except OSError as error:
            raise MountError(f"the root {root}: {error.strerror}") from None


class GivenMount:
    """Its roots and headers were fixed by whoever mounted it."""

    can_widen = False

    def __init__(self, mount: Mount) -> None:
        self._mount = mount
        self.roots = tuple(root.path for root in mount.roots)
        self.readonly: bool = mount.info["readonly"]

    def real(self, path: str) -> str:
        return host_path(self._mount, os.path.realpath(host_path(self._mount, path)))

    def lease(self, roots: Roots, headers: Headers) -> contextlib.AbstractContextManager[Mount]:
        if headers:  # ignoring them would let tenants believe that they are kept apart
            raise ToolError("X-MCP-* headers cannot change the identity of an existing mount")
        _check_narrower(self._mount, roots)
        return contextlib.nullcontext(self._mount)

    def close(self) -> None:
        self._mount.close()


class _Slot:
    def __init__(self, mount: PrivateMount | None = None) -> None:
        self.mount = mount
        self.users = 0
        self.starting = threading.Lock()


class PrivateMounts:
    """A bounded pool. When it is full, the mount that has been idle longest makes room."""

    def __init__(
        self,
        options: Mapping[str, Any],
        first: PrivateMount,
        size: int,
        can_widen: bool,
        before_serving: Callable[[Roots], None],
    ) -> None:
        self._before_serving = before_serving
        first.detach()
        self._options = options
        self._size = size
        self.roots = tuple(root.path for root in first.roots)
        self.readonly: bool = first.info["readonly"]
        self.can_widen = can_widen and not options["insecure_open"]
        self._slots = {self._key(self.roots, {}): _Slot(first)}
        self._changed = threading.Condition()

    def real(self, path: str) -> str:
        return os.path.realpath(path)

    def _key(self, roots: Roots, headers: Headers) -> _Key:
        return roots, frozenset({**headers, **self._options["headers"]}.items())

    @contextlib.contextmanager
    def lease(self, roots: Roots, headers: Headers) -> Iterator[Mount]:
        # On the whole disk no pattern starts at a root, so narrower roots need no other mount.
        key = self._key(self.roots if self._options["insecure_open"] else roots, headers)
        slot = self._take(key)
        try:
            with slot.starting:
                slot.mount = slot.mount or self._start(key)
            _check_narrower(slot.mount, roots)
            yield slot.mount
        finally:
            with self._changed:
                slot.users -= 1
                if not slot.users and not slot.mount:
                    del self._slots[key]
                self._changed.notify_all()

    def _take(self, key: _Key) -> _Slot:
        evicted = None
        with self._changed:
            while key not in self._slots and len(self._slots) >= self._size:
                idle = next((each for each, slot in self._slots.items() if not slot.users), None)
                if idle:
                    evicted = self._slots.pop(idle).mount
                else:
                    self._changed.wait()
            slot = self._slots[key] = self._slots.pop(key, _Slot())  # now the newest
            slot.users += 1
        if evicted:
            evicted.close()
        return slot

    def _start(self, key: _Key) -> PrivateMount:
        roots, headers = key
        options = {**self._options, "roots": roots, "headers": dict(headers)}
        if roots != self.roots:
            options["anchors"] = self.roots
            with self._changed:
                self._before_serving(roots)
        mount = Launch(options, "mcp").wait()
        mount.detach()
        if tuple(root.path for root in mount.roots) != roots:
            mount.close()
            raise MountError("a root has been replaced by a symlink")
        return mount

    def close(self) -> None:
        for slot in list(self._slots.values()):
            if slot.mount:
                slot.mount.close()
