"""The audit log: one JSON line per event, written by a thread so that no request waits for it."""

import contextlib
import fcntl
import json
import os
import queue
import threading
import time
from collections.abc import Iterator
from datetime import UTC, datetime

from policyfs.policy.decision import CHANGES, Decision, Verdict
from policyfs.policy.headers import without_credentials
from policyfs.policy.levels import PolicyError
from policyfs.policy.locations import audit_logs
from policyfs.policy.options import Options

VERSION = 1
MAX_LOG_BYTES = 10 << 20
_MAX_QUEUED = 10_000
_MAX_REFUSED_PATHS = 10_000
_MAX_BATCH = 64  # keeps one write well below a log's size

_Event = tuple[float, Decision, int, int, str | None]


class AuditLog:
    def __init__(self, options: Options, mountpoint: str) -> None:
        self.refused: dict[str, Decision] = {}  # by path, whether or not the log is on
        self.wants_allowed = options.audit in ("changes", "all")
        self._mode = options.audit
        self._mountpoint = mountpoint
        self._headers = without_credentials(options.headers)
        self._paths = audit_logs(options.audit_log)
        self._queue: queue.SimpleQueue[_Event | None] = queue.SimpleQueue()
        self._writer: threading.Thread | None = None
        self._overflowed = self._unwritten = self._reported = 0
        if self._mode != "off":
            try:
                os.makedirs(os.path.dirname(self._paths[0]), 0o700, exist_ok=True)
                os.close(self._open())
            except OSError as error:
                raise PolicyError(
                    f"the audit log {self._paths[0]}: {error.strerror}; "
                    "choose another with --audit-log, or use --audit off"
                ) from None

    def record(self, decision: Decision, pid: int, uid: int) -> None:
        if decision.verdict is not Verdict.ALLOW:
            self._keep_refusal(decision)
        elif self._mode != "all" and decision.operation not in CHANGES:
            return
        if self._mode == "off":
            return
        if self._queue.qsize() >= _MAX_QUEUED:
            self._overflowed += 1
            return
        self._queue.put((time.time(), decision, uid, *_process(pid)))
        if self._writer is None:
            self._writer = threading.Thread(target=self._write_all, daemon=True)
            self._writer.start()

    def _keep_refusal(self, decision: Decision) -> None:
        if earlier := self.refused.get(decision.path):
            wanted = earlier.operation not in CHANGES  # the look that came before the attempt
        else:
            wanted = len(self.refused) < _MAX_REFUSED_PATHS
        if wanted and decision.verdict is not Verdict.REDACT:
            self.refused[decision.path] = decision

    def close(self) -> None:
        if self._writer:
            self._queue.put(None)
            self._writer.join(timeout=2)

    def _write_all(self) -> None:
        while True:
            batch = [self._queue.get()]
            batch += [self._queue.get() for _ in range(min(self._queue.qsize(), _MAX_BATCH))]
            events = [event for event in batch if event]
            lost = self._overflowed + self._unwritten
            try:
                self._append("".join(self._lines(events, lost - self._reported)).encode())
                self._reported = lost
            except OSError:
                self._unwritten += len(events)
            if None in batch:
                return
            if self._queue.empty():
                time.sleep(0.02)  # in a flood, write in batches

    def _lines(self, events: list[_Event], lost: int) -> Iterator[str]:
        if lost:
            yield self._line(time.time(), {"dropped": lost})
        for when, decision, uid, pid, program in events:
            yield self._line(
                when,
                {
                    "operation": decision.operation,
                    "path": decision.path,
                    "destination": decision.destination,
                    "verdict": decision.verdict.value,
                    "reason": decision.reason or None,
                    "process": {"pid": pid, "uid": uid, "name": program},
                    "headers": self._headers,
                },
            )

    def _line(self, when: float, fields: dict[str, object]) -> str:
        stamp = datetime.fromtimestamp(when, UTC).isoformat(timespec="milliseconds")
        start = {"version": VERSION, "time": stamp, "mount": self._mountpoint}
        return json.dumps(start | fields) + "\n"

    def _open(self) -> int:
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK
        fd = os.open(self._paths[0], flags, 0o600)
        with contextlib.suppress(OSError):
            if os.path.isfile(self._paths[0]):
                os.fchmod(fd, 0o600)
        return fd

    def _append(self, lines: bytes) -> None:
        """Several daemons may share the file, so it is opened anew and locked each time."""
        while lines:
            with open(self._open(), "ab", buffering=0) as log:
                fcntl.flock(log, fcntl.LOCK_EX)
                found = os.fstat(log.fileno())
                if not os.path.samestat(found, os.stat(self._paths[0])):
                    continue  # another daemon has just rotated it
                if found.st_size and found.st_size + len(lines) > MAX_LOG_BYTES:
                    self._rotate()
                elif log.write(lines) == len(lines):
                    return
                else:
                    log.truncate(found.st_size)  # leave no half line
                    raise OSError("the audit log's disk is full")

    def _rotate(self) -> None:
        for newer, older in reversed(list(zip(self._paths, self._paths[1:], strict=False))):
            with contextlib.suppress(FileNotFoundError):
                os.replace(newer, older)


def _process(thread: int) -> tuple[int, str | None]:
    """Read now, while the caller still waits for us. Its arguments could hold credentials."""
    try:
        with open(f"/proc/{thread}/status", "rb", buffering=0) as status:
            pid = int(status.read(512).partition(b"\nTgid:")[2].split()[0])
        with open(f"/proc/{pid}/comm", "rb", buffering=0) as name:
            return pid, os.fsdecode(name.read(64)).removesuffix("\n")
    except OSError:
        return thread, None
