"""A config file in the view: a private copy without credentials, of which upstreams flow back."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from policyfs.git import direct
from policyfs.git.config import MAX_CONFIG_BYTES, Setting, parse, without_credential
from policyfs.git.direct import Stamp
from policyfs.git.process import Git, GitFailed

_is_upstream = re.compile(r"branch\.(.+)\.(remote|merge)").fullmatch
_is_ref = re.compile(r"refs/[^\s\\:]+").fullmatch

Upstreams = dict[str, dict[str, str]]


def render(settings: Iterable[Setting]) -> bytes:
    def quoted(text: str) -> str:
        return '"' + re.sub(r'[\\"]', r"\\\g<0>", text).replace("\n", "\\n") + '"'

    lines, last = [], None
    for key, value in settings:
        section, _, name = key.rpartition(".")
        if section != last:
            first, dot, rest = (last := section).partition(".")
            lines.append(f"[{first} {quoted(rest)}]" if dot else f"[{first}]")
        is_plain = re.fullmatch(r"[\w./:@+*-]+", value)
        lines.append(f"\t{name} = {value if is_plain else quoted(value)}")
    return os.fsencode("".join(f"{line}\n" for line in lines))


class Settings:
    def __init__(
        self, git: Git, real: str, private: str, include: str, replaced: Mapping[str, str]
    ) -> None:
        self._git = git
        self._real, self._private = real, private
        self._include = Setting("include.path", include)
        self._replaced = replaced
        self._stamp: Stamp = None
        self._is_served = False
        self.hosts: list[Setting] = []
        self._upstreams: Upstreams = {}  # as the view's copy last had them

    def value(self, key: str) -> str | None:
        return dict(self.hosts).get(key)

    def has_changed(self) -> bool:
        is_missing = self._private.endswith("/config") and not os.path.exists(self._private)
        return not self._is_served or is_missing or direct.stamp(self._real) != self._stamp

    def refresh(self) -> None:
        """What was changed in the view is kept on top of the host's new settings."""
        if not self.has_changed():
            return
        content, found = direct.read_with_stat(self._real, MAX_CONFIG_BYTES)
        hosts = [
            Setting(each.key, self._replaced.get(each.key, each.value))
            for each in filter(None, map(without_credential, parse(self._git, content)))
        ]
        shown = self.hosts
        with contextlib.suppress(GitFailed):
            shown = self._parse(self._private) if os.path.exists(self._private) else shown
        removed = set(self.hosts) - set(shown)
        known = {*self.hosts, *hosts, self._include}
        shown = [s for s in hosts if s not in removed] + [s for s in shown if s not in known]
        if found or shown or self._private.endswith("/config"):
            direct.write(self._private, render([*shown, self._include]))
        self.hosts, self._upstreams = hosts, _upstreams(shown)
        self._stamp, self._is_served = direct.stamp_of(found), True

    def _parse(self, path: str) -> list[Setting]:
        return parse(self._git, direct.read(path, MAX_CONFIG_BYTES))

    def pass_on_upstreams(self, draft: str) -> None:
        """Only to a remote that the owner has: `branch.*.remote` may be a URL, or a command."""
        remotes = {key[7:-4] for key, _ in self.hosts if re.fullmatch(r"remote\..+\.url", key)}
        old, new = self._upstreams, _upstreams(self._parse(draft))
        hosts = _upstreams(self.hosts)
        for branch in (each for each in old | new if old.get(each) != new.get(each)):
            wanted = new.get(branch, {})
            is_whole = wanted.get("remote") in (".", *remotes) and _is_ref(wanted.get("merge", ""))
            for name in ("remote", "merge"):
                command, key = ["config", "--file", self._real], f"branch.{branch}.{name}"
                if is_whole:
                    self._git.run([*command, "--replace-all", "--", key, wanted[name]])
                elif not wanted and name in hosts.get(branch, ()):
                    self._git.run([*command, "--unset-all", "--", key])
        self._upstreams = new


def _upstreams(settings: list[Setting]) -> Upstreams:
    upstreams: Upstreams = defaultdict(dict)
    for key, value in settings:
        if found := _is_upstream(key):
            upstreams[found[1]][found[2]] = value
    return dict(upstreams)
