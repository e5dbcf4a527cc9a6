"""What the handlers do besides for a file whose level depends on its content."""

import contextlib
import errno
import os
from collections.abc import Callable

from policyfs.fs.disk.handles import Handle, MadeFile, Pin
from policyfs.fs.handlers.context import Context
from policyfs.fs.tree.nodes import Node
from policyfs.fs.tree.tree import stale
from policyfs.linux import syscalls
from policyfs.policy.classifier import Place
from policyfs.policy.permits import ChangePermit, MovePermit, RemovePermit, UsePermit


def use(fs: Context, node: Node, permit: UsePermit, opened: Pin) -> Handle:
    """In place of `Store.use`: the masked copy, or the real file behind a guard."""
    place, found = permit.place, opened.stat()
    if node.names and node.names[0].place.masked != place.masked:
        fs.tree.drop_node(node)  # its pages and its size are those of the other content
        raise stale()
    if place.masked is not None:
        made = MadeFile(place.masked, found)
        opened.close()
        return made
    file = fs.store.use(permit, opened)
    if permit.flags & os.O_TRUNC:
        fs.gate.secrets.forget(found)
    file.guard = fs.gate.secrets.guard(place)
    return file


def guard_if_moved(fs: Context, node: Node, file: Handle) -> bool:
    """Guards an open file that the host has given a secret name. True if it had no guard before."""
    if file.guard or (node.names and file.is_at(node.names[0].place.path)):
        return False
    classifier, path = fs.gate.classifier, file.path_now()
    if classifier.roots.contain(path):
        place = classifier.locate(path, inspects_git=False)
        if place.state.suspect:
            for each in node.opens:
                each.guard = fs.gate.secrets.guard(place)
    return file.guard is not None


def truncate(fs: Context, permit: ChangePermit, file: Pin, size: int) -> None:
    """In place of `Store.truncate`."""
    with file.reader() as reader:
        guard = fs.gate.secrets.guard(permit.place)
        guard.truncate(reader, lambda: fs.store.truncate(permit, file, size), size)


def remove(fs: Context, permit: RemovePermit, is_folder: bool, is_open: bool) -> None:
    """In place of `Store.remove`."""
    found = fs.probe.stat(permit.place.path)
    fs.store.remove(permit, is_folder, is_open)
    if found and not is_open:
        fs.gate.secrets.forget(found)


def rename(fs: Context, permit: MovePermit, flags: int, target_is_open: bool) -> None:
    """In place of `Store.rename`, for a move that takes files to or from a secret name."""
    secrets, checks = fs.gate.secrets, []
    with contextlib.ExitStack() as held:
        for old, new, found in permit.crossings:
            if new.state.suspect:
                secrets.readings.adopt(old, found)
            else:
                checks.append(_unchanged(fs, old, held))
        if not all(check() for check in checks):
            raise OSError(errno.EBUSY, "it is being written")
        fs.store.rename(permit, flags, target_is_open)
        if not all(check() for check in checks):
            fs.store.rename(permit.reversed(), flags, False)
            raise OSError(errno.EBUSY, "it is being written")

    if permit.replaces and not target_is_open and not flags & syscalls.RENAME_EXCHANGE:
        secrets.forget(permit.replaces)
    arrived = {(found.st_dev, found.st_ino): new for _, new, found in permit.crossings}
    for node, file, _ in fs.open_files.values():
        found = file.stat()
        if place := arrived.get((found.st_dev, found.st_ino)):
            file.guard = secrets.guard(place) if place.state.suspect else None
            if node in fs.unlinked:  # a name that it once had must not speak for it again
                fs.unlinked[node] = place


def _unchanged(fs: Context, place: Place, held: contextlib.ExitStack) -> Callable[[], bool]:
    """An editor empties a file to save it. What it writes next must not get a plain name."""
    file, guard = held.enter_context(fs.probe.reader(place.path)), fs.gate.secrets.guard(place)
    return lambda: not file.has_writers() and guard.is_ordinary(file)
