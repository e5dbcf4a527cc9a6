import errno
import json
import os
import pty
import subprocess

from tests.support import POLICYFS, TIMEOUT, policyfs, sh

HOSTILE_NAMES = [
    "[red]x[",
    "[link=a]b",
    ":smile:",
    "e\x1b[2J",
    "line\nbreak",
    "r\u202el",
    "b\udcff",
]


def output(*arguments, **options):
    done = policyfs(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def report(*arguments, **options):
    return json.loads(output(*arguments, "--json", **options))


def on_terminal(*arguments, **options):
    """All that the command writes to a terminal."""
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm-256color", "NO_COLOR": ""}
    command = [POLICYFS, *map(os.fspath, arguments)]
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment, **options) as job:
        os.close(theirs)
        written = b""
        try:
            while chunk := os.read(ours, 65536):
                written += chunk
        except OSError as error:
            assert error.errno == errno.EIO
        finally:
            os.close(ours)
        assert job.wait(TIMEOUT) == 0, written
    return written.decode()


def commit_all(folder):
    identity = "-c user.name=test -c user.email=test@example.invalid -c commit.gpgsign=false"
    sh(f"git init -q . && git add -Af && git {identity} commit -qm change", folder)


def outcome(action, *arguments):
    """What a real call met, in the words of a verdict."""
    try:
        action(*arguments)
    except FileNotFoundError:
        return "missing"
    except OSError as error:
        assert error.errno in (errno.EACCES, errno.EROFS), error
        return "deny"
    return "allow"


def opened(path, flags=os.O_RDONLY):
    os.close(os.open(path, flags, 0o644))
