"""The environment of the command, and that of the programs which run outside the sandbox."""

import os
import re
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import Protocol

from policyfs.linux.paths import follow
from policyfs.sandbox import system

_SEARCH_PATHS = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH")
# A secret file may well hold the user's name or the project's path.
_NEVER_DROPPED = (
    *("HOME", "PATH", "PWD", "USER", "LOGNAME", "SHELL", "TERM"),
    *("TMPDIR", "LANG", "TZ", "LC_*", "XDG_*"),
)


class Credentials(Protocol):
    def among(self, variables: Mapping[str, str]) -> set[str]:
        """The names of those that hold one."""

    def appear_in(self, text: str) -> bool: ...


def for_command() -> dict[str, str]:
    """The caller's, as it was before Python added a locale to it."""
    with open("/proc/self/environ", "rb") as given:
        pairs = [os.fsdecode(each).partition("=") for each in given.read().split(b"\0")]
    environment = {name: value for name, equals, value in pairs if name and equals}
    home = os.path.expanduser("~")
    usable = os.path.isabs(home) and os.path.realpath(home) not in ("/", *system.FOLDERS)
    environment["HOME"] = home if usable else "/tmp/home"
    environment.pop("GIT_CONFIG_GLOBAL", None)  # the file is not there; `git_settings` stands in
    # These hold every value that the tool has exported, compressed.
    for name in ("DIRENV_DIFF", "__MISE_DIFF", "__MISE_SESSION"):
        environment.pop(name, None)
    return environment


def drop_credentials(
    variables: dict[str, str], credentials: Credentials, passed: Collection[str]
) -> list[str]:
    """Returns the names of those that went. `passed` are names, with * as in a shell."""
    dropped = [
        name
        for name in sorted(credentials.among(variables))
        if not any(fnmatchcase(name, pattern) for pattern in (*passed, *_NEVER_DROPPED))
    ]
    for name in dropped:
        del variables[name]
        # Git stops at a gap among its numbered settings.
        if numbered := re.fullmatch(r"GIT_CONFIG_(?:KEY|VALUE)_(\d+)", name):
            variables[f"GIT_CONFIG_KEY_{numbered[1]}"] = "policyfs.dropped"
            variables[f"GIT_CONFIG_VALUE_{numbered[1]}"] = ""
    return dropped


def distrust(writable: Collection[str]) -> bool:
    """From now on the programs that we start load no code from where a command can have put it.

    Returns whether this process still would, and so a fork of it.
    """
    is_tainted = False
    for name in _SEARCH_PATHS:
        folders = os.environ.get(name, "").split(":")
        kept = [each for each in folders if each[:1] == "/" and not follow(each).touches(writable)]
        if name == "PATH":
            kept += os.defpath.split(":")
        elif os.environ.get(name) and kept != folders:
            is_tainted = True
        if kept:
            os.environ[name] = ":".join(dict.fromkeys(kept))
        else:
            os.environ.pop(name, None)
    return is_tainted
