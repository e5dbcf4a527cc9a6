"""What the sandbox needs of the operating system, and what it must not get with it."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from stat import S_IROTH, S_IRUSR, S_IXOTH
from typing import NamedTuple

from policyfs.linux.paths import entries

FOLDERS = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt"),
    *("/nix/store", "/gnu/store", "/var/lib/ca-certificates"),
    *("/sys/devices/system", "/sys/fs/cgroup", "/sys/kernel/mm"),  # runtimes size themselves here
)
# Often links into /run. Only the files come along: their folders hold the resolver's sockets.
_LINKED_FILES = ("/etc/resolv.conf", "/etc/hosts", "/etc/localtime")
_CERTIFICATE_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT"),
    *("NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO"),
)
_MAX_COPIED_BYTES = 1 << 17
_XDG_HOMES = ("cache", "config", "data", "state")


def needed(environment: Mapping[str, str]) -> list[str]:
    return [*FOLDERS, *_LINKED_FILES, *_named_by(_CERTIFICATE_VARIABLES, environment)]


def temporary_folders(environment: Mapping[str, str]) -> dict[str, str]:
    """Each path by a name of ours."""
    named = {"tmpdir": "TMPDIR", "runtime": "XDG_RUNTIME_DIR"}
    return _set_among(named, environment) | {"var-tmp": "/var/tmp", "tmp": "/tmp"}


def lasting_folders(environment: Mapping[str, str]) -> dict[str, str]:
    """Where programs keep their logins, settings and caches."""
    named = {name: f"XDG_{name.upper()}_HOME" for name in _XDG_HOMES}
    return _set_among(named, environment) | {"home": environment["HOME"]}


def config_folder(environment: Mapping[str, str]) -> str:
    return lasting_folders(environment).get("config", f"{environment['HOME']}/.config")


def _set_among(variables: Mapping[str, str], environment: Mapping[str, str]) -> dict[str, str]:
    paths = {name: environment.get(variable, "") for name, variable in variables.items()}
    return {name: path for name, path in paths.items() if os.path.isabs(path)}


def _named_by(variables: tuple[str, ...], environment: Mapping[str, str]) -> list[str]:
    return [path for name in variables if os.path.isabs(path := environment.get(name, ""))]


def privileged_files(folder: str = "/etc") -> Iterator[str]:
    """What the caller can read but other users cannot. Root owns it even with no capabilities."""
    for entry in entries(folder):
        if entry.is_symlink():
            continue
        if not _mode(entry) & (S_IXOTH if entry.is_dir() else S_IROTH):
            if os.access(entry.path, os.X_OK if entry.is_dir() else os.R_OK):
                yield entry.path
        elif entry.is_dir():
            yield from privileged_files(entry.path)


class Copy(NamedTuple):
    mode: int
    content: bytes


def small_setting(entry: os.DirEntry[str]) -> Copy | None:
    """A file at the top of /etc that can be copied. Binding them all would take 45 ms more."""
    if os.path.dirname(entry.path) == "/etc" and entry.path not in _LINKED_FILES:
        with contextlib.suppress(OSError):
            if entry.is_file() and (found := entry.stat()).st_size <= _MAX_COPIED_BYTES:
                with open(entry, "rb") as file:
                    return Copy(found.st_mode & 0o777, file.read())
    return None


def kernel_folders() -> list[str]:
    """bubblewrap's arguments for /dev and /proc."""
    words = ["--dev", "/dev", "--perms", "1777", "--tmpfs", "/dev/shm", "--remount-ro", "/dev"]
    words += ["--proc", "/proc"]
    # Only for root, since the kernel lets no nested sandbox mount a /proc once part is covered.
    if os.geteuid() == 0:
        for entry in entries("/proc"):
            if entry.is_dir(follow_symlinks=False) and not entry.name.isdigit():
                words += ["--ro-bind", entry.path, entry.path]
        for path in _root_only("/proc"):
            words += ["--ro-bind", "/dev/null", path]
        words += ["--tmpfs", "/proc/sys/net", "--remount-ro", "/proc/sys/net"]
    return words


def _root_only(folder: str) -> Iterator[str]:
    for entry in entries(folder):
        if entry.is_file(follow_symlinks=False):
            if _mode(entry) & (S_IRUSR | S_IROTH) == S_IRUSR:
                yield entry.path
        elif f"{entry.path}/".startswith("/proc/sys/") and entry.path != "/proc/sys/net":
            yield from _root_only(entry.path)


def _mode(entry: os.DirEntry[str]) -> int:
    try:
        return entry.stat(follow_symlinks=False).st_mode
    except OSError:
        return 0
