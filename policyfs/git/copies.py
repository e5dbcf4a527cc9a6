"""Private, writable copies of the host's hooks and the like. Nothing flows back."""

import os
from stat import S_ISDIR, S_ISLNK, S_ISREG

from policyfs.git import direct
from policyfs.git.direct import Stamp
from policyfs.git.storage import remove_tree
from policyfs.policy.secrets.credentials import has_secret_shape, without_url_credentials

_MAX_BYTES = 64 << 20
_LEFT_OUT = "# policyfs: a line with a credential is left out here"


def without_credentials(content: bytes) -> bytes:
    text = content.decode("latin-1")
    if b"\0" in content or not has_secret_shape(text):
        return content
    if "PRIVATE KEY" in text:  # the lines of a key have no shape of their own
        return b"#!/bin/sh\necho 'policyfs: this hook holds a private key' >&2\nexit 1\n"
    lines = without_url_credentials(text).split("\n")
    return "\n".join(_LEFT_OUT if has_secret_shape(x) else x for x in lines).encode("latin-1")


class Copy:
    """Of a file or a folder. What the host changes is copied again, and the rest left alone."""

    def __init__(self, real: str, private: str) -> None:
        self.real, self.private = real, private
        self._copied: dict[str, Stamp] = {}

    def _stamps(self) -> dict[str, Stamp]:
        found = direct.stat(self.real)
        if found is None or not S_ISDIR(found.st_mode):
            return {"": direct.stamp_of(found)} if found else {}
        below = {f"/{name}": stamp for name, stamp in direct.stamps(self.real).items()}
        return {"": (found.st_ino, 0, 0, 0), **below}

    def has_changed(self) -> bool:
        return self._stamps() != self._copied

    def refresh(self) -> None:
        stamps = self._stamps()
        for name in self._copied.keys() - stamps.keys():
            if direct.stat(self.private + name):  # so no symlink is on the way
                remove_tree(self.private + name)
        for name, stamp in stamps.items():
            if stamp != self._copied.get(name):
                _copy(self.real + name, self.private + name, deep=bool(name))
        self._copied = stamps


def _copy(real: str, private: str, deep: bool) -> None:
    if (found := direct.stat(real)) is None:
        return
    if S_ISDIR(found.st_mode):
        direct.make_folder(private)
        for name in direct.names(real) if deep else ():
            _copy(f"{real}/{name}", f"{private}/{name}", deep)
    elif S_ISLNK(found.st_mode):
        direct.make_link(private, direct.link_text(real) or os.devnull)
    elif S_ISREG(found.st_mode) and found.st_size <= _MAX_BYTES:
        content = without_credentials(direct.read(real))
        direct.write(private, content, found.st_mode & 0o777, found.st_mtime_ns)
