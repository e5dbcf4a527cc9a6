"""Finds the programs on the caller's PATH, and the files that they need to run."""

import os
import re
import sys
from collections.abc import Collection, Mapping

from policyfs.linux.paths import entries, follow, inside
from policyfs.sandbox import system

INTERPRETER = os.path.realpath(getattr(sys, "_base_executable", sys.executable))

# A folder with one of these is a toolchain through and through: pyenv and its kin, asdf and mise,
# conda, Homebrew, Go, a JDK, Volta. Any other may be a project, so only _PARTS of it come along.
_MARKS = (
    *("shims/../versions", "shims/../installs", "conda-meta", "Cellar"),
    *("pkg/tool", "lib/jvm.cfg", "tools/image"),
)
_PARTS = ("lib", "lib64", "libexec", "include", "share", "pyvenv.cfg")
_CREDENTIALS = (
    *(".env", ".git", ".netrc", ".npmrc", ".pypirc", ".condarc", "condarc", "pip.conf"),
    *("etc/npmrc", "credentials", "credentials.toml", "credentials.json"),
)
_WINDOWS_DRIVE = r"/mnt/[a-z]/"  # WSL appends Windows' PATH, whose programs cannot start here


class Toolchains:
    """`paths` are to be shown read-only, less `credentials`.

    No link in a `writable` folder is followed: an earlier command may have aimed it at a secret.
    """

    def __init__(self, environment: Mapping[str, str], writable: Collection[str]) -> None:
        self.paths: list[str] = []
        self.credentials: set[str] = set()
        self._writable = writable
        self._home = home = os.path.realpath(environment["HOME"])
        self._seen: set[str] = set()
        for folder in environment.get("PATH", "").split(":"):
            if os.path.isabs(folder) and not re.match(_WINDOWS_DRIVE, folder):
                self._add_programs(folder)
        self._add_programs(os.path.dirname(INTERPRETER))
        data = environment.get("XDG_DATA_HOME") or f"{home}/.local/share"
        self._add(environment.get("RUSTUP_HOME") or f"{home}/.rustup")
        self._add(environment.get("UV_PYTHON_INSTALL_DIR") or f"{data}/uv/python")
        self._add(f"{home}/.tool-versions")
        for name in ("ignore", "attributes"):
            self._add(f"{system.config_folder(environment)}/git/{name}")

    def _add(self, path: str) -> str | None:
        """Returns the real path, unless it is not to be shown."""
        route = follow(path)
        if route.touches(self._writable) or inside(self._home, [route.end]):
            return None
        self.paths.append(path)
        if not inside(route.end, system.FOLDERS):
            self.credentials.update(
                filter(os.path.lexists, (f"{route.end}/{name}" for name in _CREDENTIALS))
            )
        return route.end

    def _add_programs(self, spelling: str) -> None:
        folder = self._add(spelling)
        if folder is None or folder in self._seen:
            return
        self._seen.add(folder)
        if not inside(folder, system.FOLDERS):
            if os.path.basename(folder) in ("bin", "sbin", "shims", "condabin"):
                self._add_prefix(os.path.dirname(folder))
        elif folder != "/usr/local/bin":
            return
        for entry in entries(folder):
            if entry.is_symlink() and os.path.isfile(entry) and os.access(entry, os.X_OK):
                program = self._add(entry.path)
                if program and os.path.basename(os.path.dirname(program)) == "bin":
                    self._add_programs(os.path.dirname(program))

    def _add_prefix(self, prefix: str) -> None:
        if prefix == f"{self._home}/.local":
            self._add(f"{prefix}/lib")  # `share` is every application's data
        elif any(os.path.exists(f"{prefix}/{mark}") for mark in _MARKS):
            self._add(prefix)
        elif prefix != self._home:
            for part in _PARTS:
                self._add(f"{prefix}/{part}")
