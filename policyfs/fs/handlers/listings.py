"""Listing folders.

A listing is in the order of its names' hashes, and an entry's hash is its offset. So a reader can
go on from any offset with no state of ours, and no gap gives a hidden entry away.

Where the policy's answers last, the kernel does without `opendir`, and keeps each listing that has
been read to its end until we take it back.
"""

import contextlib
import errno
import itertools
import os
from bisect import bisect_right
from stat import S_IFDIR

from policyfs.fs.disk.handles import Pin
from policyfs.fs.handlers.context import Context
from policyfs.fs.kernel.dispatch import Unsupported
from policyfs.fs.kernel.protocol import LISTED_SIZE, OPENED, Entry, EntryFields, keeps_name, listed
from policyfs.fs.tree.nodes import SYNTHETIC, WATCHED, Folder, Node
from policyfs.policy.classifier import Place
from policyfs.policy.decision import Denied, StatDetail, Verdict
from policyfs.policy.waiting import Pending, for_each, wait_for

_ASKED_TOGETHER = 64
_DOTS = EntryFields(0).packed()
_AFTER_DOTS, _HASH_BITS = 2, (1 << 61) - 1
_FIRST_TICKET, _MAX_REFUSED = 1 << 62, 4096
_tickets = itertools.count(_FIRST_TICKET)


def _offset_after(name: bytes) -> int:
    return (hash(name) & _HASH_BITS) + _AFTER_DOTS + 1


def opendir(fs: Context, node_id: int) -> bytes:
    if fs.watches.answers_last and fs.gate.allowed is None:
        raise Unsupported
    folder = fs.tree.folder(node_id)
    if folder is not fs.tree.top:
        fs.store.open_folder(fs.gate.list(folder.place)).close()
    return OPENED.pack(0, 0)


def readdir(fs: Context, node_id: int, offset: int, room: int) -> bytes:
    if offset == 0:
        fs.watcher.catch_up()
    folder = fs.nodes[node_id]
    assert isinstance(folder, Folder)
    if offset >= _FIRST_TICKET:
        if error := fs.refused_listings.pop(offset, None):
            raise error
        folder.kernel_has_listing = True
        fs.notifier.drop_listing(folder)
        return b""
    is_lost = not folder.names and folder is not fs.tree.root
    if (names := folder.being_listed) and not is_lost and offset == _offset_after(names[-1]):
        folder.kernel_has_listing = True
        _end(fs, folder)
        return b""
    try:
        reply = (_successors_names if is_lost else _records)(fs, folder, offset, room)
    except (Denied, OSError) as error:
        fs.note_no_attempt()
        if is_lost:
            raise OSError(errno.ENOENT, "the folder has gone") from None  # read as the end
        return _refusal(fs, folder, offset, error)
    fs.note_no_attempt()
    folder.kernel_has_listing = True
    if not reply:
        _end(fs, folder)
    return b"".join(reply)


def _records(fs: Context, folder: Folder, offset: int, room: int) -> list[bytes]:
    names = _names(fs, folder, offset)
    start, reply = bisect_right(names, offset, key=_offset_after), _dots(folder, offset)
    while (at := _fill(fs, folder, names, start, room, reply)) is not None:
        for_each(names[at : at + _ASKED_TOGETHER], lambda name: _prepare(fs, folder, name))
    return reply


def _successors_names(fs: Context, lost: Folder, offset: int, room: int) -> list[bytes]:
    """A reader that came by the folder's path must get the folder that is there now.

    It sent no `opendir` that ESTALE could repeat. These entries have no nodes and no types.
    """
    gate, classifier = fs.gate, fs.gate.classifier
    folder = classifier.locate(lost.place.path)
    names = sorted(fs.store.names(gate.list(folder)), key=_offset_after)
    reply = _dots(lost, offset)
    room -= sum(map(len, reply))
    for name in names[bisect_right(names, offset, key=_offset_after) :]:
        place, found = gate.existing(classifier.child(folder, os.fsdecode(name)))
        if gate.lists(place) and (found or gate.closes(place)):
            after = _offset_after(name)
            record = listed(_DOTS, after | SYNTHETIC, 0, name, after)
            if (room := room - len(record)) < 0:
                break
            reply.append(record)
    return reply


def _names(fs: Context, folder: Folder, offset: int) -> list[bytes]:
    if folder is fs.tree.top:
        return sorted(fs.tree.root_names, key=_offset_after)
    permit = fs.gate.list(folder.place)
    if offset == 0 or folder.being_listed is None:
        folder.being_listed = sorted(fs.store.names(permit), key=_offset_after)
    return folder.being_listed


