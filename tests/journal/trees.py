"""A tree with one of everything, random changes to it, and all that an undo must bring back."""

import contextlib
import hashlib
import mmap
import os
import shutil
import stat
from pathlib import Path

from policyfs.linux import syscalls
from tests.support import run, write_tree

NAMES = ["a", "b.txt", "c d", "é", 'q"\\', "-x", os.fsdecode(b"\xff"), "sub", "deep"]
LARGE = 3 << 20  # over the limits for a whole image and for a copy without a thread
OWNERS = "owners"  # a name that the random changes never touch


def plant(folder, rng):
    files = {
        f"{above}{name}": text(rng) for above in ("", "sub/", "sub/deep/") for name in NAMES[:7]
    }
    write_tree(folder, {**files, "empty": "", "bare/": "", "medium": rng.randbytes(300_000)})
    with open(folder / "sub/large", "wb") as sparse:
        for offset in (0, LARGE // 2, LARGE):
            sparse.seek(offset)
            sparse.write(rng.randbytes(5000))
    os.link(folder / "a", folder / "sub/deep/twin")
    os.link(folder / "medium", folder / "sub/twin")
    os.symlink("b.txt", folder / "sub/link")
    os.mkfifo(folder / "pipe")
    os.chmod(folder / "-x", 0o755)
    os.chmod(folder / "sub/deep", 0o750)
    for name in ("b.txt", "sub/deep", "sub/large"):
        os.setxattr(folder / name, "user.colour", b"red\0")
    for number, path in enumerate([folder, *folder.rglob("*")]):
        os.utime(path, ns=(0, 10**18 + number), follow_symlinks=False)
    return folder


def text(rng):
    return b"".join(b"line %d\n" % rng.randrange(30) for _ in range(rng.randrange(1, 40)))


def copy(source, target):
    assert run("cp", "-a", source, target).returncode == 0
    return target


def state(top, folder_times=True):
    """Hard links show as the list of a file's names."""
    paths = {str(path.relative_to(top)): path for path in [top, *_below(top)]}
    names, facts = {}, {}
    for name, path in sorted(paths.items()):
        found = path.lstat()
        is_folder, same = stat.S_ISDIR(found.st_mode), names.setdefault(found.st_ino, [])
        same.append(name)
        keys = os.listxattr(path, follow_symlinks=False)
        facts[name] = {
            "mode": oct(found.st_mode),
            "content": _content(path, found),
            "mtime": found.st_mtime_ns if folder_times or not is_folder else None,
            "xattrs": {key: os.getxattr(path, key, follow_symlinks=False) for key in keys},
            "links": None if is_folder else (found.st_nlink, same),
        }
    return facts


def _below(top):
    return [Path(above, name) for above, folders, files in os.walk(top) for name in folders + files]


def _content(path, found):
    if stat.S_ISREG(found.st_mode):
        return found.st_size, hashlib.md5(path.read_bytes()).hexdigest()[:8]
    return os.readlink(path) if stat.S_ISLNK(found.st_mode) else None


class Agent:
    """Changes a mount at random. It looks at the real folder, so its choices are repeatable."""

    def __init__(self, real, mounted, rng):
        self.real, self.mounted, self.rng = real, mounted, rng
        self.held = []
        self.done = []
        self.acts = [getattr(self, name) for name in dir(self) if name.startswith("act_")]

    def step(self):
        act = self.rng.choice(self.acts)
        self.done.append([act.__name__])
        with contextlib.suppress(IndexError, *_EXPECTED):
            try:
                act()
            except OSError as error:
                if error.errno not in (22, 39):  # into itself, or over a folder with content
                    raise

    def finish(self):
        while self.held:
            os.close(self.held.pop())

    def pick(self, kind=None):
        paths = sorted(path for path in _below(self.real) if not path.name.startswith(OWNERS))
        path = self.rng.choice([p for p in paths if not kind or kind(p.lstat().st_mode)])
        return self._mounted(path)

    def file(self):
        return self.pick(stat.S_ISREG)

    def new(self):
        folders = sorted(path for path in _below(self.real) if stat.S_ISDIR(path.lstat().st_mode))
        return self._mounted(self.rng.choice([self.real, *folders]) / self.rng.choice(NAMES))

    def _mounted(self, path):
        self.done[-1].append(str(path.relative_to(self.real)))
        return self.mounted / path.relative_to(self.real)

    def _write_somewhere(self, fd):
        os.pwrite(fd, text(self.rng), self.rng.randrange(os.fstat(fd).st_size + 20))

    def act_create(self):
        with open(self.new(), "xb") as file:
            file.write(text(self.rng))

    def act_rewrite(self):
        self.file().write_bytes(text(self.rng))

    def act_append(self):
        with open(self.file(), "ab") as file:
            file.write(text(self.rng))

    def act_overwrite(self):
        with open(self.file(), "r+b") as file:
            for _ in range(3):
                self._write_somewhere(file.fileno())

    def act_map(self):
        with open(self.file(), "r+b") as file:
            if size := os.fstat(file.fileno()).st_size:
                with mmap.mmap(file.fileno(), size) as mapping:
                    mapping[self.rng.randrange(size)] ^= 1
                    mapping.flush()

    def act_truncate(self):
        path = self.file()
        os.truncate(path, self.rng.randrange(path.stat().st_size + 5000))

    def act_punch(self):
        with open(self.file(), "r+b") as file:
            start = self.rng.randrange(os.fstat(file.fileno()).st_size + 1)
            syscalls.allocate(file.fileno(), self.rng.choice([0, 3]), start, 9000)

    def act_copy_range(self):
        with open(self.file(), "rb") as source, open(self.file(), "r+b") as target:
            os.copy_file_range(source.fileno(), target.fileno(), 100, 0, self.rng.randrange(200))

    def act_hold(self):
        self.held.append(os.open(self.file(), os.O_RDWR))

    def act_write_held(self):
        self._write_somewhere(self.rng.choice(self.held))

    def act_save_by_rename(self):
        path = self.file()
        with open(draft := path.with_name("draft"), "xb") as file:
            file.write(text(self.rng))
        os.rename(draft, path)

    def act_name_a_nameless_file(self):
        path = self.new()
        with open(os.open(path.parent, os.O_TMPFILE | os.O_WRONLY), "wb", buffering=0) as file:
            file.write(text(self.rng))
            os.link(f"/proc/self/fd/{file.fileno()}", path, src_dir_fd=0, follow_symlinks=True)
            file.write(b"and more\n")

    def act_unlink(self):
        os.unlink(self.pick())

    def act_remove_tree(self):
        if self.rng.random() < 0.4:
            shutil.rmtree(self.pick(stat.S_ISDIR))

    def act_mkdir(self):
        os.mkdir(self.new())

    def act_symlink(self):
        os.symlink(self.rng.choice(NAMES), self.new())

    def act_link(self):
        os.link(self.file(), self.new())

    def act_rename(self):
        os.rename(self.pick(), self.new())

    def act_rename_folder(self):
        os.rename(self.pick(stat.S_ISDIR), self.new())

    def act_exchange(self):
        syscalls.rename(-100, str(self.pick()), -100, str(self.pick()), syscalls.RENAME_EXCHANGE)

    def act_chmod(self):
        path = self.pick(lambda mode: not stat.S_ISLNK(mode))
        os.chmod(path, self.rng.choice([0o700, 0o755, 0o770]))

    def act_set_time(self):
        os.utime(self.pick(), ns=(0, self.rng.randrange(10**18)), follow_symlinks=False)

    def act_xattr(self):
        path = self.pick(lambda mode: stat.S_ISREG(mode) or stat.S_ISDIR(mode))
        if os.listxattr(path):
            os.removexattr(path, os.listxattr(path)[0])
        else:
            os.setxattr(path, "user.note", self.rng.randbytes(5))


_EXPECTED = (FileExistsError, IsADirectoryError, NotADirectoryError)
