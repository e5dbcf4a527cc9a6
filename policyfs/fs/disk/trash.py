"""The freedesktop.org trash. One extra key names the identity that trashed an entry."""

import contextlib
import errno
import os
import time
from collections.abc import Iterator
from stat import S_ISDIR, S_ISLNK, S_ISVTX
from urllib.parse import quote_from_bytes, unquote_to_bytes

from policyfs.fs.disk.beneath import READ_FOLDER
from policyfs.fs.disk.handles import Pin
from policyfs.fs.disk.probe import Probe
from policyfs.fs.disk.store import Store
from policyfs.linux.descriptor import Descriptor
from policyfs.linux.paths import is_within
from policyfs.policy import locations
from policyfs.policy.classifier import Place
from policyfs.policy.gate import Gate
from policyfs.policy.headers import identity_of
from policyfs.policy.permits import RemovePermit

_IDENTITY_KEY = "X-Policyfs-Identity"
_SUFFIX = ".trashinfo"
_OWN_FOLDER = READ_FOLDER | os.O_NOFOLLOW
_ABOVE = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW


class Trash:
    def __init__(self, gate: Gate, probe: Probe, store: Store) -> None:
        self._gate = gate
        self._probe = probe
        self._store = store
        self._identity = identity_of(gate.policy.options.headers)

    def put(self, place: Place, recursive: bool) -> None:
        permit = self._gate.remove(place, recursive)
        found = self._probe.stat(place.path)
        if found is None:
            raise OSError(errno.ENOENT, os.strerror(errno.ENOENT))
        if S_ISDIR(found.st_mode) and not recursive and self._probe.kinds(place.path):
            raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY))
        failure = OSError(errno.EXDEV, "no trash folder can be made on this volume")
        for info, files in self._trash_folders(place.path, make=True):
            try:
                return self._move_in(permit, info, files)
            except OSError as error:
                failure = failure if error.errno == errno.EXDEV else error
        raise failure

    def _move_in(self, permit: RemovePermit, info: int, files: int) -> None:
        place = permit.place
        stem = os.fsdecode(os.fsencode(place.name)[:200])
        name = f"{stem}.{time.time_ns()}"
        record = (
            f"[Trash Info]\nPath={quote_from_bytes(os.fsencode(place.path))}\n"
            f"DeletionDate={time.strftime('%Y-%m-%dT%H:%M:%S')}\n{_IDENTITY_KEY}={self._identity}\n"
        )
        fd = os.open(name + _SUFFIX, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=info)
        try:
            with open(fd, "w", encoding="ascii") as file:
                file.write(record)
            self._store.move_to_trash(permit, files, name)
        except OSError:
            os.unlink(name + _SUFFIX, dir_fd=info)
            raise

    def restore(self, place: Place) -> None:
        """Brings back the newest entry that this identity trashed from the path."""
        self._gate.create_name(place)
        with contextlib.ExitStack() as held:
            entries = [
                (when, name, held.enter_context(_copy(info)), held.enter_context(_copy(files)))
                for info, files in self._trash_folders(place.path, make=False)
                for when, name in sorted(self._own_entries(place.path, info, files))[-1:]
            ]
            if not entries:
                raise OSError(errno.ENOENT, "nothing from this path is in the trash")
            _, name, info, files = max(entries)
            permit = self._gate.restore(place, self._contents(files, name, place))
            self._store.move_from_trash(permit, files, name)
            os.unlink(name + _SUFFIX, dir_fd=info)

    def _own_entries(self, path: str, info: int, files: int) -> Iterator[tuple[int, str]]:
        stem = os.fsdecode(os.fsencode(os.path.basename(path))[:200])
        for record_name in os.listdir(info):
            name = record_name.removesuffix(_SUFFIX)
            start, _, when = name.rpartition(".")
            is_ours = start == stem and when.isdecimal()
            if is_ours and self._probe.stat_in(Pin(files), os.fsencode(name)):
                with Descriptor(os.open(record_name, os.O_RDONLY, dir_fd=info)) as fd:
                    lines = os.fsdecode(os.read(fd, 1 << 17)).splitlines()
                record = dict(line.partition("=")[::2] for line in lines)
                was_at = os.fsdecode(unquote_to_bytes(os.fsencode(record.get("Path", ""))))
                if was_at == path and record.get(_IDENTITY_KEY) == self._identity:
                    yield int(when), name

    def _contents(
        self, at: int, name: str, place: Place
    ) -> Iterator[tuple[Place, int, str | None]]:
        """One descriptor goes down and up again, so that no depth is too much for it."""
        fd, levels = os.dup(at), [[(name, place)]]
        try:
            while levels:
                if not levels[-1]:
                    levels.pop()
                    fd = _step(fd, "..")
                    continue
                name, place = levels[-1].pop()
                mode = os.lstat(name, dir_fd=fd).st_mode
                yield place, mode, os.readlink(name, dir_fd=fd) if S_ISLNK(mode) else None
                if S_ISDIR(mode) and (names := _names(fd, name)):
                    fd, child = _step(fd, name), self._gate.classifier.by_name_alone
                    levels.append([(each, child(place, each)) for each in names])
        finally:
            os.close(fd)

    def _trash_folders(self, path: str, make: bool) -> Iterator[tuple[int, int]]:
        """`info` and `files` of the home trash, the volume's two, and lastly the root's."""
        roots = self._gate.classifier.roots
        root = min((each for each in roots.paths if is_within(path, each)), key=len)
        volume = os.path.dirname(path)
        while not os.path.ismount(volume):
            volume = os.path.dirname(volume)
        user = os.geteuid()
        home = os.path.realpath(locations.home_trash())
        shared = os.path.join(volume, ".Trash", str(user))
        own = [os.path.join(top, f".Trash-{user}") for top in (volume, root)]
        for trash in dict.fromkeys([home, shared, *own]):
            above, name = os.path.split(trash)
            with contextlib.ExitStack() as held:
                try:
                    if make and trash == home:
                        os.makedirs(above, 0o700, exist_ok=True)
                    at = held.enter_context(Descriptor(os.open(above, _ABOVE)))
                    if trash == shared and not os.fstat(at).st_mode & S_ISVTX:
                        continue  # another user could replace our folder in it
                    top = held.enter_context(_own_folder(at, name, make))
                    if make and (trash != home or roots.contain(home)):
                        _hide_from_git(top)
                    info = held.enter_context(_own_folder(top, "info", make))
                    files = held.enter_context(_own_folder(top, "files", make))
                except OSError:
                    continue
                yield info, files


def _hide_from_git(trash: int) -> None:
    flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW
    with Descriptor(os.open(".gitignore", flags, 0o600, dir_fd=trash)) as fd:
        os.write(fd, b"*\n")


def _names(at: int, folder: str) -> list[str]:
    with Descriptor(os.open(folder, _OWN_FOLDER, dir_fd=at)) as fd:
        return os.listdir(fd)


def _step(fd: int, name: str) -> int:
    """Exchanges a folder's descriptor for that of a name in it."""
    next_fd = os.open(name, _OWN_FOLDER, dir_fd=fd)
    os.close(fd)
    return next_fd


def _own_folder(at: int, name: str, make: bool) -> Descriptor:
    if make:
        with contextlib.suppress(FileExistsError):
            os.mkdir(name, 0o700, dir_fd=at)
    fd = os.open(name, _OWN_FOLDER, dir_fd=at)
    if os.fstat(fd).st_uid != os.geteuid():
        os.close(fd)
        raise PermissionError(errno.EACCES, "another user's trash")
    return Descriptor(fd)


def _copy(fd: int) -> Descriptor:
    return Descriptor(os.dup(fd))