def _dots(folder: Folder, offset: int, end: int = _AFTER_DOTS) -> list[bytes]:
    above = folder.names[0].folder if folder.names else folder
    both = [(folder.id, S_IFDIR, b".", 1), (above.id, S_IFDIR, b"..", end)]
    return [listed(_DOTS, *each) for each in both[offset:]]


def _refusal(fs: Context, folder: Folder, offset: int, error: Exception) -> bytes:
    """Some programs read on for ever after an error. So each reader gets it once, then the end."""
    refused, ticket = fs.refused_listings, next(_tickets)
    if len(refused) >= _MAX_REFUSED:
        del refused[next(iter(refused))]
    refused[ticket] = error
    return b"".join(_dots(folder, min(offset, 1), ticket))  # only an entry can carry the ticket


def _end(fs: Context, folder: Folder) -> None:
    """An empty reply makes the kernel keep the listing, unless its pages have gone."""
    folder.being_listed = None
    if folder.changed_while_listed or folder.has_passing_entries or folder.timeout != WATCHED:
        fs.notifier.drop_listing(folder, has_changed=False)
    folder.changed_while_listed = False


def _fill(
    fs: Context, folder: Folder, names: list[bytes], start: int, room: int, reply: list[bytes]
) -> int | None:
    """Returns where it had to stop for slow work, if it had shown nothing by then."""
    children, at, pinned = folder.children, start, None
    dots = len(reply)
    room -= sum(map(len, reply)) + LISTED_SIZE + 7
    try:
        ahead = _asked_ahead(fs, folder, names[start : start + room // LISTED_SIZE])
        for at in range(start, len(names)):
            name = names[at]
            if room < len(name):
                break
            node = children.get(name)
            entry = node.attributes if node and not node.opens else None
            if node is None or entry is None:
                if pinned is None and folder is not fs.tree.top:
                    pinned = fs.probe.pin_folder(folder.place.path)
                if (shown := _entry(fs, folder, name, pinned, ahead.get(name))) is None:
                    continue
                node, entry = shown
                if not keeps_name(entry):  # such as a symlink, whose level can change unnoticed
                    folder.has_passing_entries = True
            reply.append(record := listed(entry, node.id, node.kind, name, _offset_after(name)))
            room -= len(record)
            node.lookups += 1
    except Pending:
        if not reply:
            return at
    except OSError:
        if len(reply) == dots:  # otherwise the kernel must get what we counted; it will ask again
            raise
    finally:
        if pinned is not None:
            pinned.close()
    return None


def _asked_ahead(fs: Context, folder: Folder, names: list[bytes]) -> dict[bytes, Place]:
    """A local chain answers twice as fast in a run of questions as between other work."""
    places: dict[bytes, Place] = {}
    if fs.gate.policy.chain and folder.timeout:
        with contextlib.suppress(Pending, OSError):  # the entry's own turn deals with that
            for name in names:
                if name not in folder.children:
                    places[name] = fs.tree.child(folder, name)
        fs.gate.expect_stats(places.values())
    return places


def _entry(
    fs: Context, folder: Folder, name: bytes, at: Pin | None, place: Place | None = None
) -> tuple[Node, Entry] | None:
    place = place or fs.tree.child(folder, name)
    if place.level and not fs.gate.lists(place):
        if fs.gate.may_appear(place):
            folder.has_passing_entries = True
        return None
    found = fs.tree.stat(folder, place) if at is None else fs.probe.stat_in(at, name)
    if found is None:
        return None
    try:
        return fs.entries.enter(folder, name, place, found)
    except Denied as denied:
        folder.has_passing_entries = True
        if denied.decision.verdict is Verdict.MISSING:
            return None
    node, entry = fs.entries.admit(folder, name, place, found, place, StatDetail.TYPE_ONLY)
    node.attributes = None
    return node, EntryFields.of(entry).uncached()  # so that a stat is asked, and refused


def _prepare(fs: Context, folder: Folder, name: bytes) -> None:
    """Only to learn what slow work the entry needs."""
    if shown := _entry(fs, folder, name, None):
        fs.tree.table.forget(shown[0], 0)


def fsyncdir(fs: Context, node_id: int) -> None:
    folder = fs.nodes[node_id]
    if folder is not fs.tree.top and (folder.names or folder is fs.tree.root):
        permit = fs.gate.list(fs.tree.places(folder)[0])
        wait_for("fsync", lambda: fs.store.sync_folder(permit))
        fs.note_no_attempt()
