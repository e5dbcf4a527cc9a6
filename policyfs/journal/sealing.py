"""Settles whether a killed run's last change happened, while the files can still tell."""

import contextlib
import fcntl
import os

from policyfs.journal import log, runs
from policyfs.journal.disk import state_at
from policyfs.journal.log import Record
from policyfs.journal.runs import Run
from policyfs.linux.descriptor import Descriptor


def sealed_log(run: Run) -> bytes:
    with open(f"{run.folder}/log", "rb") as file:
        if run.going or run.end:
            return file.read()
        with Descriptor(os.open(os.path.dirname(run.folder), os.O_RDONLY)) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # against another reader
            content = file.read()
            return content if runs.read_json(f"{run.folder}/end.json") else _seal(run, content)


def _seal(run: Run, content: bytes) -> bytes:
    whole = content[: content.rfind(b"\n") + 1]
    records = log.read(whole)
    ending = b""
    with contextlib.suppress(LookupError, TypeError, PermissionError):
        if not _happened(run, records):
            ending = log.line(log.FAILED)
            records.pop()
    _drop_unused_link(run, records)
    with contextlib.suppress(OSError), open(f"{run.folder}/log", "r+b", buffering=0) as file:
        file.truncate(len(whole))
        file.seek(len(whole))
        file.write(ending)
        os.utime(file.fileno(), (run.changed, run.changed))
        runs.end_run(run.folder, {"size": run.size, "killed": True})
    return whole + ending


def _happened(run: Run, records: list[Record]) -> bool:
    def key_at(name: str) -> int | None:
        found = state_at(os.path.join(run.roots[0], name))
        return found.key if found else None

    match records[-1]:
        case ["make" | "arrive", name, *_] | ["link", _, name]:
            return key_at(name) is not None
        case ["remove", _, _, _, kept] if kept:
            return os.path.lexists(log.kept_path(run.folder, kept))
        case ["remove", name, [key, *_], *_]:
            return bool(key_at(name) != key)
        case ["move" | "leave", name, *_]:
            seen = (each for each in reversed(records) if each[:2] == ["member", name])
            return bool(key_at(name) != next(seen, [])[2][0])
    return True


def _drop_unused_link(run: Run, records: list[Record]) -> None:
    """A file that was about to be replaced must not keep a second name in the journal."""
    for record in reversed(records):
        if record[0] == "move" and record[-1]:
            return
        if record[0] == "keep":
            with contextlib.suppress(OSError):
                os.unlink(log.kept_path(run.folder, record[1]))
            return
