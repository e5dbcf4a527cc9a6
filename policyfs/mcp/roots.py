"""How a client's Roots combine with the command line's."""

import os
import re
import threading
from collections.abc import Callable
from urllib.parse import unquote_to_bytes, urlsplit

from policyfs.client import MountError
from policyfs.linux.paths import is_within
from policyfs.mcp.errors import is_invisible
from policyfs.mcp.mounts import Headers, Mounts, Roots

Uris = tuple[str, ...]

_MAX_ROOTS = 64


def _under_wsl() -> bool:
    return "WSL_DISTRO_NAME" in os.environ or "microsoft" in os.uname().release.lower()


def path_of(uri: str) -> str | None:
    """None unless the URI names a path on this machine."""
    parts = urlsplit(uri)
    path = os.fsdecode(unquote_to_bytes(parts.path))
    local = parts.scheme == "file" and parts.netloc in ("", "localhost")
    if not local or not path.startswith("/") or any(map(is_invisible, path)):
        return None
    if drive := re.fullmatch(r"/([A-Za-z]):([/\\].*)?", path):
        rest = (drive[2] or "").replace("\\", "/")
        return f"/mnt/{drive[1].lower()}{rest}" if _under_wsl() else None
    return path


class ClientRoots:
    """The roots in force for one client. Empty or unusable Roots leave them as they are."""

    def __init__(self, mounts: Mounts, mode: str, tell: Callable[[str], None]) -> None:
        self._mounts = mounts
        self._kept = mounts.roots if mode == "union" else ()
        self._tell = tell
        self._lock = threading.Lock()
        self._offered: Uris = ()
        self._current = mounts.roots

    def in_force(self, offered: Uris, headers: Headers) -> Roots:
        with self._lock:
            if offered != self._offered:
                self._current = self._combine(offered[:_MAX_ROOTS], headers) or self._current
                self._offered = offered
            return self._current

    def _combine(self, offered: Uris, headers: Headers) -> Roots | None:
        paths = [path for uri in offered for path in self._candidates(uri)]
        if paths and self._fault(self._with_kept(paths), headers):
            paths = [path for path in paths if self._usable(path, headers)]
        return self._with_kept(paths) if paths else None

    def _with_kept(self, paths: list[str]) -> Roots:
        return tuple(dict.fromkeys([*self._kept, *paths]))

    def _candidates(self, uri: str) -> list[str]:
        mounts, path = self._mounts, path_of(uri)
        if path is None:
            self._tell(f"ignoring the client's root {uri}: it is no path on this machine")
            return []
        path = mounts.real(path)
        if mounts.can_widen or is_within(path, *mounts.roots):
            return [path]
        inside = [root for root in mounts.roots if is_within(root, path)]
        if not inside:
            self._tell(f"ignoring the client's root {path}: it is outside the server's roots")
        return inside

    def _usable(self, path: str, headers: Headers) -> bool:
        if fault := self._fault((path,), headers):
            self._tell(f"ignoring a root of the client's: {fault}")
        return not fault

    def _fault(self, roots: Roots, headers: Headers) -> MountError | None:
        """The daemon is the judge: a root is usable if it can be mounted."""
        try:
            with self._mounts.lease(roots, headers):
                return None
        except MountError as error:
            return error
