"""System calls as the tests need them."""

import contextlib
import ctypes
import errno
import os
import threading

NOREPLACE, EXCHANGE = 1, 2
_AT_FDCWD = -100
_libc = ctypes.CDLL(None, use_errno=True)


def rename(old, new, flags):
    if _libc.renameat2(_AT_FDCWD, os.fsencode(old), _AT_FDCWD, os.fsencode(new), flags):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def outcome(call, *arguments, **options):
    """The result, or the name of the error."""
    try:
        return call(*arguments, **options)
    except OSError as error:
        return errno.errorcode[error.errno]


@contextlib.contextmanager
def opened(path, flags=os.O_RDONLY, mode=0o644):
    fd = os.open(path, flags, mode)
    try:
        yield fd
    finally:
        os.close(fd)


def replace(path, content):
    """As an editor saves."""
    draft = path.with_name(f"{path.name}.new")
    draft.write_text(content)
    draft.rename(path)


@contextlib.contextmanager
def repeating(*actions):
    """Runs each action in a tight loop on its own thread. An action's exception is raised here."""
    stop, errors = threading.Event(), []

    def repeat(action):
        try:
            while not stop.is_set():
                action()
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=repeat, args=[action]) for action in actions]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    if errors:
        raise errors[0]
