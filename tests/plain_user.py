"""Running a script as an unprivileged user, whoever runs the tests.

For root, the script gets mount and process namespaces of its own. The host's devices and its
closed folders are covered there, not changed, and whatever the script leaves behind ends with it.
"""

import os
import pwd
import re
import shlex
import stat
import sys
import tempfile
from pathlib import Path

from tests.support import POLICYFS, REPO, run

USER = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
XDG_HOMES = {
    "CACHE": ".cache",
    "CONFIG": ".config",
    "DATA": ".local/share",
    "STATE": ".local/state",
}


def as_plain_user(script, cwd, prepare=(), **options):
    """Runs `bash -c script` in `cwd`, which is handed over to that user with all that it holds.

    Keep the script's files in `cwd`: its neighbours may be out of sight. HOME lasts for one call.
    `env` adds variables, and root first runs the commands of `prepare` in the script's namespaces.
    The other options are those of subprocess.run.
    """
    cwd = Path(cwd).resolve()
    with tempfile.TemporaryDirectory(prefix="plain-", ignore_cleanup_errors=True) as made:
        scratch = Path(made).resolve()
        options["env"] = _environment(scratch) | options.get("env", {})
        if os.geteuid() != 0:
            return run("bash", "-c", script, cwd=cwd, **options)
        assert not REPO.is_relative_to(cwd), "the checkout must keep its owner"
        owner = f"{USER.pw_uid}:{USER.pw_gid}"
        with tempfile.TemporaryDirectory(prefix="stage-", dir="/var/tmp") as stage:
            preparation = [
                ["find", cwd, scratch, "-xdev", "-exec", "chown", "-h", owner, "{}", "+"],
                *_open_devices(Path(stage)),
                *prepare,
                *_open_ways([cwd, scratch], Path(stage)),
                ["cd", cwd],
            ]
            drop = ["setpriv", f"--reuid={USER.pw_uid}", f"--regid={USER.pw_gid}", "--clear-groups"]
            return in_namespaces(preparation, [*drop, "bash", "-c", script], keep=cwd, **options)


def in_namespaces(preparation, command, keep, **options):
    """Runs the commands of `preparation`, then `command`, as root in namespaces of their own."""
    lines = [
        # A copy of another test's mount would keep its daemon alive.
        *(f"{_line(['umount', '-lc', path])} 2>/dev/null" for path in _mounts_apart_from(keep)),
        "set -e",
        *map(_line, preparation),
        _line(command),
        "exit",  # so that bash stays process 1, and reaps
    ]
    unshare = ["unshare", "--mount", "--pid", "--mount-proc", "--kill-child"]
    return run(*unshare, "bash", "-c", "\n".join(lines), **options)


def _line(words):
    return shlex.join(map(os.fspath, words))


def _environment(scratch):
    folders = {f"XDG_{kind}_HOME": scratch / "home" / path for kind, path in XDG_HOMES.items()}
    folders |= {"HOME": scratch / "home", "XDG_RUNTIME_DIR": scratch / "run"}
    for folder in folders.values():
        folder.mkdir(parents=True, exist_ok=True)
    folders["XDG_RUNTIME_DIR"].chmod(0o700)
    return {
        **{name: os.environ[name] for name in ("LANG", "LC_ALL", "TERM") if name in os.environ},
        **{name: str(folder) for name, folder in folders.items()},
        "PATH": f"{Path(POLICYFS).parent}:/usr/local/bin:/usr/bin:/bin",
        "USER": USER.pw_name,
        "LOGNAME": USER.pw_name,
        "SHELL": "/bin/bash",
    }


def _mounts_apart_from(keep):
    for line in Path("/proc/self/mounts").read_bytes().splitlines():
        _, escaped, kind, *_ = line.split(b" ")
        path = Path(os.fsdecode(re.sub(rb"\\(\d{3})", lambda m: bytes([int(m[1], 8)]), escaped)))
        if kind.startswith(b"fuse.") and not (
            path.is_relative_to(keep) or keep.is_relative_to(path)
        ):
            yield path


def _open_devices(stage):
    yield ["mount", "-t", "tmpfs", "tmpfs", stage]
    for device, minor in (("/dev/fuse", "229"), ("/dev/net/tun", "200")):
        yield ["mknod", "-m", "0666", stage / minor, "c", "10", minor]
        yield ["mount", "--bind", stage / minor, device]
    yield ["umount", stage]


def _open_ways(owned, stage):
    """Covers each closed folder above a needed path with an open one that holds the way on."""
    needed = [*owned, REPO, Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve()]
    above = {folder for path in needed for folder in path.parents}
    for folder in sorted(above):
        if folder.stat().st_mode & stat.S_IXOTH or any(map(folder.is_relative_to, owned)):
            continue
        yield ["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", stage]
        for way in {path for path in above.union(needed) if path.parent == folder}:
            yield ["mkdir", stage / way.name]
            yield ["mount", "--rbind", way, stage / way.name]
        yield ["mount", "--rbind", stage, folder]
        yield ["umount", "-l", stage]
