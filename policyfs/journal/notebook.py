"""One run's folder while it is being written."""

import contextlib
import fcntl
import json
import os
from collections.abc import Callable, Iterator, Mapping
from stat import S_IMODE, S_IRUSR
from typing import Any, NoReturn

from policyfs.journal import retention, runs
from policyfs.journal.disk import PIN_FOLDER, Opener
from policyfs.journal.images import Images
from policyfs.journal.log import FAILED, SHELF_SIZE, Appender, kept_path, line, quoted, state_text
from policyfs.journal.open_files import OpenFiles
from policyfs.journal.results import Results
from policyfs.linux.paths import through
from policyfs.policy.locations import state_folder


class Notebook:
    def __init__(self, about: Mapping[str, Any], opener: Opener, tell: Callable[[str], None]):
        self.folder = os.path.join(runs.journal_folder(), about["id"])
        self._top: str = about["roots"][0]
        self.prefix = self._top.rstrip("/") + "/"
        self.is_open = False
        self.moved_bytes = 0
        self._about = about
        self.opener = opener
        self._tell = tell
        self._told: set[int | None] = set()
        self._deferred = b""
        self._shelf: tuple[int, int] | None = None

    def _open(self) -> None:
        """It gets its name last, so no reader meets half a run."""
        draft = self.folder + ".new"
        for folder in (state_folder(), runs.journal_folder(), draft, f"{draft}/files"):
            os.makedirs(folder, 0o700, exist_ok=True)
        runs.write_json(f"{draft}/run.json", self._about)
        for name in ("images", "open", "results", "results.log"):
            os.close(Appender(f"{draft}/{name}").fd)
        with contextlib.ExitStack() as on_failure:
            self._log = Appender(f"{draft}/log")
            on_failure.callback(os.close, self._log.fd)
            if not self._log.size:  # a second copy, in case run.json is damaged
                self._log.append(line(json.dumps(["run", self._about])))
            fcntl.flock(self._log.fd, fcntl.LOCK_EX)  # says that the run is going
            os.rename(draft, self.folder)
            on_failure.callback(os.rename, self.folder, draft)
            self.images = Images(self.folder)
            self.open_files = OpenFiles(self.folder)
            self.results = Results(self.folder, self.opener, self.prefix)
            on_failure.pop_all()
        self.is_open = True

    def shelf(self, number: int) -> int:
        """The folder for the removed file with this number."""
        if not self._shelf or self._shelf[0] != number // SHELF_SIZE:
            path = os.path.dirname(kept_path(self.folder, number))
            with contextlib.suppress(FileExistsError):
                os.mkdir(path, 0o700)
            old, self._shelf = self._shelf, (number // SHELF_SIZE, os.open(path, PIN_FOLDER))
            if old:
                os.close(old[1])
        return self._shelf[1]

    def name(self, path: str | None) -> str:
        if path is None:
            return "null"
        return '"."' if path == self._top else quoted(path.removeprefix(self.prefix))

    def write(self, record: str) -> None:
        """The record is safe from a kill when this returns. If not, the change must not happen."""
        try:
            if not self.is_open:
                self._open()
            self._log.append(self._deferred + line(record))
        except OSError as error:
            self.refuse(error)
        self._deferred = b""

    def defer(self, record: str) -> None:
        """Goes out with the next one, and so still before the next change."""
        self._deferred += line(record)

    def report(self, record: str) -> None:
        """About a change that has happened, and can no longer be refused."""
        self._deferred += line(record)
        try:
            self._log.append(self._deferred)
        except OSError:
            return
        self._deferred = b""

    def failed(self) -> None:
        self.report(FAILED)

    def save(self, fd: int, found: os.stat_result, start: int, end: int) -> None:
        try:
            try:
                record = self.images.save(fd, found, start, end)
            except PermissionError:
                with self._made_readable(fd):
                    record = self.images.save(fd, found, start, end)
        except OSError as error:
            self.refuse(error)
        self.write(record)

    @contextlib.contextmanager
    def _made_readable(self, fd: int) -> Iterator[None]:
        """A user may overwrite or delete a file of theirs that they cannot read."""
        found = os.fstat(fd)
        self.write(f'["change",null,{state_text(found)},0,null]')
        os.chmod(through(fd), S_IMODE(found.st_mode) | S_IRUSR)
        try:
            yield
        finally:
            os.chmod(through(fd), S_IMODE(found.st_mode))

    def refuse(self, error: OSError) -> NoReturn:
        if error.errno not in self._told:
            self._told.add(error.errno)
            with contextlib.suppress(OSError):
                self._tell(
                    f"a change was refused, because the state before it could not be saved in "
                    f"{runs.journal_folder()}: {error.strerror}"
                )
        raise OSError(error.errno, error.strerror) from None

    def close(self, in_doubt: bool = False, **facts: object) -> None:
        if not self.is_open:
            return
        self.results.close()
        self.images.close()
        self.open_files.close()
        if self._shelf:
            os.close(self._shelf[1])
        size = self._log.size + self.images.size + self.results.size + self.moved_bytes
        with contextlib.suppress(OSError):  # without an end, it reads like a killed run
            if self._deferred:
                self._log.append(self._deferred)
            if not in_doubt:
                runs.end_run(self.folder, {"size": size, **facts})
        os.close(self._log.fd)
        with contextlib.suppress(OSError):
            retention.prune()
