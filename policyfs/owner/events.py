"""Reads the audit log and its rotated copies, and picks and counts events."""

import contextlib
import fnmatch
import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from stat import S_ISREG
from typing import Any, BinaryIO, NamedTuple

from policyfs.audit import VERSION
from policyfs.linux.paths import is_within

_MAX_LINE_BYTES = 1 << 20


class Event(NamedTuple):
    record: dict[str, Any]  # the line as it was written
    time: datetime
    mount: str
    dropped: int = 0  # if not 0, the line only says that so many events were lost
    operation: str = ""
    path: str = ""
    destination: str = ""
    verdict: str = ""
    reason: str = ""
    program: str = ""
    pid: int = 0


def parse_event(line: bytes) -> Event | None:
    """None for a damaged line, or one of another version."""
    try:
        record = json.loads(line)
        if record["version"] != VERSION:
            return None
        start = record, datetime.fromisoformat(record["time"]).astimezone(), str(record["mount"])
        if "dropped" in record:
            return Event(*start, dropped=int(record["dropped"]))
        return Event(
            *start,
            operation=str(record["operation"]),
            path=str(record["path"]),
            destination=str(record["destination"] or ""),
            verdict=str(record["verdict"]),
            reason=str(record["reason"] or ""),
            program=str(record["process"]["name"] or "?"),
            pid=int(record["process"]["pid"]),
        )
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        return None


class LogReader:
    """Holds each file open, so that a rotation neither repeats nor loses a line."""

    def __init__(self, paths: Sequence[str]) -> None:
        """`paths` go from the newest to the oldest."""
        self.skipped = 0
        self._paths = paths
        self._files: dict[tuple[int, int], BinaryIO] = {}  # oldest first
        self._unfinished: dict[BinaryIO, bytes] = {}

    def new_events(self, last_call: bool) -> Iterator[Event]:
        """What was written since the call before, oldest first."""
        present = self._open_all()
        for identity, file in list(self._files.items()):
            for line in self._new_lines(file, last_call):
                if event := parse_event(line):
                    yield event
                elif line.strip():
                    self.skipped += 1
            if last_call or identity not in present:
                self._files.pop(identity).close()

    def _open_all(self) -> set[tuple[int, int]]:
        # Rotation moves files the way that this looks, so none slips past.
        opened: dict[tuple[int, int], BinaryIO] = {}
        for path in self._paths:
            with contextlib.suppress(FileNotFoundError):
                file = open(path, "rb")  # noqa: SIM115
                found = os.fstat(file.fileno())
                opened[found.st_dev, found.st_ino] = file
        for identity, kept in reversed(opened.items()):
            if self._files.setdefault(identity, kept) is not kept:
                kept.close()
        return set(opened)

    def _new_lines(self, file: BinaryIO, last_call: bool) -> Iterator[bytes]:
        found, start = os.fstat(file.fileno()), self._unfinished.pop(file, b"")
        if S_ISREG(found.st_mode) and found.st_size < file.tell():  # somebody emptied it
            file.seek(0)
            start = b""
        while line := file.readline(_MAX_LINE_BYTES):
            start += line
            if line.endswith(b"\n") or len(start) >= _MAX_LINE_BYTES:
                yield start
                start = b""
        if start and last_call:
            yield start
        elif start:
            self._unfinished[file] = start


class Filter(NamedTuple):
    """Each field that is set must match; within a list, any one item."""

    since: datetime | None
    mounts: Sequence[str]
    paths: Sequence[str]  # real paths of files or folders, or globs
    programs: Sequence[str]
    operations: Sequence[str]
    verdicts: Sequence[str]
    headers: Mapping[str, str]

    def admits(self, event: Event) -> bool:
        if (self.since and event.time < self.since) or not _among(event.mount, self.mounts):
            return False
        if event.dropped:
            return True  # any of the lost events might have matched
        headers = event.record.get("headers")
        return (
            _among(event.operation, self.operations)
            and _among(event.verdict, self.verdicts)
            and _among(event.program, self.programs)
            and (not self.paths or any(_concerns(event, each) for each in self.paths))
            and all(
                isinstance(headers, dict) and headers.get(key) == value
                for key, value in self.headers.items()
            )
        )


def _among(value: str, wanted: Sequence[str]) -> bool:
    return not wanted or value in wanted


def is_glob(text: str) -> bool:
    return re.search(r"[*?]", text) is not None


def _concerns(event: Event, wanted: str) -> bool:
    return any(
        is_within(path, wanted) or (is_glob(wanted) and fnmatch.fnmatchcase(path, wanted))
        for path in (event.path, event.destination)
        if path
    )


@dataclass
class Tally:
    events: int = 0
    verdicts: Counter[str] = field(default_factory=Counter)
    operations: Counter[str] = field(default_factory=Counter)
    programs: Counter[str] = field(default_factory=Counter)

    def add(self, event: Event) -> None:
        self.events += 1
        self.verdicts[event.verdict] += 1
        self.operations[event.operation] += 1
        self.programs[event.program] += 1


class Summary(NamedTuple):
    events: int
    dropped: int
    by_path: list[tuple[str, Tally]]  # the most frequent first
    by_program: list[tuple[str, Tally]]


def summarise(events: Iterable[Event]) -> Summary:
    count = dropped = 0
    paths, programs = defaultdict[str, Tally](Tally), defaultdict[str, Tally](Tally)
    for event in events:
        dropped += event.dropped
        if not event.dropped:
            count += 1
            paths[event.path].add(event)
            programs[event.program].add(event)
    return Summary(count, dropped, _ranked(paths), _ranked(programs))


def _ranked(tallies: dict[str, Tally]) -> list[tuple[str, Tally]]:
    return sorted(tallies.items(), key=lambda item: (-item[1].events, item[0]))
