"""What a mount answers over `system.policyfs.*` extended attributes.

A question is JSON, and travels in the name of a getxattr, which takes no lock in the kernel. A long
one, and any that changes something, is first left with a setxattr, which a read-only bind refuses.
"""

import errno
import json
import os
from typing import Any

import pyfuse3
from pyfuse3 import RequestContext

from policyfs import __version__
from policyfs.audit import AuditLog
from policyfs.fs.disk.trash import Trash
from policyfs.fs.tree.nodes import Node
from policyfs.fs.tree.view import View
from policyfs.fs.tree.watcher import Watcher
from policyfs.policy import exact
from policyfs.policy.classifier import Place
from policyfs.policy.decision import Denied, Verdict
from policyfs.policy.levels import HIDDEN, Level

PREFIX = b"system.policyfs."
_ASK, _HELD = PREFIX + b"ask.", PREFIX + b"held."
_MAX_HELD = 256
_ACTIONS = ("trash", "restore")


class Questions:
    def __init__(self, view: View, watcher: Watcher, audit: AuditLog) -> None:
        self._view = view
        self._gate = view.gate
        self._watcher = watcher
        self._audit = audit
        self._trash = Trash(view.gate, view.store)
        self._held: dict[tuple[int, bytes], bytes] = {}

    def hold(self, name: bytes, question: bytes, caller: RequestContext) -> None:
        if not name.startswith(_HELD):
            raise OSError(errno.EPERM, "not a question")
        if len(self._held) >= _MAX_HELD:
            del self._held[next(iter(self._held))]
        self._held[caller.uid, name] = question

    def answer(self, node: Node, name: bytes, caller: RequestContext) -> bytes:
        if name == PREFIX + b"level":
            return self._level(node).label.encode()
        if name == PREFIX + b"info":
            return json.dumps(self._info()).encode()
        held = self._held.get((caller.uid, name))
        if held is None and not name.startswith(_ASK):
            raise OSError(errno.ENODATA, "no such question")
        # The caller's next call must find the kernel's caches as fresh as this answer.
        self._watcher.catch_up()
        self._view.notifier.settle()
        answer = self._decide(_parse(name[len(_ASK) :] if held is None else held), held, caller)
        self._held.pop((caller.uid, name), None)
        return json.dumps(answer).encode()

    def _level(self, node: Node) -> Level:
        if node is self._view.top:
            return self._view.root.place.level
        places = [self._gate.existing(place)[0] for place in self._view.places(node)]
        level = max(place.level for place in places)
        if level is HIDDEN:
            self._view.notifier.drop_attributes(node)
            raise OSError(errno.ENOENT, "hidden")
        return level

    def _info(self) -> dict[str, Any]:
        policy = self._gate.policy
        return {
            "version": __version__,
            "pid": os.getpid(),
            "roots": [{"path": path, "name": name} for name, path in policy.roots.by_name.items()],
            "readonly": policy.options.readonly,
            "enabled": policy.enabled,
            "symlinks": policy.options.symlinks,
            "chain": policy.chain is not None,
        }

    def _decide(
        self, request: exact.Request, held: bytes | None, caller: RequestContext
    ) -> dict[str, Any]:
        try:
            if request.operation == "settle":
                return {}
            if request.operation in _ACTIONS:
                if held is None or caller.uid != os.geteuid():
                    raise OSError(errno.EPERM, "only the mount's own user has a trash here")
                return {"path": self._act(request)}
            place, target = exact.require(self._gate, request, self._walk_for(caller))
        except Denied as denied:
            decision = denied.decision
            self._audit.record(decision, caller.pid, caller.uid)
            if self._gate.allowed:
                self._gate.allowed.clear()
            if decision.verdict is Verdict.MISSING:
                return {"errno": errno.ENOENT}
            return {
                "errno": decision.errno,
                "cause": decision.cause,
                "operation": decision.operation,
            }
        except OSError as error:
            return {"errno": error.errno or errno.EIO, "message": error.strerror}
        if self._gate.allowed:
            self._gate.allowed.clear()  # nothing has been done yet
        return {
            "path": place.path,
            "destination": target and target.path,
            "level": place.level.label,
        }

    def _act(self, request: exact.Request) -> str:
        place = exact.resolve(self._gate, "rm", request.path)
        if request.operation == "trash":
            self._trash.put(place, bool(request.recursive))
        else:
            self._trash.restore(place)
        self._watcher.changed_behind_kernel(place.path)
        return place.path

    def _walk_for(self, caller: RequestContext) -> exact.Walk:
        """Another user must not learn through us where the links in a private folder lead."""
        if caller.uid in (0, os.geteuid()):
            return exact.Walk(shortcut=self._view.nearest_folder)

        def entering(folder: Place) -> None:
            inside = self._view.classifier.roots.contain(folder.path)
            if inside and (found := self._gate.existing(folder)[1]):
                in_group = found.st_gid in {caller.gid, *pyfuse3.get_sup_groups(caller.pid)}
                bit = 0o100 if found.st_uid == caller.uid else 0o010 if in_group else 0o001
                if not found.st_mode & bit:
                    raise OSError(errno.EACCES, os.strerror(errno.EACCES))

        return exact.Walk(entering)


def _parse(question: bytes) -> exact.Request:
    try:
        match json.loads(os.fsdecode(question)):
            case [
                str(),
                str() as path,
                str() | None as target,
                bool() | None,
                str() | None,
            ] as parts:
                paths = os.fsencode(path + (target or ""))
                os.fsencode(parts[4] or "")
                if path.startswith("/") and b"\0" not in paths:
                    return exact.Request(*parts)
    except (ValueError, RecursionError):
        pass
    raise OSError(errno.EINVAL, "not a question")
