"""The environment of the command, and that of the programs which run outside the sandbox."""

import os
import subprocess
from collections.abc import Collection

from policyfs.sandbox import system
from policyfs.sandbox.paths import follow

_SEARCH_PATHS = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH")
_GIT_SETTINGS = r"^(user\.(name|email)|init\.defaultbranch|safe\.directory)$"


def for_command() -> dict[str, str]:
    """The caller's, as it was before Python added a locale to it."""
    with open("/proc/self/environ", "rb") as given:
        pairs = [os.fsdecode(each).partition("=") for each in given.read().split(b"\0")]
    environment = {name: value for name, equals, value in pairs if name and equals}
    home = os.path.expanduser("~")
    usable = os.path.isabs(home) and os.path.realpath(home) not in ("/", *system.FOLDERS)
    environment["HOME"] = home if usable else "/tmp/home"
    environment.pop("GIT_CONFIG_GLOBAL", None)  # the file is not there; `git_identity` stands in
    return environment


def distrust(writable: Collection[str]) -> None:
    """From now on our own children load no code from where a command can have put it."""
    for name in _SEARCH_PATHS:
        folders = os.environ.pop(name, "").split(":")
        kept = [each for each in folders if each[:1] == "/" and not follow(each).touches(writable)]
        if name == "PATH":
            kept.append(os.defpath)
        if kept:
            os.environ[name] = ":".join(kept)


def git_identity(folder: str) -> bytes:
    """A .gitconfig with who the caller is in that folder. `git config` starts no other program."""
    command = ["git", "config", "--global", "--includes", "--null", "--get-regexp", _GIT_SETTINGS]
    try:
        found = subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=2,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired):
        return b""
    lines = []
    for setting in found.stdout.split(b"\0")[:-1]:
        key, _, value = setting.partition(b"\n")
        quoted = value.replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n")
        lines.append(b'[%s]\n\t%s = "%s"\n' % (*key.split(b"."), quoted))
    return b"".join(lines)
