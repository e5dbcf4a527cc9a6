"""The runs in the state folder. Each is a folder that is made at the run's first change."""

import contextlib
import fcntl
import json
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from policyfs.journal.log import VERSION, read
from policyfs.linux.descriptor import Descriptor
from policyfs.linux.paths import entries, is_within
from policyfs.policy.levels import PolicyError
from policyfs.policy.locations import state_folder
from policyfs.policy.options import Options

_is_id = re.compile("[0-9a-f]{8}").fullmatch


def journal_folder() -> str:
    return os.path.join(state_folder(), "journal")


def describe(roots: Sequence[str], command: Sequence[str], **more: object) -> dict[str, Any]:
    """The content of a new run's run.json."""
    start = {"version": VERSION, "id": os.urandom(4).hex(), "started": time.time()}
    return {**start, "roots": list(roots), "command": list(command), **more}


def write_json(path: str, value: object) -> None:
    draft = f"{path}.{os.urandom(4).hex()}"
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
        json.dump(value, file)
    os.replace(draft, path)


def read_json(path: str) -> dict[str, Any]:
    """Empty if the file is missing or damaged."""
    try:
        with open(path, "rb") as file:
            return dict(json.load(file))
    except (OSError, ValueError, TypeError):
        return {}


class Run:
    """As it was when this object was made."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.id = os.path.basename(folder)
        self.about = about = read_json(f"{folder}/run.json") or _first_record(folder)
        if about.get("version", VERSION) != VERSION:
            raise PolicyError(f"the run {self.id} was recorded by a newer policyfs; upgrade")
        try:
            self.started = float(about["started"])
            self.roots: list[str] = [about["roots"][0], *about["roots"][1:]]
            self.command: list[str] = list(about["command"])
            with open(f"{folder}/log", "rb") as log:
                self.going = not _could_lock(log.fileno(), fcntl.LOCK_SH)
                found = os.fstat(log.fileno())
        except (LookupError, TypeError, ValueError, OSError):
            raise PolicyError(
                f"the run {self.id} cannot be read: {folder} is damaged; delete it"
            ) from None
        self.mountpoint: str | None = about.get("mountpoint")
        self.undoes: str | None = about.get("undoes")
        self.end = read_json(f"{folder}/end.json")  # empty while it goes, and after a kill
        self.changed: float = self.end.get("changed", found.st_mtime)
        self.length = found.st_size

    @property
    def size(self) -> int:
        size: int | None = self.end.get("size")
        return size_of(self.folder) if size is None else size

    @property
    def revision(self) -> tuple[object, ...]:
        undos = tuple((each.id, each.length, each.going) for each, _ in self.undos())
        return self.length, self.going, undos

    @property
    def options(self) -> Options:
        """Its mount's, with absolute paths and without credentials."""
        noted = self.about.get("policy") or {"roots": self.roots}
        return Options(**{name: noted[name] for name in Options._fields if name in noted})

    def facts(self) -> dict[str, object]:
        return {
            "id": self.id,
            "started": datetime.fromtimestamp(self.started, UTC).isoformat(timespec="seconds"),
            "command": self.command,
            "roots": self.roots,
            "going": self.going,
            "undoes": self.undoes,
            "size": self.size,
        }

    @property
    def is_partial_undo(self) -> bool:
        """One that was killed, or that left some of its run in place."""
        return self.undoes is not None and not self.end.get("complete")

    def undos(self) -> list[tuple["Run", bool]]:
        """Its undos and theirs, oldest first, and whether each takes this run back."""
        family, backwards = [], {self.id: False}
        for run in sorted(all_runs(), key=lambda run: run.started):
            if run.undoes in backwards:
                backwards[run.id] = not backwards[run.undoes]
                family.append((run, backwards[run.id]))
        return family

    def name_of(self, path: str) -> str:
        """From the project's top. The paths of further roots stay absolute."""
        return path.removeprefix(self.roots[0].rstrip("/") + "/") if path != self.roots[0] else "."

    @contextlib.contextmanager
    def claimed(self) -> Iterator[bool]:
        """Whether we are alone in undoing or dropping it."""
        with Descriptor(os.open(self.folder, os.O_RDONLY)) as fd:
            yield _could_lock(fd, fcntl.LOCK_EX)


def _first_record(folder: str) -> dict[str, Any]:
    with contextlib.suppress(OSError), open(f"{folder}/log", "rb") as file:
        match read(file.readline()):
            case [["run", dict() as about]]:
                return about
    return {}


def _could_lock(fd: int, kind: int) -> bool:
    try:
        fcntl.flock(fd, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def size_of(folder: str) -> int:
    size = 0
    for entry in entries(folder):
        with contextlib.suppress(OSError):
            is_folder = entry.is_dir(follow_symlinks=False)
            size += size_of(entry.path) if is_folder else entry.stat().st_blocks * 512
    return size


def end_run(folder: str, facts: Mapping[str, object]) -> None:
    log = os.stat(f"{folder}/log")
    write_json(f"{folder}/end.json", {"changed": log.st_mtime, "length": log.st_size, **facts})


def run_folders() -> list[str]:
    return [entry.path for entry in entries(journal_folder()) if _is_id(entry.name)]


def all_runs(faults: list[str] | None = None) -> list[Run]:
    """The one with the latest change comes first."""
    found = []
    for folder in run_folders():
        try:
            found.append(Run(folder))
        except PolicyError as error:
            if faults is not None:
                faults.append(str(error))
    return sorted(found, key=lambda run: (run.changed, run.started), reverse=True)


def of_project(folder: str, faults: list[str] | None = None) -> list[Run]:
    """The runs with a root that holds the folder, or that lies in the folder's repository."""
    folder = os.path.realpath(folder)
    is_top = os.path.lexists(f"{folder}/.git")
    return [
        run
        for run in all_runs(faults)
        if is_within(folder, *run.roots)
        or (is_top and any(is_within(root, folder) for root in run.roots))
    ]


def find(start_of_id: str) -> Run:
    start = start_of_id.strip().lower()
    folders = [each for each in run_folders() if start and os.path.basename(each).startswith(start)]
    if len(folders) != 1:
        fault = "several runs start with" if folders else "there is no run"
        raise PolicyError(f"{fault} {start_of_id!r}; see `policyfs runs`")
    return Run(folders[0])
