"""What git's config files say about credentials, and about which programs git runs."""

import os
import re
from typing import NamedTuple

from policyfs.git.direct import Uninspectable
from policyfs.git.files import Files
from policyfs.git.process import Git
from policyfs.git.storage import recall, remember
from policyfs.policy.secrets import credentials

MAX_CONFIG_BYTES = 4 << 20
_MAX_CONFIG_FILES = 100
_INCLUDE = r"include(if\..*)?\.path"
_COMMAND = (
    r"core\.(fsmonitor|editor|pager|sshcommand|askpass|gitproxy|alternaterefscommand)"
    r"|sequence\.editor|diff\.external|interactive\.difffilter|(alias|pager)\..*"
    r"|.*\.(clean|smudge|process|textconv|command|cmd|driver|helper|program|(upload|receive)pack)"
)
_LAYOUT = r"core\.(hookspath|worktree)|extensions\.objectformat"
_SECRET_VALUE = r"(?i)(password=|authorization: *\w+ +)['\"]?[^\s$'\"`%]"
_NO_SECRET = ("", "true", "false")
_OPTIONAL = ":(optional)"  # since git 2.52, before any path


class Setting(NamedTuple):
    key: str
    value: str


class Config(NamedTuple):
    files: list[str]  # as spelt, whether or not they exist
    settings: list[Setting]  # only those that matter here
    with_credential: list[str]

    def values(self, key: str) -> list[str]:
        return [setting.value for setting in self.settings if setting.key == key]

    def hash_name(self) -> str:
        return ["sha1", *self.values("extensions.objectformat")][-1]

    def commands(self) -> list[str]:
        return [value for key, value in self.settings if key == "command"]


def parse(git: Git, content: bytes) -> list[Setting]:
    """Follows no include."""
    arguments = ["config", "--file", "-", "--no-includes", "--list", "-z"]
    listing = os.fsdecode(git.run(arguments, content)) if content else ""
    lines = (line.partition("\n") for line in listing.split("\0") if line)
    return [Setting(key, value if has_value else "true") for key, has_value, value in lines]


def without_credential(setting: Setting) -> Setting | None:
    """None if nothing useful would be left."""
    key, name = setting.key, setting.key.rpartition(".")[2]
    value = credentials.without_url_credentials(setting.value)
    if name == "proxy" and "://" not in value:
        value = value.rpartition("@")[2]
    is_named_so = credentials.names_credential(name) or name.endswith(("pass", "extraheader"))
    if is_named_so and not key.startswith("alias.") and value.lower() not in _NO_SECRET:
        return None
    if credentials.has_secret_shape(f"{key} {value}") or re.search(_SECRET_VALUE, value):
        return None
    return Setting(key, value)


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
            settings, has_credential = _digest(git, files.read(real, limit=MAX_CONFIG_BYTES))
        except (Uninspectable, OSError):
            if not is_private:
                raise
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
    settings, has_credential = [], credentials.has_secret_shape(os.fsdecode(content))
    for setting in parse(git, content):
        key, value = setting
        has_credential |= without_credential(setting) != setting
        value = value.removeprefix(_OPTIONAL)
        if re.fullmatch(_INCLUDE, key):
            settings.append(("include", value))
        elif re.fullmatch(_COMMAND, key):
            settings.append(("command", value))
        elif re.fullmatch(_LAYOUT, key):
            settings.append((key, value))
    if not has_credential:  # or the cache might hold a copy
        remember(b"config " + content, (settings, False))
    return settings, has_credential
