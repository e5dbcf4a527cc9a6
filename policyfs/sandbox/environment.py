"""The environment of the command, and that of the programs which run outside the sandbox."""

import os
from collections.abc import Collection

from policyfs.linux.paths import follow
from policyfs.sandbox import system

_SEARCH_PATHS = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH")


def for_command() -> dict[str, str]:
    """The caller's, as it was before Python added a locale to it."""
    with open("/proc/self/environ", "rb") as given:
        pairs = [os.fsdecode(each).partition("=") for each in given.read().split(b"\0")]
    environment = {name: value for name, equals, value in pairs if name and equals}
    home = os.path.expanduser("~")
    usable = os.path.isabs(home) and os.path.realpath(home) not in ("/", *system.FOLDERS)
    environment["HOME"] = home if usable else "/tmp/home"
    environment.pop("GIT_CONFIG_GLOBAL", None)  # the file is not there; `git_settings` stands in
    return environment


def distrust(writable: Collection[str]) -> None:
    """From now on our own children load no code from where a command can have put it."""
    for name in _SEARCH_PATHS:
        folders = os.environ.get(name, "").split(":")
        kept = [each for each in folders if each[:1] == "/" and not follow(each).touches(writable)]
        if name == "PATH":
            kept += os.defpath.split(":")
        if kept:
            os.environ[name] = ":".join(dict.fromkeys(kept))
        else:
            os.environ.pop(name, None)
