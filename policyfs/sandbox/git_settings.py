"""The caller's git settings, as far as they come along: who they are, and what git may commit."""

import contextlib
import os
import re
import subprocess
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from policyfs.git.direct import FAILURES, read
from policyfs.linux.paths import follow, is_within
from policyfs.sandbox import SandboxError, system
from policyfs.sandbox.scratch import Data, Scratch

# Not among them: credentials, signing, URL rewrites, and programs that are only the caller's taste.
_HARMLESS = (
    r"(user|author|committer)\.(name|email|useconfigonly)",
    r"core\.(autocrlf|eol|safecrlf|checkroundtripencoding|whitespace|quotepath|abbrev|commentchar)",
    r"(advice|alias|color|column|filter|log|pretty|pull|rebase|safe|status|versionsort)\..*",
    r"init\.defaultbranch|branch\.(sort|autosetup\w+)|tag\.sort|commit\.(verbose|cleanup)",
    r"push\.(default|autosetupremote|followtags)|fetch\.prune(tags)?",
    r"merge\.(ff|conflictstyle|renames|renormalize|autostash|log|.+\.(name|driver|recursive))",
    r"diff\.(algorithm|renames|colormoved|context|submodule|indentheuristic)",
    r"lfs\.(fetchinclude|fetchexclude|concurrenttransfers)",
)
_COPIED_FILES = {
    "core.excludesfile": ".gitignore-global",
    "core.attributesfile": ".gitattributes-global",
}
_FILTER_COMMAND = r"(filter\..+)\.(clean|smudge|process)"
_REFUSING_FILTER = "echo 'policyfs: this filter holds a credential, so it stays outside' >&2; false"
_PATIENCE_SECONDS = 10
_SUBMODULE_PATH = re.compile(r'(?mi)^[ \t]*path[ \t]*=[ \t]*"?([^"\r\n]*[^"\s])')
_MAX_CONFIG_BYTES = 1 << 20


class _Setting(NamedTuple):
    scope: str
    file: str
    key: str
    value: str


class GitSettings(NamedTuple):
    config: bytes
    files: dict[str, bytes]  # that it names, by their paths below the home
    overrides: list[tuple[str, str]]  # which must win over a repository's own settings

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """As `git -c` passes them on. Codex drops GIT_CONFIG_KEY_0 for its name, and git stops."""
        words = ["'" + "=".join(each).replace("'", "'\\''") + "'" for each in self.overrides]
        given = filter(None, [environment.get("GIT_CONFIG_PARAMETERS")])
        return {"GIT_CONFIG_PARAMETERS": " ".join([*given, *words])} if words else {}

    def arguments(self, scratch: Scratch, environment: Mapping[str, str], data: Data) -> list[str]:
        """Git reads two global files. One is ours; `git config --global` writes to the other."""
        home = environment["HOME"]
        own = scratch.vacancy(f"{home}/.gitconfig")
        ours = scratch.vacancy(f"{system.config_folder(environment)}/git/config")
        files = {scratch.vacancy(f"{home}/{name}"): text for name, text in self.files.items()}
        files[ours or own] = self.config
        words = scratch.own_file(own, data) if own and ours else []
        for vacancy, content in files.items():
            words += scratch.fixed_file(vacancy, content, data) if vacancy else []
        return words


def carried(
    folder: str, roots: Sequence[str], writable: Collection[str], is_secret: Callable[[str], bool]
) -> GitSettings:
    """For a command that starts in `folder`."""
    found = list(_callers_settings(folder))
    settings, files = [], {}
    for scope, file, key, value in found:
        if scope != "global":
            continue
        if copy := _COPIED_FILES.get(key):
            path = os.path.join(folder, os.path.expanduser(value))
            # An earlier command may have aimed the setting, or a link on the way, at a secret.
            planted = any(follow(each).touches(writable) for each in (file, path))
            if os.path.isfile(path) and not planted:
                with contextlib.suppress(OSError), open(path, "rb") as original:
                    files[copy] = original.read()
                    settings.append((key, f"~/{copy}"))
        elif re.fullmatch("|".join(_HARMLESS), key):
            if not is_secret(f"{key} {value}"):
                settings.append((key, value))
            elif re.fullmatch(_FILTER_COMMAND, key):
                settings.append((key, _REFUSING_FILTER))
    for root in map(os.path.realpath, roots):
        if not is_within(folder, root) and os.path.lexists(f"{root}/.git"):
            found += _callers_settings(root)
        for submodule in _submodules_with_filters(root):
            found += _callers_settings(submodule)
    required = list(_required_filters({each.key for each in found if each.value}))
    optional = {each.key for each in found if each.value != "true"}
    overrides = [each for each in required if each[0] in optional and each[1] == "true"]
    config = "".join(_section(*each) for each in (*settings, *required))
    return GitSettings(os.fsencode(config), files, overrides)


def _submodules_with_filters(worktree: str) -> Iterator[str]:
    """Only those are worth a start of git."""
    for named in set(_SUBMODULE_PATH.findall(_text_of(f"{worktree}/.gitmodules"))):
        folder = os.path.normpath(f"{worktree}/{named}")
        if folder != worktree and is_within(folder, worktree):
            pointer = _text_of(f"{folder}/.git").removeprefix("gitdir:").strip()
            config = os.path.normpath(os.path.join(folder, pointer or ".git", "config"))
            if re.search("(?i)filter|include", _text_of(config)):
                yield folder
            yield from _submodules_with_filters(folder)


def _text_of(path: str) -> str:
    with contextlib.suppress(*FAILURES):
        return os.fsdecode(read(path, _MAX_CONFIG_BYTES))
    return ""


def _required_filters(keys: Collection[str]) -> Iterator[tuple[str, str]]:
    """Git goes on with the raw content when a filter fails, as one does that is not in here."""
    commands = filter(None, (re.fullmatch(_FILTER_COMMAND, key) for key in keys))
    for name in sorted({command[1] for command in commands}):
        yield f"{name}.required", "true"
        for direction in (f"{name}.clean", f"{name}.smudge"):
            if direction not in keys and f"{name}.process" not in keys:
                yield direction, "cat"  # a required filter must have both


def _listing(folder: str) -> bytes:
    """`git config` starts no other program."""
    try:
        listed = subprocess.run(
            ["git", "config", "--list", "--null", "--show-scope", "--show-origin"],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PATIENCE_SECONDS,
            check=False,
        )
    except OSError:
        return b""
    except subprocess.TimeoutExpired:
        raise SandboxError(f"`git config --list` does not finish in {folder}") from None
    if not listed.returncode:
        return listed.stdout
    if folder != "/":
        return _listing("/")  # the fault may be the repository's, which a command can mend
    # Without the caller's filters, git in the sandbox would commit raw content.
    complaint = os.fsdecode(listed.stderr).strip().partition("\n")[0]
    raise SandboxError(f"git cannot read your settings: {complaint}")


def _callers_settings(folder: str) -> Iterator[_Setting]:
    fields = os.fsdecode(_listing(folder)).split("\0")
    for scope, origin, setting in zip(fields[::3], fields[1::3], fields[2::3], strict=False):
        key, has_value, value = setting.partition("\n")
        file = os.path.join(folder, origin.removeprefix("file:"))
        yield _Setting(scope, file, key, value if has_value else "true")


def _section(key: str, value: str) -> str:
    section, *middle, name = key.split(".")
    header = f"{section} {_quoted('.'.join(middle))}" if middle else section
    return f"[{header}]\n\t{name} = {_quoted(value)}\n"


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
