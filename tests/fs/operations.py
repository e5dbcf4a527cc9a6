"""Random file operations, for comparing folders. A seed gives the same ones every time."""

import mmap
import os
from pathlib import Path
from typing import NamedTuple

from tests.fs.calls import EXCHANGE, NOREPLACE, opened, outcome, rename

NAMES = "abcd"
_OPEN_FLAGS = [
    access | extra
    for access in (os.O_RDONLY, os.O_WRONLY, os.O_RDWR)
    for extra in (0, os.O_CREAT, os.O_CREAT | os.O_EXCL, os.O_APPEND, os.O_TRUNC)
]


def facts(found):
    is_folder = found.st_mode & 0o170000 == 0o040000
    return found.st_mode, found.st_nlink, None if is_folder else found.st_size


class Step(NamedTuple):
    operation: str
    path: str
    other: str
    slot: int  # which handle
    number: int

    @property
    def data(self):
        return b"%d;" % self.number * (1, 1, 30, 900)[self.number % 4]


def random_step(rng, existing):
    def path():
        if existing and rng.random() < 0.8:
            known = rng.choice(existing)
            return known if rng.random() < 0.6 else f"{known}/{rng.choice(NAMES)}"
        return rng.choice(NAMES)

    return Step(rng.choice(OPERATIONS), path(), path(), rng.randrange(3), rng.randrange(10_000))


def paths_below(top):
    return sorted(
        os.path.relpath(f"{above}/{name}", top)
        for above, folders, files in os.walk(top)
        for name in folders + files
    )


class Actor:
    """Applies steps to one folder. Each `do_` method returns what the program would learn."""

    def __init__(self, top):
        self.top = Path(top)
        self.handles = {}

    def apply(self, step):
        return outcome(getattr(self, f"do_{step.operation}"), self.top / step.path, step)

    def close(self):
        while self.handles:
            os.close(self.handles.popitem()[1])

    def _handle(self, step):
        return self.handles.get(step.slot, 1 << 30)  # EBADF if nothing is open

    def do_write(self, path, step):
        return path.write_bytes(step.data)

    def do_append(self, path, step):
        with path.open("ab") as file:
            return file.write(step.data)

    def do_map(self, path, step):
        with opened(path, os.O_RDWR) as fd:
            if size := os.fstat(fd).st_size:
                with mmap.mmap(fd, 0) as mapped:
                    mapped[step.number % size] = ord("m")
                    mapped.flush()
                    return mapped[:]
        return None

    def do_read(self, path, step):
        return path.read_bytes()

    def do_list(self, path, step):
        return sorted(os.listdir(path))

    def do_stat(self, path, step):
        return facts(os.stat(path, follow_symlinks=bool(step.number % 2)))

    def do_mkdir(self, path, step):
        path.mkdir()

    def do_rmdir(self, path, step):
        path.rmdir()

    def do_unlink(self, path, step):
        path.unlink()

    def do_rename(self, path, step):
        rename(path, self.top / step.other, (0, 0, NOREPLACE, EXCHANGE)[step.number % 4])

    def do_link(self, path, step):
        os.link(path, self.top / step.other, follow_symlinks=False)

    def do_symlink(self, path, step):
        path.symlink_to(step.other)  # never with .., so no move can make it lead out

    def do_readlink(self, path, step):
        return os.readlink(path)

    def do_truncate(self, path, step):
        os.truncate(path, step.number)

    def do_chmod(self, path, step):
        path.chmod(0o700 | step.number & 0o77)

    def do_setxattr(self, path, step):
        os.setxattr(path, "user.a", step.data[:50])

    def do_getxattr(self, path, step):
        return os.getxattr(path, "user.a")

    def do_open(self, path, step):
        if path.is_dir():
            return
        fd = os.open(path, _OPEN_FLAGS[step.number % len(_OPEN_FLAGS)], 0o644)
        if step.slot in self.handles:
            os.close(self.handles[step.slot])
        self.handles[step.slot] = fd

    def do_pwrite(self, path, step):
        return os.pwrite(self._handle(step), step.data, step.number)

    def do_pread(self, path, step):
        return os.pread(self._handle(step), 20_000, step.number % 100)

    def do_ftruncate(self, path, step):
        os.ftruncate(self._handle(step), step.number)

    def do_fstat(self, path, step):
        return facts(os.fstat(self._handle(step)))


OPERATIONS = [name[3:] for name in vars(Actor) if name.startswith("do_")]
OPERATIONS += ["mkdir", "mkdir", "rename", "rename", "unlink", "write"]
