import contextlib
import subprocess
from pathlib import Path

from tests.support import POLICYFS, TIMEOUT

SECRET = "canary-4f1c\n"
TOKEN = "ghp_" + "a1" * 18


def output(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def refusal(done):
    """The one line of a run whose command never started."""
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    return done.stderr


@contextlib.contextmanager
def running(script, *arguments, cwd, **options):
    """A sandbox whose script has printed its first line."""
    command = [POLICYFS, "run", *arguments, "--", "bash", "-c", script]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=cwd, text=True, **pipes, **options) as process:
        try:
            assert process.stdout.readline() == "ready\n", process.communicate(timeout=TIMEOUT)
            yield process
        finally:
            process.kill()


def descendants(pid):
    try:
        children = [*map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())]
    except (FileNotFoundError, ProcessLookupError):
        return []  # a short-lived one, such as fusermount3
    return children + [each for child in children for each in descendants(child)]


def process_state(pid):
    """Z also stands for a process that has gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except OSError:
        return "Z"
