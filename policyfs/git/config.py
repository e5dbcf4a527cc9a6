"""What git's config files say about credentials, and about which programs git runs."""

import os
import re
from typing import NamedTuple

from policyfs.git.files import Files, Uninspectable, recall, remember
from policyfs.git.process import Git

_MAX_CONFIG_BYTES = 4 << 20
_MAX_CONFIG_FILES = 100
_INCLUDE = r"include(if\..*)?\.path"
_COMMAND = (
    r"core\.(fsmonitor|editor|pager|sshcommand|askpass|gitproxy|alternaterefscommand)"
    r"|sequence\.editor|diff\.external|interactive\.difffilter|(alias|pager)\..*"
    r"|.*\.(clean|smudge|process|textconv|command|cmd|driver|helper|program|(upload|receive)pack)"
)
_LAYOUT = r"core\.(hookspath|worktree)|extensions\.objectformat"
_SECRET_KEY = r".*\.(extraheader|[^.]*(password|passwd|token|secret|api-?key)|(smtp)?pass)"
_SECRET_VALUE = r"(?i)(password=|authorization: *\w+ +)['\"]?[^\s$'\"`%]"
_NO_SECRET = ("", "true", "false")
# A user name alone is no secret, unless it is long enough to be a token.
_URL_WITH_SECRET = (
    rb"://(?:[^\s/:@]{0,256}:[^\s/@]{1,4096}|(?=[a-zA-Z_-]{0,256}\d)[\w%-]{20,4096})@"
    rb"|://[^\s?]{1,512}\?\S{0,512}?(?:token|password)=[^\s&]"
)


class Setting(NamedTuple):
    key: str
    value: str


class Config(NamedTuple):
    files: list[str]  # as spelt, whether or not they exist
    settings: list[Setting]  # only those that matter here
    with_credential: list[str]

    def values(self, key: str) -> list[str]:
        return [setting.value for setting in self.settings if setting.key == key]

    def commands(self) -> list[str]:
        return [value for key, value in self.settings if key == "command"]


def has_url_with_secret(text: bytes) -> bool:
    suspect = b"://" in text and (b"@" in text or b"?" in text)
    return suspect and re.search(_URL_WITH_SECRET, text) is not None


def owners_config_files() -> list[str]:
    home = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    chosen = [os.environ.get(f"GIT_CONFIG_{scope}", "") for scope in ("SYSTEM", "GLOBAL")]
    usual = ["/etc/gitconfig", "~/.gitconfig", f"{home}/git/config"]
    return [path for path in map(os.path.expanduser, usual + chosen) if os.path.isabs(path)]


def read_config(git: Git, files: Files, paths: list[str]) -> Config:
    """Follows every include, whatever its condition: a change of branch can make one true."""
    config = Config(list(paths), [], [])
    seen = set()
    for path in config.files:
        if (real := files.real(path)) in seen:
            continue
        seen.add(real)
        if len(seen) > len(paths) + _MAX_CONFIG_FILES:
            raise Uninspectable(f"its config includes over {_MAX_CONFIG_FILES} files")
        # The verdict must not tell the author of an include anything about a closed file.
        is_private = path not in paths and files.is_out_of_reach(real)
        try:
            settings, has_credential = _digest(git, files.read(real, limit=_MAX_CONFIG_BYTES))
        except (Uninspectable, OSError):
            if not is_private:
                raise
            git.check_time()
            continue
        if has_credential and not is_private:
            config.with_credential.append(real)
        for key, value in settings:
            if key == "include":
                config.files.append(os.path.join(os.path.dirname(path), os.path.expanduser(value)))
            else:
                config.settings.append(Setting(key, value))
    return config


def _digest(git: Git, content: bytes) -> tuple[list[tuple[str, str]], bool]:
    if not content:
        return [], False
    digest: tuple[list[tuple[str, str]], bool] | None = recall(b"config " + content)
    if digest is not None:
        return digest
    listing = b""
    with git.running(["config", "--file", "-", "--no-includes", "--list", "-z"], content) as io:
        listing = io[1].read()
    settings, has_credential = [], has_url_with_secret(content + b"\n" + listing)
    for line in os.fsdecode(listing).split("\0"):
        key, _, value = line.partition("\n")
        named_secret = re.fullmatch(_SECRET_KEY, key) and not key.startswith("alias.")
        if (named_secret and value.lower() not in _NO_SECRET) or re.search(_SECRET_VALUE, value):
            has_credential = True
        elif re.fullmatch(_INCLUDE, key):
            settings.append(("include", value))
        elif re.fullmatch(_COMMAND, key):
            settings.append(("command", value))
        elif re.fullmatch(_LAYOUT, key):
            settings.append((key, value))
    if not has_credential:  # or the cache might hold a copy
        remember(b"config " + content, (settings, False))
    return settings, has_credential
