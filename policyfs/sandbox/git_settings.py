"""The global git config of the sandbox's fresh home: who the caller is, and what git may commit."""

import contextlib
import os
import subprocess
from collections.abc import Collection, Iterator

from policyfs.linux.paths import follow

_CARRIED = (
    r"^(user\.(name|email)|init\.defaultbranch|safe\.directory|core\.(autocrlf|eol|excludesfile))$"
)
_IGNORE_KEY, _IGNORE_COPY = b"core.excludesfile", ".gitignore-global"
# Recording an upstream writes the repository's config. Where that is read-only, `git switch` to a
# remote's branch would change the files and then fail.
_NO_UPSTREAMS = (b"branch.autosetupmerge", b"false")


def home_files(folder: str, writable: Collection[str], guarded: bool) -> dict[str, bytes]:
    """Contents by name, for a command that starts in `folder`. `guarded` is for `--git safe`."""
    settings, files = [], {}
    for origin, key, value in _callers_settings(folder):
        if key != _IGNORE_KEY:
            settings.append((key, value))
            continue
        path = os.path.join(folder, os.path.expanduser(os.fsdecode(value)))
        # An earlier command may have aimed the setting, or a link on the way, at a secret.
        if os.path.isfile(path) and not any(follow(at).touches(writable) for at in (origin, path)):
            with contextlib.suppress(OSError), open(path, "rb") as patterns:
                files[_IGNORE_COPY] = patterns.read()
                settings.append((key, f"~/{_IGNORE_COPY}".encode()))
    settings += [_NO_UPSTREAMS] * guarded
    return {**files, ".gitconfig": b"".join(_section(*each) for each in settings)}


def _callers_settings(folder: str) -> Iterator[tuple[str, bytes, bytes]]:
    """Each with the file that holds it. `git config` starts no other program."""
    options = ["--global", "--includes", "--null", "--show-origin", "--get-regexp"]
    try:
        found = subprocess.run(
            ["git", "config", *options, _CARRIED],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=2,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired):
        return
    fields = found.stdout.split(b"\0")
    for origin, setting in zip(fields[::2], fields[1::2], strict=False):
        key, has_value, value = setting.partition(b"\n")
        file = os.path.join(folder, os.fsdecode(origin.removeprefix(b"file:")))
        yield file, key, value if has_value else b"true"


def _section(key: bytes, value: bytes) -> bytes:
    quoted = value.replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n")
    return b'[%s]\n\t%s = "%s"\n' % (*key.split(b"."), quoted)
