"""What the kernel is told about a file, and for how long it may keep that."""

import os
import time
from collections.abc import Sized
from stat import S_IFDIR, S_IFLNK, S_IFREG

from policyfs.fs.disk.probe import Probe
from policyfs.fs.kernel.protocol import ENTRY, ROOT_ID, Entry, EntryFields
from policyfs.fs.tree.nodes import MANY_NODES, UNWATCHED, WATCHED, Folder, Node, stamp_of
from policyfs.policy import links
from policyfs.policy.classifier import Place
from policyfs.policy.decision import StatDetail
from policyfs.policy.gate import Gate

# A link's level and a shared file's attributes can change with no event in their own folder.
BRIEF = 0.05
# SQLite decides by these files' existence whether to recover a database.
NEVER_CACHED = (b"-journal", b"-wal", b"-shm")

_FULL, _TYPE_ONLY = StatDetail.FULL, StatDetail.TYPE_ONLY
_SECOND = 10**9
_LIFETIMES = {each: divmod(int(each * _SECOND), _SECOND) for each in (0, BRIEF, UNWATCHED, WATCHED)}
_ABSENT = {
    timeout: EntryFields(0, name_seconds=seconds, name_ns=ns).packed()
    for timeout, (seconds, ns) in _LIFETIMES.items()
}
_NO_TIMES = (0,) * 6
_BLOCK_SIZE = EntryFields(0).block_size
_pack = ENTRY.pack


def absent(timeout: float) -> Entry:
    return _ABSENT[timeout]


class Attributes:
    def __init__(self, gate: Gate, probe: Probe, nodes: Sized) -> None:
        self._nodes = nodes
        self._classifier, self._probe = gate.classifier, probe
        self._links = gate.links
        self._rewrites_links = gate.policy.options.symlinks != "as_written"
        self._answers_last = gate.policy.chain is None or gate.policy.chain.stable
        self._uid, self._gid = os.geteuid(), os.getegid()

    def describe(
        self,
        node: Node,
        place: Place,
        found: os.stat_result,
        detail: StatDetail,
        folder: Folder | None,
        name: bytes = b"",
    ) -> Entry:
        kind = node.kind
        timeout = 0.0 if folder is None else folder.timeout
        mode, _, _, link_count, uid, gid, size, accessed, modified, changed = found
        is_shared = link_count > 1 and kind != S_IFDIR
        if kind == S_IFLNK or (is_shared and (place.level or detail is not _FULL)):
            timeout = min(timeout, BRIEF)
        if name.endswith(NEVER_CACHED) or (folder is not None and folder.place.folds):
            timeout = 0
        elif not timeout and self._answers_last:
            timeout = self._lifetime_in_git(place, kind)
        longest = WATCHED
        if place.state.asks_content:  # a commit, or a change deep inside, sends no event here
            longest = UNWATCHED if kind == S_IFDIR else 0
            timeout = min(timeout, longest)
        name_seconds, name_ns = _LIFETIMES[timeout]
        if is_shared:
            timeout = min(timeout, BRIEF)
        times: tuple[float, ...] = _NO_TIMES
        if detail is _TYPE_ONLY:
            mode, link_count, uid, gid, size = kind, 1, self._uid, self._gid, 0
            blocks = device = 0
        else:
            if isinstance(node, Folder):
                timeout = min(node.timeout, longest)
                if link_count > 2 and self._probe.beneath.is_overlaid(place.path):
                    link_count = 1  # not known, as on btrfs
                elif link_count > 2:
                    link_count = self._links_shown(node, link_count)
            elif kind == S_IFLNK and folder and (link := self._links.read(place)):
                size = len(self.link_text(folder, link))
            blocks, device = found.st_blocks, found.st_rdev
            if place.level:
                mode &= ~0o222
                if place.masked is not None:
                    size, blocks = len(place.masked), -(-len(place.masked) // 512)
            if detail is _FULL:
                times = (
                    accessed, modified, changed,
                    found.st_atime_ns % _SECOND,
                    found.st_mtime_ns % _SECOND,
                    found.st_ctime_ns % _SECOND,
                )  # fmt: skip
        seconds, ns = _LIFETIMES[timeout]
        entry = _pack(
            node.id, name_seconds, seconds, name_ns, ns,
            node.id, size, blocks, *times, mode, link_count, uid, gid, device, _BLOCK_SIZE,
        )  # fmt: skip
        node.stamp, node.size = stamp_of(found), size
        # The kernel has its own copy; ours only speeds up a second listing.
        node.last = entry if kind != S_IFREG or len(self._nodes) < MANY_NODES else None
        node.attributes = node.last if timeout == WATCHED else None
        return entry

    def _lifetime_in_git(self, place: Place, kind: int) -> float:
        """Little is kept of a git folder, but the way to each object and ref need not be asked."""
        if (overlay := self._probe.beneath.overlay) is None:
            return 0
        if kind == S_IFDIR:
            return UNWATCHED if overlay.is_permanent(place.path) else 0
        return BRIEF if overlay.is_loose_object(place.path) else 0

    def describe_known(
        self, node: Node, place: Place, found: os.stat_result, detail: StatDetail
    ) -> Entry:
        if node.names:
            return self.describe(node, place, found, detail, *node.names[0][:2])
        return self.describe(
            node,
            place,
            found,
            detail,
            node if isinstance(node, Folder) and node.id == ROOT_ID else None,
        )

    def describe_top(self) -> Entry:
        top = EntryFields(
            ROOT_ID, inode=ROOT_ID, mode=S_IFDIR | 0o555, uid=self._uid, gid=self._gid
        )
        return top._replace(links=2 + len(self._classifier.roots.paths)).packed()

    def _links_shown(self, folder: Folder, link_count: int) -> int:
        """A folder's link count would give away its hidden subfolders."""
        now = time.monotonic()
        if folder.hidden_folders is None or folder.hidden_folders[1] < now:
            try:
                kinds = self._probe.kinds(folder.place.path)
            except OSError:
                return 1  # not known
            count = sum(
                self._classifier.is_hidden(folder.place, name) for name, sub in kinds if sub
            )
            folder.hidden_folders = (count, now + (UNWATCHED if folder.watch is None else WATCHED))
        return max(2, link_count - folder.hidden_folders[0])

    def link_text(self, folder: Folder, link: links.Link) -> bytes:
        text = link.text
        if self._rewrites_links:
            shown_at = "/" + os.fsdecode(b"/".join(folder.names_from_top()))
            text = links.text_in_mount(self._classifier, text, link.route, shown_at)
        return os.fsencode(text)
