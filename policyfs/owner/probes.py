"""Tries each thing that policyfs needs from the machine, in a scratch folder."""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from policyfs.fs.disk import inotify
from policyfs.linux import syscalls
from policyfs.linux.descriptor import Descriptor
from policyfs.owner import fixes

_POLICYFS = (sys.executable, "-P", "-m", "policyfs")
_RUN = (*_POLICYFS, "run", "--audit", "off", "--fresh-home")
_OWN_NETWORK = "run, unless it has --host-network, --no-network or --allow-host"
_TIMEOUT_SECONDS = 30
_ENOUGH_WATCHES = 16_384
_GREETING = "hello"


class Finding(NamedTuple):
    name: str
    status: Literal["ok", "warning", "failed", "skipped"]
    detail: str
    needed_for: str
    fix: str | None = None


class _Fault(Exception):
    def __init__(self, detail: str, fix: str) -> None:
        self.detail = detail
        self.fix = fix


class _Probe(NamedTuple):
    name: str
    attempt: Callable[[Path], str]  # is given a small project; returns a detail or raises _Fault
    needed_for: str
    after: tuple[str, ...] = ()
    optional: bool = False


def examine() -> Iterator[Finding]:
    passed: set[str] = set()
    with tempfile.TemporaryDirectory(
        prefix="policyfs-doctor-", ignore_cleanup_errors=True
    ) as scratch:
        project = Path(scratch, "project").resolve()
        project.mkdir()
        (project / "greeting").write_text(_GREETING)
        (project / ".env").write_text("PASSWORD=secret\n")
        for name, attempt, needed_for, after, optional in _PROBES:
            if lacking := [each for each in after if each not in passed]:
                yield Finding(name, "skipped", f"needs {', '.join(lacking)}", needed_for)
                continue
            try:
                yield Finding(name, "ok", attempt(project), needed_for)
                passed.add(name)
            except _Fault as fault:
                yield Finding(
                    name, "warning" if optional else "failed", fault.detail, needed_for, fault.fix
                )


