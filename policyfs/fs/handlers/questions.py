"""What a mount answers over `system.policyfs.*` extended attributes.

A question is JSON, and travels in the name of a getxattr, which takes no lock in the kernel. A long
one, and any that changes something, is first left with a setxattr, which a read-only bind refuses.
"""

import errno
import json
import os
from collections.abc import Callable
from typing import Any

import pyfuse3

from policyfs import __version__
from policyfs.audit import AuditLog
from policyfs.fs.disk.trash import Trash
from policyfs.fs.handlers.context import Context
from policyfs.fs.handlers.subtrees import listings_from
from policyfs.fs.kernel.protocol import Request
from policyfs.fs.tree.nodes import Node
from policyfs.policy import exact
from policyfs.policy.classifier import Place
from policyfs.policy.decision import Denied, Verdict

PREFIX = b"system.policyfs."
_ASK, _HELD = PREFIX + b"ask.", PREFIX + b"held."
_MAX_HELD = 256
_ACTIONS = ("trash", "restore", "changes", "undo")


class Questions:
    def __init__(self, fs: Context, audit: AuditLog, before_unmount: Callable[[], None]) -> None:
        self._before_unmount = before_unmount
        self._fs = fs
        self._gate = fs.gate
        self._audit = audit
        self._trash = Trash(fs.gate, fs.probe, fs.store)
        self._held: dict[tuple[int, bytes], bytes] = {}

    def hold(self, name: bytes, question: bytes, caller: Request) -> None:
        if not name.startswith(_HELD):
            raise OSError(errno.EPERM, "not a question")
        if len(self._held) >= _MAX_HELD:
            del self._held[next(iter(self._held))]
        self._held[caller.uid, name] = question

    def answer(self, name: bytes, caller: Request) -> bytes:
        if name == PREFIX + b"level":
            return self._place(self._fs.nodes[caller.node]).level.label.encode()
        if name == PREFIX + b"reason":
            finding = self._place(self._fs.nodes[caller.node]).finding
            return finding.value.encode() if finding else b""
        if name == PREFIX + b"info":
            return json.dumps(self._info()).encode()
        if name == PREFIX + b"rest":
            self._before_unmount()
            return b""
        held = self._held.get((caller.uid, name))
        if held is None and not name.startswith(_ASK):
            raise OSError(errno.ENODATA, "no such question")
        # The caller's next call must find the kernel's caches as fresh as this answer.
        self._fs.watcher.catch_up()
        self._fs.notifier.settle()
        answer = self._decide(_parse(name[len(_ASK) :] if held is None else held), held, caller)
        self._held.pop((caller.uid, name), None)
        return json.dumps(answer).encode()

    def _place(self, node: Node) -> Place:
        tree = self._fs.tree
        place = tree.root.place if node is tree.top else self._gate.strictest(tree.places(node))
        if place is None:
            self._fs.notifier.drop_attributes(node)
            raise OSError(errno.ENOENT, "hidden")
        return place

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
        self, request: exact.Request, held: bytes | None, caller: Request
    ) -> dict[str, Any]:
        try:
            if request.operation == "settle":
                return {}
            if request.operation == "listings":
                return self._listings(request, caller)
            if request.operation in _ACTIONS:
                if held is None or caller.uid != os.geteuid():
                    raise OSError(errno.EPERM, "only the mount's own user may do that")
                if request.operation in ("changes", "undo"):
                    return self._about_changes(request, caller)
                return {"path": self._act(request)}
            place, target = exact.require(self._gate, request, self._walk_for(caller))
        except Denied as denied:
            decision = denied.decision
            self._audit.record(decision, caller.pid, caller.uid)
            self._fs.note_no_attempt()
            if decision.verdict is Verdict.MISSING:
                return {"errno": errno.ENOENT}
            return {
                "errno": decision.errno,
                "cause": decision.cause,
                "operation": decision.operation,
            }
        except OSError as error:
            return {"errno": error.errno or errno.EIO, "message": error.strerror}
        self._fs.note_no_attempt()  # nothing has been done yet
        return {
            "path": place.path,
            "destination": target and target.path,
            "level": place.level.label,
        }

    def _listings(self, request: exact.Request, caller: Request) -> dict[str, Any]:
        if caller.uid != os.geteuid():  # the kernel checks others against each folder's mode
            raise OSError(errno.EPERM, "only the mount's own user may do that")
        top = exact.resolve(self._gate, "readdir", request.path, self._walk_for(caller))
        return {"listings": listings_from(self._fs, top, (request.destination or "").split("/"))}

    def _about_changes(self, request: exact.Request, caller: Request) -> dict[str, Any]:
        from policyfs.fs.handlers.own_changes import OwnChanges

        if self._fs.journal is None:
            raise OSError(errno.ENOTSUP, "this mount keeps no journal")
        changes = OwnChanges(self._fs, self._fs.journal, request.path, request.destination or "/")
        if request.operation == "undo":
            answer = changes.undo(lambda each: self._audit.record(each, caller.pid, caller.uid))
        else:
            answer = changes.listing()
        self._fs.note_no_attempt()
        return answer

    def _act(self, request: exact.Request) -> str:
        place = exact.resolve(self._gate, "rm", request.path)
        if request.operation == "trash":
            self._trash.put(place, bool(request.recursive))
        else:
            self._trash.restore(place)
        self._fs.watcher.changed_behind_kernel(place.path)
        return place.path

    def _walk_for(self, caller: Request) -> exact.Walk:
        if caller.uid in (0, os.geteuid()):
            return exact.Walk(shortcut=self._fs.tree.nearest_folder)
        groups = {caller.gid, *pyfuse3.get_sup_groups(caller.pid)}
        return exact.Walk(lambda folder: self._gate.search_as(folder, caller.uid, groups))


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
