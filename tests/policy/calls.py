"""System calls by name, and what came of each."""

import ctypes
import errno
import os

from tests.support import REPO

POLICIES = REPO / "policies"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_libc = ctypes.CDLL(None, use_errno=True)


def outcome(call, *arguments, **options):
    """ "ok", or the name of the errno."""
    try:
        call(*arguments, **options)
    except OSError as error:
        return errno.errorcode[error.errno]
    return "ok"


def content(path):
    """The file's text, or the name of the errno."""
    try:
        return path.read_text()
    except OSError as error:
        return errno.errorcode[error.errno]


def level(path):
    """As the mount reports it. A hidden path has no answer."""
    try:
        return os.getxattr(path, "system.policyfs.level", follow_symlinks=False).decode()
    except FileNotFoundError:
        return "hidden"


def names(folder):
    return sorted(os.listdir(folder))


def exchange(one, other):
    paths = (_AT_FDCWD, os.fsencode(one), _AT_FDCWD, os.fsencode(other))
    if _libc.renameat2(*paths, _RENAME_EXCHANGE):
        raise OSError(ctypes.get_errno(), "renameat2")


def opening(flags):
    return lambda path: os.close(os.open(path, flags))


def append(path, text="more"):
    with open(path, "a") as file:
        file.write(text)


def edited_copy(name, folder, line, replacement):
    """A shipped policy with its one setting changed."""
    text = (POLICIES / name).read_text()
    assert text.count(line) == 1
    (folder / name).write_text(text.replace(line, replacement))
    return folder / name


def session_policy(folder, workspace):
    line = 'workspace := "/data/workspace"'
    return edited_copy("filesystem.rego", folder, line, f'workspace := "{workspace}"')