def _output(*command: str | Path, fix: str) -> str:
    """Of a command that must succeed."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
            # Inside a git hook these would point the trial at the user's repository.
            env={key: value for key, value in os.environ.items() if not key.startswith("GIT_")},
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise _Fault(str(error), fix) from None
    if done.returncode:
        raise _Fault(" ".join(done.stderr.split()) or f"exit status {done.returncode}", fix)
    return done.stdout.strip()


def _version(program: str, package: str) -> str:
    if not shutil.which(program):
        raise _Fault(f"{program} is not on PATH", fixes.install(package))
    return _output(program, "--version", fix=fixes.install(package)).partition("\n")[0]


def _kernel(project: Path) -> str:
    try:
        with Descriptor(os.open(project, os.O_PATH)) as folder:
            os.close(syscalls.open_beneath(folder, b"greeting", os.O_RDONLY))
    except OSError as error:
        detail = f"Linux {platform.release()}: openat2: {error.strerror}"
        raise _Fault(detail, fixes.KERNEL) from None
    return f"Linux {platform.release()} has openat2"


def _fuse_device(_: Path) -> str:
    return _device("/dev/fuse", fixes.FUSE_DEVICE)


def _tun_device(_: Path) -> str:
    return _device("/dev/net/tun", fixes.TUN_DEVICE)


def _device(path: str, if_missing: str) -> str:
    try:
        os.close(os.open(path, os.O_RDWR))
    except OSError as error:
        fix = fixes.open_device(path) if isinstance(error, PermissionError) else if_missing
        raise _Fault(str(error.strerror), fix) from None
    return "opens for reading and writing"


def _fusermount(_: Path) -> str:
    return _version("fusermount3", "fuse3")


def _mount(project: Path) -> str:
    view, fix = project.with_name("view"), fixes.mounting()
    _output(*_POLICYFS, "mount", "--audit", "off", project, view, fix=fix)
    try:
        _expect_filtered(_output(*_look_at(view), fix=fix))
    finally:
        _output(*_POLICYFS, "unmount", "--lazy", view, fix=fix)
    return "mounted, read a file and hid a secret"


def _look_at(folder: Path) -> tuple[str | Path, ...]:
    return "/bin/sh", "-c", 'cd "$0" && read -r text <greeting; echo "$text" .e*', folder


def _expect_filtered(seen: str) -> None:
    if seen != f"{_GREETING} .e*":
        raise _Fault(f"the trial saw {seen!r}", "# this is a fault in policyfs; please report it")


def _bubblewrap(_: Path) -> str:
    return _version("bwrap", "bubblewrap")


def _user_namespaces(_: Path) -> str:
    # AppArmor may grant them to bubblewrap alone, so it is the one to ask if it is there.
    if shutil.which("bwrap"):
        command = ["bwrap", "--unshare-user", "--ro-bind", "/", "/"]
    else:
        command = ["unshare", "--map-root-user", "--mount"]
    _output(*command, "/bin/sh", "-c", ":", fix=fixes.user_namespaces())
    return "entered one"


def _sandbox(project: Path) -> str:
    command = (*_RUN, "--no-network", project, "--", *_look_at(project))
    _expect_filtered(_output(*command, fix=fixes.CONTAINER))
    return "ran a command that saw only the mount"


def _pasta(_: Path) -> str:
    if not (program := shutil.which("pasta")):
        raise _Fault("pasta is not on PATH", fixes.install("passt"))
    return program


def _network(project: Path) -> str:
    _output(*_RUN, project, "--", "/bin/sh", "-c", ":", fix=fixes.NETWORK)
    return "ran a command in a network of its own"


def _inotify(project: Path) -> str:
    more_watches = fixes.raise_inotify_limit("watches", 524_288)
    try:
        instance = Descriptor(syscalls.inotify_init())
    except OSError as error:
        more_instances = fixes.raise_inotify_limit("instances", 1024)
        raise _Fault(f"no instance is free ({error.strerror})", more_instances) from None
    with instance as fd:
        try:
            syscalls.inotify_add_watch(fd, str(project), inotify.CREATE)
        except OSError as error:
            raise _Fault(f"no watch is free ({error.strerror})", more_watches) from None
    limit = fixes.setting("fs.inotify.max_user_watches") or 0
    if limit < _ENOUGH_WATCHES:
        raise _Fault(f"only {limit:,} folders can be watched", more_watches)
    return f"watched a folder; the limit is {limit:,}"


def _ripgrep(project: Path) -> str:
    version = _version("rg", "ripgrep")
    _output("rg", "--no-config", _GREETING, project / "greeting", fix=fixes.install("ripgrep"))
    return version


def _git(project: Path) -> str:
    version = _version("git", "git")
    _output("git", "init", "--quiet", project.with_name("repository"), fix=fixes.install("git"))
    return version


_PROBES = (
    _Probe("kernel", _kernel, "every command"),
    _Probe("/dev/fuse", _fuse_device, "mount, mcp and run"),
    _Probe("fusermount3", _fusermount, "mount, mcp and run"),
    _Probe("mount", _mount, "mount, mcp and run", ("kernel", "/dev/fuse", "fusermount3")),
    _Probe("bubblewrap", _bubblewrap, "run"),
    _Probe("user namespaces", _user_namespaces, "run"),
    _Probe("sandbox", _sandbox, "run", ("mount", "bubblewrap", "user namespaces")),
    _Probe("pasta", _pasta, _OWN_NETWORK),
    _Probe("/dev/net/tun", _tun_device, _OWN_NETWORK),
    _Probe("network", _network, _OWN_NETWORK, ("sandbox", "pasta", "/dev/net/tun")),
    _Probe("inotify", _inotify, "speed: unwatched folders are cached for only 1 s", optional=True),
    _Probe("ripgrep", _ripgrep, "the MCP tool grep_files", optional=True),
    _Probe("git", _git, "--git safe, and what check says of history", optional=True),
)
