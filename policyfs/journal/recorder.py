"""Records changes to names. Each method saves what would be lost, writes its record, then acts.

A removed file is moved into the run's folder in place of being unlinked, which costs no more.
The methods that save an image may restart the handler; they have changed nothing by then.
"""

import contextlib
import errno
import fcntl
import itertools
import json
import os
import signal
from collections.abc import Callable, Mapping
from stat import S_IFREG, S_ISDIR, S_ISLNK, S_ISREG
from typing import Any

from policyfs.journal.disk import (
    PIN,
    PIN_FOLDER,
    READ,
    Opener,
    is_listed,
    link_text,
    open_below,
    walk,
    xattrs_of,
)
from policyfs.journal.folders import is_installed
from policyfs.journal.images import LARGE_BYTES
from policyfs.journal.log import key_of, state_text
from policyfs.journal.notebook import Notebook
from policyfs.journal.writers import Writer, Writers, token
from policyfs.linux.descriptor import Descriptor
from policyfs.linux.leases import has_writers
from policyfs.linux.paths import through
from policyfs.linux.syscalls import RENAME_EXCHANGE
from policyfs.policy.names import fold
from policyfs.policy.waiting import for_each, request

_MAX_FOLDERS_REMEMBERED = 20_000


class Recorder:
    def __init__(self, about: Mapping[str, Any], opener: Opener, tell: Callable[[str], None]):
        self.id: str = about["id"]
        self.about: dict[str, Any] = json.loads(json.dumps(about))  # as a reader finds it
        self._book = Notebook(about, opener, tell)
        self._opener = opener
        self._writers = Writers(self._book)
        self._folders: set[str] = set()  # those whose time is on record
        self._other_devices: set[int] = set()
        self._numbers = itertools.count(1)
        self.writer = self._writers.of

    def close(self, **facts: object) -> None:
        for writer in self._writers.by_key.values():
            writer.pause()
        self._book.close(False, **facts)

    def abandon(self) -> None:
        """After an interruption, which leaves the last record in doubt, as a kill does."""
        self._book.close(in_doubt=True)

    @property
    def has_recorded(self) -> bool:
        return self._book.is_open

    # Making

    def create(self, path: str, act: Callable[[], int]) -> tuple[int, Writer]:
        """`act` opens with O_EXCL."""
        book = self._book
        self._entering(path)
        book.write(f'["make",{book.name(path)},{S_IFREG},0]')
        try:
            fd = act()
        except Exception:
            book.failed()
            raise
        found = os.fstat(fd)
        book.defer(f'["made",{key_of(found)}]')
        writer = self.writer(path, found)
        writer.just_made()
        return fd, writer

    def make(self, path: str, kind: int, act: Callable[[], object], detail: str | int = 0) -> None:
        """A folder, a symlink with its text, a node with its device, or a nameless file's name."""
        book = self._book
        self._entering(path)
        self._do(f'["make",{book.name(path)},{kind},{detail and json.dumps(detail)}]', act)
        with contextlib.suppress(OSError), Descriptor(self._opener(path, PIN)) as fd:
            found = os.fstat(fd)
            book.defer(f'["made",{key_of(found)}]')
            book.report(f'["left",{state_text(found)},1]')
            if S_ISDIR(found.st_mode):
                self._remember(path)
            elif S_ISREG(found.st_mode):
                self._writers.renamed(key_of(found), None, path)
                self._writers.covered.add(token(path, found))
                book.results.note(path, found)

    def link(self, source: str, path: str, act: Callable[[], object]) -> None:
        book = self._book
        self._entering(path)
        with Descriptor(self._opener(source, PIN)) as fd:
            found = os.fstat(fd)
            covered = self._see("see", source, fd, found)
        self._do(f'["link",{book.name(source)},{book.name(path)}]', act)
        if covered:
            self._writers.covered.add(token(source, found))
            self._writers.covered.add(token(path, found))

    def bring_in(self, old_at: int, old_name: str, path: str, act: Callable[[], object]) -> None:
        """A file or a whole tree, from the trash."""
        book = self._book
        self._entering(path)

        def opener(below: str, flags: int) -> int:
            return open_below(old_at, os.fsencode(below), flags)

        book.write('["begin"]')
        for each, fd, found in walk(opener, old_name):
            new = book.name(path + each[len(old_name) :])
            book.write(f'["coming",{new},{state_text(found, link_text(fd, found))}]')
        self._do(f'["arrive",{book.name(path)}]', act)

    # Removing

    def unlink(self, at: int, name: str, path: str, in_use: bool = False) -> None:
        """`in_use`: a program has the file open, and would notice that it still has a link."""
        book, found = self._book, os.lstat(name, dir_fd=at)
        self._entering(path)
        link = os.readlink(name, dir_fd=at) if S_ISLNK(found.st_mode) else None
        covered = self._writers.is_covered(path, found)
        record = f'["remove",{book.name(path)},{state_text(found, link)},{covered:d},'
        moved = False
        if not covered and not in_use and self._can_keep(path, found):
            number = next(self._numbers)
            book.write(f"{record}{number}]")
            try:
                os.rename(name, str(number), src_dir_fd=at, dst_dir_fd=book.shelf(number))
                book.moved_bytes += found.st_blocks * 512
                moved = True
            except OSError as error:
                self._could_not_keep(error, found)
        if not moved:
            if not covered and link is None:
                self._save_whole(path)
            book.write(record + "0]")
            try:
                os.unlink(name, dir_fd=at)
            except OSError:
                book.failed()
                raise
        if self._writers.by_key:
            self._writers.renamed(key_of(found), path, None)

    def rmdir(self, at: int, name: str, path: str) -> None:
        book = self._book
        self._entering(path)
        with Descriptor(os.open(name, PIN, dir_fd=at)) as fd:
            found = os.fstat(fd)
            if xattrs := xattrs_of(fd):
                self._see("see", path, fd, found)
                book.write(f'["xattrs",{key_of(found)},{json.dumps(xattrs)}]')
        record = f'["remove",{book.name(path)},{state_text(found)},0,0]'
        self._do(record, lambda: os.rmdir(name, dir_fd=at))
        self._folders.discard(path)

    def take_out(self, path: str, act: Callable[[], object]) -> None:
        """A file or a whole tree, to the trash. The owner may empty that, so it is no image."""
        book = self._book
        self._entering(path)
        book.write('["begin"]')

        def copy_ahead(entry: tuple[str, int, os.stat_result]) -> None:
            _, fd, found = entry
            if S_ISREG(found.st_mode) and found.st_size > LARGE_BYTES:
                try:
                    book.images.copy(fd, found, 0, found.st_size)
                except OSError as error:
                    book.refuse(error)

        if request.results is not None:  # all long copies then take one restart
            for_each(walk(self._opener, path), copy_ahead)
        held = []
        for each, fd, found in walk(self._opener, path):
            if not self._see("member", each, fd, found):
                self._save_seen(fd, found)
            if key_of(found) in self._writers.by_key:
                held.append((key_of(found), each))
        self._do(f'["leave",{book.name(path)}]', act)
        for key, each in held:
            self._writers.renamed(key, each, None)

    # Moving

    def rename(
        self, old: str, new: str, flags: int, act: Callable[[], object], in_use: bool = False
    ) -> None:
        """`in_use` is about the file that is replaced."""
        book = self._book
        self._entering(old)
        self._entering(new)
        exchange = bool(flags & RENAME_EXCHANGE)
        # Where letter case is folded, the new name may already lead to the file itself.
        respells = fold(old) == fold(new) and not is_listed(self._opener, new)
        with contextlib.ExitStack() as held:
            replaced = None if flags or respells else self._pin_if_there(new, held)
            if replaced is None:
                return self._move(old, new, exchange, 0, act)
            found = os.fstat(replaced)
            covered = self._see("see", new, replaced, found)
            number = 0
            if not covered and not in_use and self._can_keep(new, found):
                number = self._link_to_keep(replaced, found)
            if not covered and not number:
                self._save_seen(replaced, found)
        try:
            self._move(old, new, False, number, act, key_of(found))
        except Exception:
            if number:
                os.unlink(str(number), dir_fd=book.shelf(number))
            raise
        book.moved_bytes += found.st_blocks * 512 if number else 0
        return None

    def _move(
        self,
        old: str,
        new: str,
        exchange: bool,
        kept: int,
        act: Callable[[], object],
        replaced_key: int = 0,
    ) -> None:
        book, writers = self._book, self._writers
        held, files = [], []
        book.defer('["begin"]')
        for source, target in ((old, new), (new, old))[: 1 + exchange]:
            for path, fd, found in walk(self._opener, source):
                moved = target + path[len(source) :]
                if self._see("member", path, fd, found):
                    writers.covered.add(token(moved, found))
                if key_of(found) in writers.by_key:
                    held.append((key_of(found), path, moved))
                if path == source and S_ISREG(found.st_mode):
                    files.append((moved, found))
        self._do(f'["move",{book.name(old)},{book.name(new)},{bool(replaced_key):d},{kept}]', act)
        writers.renamed(replaced_key, new, None)
        for each in held:
            writers.renamed(*each)
        for path, found in files:
            book.results.note(path, found)

    def _link_to_keep(self, fd: int, found: os.stat_result) -> int:
        number = next(self._numbers)
        self._book.write(f'["keep",{number}]')
        try:
            os.link(
                through(fd), str(number), dst_dir_fd=self._book.shelf(number), follow_symlinks=True
            )
        except OSError as error:
            self._could_not_keep(error, found)
            return 0
        return number

    def _pin_if_there(self, path: str, held: contextlib.ExitStack) -> int | None:
        try:
            return held.enter_context(Descriptor(self._opener(path, PIN)))
        except FileNotFoundError:
            return None

    # The steps

    def _do(self, record: str, act: Callable[[], object]) -> None:
        self._book.write(record)
        try:
            act()
        except Exception:
            self._book.failed()
            raise

    def _entering(self, path: str) -> None:
        """Notes the folder's time, before a name in it changes."""
        folder = path[: path.rindex("/")] or "/"
        if folder not in self._folders:
            with Descriptor(self._opener(folder, PIN_FOLDER)) as fd:
                self._see("see", folder, fd, os.fstat(fd))
            self._remember(folder)

    def _remember(self, folder: str) -> None:
        if len(self._folders) >= _MAX_FOLDERS_REMEMBERED:
            self._folders.clear()
        self._folders.add(folder)

    def _see(self, kind: str, path: str, fd: int, found: os.stat_result) -> bool:
        covered = self._writers.is_covered(path, found)
        state = state_text(found, link_text(fd, found))
        self._book.write(f'["{kind}",{self._book.name(path)},{state},{covered:d}]')
        if kind == "member" and S_ISDIR(found.st_mode) and (xattrs := xattrs_of(fd)):
            self._book.write(f'["xattrs",{key_of(found)},{json.dumps(xattrs)}]')
        return covered

    def _save_whole(self, path: str) -> None:
        with Descriptor(self._opener(path, PIN)) as fd:
            found = os.fstat(fd)
            self._see("see", path, fd, found)
            self._save_seen(fd, found)

    def _save_seen(self, fd: int, found: os.stat_result) -> None:
        if xattrs := xattrs_of(fd):
            self._book.write(f'["xattrs",{key_of(found)},{json.dumps(xattrs)}]')
        if S_ISREG(found.st_mode) and found.st_size:
            self._book.save(fd, found, 0, found.st_size)

    def _can_keep(self, path: str, found: os.stat_result) -> bool:
        """A file could still be changed through another name, or by a program that has it open.
        Among packages, which go by the thousand, that matters less than the time for a copy."""
        if not S_ISREG(found.st_mode) or found.st_dev in self._other_devices:
            return False
        if is_installed(path.removeprefix(self._book.prefix)):
            return True
        try:
            with Descriptor(self._opener(path, READ)) as fd:
                fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGWINCH)  # SIGIO would kill an undo
                return found.st_nlink == 1 and not has_writers(fd)
        except OSError:  # we cannot read it
            return found.st_nlink == 1

    def _could_not_keep(self, error: OSError, found: os.stat_result) -> None:
        self._book.failed()
        if error.errno == errno.EXDEV:
            self._other_devices.add(found.st_dev)
