"""The tools' only way to files: ask the mount, then open the path that it resolved."""

import errno
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress

from policyfs.client import Allowed, Mount, Refused
from policyfs.linux import syscalls
from policyfs.linux.paths import is_within
from policyfs.mcp import limits
from policyfs.mcp.call import Call
from policyfs.mcp.drafts import Drafts
from policyfs.mcp.errors import ToolError, describe, is_invisible, shown
from policyfs.mcp.opening import host_path, open_in

_WINDOWS_DRIVE = re.compile(r"[A-Za-z]:([\\/]|$)")


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


class Workspace:
    """A mount as one call sees it. `roots` are the mount's, or folders inside them."""

    def __init__(self, mount: Mount, roots: Sequence[str], call: Call, drafts: Drafts) -> None:
        self.mount = mount
        self.roots = roots
        self.call = call
        self.drafts = drafts

    def absolute(self, given: str) -> str:
        if len(given) > limits.PATH_CHARACTERS:
            raise ToolError(f"Invalid path: longer than {limits.PATH_CHARACTERS} characters")
        if not given.isprintable() and any(map(is_invisible, given)):
            fault = "it holds a control, bidi or zero-width character"
            raise ToolError(f"Invalid path: {fault}: {shown(given)}")
        if _WINDOWS_DRIVE.match(given):
            raise ToolError(f"Access denied - Windows-style path received on a POSIX host: {given}")
        if given == "~" or given.startswith("~/"):
            given = os.path.expanduser(given)
        path = os.path.normpath("/" + os.path.join(self.roots[0], given).lstrip("/"))
        path = host_path(self.mount, path)
        return path if path.isascii() or self._may_exist(path) else self._as_stored(path)

    def _may_exist(self, path: str) -> bool:
        try:
            self.lstat(path)
        except OSError as error:
            return error.errno not in (errno.ENOENT, errno.ELOOP) and is_within(path, *self.roots)
        return True

    def _as_stored(self, path: str) -> str:
        """Models write é as one character, and names that come from macOS hold it as two."""
        names = path.split("/")
        if not is_within(path, *self.roots):
            for root in self.roots:
                if is_within(_composed(path), _composed(root)):
                    names[: root.count("/") + 1] = root.split("/")
        for at, name in enumerate(names):
            folder = "/".join(names[:at]) or "/"
            if name.isascii() or not is_within(folder, *self.roots):
                continue
            if self._may_exist(os.path.join(folder, name)):
                continue
            stored = self._equivalents(folder, name)
            if len(stored) > 1 and name not in stored:
                raise ToolError(shown(f"Ambiguous Unicode path component: {name}"))
            if not stored:
                break
            names[at] = name if name in stored else stored[0]
        return "/".join(names)

    def _equivalents(self, folder: str, name: str) -> list[str]:
        """From the mount's listing, so a hidden name is never among them."""
        with suppress(OSError):
            real, wanted = self.ask("readdir", folder).path, _composed(name)
            with self.open(real, os.O_RDONLY | os.O_DIRECTORY) as fd:
                return [each for each in os.listdir(fd) if _composed(each) == wanted]
        return []

    def attempt(self, action: str, *given: str) -> AbstractContextManager[tuple[str, ...]]:
        """Checks the paths that a client gave, and gives them in absolute form."""
        return self.explaining(action, *map(self.absolute, given))

    @contextmanager
    def explaining(self, action: str, *paths: str) -> Iterator[tuple[str, ...]]:
        """Words any failure in terms of these paths."""
        try:
            yield paths
        except OSError as error:
            if isinstance(error, Refused) and error.cause == "outside":
                raise ToolError(shown(self._outside(paths))) from None
            raise ToolError(shown(describe(error, action, paths))) from None

    def _outside(self, paths: tuple[str, ...]) -> str:
        written_outside = [path for path in paths if not is_within(path, *self.roots)]
        what = "path" if written_outside else "symlink target"
        subject = written_outside[0] if written_outside else " -> ".join(paths)
        allowed = ", ".join(self.roots)
        return f"Access denied - {what} outside allowed directories: {subject} not in {allowed}"

    def ask(
        self,
        operation: str,
        path: str,
        destination: str | None = None,
        *,
        recursive: bool | None = None,
        encoding: str | None = None,
    ) -> Allowed:
        allowed = self.mount.ask(
            operation, path, destination, recursive=recursive, encoding=encoding
        )
        self.require_inside(operation, allowed.path)
        if allowed.destination:
            self.require_inside(operation, allowed.destination)
        if operation in ("rm", "rename") and any(is_within(r, allowed.path) for r in self.roots):
            raise Refused(errno.EACCES, "root", operation)
        return allowed

    def require_inside(self, operation: str, real_path: str) -> None:
        if not is_within(real_path, *self.roots):
            raise Refused(errno.EACCES, "outside", operation)

    @property
    def narrowed(self) -> bool:
        return list(self.roots) != [root.path for root in self.mount.roots]

    @contextmanager
    def open(self, real_path: str, flags: int, mode: int = 0) -> Iterator[int]:
        fd = open_in(self.mount, real_path, flags, mode)
        try:
            yield fd
        finally:
            os.close(fd)

    @contextmanager
    def parent(self, real_path: str) -> Iterator[tuple[int, str]]:
        """The folder's descriptor, and the name in it."""
        folder, name = os.path.split(real_path)
        with self.open(folder, os.O_PATH | os.O_DIRECTORY) as fd:
            yield fd, name

    def lstat(self, real_path: str) -> os.stat_result:
        with self.open(real_path, os.O_PATH | os.O_NOFOLLOW) as fd:
            return os.fstat(fd)

    def level(self, real_path: str) -> str:
        return self.mount.level(self.mount.relative(real_path) or ".")

    def move_to_free_name(self, source: str, destination: str) -> None:
        with self.parent(source) as (old_at, old), self.parent(destination) as (new_at, new):
            try:
                syscalls.rename(old_at, old, new_at, new, syscalls.RENAME_NOREPLACE)
            except OSError as error:
                if error.errno != errno.EINVAL:
                    raise
                # NFS and WSL's drives lack the flag. The kernel has just seen the name free.
                os.rename(old, new, src_dir_fd=old_at, dst_dir_fd=new_at)
