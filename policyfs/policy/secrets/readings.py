"""What was last read of each file whose level depends on its content."""

import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from policyfs.policy.classifier import Classifier, Place
from policyfs.policy.disk import Readable, clock_tick
from policyfs.policy.levels import REDACTED
from policyfs.policy.secrets import written
from policyfs.policy.secrets.blocks import MAX_WRITTEN_BYTES, Blocks
from policyfs.policy.secrets.content import MAX_BYTES, format_of, judge_masked, mask
from policyfs.policy.secrets.findings import Finding
from policyfs.policy.waiting import wait_for

IsCommitted = Callable[[str, bytes], bool]  # this content, at this real path

_MAX_KEPT = 20_000
_PARSED_AT_ONCE_BYTES = 4 << 10


@dataclass(slots=True, eq=False)
class Reading:
    path: str
    found: os.stat_result
    blocks: Blocks
    finding: Finding
    masked: bytes | None = None
    lasts: bool = False  # for as long as the file's times do

    def is_of(self, found: os.stat_result) -> bool:
        return _stamp(self.found) == _stamp(found)


def _stamp(found: os.stat_result) -> tuple[int, ...]:
    return found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


class Readings:
    def __init__(self, classifier: Classifier, is_committed: IsCommitted) -> None:
        # Held from a write until its digests are kept: no thread may see one without the other.
        self.lock = threading.RLock()
        self._classifier = classifier
        self._is_committed = is_committed
        self._disk = classifier.disk
        self._kept: dict[tuple[int, int], Reading] = {}

    def kept(self, place: Place, found: os.stat_result) -> Reading | None:
        """Unless the file's size or times show a change since."""
        kept = self._kept.get((found.st_dev, found.st_ino))
        return kept if kept and kept.path == place.path and kept.is_of(found) else None

    def of_path(self, place: Place, found: os.stat_result) -> Reading:
        if (kept := self.kept(place, found)) and kept.lasts:
            return kept
        with self._disk.reader(place.path) as file:
            return self.of_file(place, file, may_wait=True)

    def of_file(self, place: Place, file: Readable, may_wait: bool) -> Reading:
        with self.lock:
            found = file.stat()
            kept = self._kept.get((found.st_dev, found.st_ino))
            recorded = written.recall(found.st_ino, found.st_size)
            data = file.read(MAX_BYTES + 1, 0) if found.st_size <= MAX_BYTES else None
        if data is not None:
            blocks = Blocks.of(lambda size, at: data[at : at + size], len(data))
        elif kept and kept.is_of(found):
            blocks = kept.blocks
        elif recorded is None:
            blocks = Blocks()
        else:
            blocks = (
                self._digests(place, found) if may_wait else Blocks.of(file.read, found.st_size)
            )

        # A second change within one tick of the clock would leave the times as they are.
        at_rest = time.time_ns() - found.st_ctime_ns > clock_tick(found.st_ctime_ns)
        reading = Reading(place.path, found, blocks, Finding.TOO_LARGE, None, at_rest)
        is_same = kept and kept.path == place.path and kept.blocks.matches(blocks)
        if kept and is_same and kept.finding.is_ordinary:
            reading.finding, reading.masked = kept.finding, kept.masked
        elif blocks.fingerprint == recorded and place.state.sure_rule.level < REDACTED:
            reading.finding = Finding.WRITTEN_HERE
        elif data is not None:
            self._parse(place, data, reading, may_wait)
        self._keep(reading)
        return reading

    def _parse(self, place: Place, data: bytes, reading: Reading, may_wait: bool) -> None:
        name = self._name_of(place)

        def committed() -> bool:
            if may_wait and self._is_committed(place.path, data):
                return True
            reading.lasts = False  # a commit changes nothing in the file
            return False

        if may_wait and len(data) > _PARSED_AT_ONCE_BYTES:
            masked = wait_for(("mask", name, data), lambda: mask(name, data))
        else:
            masked = mask(name, data)
        reading.masked = masked.content if masked else None
        reading.finding = judge_masked(name, data, masked, committed)

    def _name_of(self, place: Place) -> str:
        """From the top of its repository or root: a project in `examples` is no example."""
        top, roots = place.parent or place, self._classifier.roots.paths
        while top.parent and top.path not in roots and not self._disk.stat(f"{top.path}/.git"):
            top = top.parent
        name, suspect = os.path.relpath(place.path, top.path), place.state.suspect
        # With `.env -> settings` or a folder named `.env`, the rule tells the format.
        return name if suspect is None or format_of(name) else name + suspect.text

    def _digests(self, place: Place, found: os.stat_result) -> Blocks:
        def read_all() -> Blocks:
            with self._disk.reader(place.path) as file:
                return Blocks.of(file.read, min(found.st_size, MAX_WRITTEN_BYTES))

        if found.st_size <= MAX_BYTES:
            return read_all()
        return wait_for(("digests", place.path), read_all)

    def _keep(self, reading: Reading) -> None:
        with self.lock:
            if len(self._kept) >= _MAX_KEPT:
                del self._kept[next(iter(self._kept))]
            self._kept[reading.found.st_dev, reading.found.st_ino] = reading

    def note_written(self, reading: Reading, found: os.stat_result, size_before: int) -> None:
        """After a change through the mount, which has updated the reading's digests."""
        reading.found, reading.finding, reading.lasts = found, Finding.WRITTEN_HERE, False
        written.remember(found.st_ino, reading.blocks.size, reading.blocks.fingerprint, size_before)
        self._keep(reading)

    def adopt(self, place: Place, found: os.stat_result) -> None:
        """For a file that could be read where it is, and is about to get a secret name."""
        if place.state.suspect is None:
            blocks = self._digests(place, found)
        elif (reading := self.of_path(place, found)).finding.is_ordinary:
            blocks = reading.blocks
        else:
            return
        written.remember(found.st_ino, blocks.size, blocks.fingerprint, blocks.size)
